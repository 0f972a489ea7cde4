"""Evaluation, comparison and prediction on one small run, and the command on two hosts."""

import csv
import dataclasses
import json
import shutil
import socket

import jax
import numpy as np
import pytest
from PIL import Image

from hyperjax.config import default_config, override
from hyperjax.errors import UserError
from hyperjax.experiment import load, train_and_evaluate
from hyperjax.experiment.comparison import compare
from hyperjax.experiment.evaluation import evaluate
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.ood import Detection
from hyperjax.experiment.evaluators.settings import Settings
from hyperjax.experiment.prediction import predict

pytestmark = pytest.mark.usefixtures("quick_compilation")

ATTACKS = {"epsilons": [0.08, 0.2], "pgd_steps": 2, "margin_steps": 2, "square_queries": 5}


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def edit(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, tiny_data):
    workdir = tmp_path_factory.mktemp("trained") / "run"
    changes = {
        "data.path": str(tiny_data),
        "data.image_size": 16,
        "model.backbone": "lenet",
        "model.feature_dim": 2,
        "train.batch_size": 8,
        "train.steps": 60,
        "train.checkpoint_every": 30,
    }
    train_and_evaluate(override(default_config(), changes), workdir)
    return workdir


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    outliers = tmp_path_factory.mktemp("outliers") / "grey.npz"
    np.savez(outliers, image=np.random.default_rng(1).integers(0, 99, (21, 20, 20), np.uint8))
    return Settings(ood=[str(outliers)], **ATTACKS)


@pytest.fixture(scope="module")
def evaluated(workdir, settings):
    output, before = workdir.parent / "output", snapshot(workdir)
    evaluate(workdir, settings, output)
    assert snapshot(workdir) == before
    return output


@pytest.fixture
def copy(workdir, evaluated, tmp_path):
    """A copy of the run whose saved accuracy is marked, so that a test can see it being reused."""
    copy = shutil.copytree(workdir, tmp_path / "copy")
    shutil.copytree(evaluated, copy / "eval")
    edit(copy / "eval/accuracy.json", lambda values: values.update(top1=0.1234))
    return copy


def test_every_task_writes_its_results_and_figures(workdir, evaluated, read):
    accuracy, attacks = read(evaluated, "accuracy.json"), read(evaluated, "attacks.json")
    assert accuracy["count"] == attacks["count"] == 37
    assert accuracy["top1"] == attacks["clean"] == read(workdir, "results.json")["test_accuracy"]
    assert attacks["clean"] > attacks["fgsm"][-1] >= attacks["worst_case"][-1]
    grey = read(evaluated, "ood.json")["outliers"]["grey.npz"]
    assert (grey["inliers"], grey["outliers"], grey["draws"]) == (37, 21, 1)
    assert 0 < read(evaluated, "geometry.json")["max_distance"] < 2.0001
    figures = {"classes", "attacks", "disk", "distances", "training", "paths", "confusion"}
    figures.add("inputs")
    assert {path.stem for path in evaluated.glob("figures/*.pdf")} == figures
    assert (evaluated / "report.html").read_text().count("<img") == len(figures)


