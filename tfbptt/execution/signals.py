"""Stopping on a signal, at the end of a batch: a handler only takes note, and never saves."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Wrappers such as `timeout` deliver one Ctrl-C twice; a person's second one comes later.
_SECOND_PRESS_S = 1.0

received: list[int] = []  # the signals that this process has noted


class SignalReceived(BaseException):
    """Ends the Trainer. Lightning would turn a KeyboardInterrupt into an exit of its own."""

    def __init__(self, number: int) -> None:
        self.number = number


class Interrupted(KeyboardInterrupt):
    """A signal ended the work, after it was saved. `folder` is the one that holds it."""

    def __init__(self, signal_number: int, folder: Path | None = None, advice: str = "") -> None:
        super().__init__(signal_number, folder, advice)
        self.signal_number, self.folder, self.advice = signal_number, folder, advice

    def __str__(self) -> str:
        saved = f"The work so far is in {self.folder}." if self.folder else ""
        return " ".join(filter(None, ["Interrupted.", saved, self.advice]))


class _Note:
    def __init__(self, react: Callable[[], None] | None) -> None:
        self.react, self.first_at = react, 0.0

    def __call__(self, number: int, _frame: object) -> None:
        if not received:
            self.first_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self.first_at > _SECOND_PRESS_S:
            os._exit(128 + number)  # every write is atomic, so the last checkpoint stands
        received.append(number)
        if self.react:
            self.react()


def note_signals(*others: int, react: Callable[[], None] | None = None) -> None:
    """From now on, SIGINT, SIGTERM and `others` only add to `received` and call `react`."""
    handler = _Note(react)
    for each in (*STOP_SIGNALS, *others):
        signal.signal(each, handler)


def take_signals_back() -> None:
    """Restores the SIGTERM handler of `note_signals`, if a library has since replaced it."""
    noting = signal.getsignal(signal.SIGINT)
    if isinstance(noting, _Note) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, noting)


@contextmanager
def noting_signals(react: Callable[[], None] | None = None) -> Iterator[None]:
    """A signal that the block did not act on raises `Interrupted` at its end, so none is lost."""
    before = {each: signal.getsignal(each) for each in STOP_SIGNALS}
    noted_already = isinstance(before[signal.SIGTERM], _Note)
    if noted_already or threading.current_thread() is not threading.main_thread():
        yield
        return
    note_signals(react=react)
    try:
        yield
        if received:
            raise Interrupted(received[0])
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
        received.clear()


def end_with(parent: int) -> None:
    """End this process when its parent is killed, or it would hold a folder or a GPU forever."""
    if sys.platform == "win32":  # there a venv's launcher is the parent, and its id never changes
        return

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
