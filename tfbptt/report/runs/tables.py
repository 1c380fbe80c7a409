"""A section's table as text, the same on the terminal, on the page and in LaTeX."""

import math
from typing import NamedTuple

from tfbptt.core.stats import Interval
from tfbptt.report.page import number
from tfbptt.report.runs.collect import SCORES, STATUSES
from tfbptt.report.runs.groups import Group, Section

NONE = "–"
SPREAD = "Mean ± half of the 95% Student interval over the finished seeds."


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    hardware: dict[str, str]  # what the letters in its timings stand for

    def halves(self) -> tuple["Table", "Table"]:
        """The scores and the costs, in a table each: together they are too wide for a page."""
        named, scored = self.text_columns, self.text_columns + len(SCORES)
        # A row that only adds another hardware's timing is blank up to there.
        scores = [row[:scored] for row in [self.header, *self.rows] if any(row[:scored])]
        costs = [row[:named] + row[scored:] for row in [self.header, *self.rows]]
        return (
            Table(scores[0], scores[1:], named, {}),
            Table(costs[0], costs[1:], named, self.hardware),
        )


def plus_minus(point: Interval) -> str:
    """The mean to as many places as two digits of its interval's half-width have."""
    mean, high = point["mean"], point["high"]
    if mean is None or high is None or high - mean <= 1e-7 * abs(mean):
        return number(mean, 4)
    half = high - mean
    places = max(1 - math.floor(math.log10(half)), 0)
    if places > 7 or max(abs(mean), half) > 1e9:
        return f"{mean:.4g} ± {half:.2g}"
    return f"{mean:,.{places}f} ± {half:,.{places}f}"


def seeds(group: Group) -> str:
    """How many the means rest on, and what became of the rest."""
    rest = [f"{group.statuses[each]} {each}" for each in STATUSES[1:] if group.statuses[each]]
    return f"{len(group.finished)}" + (f" ({', '.join(rest)})" if rest else "")


def letters(section: Section) -> dict[str, str]:
    """A, B, ... for each hardware that the section has timings from."""
    names = sorted({name for group in section.groups for name, _ in group.timings})
    return {name: chr(ord("A") + n % 26) * (n // 26 + 1) for n, name in enumerate(names)}


def table(section: Section) -> Table:
    marks = letters(section)
    rows = []
    for group in section.groups:
        scores = [plus_minus(group.measures[name].point) for name in SCORES]
        costs = [plus_minus(group.measures[name].point) for name in ("parameters", "span")]
        first = [*section.levels(group), seeds(group), *scores, *costs]
        for (name, engine), timing in group.timings.items():
            n = timing["train_s"].n
            mark = f"{marks[name]} {engine}".strip() + f" ({n})" * (n < len(group.finished))
            rows.append([*first, *(plus_minus(each.point) for each in timing.values()), mark])
            first = [""] * len(first)  # further hardware continues the row above
        if not group.timings:
            rows.append([*first, NONE, NONE, NONE])
    header = ["seeds", "validation", "test, forced", "test, free", "parameters", "span"]
    header = [*section.factors, *header, "step ms", "fit s", "timed on"]
    return Table(header, rows, len(section.factors) + 1, {v: k for k, v in marks.items()})


def caption(section: Section) -> str:
    direction = "higher" if section.metric == "accuracy" else "lower"
    scale = f"Scores are {section.scale}; {direction} is better. " if section.metric else ""
    return scale + SPREAD
