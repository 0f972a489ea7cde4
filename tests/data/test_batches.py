"""Batches depend on the seed, the step and the position alone, whether resident or streamed."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys

import chex
import jax
import numpy as np
import psutil
import pytest
from PIL import Image

from hyperjax.data import Augmentation, Split, batch_feed
from hyperjax.data.feeds import streaming
from hyperjax.errors import UserError
from hyperjax.primitives import enable_x64

EVERYTHING = Augmentation(flip=True, pad=1, resized_crop=True, jitter=0.4, cutout=2, cutmix=0.5)


def numbered(count):
    images = np.random.default_rng(0).integers(256, size=(count, 6, 6, 3), dtype=np.uint8)
    return Split(images, np.arange(count, dtype=np.int32), tuple(map(str, range(count))))


def take(feed, first_step, steps):
    """The inputs of some steps, end to end."""
    with contextlib.closing(feed.inputs(first_step)) as stream:
        return jax.tree.map(lambda *x: np.concatenate(x), *itertools.islice(stream, steps))


@contextlib.contextmanager
def as_host(index, count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "process_index", lambda: index)
        patch.setattr(jax, "process_count", lambda: count)
        yield


@pytest.mark.parametrize(("count", "batch_size"), [(10, 4), (10, 20), (24, 8)])
def test_each_epoch_is_a_new_permutation(count, batch_size):
    def epochs(seed):
        feed = batch_feed(numbered(count), Augmentation(), batch_size=batch_size, seed=seed)
        return take(feed, 0, count)[0].reshape(batch_size, count)

    assert (np.sort(epochs(0)) == np.arange(count)).all()
    assert len(np.unique(np.concatenate([epochs(0), epochs(1)]), axis=0)) == 2 * batch_size


@pytest.mark.parametrize("streamed", [False, True])
def test_stopped_on_two_hosts_and_resumed_on_one(streamed, too_large_for_a_device):
    def seen(first_step):
        feed = batch_feed(numbered(24), Augmentation(), batch_size=4, seed=0)
        return take(feed, first_step, 3)[1 if streamed else 0].tolist()

    if streamed:
        too_large_for_a_device()
    before = []
    for host in range(2):
        with as_host(host, 2):
            before += seen(0)
    assert len(before) == 12
    assert sorted(before + seen(3)) == list(range(24))


@pytest.mark.parametrize("streamed", [False, True])
def test_cutmix_labels_each_patch_by_its_area(streamed, run_step, too_large_for_a_device):
    labels = np.arange(256, dtype=np.int32)
    plain = np.broadcast_to(labels.astype(np.uint8)[:, None, None, None], (256, 9, 12, 1))
    if streamed:
        too_large_for_a_device()
    split = Split(plain, labels, tuple(map(str, labels)))
    batch = run_step(batch_feed(split, Augmentation(cutmix=0.75), batch_size=1024, seed=0), 0)
    pixels, (others, shares) = np.rint(batch.images[..., 0] * 255), batch.patches
    pasted = pixels != batch.labels[:, None, None]
    assert (pixels == others[:, None, None])[pasted].all()
    np.testing.assert_allclose(pasted.mean((1, 2)), shares, atol=1e-6)
    assert (pasted == pasted.any(2, keepdims=True) & pasted.any(1, keepdims=True)).all()
    # A side s, cut off at the edges, keeps s - s²/4 on average, and s² is uniform.
    assert shares.mean() == pytest.approx(0.75 * (1 / 2 - 1 / 5 + 1 / 48), abs=0.02)


@pytest.mark.parametrize("streamed", [False, True])
def test_alternate_flips_mirror_each_image_in_every_other_epoch(streamed, too_large_for_a_device):
    if streamed:
        too_large_for_a_device()
    split = numbered(30)
    feed = batch_feed(split, Augmentation(flip=True, alternate_flips=True), batch_size=20, seed=0)
    batch = jax.jit(feed.batch)(feed.resident, take(feed, 3, 6), jax.random.key(0))
    pixels, originals = np.rint(batch.images * 255), split.images[batch.labels]
    mirrored = (pixels == originals[:, :, ::-1]).all((1, 2, 3))
    assert (mirrored != (pixels == originals).all((1, 2, 3))).all()
    by_image = mirrored[np.argsort(batch.labels, kind="stable")].reshape(30, 4)
    assert (by_image[:, 1:] != by_image[:, :-1]).all()
    assert 8 < by_image[:, 0].sum() < 22


def test_a_scaled_feed_shrinks_images_as_pillow_does():
    split = numbered(4)
    feed = batch_feed(split, Augmentation(), batch_size=4, seed=0).scaled(0.7)
    batch = jax.jit(feed.batch)(feed.resident, take(feed, 0, 1), jax.random.key(0))
    plane = Image.fromarray(np.float32(split.images[batch.labels[0], ..., 0] / 255))
    expected = plane.resize((4, 4), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(batch.images[0, ..., 0], expected, atol=1e-5)


def test_cutmix_refuses_an_image_without_a_partner():
    with pytest.raises(UserError, match="multiple of 8, not 12"):
        batch_feed(numbered(3), Augmentation(cutmix=1), batch_size=12, seed=0)


def test_a_batch_is_the_same_on_any_number_of_devices(run_step):
    feed = batch_feed(numbered(3), EVERYTHING, batch_size=8, seed=0)
    one, four = run_step(feed, 5), run_step(feed, 5, devices=4)
    chex.assert_trees_all_close(one, four, atol=1e-6, rtol=0)
    assert one.mask is None
    assert one.images.dtype == np.float32
    # Examples recur in this batch, but never with the same augmentation or dropout.
    assert len(np.unique(one.images, axis=0)) == len(np.unique(one.keys, axis=0)) == 8


def test_a_batch_lowers_for_a_tpu_in_single_precision():
    feed = batch_feed(numbered(3), EVERYTHING, batch_size=8, seed=0)
    with enable_x64(), jax.numpy_rank_promotion("raise"):
        images = jax.jit(lambda *args: feed.batch(*args).images)
        export = jax.export.export(images, platforms=["tpu"])
        program = export(feed.resident, take(feed, 0, 1), jax.random.key(0)).mlir_module()
    assert "xf64" not in program
    assert "callback" not in program


def test_streamed_batches_equal_resident_ones(
    tmp_path, load, classes, run_step, too_large_for_a_device
):
    def batch():
        split = load(tmp_path).train
        feed = batch_feed(split, Augmentation(flip=True, pad=2), batch_size=72, seed=3, workers=0)
        return bool(feed.resident), run_step(feed, 7, devices=2)

    classes(tmp_path, "abc")
    was_resident, expected = batch()
    too_large_for_a_device()
    is_resident, found = batch()
    assert (was_resident, is_resident) == (True, False)
    chex.assert_trees_all_equal(found, expected)


@pytest.mark.parametrize("streamed", [False, True])
def test_random_crops_reach_beyond_the_centre(
    tmp_path, load, run_step, too_large_for_a_device, streamed
):
    # Red rises from left to right and green from top to bottom, so a crop shows where it was.
    y, x = np.mgrid[:32, :64]
    for blue, name in enumerate(["a/0.png", "a/1.png", "b/0.png"]):
        ramps = Image.fromarray(np.dstack([4 * x, 4 * y, 0 * x + blue]).astype(np.uint8))
        (tmp_path / name).parent.mkdir(exist_ok=True)
        ramps.save(tmp_path / name)
    if streamed:
        too_large_for_a_device()
    split = load(tmp_path, image_size=16).train
    feed = batch_feed(split, Augmentation(resized_crop=True), batch_size=128, seed=0, workers=0)
    x, y, _ = np.moveaxis(run_step(feed, 0).images * 255 / 4, -1, 0)
    assert x.min() < 4 < 59 < x.max()  # The centre crop runs from 16 to 48.
    ratios = np.ptp(x, axis=(1, 2)) / np.ptp(y, axis=(1, 2))
    np.testing.assert_allclose([ratios.min(), ratios.max()], [3 / 4, 4 / 3], rtol=0.1)


def test_workers_and_hosts_do_not_change_the_stream(
    tmp_path, load, too_large_for_a_device, monkeypatch
):
    for index, image in enumerate(numbered(20).images):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(index % 2) / f"{index}.png")
    too_large_for_a_device()
    split = load(tmp_path).train

    def stream(first_step, workers):
        feed = batch_feed(split, EVERYTHING, batch_size=136, seed=0, workers=workers)
        return jax.tree.map(
            lambda x: x.reshape(5 - first_step, -1, *x.shape[1:]),
            take(feed, first_step, 5 - first_step),
        )

    whole = stream(0, workers=0)
    monkeypatch.setattr(streaming, "_fits_in_shared_memory", lambda size: False)
    with as_host(1, 2):
        share = stream(1, workers=2)
    chex.assert_trees_all_equal(share, jax.tree.map(lambda x: x[1:, 68:], whole))
    # Unlike `children()` and `cmdline()`, this passes over a process that ends meanwhile.
    processes = [each.info for each in psutil.process_iter(["ppid", "cmdline"])]
    assert not [
        p for p in processes if p["ppid"] == os.getpid() and "spawn_main" in str(p["cmdline"])
    ]


def test_streaming_outlasts_one_damaged_image_but_not_a_lost_disk(
    tmp_path, load, classes, too_large_for_a_device, capfd
):
    classes(tmp_path / "train", "ab")
    classes(tmp_path / "test", "ab")
    too_large_for_a_device()
    feed = batch_feed(load(tmp_path).train, Augmentation(), batch_size=4, seed=0, workers=1)
    (tmp_path / "train/b/2.png").write_text("?")
    pixels, labels, *_ = take(feed, 0, 5)
    assert sorted(pixels[:, 0]) == sorted([0, 1, 2, 3, 4, 5, 6, 8, 8, 9] * 2)
    assert (labels == pixels[:, 0] // 5).all()
    assert "train/b/2.png" in capfd.readouterr().err
    shutil.rmtree(tmp_path / "train")
    with pytest.raises(UserError, match="No such file"):
        take(feed, 0, 1)


TRAINING = """
import signal, sys
from hyperjax import data
data.images.loading.RESIDENT_BYTES = 1
options = dict(image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0)
split = data.load_dataset("", sys.argv[1], **options).train
stream = data.batch_feed(split, data.Augmentation(), batch_size=4, seed=0, workers=1).inputs(0)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
for steps in sys.stdin:
    print(len([next(stream) for _ in range(int(steps))]), flush=True)
"""


def test_workers_outlast_ctrl_c_but_not_their_parent(tmp_path, classes):
    command = [sys.executable, "-c", TRAINING, str(classes(tmp_path, "ab"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, start_new_session=True, **pipes) as training:
        print(1, file=training.stdin)
        assert training.stdout.readline() == "1\n"
        os.killpg(training.pid, signal.SIGINT)
        os.killpg(training.pid, signal.SIGTERM)
        print(50, file=training.stdin)
        assert training.stdout.readline() == "50\n"
        assert psutil.Process(training.pid).children()
        training.kill()
        training.communicate(timeout=60)  # The pipe stays open for as long as any worker lives.


@pytest.mark.parametrize(
    ("options", "key"),
    [({"batch_size": 6}, "train.batch_size"), ({"batch_size": 4, "workers": -1}, "data.workers")],
)
def test_a_setting_out_of_range_is_named(options, key):
    with pytest.raises(UserError, match=key):
        batch_feed(numbered(8), Augmentation(), seed=0, **options)
