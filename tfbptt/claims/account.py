"""A claim's text and plots. They are stored in claims.json, from which the page is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

# A claim imports all that its account needs from here.
from tfbptt.core.figures import Panel as Panel
from tfbptt.core.figures import Series as Series
from tfbptt.core.figures import counted as counted
from tfbptt.core.stats import UNLIMITED, Interval, Limits, bounded
from tfbptt.core.stats import over as over


@dataclass
class Tabular:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


@dataclass
class Account:
    """Its sentences state what was measured, and must stay true whatever the verdict."""

    figure: str  # the number that decides the verdict, in one line of words
    ran: str  # what the experiment did
    control: str  # what the control did, and what it found
    panels: Sequence[Panel]
    caption: str
    counter_example: str | None = None  # shown only where the judge finds that it holds
    notes: Sequence[str] = ()
    tables: Sequence[Tabular] = ()


def show(value: float | None, form: str = ".3g") -> str:
    return "no value" if value is None else format(value, form)


def mean(values: Sequence[float | None], form: str = ".2f") -> str:
    return show(over(values)["mean"], form)


def spread(found: Interval, form: str = ".2f", limits: Limits = UNLIMITED) -> str:
    """The mean, and its interval unless that is too narrow to show."""
    found = bounded(found, limits)
    if show(found["low"], form) == show(found["high"], form):
        return show(found["mean"], form)
    return f"{found['mean']:{form}} ({found['low']:{form}} to {found['high']:{form}})"


def error(value: float | None) -> str:
    """A relative error, as 2e-16 if it is tiny and otherwise as a percentage."""
    if value is not None and value >= 0.001:
        return format(value, ".0%" if value >= 0.1 else ".1%")
    return show(value, ".0e" if value else ".0f")


def times(factor: float | None) -> str:
    return show(factor, ",.0f" if factor and factor >= 10 else ".2g") + "×"
