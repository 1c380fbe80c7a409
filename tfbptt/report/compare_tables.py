"""The tables that only a comparison's page has."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from tfbptt.core.schemas import ArmRecord, ComparisonRecord
from tfbptt.core.stats import NON_NEGATIVE, bounded
from tfbptt.report.numbers import cell, number, with_interval
from tfbptt.report.runs.groups import Group, Section
from tfbptt.report.runs.measures import FREE, LADDER_COSTS
from tfbptt.report.summary import Best, TextTable

_MOST_ROWS = 30


def ladder_table(section: Section, rungs: Sequence[Any], advised: int | None) -> TextTable:
    """A row for each unroll length, with the advised one marked."""
    rows = []
    for rung in rungs:
        names = {rungs[-1]["unroll"]: ", full BPTT", 1: ", teacher forcing"}
        row = [
            f"K = {rung['unroll']:,}{names.get(rung['unroll'], '')}",
            number(rung["validation"], 4),
            with_interval(bounded(rung["ratio"], NON_NEGATIVE)),
            cell(rung["free"], section.limits(FREE)),
            *(number(cost.scaled(rung[cost.key])) for cost in LADDER_COSTS),
        ]
        rows.append([Best(each) for each in row] if rung["unroll"] == advised else row)
    scores = ["validation", "relative to teacher forcing", "test, free"]
    return TextTable(["unroll length", *scores, *(cost.column for cost in LADDER_COSTS)], rows)


def coverage_table(record: ComparisonRecord) -> tuple[str, TextTable] | None:
    """How many test values the prediction intervals hold, with the sentence that leads to it."""
    found = {arm["name"]: each for arm in record["arms"] if (each := arm["coverage"])}
    if not found:
        return None
    whole = f"{record['horizon']:,} ahead" if record["horizon"] else "the long run"
    ends = {
        name: f"{each['ahead']:,} ahead, where they end" if "ahead" in each else whole
        for name, each in found.items()
    }
    last, *others = dict.fromkeys(ends.values())
    rows = [
        [name, f"{each['first']:.0%}", f"{each['last']:.0%}" + f" ({ends[name]})" * bool(others)]
        for name, each in found.items()
    ]
    level = next(iter(found.values()))["level"]
    table = TextTable(["arm", "1 step ahead", "furthest ahead" if others else last], rows)
    return f"The share of the test values inside the {level}% intervals:", table


def settings_table(record: ComparisonRecord) -> TextTable:
    rows = [[arm["name"], _settings(arm), arm["best_run"]] for arm in record["arms"]]
    return TextTable(["arm", "settings", "best run"], rows, text_columns=3)


def _settings(arm: ArmRecord) -> str:
    return ", ".join(
        f"{key}={f'{value:g}' if isinstance(value, float) else value}"
        for key, value in arm["settings"].items()
        if value  # most options are off
    )


def breakdowns(arms: Sequence[Group]) -> Iterator[tuple[TextTable, int]]:
    """The free score of each target and of each group, with how many were left out for room."""
    for kind in ("target", "group"):
        key = f"free_by_{kind}"
        runs: Any = [[run["accuracy"].get(key) for run in arm.finished] for arm in arms]
        if not runs or not all(map(all, runs)):
            continue
        means = {
            name: [fmean(run[name] for run in seeds) for seeds in runs]
            for name, score in runs[0][0].items()
            if score is not None
        }
        names = list(means)
        if len(names) > _MOST_ROWS:
            names = sorted(names, key=lambda name: -means[name][0])[:_MOST_ROWS]
        rows = [[name, *(number(each, 4) for each in means[name])] for name in names]
        header = [kind, *(arm.name for arm in arms)]
        yield TextTable(header, rows), len(means) - len(rows)
