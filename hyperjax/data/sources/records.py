"""The files in which TFDS keeps examples, ArrayRecord or TFRecord, read without TensorFlow."""

import contextlib
import io
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Int
from PIL import Image
from tqdm import tqdm

from hyperjax.data.images.cache import cached
from hyperjax.data.images.decoding import decode
from hyperjax.data.images.pictures import Pictures
from hyperjax.errors import UserError
from hyperjax.hashing import Checksums, checksum, digest


class _ArrayRecords:
    """A record's address is its number in the file."""

    def __init__(self, file: str) -> None:
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        self.file, self.source = file, ArrayRecordDataSource(file)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        from array_record.python.array_record_module import ArrayRecordReader

        # Unlike the source, a reader fetches many records with one request.
        with contextlib.closing(ArrayRecordReader(self.file, "readahead_buffer_size:0")) as reader:
            for start in range(0, count := reader.num_records(), 64):
                yield from enumerate(reader.read(start, min(start + 64, count)), start)

    def __getitem__(self, address: int) -> bytes:
        return self.source[address]


class _TFRecords:
    """A record's address is its offset: 8 bytes of length, a checksum, the data, a checksum."""

    def __init__(self, file: str) -> None:
        self.file = file

    @staticmethod
    def _next(stream: Any) -> bytes:
        header = stream.read(12)
        # No protocol buffer exceeds 2 GiB, so a longer length is damage.
        length = min(int.from_bytes(header[:8], "little"), 2**31)
        return stream.read(length + 4)[:-4]

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        with epath.Path(self.file).open("rb") as stream:
            address = 0
            while record := self._next(stream):
                yield address, record
                address = stream.tell()

    def __getitem__(self, address: int) -> bytes:
        with epath.Path(self.file).open("rb") as stream:
            stream.seek(address)
            return self._next(stream)


FILE_FORMATS = {"array_record": _ArrayRecords, "tfrecord": _TFRecords}


class RecordPictures(Pictures):
    """The images in a split's files, and their whole-number features.

    The first use reads every record once, for its address, features and checksum, and caches that.
    """

    is_prepared = True

    def __init__(
        self, files: list[str], file_format: str, image: str, features: tuple[str, ...]
    ) -> None:
        _allow_open_files(4 * len(files) + 1024)
        self.image = image
        with _naming_damage(str(epath.Path(files[0]).parent)):
            stats = [epath.Path(file).stat() for file in files]
            self.shards: list[Any] = [FILE_FORMATS[file_format](file) for file in files]
        self.state = digest(files, [(stat.length, stat.mtime) for stat in stats], image)
        (table,) = cached(digest("table", self.state, features), lambda: self._index(features))
        self.shard_of, self.addresses = table[:, 0].astype(np.int32), table[:, 1].copy()
        self._fingerprint, self._checksums = digest(table[:, 2]), table[:, 3].astype(np.uint64)
        self.columns: dict[str, Int[np.ndarray, " n"]] = {
            name: table[:, 4 + i].astype(np.int32) for i, name in enumerate(features)
        }

    def _index(self, features: tuple[str, ...]) -> tuple[np.ndarray]:
        def scan(number: int) -> np.ndarray:
            rows = []
            with _naming_damage(self.shards[number].file):
                for address, record in self.shards[number]:
                    example = _parse(record)
                    image = example[self.image].bytes_list.value[0]
                    values = [example[name].int64_list.value[0] for name in features]
                    rows.append([number, address, zlib.crc32(image), checksum(image), *values])
            return np.array(rows, np.int64).reshape(-1, 4 + len(features))

        count = len(self.shards)
        with ThreadPoolExecutor(16) as pool:
            tables = pool.map(scan, range(count))
            bar = tqdm(tables, "Reading labels", count, leave=False, disable=None, delay=2)
            return (np.concatenate(list(bar)),)

    def __len__(self) -> int:
        return len(self.addresses)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        shard, address = self.shards[self.shard_of[index]], int(self.addresses[index])
        with _naming_damage(shard.file):
            encoded = _parse(shard[address])[self.image].bytes_list.value[0]
        return decode(io.BytesIO(encoded), f"at {address} in {shard.file}", at_least)

    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def checksums(self) -> Checksums:
        return self._checksums


def _allow_open_files(count: int) -> None:
    """ArrayRecord keeps each file open. ImageNet has 1,024, which is also the usual limit."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def _parse(record: bytes) -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record).features.feature


@contextlib.contextmanager
def _naming_damage(file: str) -> Iterator[None]:
    from google.protobuf.message import DecodeError

    try:
        yield
    except (OSError, RuntimeError, IndexError, DecodeError) as error:
        raise UserError(
            f"Cannot read {file}: {error}. If it is damaged, delete its folder to prepare it anew."
        ) from error
