import chex
import numpy as np
import pytest
from scipy import stats

from hyperjax.data import Augmentation, Split, draw_episodes, episode_feed
from hyperjax.errors import UserError


def uneven(*counts):
    """Classes of these sizes, interleaved. Each image's pixels are its index."""
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    images = np.tile(np.arange(len(labels), dtype=np.uint8)[:, None, None, None], (1, 8, 8, 1))
    return Split(images, labels.astype(np.int32), tuple("abcdefgh"[: len(counts)]))


def assert_are_episodes(indices, split):
    labels = split.labels[indices]
    assert (labels == labels[..., :1]).all()
    assert (np.diff(np.sort(labels[..., 0])) > 0).all()
    assert (np.diff(np.sort(indices)) > 0).all()


def test_every_ordered_choice_of_classes_and_images_is_equally_likely():
    split = uneven(5, 3, 4, 9)
    options = {"way": 3, "shot": 1, "queries": 2, "episodes": 6000}
    episodes = draw_episodes(split, seed=0, **options)
    assert episodes.shape == (6000, 3, 3)
    assert_are_episodes(episodes, split)
    classes = split.labels[episodes[..., 0]]
    for choices, possible in ((classes, 4 * 3 * 2), (episodes[classes == 0], 5 * 4 * 3)):
        counts = np.unique(choices, axis=0, return_counts=True)[1]
        assert len(counts) == possible
        assert stats.chisquare(counts).pvalue > 0.001
    assert (draw_episodes(split, seed=0, **options) == episodes).all()
    assert (draw_episodes(split, seed=1, **options) != episodes).any()


def test_an_episode_is_padded_and_the_same_on_any_number_of_devices(run_step):
    split = uneven(5, 3, 4, 9)
    feed = episode_feed(split, Augmentation(), way=3, shot=1, queries=2)
    batch = run_step(feed, 2, devices=4)
    chex.assert_trees_all_equal(batch, run_step(feed, 2))
    assert batch.mask.tolist() == [True] * 9 + [False] * 3
    indices = np.rint(batch.images[:9, 0, 0, 0] * 255).astype(int)
    assert_are_episodes(indices.reshape(3, 3), split)
    assert (batch.labels[:9] == split.labels[indices]).all()


def test_originals_for_random_crops_shrink_to_fit_the_device(
    tmp_path, load, classes, run_step, monkeypatch
):
    split = load(classes(tmp_path, "ab"), image_size=4).train
    monkeypatch.setattr("hyperjax.data.images.loading.RESIDENT_BYTES", 8 * 6 * 6)
    feed = episode_feed(split, Augmentation(resized_crop=True), way=2, shot=1, queries=1)
    assert feed.resident[0][0].shape == (8, 6 * 6)
    batch = run_step(feed, 0)
    assert (batch.images.shape, batch.mask) == ((4, 4, 4, 1), None)
    assert (np.rint(batch.images[:, 0, 0, 0] * 255) // 5 == batch.labels).all()


@pytest.mark.parametrize(
    ("way", "shot", "queries", "message"),
    [(2, 1, 3, "as few as 3: 'b'"), (4, 1, 1, "this split has 3"), (2, 0, 1, "fewshot.shot")],
)
def test_an_impossible_episode_is_explained(way, shot, queries, message):
    options = {"way": way, "shot": shot, "queries": queries}
    with pytest.raises(UserError, match=message):
        episode_feed(uneven(5, 3, 4), Augmentation(), **options)
    with pytest.raises(UserError, match=message):
        draw_episodes(uneven(5, 3, 4), episodes=1, seed=0, **options)


def test_episodes_too_large_for_the_device_are_refused(too_large_for_a_device):
    too_large_for_a_device()
    with pytest.raises(UserError, match=r"data\.image_size"):
        episode_feed(uneven(3, 3), Augmentation(), way=2, shot=1, queries=1)
