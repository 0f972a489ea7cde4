"""Every setting of an experiment, with its default and its meaning."""

import ast
import difflib
import functools
import os
from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from hyperjax.errors import UserError


def default_config() -> ConfigDict:
    """The settings that the files in `configs/` start from.

    A saved run that lacks a key takes its value from here, so the default of a new key must be
    the behaviour that there was without it, or `workdir/migrations.py` must write that in.

    The task, the backbone, the head and the loss may each be your own, as "package.module:Name".
    The `_args` beside them take any keys, which become their arguments.
    """
    config = ConfigDict()
    config.seed = 0  # everything random follows from it
    # The run's name in comparisons, which --config=FILE:VARIANT sets.
    config.variant = placeholder(str)
    config.task = "classification"  # what is learned: "classification" or "fewshot"
    config.task_args = {}  # the task's own arguments

    data = config.data = ConfigDict()
    data.name = "digits"  # a TFDS data set, or scikit-learn's digits
    data.path = placeholder(str)  # read this folder instead: .npz files, or class folders
    # A CSV file of the tree over the classes. None looks for one beside the data.
    data.taxonomy = placeholder(str)
    data.tfds_dir = placeholder(str)  # None: TFDS's own, ~/tensorflow_datasets
    data.validation_fraction = 0.0  # fraction of the training images held out for tuning
    data.image_size = placeholder(int)  # None: the images' own if all have one up to 256, or 64
    data.crop_fraction = 1.0  # of the shorter side, to keep; None: the pretrained model's
    data.fit = "crop"  # for a wide or tall image: "crop", or "pad" or "squash" to show all of it
    data.train_on_all = False  # a last fit for use, on the test images too; it has no test score
    data.workers = placeholder(int)  # processes that decode streamed data; None: from the cores

    augment = config.augment = ConfigDict()
    augment.flip = False  # mirror half of the images from left to right
    augment.alternate_flips = False  # with flip: mirror each image in every other epoch
    augment.pad = 0  # pad by this many pixels, then crop at random
    augment.reflect = False  # pad with the image's mirror image, not with black
    augment.resized_crop = False  # crop to a random area and aspect ratio
    augment.jitter = 0.0  # strength of random brightness, contrast and saturation
    augment.cutout = 0  # side of a square to blank, in pixels
    augment.cutmix = 0.0  # fraction of images that get a patch, and its label, from another

    model = config.model = ConfigDict()
    # lenet, conv4, speednet, resnet18 (or 20, 34, 50), wrn-DEPTH-WIDTH, vgg16, vit or flatten. The
    # ResNets are fully hyperbolic as poincare_resnet20, lorentz_resnet18 and so on.
    model.backbone = "resnet18"
    model.backbone_args = {}  # the backbone's own arguments
    model.stem = "small"  # ResNets: "small" keeps the resolution, "imagenet" quarters it
    model.width = 64  # ResNets, Conv4 and SpeedNet: channels of the first layer
    model.dropout = 0.0  # WideResNets: inside each block
    model.pretrained = placeholder(str)  # a timm model, by name or path; it sets the backbone
    model.init_from = placeholder(object)  # a work directory whose weights this run starts from
    model.freeze_backbone = False  # its features are then cached, if only flips augment the images
    model.dtype = placeholder(str)  # the backbone's in training; None: bfloat16, float32 on a CPU
    model.feature_dim = placeholder(int)  # the ball's dimension; None: the backbone's own
    # Centre the features, give them a norm that suits r and c, and learn the logits' scale.
    model.standardize = True
    model.feature_scale = 1.0  # a constant factor on the features, if they are not standardised
    model.head = "poincare"  # poincare, linear, lorentz, busemann or prototypes
    model.head_args = {}  # the head's own arguments
    model.curvature = 1.0  # c, for a curvature of -c
    # Whether c is "fixed", "learned" from that value on, or "estimated" from δ of the features.
    model.curvature_mode = "fixed"
    # r, for any head. None is the paper's unclipped baseline, whose hyperbolic embeddings still
    # stop at 0.999 of the ball's radius: r = 3.8 / √c.
    model.clip_radius = 1.0
    model.sphere = False  # scale every feature to norm r, the short ones too
    # On hyperbolic heads, rescale the backbone's gradient (the paper's Eq. 8). At r = 1 that
    # divides it by 23, which short runs do not recover from.
    model.riemannian_gradient = False

    train = config.train = ConfigDict()
    train.epochs = 100  # None: 10, or 500 steps if that is longer, so that small data converges
    train.steps = placeholder(int)  # wins over epochs; in a few-shot run, episodes
    train.batch_size = 128  # over all devices and hosts
    # Pairs of a fraction of the run and a fraction of the image's side to train at until then:
    # ((0.5, 0.75),) trains the first half of the run on images of three quarters the size.
    train.growth = ()
    # "sgd" or "adam", both Riemannian on the ball, or "muon": SGD, with Muon for `filters`.
    train.optimizer = "sgd"
    train.learning_rate = 0.1  # at the peak of the schedule
    train.weight_decay = 5e-4  # the gradient gains this times each parameter
    # Each group may set those three keys for its parameters. None takes the wider group's value.
    groups = train.groups = ConfigDict()
    groups.backbone = _group()  # all of the backbone's parameters
    groups.filters = _group()  # within the backbone: its convolutions. Muon's rate is 0.18 if None.
    groups.head = _group("adam", 0.15, 0.0)  # the head, with its gain
    groups.ball = _group(rate=0.5)  # within the head: its points on the ball
    train.muon_momentum = 0.6  # the decay of Muon's momentum
    train.momentum = 0.9  # the decay of SGD's momentum
    train.nesterov = True  # whether SGD's momentum is Nesterov's
    train.schedule = "cosine"  # how the rate falls: "cosine", "linear", "constant" or "step"
    train.warmup = 0.0  # fraction of the run over which the rate rises from 0
    train.decay_every = 0.3  # "step": fraction of the run between two decays
    train.decay_factor = 0.1  # "step": what each decay multiplies the rate by
    train.loss = "cross_entropy"  # "cross_entropy", or a loss of your own
    train.loss_args = {}  # the loss's own arguments
    train.class_weight = placeholder(str)  # "balanced": each class counts as much as any other
    train.label_smoothing = 0.0  # fraction of each target that is spread over all classes
    train.radius_penalty = 0.0  # adds this times |embedding|² to the loss (the paper's Eq. 13)
    # Where only a standardised head trains, it adds this times |weights|² over the number of
    # images, as logistic regression does with 1 / (2C). It keeps small data calibrated.
    train.head_penalty = 1.5
    train.average_decay = 0.0  # above 0, evaluate an EMA of the weights, with this decay
    train.keep_best = False  # evaluate the weights that validated best, not the last ones
    train.test = True  # False, for tuning: end on the validation data, and leave testing to eval.py
    train.validate_every = 1000  # steps between two scores on the validation data, if any
    train.checkpoint_every = placeholder(int)  # steps between two saves; None: a minute
    train.log_every = 50  # steps between two rows of the log
    # Steps that the devices take on one order from the host. None: 10, or 1 on a CPU or streaming.
    train.steps_per_dispatch = placeholder(int)

    fewshot = config.fewshot = ConfigDict()
    fewshot.way = 5  # classes in a validation or test episode
    fewshot.train_way = 5  # classes in a training episode
    fewshot.shot = 1  # labelled images of each class
    fewshot.queries = 15  # images of each class to classify
    fewshot.train_queries = placeholder(int)  # the same in training; None: as many
    fewshot.take_turns = False  # in training, score an episode once with each image as support
    fewshot.temperature = 1.0  # logits are minus the distance over this
    fewshot.validation_episodes = 2000  # episodes in each validation
    fewshot.test_episodes = 10_000  # episodes in the test

    return _locked(config)


