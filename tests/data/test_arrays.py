"""`.npz` files as people save them, and the tables beside them."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from hyperjax.data import Preprocessing
from hyperjax.errors import UserError

IMAGES = np.random.default_rng(0).integers(256, size=(12, 6, 5, 1), dtype=np.uint8)
LABELS = np.arange(12) % 3


def save(folder, image=IMAGES, label=LABELS, keys=("image", "label")):
    folder.mkdir(exist_ok=True)
    for part, rows in (("train", slice(9)), ("test", slice(9, None))):
        np.savez(folder / f"{part}.npz", **{keys[0]: image[rows], keys[1]: label[rows]})
    return folder


def assert_is_the_data(dataset):
    np.testing.assert_array_equal(dataset.train.images, IMAGES[:9], strict=True)
    np.testing.assert_array_equal(dataset.test.images, IMAGES[9:], strict=True)
    np.testing.assert_array_equal(dataset.train.labels, LABELS[:9].astype(np.int32), strict=True)
    np.testing.assert_array_equal(dataset.test.labels, LABELS[9:])


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"image": IMAGES[..., 0]},
        {"image": IMAGES.transpose(0, 3, 1, 2)},
        {"image": IMAGES / np.float32(255)},
        {"image": IMAGES.astype(float)},
        {"image": IMAGES.astype(">i4")},
        {"label": LABELS[:, None]},
        {"label": LABELS.astype(float)},
        {"label": LABELS + 1},
        {"label": np.eye(3)[LABELS]},
        {"label": np.array(["ant", "bee", "cow"])[LABELS]},
        {"label": np.array([b"ant", b"bee", b"cow"])[LABELS]},
        {"keys": ("X", "y")},
        {"keys": ("arr_0", "arr_1")},
    ],
)
def test_every_usual_form_gives_the_same_data(tmp_path, load, form):
    dataset = load(save(tmp_path / "saved", **form))
    assert_is_the_data(dataset)
    assert dataset.data_hash == load(save(tmp_path / "clean")).data_hash


@pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
def test_one_file_with_both_parts(tmp_path, load, names):
    arrays = {
        name.format(part): array[rows]
        for part, rows in (("train", slice(9)), ("test", slice(9, None)))
        for name, array in zip(names, (IMAGES[..., 0], LABELS[:, None]), strict=True)
    }
    np.savez_compressed(tmp_path / "mnist.npz", **arrays)
    assert_is_the_data(load(tmp_path))
    assert_is_the_data(load(tmp_path / "mnist.npz"))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"image": IMAGES.reshape(12, 30)}, r"shape \(\d, 30\)"),
        ({"image": IMAGES / 127.5 - 1}, "before any normalisation"),
        ({"image": IMAGES / 100}, "before any normalisation"),
        ({"image": IMAGES * np.nan}, "values from nan"),
        ({"image": IMAGES.astype(object)}, "Python objects"),
        ({"image": IMAGES[:9]}, "at least one image"),
        ({"label": LABELS[:11]}, "3 images need one label each"),
        ({"label": LABELS - 1}, "the label -1"),
        ({"label": LABELS / 2}, "the label 0.5"),
        ({"label": np.ones((12, 3))}, "one label each"),
        ({"label": LABELS * 0}, "one class"),
        ({"label": np.r_[LABELS[:11], 7]}, "test data has classes with no training images: '7'"),
        ({"keys": ("pixels", "answers")}, "not 'pixels', 'answers'"),
        ({"keys": ("image", "answers")}, "labels.*'answers'"),
    ],
)
def test_a_faulty_array_is_explained(tmp_path, load, form, message):
    with pytest.raises(UserError, match=message):
        load(save(tmp_path, **form))


def test_faulty_files_are_explained(tmp_path, load):
    file = save(tmp_path) / "train.npz"
    content = bytearray(file.read_bytes())
    content[300] ^= 1
    for damaged in (content, content[:300]):
        file.write_bytes(damaged)
        with pytest.raises(UserError, match=r"Cannot read.*train\.npz"):
            load(tmp_path)
    file.unlink()
    with pytest.raises(UserError, match="no training data"):
        load(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        load(tmp_path / "missing")


@pytest.mark.parametrize(
    ("option", "key"),
    [
        ({"image_size": 0}, "data.image_size"),
        ({"crop_fraction": 1.5}, "data.crop_fraction"),
        ({"validation_fraction": 1.0}, "data.validation_fraction"),
    ],
)
def test_a_setting_out_of_range_is_named(tmp_path, load, option, key):
    with pytest.raises(UserError, match=key):
        load(save(tmp_path), **option)


@pytest.mark.parametrize("first_label", [0, 1])
@pytest.mark.parametrize("text", ["zebra\nant\nécu", "\ufeffzebra \r\nant\r\ne\u0301cu\r\n\r\n"])
def test_class_names_follow_the_labels(tmp_path, load, text, first_label):
    (save(tmp_path, label=LABELS + first_label) / "classes.txt").write_bytes(text.encode())
    dataset = load(tmp_path)
    assert dataset.test.class_names == ("zebra", "ant", "écu")
    assert_is_the_data(dataset)


@pytest.mark.parametrize(
    ("content", "message"), [(b"name\na\nb\nc", "4 names"), (b"a\nb\na", "more than once: 'a'")]
)
def test_class_names_that_cannot_be_right_are_refused(tmp_path, load, content, message):
    (save(tmp_path) / "classes.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "class,superclass\n0,x\n1,w\n2,x\n",
        "class,superclass\n0,x y\n1,w\n2,x\u00a0y\n",
        '\ufeffMy classes;\r\n;\r\n"Superclass";Class \r\n"x";2\r\n;\r\nw; 1\r\nx;0',
        "id\tclass\tsuperclass\na\t0\tx\nb\t1\tw\nc\t2\tx\nd\t3\ty\n",
    ],
)
def test_superclasses(tmp_path, load, text):
    (save(tmp_path) / "superclasses.csv").write_bytes(text.encode())
    assert load(tmp_path).taxonomy.ancestors[:, 1].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,x\n1,x\n2,x", "needs a header"),
        ("class,superclass\n0,x\n1,x", "no superclass for the classes '2'"),
        ("class,superclass\n0,x\n1,\n2,x", "line 3"),
        ("class,superclass\n0,x\n1,x,y\n2,x", "line 3"),
        ("class,superclass\n0,x\n1,x\n2,x\n0,y", "line 5: '0'"),
    ],
)
def test_faulty_superclasses_are_explained(tmp_path, load, text, message):
    (save(tmp_path) / "superclasses.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_statistics_are_of_the_training_pixels_and_survive_json(tmp_path, load):
    colour = np.concatenate([IMAGES, IMAGES // 2, np.full_like(IMAGES, 51)], axis=-1)
    dataset = load(save(tmp_path, colour), validation_fraction=0.3)
    pixels, preprocessing = dataset.train.images / 255, dataset.preprocessing
    np.testing.assert_allclose(preprocessing.mean, pixels.mean(axis=(0, 1, 2)), atol=1e-6)
    np.testing.assert_allclose(preprocessing.std, [*pixels.std(axis=(0, 1, 2))[:2], 1], atol=1e-6)
    stored = json.dumps(dataclasses.asdict(preprocessing))
    assert Preprocessing(**json.loads(stored)) == preprocessing


def test_size_and_channels_on_request(tmp_path, load):
    dataset = load(save(tmp_path), image_size=10, channels=3)
    assert dataset.preprocessing.shape == dataset.test.images.shape[1:] == (10, 10, 3)


def test_the_data_hash_follows_the_content(tmp_path, load):
    original = load(save(tmp_path / "a")).data_hash
    assert load(shutil.copytree(tmp_path / "a", tmp_path / "b"), seed=1).data_hash == original
    changed = IMAGES.copy()
    changed[-1, 0, 0] ^= 1
    assert load(save(tmp_path / "c", changed)).data_hash != original
    assert load(save(tmp_path / "d", label=LABELS[::-1])).data_hash != original


def test_digits(load):
    digits = load(name="digits")
    assert len(digits.train.labels) + len(digits.test.labels) == 1797
    assert digits.train.images.max() == 255
    # Runs store this, and refuse to resume if it changes.
    assert digits.data_hash == "66f37f04f0e5c584"
