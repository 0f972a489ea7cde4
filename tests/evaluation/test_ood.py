import numpy as np
import pytest
from scipy import special
from scipy.spatial.distance import cdist

from hyperjax.errors import UserError
from hyperjax.evaluation import ood
from hyperjax.evaluation.ood import detection_metrics, draw_outliers, evaluate_ood, ood_scores


def test_fpr95_depends_on_which_class_is_positive():
    metrics = detection_metrics(np.arange(1, 21), np.array([-1, 0, 0.5, 10.5]))
    assert metrics["auroc"] == 0.875
    assert metrics["fpr95"] == 0.25
    assert metrics["fpr95_outliers_positive"] == 0.5


@pytest.mark.parametrize(("outliers", "aupr"), [(2_000, 0.8333), (26_032, 0.2775)])
def test_constant_scores_detect_nothing_whatever_their_aupr(outliers, aupr):
    metrics = detection_metrics(np.ones(10_000), np.ones(outliers))
    assert metrics["aupr"] == pytest.approx(aupr, abs=5e-5)
    assert (metrics["auroc"], metrics["fpr95"], metrics["fpr95_outliers_positive"]) == (0.5, 1, 1)


def test_scores_agree_with_scipy():
    logits = np.random.default_rng(0).normal(size=(20, 5))
    scores = ood_scores(logits, np.array([[3.0, 4.0]]))
    assert special.expit(scores["softmax"]) == pytest.approx(special.softmax(logits, -1).max(-1))
    assert scores["energy"] == pytest.approx(special.logsumexp(logits, -1))
    assert scores["feature_norm"] == [5]


def test_saturated_probabilities_do_not_tie():
    low, high = ood_scores(np.array([[100, 0], [200, 0]], np.float32))["softmax"]
    assert low < high


def test_draws_are_a_fifth_seeded_and_without_repeats():
    draws = draw_outliers(2000, 500)
    assert draws.shape == (10, 400)
    assert all(len(set(draw)) == 400 for draw in draws)
    assert (draws == draw_outliers(2000, 500)).all()
    assert (draws != draw_outliers(2000, 500, seed=1)).any()


def test_only_drawn_outliers_are_scored_and_each_draw_counts():
    rng = np.random.default_rng(0)
    inliers, pool = rng.normal(1, size=50), rng.normal(size=10_000)

    def score(rows):
        assert len(rows) <= 2000
        return {"s": pool[rows]}

    result = evaluate_ood({"s": inliers}, score, len(pool))
    aurocs = [np.mean(inliers[:, None] > pool[draw]) for draw in draw_outliers(50, len(pool))]
    assert (result["inliers"], result["outliers"], result["draws"]) == (50, 200, 10)
    expected = {"mean": np.mean(aurocs), "std": np.std(aurocs, ddof=1)}
    assert result["scores"]["s"]["auroc"] == pytest.approx(expected)


def test_too_few_outliers_are_used_once_and_claim_no_spread():
    result = evaluate_ood({"s": np.ones(50)}, lambda rows: {"s": np.zeros(len(rows))}, 4)
    assert (result["outliers"], result["draws"]) == (4, 1)
    assert result["scores"]["s"]["auroc"] == {"mean": 1, "std": None}


@pytest.mark.parametrize("outliers", [[], [np.nan]])
def test_refuses_scores_that_cannot_be_ranked(outliers):
    with pytest.raises(UserError, match="finite scores"):
        detection_metrics(np.ones(3), np.array(outliers))


def test_the_nearest_score_is_the_largest_cosine():
    random = np.random.default_rng(0)
    features, known = random.normal(size=(5000, 4)), random.normal(size=(7, 4))
    scores = ood.ood_scores(np.log([[1, 3]] * 5000), features, known)
    expected = 1 - cdist(features, known, "cosine").min(-1)
    np.testing.assert_allclose(scores["nearest"], expected, atol=1e-6)
    np.testing.assert_allclose(scores["combined"], 0.75 * expected.clip(0) ** 4, atol=1e-6)


@pytest.mark.parametrize(("count", "fraction"), [(19, 0.95), (39, 0.95), (9, 0.8)])
def test_a_threshold_keeps_the_given_fraction_of_new_inliers(count, fraction):
    """Uniform scores, of which a threshold t keeps exactly 1 - t."""
    samples = np.random.default_rng(0).random((4000, count))
    assert 1 - np.mean([ood.threshold(row, fraction) for row in samples]) == pytest.approx(
        fraction, abs=0.005
    )
    fewest = ood.fewest_for(fraction)
    assert ood.threshold(np.ones(fewest), fraction)
    assert not ood.threshold(np.ones(fewest - 1), fraction)


def test_a_small_set_of_outliers_is_used_whole():
    assert draw_outliers(inliers=13, available=24).tolist() == [list(range(24))]