def _group(
    optimizer: str | None = None, rate: float | None = None, decay: float | None = None
) -> ConfigDict:
    group = ConfigDict()
    group.optimizer = placeholder(str)
    group.learning_rate = placeholder(float)
    group.weight_decay = placeholder(float)
    group.update(optimizer=optimizer, learning_rate=rate, weight_decay=decay)
    return group


#: The keys that name a component, whose arguments are in `KEY_args`.
COMPONENTS = ("task", "model.backbone", "model.head", "train.loss")
_ARGUMENTS = tuple(f"{component}_args" for component in COMPONENTS)

# Keys of earlier releases, which must pass neither for misspellings nor for the user's own keys.
_REMOVED = (
    *("model.feature_norm", "train.tuned_classes", "train.ball_rate_scale"),
    *("train.backbone_rate_scale", "train.decay_backbone", "train.muon_learning_rate"),
)

# These may change between the starts of one run.
_INCIDENTAL = (
    "variant",
    "data.path",
    "data.taxonomy",
    "data.tfds_dir",
    "data.workers",
    "train.checkpoint_every",
    "train.log_every",
    "train.steps_per_dispatch",
)


def flatten(config: ConfigDict) -> dict[str, Any]:
    return flatten_dict(config.to_dict(), sep=".")


def experiment_keys(config: ConfigDict) -> dict[str, Any]:
    """The settings that affect the result, by dotted key."""
    keys = {key: value for key, value in flatten(config).items() if key not in _INCIDENTAL}
    if not config.train.keep_best:
        del keys["train.validate_every"]
    for key in ("model.pretrained", "model.init_from"):  # Their hashes stand for the folders.
        keys[key] = keys[key] and PurePath(keys[key]).name
    return keys


