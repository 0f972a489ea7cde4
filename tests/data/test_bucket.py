"""Data and work directories on gs://, by real processes against an emulator on loopback."""

import importlib.util
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import scipy.io

from .mock_bucket import MockBucket
from .tfds_files import ACCEPT_ANY_ARCHIVE, write_prepared

IMAGES = np.random.default_rng(0).integers(256, size=(120, 16, 16, 3), dtype=np.uint8)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """It holds the data set `noise` under tfds/, of which `tmp_path` has the original."""
    rows = [(image, index % 2) for index, image in enumerate(IMAGES)]
    splits = {"train": rows[:100], "test": rows[100:]}
    write_prepared(tmp_path / "tfds", "noise", splits, shards=4, label=["a", "b"])
    with MockBucket() as bucket:
        bucket.upload(tmp_path / "tfds", "tfds")
        for name, value in bucket.environment(tmp_path, ACCEPT_ANY_ARCHIVE).items():
            monkeypatch.setenv(name, value)
        yield bucket


STARTS = """
import contextlib, json, os, shutil, sys, types
from hyperjax import data
from hyperjax.data.images import loading
from hyperjax.data.sources.tfds import records

loading.RESIDENT_BYTES = 1
options = dict(image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0)
stored, disk_usage = None, shutil.disk_usage
for line in sys.stdin:
    os.environ["XDG_CACHE_HOME"], folder, purpose = json.loads(line)
    records._opened.cache_clear()  # a new start has no file open
    is_full = purpose == "train on a full disk"
    shutil.disk_usage = (lambda _: types.SimpleNamespace(free=10)) if is_full else disk_usage
    try:
        dataset = data.load_dataset("noise", None, tfds_dir=folder, preprocessing=stored, **options)
        stored, seen = dataset.preprocessing, [dataset.data_hash, str(dataset.test.image_hashes)]
        if purpose != "test":
            plain = data.Augmentation()
            feed = data.batch_feed(dataset.train, plain, batch_size=100, seed=0, workers=0)
            with contextlib.closing(feed.inputs(0)) as inputs:
                seen.append(next(inputs)[0].tolist())
    except OSError as error:
        seen = str(error)
    print(json.dumps(seen), flush=True)
"""


def test_a_bucket_is_scanned_once_and_copied_once_for_each_machine(bucket, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", STARTS], **pipes) as process:

        def start(machine, purpose, folder="gs://mock/tfds"):
            """What it read, and how many requests it made for training records."""
            bucket.requests.clear()
            request = json.dumps([str(tmp_path / machine), folder, purpose])
            print(request, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline()), len(bucket.downloads("train.array"))

        expected, _ = start("with a disk", "train", str(tmp_path / "tfds"))
        assert start("first", "train") == (expected, 4)
        assert start("first", "train") == (expected, 0)
        assert start("second", "test") == (expected[:2], 0)
        message, requests = start("second", "train on a full disk")
        assert "XDG_CACHE_HOME" in message and requests == 0
        assert start("second", "train") == (expected, 4)

        copy = next((tmp_path / "second").rglob("*train.array*"))
        os.truncate(copy, 100)
        assert start("second", "train") == (expected, 1)


OUTLIERS = """
from hyperjax import data
preprocessing = data.Preprocessing((32, 32, 3), 1.0, (0.5,) * 3, (1.0,) * 3)
for _ in range(2):
    print(data.load_images("svhn_cropped", preprocessing, tfds_dir="gs://mock/tfds")[0].shape)
"""


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs the tfds extra")
def test_outliers_that_a_bucket_lacks_are_prepared_on_disk_from_their_test_file(bucket, tmp_path):
    (manual := tmp_path / "tensorflow_datasets/downloads/manual").mkdir(parents=True)
    digits = {"X": np.zeros((32, 32, 3, 5), np.uint8), "y": np.ones((5, 1), np.uint8)}
    scipy.io.savemat(manual / "test_32x32.mat", digits)
    bucket.requests.clear()
    environment = os.environ | {"HOME": str(tmp_path)}
    child = subprocess.run(
        [sys.executable, "-c", OUTLIERS], env=environment, capture_output=True, text=True
    )
    assert child.stdout == "(5, 32, 32, 3)\n" * 2, child.stderr
    assert child.stderr.count("svhn_cropped needs 64.3MB") == 1
    assert all(request.startswith("GET") for request in bucket.requests)


def test_two_hosts_train_in_a_bucket_and_one_resumes(
    bucket, tmp_path, command, host_flags, monkeypatch, quick_compilation
):
    settings = {
        "data.name": "noise",
        "data.tfds_dir": "gs://mock/tfds",
        "model.backbone": "conv4",
        "model.head": "linear",
        "train.batch_size": 8,
        "train.steps": 40,
        "train.checkpoint_every": 10,
        "train.log_every": 1,
    }

    def train(machine, *flags):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        return command("train.py", "--workdir=gs://mock/run", *flags, settings=settings)

    leader, other = map(train, "ab", *zip(*host_flags(), strict=True))
    other.signal_when(lambda: any("checkpoints/10" in r for r in bucket.requests), signal.SIGTERM)
    assert "Compiled programs are not cached" in leader.finish(143)
    other.finish(143)
    assert not list(tmp_path.glob("?/hyperjax/programs/*"))

    train("c").finish()
    assert 10 <= json.loads(bucket.read("run/results.json"))["resumed_from"] < 40
    rows = map(json.loads, bucket.read("run/metrics.jsonl").splitlines())
    assert [row["step"] for row in rows if "loss" in row] == list(range(1, 41))
