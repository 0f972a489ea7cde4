"""Data sets as they are really distributed. Each image's grey level tells its class."""

import itertools
import os
import zipfile

import numpy as np
import pytest
from PIL import Image

from hyperjax.data import load_images, load_test_set, preprocess
from hyperjax.data.images import stored
from hyperjax.errors import UserError
from hyperjax.experiment.workdir.manifest import Manifest

NAMES = ("ash", "elm", "oak")
RANDOM = np.random.default_rng(0)


def pixels(kind):
    return RANDOM.integers(80 * kind, 80 * kind + 40, (6, 6, 3), np.uint8)


def put(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)


def put_classes(folder, count, suffix="png", convert=np.asarray):
    for (kind, name), index in itertools.product(enumerate(NAMES), range(count)):
        put(folder / name / f"{index}.{suffix}", convert(pixels(kind)))


def arrays(count):
    label = np.arange(count) % 3
    return {"image": np.stack(list(map(pixels, label))), "label": label}


def write(path, rows, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(rows) + "\n", encoding)


def sizes(dataset):
    """Of the training and test splits, once every image is known to have its right label."""
    for split in (dataset.train, dataset.test):
        np.testing.assert_array_equal(split.images.mean((1, 2, 3)) // 80, split.labels)
    return len(dataset.train.labels), len(dataset.test.labels)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017", "val2017"),
        ("cars_train", "cars_test"),
        ("TrainSet", "eval"),
        ("archive/train/images", "archive/dev/images"),
    ],
)
def test_splits_are_known_by_a_word_in_their_names(tmp_path, load, train, test):
    put_classes(tmp_path / train, 3)
    put_classes(tmp_path / test, 2)
    dataset = load(tmp_path)
    assert (dataset.train.class_names, sizes(dataset)) == (NAMES, (9, 6))
    assert f"test: 6 images, {tmp_path / test}" in dataset.describe()


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cars_train", "cars_test"], "cars_test has no class folders|cars_train has no class"),
        (["train2017", "val2017", "unlabeled2017"], "has no class folders"),
        (["a/train", "a/test", "b/train"], "its own training and test folders"),
        (["train_set/a", "train_set/b", "other/a", "other/b"], "'other' beside 'train_set'"),
    ],
)
def test_splits_never_become_classes(tmp_path, load, folders, message):
    for (kind, folder), index in itertools.product(enumerate(folders), range(3)):
        put(tmp_path / folder / f"{index}.png", pixels(kind % 3))
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["bullet_train", "cat", "dog", "owl", "test_tube"],
        ["freight_train", "train"],
        ["bus", "car", "test_tube", "train"],
    ],
)
def test_classes_may_have_such_words_too(tmp_path, load, classes, names):
    assert load(classes(tmp_path, names)).train.class_names == tuple(names)


def test_classes_that_are_only_letters_are_shown(tmp_path, load, classes):
    description = load(classes(tmp_path, ["b/barn", "p/pool"])).describe()
    assert description.splitlines() == [
        "2 classes: 'b', 'p'. Inputs are 8 × 8 grey pixels.",
        "  training images of a class: 4",
        f"  train: 8 images, {tmp_path}",
        f"  test: 2 images, held out of {tmp_path}",
    ]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train": 30, "test_data": 21}, (30, 21)),
        ({"train": 30, "eval": 21}, (30, 21)),
        ({"data": 30, "test": 21}, (30, 21)),
        ({"train_1": 30, "train_2": 30, "test": 9}, (60, 9)),
    ],
)
def test_every_file_of_arrays_is_read(tmp_path, load, files, expected):
    for name, count in files.items():
        np.savez(tmp_path / f"{name}.npz", **arrays(count))
    assert sizes(load(tmp_path)) == expected


def test_images_and_labels_in_files_of_their_own(tmp_path, load):
    for name, array in arrays(15).items():
        np.savez(tmp_path / f"{name}s.npz", **{name: array})
    assert sizes(load(tmp_path)) == (12, 3)


def test_an_array_of_images_is_read_or_refused(tmp_path, load):
    values = [*arrays(30).values(), *arrays(21).values()]
    keys = "x_train", "y_train", "x_dev", "y_dev"
    np.savez(tmp_path / "data.npz", **dict(zip(keys, values, strict=True)))
    assert sizes(load(tmp_path)) == (30, 21)
    np.savez(tmp_path / "data.npz", *values)
    with pytest.raises(UserError, match="would go unread: 'arr_2'"):
        load(tmp_path)
    for name in ("data", "train"):
        np.savez(tmp_path / f"{name}.npz", **arrays(9))
    with pytest.raises(UserError, match="could be the train images"):
        load(tmp_path)


