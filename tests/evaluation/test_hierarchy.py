import numpy as np
import pytest
from scipy.stats import pearsonr

from hyperjax.evaluation.hierarchy import back_off, evaluate_hierarchy

# Classes 0 and 1 are siblings, 2 is their cousin, and 3 shares only the root.
TREE = np.array([[0, 0, 0], [1, 0, 0], [2, 1, 0], [3, 2, 1]])


def test_each_level_and_the_height_of_each_mistake():
    labels, predictions = np.array([0, 0, 0, 0, 3]), np.array([0, 1, 2, 3, 3])
    result = evaluate_hierarchy(np.eye(4)[predictions], np.zeros((5, 2)), labels, TREE, 0.0)
    assert result["accuracy"] == [0.4, 0.6, 0.8]
    assert (result["severity"], result["severity_by_chance"], result["correlation"]) == (2, 2, None)


def test_the_correlation_is_of_distances_on_the_ball():
    places = np.array([-1.0, -0.5, 0.5, 3.0])  # along a diameter, by their distance from the origin
    x = np.float32(np.tanh(places / 2)[:, None] * [1, 0])
    result = evaluate_hierarchy(np.eye(4), x, np.arange(4), TREE, 1.0)
    expected = pearsonr([1, 2, 3, 2, 3, 3], [0.5, 1.5, 4, 1, 3.5, 2.5]).statistic
    assert result["correlation"] == pytest.approx(expected, rel=1e-5) and result["severity"] is None


def test_a_prediction_backs_off_until_it_is_sure():
    percent = np.array([[0, 95, 5, 0], [50, 45, 5, 0], [30, 30, 35, 5], [25, 25, 25, 25]])
    levels, nodes, totals = back_off(percent / 100, TREE, 0.9)
    assert (levels.tolist(), nodes.tolist()) == ([0, 1, 2, 3], [1, 0, 0, 0])
    np.testing.assert_allclose(totals, [0.95, 0.95, 0.95, 1])
