"""A score is of unseen images and whole weights, or there is no score."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hyperjax import data
from hyperjax.config import default_config, override
from hyperjax.errors import UserError
from hyperjax.experiment import Settings, compare, evaluate, load, train_and_evaluate
from hyperjax.hashing import checksum

pytestmark = pytest.mark.usefixtures("quick_compilation")

RANDOM = np.random.default_rng(0)


def add_photos(folder, names, count, prefix=""):
    for name in names:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image = Image.fromarray(RANDOM.integers(0, 256, (16, 16), np.uint8))
            image.save(folder / name / f"{prefix}{index}.png")


def config_for(photos, **changes):
    settings = {
        "data.path": str(photos),
        "data.crop_fraction": 0.875,
        "model.backbone": "lenet",
        "model.head": "linear",
        "train.steps": 4,
        "train.batch_size": 8,
        "train.checkpoint_every": 2,
    }
    return override(default_config(), settings | changes)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run on a folder of 30 photos, of which 6 were held out."""
    folder = tmp_path_factory.mktemp("trust")
    add_photos(folder / "photos", "abc", 10)
    train_and_evaluate(config_for(folder / "photos"), folder / "run")
    return folder


@pytest.fixture
def photos(original, tmp_path):
    return shutil.copytree(original / "photos", tmp_path / "photos")


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original / "run", tmp_path / "run")


def accuracy(run, path=None):
    return evaluate(run, Settings(["accuracy"], data=path and str(path)))["accuracy"].values


def test_a_changed_folder_is_scored_only_on_what_the_run_has_not_seen(run, photos, capsys):
    add_photos(photos, "a", 1, "new")
    for file in list(photos.glob("b/*.png")):  # the same pixels in other bytes
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    values = accuracy(run, photos)
    assert [each["count"] for each in values["per_class"]] == [3, 2, 2]
    note = "Left out 24 images that it was trained or validated on."
    assert note in values["notes"] and note in capsys.readouterr().out
    assert note in (run / "eval/report.html").read_text()


def test_a_second_test_set_is_scored_whole(run, tmp_path):
    add_photos(tmp_path / "other", "bc", 3)
    values = accuracy(run, tmp_path / "other")
    assert [each["count"] for each in values["per_class"]] == [0, 3, 3]
    add_photos(tmp_path / "other", "z", 1)
    with pytest.raises(UserError, match="no training images: 'z'"):
        accuracy(run, tmp_path / "other")


def test_a_run_keeps_to_its_list_when_the_data_reads_otherwise(original, run, photos, read, caplog):
    expected, losses = accuracy(run), read(run, "loss")
    add_photos(photos, "abd", 2, "new")
    (photos / "a/0.png").rename(photos / "b/relabelled.png")
    shutil.rmtree(run / "checkpoints/4")
    _, results = train_and_evaluate(config_for(photos), run)
    assert "keeps to its own list of images" in caplog.text and results["resumed_from"] == 2
    assert read(run, "loss") == losses
    assert results["weights"] == read(original / "run", "results.json")["weights"]
    shutil.rmtree(run / "eval")
    assert accuracy(run)["per_class"] == expected["per_class"]
    (photos / "c/4.png").unlink()
    for action in accuracy, lambda run: train_and_evaluate(config_for(photos), run):
        with pytest.raises(UserError, match=r"1 of the run's \w+ images .* 'c/4\.png'"):
            action(run)


def test_the_list_has_each_image_with_its_split_label_and_checksum(run, photos):
    stored = np.load(run / "images.npz")
    columns = "names", "labels", "checksums"
    rows = [
        row
        for split in ("train", "test")
        for row in zip(*(stored[f"{split}.{column}"].tolist() for column in columns), strict=True)
    ]
    files = sorted(photos.glob("*/*.png"))
    assert len(stored["test.names"]) == 6 and sorted(rows) == [
        (
            bytes(file.relative_to(photos)),
            "abc".index(file.parent.name),
            checksum(file.read_bytes()),
        )
        for file in files
    ]


