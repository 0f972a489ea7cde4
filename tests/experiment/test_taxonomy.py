"""A taxonomy from its file to the predictions, with labels on every level."""

import csv

import jax
import numpy as np
import pytest
from scipy.special import softmax

from hyperjax.config import default_config, override
from hyperjax.data import Batch
from hyperjax.errors import UserError
from hyperjax.experiment import Settings, evaluate, predict, train_and_evaluate
from hyperjax.experiment.starting.start import prepare
from hyperjax.models import Outputs

pytestmark = pytest.mark.usefixtures("quick_compilation")

TABLE = """class,family,order
crow,corvid,perching
jay,corvid,perching
wren,wren,perching
auk,alcid,shore
"""
CLASSES = np.array(["auk", "crow", "jay", "wren"])


def birds(folder, table=TABLE):
    """Features of 80 birds, of which half are labelled only by their family or order."""
    kinds, names = np.arange(80) % 4, np.array([*CLASSES, "shore", "corvid", "corvid", "perching"])
    features = 5 * np.eye(4)[kinds] + np.random.default_rng(0).normal(0, 0.3, (80, 4))
    np.savez(
        folder / "birds.npz", features=features, label=names[kinds + 4 * (np.arange(80) >= 40)]
    )
    (folder / "taxonomy.csv").write_text(table)
    settings = {"data.path": str(folder), "train.steps": 80, "train.batch_size": 16}
    return override(default_config(), settings | {"train.label_smoothing": 0.02})


def test_coarse_labels_train_and_predictions_back_off(tmp_path):
    workdir, results = train_and_evaluate(birds(tmp_path), tmp_path / ".run")
    assert (results["test_accuracy"], results["test_count"]) == (1, 8)
    hierarchy = evaluate(workdir, Settings("hierarchy"))["hierarchy"]
    assert hierarchy.sheet.table().columns[:3] == [
        f"Right {x} (%)" for x in ("class", "family", "order")
    ]
    assert set(hierarchy.plots) == {"branches"}

    (tmp_path / "taxonomy.csv").write_text(TABLE.replace("wren,wren", "wren,corvid"))
    with pytest.raises(UserError, match=r"data\.taxonomy \(contents\)"):
        train_and_evaluate(birds(tmp_path, (tmp_path / "taxonomy.csv").read_text()), workdir)
    (tmp_path / "taxonomy.csv").unlink()
    # From an auk to a crow, a jay and a wren, with doubt between each two.
    walk = np.maximum(5 - 5 * np.abs(np.linspace(0, 3, 91)[:, None] - np.arange(4)), 0)
    np.savez(tmp_path / ".new.npz", features=walk)
    predict(workdir, str(tmp_path / ".new.npz"), confidence=0.8)
    rows = csv.DictReader((workdir / "eval/predictions.csv").read_text().splitlines())
    level_of = {row["node"]: row["node_level"] for row in rows}
    inner = {"corvid": "family", "perching": "order", "": ""}
    assert level_of.items() >= (dict.fromkeys(CLASSES, "class") | inner).items()


def test_a_coarse_label_has_the_gradient_of_one_of_its_classes(tmp_path):
    plan = prepare(override(birds(tmp_path), {"train.label_smoothing": 0.0}))
    logits = np.float32([[1, 2, 0, -1]])
    batch = Batch(None, np.array([plan.dataset.train.class_names.index("corvid")]), None)

    def loss(x):
        labelled = batch._replace(targets=plan.task.targets(None, batch, x))
        return plan.task.loss(Outputs(x, None, None), labelled, None)[0]

    gradient = jax.grad(loss)(logits)
    within = [0, *softmax([2, 0]), 0]  # the derivative of -log(P(crow) + P(jay))
    np.testing.assert_allclose(gradient, softmax(logits, -1) - within, atol=1e-6)


def test_test_images_with_coarse_labels_are_left_out_and_named(tmp_path, caplog):
    config = birds(tmp_path)
    (tmp_path / "birds.npz").rename(tmp_path / "train.npz")
    np.savez(
        tmp_path / "test.npz",
        features=np.eye(6, 4),
        label=["jay", "alcid", "auk", "corvid", "crow", "wren"],
    )
    assert prepare(config).dataset.test.labels.tolist() == [2, 0, 1, 3]
    assert "labelled above a class: 'alcid', 'corvid'" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("jay,corvid,perching", "jay,corvid,shore", "line 3: 'corvid' has two parents"),
        ("auk,alcid,shore", "auk,perching,corvid", "has a cycle: '(corvid|perching)' is in"),
        ("jay,", "jai,", "no family for the classes 'jay'. It has rows for 'jai'"),
        ("jay,corvid", "jay,Corvid", "has both 'Corvid' and 'corvid'"),
        ("wren,wren", "wren,", "line 4.*repeat the name below"),
    ],
)
def test_what_is_no_tree_over_the_classes_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        prepare(birds(tmp_path, TABLE.replace(old, new)))
