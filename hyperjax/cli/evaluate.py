"""The flags of `eval.py`, and the tables that it prints."""

import functools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from absl import flags
from etils import epath

from hyperjax import files, parallel
from hyperjax.cli.common import run_command
from hyperjax.cli.settings import split_settings
from hyperjax.config import literal
from hyperjax.errors import UserError
from hyperjax.experiment.comparison import DEFAULT_OUTPUT, compare
from hyperjax.experiment.delta import delta_of_file, delta_of_pretrained
from hyperjax.experiment.evaluation import evaluate
from hyperjax.experiment.evaluators.geometry import Geometry
from hyperjax.experiment.evaluators.result_files import prepare_folder
from hyperjax.experiment.evaluators.settings import Settings, options_of, shipped_evaluators
from hyperjax.experiment.exporting import export
from hyperjax.experiment.prediction import CONFIDENCE, KNOWN_SHARE, predict
from hyperjax.report.tables import Table, percent, printable

FLAGS = flags.FLAGS
SHOWN_PREDICTIONS = 20

_OPTIONS = options_of(shipped_evaluators())
_FOR_PREDICT = ("support", "known_share", "outlier_score", "confidence")
_LISTS = {
    "workdir": "The run. Several are compared.",
    "tasks": f"Of {', '.join(kind.name for kind in shipped_evaluators())}, or your own as "
    "module:Name, with any --option.NAME=VALUE. By default all that apply to the run.",
    "predict": "Image files, folders or an .npz file to classify and embed.",
}
_TEXTS = {
    "output": "Where to write. By default WORKDIR/eval, or runs/comparison.",
    "data": "The run's data if it has moved, another test set, or the images for --pretrained.",
    "support": "With --predict: class folders with a few images of each class to tell apart.",
    "outlier_score": "With --predict: combined (the default), nearest, softmax or energy.",
    "export": "A folder in which to write the model, for use without hyperjax.",
    "features": "A .npy file of features, one row an image, to measure δ of.",
    "pretrained": "A timm model, by name or file, to measure δ of.",
}


def run() -> None:
    for name, meaning in _LISTS.items():
        flags.DEFINE_multi_string(name, [], f"{meaning} Separate with commas")
    for name, meaning in _TEXTS.items():
        flags.DEFINE_string(name, None, meaning)
    for name, field in _OPTIONS.items():
        if field.metadata.get("is_list"):
            flags.DEFINE_multi_string(name, [], field.metadata["help"])
        else:
            default = None if field.default is None else str(field.default)
            flags.DEFINE_string(name, default, field.metadata.get("help", ""))
    flags.DEFINE_integer("seed", 0, "Of the attacks and of every sample.", lower_bound=0)
    flags.DEFINE_float(
        "known_share", KNOWN_SHARE, "With --predict: the fraction of known images to keep."
    )
    flags.DEFINE_float(
        "confidence",
        CONFIDENCE,
        "With --predict and a taxonomy: the probability that a node needs.",
    )
    flags.DEFINE_bool("trust_code", False, "Let the run import the code that it names.")
    options, argv = split_settings(sys.argv, "--option.")
    run_command(functools.partial(main, options), argv)


def main(options: dict[str, str], argv: list[str]) -> None:
    # A shell expands `--predict *.jpg` and `--workdir runs/*` into words with no flag.
    (FLAGS.predict or FLAGS.workdir).extend(argv[1:])
    workdirs = _listed("workdir")
    if sum(map(bool, [workdirs, FLAGS.features, FLAGS.pretrained])) != 1:
        raise UserError("Give one of --workdir, --features and --pretrained. See --help.")
    if not workdirs:
        _measure_delta()
    elif FLAGS.predict:
        _predict(_only(workdirs, "predict", *_FOR_PREDICT, "output"))
    elif FLAGS.export:
        _show([], *export(_only(workdirs, "export"), FLAGS.export, trust_code=FLAGS.trust_code))
    elif stray := [name for name in _FOR_PREDICT if FLAGS[name].present]:
        raise UserError(f"--{stray[0]} goes with --predict.")
    elif len(workdirs) > 1:
        folder = files.absolute(FLAGS.output or DEFAULT_OUTPUT)
        _show(compare(workdirs, FLAGS.output, _settings(options)), folder / "report.html")
    else:
        folder = _output(workdirs[0])
        results = evaluate(workdirs[0], _settings(options), folder)
        _show((result.sheet.table() for result in results.values()), folder / "report.html")


