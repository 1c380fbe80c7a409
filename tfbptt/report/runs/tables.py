"""A section's table as text, the same on the terminal, on the page and in LaTeX."""

from typing import NamedTuple

from tfbptt.report.runs.collect import STATUSES
from tfbptt.report.runs.columns import cell
from tfbptt.report.runs.groups import Estimate, Group, Section
from tfbptt.report.runs.measures import COUNTED, SCORED, TIMED, Measure

NONE = "–"
SPREAD = (
    "Mean ± half of the 95% Student interval over the finished seeds, or its ends where it is cut "
    "to the possible values. A mean stands alone if its seeds agree, or if there is only one."
)


class SectionTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    hardware: dict[str, str]  # what the letters in its timings stand for

    def part(self, *measures: Measure) -> "SectionTable":
        """With those of its measures alone: all of them are too wide for a page."""
        timed = any(each in TIMED for each in measures)
        titles = {each.title for each in measures} | ({"timed on"} if timed else set())
        kept = [n for n, each in enumerate(self.header) if n < self.text_columns or each in titles]
        header, *rows = ([row[n] for n in kept] for row in [self.header, *self.rows])
        # A row that only adds another hardware's timing may have nothing left.
        rows = list(filter(any, rows))
        return SectionTable(header, rows, self.text_columns, self.hardware if timed else {})


def seeds(group: Group) -> str:
    """How many the means rest on, and what became of the rest."""
    rest = [f"{group.statuses[each]} {each}" for each in STATUSES[1:] if group.statuses[each]]
    return f"{len(group.finished)}" + (f" ({', '.join(rest)})" if rest else "")


def letters(section: Section) -> dict[str, str]:
    """A, B, ... for each hardware that the section has timings from."""
    names = sorted({name for group in section.groups for name, _ in group.timings})
    return {name: chr(ord("A") + n % 26) * (n // 26 + 1) for n, name in enumerate(names)}


def table(section: Section) -> SectionTable:
    marks, groups = letters(section), section.groups

    def columns(measures: list[Measure], rows: list[dict[str, Estimate]]) -> dict[str, list[str]]:
        return {
            each.title: [cell(each.point(row), each.limits(section)) for row in rows]
            for each in measures
            if not each.optional or any(each.key in row for row in rows)
        }

    untimed = columns([*SCORED, *COUNTED], [each.measures for each in groups])
    timed = columns(TIMED, [timing for group in groups for timing in group.timings.values()])
    times, rows = zip(*timed.values(), strict=True), []
    for group, *cells in zip(groups, *untimed.values(), strict=True):
        first = [*section.levels(group), seeds(group), *cells]
        for (name, engine), timing in group.timings.items():
            n = timing["train_s"].n
            mark = f"{marks[name]} {group.engine(engine)}".strip()
            rows.append([*first, *next(times), mark + f" ({n})" * (n < len(group.finished))])
            first = [""] * len(first)  # further hardware continues the row above
        if not group.timings:
            rows.append([*first, *[NONE] * (len(timed) + 1)])
    header = [*section.factors, "seeds", *untimed, *timed, "timed on"]
    return SectionTable(header, rows, len(section.factors) + 1, {v: k for k, v in marks.items()})


def caption(section: Section) -> str:
    direction = "higher" if section.metric == "accuracy" else "lower"
    scale = f"Scores are {section.scale}; {direction} is better. " if section.metric else ""
    return scale + SPREAD
