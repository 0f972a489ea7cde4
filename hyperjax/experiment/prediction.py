"""A run's classes, probabilities and embeddings for a user's images, and which are unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from hyperjax import console, data, files, parallel
from hyperjax.data.sources import folders
from hyperjax.errors import UserError
from hyperjax.evaluation import ood
from hyperjax.evaluation.accuracy import probabilities
from hyperjax.evaluation.hierarchy import back_off
from hyperjax.evaluation.prototypes import prototype_scores
from hyperjax.experiment.evaluators.result_files import prepare_folder
from hyperjax.experiment.run import known_images
from hyperjax.experiment.run.known_images import KnownImages
from hyperjax.experiment.run.run import Run, load
from hyperjax.report.tables import printable, to_csv

RANKS = 5
KNOWN_SHARE = 0.95
CONFIDENCE = 0.9
OUTLIER_SCORE = "combined"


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
    images, names = parallel.together(lambda: _read(source, run.preprocessing))
    examples = parallel.together(lambda: support and data.load_support(support, run.preprocessing))
    folder = prepare_folder(output or run.workdir / "eval")
    logits, features, embeddings = run.uncached.on_inputs(images, "Predicting")
    known_ones: KnownImages | None
    if examples:
        _, known, points = run.on_inputs(examples.images, "Support")
        logits = prototype_scores(embeddings, points, examples.labels, run.curvature)
        classes, known_ones = (
            examples.class_names,
            KnownImages(known_images.directions_of(run, known), {}),
        )
    else:
        classes, known_ones = run.class_names, known_images.read(run)

    arrays = {"files": np.array(names), "embeddings": embeddings}
    if logits is not None:
        chances, class_names = probabilities(logits).astype(np.float32), np.array(classes)
        arrays |= {"classes": class_names[logits.argmax(-1)], "class_names": class_names}
        arrays["probabilities"] = chances
        if run.record.taxonomy and not examples:
            arrays |= _deepest_nodes(chances, run.record.taxonomy, confidence)
    unknown, verdict = _unknown(run, logits, features, known_ones, outlier_score, known_share)
    arrays |= unknown
    if "threshold" not in unknown and examples:
        verdict = "No image is marked unknown, since the new classes have no held-out images."
    console.say("\n".join([*run.notes, verdict]))
    if parallel.is_leader():
        _write(folder, run, arrays, logits)
    return arrays


def _read(
    source: Any, preprocessing: data.Preprocessing
) -> tuple[data.ResizedImages, tuple[str, ...]]:
    for path in source if isinstance(source, list | tuple) else [source]:
        folders.existing(str(path))  # Otherwise a mistyped folder would pass for a TFDS name.
    return data.load_images(source, preprocessing)


def _deepest_nodes(chances: np.ndarray, taxonomy: data.Taxonomy, confidence: float) -> dict:
    """Each image's deepest node with that confidence. The root and its level have no name."""
    levels, nodes, totals = back_off(chances, taxonomy.ancestors, confidence)
    names = [*map(taxonomy.nodes, range(len(taxonomy.levels))), [""]]
    return {
        "nodes": np.array([names[level][node] for level, node in zip(levels, nodes, strict=True)]),
        "node_levels": np.array([*taxonomy.levels, ""])[levels],
        "node_probabilities": np.minimum(totals, 1).astype(np.float32),
    }


def _unknown(
    run: Run,
    logits: np.ndarray | None,
    features: np.ndarray,
    known: KnownImages | None,
    name: str | None,
    fraction: float,
) -> tuple[dict[str, np.ndarray], str]:
    """The outlier scores, which images are unknown if that can be said, and a summary."""
    scores = known_images.scores(run, logits, features, known.directions if known else None)
    name = name or next(each for each in (OUTLIER_SCORE, "nearest", *scores) if each in scores)
    if name not in scores:
        raise UserError(f"The outlier scores of this run are {', '.join(scores)}; not {name!r}.")
    arrays: dict[str, np.ndarray] = {"outlier_scores": -scores[name].astype(np.float32)}
    if known is None:
        return arrays, (
            f"No image is marked unknown, since the run has no {known_images.FILE}. Its train "
            "command writes that when it finishes, or when it is repeated."
        )
    held_out = known.held_out.get(name, np.empty(0))
    if (lowest := ood.threshold(held_out, fraction)) is None:
        return arrays, (
            f"No image is marked unknown: keeping {fraction * 100:g}% of known images takes "
            f"{ood.fewest_for(fraction):,} to set the threshold, and the run has "
            f"{len(held_out):,}. They must be validation images of the training classes, which no "
            "weights were trained on: see data.validation_fraction."
        )
    arrays |= {"unknown": scores[name] < lowest, "threshold": np.array(-lowest, np.float32)}
    return arrays, (
        f"{arrays['unknown'].sum():,} of {len(features):,} images are unknown. Their outlier score "
        f"({name}) is above {-lowest:.3g}, a threshold that keeps {fraction * 100:g}% of "
        f"{len(held_out):,} held-out known images."
    )


def _write(
    folder: epath.Path, run: Run, arrays: dict[str, np.ndarray], logits: np.ndarray | None
) -> None:
    files.write_arrays(folder / "predictions.npz", weights=run.checksum, step=run.step, **arrays)

    columns: dict[str, Any] = {"file": list(map(printable, arrays["files"].tolist()))}
    if logits is None:
        columns |= {f"embedding_{i}": x for i, x in enumerate(arrays["embeddings"].T)}
    else:
        for rank, label in enumerate(np.argsort(-logits, kind="stable").T[:RANKS], 1):
            suffix = f"_{rank}" if rank > 1 else ""
            columns[f"class{suffix}"] = arrays["class_names"][label]
            columns[f"probability{suffix}"] = arrays["probabilities"][np.arange(len(label)), label]
    columns["outlier_score"] = arrays["outlier_scores"]
    columns["unknown"] = arrays.get("unknown", [""] * len(arrays["files"]))
    if "nodes" in arrays:
        found = arrays["nodes"], arrays["node_levels"], arrays["node_probabilities"]
        columns |= dict(zip(["node", "node_level", "node_probability"], found, strict=True))
    rows = zip(*columns.values(), strict=True)
    files.write_text(folder / "predictions.csv", to_csv([list(columns), *rows]))
