import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from hyperjax import plot
from hyperjax.manifolds import poincare
from hyperjax.sklearn import HyperbolicClassifier, solver

pytestmark = [
    pytest.mark.usefixtures("quick_compilation"),
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
]

X, Y = datasets.load_wine(return_X_y=True)


@pytest.fixture(scope="module")
def disk():
    return HyperbolicClassifier(2).fit(X[::2], Y[::2])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("n_components", [None, 2])
def test_it_passes_the_checks_of_scikit_learn(n_components):
    check_estimator(HyperbolicClassifier(n_components))


@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["three classes", "two"])
def test_flat_and_unclipped_it_is_logistic_regression(labels):
    options = {"class_weight": "balanced", "tol": 1e-8}
    ours = HyperbolicClassifier(curvature=0, clip_radius=None, C=0.1, **options).fit(X, labels)
    options |= {"alpha": 10} if "alpha" in LogisticRegression().get_params() else {"C": 0.1}
    theirs = make_pipeline(StandardScaler(), LogisticRegression(**options)).fit(X, labels)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    assert_allclose(ours.coef_, theirs[-1].coef_, atol=2e-3)


def test_its_logits_are_distances_to_hyperplanes_in_the_ball_of_transform(disk):
    a = disk.coef_ / (4 * 0.6 * np.tanh(1) / 2**0.5)
    p = poincare.expmap0(-disk.intercept_[:, None] * a / (4 * np.sum(a**2, 1, keepdims=True)), 1)
    points = disk.transform(X)
    assert_allclose(disk.decision_function(X), poincare.mlr_logits(points, p, a, 1), atol=1e-4)
    assert 0.3 < np.linalg.norm(points, axis=1).mean() < np.tanh(1)
    assert disk.score(X[1::2], Y[1::2]) > 0.93


def test_a_projection_is_fitted_to_a_minimum(disk):
    def objective(change):
        moved = pickle.loads(pickle.dumps(disk))
        moved.components_ = disk.components_ + change
        rows = (X[::2] - disk.mean_) / disk.scale_
        squares = (rows @ moved.components_.T) ** 2
        moved.components_ /= np.sqrt(np.mean([squares[Y[::2] == k].mean() for k in range(3)]))
        penalty = np.sum((moved.coef_ @ moved.components_) ** 2) / (2 * len(rows))
        return log_loss(Y[::2], moved.predict_proba(X[::2])) + penalty

    changes = 0.01 * np.random.default_rng(0).standard_normal((5, 2, 13))
    assert objective(0) < min(objective(sign * change) for change in changes for sign in (1, -1))


def test_a_grid_search_on_a_data_frame_with_any_units_and_labels(capsys):
    frame = pd.DataFrame(X * np.geomspace(1e-20, 1e20, 13) + np.eye(13)[6] * 1e9).add_prefix("x")
    names = pd.Series(Y).map({0: "barolo", 1: "grignolino", 2: "barbera"}).astype("category")
    search = GridSearchCV(HyperbolicClassifier(), {"C": [1e-6, 1.0]}, cv=3).fit(frame, names)
    assert search.best_params_ == {"C": 1.0} and search.best_score_ > 0.95
    plain = HyperbolicClassifier().fit(X, Y).predict_proba(X)
    assert_allclose(search.predict_proba(frame), plain[:, [2, 0, 1]], atol=2e-3)
    assert search.best_estimator_.set_output(transform="pandas").transform(frame).shape == X.shape
    assert capsys.readouterr() == ("", "")


def test_a_constant_column_and_a_huge_value_do_no_harm():
    x = np.column_stack([X[:, 1:], np.where(Y, 0.3, 0.1 + 0.2)])
    fitted, strange = HyperbolicClassifier().fit(x, Y), x.copy()
    strange[:, -1] = 1e9
    assert_allclose(fitted.predict_proba(strange), fitted.predict_proba(x))
    strange[:, 0] = 1e300
    assert np.isfinite(fitted.predict_log_proba(strange)).all()


def test_a_rare_class_keeps_its_prior_under_any_penalty_and_can_be_weighted():
    random = np.random.default_rng(0)
    y = random.random(3000) < 0.02
    x = random.standard_normal((3000, 13)) + y[:, None] / 2
    assert_allclose(HyperbolicClassifier(C=1e-9).fit(x, y).predict_proba(x)[:, 1], y.mean(), 0.02)
    plain, weighted = (
        balanced_accuracy_score(y, HyperbolicClassifier(class_weight=weight).fit(x, y).predict(x))
        for weight in (None, "balanced")
    )
    assert plain < 0.7 < weighted


def test_a_very_rare_class_converges_and_is_not_clipped_by_a_projection():
    random = np.random.default_rng(3)
    y = random.random(100_000) < 0.002
    x = random.standard_normal((len(y), 13)) + 2.5 * np.outer(y, np.arange(13) < 3)

    def loss(model):
        return log_loss(y[1::2], model.fit(x[::2], y[::2]).predict_proba(x[1::2]))

    assert_allclose(loss(HyperbolicClassifier()), loss(HyperbolicClassifier(tol=1e-6)), 0.02)
    assert loss(HyperbolicClassifier(2)) < 1.1 * loss(LogisticRegression())


def test_more_rows_need_no_new_program_and_little_memory():
    x = np.random.default_rng(0).standard_normal((200_000, 13))
    y = x[:, :3].argmax(1)
    HyperbolicClassifier().fit(x[:300], y[:300])
    programs = solver._add_block._cache_size()
    tracemalloc.start()
    fitted = HyperbolicClassifier().fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes and solver._add_block._cache_size() == programs
    assert fitted.score(x, y) > 0.98


def test_the_plot_shades_each_point_by_its_prediction(disk):
    ax = disk.plot(X, Y, ax=Figure().subplots())
    image, points = ax.images[0].get_array(), disk.transform(X)
    columns, rows = np.rint((points.T + 1) / 2 * (len(image) - 1)).astype(int)
    assert np.mean(image[rows, columns, :3] == plot.colours(3)[disk.predict(X)]) > 0.98
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1", "2"]
    with pytest.raises(ValueError, match="n_components=2"):
        HyperbolicClassifier().fit(X, Y).plot(ax=ax)


def test_long_names_fit_into_the_figure():
    names = np.array(["Iris setosa, from Gaspé", "versicolor", "virginica"])[Y]
    ax = HyperbolicClassifier(2).fit(X, names).plot(X, pd.DataFrame(names), ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().x1 <= ax.figure.bbox.x1


def test_it_is_the_same_when_jax_uses_float64(disk):
    with jax.enable_x64():
        wide = HyperbolicClassifier(2).fit(X[::2], Y[::2])
        assert_allclose(wide.predict_proba(X), disk.predict_proba(X), atol=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 14}, "n_components"),
        ({"curvature": -1}, "curvature"),
        ({"clip_radius": 0}, "clip_radius"),
        ({"C": np.nan}, "C must be a number"),
        ({"class_weight": "even"}, "class_weight"),
        ({"class_weight": {0: -1}}, "class_weight"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        HyperbolicClassifier(**options).fit(X, Y)
