"""Turning SIGTERM and Ctrl-C into a request that the loop grants after saving."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(Exception):
    """A signal ended the run early. It was saved, and the same command continues it."""

    def __init__(self, step: int, number: int) -> None:
        self.step, self.signal = step, signal.Signals(number)
        super().__init__(
            f"Stopped by {self.signal.name} and saved at step {step}. "
            "Run the same command to continue."
        )


@contextmanager
def deferred() -> Iterator[Callable[[], int]]:
    """Give a function that returns the signal received, or 0. A second Ctrl-C is not deferred."""
    received = 0

    def note(number: int, frame: object) -> None:
        nonlocal received
        if number == received == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda: received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
