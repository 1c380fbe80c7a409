"""A section's tables as text, the same on the terminal, on the page and in LaTeX."""

from collections.abc import Iterable, Sequence

from tfbptt.core.figures import Figure
from tfbptt.core.records import Record
from tfbptt.report.numbers import cell
from tfbptt.report.runs.answers import best_cells, time_measure
from tfbptt.report.runs.collect import ORIGINS, STATUSES
from tfbptt.report.runs.groups import Estimates, Group, Section, point_of
from tfbptt.report.runs.measures import COUNTED, SCORED, SCORES, SPAN, STEP_TIME, TIMED, Measure
from tfbptt.report.summary import Best, Coloured, TextTable

SPREAD = (
    "A cell is the mean over the finished seeds, ± half of its 95% interval. An interval that "
    "would reach an impossible value is cut there, and is written with its two ends."
)


def caption(section: Section) -> str:
    direction = "higher" if section.metric == "accuracy" else "lower"
    scale = f"Scores are {section.scale}; {direction} is better. " if section.metric else ""
    free = f"The free score is the {section.free_metric}; higher is better. "
    origins = (
        "A network whose state grows is scored on fewer free runs, and its row says origins=few. "
        "It is then scored on other steps than the rest, so a small gap to them means nothing. "
    )
    return (
        scale + free * bool(section.free_metric) + origins * (ORIGINS in section.factors) + SPREAD
    )


def main_measures(section: Section) -> list[Measure]:
    """The measures of the first table: accuracy, span and time."""
    return list(dict.fromkeys([*SCORES, SPAN, STEP_TIME, time_measure(section)]))


def letters(section: Section) -> dict[str, str]:
    """A, B, ... for each machine that the section has times from."""
    names = sorted({name for group in section.groups for name, _ in group.timings})
    return {name: chr(ord("A") + n % 26) * (n // 26 + 1) for n, name in enumerate(names)}


def _seeds(group: Group) -> str:
    """How many seeds the means rest on, and what became of the others."""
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

    def cells(
        group: Group, estimates: Estimates, columns: list[Measure], ranked: bool
    ) -> list[str]:
        texts = {m.key: cell(point_of(estimates, m), section.limits(m)) for m in columns}
        if group.overflowed and "free" in texts:
            texts["free"] = "overflowed"
        return [Best(e) if ranked and (group, key) in best else e for key, e in texts.items()]

    marks, best, rows = letters(section), best_cells(section), []
    for group in section.groups:
        head, *keys = [group.name] * bool(section.labels) + section.levels(group)
        scores = cells(group, group.estimates, untimed, True)
        first = [Coloured(head, group.colour), *keys, _seeds(group), *scores]
        if not (timed and group.timings):
            rows.append(first + ["–"] * (len(timed) + bool(timed)))
            continue
        for pool, timing in group.timings.items():
            (machine, engine), n = pool, timing["train_s"].n
            mark = f"{marks[machine]} {group.engine_text(engine)}".strip()
            times = cells(group, timing, timed, pool == section.usual_pool(group))
            rows.append([*first, *times, mark + f" ({n})" * (n < len(group.finished))])
            first = [""] * len(first)  # a further machine continues the row above
    names = ["name"] * bool(section.labels) + [*section.factors, "seeds"]
    titles = [each.column for each in untimed + timed] + ["timed on"] * bool(timed)
    return TextTable([*names, *titles], rows, len(names))


def page_part(
    section: Section, figures: Sequence[Figure], times: Sequence[Measure] = TIMED
) -> Record:
    """What templates/runs.html shows of one section. One table would be too wide for it all."""
    main = main_measures(section)
    scores = [m for m in SCORED[len(SCORES) :] if any(m.key in g.estimates for g in section.groups)]
    return {
        "section": section,
        "figures": figures,
        "caption": caption(section),
        "main": table(section, main),
        "scores": table(section, scores) if scores else None,
        "costs": table(section, [each for each in (*COUNTED, *times) if each not in main]),
        "machines": letters(section),
    }
