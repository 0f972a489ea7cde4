"""Batches decoded by Grain's worker processes, for data too large to keep on a device."""

import sys
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int, PRNGKeyArray, PyTree

from hyperjax.data import order
from hyperjax.data.augmentation import CROP_DRAWS, Augmentation, crop_box
from hyperjax.data.dataset import Split
from hyperjax.data.decoding import LazyImages, available_cores
from hyperjax.data.feed import Batch, Feed, make_batch
from hyperjax.data.pictures import Pictures
from hyperjax.data.views import View, resample
from hyperjax.errors import UserError

MOST_WORKERS = 32


def streamed_feed(
    split: Split, augmentation: Augmentation, batch_size: int, seed: int, workers: int | None
) -> Feed:
    raise NotImplementedError
