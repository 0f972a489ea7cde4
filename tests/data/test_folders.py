"""Class folders as people keep them, and the cache of their decoded images."""

import os
import shutil

import numpy as np
import pytest

from hyperjax import cache as store
from hyperjax.data import LazyImages
from hyperjax.data.images import stored
from hyperjax.errors import UserError


def levels(split):
    return split.images[:][:, 0, 0, 0].tolist()


def test_a_photo_folder(tmp_path, load, paint, caplog):
    paint(tmp_path / "Train" / "cafe\u0301 au lait" / "IMG 1.JPG", (1, 2, 3), (40, 30))
    paint(tmp_path / "Train" / "cafe\u0301 au lait" / "2023" / "b.jpeg", 4, (9, 70))
    paint(tmp_path / "Train" / "bus" / "a.Png", 5, speck=True)
    paint(tmp_path / "test" / "café au lait" / "a.png", 6)
    for litter in (".DS_Store", "Train/bus/._a.Png", "Train/bus/Thumbs.db", "Train/bus/notes.txt"):
        (tmp_path / litter).write_text("not an image")
    paint(tmp_path / "Train" / ".ipynb_checkpoints" / "a.png")
    np.savez(tmp_path / "features.npz", x=np.zeros(3))
    paint(tmp_path / "__MACOSX" / "Train" / "a.png")
    before = sorted(tmp_path.rglob("*"))

    dataset = load(tmp_path)
    assert dataset.preprocessing.shape == (64, 64, 3)
    assert dataset.train.class_names == dataset.test.class_names == ("bus", "café au lait")
    assert (levels(dataset.train), dataset.train.labels.tolist()) == ([5, 4, 1], [0, 1, 1])
    assert (levels(dataset.test), dataset.test.labels.tolist()) == ([6], [1])
    warning, other = caplog.messages
    assert other.endswith("may hold data or labels: 'features.npz'.")
    assert warning.endswith("not images: 'bus/notes.txt'.")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("size", "shape"), [((12, 7), (7, 12, 1)), ((400, 300), (64, 64, 1))])
def test_images_of_one_size_keep_it_unless_they_are_large(tmp_path, load, paint, size, shape):
    for level, name in enumerate(["a/1.png", "a/2.png", "b/1.png"]):
        paint(tmp_path / name, 100 * level, size)
    assert load(tmp_path).preprocessing.shape == shape


def test_one_folder_of_classes_is_divided_by_class_and_seed(tmp_path, load, classes):
    classes(classes(tmp_path, ["bus", "train"], 20), ["rare"], 2)
    dataset = load(tmp_path, validation_fraction=0.25)
    splits = dataset.train, dataset.validation, dataset.test
    assert dataset.train.class_names == ("bus", "rare", "train")
    assert [np.bincount(s.labels).tolist() for s in splits] == [[12, 1, 12], [4, 0, 4], [4, 1, 4]]
    assert sorted(level for split in splits for level in levels(split)) == list(range(42))
    assert (
        levels(load(tmp_path).test) == levels(dataset.test) != levels(load(tmp_path, seed=1).test)
    )


