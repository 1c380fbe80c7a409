"""A command's summary on the terminal."""

import textwrap

from rich import box
from rich.table import Table

from tfbptt.core.text import printable
from tfbptt.execution.terminal import console, say
from tfbptt.report.summary import Prose, Summary, TextTable


def show(summary: Summary) -> None:
    for part in summary:
        if isinstance(part, Prose):
            say(textwrap.fill(part, min(console().width, 100)))
        elif isinstance(part, str):
            say(part)
        elif part.header:
            console().print(_drawn(part))
        else:
            say("\n".join(f"  {label:<12} {text}" for label, text in part.rows))


def _drawn(text: TextTable) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, title in enumerate(map(printable, text.header)):
        is_text = place < text.text_columns
        table.add_column(title, justify="left" if is_text else "right", overflow="fold")
    for row in text.rows:
        table.add_row(*map(printable, row))
    return table