@pytest.mark.parametrize("labels", [{}, {"label": np.full(9, -1)}])
def test_val_stands_in_for_test_arrays_without_labels(tmp_path, load, caplog, labels):
    np.savez(tmp_path / "train.npz", **arrays(30), ids=np.arange(30))
    np.savez(tmp_path / "val.npz", **arrays(12))
    np.savez(tmp_path / "test.npz", image=arrays(9)["image"], **labels)
    write(tmp_path / "more.csv", ["a,b"])
    put(tmp_path / "photos" / "a.png", pixels(0))
    assert sizes(load(tmp_path)) == (30, 12)
    for name in ("'ids'", "'more.csv'", "'photos'", "test arrays with no labels"):
        assert name in caplog.text


def test_arrays_too_large_for_memory_are_refused_unread(tmp_path, load):
    np.savez(tmp_path / "train.npz", label=np.arange(3))
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 100, 100, 3)}
    with zipfile.ZipFile(tmp_path / "train.npz", "a") as file, file.open("image.npy", "w") as npy:
        np.lib.format.write_array_header_1_0(npy, header)
    with pytest.raises(UserError, match=r"30,000\.0 GB\. The limit is half"):
        load(tmp_path)


def test_names_that_might_be_off_by_one_are_refused(tmp_path, load):
    np.savez(tmp_path / "train.npz", image=arrays(30)["image"], label=np.arange(30) % 9 + 1)
    write(tmp_path / "classes.txt", list("abcdefghij"))
    with pytest.raises(UserError, match="10 names, but the labels run from 1 to 9"):
        load(tmp_path)


