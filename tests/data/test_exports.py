"""Label tables as laboratories and annotation tools write them, and the photos of phones."""

import json

import numpy as np
import pytest
from PIL import Image

from hyperjax.data import load_images, preprocess
from hyperjax.data.splitting import hashes_of, is_among
from hyperjax.errors import UserError

NAMES = ("ash", "elm", "oak")
RANDOM = np.random.default_rng(0)


def put(path, kind=0, size=(6, 6)):
    """An image whose grey level tells its class."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = RANDOM.integers(80 * kind + 10, 80 * kind + 70, (*size, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def write(path, *rows):
    path.write_text("\n".join(rows) + "\n")


def assert_labelled_rightly(dataset, sizes):
    assert dataset.class_names == NAMES
    assert [len(split.labels) for split in dataset.splits.values()] == sizes
    for split in dataset.splits.values():
        np.testing.assert_array_equal(split.images.mean((1, 2, 3)) // 80, split.labels)


@pytest.mark.parametrize("form", ["csv", "jsonl", "batches", "roboflow"])
def test_an_export_has_a_table_in_the_folder_of_each_split(tmp_path, load, form):
    for shift, split in enumerate(["train", "valid", "test"]):  # All have the same file names.
        folder = "batch{}/" if form == "batches" else ""
        rows = {f"{folder.format(i % 2)}{i}.png": (i + shift) % 3 for i in range(6)}
        for name, kind in rows.items():
            put(tmp_path / split / name, kind)
        if form == "jsonl":
            lines = [json.dumps({"file_name": n, "label": NAMES[k]}) for n, k in rows.items()]
            write(tmp_path / split / "metadata.jsonl", *lines)
        elif form == "roboflow":
            flags = "1, 0, 0", "0, 1, 0", "0, 0, 1"
            step = -1 if shift else 1  # The columns need not be in one order.
            lines = [f"{name}, {flags[::step][kind]}" for name, kind in rows.items()]
            header = ", ".join(["filename", *NAMES[::step]])
            write(tmp_path / split / "_classes.csv", header, *lines)
        else:
            lines = [f"{name},{NAMES[kind]}" for name, kind in rows.items()]
            write(tmp_path / split / "metadata.csv", "file_name,label", *lines)
    assert_labelled_rightly(load(tmp_path), [6, 6, 6])


def table_of(root, header, row_of, count=15):
    for index in range(count):
        put(root / "images" / f"im{index}.png", index % 3)
    write(root / "truth.csv", header, *map(row_of, range(count)))
    return root


def test_a_column_for_each_class_is_read_unless_an_image_has_two(tmp_path, load):
    flags = ["1.0,0.0,0.0", "0.0,1.0,0.0", "0.0,0.0,1.0"]
    table_of(tmp_path, "image,ash,elm,oak", lambda i: f"im{i},{flags[i % 3]}")
    assert_labelled_rightly(load(tmp_path), [12, 3])
    table_of(tmp_path, "image,ash,elm,oak", lambda i: f"im{i},{flags[i % 3] if i else '1,0,1'}")
    with pytest.raises(UserError, match="line 2 has the labels 'ash', 'oak'"):
        load(tmp_path)


@pytest.mark.parametrize("both", ["ash elm", "elm|ash", '"ash, elm"', "\"['ash', 'elm']\""])
def test_a_label_that_lists_several_classes_is_refused(tmp_path, load, both):
    table_of(tmp_path, "image,labels", lambda i: f"im{i}.png,{('ash', 'elm', both)[i % 3]}")
    with pytest.raises(UserError, match="lists several classes"):
        load(tmp_path)
    table_of(tmp_path, "image,labels", lambda i: f"im{i}.png,{('ash', 'elm', 'red ash')[i % 3]}")
    assert len(load(tmp_path).class_names) == 3


@pytest.mark.parametrize("other", ["ash.", "ａｓｈ"])
def test_a_class_that_is_typed_another_way_is_refused(tmp_path, load, other):
    table_of(tmp_path, "image,label", lambda i: f"im{i}.png,{('ash', 'elm', other)[i % 3]}")
    with pytest.raises(UserError, match="Spell a class one way"):
        load(tmp_path)


def test_label_studios_export_is_read_beside_the_files_that_it_names(tmp_path, load):
    header = "annotation_id,annotator,choice,id,image"
    table_of(tmp_path, header, lambda i: f"{i},1,{NAMES[i % 3]},{i},/data/upload/images/im{i}.png")
    assert_labelled_rightly(load(tmp_path), [12, 3])
    table_of(tmp_path, header, lambda i: f"{i},1,{NAMES[i % 3]},{i},/data/upload/1/5f-im{i}.png")
    with pytest.raises(UserError, match=r"such as '/data/upload/1/5f-im0\.png'.*'images/im0\.png'"):
        load(tmp_path)


def test_a_subject_stays_on_one_side_of_every_drawn_split(tmp_path, load, caplog):
    """A patient has two lesions of two images each. Neither sex nor code names a subject."""

    def row(i):
        return f"im{i},{NAMES[i % 3]},L{i % 3}-{i // 6},P{i % 3}-{i // 12},{'fm'[i % 2]},c{i % 3}"

    table_of(tmp_path, "image,label,lesion,patient,sex,code", row, 60)
    dataset = load(tmp_path, validation_fraction=0.25)
    assert_labelled_rightly(dataset, [36, 12, 12])
    patients = [
        {(int(name[9:-4]) % 3, int(name[9:-4]) // 12) for name in split.stored.names.tolist()}
        for split in dataset.splits.values()
    ]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 15
    assert "with each subject in 'lesion', 'patient' on one side" in dataset.describe()
    assert "other columns: 'sex', 'code'" in caplog.text

    header = "image,label,lesion,patient,sex,code,split"
    table_of(tmp_path, header, lambda i: f"{row(i)},{'test' if i < 3 else 'train'}", 60)
    assert "3 of them show a subject of the training images" in load(tmp_path).describe()


def test_a_table_beside_class_folders_may_add_only_the_subjects(tmp_path, load):
    for index in range(30):
        put(tmp_path / NAMES[index % 3] / f"{index}.png", index % 3)
    rows = [f"{i}.png,{NAMES[i % 3]},P{i % 3}-{i // 6}" for i in range(30)]
    write(tmp_path / "labels.csv", "filename,label,patient", *rows)
    dataset = load(tmp_path)
    assert_labelled_rightly(dataset, [24, 6])
    assert len(set(dataset.test.subjects.numbers)) == 3 and not dataset.subject_overlap


def test_two_columns_of_flags_do_not_beat_a_column_of_labels(tmp_path, load):
    table_of(tmp_path, "image,tree,dry,wet", lambda i: f"im{i},{NAMES[i % 3]},{i % 2},{1 - i % 2}")
    with pytest.raises(UserError, match="the labels could be any of 'tree', 'dry', 'wet'"):
        load(tmp_path)


@pytest.mark.parametrize("is_grey", [False, True])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_image_is_known_in_any_container_at_any_size(
    tmp_path, load, too_large_for_a_device, is_grey, is_streamed
):
    images = RANDOM.integers(0, 256, (10, 6, 6, 1 if is_grey else 3), np.uint8)
    for index, image in enumerate(images):
        (folder := tmp_path / "files" / NAMES[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(folder / f"{index}.png")
    colour = np.broadcast_to(images, (10, 6, 6, 3))
    np.savez(tmp_path / "train.npz", image=[*colour, *colour // 2], label=np.arange(20) % 2)
    np.savez(tmp_path / "test.npz", image=colour, label=np.arange(10) % 2)
    if is_streamed:
        too_large_for_a_device()
    seen = hashes_of(*load(tmp_path / "files", image_size=4).splits.values())
    other = load(tmp_path, image_size=8).train
    assert is_among(other, seen).tolist() == [True] * 10 + [False] * 10


def test_the_photos_of_a_phone_are_read(tmp_path, load, classes):
    preprocessing = load(classes(tmp_path / "photos", "ab")).preprocessing
    Image.new("RGB", (64, 64), (90, 90, 90)).save(tmp_path / "IMG_1.HEIC", "HEIF")
    Image.new("L", (12000, 9000), 90).save(tmp_path / "IMG_2.jpg", quality=30)
    images, _ = load_images([tmp_path / "IMG_1.HEIC", tmp_path / "IMG_2.jpg"], preprocessing)
    np.testing.assert_allclose(images, 90, atol=2)


def test_a_wide_image_is_cropped_with_a_word_or_is_seen_whole(tmp_path, load):
    pixels = np.full((8, 16), 100, np.uint8)
    pixels[:, :2] = 250  # which a crop would hide
    for index in range(10):
        (folder := tmp_path / NAMES[index % 2]).mkdir(exist_ok=True)
        pixels[4, 8] = 10 * index
        Image.fromarray(pixels).save(folder / f"{index}.png")
    cropped, padded, squashed = (
        load(tmp_path, image_size=8, fit=f) for f in ("crop", "pad", "squash")
    )
    assert "hides 50% of an image" in cropped.describe() and cropped.train.images.max() < 150
    assert "hides" not in padded.describe() + squashed.describe()
    assert (squashed.train.images[:, :, 0] > 200).all()
    assert (padded.train.images[:, :, 0, 0] > 200).mean(0).tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
    assert not padded.train.images[:, [0, 1, 6, 7]].any()
    again = preprocess(
        Image.open(tmp_path / padded.train.stored.names[0].decode()), padded.preprocessing
    )
    np.testing.assert_array_equal(again[0], padded.train.images[0])


def test_saved_features_are_refused_with_the_fix(tmp_path, load):
    features, labels = RANDOM.normal(size=(30, 384)), np.arange(30) % 3
    np.savez(tmp_path / "x_y.npz", X=features, y=labels)
    with pytest.raises(UserError, match="name the array 'features'"):
        load(tmp_path / "x_y.npz")
    np.savez(tmp_path / "pandas.npz", features=features, labels=np.array(NAMES, object)[labels])
    with pytest.raises(UserError, match=r"\.to_numpy\(str\)"):
        load(tmp_path / "pandas.npz")


@pytest.mark.parametrize("kind", ["files", "arrays"])
def test_a_last_fit_gets_every_split_to_train_on(tmp_path, load, kind):
    for split, kinds in ("train", [0, 1, 2, 2]), ("val", [2, 1]), ("test", [2]):
        images = [
            put(tmp_path / "files" / split / NAMES[k] / f"{i}.png", k) for i, k in enumerate(kinds)
        ]
        (tmp_path / "arrays").mkdir(exist_ok=True)
        np.savez(tmp_path / "arrays" / f"{split}.npz", image=images, label=np.take(NAMES, kinds))
    assert_labelled_rightly(load(tmp_path / kind, train_on_all=True), [7])
