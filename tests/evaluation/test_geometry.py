import json

import numpy as np
import pytest

from hyperjax.errors import UserError
from hyperjax.evaluation import Space, evaluate_geometry, evaluate_hyperbolicity
from hyperjax.evaluation.geometry import principal_plane

SQUARE = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def test_delta_of_the_unit_square_and_the_curvatures_it_suggests():
    result = evaluate_hyperbolicity(SQUARE[:, :, None, None])  # as a convolution leaves features
    assert result["delta"] == pytest.approx(0.414214, rel=1e-5)
    assert result["relative_delta"]["mean"] == pytest.approx(0.585786, rel=1e-5)
    assert result["curvature_from_delta"] == pytest.approx((0.881374 / 0.414214) ** 2, rel=1e-4)
    assert result["curvature_from_relative_delta"] == pytest.approx((0.144 / 0.585786) ** 2, 1e-4)


def test_collapsed_features_suggest_no_curvature():
    result = json.loads(json.dumps(evaluate_hyperbolicity(np.ones((4, 2))), allow_nan=False))
    assert result["curvature_from_delta"] is None


@pytest.mark.parametrize(
    "features", [SQUARE[:3], SQUARE[:, 0], SQUARE * np.nan, SQUARE.astype(str)]
)
def test_refuses_features_that_have_no_delta(features):
    with pytest.raises(UserError, match="δ needs"):
        evaluate_hyperbolicity(features)


def test_clipped_embeddings_lie_at_twice_the_clip_radius():
    space = Space(c=4.0, clip_radius=0.5)
    features = np.array([[3, 0], [0, -2], [0.25, 0], [0, 0]], np.float32)
    embeddings = np.tanh(np.array([[1, 0], [0, -1], [0.5, 0], [0, 0]], np.float32)) / 2
    result = evaluate_geometry(features, embeddings, space)
    assert result["clipped"] == 0.5
    assert (result["max_distance"], result["mean_distance"]) == pytest.approx((1, 0.625))
    assert space.reach(0.5) == pytest.approx(embeddings[0, 0])
    assert space.features(embeddings) == pytest.approx(features.clip(-0.5, 0.5), rel=1e-6)


def test_the_principal_plane_keeps_the_widest_axes():
    points = np.concatenate([np.diag([1.0, 3, 2]), -np.diag([1.0, 3, 2])])
    plane, kept = principal_plane(points)
    assert abs(plane) == pytest.approx(np.eye(3)[:, [1, 2]])
    assert kept == pytest.approx(13 / 14)
