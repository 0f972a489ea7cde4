"""Short hashes: of a data set or its files, and of single images."""

import hashlib

import numpy as np
from jaxtyping import UInt64

Checksums = UInt64[np.ndarray, " n"]
NO_CHECKSUMS = np.empty(0, np.uint64)


def digest(*parts: object) -> str:
    """A short hash of arrays, and of plain values by their `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(repr(part.shape).encode())
            state.update(np.ascontiguousarray(part).data)
        else:
            state.update(repr(part).encode())
    return state.hexdigest()[:16]


def checksum(content: bytes | memoryview) -> int:
    """63 bits, so that it fits any 64-bit type, and a million images have no two alike."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little") >> 1


def row_checksums(array: np.ndarray) -> Checksums:
    return np.array([checksum(row.data) for row in np.ascontiguousarray(array)], np.uint64)
