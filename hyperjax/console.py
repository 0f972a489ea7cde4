"""Messages and progress bars, shown once however many hosts there are."""

import contextlib
import sys
from typing import Any, TextIO

import jax
from tqdm.auto import tqdm


def say(text: str) -> None:
    if jax.process_index() == 0:
        print(text, file=_Forgiving(sys.stdout), flush=True)


def progress_bar(description: str | None, **options: Any) -> tqdm:
    """A bar that is hidden if it has no description."""
    hidden = description is None or jax.process_index() > 0
    stream: Any = _Forgiving(sys.stderr)
    return tqdm(desc=description, disable=hidden, file=stream, dynamic_ncols=True, **options)


class _Forgiving:
    """A stream whose reader may go. Ctrl-C ends `tee` at once, while training has yet to save."""

    def __init__(self, stream: TextIO) -> None:
        self.encoding, self.fileno, self._stream = stream.encoding, stream.fileno, stream

    def write(self, text: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stream.write(text)

    def flush(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stream.flush()
