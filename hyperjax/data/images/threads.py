"""Work on many images at once. Pillow and hashlib release the interpreter's lock."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from hyperjax.errors import UserError

_MOST_NAMED = 20


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[int], None], count: int, title: str | None = None) -> None:
    """Call `work` on every index, and report all damaged images at once rather than the first."""
    threads = min(available_cores(), 16)
    size = min(math.ceil(count / threads), 64) or 1
    chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]

    def attempt(chunk: range) -> list[str]:
        found = []
        for index in chunk:
            try:
                work(index)
            except UserError as error:
                found.append(str(error))
        return found

    problems: list[str] = []
    with (
        ThreadPoolExecutor(threads) as pool,
        tqdm(total=count, desc=title, delay=2, leave=False, disable=None if title else True) as bar,
    ):
        for chunk, found in zip(chunks, pool.map(attempt, chunks), strict=True):
            problems += found
            bar.update(len(chunk))
    if problems:
        more = len(problems) - _MOST_NAMED
        raise UserError("\n".join(problems[:_MOST_NAMED] + [f"... and {more} more."] * (more > 0)))