DEEP = {
    "float": ("tif", lambda x: np.float32(x)),
    "ten bits": ("png", lambda x: np.uint16(x) * 4),
    "signed": ("tif", lambda x: np.int32(x) * 10 - 1000),
}


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize("as_arrays", [False, True])
def test_deep_pixels_keep_their_contrast_by_one_stored_scale(tmp_path, load, kind, as_arrays):
    suffix, deepen = DEEP[kind]
    ramp = np.arange(256).reshape(16, 16)
    images = {"train/a": ramp, "train/b": ramp // 2, "test/b": ramp // 4}
    if as_arrays:
        np.savez(tmp_path / "train.npz", x=deepen([ramp, ramp // 2]), y=[0, 1])
        np.savez(tmp_path / "test.npz", x=deepen([ramp // 4]), y=[1])
    else:
        for folder, image in images.items():
            put(tmp_path / folder / f"0.{suffix}", deepen(image))
    dataset = load(tmp_path)
    np.testing.assert_array_equal(dataset.train.images[..., 0], [ramp, ramp // 2])
    source = tmp_path / ("test.npz" if as_arrays else "test")
    for found in (
        dataset.test.images,
        load_images(str(source), dataset.preprocessing)[0],
        preprocess(deepen(ramp // 4), dataset.preprocessing),
    ):
        np.testing.assert_array_equal(found[0, ..., 0], ramp // 4)
    if kind != "float":
        with pytest.raises(UserError, match="would be black"):
            preprocess(ramp / 255, dataset.preprocessing)


def test_a_hot_pixel_does_not_flatten_the_rest(tmp_path, load):
    ramp = np.arange(1024, dtype=np.uint16).reshape(32, 32)
    for name in ("a/0.png", "a/1.png", "b/0.png"):
        put(tmp_path / name, ramp := np.roll(ramp, 1))
    put(tmp_path / "b/1.png", np.where(ramp == 0, np.uint16(65535), ramp))
    assert len(np.unique(load(tmp_path).train.images)) == 256


def test_deep_images_are_refused_where_there_is_no_scale_for_them(tmp_path, load):
    put_classes(tmp_path / "train", 1)
    put_classes(tmp_path / "test", 1, "tif", lambda x: np.float32(x[..., 0]))
    with pytest.raises(UserError, match=r"elm/0\.tif has values from"):
        load(tmp_path)


def test_images_that_lose_their_content_are_refused(tmp_path, load):
    put_classes(tmp_path / "ink", 3, convert=lambda x: np.dstack([0 * x + 255, x[..., 0]]))
    with pytest.raises(UserError, match="nearly constant, from 255 to 255"):
        load(tmp_path / "ink")
    bands = arrays(9)
    bands["image"] = np.concatenate([bands["image"], bands["image"][..., :1]], axis=-1)
    np.savez(tmp_path / "bands.npz", **bands)
    with pytest.raises(UserError, match="4 channels, and the last does not look like opacity"):
        load(tmp_path / "bands.npz")


def test_colour_is_found_among_grey_masks(tmp_path, load, monkeypatch):
    monkeypatch.setattr("hyperjax.data.preprocessing.SAMPLE", 6)
    for (kind, name), index in itertools.product(enumerate(NAMES), range(2)):
        put(tmp_path / name / f"{index}_mask.png", pixels(kind)[..., 0])
        put(tmp_path / name / f"{index}_photo.png", pixels(kind))
    assert load(tmp_path).preprocessing.shape == (6, 6, 3)


def test_bad_metadata_costs_no_picture(tmp_path, load):
    put_classes(tmp_path, 2)
    put(tmp_path / "ash/a.jpg", pixels(0), dpi=(72, 72), exif=b"Exif\0\0no TIFF header")
    put(tmp_path / "ash/b.jpg", pixels(0), dpi=(72, 72), exif=b"Exif\0\0II*\0\x08")
    put(tmp_path / "elm/c.png", pixels(1), icc_profile=bytes(1_500_000))
    (tmp_path / "oak").rename(tmp_path / os.fsdecode(b"ch\xeane"))
    dataset = load(tmp_path)
    assert dataset.train.class_names == ("ash", "chêne", "elm")
    assert len(dataset.train.labels) + len(dataset.test.labels) == 9


def test_a_transparent_level_of_a_deep_image_is_white(tmp_path, load):
    put_classes(tmp_path / "data", 2, convert=lambda x: x[..., 0])
    put(tmp_path / "a.png", np.zeros((6, 6), np.uint16), transparency=0)
    images, _ = load_images(str(tmp_path / "a.png"), load(tmp_path / "data").preprocessing)
    assert (images == 255).all()


@pytest.mark.parametrize("streamed", [False, True])
def test_copies_stay_on_one_side_of_every_split(tmp_path, load, too_large_for_a_device, streamed):
    put_classes(tmp_path, 10)
    for file in list(tmp_path.glob("*/*.png")):
        if streamed:
            file.with_stem(f"{file.stem} copy").write_bytes(file.read_bytes())
        else:
            put(file.with_suffix(".bmp"), np.asarray(Image.open(file)))
    if streamed:
        too_large_for_a_device()
    dataset = load(tmp_path, validation_fraction=0.25)
    splits = dataset.train, dataset.validation, dataset.test
    distinct = [{image.tobytes() for image in split.images[:]} for split in splits]
    assert [len(split.labels) for split in splits] == [36, 12, 12]
    assert list(map(len, distinct)) == [18, 6, 6] and len(set.union(*distinct)) == 30
    assert dataset.overlap == {"validation": 0, "test": 0}


def test_overlap_in_the_users_own_split_is_counted(tmp_path, load):
    train, test = arrays(9), arrays(6)
    test["image"][:2] = train["image"][:2]
    np.savez(tmp_path / "train.npz", **train)
    np.savez(tmp_path / "test.npz", **test)
    dataset = load(tmp_path)
    assert (sizes(dataset), dataset.overlap) == ((9, 6), {"test": 2})
    assert dataset.describe().endswith("2 of them are also training images")


def test_a_change_to_any_file_of_a_large_folder_is_noticed(tmp_path, load, monkeypatch):
    monkeypatch.setattr(stored, "HASHED_BYTES", 500)
    put_classes(tmp_path, 4, "bmp")
    before = load(tmp_path)
    put(tmp_path / "ash/1.bmp", pixels(0))
    after = load(tmp_path)
    assert after.data_hash == before.data_hash  # which reads only a sample of large data
    assert not Manifest.of(before).describes(after)


def test_a_truncated_training_image_is_named_before_streaming(
    tmp_path, load, too_large_for_a_device
):
    put_classes(tmp_path, 3)
    put(file := tmp_path / "elm/cut.jpg", RANDOM.integers(0, 256, (64, 64, 3), np.uint8))
    file.write_bytes(file.read_bytes()[:1500])
    too_large_for_a_device()
    with pytest.raises(UserError, match=r"elm/cut\.jpg.*truncated"):
        load(tmp_path)


@pytest.fixture
def flat(tmp_path):
    """Nine images in train/, of which number i has the class i % 3, and one in test/."""
    for index in range(9):
        put(tmp_path / "train" / f"{index}.png", pixels(index % 3))
    put(tmp_path / "test" / "0.png", pixels(0))
    write(tmp_path / "sample_submission.csv", ["id,label", "0,ash"])
    return tmp_path


def rows(form):
    return [form.format(i=i, k=i % 3, name=NAMES[i % 3]) for i in range(9)]


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("labels.csv", ["filename,label", *rows("{i}.png,{name}")]),
        ("labels.csv", ["Label;size;Filename", *rows("{name}; 3;train\\{i}.PNG")[::-1]]),
        ("labels.csv", ["Trees,", ",", "filename,label", *rows("./train/{i}.png, {name} ")]),
        ("labels.csv", rows("/home/me/train/{i}.png,{name}")),
        ("trainLabels.csv", ["image,level", *rows("{i},{k}")]),
        ("train.csv", [",image_id,kind", *rows("{i},{i}.png,{k}.0")]),
        (
            "labels.csv",
            ["index,id,label", *(f"{(i + 4) % 9},{i},{NAMES[i % 3]}" for i in range(9))],
        ),
        ("notes.tsv", ["id\tage\tspecies", *rows("{i}\t30\t{name}")]),
    ],
)
def test_labels_in_a_table(flat, load, caplog, name, table):
    write(flat / name, table)
    dataset = load(flat)
    assert sizes(dataset) == (6, 3)
    assert dataset.train.class_names in (NAMES, ("0", "1", "2"))
    assert "no label, which --predict can classify: 'test/0.png'" in caplog.text
    assert "'sample_submission.csv'" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_table_as_excel_saves_it(flat, load, encoding):
    table = ["filename;label;split", *rows("{i};{k}é–;train"), "test/0.png;0é–;Test"]
    write(flat / "labels.csv", table, encoding)
    dataset = load(flat)
    assert (dataset.train.class_names, sizes(dataset)) == (("0é–", "1é–", "2é–"), (9, 1))


def test_tables_for_each_part_and_names_for_their_numbers(flat, load):
    write(flat / "train.csv", ["id,label", *rows("{i},{k}")])
    write(flat / "test.csv", ["id,label", "0,0"])
    write(flat / "classes.txt", ["zelkova", "elm", "oak"])
    dataset = load(flat)
    assert (dataset.test.class_names, sizes(dataset)) == (("zelkova", "elm", "oak"), (9, 1))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (["id,label", *rows("{i},{name}"), "77,ash"], "line 11: there is no image '77'"),
        (["id,label", *rows("{i},{name}"), "1,ash"], "is both 'elm'"),
        (["id,label", *rows("{i},{name}")[1:], "0,"], "line 10: '0' has no label"),
        (["id,label", *rows("{i},{name}")[1:], "0,Ash"], "both 'Ash' and 'ash'"),
        (["id,label", *rows("{i},{k}")[1:], "0,0E+00"], "both '0' and '0E.00'"),
        (["id,label", *rows("{i},{name}")[1:], "0,ash,tree"], "more cells"),
        (["id,label,split", *rows("{i},{name},fold{k}")], "'fold0' is not train, val or test"),
        (["id,genus,site", *rows("{i},{name},x")], "any of 'genus', 'site'"),
        (["a,b,label", *(f"{i},{8 - i},ash" for i in range(9))], "images could be any of 'a', 'b'"),
        (["absent.png,ash", *rows("{i}.png,{name}")], "line 1: there is no image"),
        (["filename,label", "absent,ash"], "labels no image"),
    ],
)
def test_a_table_is_never_guessed_at(flat, load, table, message):
    write(flat / "labels.csv", table)
    with pytest.raises(UserError, match=message):
        load(flat)


def test_a_test_table_has_labels_only_under_a_heading_for_them(flat, load):
    write(flat / "train.csv", ["id,label", *rows("{i},{k}")])
    write(flat / "test.csv", ["id,width", "0,1"])
    assert sizes(load(flat)) == (6, 3)


@pytest.mark.parametrize(
    "table",
    [
        ["filename,label", *rows("images/train/{i}.png,{name}"), "images/test/9.png,ash"],
        ["filename,label,is_valid", *rows("{i}.png,{name},False"), "9.png,ash,True"],
    ],
)
def test_a_table_keeps_the_users_own_split(tmp_path, load, caplog, table):
    for index in range(10):
        put(
            tmp_path / "images" / ("train" if index < 9 else "test") / f"{index}.png",
            pixels(index % 3),
        )
    write(tmp_path / "labels.csv", table)
    write(tmp_path / "images/folds.txt", ["0"])
    assert sizes(load(tmp_path)) == (9, 1)
    assert "'images/folds.txt'" in caplog.text


@pytest.mark.parametrize(
    "table",
    [
        ["id,label", *rows("{i},tree {i}")[:3]],
        ["filename,photographer", *rows("{name}/{k}.png,number {i}")],
        ["filename,label", *rows("{name}/{k}.png,{name}")],
    ],
)
@pytest.mark.parametrize("inside", [".", "images"])
def test_a_table_that_adds_nothing_leaves_the_class_folders(tmp_path, load, table, inside):
    put_classes(tmp_path / inside, 5)
    write(tmp_path / "labels.csv", table)
    dataset = load(tmp_path)
    assert (dataset.train.class_names, sizes(dataset)) == (NAMES, (12, 3))


def test_folders_that_a_table_contradicts_are_not_taken_for_classes(tmp_path, load):
    for index in range(9):
        put(tmp_path / f"images_part_{index % 2}" / f"{index}.png", pixels(index % 3))
    write(tmp_path / "metadata.csv", ["image_id,dx", *rows("{i},{name}")])
    with pytest.raises(UserError, match="different classes"):
        load(tmp_path)
    (tmp_path / "metadata.csv").rename(tmp_path / "labels.csv")
    assert sizes(load(tmp_path)) == (6, 3)


def test_a_table_labels_the_part_that_has_no_class_folders(tmp_path, load):
    put_classes(tmp_path / "train", 2)
    for index in range(9):
        put(tmp_path / "test" / f"{index}.png", pixels(index % 3))
    write(tmp_path / "test.csv", ["path,class", *rows("test/{i}.png,{name}")])
    assert sizes(load(tmp_path)) == (6, 9)


@pytest.mark.parametrize("first", [0, 1])
def test_numbers_of_some_classes_are_named_as_in_training(tmp_path, load, first):
    np.savez(tmp_path / "train.npz", image=arrays(9)["image"], label=np.arange(9) % 3 + first)
    write(tmp_path / "classes.txt", NAMES)
    own = load(tmp_path)
    np.savez(tmp_path / "more.npz", image=[pixels(1)], label=[1 + first])
    split, *_ = load_test_set(str(tmp_path / "more.npz"), own.preprocessing, NAMES, own.first_label)
    assert split.labels.tolist() == [1]


def test_two_tables_are_not_chosen_between(flat, load):
    for name in ("first.csv", "second.csv"):
        write(flat / name, ["id,label", *rows("{i},{name}")])
    with pytest.raises(UserError, match="all label the images"):
        load(flat)


@pytest.mark.parametrize(
    ("train", "validation", "table", "lines"),
    [
        (
            "train/{name}/images/{i}.JPEG",
            "val/images/{i}.JPEG",
            "val/val_annotations.txt",
            rows("{i}.JPEG\t{name}\t0\t0\t9\t9"),
        ),
        (
            "ILSVRC/Data/CLS-LOC/train/{name}/{i}.JPEG",
            "ILSVRC/Data/CLS-LOC/val/{i}.JPEG",
            "LOC_val_solution.csv",
            ["ImageId,PredictionString", *rows("{i},{name} 0 0 9 9 ")],
        ),
    ],
)
def test_tiny_imagenet_and_kaggles(tmp_path, load, train, validation, table, lines):
    for index, name in enumerate(rows(train) + rows(validation)):
        put(tmp_path / name, pixels(index % 3))
    write(tmp_path / table, lines)
    dataset = load(tmp_path)
    assert (dataset.train.class_names, sizes(dataset)) == (NAMES, (9, 9))


@pytest.mark.parametrize("inside", [".", "CUB", "CUB/images"])
def test_cub_has_its_official_split(tmp_path, load, inside):
    for index, name in enumerate(rows("{name}/{i}.jpg")):
        put(tmp_path / "CUB/images" / name, pixels(index % 3))
    write(tmp_path / "CUB/images.txt", rows("{i} {name}/{i}.jpg"))
    write(tmp_path / "CUB/train_test_split.txt", [f"{i} {int(i < 5)}" for i in range(9)])
    assert sizes(load(tmp_path / inside)) == (5, 4)


@pytest.mark.parametrize("where", ["other", "other/test", "other/test.npz", "other/train"])
def test_another_test_set_is_read_whole_and_matched_by_name(tmp_path, load, where):
    put_classes(tmp_path / "own", 2)
    if where.endswith(".npz"):
        (tmp_path / "other").mkdir()
        np.savez(tmp_path / where, image=[pixels(2)] * 5, label=["oak"] * 5)
    else:
        for index in range(5):
            put(tmp_path / where / "oak" / f"{index}.png", pixels(2))
    split, *_ = load_test_set(str(tmp_path / "other"), load(tmp_path / "own").preprocessing, NAMES)
    assert (split.labels.tolist(), split.class_names) == ([2] * 5, NAMES)
