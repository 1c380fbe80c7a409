"""A section's tables as text, the same on the terminal, on the page and in LaTeX."""

from collections.abc import Iterable, Sequence

from tfbptt.core.figures import Figure
from tfbptt.core.records import Record
from tfbptt.report.numbers import cell
from tfbptt.report.runs.collect import ORIGINS, STATUSES
from tfbptt.report.runs.groups import Estimates, Group, Section, point_of
from tfbptt.report.runs.measures import COUNTED, SCORED, TIMED, Measure
from tfbptt.report.summary import TextTable

SPREAD = (
    "Mean ± half of the 95% Student interval over the finished seeds, or its ends where it is cut "
    "to the possible values. There is no interval if there is one seed, or if all seeds agree."
)


def caption(section: Section) -> str:
    direction = "higher" if section.metric == "accuracy" else "lower"
    scale = f"Scores are {section.scale}; {direction} is better. " if section.metric else ""
    free = f"The free run's is its {section.free_metric}; higher is better. "
    origins = (
        "Rows with few origins were scored on fewer free runs, as a state that grows is. Their "
        "scores rest on other steps than the rest do, so a small gap to those means nothing. "
    )
    return (
        scale + free * bool(section.free_metric) + origins * (ORIGINS in section.factors) + SPREAD
    )


def letters(section: Section) -> dict[str, str]:
    """A, B, ... for each machine that the section has times from."""
    names = sorted({name for group in section.groups for name, _ in group.timings})
    return {name: chr(ord("A") + n % 26) * (n // 26 + 1) for n, name in enumerate(names)}


def _seeds(group: Group) -> str:
    """How many the means rest on, and what became of the rest."""
    rest = [f"{group.statuses[each]} {each}" for each in STATUSES[1:] if group.statuses[each]]
    return f"{group.statuses['finished']}" + (f" ({', '.join(rest)})" if rest else "")


def table(section: Section, measures: Iterable[Measure]) -> TextTable:
    """With times among the `measures`, a group has a row for each machine and engine."""
    every = [each for g in section.groups for each in (g.estimates, *g.timings.values())]
    known = set().union(*every)
    measures = [
        each for each in measures if each.column and (each.key in known or not each.optional)
    ]
    untimed = [each for each in measures if each in SCORED + COUNTED]
    timed = [each for each in measures if each not in untimed]

    def cells(estimates: Estimates, columns: list[Measure]) -> list[str]:
        return [cell(point_of(estimates, each), section.limits(each)) for each in columns]

    marks, rows = letters(section), []
    for group in section.groups:
        scores = [
            "overflowed" if group.overflowed and measure.key == "free" else text
            for measure, text in zip(untimed, cells(group.estimates, untimed), strict=True)
        ]
        first = [*section.levels(group), _seeds(group), *scores]
        if not (timed and group.timings):
            rows.append(first + ["–"] * (len(timed) + bool(timed)))
            continue
        for (machine, engine), timing in group.timings.items():
            n = timing["train_s"].n
            mark = f"{marks[machine]} {group.engine_text(engine)}".strip()
            rows.append(
                [*first, *cells(timing, timed), mark + f" ({n})" * (n < len(group.finished))]
            )
            first = [""] * len(first)  # a further machine continues the row above
    titles = [each.column for each in untimed + timed] + ["timed on"] * bool(timed)
    return TextTable([*section.factors, "seeds", *titles], rows, len(section.factors) + 1)


def page_part(
    section: Section, figures: Sequence[Figure], times: Sequence[Measure] = TIMED
) -> Record:
    """What templates/runs.html shows of one section. One table of all would be too wide."""
    return {
        "section": section,
        "figures": figures,
        "caption": caption(section),
        "tables": [table(section, each) for each in (SCORED, COUNTED, times)],
        "machines": letters(section),
    }