def override(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    """A copy of `config` with other `values` at some of its dotted keys, or at new arguments.

    >>> override(default_config(), {"model.head": "linear"}).model.head
    'linear'
    """
    known = [*flatten(config), *_ARGUMENTS]
    for key in values:
        refuse_removed(key)
        if key not in known and not is_argument(key):
            raise UserError(f"there is no setting {key}; did you mean {_nearest(key, known)}?")
    return _with_values(config, values)


def refuse_removed(key: str) -> None:
    if key in _REMOVED:
        raise UserError(
            f"the setting {key} is gone: the head no longer needs tuning, and rates are set in "
            "train.groups. CHANGELOG.md says what to write instead."
        )


def from_dict(values: Mapping[str, Any]) -> ConfigDict:
    """The config that `to_dict` gave these values, with defaults for the keys that they lack."""
    return _with_values(default_config(), flatten_dict(dict(values), sep="."))


def is_argument(key: str) -> bool:
    return key.startswith(tuple(f"{section}." for section in _ARGUMENTS))


def _with_values(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    config = config.copy_and_resolve_references().unlock()
    for key, value in values.items():
        *sections, name = key.split(".")
        section = config
        try:
            for inner in sections:
                if inner not in section:
                    section[inner] = {}
                section = section[inner]
            if isinstance(section.get(name), os.PathLike):  # whose type would refuse text
                del section[name]
            section[name] = _hashable(value)
        except TypeError:
            raise UserError(f"{key} cannot be {value!r}") from None
    return _locked(config)


def _locked(config: ConfigDict) -> ConfigDict:
    """Lock it, so that a misspelt key is an error. `config.unlocked()` allows new keys."""
    config.lock()
    for section in _ARGUMENTS:
        config[section].unlock()
    return config


def _hashable(value: Any) -> Any:
    """Lists as tuples, and paths as text, so that a value is the same after JSON."""
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _nearest(key: str, known: Collection[str]) -> str:
    # A key in the wrong section is nearer by its last word than by its spelling.
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    return (same_name or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]


def parse_value(key: str, text: str) -> Any:
    """The value that `text`, from a command line, means for `key`."""
    kind = key_types().get(key)
    if text in ("None", "none"):
        return None
    if kind is str:
        return text
    value = literal(text)
    if kind is None:  # a config's own key, or an argument
        return value
    types, expected = _WRITTEN_AS[kind]
    if type(value) not in types:
        raise UserError(f"{key} must be {expected}, not {text!r}")
    return kind(value)


def literal(text: str) -> Any:
    """The number, truth value or list that `text` spells, or else the text itself."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


_WRITTEN_AS: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "True or False"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    tuple: ((list, tuple), "a list in brackets"),
}


@functools.cache
def key_types() -> dict[str, type]:
    """The type of each key of the default config."""
    config, types = default_config(), {}
    for key in flatten(config):
        section, _, name = key.rpartition(".")
        kind = (config[section] if section else config).get_type(name)
        types[key] = str if kind is object else kind  # a path, which may be given as a `Path`
    return types
