import numpy as np
import pytest
from sklearn import metrics

from hyperjax.errors import UserError
from hyperjax.evaluation.accuracy import evaluate_accuracy


def test_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(8, size=500)
    logits = rng.normal(size=(500, 8)) + np.eye(8)[labels]
    result = evaluate_accuracy(logits, labels)
    assert result["count"] == 500
    assert result["top1"] == metrics.accuracy_score(labels, logits.argmax(-1))
    assert result["top5"] == metrics.top_k_accuracy_score(labels, logits, k=5)
    recall = metrics.recall_score(labels, logits.argmax(-1), average=None)
    assert [row["accuracy"] for row in result["per_class"]] == pytest.approx(recall)


def test_calibration_error_weighs_each_bin_by_its_images():
    confidence = np.array([0.9, 0.9, 0.9, 0.9, 0.55])
    logits = np.log(np.stack([confidence, 1 - confidence], -1))
    result = evaluate_accuracy(logits, np.array([0, 0, 1, 1, 0]))
    assert result["calibration_error"] == pytest.approx(0.8 * 0.4 + 0.2 * 0.45)


def test_mistakes_inside_the_superclass():
    logits = np.eye(4)[[0, 1, 2, 3]]
    result = evaluate_accuracy(logits, np.zeros(4, int), superclasses=["cat", "cat", "car", "bus"])
    assert result["mistakes_in_superclass"] == pytest.approx(1 / 3)
    result = evaluate_accuracy(logits[:2], np.zeros(2, int), superclasses=[0, 0, 1, 1])
    assert result["mistakes_in_superclass"] == 1
    assert result["mistakes_in_superclass_by_chance"] == pytest.approx(1 / 3)


def test_figures_that_do_not_apply_are_none():
    result = evaluate_accuracy(np.array([[1e4, 0, 0]]), np.array([0]), "abc", [0, 0, 1])
    assert result["top5"] is None
    assert result["mistakes_in_superclass"] is None
    assert result["per_class"][1] == {"name": "b", "count": 0, "accuracy": None}
    assert result["calibration_error"] == 0


@pytest.mark.parametrize(
    ("logits", "labels", "cause"),
    [
        ([[np.nan, 0]], [0], "not finite"),
        ([[1, 0]], [2], "has 2 classes"),
        ([[1, 0]], [[0]], "shape"),
    ],
)
def test_refuses_what_would_give_a_wrong_figure(logits, labels, cause):
    with pytest.raises(UserError, match=cause):
        evaluate_accuracy(logits, labels)
