"""Messages and progress bars, shown once however many hosts there are."""

import contextlib
import sys
from typing import Any, TextIO

import jax
import tqdm
import tqdm.auto

_SECONDS_BETWEEN_LINES = 30


def say(text: str) -> None:
    if jax.process_index() == 0:
        print(text, file=_PipeSafeStream(sys.stdout), flush=True)


def progress_bar(description: str | None, **options: Any) -> tqdm.tqdm:
    """A bar that is hidden if it has no description. A file or a pipe gets plain lines instead."""
    hidden = description is None or jax.process_index() > 0
    options |= {"desc": description, "disable": hidden, "file": _PipeSafeStream(sys.stderr)}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm.auto.tqdm(dynamic_ncols=True, **options)
    plain = "{desc}: {n_fmt}/{total_fmt}, {elapsed} so far, {remaining} left{postfix}"
    delay = 0 if options.get("leave", True) else _SECONDS_BETWEEN_LINES
    options |= {"mininterval": _SECONDS_BETWEEN_LINES, "maxinterval": 1e9, "miniters": 1}
    return _LineProgress(**options, bar_format=plain, position=0, delay=delay)


class _LineProgress(tqdm.tqdm):
    """A progress bar that prints a new line at each update."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg != "":  # tqdm passes an empty message to erase the bar.
            print(self, file=self.fp, flush=True)
        return False

    def close(self) -> None:
        if self.leave and not self.disable:
            self.display()
        self.leave = False  # Otherwise tqdm would print the bar again, and a blank line.
        super().close()


class _PipeSafeStream:
    """A stream that ignores a broken pipe.

    In `train.py | tee`, Ctrl-C ends `tee` at once, while training has yet to save its checkpoint.
    """

    def __init__(self, stream: TextIO) -> None:
        self.encoding, self.fileno, self._stream = stream.encoding, stream.fileno, stream

    def write(self, text: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stream.write(text)

    def flush(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stream.flush()
