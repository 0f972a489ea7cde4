"""Work on many images or files at once. Pillow, hashlib and reading release Python's lock."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

from hyperjax.errors import UserError

MOST_THREADS = 16
_MOST_NAMED = 20

T = TypeVar("T")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    work: Callable[[Any], T], items: Sequence, title: str | None = None, threads: int | None = None
) -> list[T]:
    """`work` of each item. One error names all the damaged items, and not just the first."""
    threads = threads or min(available_cores(), MOST_THREADS)
    size = min(math.ceil(len(items) / threads), 64) or 1
    chunks = (items[start : start + size] for start in range(0, len(items), size))

    def attempt(item: Any) -> Any:
        try:
            return work(item)
        except UserError as error:
            return error

    results: list[Any] = []
    bar = tqdm(total=len(items), desc=title, delay=2, leave=False, disable=None if title else True)
    with ThreadPoolExecutor(threads) as pool, bar:
        for done in pool.map(lambda chunk: list(map(attempt, chunk)), chunks):
            results += done
            bar.update(len(done))
    if problems := [str(result) for result in results if isinstance(result, UserError)]:
        if (more := len(problems) - _MOST_NAMED) > 0:
            problems[_MOST_NAMED:] = [f"... and {more} more."]
        raise UserError("\n".join(problems))
    return results
