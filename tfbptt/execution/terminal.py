"""Writing to the terminal: results on stdout, and notes and progress on stderr."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from tfbptt.core.text import printable

_SETTLED_S = 2
_PIPED_WIDTH = 200
_PIPED_PROGRESS_LINES = 4


def _mute(stream: IO[str]) -> None:
    """Discards output once its reader, such as `head`, has closed the pipe. The work goes on."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Console(Console):
    def on_broken_pipe(self) -> None:
        _mute(self.file)


def console(stderr: bool = False) -> Console:
    """Users' text is never markup. In a pipe or a log, nothing is cut to a terminal's width."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    plain = {"markup": False, "highlight": False, "emoji": False, "force_jupyter": False}
    return _Console(stderr=stderr, width=width, **plain)  # type: ignore[arg-type]


def _print(text: str, stream: IO[str]) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except BrokenPipeError:
        _mute(stream)


def say(text: str) -> None:
    _print(text, sys.stdout)


def note(text: str) -> None:
    _print(text, sys.stderr)


@contextmanager
def progress(title: str, total: int, steps_after: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the steps done. A terminal gets a bar, and a log a few lines.

    The estimate of the time left covers these `total` steps and the `steps_after` them.
    """
    screen = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    # Drawn between steps and never from a thread, which would disturb the steps' timing.
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        TextColumn("{task.fields[left]}"),
        console=screen,
        auto_refresh=False,
        disable=not (screen.is_terminal and total),
    )
    marks = 200 if screen.is_terminal else _PIPED_PROGRESS_LINES
    task, last_mark = bar.add_task(title, total=total, left=""), 0
    first: tuple[float, int] | None = None  # the pace counts from here, after the start-up

    def advance(done: int) -> None:
        nonlocal last_mark, first
        first = first or (time.monotonic(), done)
        if total and (mark := done * marks // total) > last_mark:
            last_mark = mark
            seconds, left = time.monotonic() - first[0], ""
            if seconds > _SETTLED_S and first[1] < done < total:
                left = _about(seconds * (total + steps_after - done) / (done - first[1]))
            bar.update(task, completed=done, refresh=True, left=left)
            if bar.disable:
                screen.print(f"{title}: {done / total:.0%}" + f", {left}" * bool(left))

    with nullcontext() if bar.disable else bar:
        yield advance


def _about(seconds: float) -> str:
    amount = f"{seconds / 60:.0f} min" if seconds >= 100 else f"{math.ceil(seconds / 5) * 5} s"
    return f"about {amount} left"
