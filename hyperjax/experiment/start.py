"""What a run starts from: its data, its step, its initial weights and its curvature."""

import dataclasses
import math

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from hyperjax import data, models
from hyperjax.errors import UserError
from hyperjax.experiment import build
from hyperjax.experiment.checks import check_size
from hyperjax.experiment.fewshot import check_episodes
from hyperjax.experiment.run import apply_to_pixels, bound_method, initial_variables, network_of
from hyperjax.experiment.workdir import Record
from hyperjax.manifolds import hyperbolicity
from hyperjax.models import pretrained as pretrained_weights
from hyperjax.training.step import State, Step, Variables, initial_state, make_step

_IMAGES_FOR_DELTA = 5000
_PIXELS_FOR_WHITENING = 2**21


def read_inputs(
    config: ConfigDict, earlier: data.Earlier | None = None
) -> tuple[data.Dataset, Record, Variables | None]:
    """The data, the record of a new run on it, and any backbone variables that are not random."""
    dataset = build.dataset(config, earlier)
    check_size(config, len(dataset.train.labels), dataset.preprocessing.shape)
    if config.train.keep_best and dataset.validation is None:
        raise UserError("train.keep_best needs validation data: set data.validation_fraction")
    if not config.train.test and dataset.validation is None:
        raise UserError("train.test=False needs validation data: set data.validation_fraction")
    if config.task == "fewshot":
        check_episodes(config, dataset)
    preprocessing, fingerprints = dataset.preprocessing, {"data": dataset.fingerprint}
    backbone = None
    if config.model.pretrained:
        resnet, backbone, fingerprints["model.pretrained"] = pretrained_weights.load(
            config.model.pretrained
        )
        _check_architecture(config.model, resnet.depth, resnet.stem, resnet.width)
        preprocessing = dataclasses.replace(
            preprocessing, mean=pretrained_weights.MEAN, std=pretrained_weights.STD
        )
    if config.model.backbone == "speednet":
        backbone = {"whitening": {"kernel": _whitening_kernel(dataset, config.seed)}}
    names, c = dataset.train.class_names, config.model.curvature
    return (
        dataset,
        Record(
            config, names, preprocessing, c, fingerprints, dataset.contents, dataset.first_label
        ),
        backbone,
    )


def _whitening_kernel(dataset: data.Dataset, seed: int) -> np.ndarray:
    preprocessing, split = dataset.preprocessing, dataset.train
    count = math.ceil(_PIXELS_FOR_WHITENING / math.prod(preprocessing.shape[:2]))
    images = split.images[np.random.default_rng(seed).permutation(len(split.labels))[:count]]
    normalised = (images / 255 - preprocessing.mean) / preprocessing.std
    return models.whitening_kernel(normalised.astype(np.float32))


def stages_and_state(
    record: Record, feed: data.Feed, steps: int, backbone: Variables | None = None
) -> tuple[dict[int, Step], State]:
    """The training step for each size of image, by its first step, and the state to start from."""
    config = record.config
    optimizer = build.optimizer(config, build.learning_rate(config, steps), len(record.class_names))
    loss = build.loss(config, network_of(record, build.training_dtype(config)))
    stages = {
        first: make_step(feed.scaled(scale).batch, loss, optimizer, config.train.average_decay)
        for first, scale in build.image_scales(config, steps).items()
    }
    return stages, _first_state(record, optimizer, backbone)


def _first_state(
    record: Record, optimizer: optax.GradientTransformation, backbone: Variables | None
) -> State:
    averaged = record.config.train.average_decay > 0

    @jax.jit
    def create(seed: int, backbone: Variables | None) -> State:
        weights_key, steps_key = jax.random.split(jax.random.key(seed))
        variables = initial_variables(network_of(record), record, weights_key)
        for collection, values in (backbone or {}).items():
            variables[collection]["backbone"] = values
        return initial_state(steps_key, variables, optimizer, averaged)

    return jax.device_get(create(record.config.seed, backbone))


def with_estimated_curvature(
    record: Record, split: data.Split, backbone: Variables | None
) -> Record:
    """Take c from the relative δ of the features that training starts with."""
    seed = record.config.seed
    variables = _first_state(record, optax.identity(), backbone).variables
    extract = bound_method(network_of(record), "features", variables)
    sample = np.random.default_rng(seed).permutation(len(split.labels))[:_IMAGES_FOR_DELTA]
    features = apply_to_pixels(extract, split.images[sample], "δ of the features")
    delta = hyperbolicity.estimate_relative_delta(features, seed=seed, draws=3).mean
    if not delta > 0:
        raise UserError(f"the features' relative δ is {delta}, which suggests no curvature")
    c = float(hyperbolicity.curvature_from_relative_delta(delta))
    return dataclasses.replace(record, initial_curvature=c)


def _check_architecture(model: ConfigDict, depth: int, stem: str, width: int) -> None:
    needed = {"backbone": f"resnet{depth}", "stem": stem, "width": width}
    if flags := [f"--config.model.{k}={v}" for k, v in needed.items() if model[k] != v]:
        raise UserError(f"the weights in {model.pretrained} need {' '.join(flags)}")
