"""A user's backbone, head, loss and evaluator, through the door that the shipped ones use."""

import json
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from hyperjax.config import default_config, override
from hyperjax.errors import UserError
from hyperjax.experiment import Settings, compare, evaluate, load, registry, train_and_evaluate
from hyperjax.experiment.starting.start import prepare
from hyperjax.experiment.task import task_of
from hyperjax.experiment.tasks.classification import Classification
from hyperjax.optim import OnBall

pytestmark = pytest.mark.usefixtures("quick_compilation")


def forget():
    for name in ("mine", "widths"):
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def settings(tiny_data):
    return {
        "data.path": str(tiny_data),
        "model.backbone": "mine:Plain",
        "model.backbone_args.hidden": 6,
        "model.head": "mine:Centres",
        "model.head_args.sharpness": 4.0,
        "train.loss": "mine:spread_out",
        "train.loss_args.weight": 0.1,
        "train.learning_rate": 0.02,
        "train.batch_size": 16,
        "train.steps": 20,
        "train.log_every": 1,
    }


@pytest.fixture(scope="module")
def original(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    shutil.copy(Path(__file__).with_name("own_parts.py"), folder / "mine.py")
    (folder / "widths.py").write_text("HIDDEN = 8\n")
    config = override(default_config(), settings)
    with config.unlocked():
        config.notes = {"idea": "centres", "sizes": [1, 2]}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", [*sys.path])
        train_and_evaluate(config, folder / "run")
    return folder


@pytest.fixture
def project(original, tmp_path, monkeypatch):
    """A copy of the user's folder, as the working directory of a process that has imported none."""
    forget()
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    ignored = shutil.ignore_patterns("__pycache__")
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project", ignore=ignored))
    yield Path.cwd()
    forget()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    forget()


def test_own_parts_learn_with_their_arguments_and_keys(project, read):
    run = load("run", trust_code=True)
    assert read(project / "run", "results.json")["test_accuracy"] > 0.9
    backbone = run.variables["params"]["backbone"]
    assert backbone["Dense_0"]["kernel"].shape == (3, 6) and backbone["gain"] != 1
    assert isinstance(point := backbone["MobiusDense_0"]["bias"], OnBall) and point.value.any()
    assert run.variables["batch_stats"]["backbone"]["BatchNorm_0"]["mean"].any()
    assert (run.curvature, run.network.head.sharpness, run.config.notes.sizes) == (0, 4, (1, 2))
    assert read(project / "run", "metrics.jsonl")[-1]["spread"] > 0


def test_one_device_has_the_losses_of_four_and_the_command_evaluates(
    project, settings, command, read
):
    output = command("train.py", "--workdir=one", settings=settings, cwd=project).finish()
    assert "mine:Plain with a mine:Centres head" in output
    np.testing.assert_allclose(read(project / "one", "loss"), read(project / "run", "loss"), 2e-4)
    flags = "--workdir=one", "--trust_code", "--tasks=mine:Norms", "--option.quantile=1"
    command("eval.py", *flags, cwd=project).finish()
    images = np.load(f"{settings['data.path']}/test.npz")["image"]
    longest = np.linalg.norm(load("one", trust_code=True)(images).features, axis=-1).max()
    assert read(project / "one/eval", "norms.json")["norm"] == pytest.approx(longest, rel=1e-5)


def test_opening_a_run_imports_nothing_until_it_is_trusted(project):
    for open_it in (load, evaluate, lambda run: compare([run], "out", Settings())):
        with pytest.raises(UserError, match=r"import mine:Plain, mine:Centres\. .*--trust_code"):
            open_it("run")
    assert compare(["run"], "out")[0].rows
    assert "mine" not in sys.modules


def test_changed_code_is_another_experiment(project, settings):
    def default_name():
        return prepare(override(default_config(), settings)).workdir

    stored, first = load("run", trust_code=True).config, default_name()
    forget()
    assert default_name() == first
    edit(project / "widths.py", "8", "9")  # which mine.py imports
    assert default_name() != first
    with pytest.raises(UserError, match=r"model\.backbone \(contents\)"):
        train_and_evaluate(stored, "run")


def test_a_run_opens_under_changed_code_only_if_that_computes_the_same(project):
    edit(project / "mine.py", "A user's code", "Notes")
    assert "mine:Plain has changed" in load("run", trust_code=True).notes[0]
    edit(project / "mine.py", "images.mean((1, 2))", "images.max((1, 2))")
    with pytest.raises(UserError, match="not known to give the same outputs"):
        load("run", trust_code=True)


def test_code_in_a_notebook_is_hashed_too(monkeypatch):
    def hashed(width=8, layer="relu"):
        module = types.ModuleType("notebook")
        monkeypatch.setitem(sys.modules, "notebook", module)
        cell = (
            f"import flax.linen as nn\nWIDTH = {width}\ndef block(x): return nn.{layer}(x)\n"
            "class Net(nn.Module):\n @nn.compact\n"
            " def __call__(self, x): return block(nn.Dense(WIDTH)(x))"
        )
        exec(cell, vars(module))
        return registry.source_hashes({"": "notebook:Net"})[""]

    assert hashed() == hashed() and len({hashed(), hashed(width=9), hashed(layer="gelu")}) == 3
    before = hashed()
    exec("def block(x): return x", vars(sys.modules["notebook"]))  # the class itself stays
    assert registry.source_hashes({"": "notebook:Net"})[""] != before


def test_a_task_that_replaces_the_loss_gets_the_whole_batch():
    class Contrastive(Classification):
        def loss(self, outputs, batch, c):
            return outputs.embeddings.var(), {}

    task = task_of(default_config(), for_training=True)
    assert task.by_example and not Contrastive(task.config, criterion=task.criterion).by_example


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.backbone": "mine.Plain"}, "or your own as mine:Plain"),
        ({"model.backbone": "yours:Plain"}, "no module yours.*PYTHONPATH"),
        ({"model.backbone": "mine:Fancy"}, "has no class or function Fancy"),
        ({"model.backbone_args.hiden": 3}, "'hiden'.*Its parameters are hidden"),
        ({"model.backbone": "mine:Norms", "model.backbone_args": {}}, "must be a Flax module"),
        ({"model.backbone": "mine:keeps_the_map", "model.backbone_args": {}}, "one row for each"),
        (
            {"model.backbone": "mine:Moody", "model.backbone_args": {}},
            "take train when it is called",
        ),
        (
            {
                "model.head": "mine:Moodless",
                "model.head_args": {},
                "model.curvature_mode": "learned",
            },
            r"must take \(features, c\)",
        ),
        ({"train.loss_args": {}}, "missing a required argument: 'weight'"),
        ({"task": "mine:Plain"}, "must be a subclass of hyperjax.experiment.Task"),
        ({"model.head_args.shape": np.ones(2)}, "so that config.json can hold it"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(project, settings, changes, message):
    with pytest.raises(UserError, match=message):
        train_and_evaluate(override(override(default_config(), settings), changes), "new")
    assert not (project / "new").exists()


def test_a_warm_start_needs_none_of_the_other_runs_code(project, settings):
    stored = json.loads((project / "run/config.json").read_text())
    stored["model"]["head"] = stored["task"] = "absent:Code"
    (project / "run/config.json").write_text(json.dumps(stored))
    plan = prepare(override(default_config(), settings | {"model.init_from": "run"}))
    assert "From run: the backbone. Starting afresh: the head." in plan.description