def _measure_delta() -> None:
    if FLAGS.pretrained and not FLAGS.data:
        raise UserError("--pretrained needs images: give a TFDS name or a path as --data.")
    inputs = ("pretrained", "data") if FLAGS.pretrained else ("features",)
    _refuse_other_flags("δ", *inputs, "seed", "output")
    folder = FLAGS.output and prepare_folder(FLAGS.output)
    if FLAGS.features:
        values = delta_of_file(FLAGS.features, seed=FLAGS.seed)
    else:
        values = delta_of_pretrained(FLAGS.pretrained, FLAGS.data, seed=FLAGS.seed)
    if folder and parallel.is_leader():
        files.write_json(folder / "delta.json", values)
    _show([Geometry().sheet(values).table()], folder and folder / "delta.json")


def _only(workdirs: Sequence[str], mode: str, *allowed: str) -> str:
    if len(workdirs) > 1:
        raise UserError(f"--{mode} takes one --workdir.")
    _refuse_other_flags(f"--{mode}", "workdir", "trust_code", mode, *allowed)
    return workdirs[0]


def _predict(workdir: str) -> None:
    options: dict[str, Any] = {name: FLAGS[name].value for name in (*_FOR_PREDICT, "trust_code")}
    folder = _output(workdir)
    arrays = predict(workdir, _listed("predict"), folder, **options)
    tables = []
    if "classes" in arrays:
        columns = {"File": arrays["files"], "Class": arrays["classes"]}
        if "nodes" in arrays:
            columns["Sure of"] = arrays["nodes"]
        if "unknown" in arrays:
            columns["Unknown"] = np.where(arrays["unknown"], "yes", "no")
        confidences = map(percent, arrays["probabilities"][:SHOWN_PREDICTIONS].max(-1))
        rows = list(zip(*columns.values(), confidences, strict=False))
        note = f"and {more:,} more" if (more := len(arrays["files"]) - len(rows)) else ""
        header = [*columns, "Probability (%)"]
        tables.append(Table("Predictions", header, rows, note, len(columns)))
    _show(tables, folder / "predictions.csv", folder / "predictions.npz")
    if "unreadable" in arrays:
        raise UserError("\n".join(["These files were left out.", *arrays["unreadable"]]))


def _settings(own_options: dict[str, str]) -> Settings:
    options = {name: _parsed(name) for name in _OPTIONS if FLAGS[name].present}
    options |= {name: literal(text) for name, text in own_options.items()}
    tasks = [task.strip() for task in _listed("tasks")] or None
    return Settings(tasks, FLAGS.data, FLAGS.seed, trust_code=FLAGS.trust_code, **options)


def _parsed(name: str) -> Any:
    metadata, given = _OPTIONS[name].metadata, FLAGS[name].value
    parse = metadata.get("parse", literal)
    try:
        return list(map(parse, _listed(name))) if metadata.get("is_list") else parse(given)
    except ValueError as expected:
        text = given if isinstance(given, str) else ",".join(_listed(name))
        raise UserError(f"--{name} takes {expected}, not {text!r}.") from None


def _listed(name: str) -> list[str]:
    """A flag's values. A path that exists stays whole, even with a comma in its name."""
    whole = getattr(FLAGS, name)
    return [p for v in whole for p in ([v] if os.path.exists(v) else v.split(",")) if p]  # noqa: PTH110


def _refuse_other_flags(mode: str, *allowed: str) -> None:
    for flag in FLAGS.get_flags_for_module(__name__):
        if flag.present and flag.name not in allowed:
            raise UserError(f"--{flag.name} has no effect on {mode}.")


def _output(workdir: str) -> epath.Path:
    return files.absolute(FLAGS.output or epath.Path(workdir) / "eval")


def _show(tables: Iterable[Table], *paths: epath.Path | None) -> None:
    if parallel.is_leader():
        written = [f"Wrote {printable(str(path))}" for path in paths if path]
        print(*tables, *written, sep="\n\n")
