"""TFDS for real: its own files, and its own CIFAR-100 builder against a server on loopback."""

import functools
import http.server
import importlib.util
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image

from hyperjax.data import Preprocessing, load_fewshot_dataset, load_images
from hyperjax.data.sources.tfds import datasets as tfds
from hyperjax.data.sources.tfds import records, shards
from hyperjax.errors import UserError

from .tfds_files import ACCEPT_ANY_ARCHIVE, write_prepared

IMAGES = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
needs_tensorflow = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="needs the tfds extra"
)


@pytest.fixture(autouse=True)
def closed_port(monkeypatch):
    """Send every download, unless it is from loopback, to a proxy that refuses it."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        yield port


@pytest.fixture
def in_every_child(tmp_path, monkeypatch):
    """Run some code first in each Python process that starts."""

    def in_every_child(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return in_every_child


def write_like_imagenet(folder, file_format="array_record"):
    splits = {
        "train": [(image, index % 2) for index, image in enumerate(IMAGES[:6])],
        "validation": [(image, 1) for image in IMAGES[6:9]],
        "test": [(image, -1) for image in IMAGES[9:]],
    }
    return write_prepared(folder, "animals", splits, file_format, label=["zebra", "ant"])


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_prepared_files(tmp_path, load, file_format, too_large_for_a_device):
    write_like_imagenet(tmp_path / "a", file_format)
    dataset = load(name="animals", tfds_dir=str(tmp_path / "a"))
    np.testing.assert_array_equal(dataset.train.images, IMAGES[:6])
    np.testing.assert_array_equal(dataset.test.images, IMAGES[6:9])
    assert dataset.train.labels.tolist() == [0, 1] * 3
    assert dataset.test.labels.tolist() == [1] * 3
    assert (dataset.test.class_names, dataset.validation) == (("zebra", "ant"), None)
    images, names = load_images("animals", dataset.preprocessing, tfds_dir=str(tmp_path / "a"))
    np.testing.assert_array_equal(images, IMAGES[9:])
    assert names[2] == "animals[2]"

    too_large_for_a_device()
    moved = load(name="animals:1.0.0", tfds_dir=str(shutil.move(tmp_path / "a", tmp_path / "b")))
    assert moved.data_hash == dataset.data_hash
    as_a_worker_has_them = pickle.loads(pickle.dumps(moved.train.images))
    np.testing.assert_array_equal(as_a_worker_has_them[np.array([5, 0])], IMAGES[[5, 0]])


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
@pytest.mark.parametrize("length", [0, 5000])
def test_a_truncated_file_is_named(tmp_path, load, file_format, length):
    (file,) = write_like_imagenet(tmp_path, file_format).glob("*train*00001-of*")
    os.truncate(file, length)
    with pytest.raises(UserError, match=r"animals/1\.0\.0"):
        load(name="animals", tfds_dir=str(tmp_path))


def test_omniglot_and_cub_get_their_published_splits(tmp_path):
    options = {"image_size": None, "crop_fraction": 1.0, "tfds_dir": str(tmp_path)}
    page = np.ones((105, 105), bool)  # TFDS's own decoder would make this 1, not 255.
    write_prepared(
        tmp_path,
        "omniglot",
        {
            "train": [(np.eye(105, dtype=bool), 0, 2), (page, 1, 0)],
            "test": [(page, 2, 0), (page, 2, 0)],
        },
        alphabet=["Angelic", "Armenian", "Tibetan"],
        alphabet_char_id=list("012"),
    )
    omniglot = load_fewshot_dataset("omniglot", None, **options)
    assert omniglot.train.class_names[0] == "Angelic/character03/rot000"
    np.testing.assert_array_equal(omniglot.test.images, np.full((8, 28, 28, 1), 255))

    birds = [(np.full((2, 2), label, np.uint8), label) for label in range(200)]
    splits = {"train": birds[:150], "test": birds[150:]}
    write_prepared(tmp_path, "caltech_birds2011", splits, label=list(map(str, range(200))))
    cub = load_fewshot_dataset("cub", None, **options)
    for split, count in ((cub.train, 100), (cub.validation, 50), (cub.test, 50)):
        numbers = [int(split.class_names[label][:3]) for label in split.labels]
        assert (len(numbers), numbers) == (count, list(split.images[:, 0, 0, 0] + 1))


def test_few_files_are_open_however_many_there_are(tmp_path, load):
    rows = [(IMAGES[i % 12], i % 2) for i in range(2 * records.OPEN_FILES)]
    write_prepared(tmp_path, "many", {"train": rows}, shards=len(rows), label=["a", "b"])
    load(name="many", tfds_dir=str(tmp_path))
    opened = [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
    assert 0 < len(opened) <= records.OPEN_FILES


def test_hosts_share_one_scan_and_a_damaged_or_outdated_index_is_made_again(tmp_path):
    files = [tmp_path / str(number) for number in range(2 * shards.MOST_THREADS)]
    for file in files:
        file.write_text("")
    scanned = []

    def start(meanwhile=lambda: None):
        def scan(number):
            scanned.append(number)
            meanwhile()
            return np.array([number])

        tables = shards.scan_once(shards.describe(list(map(str, files))), "key", scan)
        assert np.concatenate(tables).tolist() == list(range(len(files)))

    # One host stalls with a file in each thread. It finds all others done by the second host.
    stalled, go_on = threading.Semaphore(0), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        slow_host = pool.submit(start, lambda: (stalled.release(), go_on.wait()))
        for _ in range(shards.MOST_THREADS):
            stalled.acquire()
        start()
        scanned.clear()
        go_on.set()
        slow_host.result()
    assert not scanned

    os.truncate(next((tmp_path / shards.INDEX_FOLDER).iterdir()), 100)
    start()
    assert len(scanned) == 1
    files[3].write_text("changed")
    start()
    assert scanned[1:] == [3]


def test_a_folder_that_takes_no_index_and_has_a_nameless_owner_is_read(tmp_path, load, monkeypatch):
    (write_like_imagenet(tmp_path) / shards.INDEX_FOLDER).write_text("in the way")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    np.testing.assert_array_equal(
        load(name="animals", tfds_dir=str(tmp_path)).test.images, IMAGES[6:9]
    )


POINT_CIFAR_AT_LOOPBACK = """
import sys
if sys.orig_argv[2].endswith("download.py"):
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.image_classification.cifar import Cifar100
    Cifar100._cifar_info = Cifar100._cifar_info.fget(Cifar100)._replace(url={url!r})
    Cifar100.url_infos = None
    downloader.MAX_RETRIES = 1
