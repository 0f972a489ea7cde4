"""From a config to the data, network, loss and optimiser that it describes."""

import functools
import math
import re
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from hyperjax import data, models, parallel
from hyperjax.optim import muon, riemannian_adam, riemannian_sgd
from hyperjax.training import losses, optimizers
from hyperjax.training.step import Loss

BACKBONES = re.compile(r"lenet|conv4|speednet|resnet(18|34|50)|wrn-\d+-[1-9]\d*")

# The paper's baseline projects embeddings to this share of the ball's radius.
_BASELINE_RADIUS = 1 - 1e-3


def dataset(config: ConfigDict, earlier: data.Earlier | None = None) -> data.Dataset:
    source = config.data
    options = {
        "image_size": source.image_size,
        "crop_fraction": source.crop_fraction,
        "tfds_dir": source.tfds_dir,
        "channels": 3 if config.model.pretrained else None,
        "earlier": earlier,
    }
    if config.task == "fewshot":
        return data.load_fewshot_dataset(source.name, source.path, **options)
    options |= {"validation_fraction": source.validation_fraction, "seed": config.seed}
    return data.load_dataset(source.name, source.path, **options)


def feed(config: ConfigDict, split: data.Split) -> data.Feed:
    augmentation = data.Augmentation(**config.augment)
    if config.task == "fewshot":
        return data.episode_feed(split, augmentation, **_training_episode(config))
    return data.batch_feed(
        split,
        augmentation,
        batch_size=config.train.batch_size,
        seed=config.seed,
        workers=config.data.workers,
    )


def images_per_step(config: ConfigDict) -> int:
    if config.task == "fewshot":
        episode = _training_episode(config)
        return episode["way"] * (episode["shot"] + episode["queries"])
    return config.train.batch_size


def total_steps(config: ConfigDict, training_images: int) -> int:
    images = config.train.epochs * training_images
    return config.train.steps or math.ceil(images / images_per_step(config))


def image_scales(config: ConfigDict, steps: int) -> dict[int, float]:
    """The share of their full side that training images have, by the step at which it begins."""
    firsts = [0, *(round(until * steps) for until, _ in config.train.growth)]
    return dict(zip(firsts, [*(scale for _, scale in config.train.growth), 1.0], strict=True))


def network(
    config: ConfigDict,
    preprocessing: data.Preprocessing,
    num_classes: int,
    c: float,
    dtype: DTypeLike = jnp.float32,
) -> models.Network:
    """`c` is the curvature to start from: the config's, or the one estimated."""
    model = config.model
    hyperbolic = model.head != "linear"
    clip_radius = model.clip_radius
    if clip_radius is None and hyperbolic and c > 0:
        clip_radius = math.atanh(_BASELINE_RADIUS) / math.sqrt(c)
    return models.Network(
        backbone=_backbone(model, jnp.dtype(dtype)),
        num_classes=None if config.task == "fewshot" else num_classes,
        mean=preprocessing.mean,
        std=preprocessing.std,
        projection_dim=None if model.backbone in ("lenet", "conv4") else model.feature_dim,
        feature_scale=model.feature_scale,
        head_name=model.head,
        c=c,
        learn_curvature=hyperbolic and model.curvature_mode == "learned",
        clip_radius=clip_radius,
        sphere=model.sphere,
        riemannian_gradient=model.riemannian_gradient,
        freeze_backbone=model.freeze_backbone,
    )


def training_dtype(config: ConfigDict) -> str:
    return config.model.dtype or ("bfloat16" if parallel.on_accelerator() else "float32")


def steps_per_dispatch(config: ConfigDict) -> int:
    train = config.train
    wanted = train.steps_per_dispatch or (10 if parallel.on_accelerator() else 1)
    return min(wanted, train.checkpoint_every, train.validate_every)  # or most would be discarded


def loss(config: ConfigDict, network: models.Network) -> Loss:
    terms = (network, config.train.label_smoothing, config.train.radius_penalty)
    if config.task == "fewshot":
        temperature = config.fewshot.temperature
        return losses.episode_loss(*terms, **_training_episode(config), temperature=temperature)
    return losses.classification_loss(*terms)


def learning_rate(config: ConfigDict, steps: int) -> optax.Schedule:
    train = config.train
    return optimizers.schedule(
        train.schedule,
        train.learning_rate,
        steps,
        warmup=train.warmup,
        decay_every=train.decay_every,
        decay_factor=train.decay_factor,
    )


def optimizer(
    config: ConfigDict, rate: optax.Schedule, num_classes: int
) -> optax.GradientTransformation:
    train = config.train
    sgd = functools.partial(riemannian_sgd, momentum=train.momentum, nesterov=train.nesterov)
    kind = riemannian_adam if train.optimizer == "adam" else sgd

    def at(scale: float, decay: float) -> optax.GradientTransformation:
        return kind(optimizers.scaled(rate, scale), weight_decay=train.weight_decay * decay)

    head = min(num_classes / (train.tuned_classes or num_classes), 1)
    # The groups name the optimiser's state in a checkpoint, so each is there only if it differs.
    groups = {
        "rest": at(head, 1 / head),
        "backbone": at(train.backbone_rate_scale, train.decay_backbone),
    }
    if train.ball_rate_scale != 1:
        groups["ball"] = at(head * train.ball_rate_scale, 1 / head)
    if config.model.freeze_backbone:
        groups["backbone"] = optax.set_to_zero()
    elif train.optimizer == "muon":
        scale = train.muon_learning_rate / train.learning_rate
        groups["filters"] = muon(optimizers.scaled(rate, scale), train.muon_momentum)
    return optimizers.by_group(groups)


def _training_episode(config: ConfigDict) -> dict[str, Any]:
    fewshot = config.fewshot
    queries = fewshot.train_queries or fewshot.queries
    return {"way": fewshot.train_way, "shot": fewshot.shot, "queries": queries}


def _backbone(model: ConfigDict, dtype: DTypeLike) -> nn.Module:
    if model.backbone == "lenet":
        return models.LeNet(model.feature_dim or 64, dtype)
    if model.backbone == "speednet":
        return models.SpeedNet(model.width, dtype)
    if model.backbone == "conv4":
        return models.Conv4(model.feature_dim or model.width, model.width, dtype)
    numbers = [int(number) for number in re.findall(r"\d+", model.backbone)]
    if model.backbone.startswith("wrn"):
        return models.WideResNet(numbers[0], numbers[1], model.dropout, dtype)
    return models.ResNet(numbers[0], model.stem, model.width, dtype)
