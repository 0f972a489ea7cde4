"""No number flatters: each score is of the whole task, and says how far to trust it."""

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score

from hyperjax.cli.settings import load_config
from hyperjax.errors import UserError
from hyperjax.evaluation.accuracy import wilson_interval
from hyperjax.experiment import (
    Settings,
    compare,
    evaluate,
    export,
    load,
    predict,
    prediction,
    train_and_evaluate,
)
from hyperjax.experiment.run import cross_validation, known_images
from hyperjax.experiment.run.scored_data import scored_data
from hyperjax.experiment.starting.start import prepare

pytestmark = pytest.mark.usefixtures("quick_compilation")

# Like real features, these fill only some of their dimensions.
MIXING = np.linalg.qr(np.random.default_rng(9).normal(size=(32, 8)))[0].T


def config(**changes):
    return load_config("finetune", {"train.steps": "150"} | changes)[1]


def clusters(counts, distance, seed=0):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), 8))
    return np.float32((noise + distance * np.eye(8)[labels]) @ MIXING), labels


def saved(path, features):
    np.savez(path, features=features)
    return str(path)


def test_a_rare_class_shows_in_the_score_and_can_be_weighted(tmp_path, capsys):
    """The best balanced accuracy that is possible is 76%."""
    arrays = {"train": clusters([950, 50], 1), "test": clusters([9500, 500], 1, seed=1)}
    workdir, results = train_and_evaluate(config(), tmp_path / "plain", data=arrays)
    answers, said = load(workdir)(arrays["test"][0]).logits.argmax(-1), capsys.readouterr().out
    balanced = balanced_accuracy_score(arrays["test"][1], answers)
    low, high = binomtest(int(np.sum(answers == arrays["test"][1])), 10_000).proportion_ci(
        0.95, "wilson"
    )
    assert results["test_accuracy"] > 0.94 and balanced < 0.6
    stored = [
        results[f"test_{key}"] for key in ("balanced_accuracy", "accuracy_low", "accuracy_high")
    ]
    assert stored == pytest.approx([balanced, low, high])
    assert "from 50 ('1') to 950 ('0')" in said and f"interval of {low:.1%} to {high:.1%}" in said
    assert f"uneven classes, is {balanced:.2%}" in said

    weighted = config(**{"train.class_weight": "balanced"})
    assert (
        train_and_evaluate(weighted, tmp_path / "weighted", data=arrays)[1][
            "test_balanced_accuracy"
        ]
        > 0.7
    )


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A run on 66 rows, with no validation data."""
    arrays = clusters([45, 15, 6], 2.5)
    return train_and_evaluate(config(), tmp_path_factory.mktemp("small"), data=arrays)[0], arrays


def test_66_images_are_enough_to_mark_unknown_ones_and_to_calibrate(small, tmp_path, read):
    features, labels = clusters([1350, 450, 180], 2.5, seed=1)
    arrays = predict(small[0], saved(tmp_path / "known.npz", features), tmp_path)
    accuracy = np.mean(arrays["classes"] == labels.astype(str))
    assert arrays["unknown"].mean() < 0.12
    assert arrays["probabilities"].max(-1).mean() == pytest.approx(accuracy, abs=0.05)
    assert read(small[0], "results.json")["cross_validation_accuracy"] == pytest.approx(
        accuracy, abs=0.08
    )
    noise = np.random.default_rng(2).normal(size=(100, 32))
    others = saved(tmp_path / "others.npz", 3 * (noise - noise @ MIXING.T @ MIXING))
    assert predict(small[0], others, tmp_path)["unknown"].mean() > 0.9

    export(small[0], tmp_path)
    model = jax.export.deserialize(bytearray((tmp_path / "model.jaxexport").read_bytes()))
    np.testing.assert_allclose(
        model.call(features)["probabilities"], arrays["probabilities"], atol=1e-5
    )


def test_cross_validation_finds_nothing_in_random_labels_even_with_copies():
    features = np.random.default_rng(0).normal(size=(60, 8 * 16)).repeat(3, axis=0)
    plan = prepare(config(**{"data.train_on_all": "True"}), arrays=(features, np.arange(180) // 90))
    variables = plan.first_variables()
    variables["batch_stats"]["statistics"]["scale"] = np.full(128, 128**0.5, np.float32)
    right = {False: [], True: []}
    for run, is_held in cross_validation.folds(plan.run(variables), plan.dataset.train):
        is_right = run(features).logits.argmax(-1) == plan.dataset.train.labels
        right[True] += list(is_right[is_held])
        right[False] += list(is_right[~is_held])
    assert len(right[True]) == 180 and np.mean(right[True]) < 0.7 and np.mean(right[False]) > 0.95


def test_a_last_fit_trains_on_all_and_says_that_it_has_no_test_score(small, tmp_path, capsys):
    whole = config(**{"data.train_on_all": "True"})
    workdir, results = train_and_evaluate(whole, tmp_path / "run", data=small[1])
    said, sentence = capsys.readouterr().out, "so it has no test score of its own"
    assert "train: 66 images" in said and sentence in said and sentence in load(workdir).notes[0]
    assert results["trained_on_all"] and not any(key.startswith("test") for key in results)
    assert "Unfinished" not in str(compare([workdir], tmp_path / "compared")[0])
    assert train_and_evaluate(whole, workdir, data=small[1])[1]["resumed_from"] == 150
    assert "unknown" in predict(workdir, saved(tmp_path / "new.npz", small[1][0]))
    with pytest.raises(UserError, match="trained on all of its images"):
        evaluate(workdir, Settings("accuracy", small[1]))
    result = evaluate(workdir, Settings("accuracy", clusters([9, 9], 2.5, seed=1)))["accuracy"]
    assert "There is no test image of the classes '2'." in result.values["notes"]


def test_a_test_set_that_lacks_a_class_is_refused(small):
    first = {"train": small[1], "test": clusters([5, 5], 2.5, seed=1)}
    with pytest.raises(UserError, match="have none of the classes '2'"):
        prepare(config(), arrays=first)
    with pytest.raises(UserError, match="have none of the classes '2'"):
        prepare(config(), arrays=clusters([9, 9, 1], 2.5))
    features, labels = clusters([45, 15, 6, 20], 2.5)  # The first run's rows, and a new class.
    is_kept = np.isin(features[:, 0], load(small[0]).dataset(small[1]).train.images) | (labels == 3)
    with pytest.raises(UserError, match=r"classes '0', '1', '2'.*model\.init_from has not seen"):
        prepare(
            config(**{"model.init_from": str(small[0])}),
            arrays=(features[is_kept], labels[is_kept]),
        )


def test_subjects_count_once_and_never_test_a_run_that_has_seen_them(tmp_path):
    def add(shot):
        for subject in range(20):
            pixels = np.random.default_rng([subject, shot]).integers(0, 256, (4, 4), np.uint8)
            Image.fromarray(pixels).save(folder / f"s{subject}-{shot}.png")
            rows.append(f"s{subject}-{shot}.png,{'ab'[subject % 2]},p{subject}")
        (folder / "labels.csv").write_text("\n".join(rows))

    (folder := tmp_path / "photos").mkdir()
    rows = ["filename,label,patient"]
    add(0), add(1)
    keys = {"data.path": str(folder), "model.backbone": "flatten", "train.steps": "2"}
    workdir, results = train_and_evaluate(load_config("digits", keys)[1], tmp_path / "run")
    interval = results["test_accuracy_low"], results["test_accuracy_high"]
    assert results["test_count"] == 8 and interval == wilson_interval(results["test_accuracy"], 4)
    add(2)
    assert train_and_evaluate(load(workdir).config, workdir)[1] == results | {"resumed_from": 2}
    assert len(scored_data(load(workdir), str(folder)).split.labels) == 12


def test_a_report_has_a_confusion_matrix_and_nothing_that_the_run_did_not_use(small, tmp_path):
    results = evaluate(small[0], Settings(["accuracy", "geometry"], small[1]), tmp_path)
    assert "confusion" in results["accuracy"].plots and "paths" not in results["geometry"].plots
    page = (tmp_path / "report.html").read_text()
    assert "train.head_penalty" in page and "Balanced" in page
    assert [
        key
        for key in ("fewshot.", "augment.", "momentum", "model.stem", "data.name")
        if key in page
    ] == []


def test_predictions_are_made_in_pieces(small, tmp_path, monkeypatch):
    source = saved(tmp_path / "many.npz", clusters([7000] * 3, 2.5)[0])
    whole = predict(small[0], source, tmp_path)
    monkeypatch.setattr(prediction, "_VALUES_PER_PIECE", 512 * 4096)
    sizes, softmax = [], prediction.probabilities
    monkeypatch.setattr(prediction, "probabilities", lambda x: sizes.append(x.size) or softmax(x))
    pieces = predict(small[0], source, tmp_path)
    assert max(sizes) == 3 * 4096 and isinstance(pieces["probabilities"].base, np.memmap)
    np.testing.assert_allclose(pieces["probabilities"], whole["probabilities"], atol=1e-6)
    np.testing.assert_array_equal(
        np.load(tmp_path / "predictions.npz")["classes"], whole["classes"]
    )


def test_with_no_held_out_images_the_probabilities_undo_label_smoothing(tmp_path, monkeypatch):
    monkeypatch.setattr(cross_validation, "MOST_IMAGES", 0)
    smoothed = config(**{"train.label_smoothing": "0.25"})
    workdir, _ = train_and_evaluate(smoothed, tmp_path / "run", data=clusters([300] * 3, 6))
    features, _ = clusters([100] * 3, 6, seed=1)
    learned = np.asarray(jax.nn.softmax(load(workdir)(features).logits))
    excess = np.maximum(learned - 0.25 / 3, 0)
    found = predict(workdir, saved(tmp_path / "new.npz", features))["probabilities"]
    np.testing.assert_allclose(found, excess / excess.sum(-1, keepdims=True), atol=0.02)
    assert found.max(-1).mean() > learned.max(-1).mean() + 0.1


def test_no_class_is_left_out_of_the_known_images():
    labels = np.arange(18_000) // 3
    assert set(labels[known_images._sample(labels)]) == set(range(6000))