"""
LOAD_CIFAR = """
import sys
from hyperjax.data import load_dataset
options = dict(image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0)
print(load_dataset("cifar100", None, tfds_dir=sys.argv[1], **options).data_hash)
assert "tensorflow" not in sys.modules
"""


class DropsTheFirstConnection(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.has_dropped:
            super().do_GET()
        self.server.has_dropped = True


@pytest.fixture
def cifar_server(tmp_path, in_every_child):
    """A small CIFAR-100 in its binary format. Row i has the labels 3i and, coarse, i // 2."""
    rows = [bytes([i // 2, 3 * i]) + IMAGES[i].transpose(2, 0, 1).tobytes() for i in range(12)]
    (folder := tmp_path / "cifar-100-binary").mkdir()
    (folder / "train.bin").write_bytes(b"".join(rows))
    (folder / "test.bin").write_bytes(rows[5])
    (folder / "fine_label_names.txt").write_text("\n".join(f"fine{i}" for i in range(100)))
    (folder / "coarse_label_names.txt").write_text("\n".join(f"coarse{i}" for i in range(20)))
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    handler = functools.partial(DropsTheFirstConnection, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.has_dropped = False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/cifar.tar.gz"
        in_every_child(POINT_CIFAR_AT_LOOPBACK.format(url=url))
        yield
        server.shutdown()


@pytest.mark.slow
@needs_tensorflow
def test_two_hosts_prepare_at_once_from_a_server_that_drops_a_connection(
    tmp_path, load, cifar_server
):
    folder = str(tmp_path / "tfds")
    command = [sys.executable, "-c", LOAD_CIFAR, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as other_host:
        dataset = load(name="cifar100", tfds_dir=folder)
        assert other_host.communicate()[0] == dataset.data_hash + "\n"
    assert other_host.returncode == 0
    np.testing.assert_array_equal(dataset.train.images, IMAGES[dataset.train.labels])
    np.testing.assert_array_equal(dataset.test.images, IMAGES[5:6])
    assert dataset.train.class_names == tuple(f"fine{3 * i}" for i in range(12))
    assert len({(a, i // 2) for i, a in enumerate(dataset.taxonomy.ancestors[:, 1])}) == 6
    assert len(dataset.taxonomy.nodes(1)) == 6
    assert tfds.read_labelled("cifar100", folder)[1] == tuple(f"coarse{i // 2}" for i in range(12))


@pytest.mark.slow
@needs_tensorflow
def test_without_a_network_retries_are_shown_and_the_message_offers_data_path(
    tmp_path, load, in_every_child, closed_port, capfd
):
    url = f"http://127.0.0.1:{closed_port.getsockname()[1]}/cifar.tar.gz"
    in_every_child(POINT_CIFAR_AT_LOOPBACK.format(url=url))
    with pytest.raises(UserError, match=r"(?s)Connection refused.*data\.path"):
        load(name="cifar100", tfds_dir=str(tmp_path))
    assert "Retrying" in capfd.readouterr().err


@pytest.mark.slow
@needs_tensorflow
def test_outliers_from_places365_need_only_its_test_archive(tmp_path, in_every_child, capfd):
    (manual := tmp_path / "downloads/manual").mkdir(parents=True)
    Image.new("RGB", (256, 256), "white").save(photo := tmp_path / "photo.jpg")
    (listing := tmp_path / "listing").write_text("a.jpg\n")
    for name, file, member in [
        ("test_256.tar", photo, "test_256/a.jpg"),
        ("filelist_places365-standard.tar", listing, "places365_test.txt"),
    ]:
        with tarfile.open(manual / name, "w") as archive:
            archive.add(file, member)
    in_every_child(ACCEPT_ANY_ARCHIVE)
    preprocessing = Preprocessing((8, 8, 1), 1.0, (0.5,), (1.0,))
    images, _ = load_images("places365_small", preprocessing, tfds_dir=str(tmp_path))
    np.testing.assert_array_equal(images, np.full((1, 8, 8, 1), 255))
    said = capfd.readouterr().err
    assert "needs 4.74GB" in said and str(manual) in said and "train_256" not in said
    assert not (tmp_path / "places365_small").exists()  # which TFDS would take for all of it


HIDE_TENSORFLOW = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *args: None if name == "tensorflow" else find(name, *args)
"""


def test_without_tensorflow_the_message_names_the_extra(tmp_path, load, in_every_child):
    in_every_child(HIDE_TENSORFLOW)
    with pytest.raises(UserError, match=r"(?s)`tfds` extra.*data\.path"):
        load(name="cifar10", tfds_dir=str(tmp_path))


def test_a_wrong_name_is_explained(tmp_path, load):
    preprocessing = Preprocessing((8, 8, 1), 1.0, (0.5,), (1.0,))
    with pytest.raises(UserError, match="Did you mean 'svhn_cropped'"):
        load_images("svhn_croped", preprocessing, tfds_dir=str(tmp_path))
    with pytest.raises(UserError, match="not a TFDS name"):
        load(name="huggingface:mnist", tfds_dir=str(tmp_path))
