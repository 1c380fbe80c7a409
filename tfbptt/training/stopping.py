"""Stopping on a signal, at the end of a batch: a handler only takes note, and never saves."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class SignalReceived(BaseException):
    """Ends the Trainer. Lightning would turn a KeyboardInterrupt into an exit of its own."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the run, after it was saved."""

    def __init__(self, signal_number: int, folder: Path) -> None:
        super().__init__(signal_number, folder)
        self.signal_number, self.folder = signal_number, folder

    def __str__(self) -> str:
        return f"Interrupted, and saved in {self.folder}."


@contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Gives the list of SIGINTs and SIGTERMs received so far."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    before = {
        each: signal.signal(each, lambda number, _: received.append(number))
        for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