def test_without_its_list_a_run_is_scored_only_on_a_folder_for_testing(run, photos, tmp_path):
    (run / "images.npz").unlink()
    with pytest.raises(UserError, match=r"has lost its images\.npz"):
        accuracy(run)
    with pytest.raises(UserError, match="unknown which images"):
        accuracy(run, photos)
    add_photos(tmp_path / "new/test", "abc", 1)
    assert accuracy(run, tmp_path / "new")["count"] == 3


def test_every_form_of_the_same_pixels_gives_one_result(original):
    run, files = load(original / "run"), sorted((original / "photos/a").iterdir())[:4]
    images = list(map(Image.open, files))
    expected = run(images).logits
    prepared, _ = data.load_images(files, run.preprocessing)
    for form in (np.stack(images)[..., None], np.stack(images) / 255, prepared, prepared[:]):
        np.testing.assert_array_equal(run(form).logits, expected)


def test_a_result_names_its_weights_and_says_whether_they_are_final(run, read):
    source = accuracy(run)["source"]
    assert source["finished"] and source["weights"] == read(run, "results.json")["weights"]
    shutil.rmtree(run / "checkpoints/4")
    with pytest.raises(UserError, match="finished at step 4, but that checkpoint is gone"):
        accuracy(run)
    shutil.copytree(run / "checkpoints/2", run / "checkpoints/4")
    with pytest.raises(UserError, match=r"not the one that results\.json describes"):
        accuracy(run)
    shutil.rmtree(run / "checkpoints/4")
    (run / "results.json").unlink()
    early = accuracy(run)["source"]
    assert not early["finished"] and early["weights"] != source["weights"]
    assert "This run has not finished" in (run / "eval/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("config.json", b'"lenet"', b'"alexnet"'),
        ("config.json", b'"steps": 4', b'"steps": "four"'),
        ("config.json", b'"class_names"', b'"names"'),
        ("config.json", b'"shape": [', b'"shape": [1,'),
        ("config.json", b'"initial_curvature": 1.0', b'"initial_curvature": null'),
        ("images.npz", None, b"PK"),
        ("results.json", None, b""),
        ("results.json", None, b"{}"),
        ("metrics.jsonl", b"loss", b"\xff"),
        ("metrics.jsonl", b'"loss": ', b'"loss": "high", "x": '),
        ("paths.jsonl", b"labels", b"names"),
    ],
)
def test_a_damaged_file_is_named(run, name, old, new):
    content = (run / name).read_bytes()
    (run / name).write_bytes(content.replace(old, new) if old else new)
    with pytest.raises(UserError, match=f"{name} (is|has a|is missing or) damaged"):
        evaluate(run, Settings(["geometry"]))


def test_two_runs_of_one_seed_count_once(original, run, tmp_path):
    (table,) = compare([original / "run", run], tmp_path / "out")
    assert table.rows[0][0] == "0" and "±" not in table.rows[0][1]
    assert "another run has the same seed: 2-run" in table.note


def test_a_run_is_not_pretrained_weights(run, photos):
    changes = {"model.backbone": "resnet18", "model.pretrained": str(run)}
    with pytest.raises(UserError, match="is a hyperjax work directory"):
        train_and_evaluate(config_for(photos, **changes), run.parent / "new")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.steps": 10**10}, "train.steps must be at most 10,000,000"),
        ({"train.steps": None, "train.epochs": 10**9}, "steps, and the limit is 10,000,000"),
        ({"train.batch_size": 10**9}, "train.batch_size must be at most 65,536"),
        ({"train.batch_size": 65_536, "data.image_size": 256}, "the limit is 268,435,456"),
        ({"augment.pad": 10**10}, "augment.pad must be at most 4,096"),
        ({"model.feature_dim": 10**9}, "model.feature_dim must be at most 65,536"),
        ({"model.backbone": "wrn-16-9999"}, "up to wrn-1000-32"),
    ],
)
def test_a_limit_is_stated_before_anything_is_written(original, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        train_and_evaluate(config_for(original / "photos", **changes), tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_a_run_of_format_1_evaluates_to_the_same_accuracy(tmp_path, read):
    fixture = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "fixture")
    labels, logits = np.load(fixture / "data/test.npz")["label"], read(fixture, "expected.json")
    expected = np.mean(np.argmax(logits["logits"], -1) == labels)
    assert accuracy(fixture / "run", fixture / "data")["top1"] == expected
