"""Listed images are found again by their checksums, in layouts that the readers would refuse."""

import numpy as np
import pytest
from PIL import Image

from hyperjax.data.listed import ListedSplit, find_listed
from hyperjax.data.preprocessing import resize
from hyperjax.errors import UserError

RANDOM = np.random.default_rng(0)
LABELS = np.arange(20) % 2


def assert_found(dataset, path, name="unused"):
    splits = {key: ListedSplit.of(split) for key, split in dataset.splits.items()}
    stored = find_listed(splits, name, path, dataset.preprocessing, None)
    found = resize(stored, dataset.preprocessing)
    for key, split in dataset.splits.items():
        np.testing.assert_array_equal(found[key].images, split.images)
        np.testing.assert_array_equal(found[key].labels, split.labels)
        assert found[key].class_names == split.class_names


@pytest.mark.parametrize(
    ("key", "inputs"),
    [
        ("image", RANDOM.integers(0, 256, (20, 6, 6, 3), np.uint8)),
        ("image", RANDOM.random((20, 3, 6, 6))),
        ("image", RANDOM.integers(0, 4096, (20, 6, 6), np.uint16)),
        ("features", RANDOM.normal(size=(20, 5))),
    ],
)
def test_rows_of_arrays_are_found_under_any_name_in_any_order(tmp_path, load, key, inputs):
    np.savez(tmp_path / "data.npz", **{key: inputs}, label=LABELS)
    dataset = load(tmp_path, validation_fraction=0.2, image_size=4)
    np.savez(tmp_path / "data.npz", second=inputs[7:][::-1], ids=np.arange(20))
    np.savez(tmp_path / "more.npz", first=inputs[:7], names=["a", "b"])
    assert_found(dataset, str(tmp_path))
    assert_found(dataset, (inputs[::-1], None))


def test_files_are_found_wherever_they_are_and_a_changed_one_is_named(tmp_path, load):
    for index, label in enumerate(LABELS):
        (folder := tmp_path / f"class{label}").mkdir(exist_ok=True)
        Image.fromarray(RANDOM.integers(0, 256, (6, 6), np.uint8)).save(folder / f"{index}.png")
    dataset = load(tmp_path)
    for file in list(tmp_path.glob("*/*.png")):
        file.rename(tmp_path / f"moved-{file.name}")
    assert_found(dataset, str(tmp_path))
    Image.new("L", (6, 6)).save(tmp_path / "moved-3.png")
    with pytest.raises(UserError, match=r"1 of the run's \w+ images .* 'class1/3\.png'"):
        assert_found(dataset, str(tmp_path))


def test_a_data_set_with_a_name_is_searched_too(load):
    assert_found(load(name="digits", validation_fraction=0.1), None, "digits")
