"""Work directories of formats 1 and 2, read as the present format. No other module knows them."""

import contextlib
import dataclasses
import io
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hyperjax.data import Dataset, LazyImages, Preprocessing, Split, Taxonomy
from hyperjax.data.classification import read_source, read_splits, with_training_classes
from hyperjax.data.images.decoding import is_deep, nominal_peak
from hyperjax.data.images.survey import survey
from hyperjax.data.preprocessing import assemble, hash_of, options_for, resize
from hyperjax.data.sources import arrays, folders, memory, npz
from hyperjax.data.sources.paths import data_root
from hyperjax.data.sources.splits import SPLIT_NAMES, ReadOptions, StoredSplits
from hyperjax.data.sources.tables import taxonomies
from hyperjax.data.splitting import draw_splits
from hyperjax.errors import UserError
from hyperjax.experiment.workdir.manifest import FILE, Manifest, SeenImages
from hyperjax.hashing import Checksums

FORMAT_VERSION = 3

Json = dict[str, Any]


def migrate(version: int, config: Json, facts: Json) -> None:
    """Rewrite a stored config, and the facts under its "run", so that they mean what they did."""
    if version < 3:
        facts["hashes"] = facts.pop("fingerprints")
        for key in ("contents", "first_format"):  # The list of images replaces both.
            facts.pop(key, None)
        _keep_the_plain_head(config["model"], facts)
        _make_optimiser_groups(config["train"], len(facts["class_names"]))


def _keep_the_plain_head(model: Json, facts: Json) -> None:
    """`model.feature_norm` chose a second constant factor on the features, before training."""
    model.pop("feature_norm", None)
    model["feature_scale"] = model.get("feature_scale", 1.0) * facts.pop("norm_factor", 1)
    model["standardize"] = False


def _make_optimiser_groups(train: Json, classes: int) -> None:
    """Formats 1 and 2 have the head's rate and decay, and factors that give the other groups'."""
    rate, decay = train["learning_rate"], train["weight_decay"]
    fraction = min(classes / (train.pop("tuned_classes", None) or classes), 1)
    rest = {"learning_rate": rate * fraction, "weight_decay": decay / fraction}
    backbone = {
        "learning_rate": rate * train.pop("backbone_rate_scale"),
        "weight_decay": decay if train.pop("decay_backbone", True) else 0.0,
    }
    muon_rate, ball_scale = train.pop("muon_learning_rate", None), train.pop("ball_rate_scale", 1)
    train |= rest
    train["groups"] = {
        "backbone": {key: value for key, value in backbone.items() if value != rest[key]},
        "filters": {"learning_rate": muon_rate if train["optimizer"] == "muon" else None},
        "head": {"optimizer": None, "learning_rate": None, "weight_decay": None},
        "ball": {"learning_rate": None if ball_scale == 1 else rate * fraction * ball_scale},
    }


def seen_images(workdir: epath.Path, suffix: str = "") -> SeenImages | None:
    """Format 2 has `seen.npy` and `trained.npy`, and after a warm start both with "_before"."""
    with contextlib.suppress(OSError, ValueError, EOFError):
        paths = (workdir / f"{name}{suffix}.npy" for name in SeenImages._fields)
        return SeenImages(*(np.load(io.BytesIO(path.read_bytes())) for path in paths))
    return None


def list_images(
    workdir: epath.Path,
    config: ConfigDict,
    inputs: Preprocessing,
    path: Any,
    own_reader: Callable[[Checksums], Dataset] | None,
) -> tuple[Dataset, Manifest]:
    """The data of a run with no list of images, and that list.

    `own_reader` is that of a task which does not read its data as classification does.
    """
    stored = json.loads((workdir / "config.json").read_text())
    version, facts = stored["format_version"], stored["run"]
    before = seen_images(workdir, "_before") if config.model.init_from else SeenImages()
    if version > 2 or before is None:
        raise UserError(f"{workdir} has lost its {FILE if version > 2 else 'seen_before.npy'}.")
    facts.setdefault("first_format", version)
    if own_reader:
        dataset = own_reader(before.seen)
    else:
        dataset = _as_it_was_read(config, inputs, path, facts, before.seen)
    manifest = Manifest.of(dataset, before)
    trained = (seen_images(workdir) or manifest.seen).trained
    is_same = np.isin(manifest.splits["train"].checksums, trained).all()
    if dataset.data_hash != facts["fingerprints"]["data"] or not is_same:
        raise UserError(f"The data has changed since {workdir} was trained.")
    return dataset, manifest


