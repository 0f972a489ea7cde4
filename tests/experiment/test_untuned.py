"""With no tuning, a run learns as well as its baseline does, or else says that it has not."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hyperjax.cli.settings import load_config
from hyperjax.errors import UserError
from hyperjax.evaluation import evaluate_accuracy
from hyperjax.experiment import compare, load, predict, train_and_evaluate
from hyperjax.experiment.starting.start import prepare
from hyperjax.experiment.workdir.results import failure_to_learn
from hyperjax.training.loop import Diverged

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]


def train(choice, data, workdir, **settings):
    config = load_config(choice, {key: str(value) for key, value in settings.items()})[1]
    return train_and_evaluate(config, workdir, data=data)[1]


def parts(x, y, count):
    """The first `count` rows of a shuffle to train on, and the others to test on."""
    rows = np.random.default_rng(0).permutation(len(y))
    return {"train": (x[rows[:count]], y[rows[:count]]), "test": (x[rows[count:]], y[rows[count:]])}


def clusters(count, classes, spread):
    random, y = np.random.default_rng(0), np.arange(count) % classes
    return np.float32(
        random.normal(size=(count, 32)) + spread * random.normal(size=(classes, 32))[y]
    ), y


def logistic_regression(data):
    """Its probabilities for the test rows."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return model.fit(np.float64(data["train"][0]), data["train"][1]).predict_proba(data["test"][0])


def spoilt(change):
    data = parts(*clusters(900, 10, 2), 600)
    return {part: (change(x.copy(), part), y) for part, (x, y) in data.items()}


def one_cell(value):
    def change(x, part):
        x[3, 5] = value if part == "train" else x[3, 5]
        return x

    return spoilt(change)


