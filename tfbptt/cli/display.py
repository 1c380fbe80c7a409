"""What the commands share on the terminal: progress on stderr, results on stdout."""

import math
import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import IO, NamedTuple

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from tfbptt.core.records import Record
from tfbptt.core.text import printable
from tfbptt.execution.trials import Trial

_SETTLED_S = 2
_PIPED_WIDTH = 200
_PIPED_PROGRESS_LINES = 4


class TextTable(NamedTuple):
    """Without a header, it is pairs of a label and a text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


class Prose(str):
    """Text that is wrapped to the terminal."""


# What a command says of its record: on the terminal, or as a table in a notebook.
Summary = list[TextTable | str]


def show(summary: Summary) -> None:
    for part in summary:
        if isinstance(part, Prose):
            say(textwrap.fill(part, min(console().width, 100)))
        elif isinstance(part, str):
            say(part)
        elif part.header:
            print_table(*part)
        else:
            say("\n".join(f"  {label:<12} {text}" for label, text in part.rows))


def _mute(stream: IO[str]) -> None:
    """Its reader, such as `head`, has had enough. The work goes on, and its files are written."""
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


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
) -> None:
    """The first `text_columns` are set to the left, and the figures after them to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, title in enumerate(header):
        table.add_column(
            printable(title), justify="left" if place < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@contextmanager
def progress(title: str, total: int, later: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives the call that shows how much is done: as a bar, or in a log as a line now and then.

    The time left is that of these `total` steps and of `later` ones.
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
        disable=not screen.is_terminal,
    )
    marks = 200 if screen.is_terminal else _PIPED_PROGRESS_LINES
    task, shown = bar.add_task(title, total=total, left=""), 0
    first: tuple[float, int] | None = None  # the pace counts from here, after the start-up

    def advance(done: int) -> None:
        nonlocal shown, first
        first = first or (time.monotonic(), done)
        if (mark := done * marks // total) > shown:
            shown = mark
            seconds, left = time.monotonic() - first[0], ""
            if seconds > _SETTLED_S and first[1] < done < total + later:
                left = _about(seconds * (total + later - done) / (done - first[1]))
            bar.update(task, completed=done, refresh=True, left=left)
            if bar.disable:
                screen.print(f"{title}: {done / total:.0%}" + f", {left}" * bool(left))

    with bar if screen.is_terminal else nullcontext():
        yield advance


def _about(seconds: float) -> str:
    amount = f"{seconds / 60:.0f} min" if seconds >= 100 else f"{math.ceil(seconds / 5) * 5} s"
    return f"about {amount} left"


def run_with_progress(title: str, trials: Sequence[Trial], later: int = 0) -> list[Record]:
    """A Runner: one trial after another, under one bar."""
    records, before = [], 0

    def on_step(step: int) -> None:
        advance(before + step)

    with progress(title, sum(each.steps for each in trials), later) as advance:
        for trial in trials:
            records.append(trial(on_step))
            on_step(trial.steps)
            before += trial.steps
    return records