def test_two_hosts_get_the_results_of_one(workdir, evaluated, settings, command, read, tmp_path):
    flags = [f"--workdir={workdir}", f"--output={tmp_path}", f"--ood={settings.options['ood'][0]}"]
    flags += ["--epsilons=0.08,1/5", "--pgd_steps=2", "--margin_steps=2", "--square_queries=5"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags += [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"]
    hosts = [command("eval.py", *flags, f"--process_id={i}", devices=2) for i in range(2)]
    leader, other = (host.finish() for host in hosts)
    assert "Worst case" in leader
    assert "Worst case" not in other
    for name in ("attacks.json", "ood.json"):
        assert read(tmp_path, name) == read(evaluated, name)
    assert (
        read(tmp_path, "accuracy.json")["per_class"]
        == read(evaluated, "accuracy.json")["per_class"]
    )
    for key in ("mean_distance", "delta"):
        two, one = (read(folder, "geometry.json")[key] for folder in (tmp_path, evaluated))
        assert two == pytest.approx(one, rel=1e-4)


def test_a_saved_result_is_reused_and_the_other_tasks_stay_in_the_report(copy):
    assert evaluate(copy, Settings(["accuracy"]))["accuracy"].values["top1"] == 0.1234
    assert "Accuracy under attack" in (copy / "eval/report.html").read_text()


def test_results_of_another_checkpoint_are_neither_reused_nor_shown(copy):
    shutil.rmtree(copy / "checkpoints/60")
    (copy / "results.json").unlink()
    values = evaluate(copy, Settings(["accuracy"]))["accuracy"].values
    assert values["source"]["step"] == 30
    assert values["top1"] != 0.1234
    assert "Accuracy under attack" not in (copy / "eval/report.html").read_text()


def test_other_weights_at_the_same_step_are_told_apart(workdir):
    run = load(workdir)
    other = dataclasses.replace(run, variables=jax.tree.map(np.negative, run.variables))
    assert Context(run).identity != Context(other).identity


def test_other_settings_are_measured_again(copy):
    fewer = Settings(["attacks", "ood"], attack_images=32, **ATTACKS)
    results = evaluate(copy, fewer)
    assert results["attacks"].values["count"] == 32
    assert list(results["ood"].values["outliers"]) == ["uniform noise", "Gaussian noise"]


def test_a_damaged_result_is_measured_again(copy):
    (copy / "eval/figures/classes.png").unlink()
    (copy / "eval/ood.json").write_text("{")
    assert evaluate(copy, Settings(["accuracy"]))["accuracy"].values["top1"] != 0.1234


def test_moved_or_changed_data_must_be_named(copy, tiny_data, tmp_path):
    moved = tmp_path / "moved"
    edit(copy / "config.json", lambda config: config["data"].update(path=str(moved)))
    with pytest.raises(UserError, match="give the data as --data"):
        evaluate(copy)
    same = evaluate(copy, Settings(["accuracy"], data=str(tiny_data)))
    assert same["accuracy"].values["top1"] == 0.1234

    shutil.copytree(tiny_data, moved)
    shutil.copy(moved / "train.npz", moved / "test.npz")
    with pytest.raises(UserError, match="have changed"):
        evaluate(copy)
    with pytest.raises(UserError, match="trained or validated on every image"):
        evaluate(copy, Settings(["accuracy"], data=str(moved)))
    test = np.load(tiny_data / "test.npz")
    np.savez(moved / "test.npz", image=255 - test["image"], label=test["label"])
    assert evaluate(copy, Settings(["accuracy"], data=str(moved)))["accuracy"].values["count"] == 37
    assert "not the data of its training" in (copy / "eval/report.html").read_text()


def test_outliers_are_shrunk_cropped_or_inverted(workdir, settings):
    (source,) = settings.options["ood"]
    outliers = Detection(source, source, source).outliers(Context(load(workdir)))
    images = {name: each.take(np.arange(21)) for name, each in outliers.items()}
    assert (images["grey.npz (inverted)"] == 255 - images["grey.npz"]).all()
    assert (images["grey.npz (cropped)"][..., 0] == np.load(source)["image"][:, 2:18, 2:18]).all()


@pytest.mark.parametrize(
    ("settings", "output", "cause"),
    [
        (Settings(["fewshot"]), "out", "are accuracy, ood, geometry, attacks; not 'fewshot'"),
        (Settings(ood=["./absent"]), "out", "absent does not exist"),
        (Settings(epsilon=[1]), "out", "No evaluator has the option epsilon"),
        (Settings(epsilons=[8]), "out", "8/255"),
        (Settings(), "file/out", "Choose an --output"),
    ],
)
def test_a_mistake_is_refused_before_any_task_runs(workdir, tmp_path, settings, output, cause):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=cause):
        evaluate(workdir, settings, tmp_path / output)
    assert not list(tmp_path.rglob("*.json"))


def test_comparison_reuses_each_runs_results(copy, settings, tmp_path, read):
    twin = shutil.copytree(copy, tmp_path / "elsewhere/copy")
    edit(twin / "config.json", lambda config: config.update(seed=1))
    source = Context(load(twin)).identity
    for task in ("accuracy", "attacks", "ood", "geometry"):
        edit(twin / f"eval/{task}.json", lambda values: values["source"].update(source))
    edit(twin / "eval/accuracy.json", lambda values: values.update(top1=0.3234))
    _, accuracy, *_, attacks = compare([copy, twin, copy], tmp_path / "out", settings)
    assert accuracy.rows[0][:2] == ["all", "22.34 ± 14.14"]
    assert attacks.rows[0][:2] == ["Worst case", "all"]
    assert read(tmp_path / "out/runs/2-copy", "accuracy.json")["top1"] == 0.3234
    assert (tmp_path / "out/report.html").read_text().count("<img") == 2


def test_a_sweep_is_compared_from_its_configs_and_results_alone(workdir, tmp_path, read):
    config, runs = read(workdir, "config.json"), []
    for head, radius, seed, accuracy in [
        ("poincare", 1.0, 0, 0.90),
        ("poincare", 1.0, 1, 0.94),
        ("poincare", 2.0, 0, 0.80),
        ("linear", None, 0, 0.70),
    ]:
        runs.append(tmp_path / str(len(runs)))
        runs[-1].mkdir()
        config["model"] |= {"head": head, "clip_radius": radius}
        results = {"steps": 60, "test_accuracy": accuracy, "validation_accuracy": 0.5}
        (runs[-1] / "config.json").write_text(json.dumps(config | {"seed": seed}))
        (runs[-1] / "results.json").write_text(json.dumps(results))

    (table,) = compare(runs, tmp_path / "out")
    assert table.columns[:3] == ["model.head", "model.clip_radius", "Seeds"]
    assert table.rows == [
        ["poincare", "1.0", "0, 1", "50.00 ± 0.00", "92.00 ± 2.83"],
        ["poincare", "2.0", "0", "50.00", "80.00"],
        ["linear", "None", "0", "50.00", "70.00"],
    ]
    assert "92.00 ± 2.83" in (tmp_path / "out/comparison.md").read_text()
    assert read(tmp_path / "out", "comparison.json")["groups"][0]["test_accuracy"][
        "mean"
    ] == pytest.approx(0.92)
    assert (tmp_path / "out/figures/test_accuracy_by_model.clip_radius.png").exists()

    for run, variant in zip(runs, ["small", "small", "small", "small,linear"], strict=True):
        edit(run / "config.json", lambda config, variant=variant: config.update(variant=variant))
    table, differences = compare(runs, tmp_path / "out")
    assert table.columns[:3] == ["Variant", "model.clip_radius", "Seeds"]
    assert [row[0] for row in table.rows] == ["default", "default", "linear"]
    assert differences.rows[-1] == ["linear", "linear", "None"]
    assert r"92.00 $\pm$ 2.83" in (tmp_path / "out/comparison.tex").read_text()

    (runs[0] / "results.json").unlink()
    with pytest.raises(UserError, match="has not finished"):
        compare(runs, tmp_path / "out")


def test_predictions_are_the_runs_own_and_need_no_training_data(copy, tiny_data, tmp_path):
    def rename(config):
        config["run"]["class_names"] = ["=a", "=b", "=c"]
        config["data"]["path"] = "/absent"

    edit(copy / "config.json", rename)
    images = np.load(tiny_data / "test.npz")["image"][:3]
    (tmp_path / "photos").mkdir()
    for i, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"photos/{i}, é.png")
    predict(copy, str(tmp_path / "photos"))

    expected, arrays = load(copy)(images), np.load(copy / "eval/predictions.npz")
    odds = np.exp(expected.logits)
    assert arrays["probabilities"] == pytest.approx(odds / odds.sum(-1, keepdims=True), rel=1e-5)
    assert arrays["embeddings"] == pytest.approx(expected.embeddings)
    assert list(arrays["classes"]) == ["=" + "abc"[label] for label in odds.argmax(-1)]
    rows = list(csv.DictReader((copy / "eval/predictions.csv").read_text().splitlines()))
    assert [row["file"][-8:] for row in rows] == ["0, é.png", "1, é.png", "2, é.png"]
    assert [row["class"] for row in rows] == [f"'{name}" for name in arrays["classes"]]
    assert float(rows[0]["probability"]) == pytest.approx(arrays["probabilities"][0].max())
