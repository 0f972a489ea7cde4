"""Images from TFDS, folders and arrays, as batches and episodes for a training step."""

from hyperjax.data.classification import holds_features, load_dataset, load_support, load_test_set
from hyperjax.data.dataset import Dataset, Preprocessing, Split
from hyperjax.data.feeds.augmentation import Augmentation
from hyperjax.data.feeds.batches import batch_feed
from hyperjax.data.feeds.episodes import draw_episodes, episode_feed
from hyperjax.data.feeds.feed import Batch, Feed
from hyperjax.data.fewshot import load_fewshot_dataset
from hyperjax.data.images.loading import LazyImages, ResizedImages
from hyperjax.data.sources.memory import Source
from hyperjax.data.taxonomy import Taxonomy
from hyperjax.data.unlabelled import load_images, preprocess

__all__ = [
    "Augmentation",
    "Batch",
    "Dataset",
    "Feed",
    "LazyImages",
    "Preprocessing",
    "ResizedImages",
    "Source",
    "Split",
    "Taxonomy",
    "batch_feed",
    "draw_episodes",
    "episode_feed",
    "holds_features",
    "load_dataset",
    "load_fewshot_dataset",
    "load_images",
    "load_support",
    "load_test_set",
    "preprocess",
]
