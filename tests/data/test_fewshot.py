"""Few-shot data sets, in the layouts in which they are distributed."""

import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from hyperjax.data import fewshot, load_fewshot_dataset
from hyperjax.errors import UserError


def load(name, path, image_size=None):
    dataset = load_fewshot_dataset(name, path and str(path), image_size=image_size, crop_fraction=1)
    return dataset.train, dataset.validation, dataset.test


def published(name):
    with (fewshot.PUBLISHED / f"{name}.csv").open() as file:
        return {row["class"]: row["split"] for row in csv.DictReader(file)}


def one_class_of_each_split(name):
    class_of = {split: class_name for class_name, split in published(name).items()}
    return [class_of[split] for split in ("train", "val", "test")]


@pytest.mark.parametrize(
    ("name", "sizes"), [("omniglot", (1028, 172, 423)), ("cub", (100, 50, 50))]
)
def test_the_published_splits_are_whole(name, sizes):
    assert Counter(published(name).values()) == dict(
        zip(("train", "val", "test"), sizes, strict=True)
    )


@pytest.mark.parametrize(
    "second_half", ["images_evaluation", "images_evaluation/images_evaluation"]
)
def test_omniglot(tmp_path, second_half):
    characters = one_class_of_each_split("omniglot")
    page = np.ones((105, 105), bool)
    page[:40, :40] = False
    for half, character in zip(["images_background"] * 2 + [second_half], characters, strict=True):
        (folder := tmp_path / half / character).mkdir(parents=True)
        for drawer in (1, 2):
            Image.fromarray(page).save(folder / f"0001_{drawer:02}.png")
    for split, character in zip(load("omniglot", tmp_path), characters, strict=True):
        assert split.images.shape == (8, 28, 28, 1)
        assert split.class_names == tuple(f"{character}/rot{a:03}" for a in (0, 90, 180, 270))
        corners = split.images[:, [0, -1, -1, 0], [0, 0, -1, -1], 0]  # Anticlockwise.
        np.testing.assert_array_equal(corners, 255 * (1 - np.eye(4))[split.labels])


@pytest.mark.parametrize("pools", [["CUB_200_2011/images"], ["images"], ["."], ["train", "test"]])
def test_cub_pools_its_images_and_divides_its_classes(tmp_path, classes, pools):
    species = one_class_of_each_split("cub")
    for pool in pools:
        classes(tmp_path / pool, species, 2)
    splits = load("cub", tmp_path)
    assert [split.class_names for split in splits] == [(name,) for name in species]
    assert {split.images.shape for split in splits} == {(2 * len(pools), 84, 84, 1)}


def test_cub_refuses_other_classes_and_an_empty_split(tmp_path, classes):
    with pytest.raises(UserError, match="none of the published split's test classes"):
        load("cub", classes(tmp_path, one_class_of_each_split("cub")[:2], 1))
    with pytest.raises(UserError, match="and not 'dodo'"):
        load("cub", classes(tmp_path, ["dodo"], 1))


@pytest.fixture
def mini_imagenet(tmp_path, paint):
    for part, wnids in (("train", (2, 1)), ("val", (3,)), ("test", (4, 5))):
        rows = ["filename,label"]
        for wnid in wnids:
            for index in range(2):
                paint(
                    tmp_path / "images" / f"n{wnid:08}{index:08}.jpg",
                    (wnid, 99 * index, 0),
                    (50, 40),
                )
                rows.append(f"n{wnid:08}{index:08}.jpg,n{wnid:08}")
        (tmp_path / f"{part}.csv").write_text("\n".join(rows) + "\n")
    return tmp_path


def test_mini_imagenet(mini_imagenet):
    with (mini_imagenet / "train.csv").open("a") as table:
        table.write("n0000000100000000.jpg,n00000001\n")  # Twice, it could be support and query.
    splits = load("mini_imagenet", mini_imagenet)
    assert [split.labels.tolist() for split in splits] == [[0, 0, 1, 1], [0, 0], [0, 0, 1, 1]]
    for split in splits:
        assert split.images.shape[1:] == (84, 84, 3)
        wnids = [f"n{red:08}" for red in split.images[:, 0, 0, 0]]
        assert wnids == [split.class_names[label] for label in split.labels]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("extra.jpg,n00000001", "train and test both have 'n00000001'"),
        ("n0000000100000000.jpg,n00000004", "repeats images of another split"),
        ("missing.jpg,n00000004", r"missing\.jpg: No such file"),
    ],
)
def test_mini_imagenet_refuses_leaks_and_missing_files(mini_imagenet, paint, row, message):
    paint(mini_imagenet / "images" / "extra.jpg")
    with (mini_imagenet / "test.csv").open("a") as table:
        table.write(row)
    with pytest.raises(UserError, match=message):
        load("mini_imagenet", mini_imagenet)


@pytest.mark.parametrize("name", ["birds", "cub", "omniglot"])
def test_folders_of_your_own(tmp_path, classes, name):
    for part, names in (("train", "cd"), ("val", "a"), ("test", "be")):
        classes(tmp_path / part, names, 1)
    splits = load(name, tmp_path, image_size=4)
    assert [split.class_names for split in splits] == [("c", "d"), ("a",), ("b", "e")]
    assert [split.labels.tolist() for split in splits] == [[0, 1], [0], [0, 1]]
    classes(tmp_path / "val", "e", 1)
    with pytest.raises(UserError, match="validation and test both have 'e'"):
        load(name, tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("birds", "data.name"), ("omniglot", "images_background"), ("mini_imagenet", "train.csv")],
)
def test_the_wrong_folder_is_explained(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        load(name, tmp_path)
