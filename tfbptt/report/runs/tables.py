"""A section's tables as text, the same on the terminal, on the page and in LaTeX."""

from collections.abc import Iterable, Sequence

from tfbptt.core.figures import Figure
from tfbptt.core.records import Record
from tfbptt.report.numbers import cell
from tfbptt.report.runs.answers import best_cells, time_measure
from tfbptt.report.runs.collect import ORIGINS, STATUSES
from tfbptt.report.runs.groups import Estimates, Group, Section, point_of, short_key
from tfbptt.report.runs.measures import COUNTED, SCORED, SCORES, SPAN, STEP_TIME, TIMED, Measure
from tfbptt.report.summary import Best, Coloured, TextTable

_RULES = {
    "never": "trains on the model's own outputs",
    "detached": "trains on its own outputs, with no gradient through them",
    "scheduled": "moves from the true outputs to its own during training",
    "blend": "trains on a mix of the true outputs and its own",
    "sparse": "trains on its own outputs, with a true one now and then",
}


def glossary(section: Section) -> str:
    """What a newcomer needs to read the answers and the first figure."""
    used = {each.config.get("forcing") for each in section.groups if "forcing" in section.factors}
    rules = "; ".join(f"+{rule} {meaning}" for rule, meaning in _RULES.items() if rule in used)
    return (
        "The span is the longest chain of operations that must wait for each other. A free score "
        "is that of the model on its own outputs, and a forced score is one step ahead, given the "
        "true ones." + f" In a name, {rules}." * bool(rules)
    )


def spread_text(cells: TextTable) -> str:
    """Says what the table's intervals are."""
    clipped = any(" to " in each for row in cells.rows for each in row[cells.text_columns :])
    return "A cell is the mean over the finished seeds, ± half of its 95% interval." + (
        " Where ± would reach an impossible value, the interval is given by its ends." * clipped
    )


def caption(section: Section, cells: TextTable) -> str:
    direction = "higher" if section.metric == "accuracy" else "lower"
    text = f"Scores are {section.scale}; {direction} is better. " if section.metric else ""
    if section.free_metric:
        text += f"The free score is the {section.free_metric}; higher is better. "
    if ORIGINS in section.factors:
        text += (
            "A network whose state grows is scored on fewer free runs, and its row says "
            "origins=few. It is then scored on other steps than the rest, so a small gap to them "
            "means nothing. "
        )
    if section.adapted:
        text += "Each forcing rule has its own forced_first, which report.csv gives. "
    return text + spread_text(cells)


def main_measures(section: Section) -> list[Measure]:
    """The measures of the first table: accuracy, span and time."""
    return list(dict.fromkeys([*SCORES, SPAN, STEP_TIME, time_measure(section)]))


def _letters(section: Section) -> dict[str, str]:
    """A, B, ... for each machine that the section has times from. A lone one needs no letter."""
    names = sorted({name for group in section.groups for name, _ in group.timings})
    letters = (chr(ord("A") + n % 26) * (n // 26 + 1) for n in range(len(names)))
    return dict(zip(names, letters if len(names) > 1 else [""] * len(names), strict=True))


def _engines(section: Section) -> set[str]:
    return {g.engine_text(engine) for g in section.groups for _, engine in g.timings if engine}


def machine_lines(section: Section) -> list[str]:
    """Where the table's times were taken. An engine that all rows share is named here alone."""
    engines = _engines(section)
    shared = f"; engine: {next(iter(engines))}" if len(engines) == 1 else ""
    return [f"{e or 'Timed on'}: {machine}{shared}." for machine, e in _letters(section).items()]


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

    letters, best, rows = _letters(section), best_cells(section), []
    engines_differ = len(_engines(section)) > 1
    for group in section.groups:
        head, *keys = [group.name] * bool(section.labels) + section.levels(group)
        scores = cells(group, group.estimates, untimed, True)
        first = [Coloured(head, group.colour), *keys, _seeds(group), *scores]
        if not (timed and group.timings):
            rows.append(first + ["–"] * (len(timed) + bool(timed)))
            continue
        for pool, timing in group.timings.items():
            (machine, engine), n = pool, timing["train_s"].n
            mark = f"{letters[machine]} {group.engine_text(engine) * engines_differ}".strip()
            times = cells(group, timing, timed, pool == section.usual_pool(group))
            seeds = f" ({n} seed{'s' * (n > 1)})" * (n < len(group.finished))
            rows.append([*first, *times, (mark + seeds).strip()])
            first = [""] * len(first)  # a further machine continues the row above
    names = ["name"] * bool(section.labels) + [*map(short_key, section.swept_keys), "seeds"]
    titles = [each.column for each in untimed + timed]
    if timed and any(row[-1] not in ("", "–") for row in rows):
        titles.append("engine" if engines_differ and len(letters) == 1 else "timed on")
    elif timed:  # all rows were timed alike
        rows = [row[:-1] for row in rows]
    return TextTable([*names, *titles], rows, len(names))


def page_part(
    section: Section, figures: Sequence[Figure], times: Sequence[Measure] = TIMED
) -> Record:
    """What templates/runs.html shows of one section. One table would be too wide for it all."""
    first = table(section, main := main_measures(section))
    scores = [m for m in SCORED[len(SCORES) :] if any(m.key in g.estimates for g in section.groups)]
    return {
        "section": section,
        "figures": figures,
        "glossary": glossary(section),
        "caption": caption(section, first),
        "main": first,
        "scores": table(section, scores) if scores else None,
        "costs": table(section, [each for each in (*COUNTED, *times) if each not in main]),
        "machines": machine_lines(section),
        "engines": " ".join(_engines(section)),
    }
