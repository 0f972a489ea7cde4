"""Work directories that earlier releases wrote. Never regenerate them: users have such runs."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath
from PIL import Image

from hyperjax.cli.settings import load_config
from hyperjax.config import default_config, experiment_keys, override
from hyperjax.data import Preprocessing
from hyperjax.errors import UserError
from hyperjax.experiment import Settings, evaluate, load, train_and_evaluate
from hyperjax.experiment.starting.start import prepare
from hyperjax.experiment.task import task_of
from hyperjax.experiment.workdir import migrations
from hyperjax.experiment.workdir.lock import default_path
from hyperjax.experiment.workdir.record import read_record
from hyperjax.hashing import NO_CHECKSUMS, row_checksums

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture
def frozen(tmp_path, monkeypatch):
    """Goes into a copy of one format's folder, since its runs name their data by relative paths."""

    def enter(version):
        source = Path(__file__).parent / f"format-{version}"
        monkeypatch.chdir(copy := shutil.copytree(source, tmp_path / "copy"))
        return copy

    return enter


def test_a_work_directory_of_format_1_loads_and_resumes(frozen, read):
    expected, run = read(copy := frozen(1), "expected.json"), load("run")
    # That release did not read this file. Today's readers take it for a rival of test.npz.
    shutil.copy("data/train.npz", "data/test_old.npz")
    images = np.load("data/test.npz")["image"]
    np.testing.assert_allclose(run(images).logits, expected["logits"], atol=1e-5)
    workdir, results = train_and_evaluate(run.config, "run")
    assert results["resumed_from"] == run.step < results["steps"]
    np.testing.assert_allclose(read(workdir, "loss"), expected["losses"], rtol=1e-4)
    assert read(workdir, "config.json")["format_version"] == 3
    (copy / "data").rename(copy / "moved")
    top1 = evaluate(workdir, Settings(["accuracy"], data="moved"))["accuracy"].values["top1"]
    assert top1 == results["test_accuracy"]


def test_format_1_gets_its_images_as_it_had_them(tmp_path):
    """These hashes, rows and levels are what the release of format 1 gave."""

    def read(path):
        config, inputs = default_config(), Preprocessing((4, 4, 1), 1.0, (0.0,), (1.0,))
        facts = {"first_format": 1, "class_names": ["0", "1"]}
        return migrations._as_it_was_read(config, inputs, str(path), facts, NO_CHECKSUMS)

    images = np.arange(20 * 16).reshape(20, 4, 4) % 160
    np.savez(tmp_path / "train.npz", image=np.uint8(images), label=np.arange(20) % 2)
    np.savez(tmp_path / "test_data.npz", image=np.uint8(images[:4]), label=np.arange(4) % 2)
    assert read(tmp_path).data_hash == "605ed08843bfc5c3"
    assert read(tmp_path).test.stored.indices.tolist() == [0, 10, 13, 15]
    for index, image in enumerate(images):
        (folder := tmp_path / "deep" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint16(image) * 4).save(folder / f"{index}.png")
    assert read(tmp_path / "deep").train.images.max() == 2


def test_format_2_keeps_its_split_despite_a_table_that_it_ignored_and_hashes_that_it_lacked(
    tmp_path,
):
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 4), np.uint8)
    for index, image in enumerate(images):
        (folder := tmp_path / "train" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    config = override(default_config(), {"data.path": str(tmp_path), "data.image_size": 6})
    then = task_of(config).dataset(None)
    (tmp_path / "train/metadata.csv").write_text("file_name,label\n0/0.png,0\n0/gone.png,1\n")
    facts = {"first_format": 2, "class_names": ["0", "1"], "fingerprints": {"data": then.data_hash}}
    seen = row_checksums(images)  # of a first run on these pixels as an array
    now = migrations._as_it_was_read(config, then.preprocessing, str(tmp_path), facts, seen)
    np.testing.assert_array_equal(now.test.images, then.test.images)


def test_an_old_run_on_changed_data_is_scored_only_on_images_that_it_has_not_seen(frozen):
    frozen(2)
    with np.load("data/train.npz") as train:
        np.savez("other.npz", image=[*train["image"][:9], 255 - train["image"][0]], label=[0] * 10)
    values = evaluate("finished", Settings(["accuracy"], data="other.npz"))["accuracy"].values
    assert values["count"] == 1
    Path("other.npz").replace("data/test.npz")
    with pytest.raises(UserError, match="The data has changed since"):
        evaluate("finished", Settings(["accuracy"]))


@pytest.mark.parametrize("name", ["muon", "frozen", "warm", "fewshot"])
def test_a_work_directory_of_format_2_loads_and_resumes(name, frozen, read):
    expected, run = read(frozen(2), "expected.json")[name], load(name)
    logits, _, embeddings = run(np.load("data/test.npz")["image"][:4])
    np.testing.assert_allclose(embeddings, expected["embeddings"], atol=1e-5)
    if name != "fewshot":
        np.testing.assert_allclose(logits, expected["logits"], atol=1e-5)
    workdir, results = train_and_evaluate(run.config, name)
    assert results["resumed_from"] == expected["step"]
    assert results["test_accuracy"] == pytest.approx(expected["test_accuracy"])
    np.testing.assert_allclose(read(workdir, "loss"), expected["losses"], rtol=1e-4, atol=1e-6)
    shutil.copy("more-data/train.npz", "data/train_extra.npz")  # Now that it has a list, it may.
    assert len(load(workdir).dataset().test.labels) == (6 if name == "fewshot" else 12)
    assert load(workdir).record.identity() == run.record.identity()


def test_a_finished_run_of_format_2_evaluates_and_gives_its_backbone_to_a_new_head(frozen, read):
    expected = read(frozen(2), "expected.json")["finished"]
    top1 = evaluate("finished", Settings(["accuracy"]))["accuracy"].values["top1"]
    assert top1 == pytest.approx(expected["test_accuracy"])
    settings = {"model.backbone": "conv4", "model.width": "4", "data.path": "more-data"}
    config = load_config("digits", settings | {"model.init_from": "finished"})[1]
    given = prepare(config).given
    assert {key.split(".")[1] for key in given} == {"backbone"}


def test_the_command_resumes_a_stored_run_with_no_config(frozen, command, read):
    expected = read(folder := frozen(2), "expected.json")["frozen"]
    assert "Resuming from step 6" in command("train.py", "--workdir=frozen").finish()
    np.testing.assert_allclose(read(folder / "frozen", "loss"), expected["losses"], rtol=1e-4)


def test_a_papers_config_is_the_experiment_that_it_was(frozen):
    stored = read_record(epath.Path(frozen(2)) / "fewshot").config
    shrunk = [key for key in experiment_keys(stored) if key.startswith(("data.", "fewshot."))]
    shrunk += ["model.width", "train.steps", "train.validate_every"]
    config = override(load_config("omniglot", {})[1], {key: stored[key] for key in shrunk})
    assert experiment_keys(config) == experiment_keys(stored)


def test_a_run_is_found_under_the_default_name_that_an_earlier_release_gave_it(frozen):
    earlier = (frozen(1) / "run").rename("run-42a43215")
    record = read_record(epath.Path(earlier))
    assert default_path("run", record).name == earlier.name
    other = dataclasses.replace(record, config=override(record.config, {"seed": 1}))
    assert not default_path("run", other).exists()