TABLES = {
    "wine": lambda: parts(*datasets.load_wine(return_X_y=True), 90),
    "shifted": lambda: spoilt(lambda x, part: x + 100),
    "one huge cell": lambda: one_cell(999_999),
    "a cell whose square overflows": lambda: one_cell(1e20),
    "a column that is constant in training": lambda: spoilt(
        lambda x, part: np.where(np.arange(32) == 0, 0.1 if part == "train" else 5000, x)
    ),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_raw_columns_do_as_well_as_standardised_logistic_regression(name, tmp_path):
    data = TABLES[name]()
    x, y = data["test"]
    results = train("finetune", data, tmp_path)
    assert np.mean(load(tmp_path)(x).logits.argmax(-1) == y) == results["test_accuracy"] > 0.9
    assert results["test_accuracy"] >= np.mean(logistic_regression(data).argmax(-1) == y) - 0.02


@pytest.mark.parametrize("head", ["poincare", "linear", "busemann"])
def test_90_rows_train_to_convergence_and_are_calibrated(head, tmp_path):
    data = parts(*clusters(3090, 3, 0.35), 90)
    x, y = data["test"]
    assert train("finetune", data, tmp_path, **{"model.head": head})["steps"] == 500
    ours, theirs = softmax(load(tmp_path)(x).logits, -1), logistic_regression(data)
    error, baseline = (
        evaluate_accuracy(np.log(p), y, "abc")["calibration_error"] for p in (ours, theirs)
    )
    assert error <= baseline and log_loss(y, ours) <= log_loss(y, theirs)


def test_unknown_rows_are_found_whatever_the_columns_units(tmp_path):
    x, y = clusters(1200, 12, 2)
    x[:, 0] *= 1000
    known = parts(x[y < 10], y[y < 10], 600)
    train("finetune", known, tmp_path / "run", **{"data.validation_fraction": 0.2})
    np.savez(new := tmp_path / "new.npz", features=x[y >= 10])
    assert predict(tmp_path / "run", str(new))["unknown"].mean() > 0.95


def test_epochs_that_the_user_sets_are_not_lengthened():
    config = load_config("finetune", {"train.epochs": "10"})[1]
    assert prepare(config, arrays=TABLES["wine"]()).steps == 29


def test_features_that_are_all_equal_are_refused(tmp_path):
    data = parts(np.full((30, 4), 0.1), np.arange(30) % 2, 20)
    with pytest.raises(UserError, match="same features"):
        train("finetune", data, tmp_path)


@pytest.mark.parametrize("key", ["model.feature_scale", "train.radius_penalty"])
def test_a_key_that_standardising_would_cancel_is_refused(key, tmp_path):
    with pytest.raises(UserError, match=rf"cancel {key}.*model\.standardize=False"):
        train("finetune", TABLES["wine"](), tmp_path, **{key: 0.01})


def test_a_batch_of_one_is_refused_where_it_would_be_centred_to_nothing(command):
    output = command("train.py", settings={"train.batch_size": 1}).finish(1)
    assert "raise train.batch_size" in output


def test_a_rate_that_reaches_no_parameter_is_pointed_out(caplog):
    prepare(load_config("digits", {"train.learning_rate": "0.01"})[1], arrays=TABLES["wine"]())
    assert [message.split(":")[0] for message in caplog.messages] == [
        "train.learning_rate reaches no parameter"
    ]


def short_recipe(variant, workdir, **settings):
    """`cifar100_fast` with Muon's projection for its network, on features far from the origin.

    The classes lie on a 3 × 3 grid in a plane, so a head that sees only directions loses some.
    """
    random, y = np.random.default_rng(0), np.arange(3600) % 9
    plane = np.stack([y // 3, y % 3], 1) @ random.normal(size=(2, 32))
    data = parts(np.float32(10 * plane + 3 * random.normal(size=(3600, 32)) + 8), y, 3000)
    settings = {"model.feature_dim": 32, "train.batch_size": 256, "train.steps": 150} | settings
    settings["train.label_smoothing"] = 0.0  # which would squeeze the classes in the middle
    results = train(f"cifar100_fast:{variant}", data, workdir, **settings)
    return results["test_accuracy"], load(workdir)(data["test"][0]).embeddings


@pytest.mark.parametrize(
    "settings",
    [
        {"model.clip_radius": 2},
        {"model.clip_radius": 0.25, "model.curvature": 0.1},
        {"model.head": "prototypes", "model.curvature_mode": "learned"},
        {"train.batch_size": 8, "train.steps": 1000},
    ],
    ids=str,
)
def test_the_short_recipe_learns_with_no_other_change(settings, tmp_path):
    assert short_recipe("clipped", tmp_path, **settings)[0] > 0.95


def test_two_dimensions_fill_the_disk_and_match_a_linear_head(tmp_path):
    flat = {"model.feature_dim": 2}
    accuracy, embeddings = short_recipe("clipped", tmp_path / "clipped", **flat)
    assert accuracy >= short_recipe("linear", tmp_path / "linear", **flat)[0] > 0.95
    radii = np.linalg.norm(embeddings, axis=-1)
    assert np.mean(radii > 0.99 * np.tanh(1)) < 0.1 and radii.std() > 0.1 * radii.mean()


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_a_muon_run_that_diverges_names_muons_rate(tmp_path):
    rate = "train.groups.filters.learning_rate"
    with pytest.raises(Diverged, match=rf"{rate} is 1e\+39 \(filters\)"):
        short_recipe("clipped", tmp_path, **{rate: 1e39})


def test_a_run_that_has_not_learned_ends_by_saying_so(tmp_path, capsys):
    x, y = clusters(900, 1, 0)[0], np.arange(900) % 10 // 9
    data = parts(x, y, 600)
    results = train("finetune", data, tmp_path)
    assert results["test_majority_accuracy"] == np.mean(data["test"][1] == 0)
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("This run has not been shown to learn") and "commonest class" in last
    assert load(tmp_path).notes == [last]
    assert last in compare([tmp_path], tmp_path / "comparison")[0].note


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ({"accuracy": 0.01, "count": 10_000, "majority_accuracy": 0.01}, "no better than"),
        ({"accuracy": 0.0111, "count": 10_000, "majority_accuracy": 0.01}, "within chance of"),
        ({"accuracy": 0.013, "count": 10_000, "majority_accuracy": 0.01}, None),
        ({"accuracy": 0.0, "count": 5, "majority_accuracy": 0.0}, "no better than"),
        # Nine heads of ten have a chance of 11 / 1024, and eight of 56 / 1024.
        ({"accuracy": 0.9, "count": 10, "majority_accuracy": 0.5}, None),
        ({"accuracy": 0.8, "count": 10, "majority_accuracy": 0.5}, "within chance of"),
        ({"accuracy": 0.22, "count": 50, "interval": 0.01, "majority_accuracy": 0.2}, None),
    ],
)
@pytest.mark.parametrize("part", ["test", "validation"])
def test_a_lead_that_chance_could_give_does_not_count(part, scores, words):
    sentence = failure_to_learn({f"{part}_{key}": value for key, value in scores.items()})
    assert sentence is None if words is None else words in sentence
