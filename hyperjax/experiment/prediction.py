"""A run's classes, probabilities and embeddings for the user's own images."""

import io
from collections.abc import Sequence

import numpy as np
from etils import epath

from hyperjax import console, data, files, parallel
from hyperjax.data.sources import folders
from hyperjax.evaluation.accuracy import probabilities
from hyperjax.experiment.result_files import prepare_folder
from hyperjax.experiment.run import load
from hyperjax.report.tables import printable, to_csv

RANKS = 5


def predict(
    workdir: epath.PathLike,
    source: str | Sequence[str],
    output: epath.PathLike | None = None,
    *,
    trust_code: bool = False,
) -> dict[str, np.ndarray]:
    """Write `predictions.npz` and `predictions.csv`, and return the arrays of the first.

    They are `files`, `embeddings`, `classes`, `probabilities` and `class_names`, the last three
    only if the run has logits. The CSV has each file's likeliest classes, or else its embedding.
    """
    run = parallel.together(lambda: load(workdir, trust_code=trust_code))
    for note in run.notes:
        console.say(note)
    images, names = parallel.together(lambda: _read(source, run.preprocessing))
    folder = prepare_folder(output or run.workdir / "eval")
    outputs = run.on_inputs(images, "Predicting")
    arrays = {"files": np.array(names), "embeddings": np.asarray(outputs.embeddings)}
    if outputs.logits is None:
        columns = {f"embedding_{i}": x for i, x in enumerate(arrays["embeddings"].T)}
    else:
        class_names, shares = np.array(run.class_names), probabilities(np.asarray(outputs.logits))
        ranking = np.argsort(-outputs.logits, kind="stable")[:, :RANKS]
        arrays |= {"classes": class_names[ranking[:, 0]], "class_names": class_names}
        arrays["probabilities"] = shares.astype(np.float32)
        columns = {}
        for rank, label in enumerate(ranking.T, 1):
            suffix = f"_{rank}" if rank > 1 else ""
            columns[f"class{suffix}"] = class_names[label]
            columns[f"probability{suffix}"] = arrays["probabilities"][np.arange(len(label)), label]
    if parallel.is_leader():
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, weights=run.checksum, step=run.step, **arrays)
        files.write_bytes(folder / "predictions.npz", archive.getvalue())
        rows = zip(map(printable, names), *columns.values(), strict=True)
        files.write_text(folder / "predictions.csv", to_csv([["file", *columns], *rows]))
    return arrays


def _read(
    source: str | Sequence[str], preprocessing: data.Preprocessing
) -> tuple[data.Images, tuple[str, ...]]:
    for path in [source] if isinstance(source, str) else source:
        folders.existing(path)  # or a mistyped folder would be taken for a TFDS name
    return data.load_images(source, preprocessing)
