"""The files in which TFDS keeps examples, ArrayRecord or TFRecord, read without TensorFlow."""

import contextlib
import functools
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from PIL import Image

from hyperjax.cache import cached
from hyperjax.data.images.decoding import decode
from hyperjax.data.images.stored import StoredImages
from hyperjax.data.sources.tfds import shards
from hyperjax.errors import UserError
from hyperjax.hashing import Checksums, checksum, digest

OPEN_FILES = 64  # in each process. ImageNet has 1,024, which is also the usual limit.


class _ArrayRecords:
    """A record's address is its number in the file."""

    def __init__(self, file: str) -> None:
        from array_record.python.array_record_module import ArrayRecordReader

        options = "readahead_buffer_size:0,max_parallelism:0"  # for random access
        self.reader = ArrayRecordReader(file, options, file_reader_buffer_size=2**15)
        if not self.reader.ok():
            self.reader.close()  # which raises the reason

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        for start in range(0, count := self.reader.num_records(), 64):
            yield from enumerate(self.reader.read(start, min(start + 64, count)), start)

    def __getitem__(self, address: int) -> bytes:
        return self.reader.read([address])[0]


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
        with Path(self.file).open("rb") as stream:
            address = 0
            while record := self._next(stream):
                yield address, record
                address = stream.tell()

    def __getitem__(self, address: int) -> bytes:
        with Path(self.file).open("rb") as stream:
            stream.seek(address)
            return self._next(stream)


FILE_FORMATS = {"array_record": _ArrayRecords, "tfrecord": _TFRecords}


class RecordImages(StoredImages):
    """The images in a split's files, and their whole-number features.

    The first use reads every record once, for its address, features and checksum, and keeps that
    index beside the files. Files in a bucket are copied to this machine when an image is needed.
    """

    is_uniform = True

    def __init__(
        self, files: list[str], file_format: str, image: str, features: tuple[str, ...]
    ) -> None:
        self.file_format, self.image, self._local_files = file_format, image, list[str]()
        with _naming_damage(files[0].rpartition("/")[0]):
            self.shards = shards.describe(files)
        self.cache_key = digest(files, [(shard.size, shard.mtime) for shard in self.shards], image)
        (table,) = cached(digest("table", self.cache_key, features), lambda: self._index(features))
        self.shard_of, self.addresses = table[:, 0].astype(np.int32), table[:, 1].copy()
        self._content_hash, self._checksums = digest(table[:, 2]), table[:, 3].astype(np.uint64)
        self.columns: dict[str, Int[np.ndarray, " n"]] = {
            name: table[:, 4 + i].astype(np.int32) for i, name in enumerate(features)
        }

    def _index(self, features: tuple[str, ...]) -> tuple[np.ndarray]:
        def scan(number: int) -> np.ndarray:
            rows = []
            with self._records(number) as records:
                for address, record in records:
                    example = _parse(record)
                    image = example[self.image].bytes_list.value[0]
                    values = [example[name].int64_list.value[0] for name in features]
                    rows.append([address, zlib.crc32(image), checksum(image), *values])
            return np.array(rows, np.int64).reshape(-1, 3 + len(features))

        key = digest(self.image, features)
        if (tables := shards.stored_indexes(self.shards, key)) is None:
            self.fetch()
            tables = shards.scan_once(self.shards, key, scan)
        return (np.concatenate([np.insert(t, 0, shard, axis=1) for shard, t in enumerate(tables)]),)

    @contextlib.contextmanager
    def _records(self, number: int) -> Iterator[Any]:
        self.fetch()
        shard, file = self.shards[number], self._local_files[number]
        with _naming_damage(file if file == shard.file else f"{file}, the copy of {shard.file}"):
            yield _opened(self.file_format, file, self.cache_key)

    def __len__(self) -> int:
        return len(self.addresses)

    def fetch(self) -> None:
        self._local_files = self._local_files or shards.on_this_machine(self.shards)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        number, address = self.shard_of[index], int(self.addresses[index])
        with self._records(number) as records:
            encoded = _parse(records[address])[self.image].bytes_list.value[0]
        return decode(io.BytesIO(encoded), f"at {address} in {self.shards[number].file}", at_least)

    def content_hash(self) -> str:
        return self._content_hash

    @property
    def checksums(self) -> Checksums:
        return self._checksums


@functools.lru_cache(OPEN_FILES)
def _opened(file_format: str, file: str, cache_key: str) -> Any:
    """A file closes when it leaves this cache. A new `cache_key` reopens a replaced file."""
    return FILE_FORMATS[file_format](file)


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
