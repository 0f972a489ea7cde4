"""Turning SIGTERM and Ctrl-C into a request that the loop grants after saving."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hyperjax import parallel


class Stopped(Exception):
    """A signal ended the run early. It was saved, and the same command continues it."""

    def __init__(self, step: int, number: int) -> None:
        self.step, self.signal = step, signal.Signals(number)
        when = f"and saved at step {step}" if step else "before the first step"
        super().__init__(f"Stopped by {self.signal.name} {when}. Run the same command to continue.")


def stop_if_asked(received_signal: Callable[[], int], saved_step: int) -> None:
    """On every host, if any has received a signal."""
    if number := max(parallel.from_every_host(received_signal())):
        raise Stopped(saved_step, number)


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
