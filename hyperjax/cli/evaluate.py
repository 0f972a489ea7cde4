"""The flags of `eval.py`, and the tables that it prints."""

import os
from collections.abc import Iterable, Sequence
from fractions import Fraction

from absl import flags
from etils import epath

from hyperjax import files, parallel
from hyperjax.cli.common import run_command
from hyperjax.errors import UserError
from hyperjax.evaluation.summaries import summarise
from hyperjax.evaluation.tables import Table, percent, printable
from hyperjax.experiment.comparison import DEFAULT_OUTPUT, compare
from hyperjax.experiment.delta import delta_of_file, delta_of_pretrained
from hyperjax.experiment.prediction import predict
from hyperjax.experiment.results import evaluate
from hyperjax.experiment.saved import prepare_folder
from hyperjax.experiment.subject import Settings

FLAGS = flags.FLAGS
SHOWN_PREDICTIONS = 20

_LISTS = {
    "workdir": "The run. Several are compared.",
    "tasks": "Of accuracy, attacks, ood and geometry; for a few-shot run, of fewshot and geometry. "
    "By default all.",
    "ood": "Outliers: TFDS names, .npz files or folders. By default, noise.",
    "ood_cropped": "Outliers to crop instead of shrinking, as for LSUN-Crop.",
    "ood_inverted": "Outliers to show in negative, as for Omniglot beside MNIST.",
    "epsilons": "Sizes of attack, such as 0.1 or 8/255. By default the paper's.",
    "predict": "Image files, folders or an .npz file to classify and embed.",
}
_COUNTS = {
    "pgd_steps": "Steps of the paper's PGD. By default 40 for greyscale images and 7 for colour.",
    "margin_steps": "Steps of margin-loss PGD. By default 20.",
    "restarts": "Starts of margin-loss PGD. By default 3.",
    "square_queries": "Queries of the gradient-free attack. By default 500.",
    "way": "Classes in a few-shot episode. By default the run's.",
    "shot": "Labelled images of each class in an episode. By default the run's.",
    "queries": "Images of each class to classify in an episode. By default the run's.",
    "episodes": "Few-shot episodes. By default the run's.",
}


def run() -> None:
    for name, meaning in _LISTS.items():
        flags.DEFINE_multi_string(name, [], f"{meaning} Separate with commas")
    for name, meaning in _COUNTS.items():
        flags.DEFINE_integer(name, None, meaning, lower_bound=1)
    flags.DEFINE_string(
        "output", None, "Where to write. By default WORKDIR/eval, or runs/comparison."
    )
    flags.DEFINE_string(
        "data",
        None,
        "The run's data if it has moved, another test set, or the images for --pretrained.",
    )
    flags.DEFINE_string(
        "attack_images", str(Settings.attack_images), "Test images to attack, or all."
    )
    flags.DEFINE_integer("seed", 0, "Of the attacks and of every sample.", lower_bound=0)
    flags.DEFINE_string(
        "features", None, "A .npy file of features, one row an image, to measure δ of."
    )
    flags.DEFINE_string("pretrained", None, "A timm ResNet, by name or file, to measure δ of.")
    run_command(main)


def main(argv: list[str]) -> None:
    # A shell expands `--predict *.jpg` and `--workdir runs/*` into words with no flag.
    (FLAGS.predict or FLAGS.workdir).extend(argv[1:])
    workdirs = _listed("workdir")
    if sum(map(bool, [workdirs, FLAGS.features, FLAGS.pretrained])) != 1:
        raise UserError("Give one of --workdir, --features and --pretrained. See --help.")
    if not workdirs:
        _measure_delta()
    elif FLAGS.predict:
        _predict(workdirs)
    elif len(workdirs) > 1:
        folder = files.absolute(FLAGS.output or DEFAULT_OUTPUT)
        _show(compare(workdirs, FLAGS.output, _settings()), folder / "report.html")
    else:
        folder = _output(workdirs[0])
        results = evaluate(workdirs[0], _settings(), folder)
        _show((summarise(task, r.values) for task, r in results.items()), folder / "report.html")


def _measure_delta() -> None:
    if FLAGS.pretrained and not FLAGS.data:
        raise UserError("--pretrained needs images: give a TFDS name or a path as --data.")
    _refuse_other_flags("δ", "features", "pretrained", "seed", *["data"] * bool(FLAGS.pretrained))
    folder = FLAGS.output and prepare_folder(FLAGS.output)
    if FLAGS.features:
        values = delta_of_file(FLAGS.features, seed=FLAGS.seed)
    else:
        values = delta_of_pretrained(FLAGS.pretrained, FLAGS.data, seed=FLAGS.seed)
    if folder and parallel.is_leader():
        files.write_json(folder / "delta.json", values)
    _show([summarise("geometry", values)], folder and folder / "delta.json")


def _predict(workdirs: Sequence[str]) -> None:
    if len(workdirs) > 1:
        raise UserError("--predict takes one --workdir.")
    _refuse_other_flags("--predict", "workdir", "predict")
    folder = _output(workdirs[0])
    arrays = predict(workdirs[0], _listed("predict"), folder)
    tables = []
    if "classes" in arrays:
        columns = arrays["files"], arrays["classes"], map(percent, arrays["probabilities"].max(-1))
        rows = list(zip(*columns, strict=True))
        note = f"and {len(rows) - SHOWN_PREDICTIONS:,} more" * (len(rows) > SHOWN_PREDICTIONS)
        header = ["File", "Class", "Probability (%)"]
        tables.append(Table("Predictions", header, rows[:SHOWN_PREDICTIONS], note, labels=2))
    _show(tables, folder / "predictions.csv", folder / "predictions.npz")


def _settings() -> Settings:
    try:
        epsilons = [float(Fraction(text)) for text in _listed("epsilons")]
    except (ValueError, ZeroDivisionError, OverflowError):
        given = ",".join(FLAGS.epsilons)
        raise UserError(f"--epsilons takes numbers such as 0.1 or 8/255, not {given!r}.") from None
    if not (FLAGS.attack_images == "all" or FLAGS.attack_images.isdecimal()):
        raise UserError(f"--attack_images takes a number or 'all', not {FLAGS.attack_images!r}.")
    return Settings(
        tasks=[task.strip() for task in _listed("tasks")] or None,
        data=FLAGS.data,
        seed=FLAGS.seed,
        ood=_listed("ood"),
        ood_cropped=_listed("ood_cropped"),
        ood_inverted=_listed("ood_inverted"),
        attack_images=None if FLAGS.attack_images == "all" else int(FLAGS.attack_images),
        epsilons=epsilons or None,
        **{name: FLAGS[name].value for name in _COUNTS},
    )


def _listed(name: str) -> list[str]:
    """A flag's values. A path that exists stays whole, even with a comma in its name."""
    whole = getattr(FLAGS, name)
    return [p for v in whole for p in ([v] if os.path.exists(v) else v.split(",")) if p]  # noqa: PTH110


def _refuse_other_flags(mode: str, *allowed: str) -> None:
    for flag in FLAGS.get_flags_for_module(__name__):
        if flag.present and flag.name not in (*allowed, "output"):
            raise UserError(f"--{flag.name} has no effect on {mode}.")


def _output(workdir: str) -> epath.Path:
    return files.absolute(FLAGS.output or epath.Path(workdir) / "eval")


def _show(tables: Iterable[Table], *paths: epath.Path | None) -> None:
    if parallel.is_leader():
        written = [f"Wrote {printable(str(path))}" for path in paths if path]
        print(*tables, *written, sep="\n\n")
