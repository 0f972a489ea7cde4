"""A run's classes, probabilities and embeddings for a user's images, and which are unknown."""

import itertools
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from hyperjax import console, data, files, parallel
from hyperjax.data.images.loading import take
from hyperjax.data.sources import folders
from hyperjax.errors import UserError
from hyperjax.evaluation import ood
from hyperjax.evaluation.accuracy import probabilities
from hyperjax.evaluation.calibration import Calibration
from hyperjax.evaluation.hierarchy import back_off
from hyperjax.evaluation.prototypes import prototype_scores
from hyperjax.experiment.evaluators.result_files import prepare_folder
from hyperjax.experiment.run import known_images
from hyperjax.experiment.run.known_images import KnownImages
from hyperjax.experiment.run.run import load
from hyperjax.report.tables import printable, to_csv

RANKS = 5
KNOWN_SHARE = 0.95
CONFIDENCE = 0.9
OUTLIER_SCORE = "combined"
_VALUES_PER_PIECE = 2**22  # logits, or features of a usual width, that are worked on at once


def predict(
    workdir: epath.PathLike,
    source: str | Sequence[str],
    output: epath.PathLike | None = None,
    *,
    support: data.Source | None = None,
    known_share: float = KNOWN_SHARE,
    outlier_score: str | None = None,
    confidence: float = CONFIDENCE,
    trust_code: bool = False,
) -> dict[str, np.ndarray]:
    """Write `predictions.npz` and `predictions.csv`, and return the arrays of the first.

    Files that cannot be read are left out, and the array `unreadable` then says why.

    Args:
        workdir: The run.
        source: Image files, folders of them, or an `.npz` file.
        output: The folder to write to, by default the run's `eval/`.
        support: A few labelled images of each of some classes, to use in place of the run's own.
        known_share: The fraction of held-out known images that are not called unknown.
        outlier_score: One of those of `hyperjax.evaluation.ood_scores`.
        confidence: With a taxonomy, the probability that a node needs in order to be named.
        trust_code: As for `load`.
    """
    for name, fraction in ("known_share", known_share), ("confidence", confidence):
        if not 0 < fraction < 1:
            raise UserError(f"{name} must be above 0 and below 1, not {fraction}.")
    run = parallel.together(lambda: load(workdir, trust_code=trust_code))
    unreadable: list[str] = []
    images, names = parallel.together(lambda: _read(source, run.preprocessing, unreadable))
    examples = parallel.together(lambda: support and data.load_support(support, run.preprocessing))
    folder = prepare_folder(output or run.workdir / "eval")
    classes, known = run.class_names, known_images.read(run)
    calibrate = known_images.calibration(run, known)
    taxonomy, size = run.record.taxonomy, max(_VALUES_PER_PIECE // max(len(classes), 512), 1)
    if examples:  # The scale of their logits depends on all the images, so those are one piece.
        _, features, points = run.on_inputs(examples.images, "Support")
        known = KnownImages(known_images.directions_of(run, features), {})
        classes, calibrate, taxonomy, size = examples.class_names, Calibration(), None, len(names)

    arrays = {"files": np.array(names)}
    for start in range(0, len(names), size):
        rows = np.arange(start, min(start + size, len(names)))
        logits, features, embeddings = run.uncached.on_inputs(take(images, rows), "Predicting")
        if examples:
            logits = prototype_scores(embeddings, points, examples.labels, run.curvature)
        scores = known_images.scores(run, logits, features, known.directions if known else None)
        outlier_score = _choose_score(outlier_score, scores)
        piece = {"embeddings": embeddings, "outlier_scores": np.float32(-scores[outlier_score])}
        if logits is not None:
            chances = probabilities(np.asarray(calibrate(logits)))
            piece["probabilities"] = chances.astype(np.float32)
            piece["ranking"] = np.argsort(-logits, kind="stable")[:, :RANKS]
            piece |= _deepest_nodes(chances, taxonomy, confidence) if taxonomy else {}
        for name, values in piece.items():
            if start == 0:
                arrays[name] = _on_disk((len(names), *values.shape[1:]), values.dtype)
            arrays[name][rows] = values
    if (ranking := arrays.pop("ranking", None)) is not None:
        arrays |= {"classes": np.array(classes)[ranking[:, 0]], "class_names": np.array(classes)}
    unknown, verdict = _unknown(arrays["outlier_scores"], known, str(outlier_score), known_share)
    arrays |= unknown | ({"unreadable": np.array(unreadable)} if unreadable else {})
    if examples:
        verdict = "No image is marked unknown, since the new classes have no held-out images."
    console.say("\n".join([*run.notes, verdict]))
    if parallel.is_leader():
        files.write_arrays(
            folder / "predictions.npz", weights=run.checksum, step=run.step, **arrays
        )
        _write_table(folder / "predictions.csv", arrays, ranking)
    return arrays


def _read(
    source: Any, preprocessing: data.Preprocessing, unreadable: list[str]
) -> tuple[data.ResizedImages, tuple[str, ...]]:
    for path in source if isinstance(source, list | tuple) else [source]:
        folders.existing(str(path))  # Otherwise a mistyped folder would pass for a TFDS name.
    return data.load_images(source, preprocessing, unreadable=unreadable)


def _on_disk(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that a temporary file holds, since the probabilities may not fit in memory."""
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _deepest_nodes(chances: np.ndarray, taxonomy: data.Taxonomy, confidence: float) -> dict:
    """Each image's deepest node with that confidence. The root and its level have no name."""
    levels, nodes, totals = back_off(chances, taxonomy.ancestors, confidence)
    names = [*map(taxonomy.nodes, range(len(taxonomy.levels))), [""]]
    firsts = np.cumsum([0, *map(len, names)])
    return {
        "nodes": np.concatenate(names)[firsts[levels] + nodes],
        "node_levels": np.array([*taxonomy.levels, ""])[levels],
        "node_probabilities": np.minimum(totals, 1).astype(np.float32),
    }


def _choose_score(name: str | None, scores: ood.Scores) -> str:
    name = name or next(each for each in (OUTLIER_SCORE, "nearest", *scores) if each in scores)
    if name not in scores:
        raise UserError(f"The outlier scores of this run are {', '.join(scores)}; not {name!r}.")
    return name


def _unknown(
    scores: np.ndarray, known: KnownImages | None, name: str, fraction: float
) -> tuple[dict[str, np.ndarray], str]:
    """Which images are unknown, if held-out images can say, and a sentence on that."""
    if known is None:
        return {}, (
            f"No image is marked unknown, since the run has no {known_images.FILE}. Its train "
            "command writes that when it finishes, or when it is repeated."
        )
    held_out = known.held_out.get(name, np.empty(0))
    if (lowest := ood.threshold(held_out, fraction)) is None:
        return {}, (
            f"No image is marked unknown: keeping {fraction * 100:g}% of known images takes "
            f"{ood.fewest_for(fraction):,} to set the threshold, and the run has "
            f"{len(held_out):,}. They must be validation images of all the training classes, which "
            "no weights were trained on: see data.validation_fraction."
        )
    is_unknown = scores > (threshold := np.array(-lowest, np.float32))
    return {"unknown": is_unknown, "threshold": threshold}, (
        f"{is_unknown.sum():,} of {len(scores):,} images are unknown. Their outlier score "
        f"({name}) is above {-lowest:.3g}, a threshold that keeps {fraction * 100:g}% of "
        f"{len(held_out):,} held-out known images."
    )


def _write_table(path: epath.Path, arrays: dict[str, np.ndarray], ranking: Any) -> None:
    count = len(arrays["files"])
    columns: dict[str, Any] = {"file": map(printable, arrays["files"].tolist())}
    if ranking is None:
        columns |= {f"embedding_{i}": x for i, x in enumerate(arrays["embeddings"].T)}
    for rank, label in enumerate(() if ranking is None else ranking.T, 1):
        suffix = f"_{rank}" if rank > 1 else ""
        columns[f"class{suffix}"] = arrays["class_names"][label]
        columns[f"probability{suffix}"] = arrays["probabilities"][np.arange(count), label]
    columns["outlier_score"] = arrays["outlier_scores"]
    columns["unknown"] = arrays.get("unknown", [""] * count)
    if "nodes" in arrays:
        found = arrays["nodes"], arrays["node_levels"], arrays["node_probabilities"]
        columns |= dict(zip(["node", "node_level", "node_probability"], found, strict=True))
    rows = itertools.chain([list(columns)], zip(*columns.values(), strict=True))
    with files.writing(path) as stream:
        while piece := list(itertools.islice(rows, 4096)):
            stream.write(to_csv(piece).encode(errors="backslashreplace"))
