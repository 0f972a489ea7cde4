import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from hyperjax.cli.settings import load_config
from hyperjax.experiment import Settings, evaluate, load, train_and_evaluate
from hyperjax.manifolds import trees

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "examples"


def printed_numbers(script, capsys):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return [float(number) for number in re.findall(r": (\S+)", capsys.readouterr().out)]


def test_the_head_on_a_model_of_ones_own_learns_the_digits(capsys):
    (accuracy,) = printed_numbers("own_model.py", capsys)
    assert accuracy > 0.85


def test_a_tree_fits_the_ball_better_than_euclidean_space(capsys):
    hyperbolic, euclidean = printed_numbers("embed_tree.py", capsys)
    assert hyperbolic < euclidean / 2


@pytest.mark.usefixtures("quick_compilation")
def test_a_backbone_of_ones_own_is_swept_against_a_baseline(command, tmp_path, read):
    flags = "--config=examples/own_backbone.py", "--variants=mixer,resnet_linear", "--seeds=2"
    settings = {"train.steps": 40, "model.width": 2}
    folder = f"--output={tmp_path}"
    command("sweep.py", *flags, folder, settings=settings, cwd=EXAMPLES.parent).finish()
    mixer, resnet = read(tmp_path / "comparison-own_backbone", "comparison.json")["groups"]
    assert (mixer["variant"], resnet["variant"]) == ("mixer", "resnet_linear")
    assert mixer["test_accuracy"]["mean"] > 0.6 and len(mixer["runs"]) == len(resnet["runs"]) == 2
    assert r"resnet\_linear &" in (tmp_path / "comparison-own_backbone/comparison.tex").read_text()


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("variant", ["hyperbolic", "cosine"])
def test_metric_learning_scores_recall_on_unseen_classes(variant, tmp_path, monkeypatch, read):
    random, labels = np.random.default_rng(0), np.arange(48) // 6
    colours = random.integers(0, 150, (3, 8, 3))[:, labels] + random.integers(0, 40, (3, 48, 3))
    images = np.uint8(colours[:, :, None, None] + random.integers(0, 60, (3, 48, 4, 4, 3)))
    arrays = {part: (images[i], labels + 8 * i) for i, part in enumerate(["train", "val", "test"])}
    monkeypatch.chdir(EXAMPLES.parent)
    settings = {"model.pretrained": "None", "model.backbone": "examples.own_backbone:Mixer"}
    settings |= {"model.freeze_backbone": "False", "train.groups.backbone.learning_rate": "None"}
    settings |= {"data.image_size": "4", "task_args.classes_per_step": "5", "train.steps": "40"}
    settings |= {"train.log_every": "1"}
    config = load_config(f"examples/metric_learning.py:{variant}", settings)[1]
    _, results = train_and_evaluate(config, tmp_path, data=arrays)
    assert np.mean(read(tmp_path, "loss")[-10:]) < 0.8 * np.mean(read(tmp_path, "loss")[:5])

    x = np.float64(load(tmp_path, trust_code=True)(images[2]).embeddings)
    distances = cdist(x, x, "sqeuclidean" if variant == "hyperbolic" else "cosine")
    if variant == "hyperbolic":  # the distance grows with this
        distances /= np.outer(*[1 - 0.1 * np.sum(x * x, -1)] * 2)
    matches = labels[np.argsort(distances + np.diag([np.inf] * 48))] == labels[:, None]
    for k in (1, 2, 4, 8):
        assert results[f"test_recall_at_{k}"] == pytest.approx(matches[:, :k].any(-1).mean())
    assert 0.5 < results["test_recall_at_1"] < 1
    if variant == "hyperbolic":
        assert list(evaluate(tmp_path, Settings(data=arrays, trust_code=True))) == ["geometry"]


def test_a_hierarchy_is_reconstructed_from_its_closure(tmp_path, monkeypatch, capsys):
    pairs = trees.ancestor_pairs((np.arange(121) - 1) // 3)
    np.savetxt(tmp_path / "closure.csv", pairs, "n%d", ",", header="node,ancestor", comments="")
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "closure.csv")])
    rank, precision, euclidean_rank, _ = printed_numbers("embed_wordnet.py", capsys)
    assert rank < 1.5 and precision > 0.85 and rank < euclidean_rank


def test_the_readmes_first_lines_draw_a_disk(tmp_path):
    code = re.search(
        r"```python\n(.*?)```", (EXAMPLES.parent / "README.md").read_text(), re.DOTALL
    )[1]
    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True
    )
    assert (ran.stdout, ran.stderr) == (b"", b"") and (
        tmp_path / "disk.png"
    ).stat().st_size > 10_000