def test_val_is_the_test_data_unless_there_is_a_labelled_test(tmp_path, load, classes, paint):
    classes(tmp_path / "train", "ab", 2)
    classes(tmp_path / "val", "ab", 1)
    assert (load(tmp_path).validation, levels(load(tmp_path).test)) == (None, [4, 5])
    paint(tmp_path / "test" / "secret.png")
    assert (load(tmp_path).validation, levels(load(tmp_path).test)) == (None, [4, 5])
    classes(tmp_path / "test", "b", 1)
    assert (levels(load(tmp_path).validation), levels(load(tmp_path).test)) == ([4, 5], [6])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda root: (root / "train/c").mkdir(), "no images: 'c'"),
        (lambda root: (root / "test/b").rename(root / "test/B"), "no training images: 'B'"),
        (lambda root: (root / "test/b/0.png").write_text("?"), "test/b/0.png"),
        (lambda root: (root / "train/a/0.png").write_text(""), "a/0.png: the file is empty"),
        (lambda root: (root / "train/a/x.png").symlink_to("gone"), "a/x.png: No such file"),
        (lambda root: (root / "train/a/up").symlink_to("."), "link to a folder that contains it"),
        (lambda root: (root / "test").rename(root / "exam"), "'exam' beside 'train'"),
        (lambda root: shutil.rmtree(root / "train"), "no training data"),
        (lambda root: shutil.copytree(root / "test", root / "testing"), "could be the test data"),
        (lambda root: [shutil.rmtree(f) for f in root.glob("test/*")], "test has no class folders"),
    ],
)
def test_a_fault_is_named(tmp_path, load, classes, fault, message):
    classes(tmp_path / "train", "ab", 1)
    classes(tmp_path / "test", "ab", 1)
    fault(tmp_path)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_the_data_hash_follows_the_content(tmp_path, load, classes, paint):
    original = load(classes(tmp_path / "a", ["é", "f"])).data_hash
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    (copy / "é").rename(copy / "e\u0301")
    assert load(copy).data_hash == original
    paint(copy / "f" / "3.png", 200)
    assert load(copy).data_hash != original


def test_the_cache_is_used_until_a_file_changes(tmp_path, load, classes, paint, monkeypatch):
    classes(tmp_path / "train", "ab", 1)
    file = tmp_path / "test" / "a" / "0.png"
    paint(file, 100)
    options = {"image_size": 4, "channels": 1}
    load(tmp_path, **options)
    decoded, decode = [], stored.decode
    monkeypatch.setattr(stored, "decode", lambda *args: decoded.append(args[0]) or decode(*args))
    assert levels(load(tmp_path, **options).test) == [100]
    assert file not in decoded

    stat = file.stat()
    paint(file, 101)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # As `cp -p` and `rsync` do.
    assert file.stat().st_size == stat.st_size
    assert levels(load(tmp_path, **options).test) == [101]


def test_a_damaged_or_unwritable_cache_does_no_harm(tmp_path, load, classes, cache):
    expected = levels(load(classes(tmp_path, "ab")).train)
    for damage in (
        lambda content: content[:200],
        lambda content: content.replace(b"\7" * 8, b"\0" * 8),
        lambda content: content.replace(b"arr_0", b"arr_7"),
        lambda content: content.replace(b"PK\1\2-\3-\0\0\0\0", b"PK\1\2-\3-\0\0\0\7"),
        lambda content: b"",
    ):
        for entry in cache.iterdir():
            entry.write_bytes(damage(entry.read_bytes()))
        assert levels(load(tmp_path).train) == expected
    shutil.rmtree(cache)
    cache.write_text("in the way")
    assert levels(load(tmp_path).train) == expected


def test_the_cache_drops_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setattr(store, "CACHE_BYTES", 25_000)
    for time, key in enumerate("ab"):
        store.cached(key, lambda: (np.zeros(10_000, np.uint8),))
        os.utime(cache / f"{key}.npz", (time, time))
    store.cached("a", pytest.fail)
    store.cached("c", lambda: (np.zeros(10_000, np.uint8),))
    assert sorted(file.name for file in cache.iterdir()) == ["a.npz", "c.npz"]


def test_large_data_is_lazy_but_otherwise_the_same(tmp_path, load, classes, too_large_for_a_device):
    eager = load(classes(tmp_path, "ab"), validation_fraction=0.25)
    too_large_for_a_device()
    lazy = load(tmp_path, validation_fraction=0.25)
    assert isinstance(lazy.train.images, LazyImages)
    assert (lazy.preprocessing, lazy.data_hash) == (eager.preprocessing, eager.data_hash)
    for part in ("train", "validation", "test"):
        assert levels(getattr(lazy, part)) == levels(getattr(eager, part))


def test_a_damaged_test_image_is_found_before_training(
    tmp_path, load, classes, too_large_for_a_device
):
    classes(tmp_path / "train", "ab")
    (classes(tmp_path / "test", "ab") / "b" / "3.png").write_text("?")
    too_large_for_a_device()
    with pytest.raises(UserError, match=r"test/b/3\.png"):
        load(tmp_path)
