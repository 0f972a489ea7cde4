import jax
import numpy as np
import pytest
from scipy.special import softmax

from hyperjax.evaluation.calibration import Calibration, fit_temperature

RANDOM = np.random.default_rng(0)
TRUE_LOGITS = 4 * RANDOM.normal(size=(4000, 10))
LABELS = np.argmax(TRUE_LOGITS + RANDOM.gumbel(size=TRUE_LOGITS.shape), -1)


@pytest.mark.parametrize("temperature", [0.3, 1, 4])
def test_the_temperature_that_spoilt_true_logits_is_found(temperature):
    assert fit_temperature(temperature * TRUE_LOGITS, LABELS) == pytest.approx(
        temperature, rel=0.06
    )


def test_a_few_right_answers_do_not_make_it_certain():
    logits = np.tile([1.0, 0.0], (8, 1))
    confidence = softmax(logits[0] / fit_temperature(logits, np.zeros(8, int)))[0]
    assert confidence == pytest.approx(0.95, abs=0.01)


def test_label_smoothing_is_undone_with_no_labels():
    truth = softmax(TRUE_LOGITS, -1)
    learned = np.log(0.75 * truth + 0.025)
    undone = np.asarray(jax.nn.softmax(Calibration(smoothing=0.25)(learned)))
    assert np.abs(undone - truth).max() < 0.03 < 0.2 < np.abs(np.exp(learned) - truth).max()
    np.testing.assert_array_equal(undone.argmax(-1), truth.argmax(-1))