def _as_it_was_read(
    config: ConfigDict, inputs: Preprocessing, path: Any, facts: Json, seen: Checksums
) -> Dataset:
    """Neither format knew of subjects. Format 1 also ignored copies, and deep pixels' range."""
    settings, is_first = config.data, facts["first_format"] == 1
    tree = Taxonomy(**facts["taxonomy"]) if facts.get("taxonomy") else None
    root: Any = None
    if path and is_first:
        root = folders.existing(path)
        source = with_training_classes(_format_1_splits(root), None, path)
        if survey(images := source["train"].stored).used_range:
            peaks = {nominal_peak(x) for x in map(images.read, range(len(images))) if is_deep(x)}
            inputs = dataclasses.replace(
                inputs, pixel_range=(0, max(peaks)) if len(peaks) == 1 else None
            )
    elif path:
        source, root = _format_2_splits(path, inputs, tree, facts["fingerprints"]["data"])
    else:
        source, found = read_source(settings.name, None, ReadOptions(), settings.tfds_dir, None)
        tree = tree or found
    names = (*facts["class_names"], *(tree.coarse if tree else ()))
    with contextlib.suppress(UserError):  # A taxonomy may be added later, if it keeps the labels.
        found = taxonomies.of_data(settings.taxonomy, root, names)
        tree = found if found and found.coarse == (tree.coarse if tree else ()) else tree

    def hashes(split: Split) -> np.ndarray:
        """Neither format hashed an image's own pixels."""
        return split.image_hashes[[-1] if isinstance(split.images, LazyImages) else [0, -1]]

    def groups(split: Split) -> np.ndarray:
        return np.arange(len(split.labels)) if is_first else hashes(split)[0]

    classes, given = tuple(facts["class_names"]), resize(source, inputs)
    for name, split in given.items():
        given[name] = dataclasses.replace(split, class_names=names if name == "train" else classes)
    if len(seen):
        seen = np.intersect1d(seen, np.concatenate(list(map(hashes, given.values())), axis=None))
    drawn = draw_splits(
        given, classes, settings.validation_fraction, config.seed, seen, groups_of=groups
    )
    dataset = assemble(drawn, inputs, hash_of(source), seen=seen)
    return dataclasses.replace(dataset, taxonomy=tree, first_label=facts.get("first_label"))


def _format_2_splits(
    path: Any, inputs: Preprocessing, tree: Taxonomy | None, data_hash: str
) -> tuple[StoredSplits, Path | None]:
    """It ignored some tables beside class folders, which the readers now use or refuse."""
    root = None if memory.is_arrays(path) else data_root(folders.existing(path))
    with contextlib.suppress(UserError):
        source = with_training_classes(read_splits(path, options_for(inputs))[0], tree, path)
        if hash_of(source) == data_hash:
            return source, root
    with contextlib.suppress(UserError):
        if root:
            return with_training_classes(folders.read_folders(root), tree, path), root
    raise UserError(f"The data has changed since the run was trained, in {memory.describe(path)}.")


def _format_1_splits(root: Path) -> StoredSplits:
    """Only the exact names of splits counted, in folders, in files and in arrays."""
    if not (files := npz.npz_files(root)):
        inner = folders.subfolders(root)
        named = {SPLIT_NAMES[f.name.lower()]: f for f in inner if f.name.lower() in SPLIT_NAMES}
        named = {name: f for name, f in named.items() if folders.subfolders(f)} or {"train": root}
        return {
            name: folders.read_classes(f, folders.class_folders(f)) for name, f in named.items()
        }
    found: dict[str, dict] = defaultdict(dict)
    files = [file for file in files if file.stem.lower() in SPLIT_NAMES] or files
    for file, key, array in npz.all_arrays(files):
        words = f"{key}_{file.stem.replace('-', '_')}".lower().split("_")
        name = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "train")
        if role := npz.ROLES.get(
            "_".join(w for w in key.lower().split("_") if w not in SPLIT_NAMES)
        ):
            found[name][role] = array
    splits = {}
    for name, pair in found.items():
        if len(pair) == 2:
            images = arrays.as_images(pair["images"], str(root), deep=False)
            labels = arrays.as_labels(pair["labels"], str(root), len(images))
            splits[name] = arrays.as_split(images, labels, str(root), {}, is_features=False)
    return splits
