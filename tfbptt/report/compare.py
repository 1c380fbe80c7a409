"""The page of `tfbptt compare`: the page of its runs, with its findings added.

It is made from compare.json and the run folders alone. Each arm is a group of runs.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from tfbptt.core.figures import counted
from tfbptt.core.records import COMPARISON, RESULT
from tfbptt.core.schemas import ComparisonRecord
from tfbptt.core.stats import over
from tfbptt.core.stored import read_comparison, read_run
from tfbptt.core.timings import machine, machine_of, was_busy
from tfbptt.report import compare_figures as figures
from tfbptt.report import compare_tables as tables
from tfbptt.report.page import write_page
from tfbptt.report.runs.collect import as_run
from tfbptt.report.runs.groups import Estimate, Group, Section, data_name
from tfbptt.report.runs.measures import COUNTED, STEP_TIME, TRAIN_TIME, Measure
from tfbptt.report.runs.swept import colour_rows
from tfbptt.report.runs.tables import page_part
from tfbptt.report.style import model_of

_TIMES = [STEP_TIME, TRAIN_TIME]
_PACE = [Measure("score_in_time", "", "in time"), Measure("seconds_to_target", "", "to target, s")]


def write_compare_page(folder: Path) -> Path:
    record = read_comparison(folder / COMPARISON)
    arms = {entry["name"]: Arm(folder, entry, record) for entry in record["arms"]}
    file, groups = data_name(record), list[Group](arms.values())
    section = Section(file, file, record["metric"], record["unit"], ["arm"], groups)
    colour_rows(section, None)
    free_runs = (run.record["accuracy"].get("free_run") for arm in groups for run in arm.runs)
    if free_run := next(filter(None, free_runs), None):
        section.free_metric = free_run["metric"].replace("_", " ") * (section.metric == "nll")
    # The pace pools all seeds, so all networks must have trained on one machine.
    mixed = len({name for arm in arms.values() if arm.is_network for name, _ in arm.pools}) > 1
    pace = None if mixed else record["pace"]
    for name, paced in pace["arms"].items() if pace else ():
        for timing in arms[name].timings.values():
            timing |= {key: _exact(value) for key, value in paced.items()}
    # Validation chooses one arm to stand for each model, and one for the baselines.
    leaders: dict[str | None, Arm] = {}
    advice = record["recommendation"]
    for name in filter(None, [advice["arm"], *advice["ranking"]]):
        if not arms[name].statuses["diverged"]:
            leaders.setdefault(model_of(name), arms[name])
    best: dict[Group, Any] = {arm: arm.best["accuracy"] for arm in leaders.values()}
    part = page_part(section, figures.of_arms(section, record, pace), _TIMES + _PACE * bool(pace))
    rungs, advised = record["ladder"], advice["unroll"]
    return write_page(
        folder,
        "compare.html",
        parts=[part],
        record=record,
        ladder=rungs and figures.ladder_of(section, rungs, advised, _is_busy(folder, record)),
        rungs=tables.ladder_table(section, rungs, advised),
        pace=pace,
        mixed=mixed,
        findings=figures.findings(record["findings"]),
        on_field=any("field_sample" in each for each in best.values()),
        samples=figures.predictions(best, symbols=section.metric == "accuracy"),
        other_samples=figures.other_targets(best),
        residuals=[] if section.metric == "accuracy" else figures.residuals(best),
        coverage=tables.coverage_table(record),
        breakdowns=list(tables.breakdowns(list(leaders.values()))),
        settings=tables.settings_table(record),
    )


def _is_busy(folder: Path, record: ComparisonRecord) -> bool:
    """Whether the ladder's times were taken on a busy machine: in the race, or else in its runs."""
    if race := record["race"]:
        return bool(race["disturbed"])
    runs = (read_run(folder / run / RESULT) for rung in record["ladder"] for run in rung["runs"])
    return any(was_busy(machine_of(each)) for each in runs)


def _exact(value: float | None, n: int = 1) -> Estimate:
    return Estimate(n, counted([value])[0])


class Arm(Group):
    """Where compare.json has a number, the page shows that one, as the terminal does."""

    def __init__(self, folder: Path, entry: Any, comparison: ComparisonRecord) -> None:
        runs = {run: as_run(folder / run, read_run(folder / run / RESULT)) for run in entry["runs"]}
        super().__init__(list(runs.values()))
        self.name = self.config["arm"] = entry["name"]
        self.is_network, self.best = entry["kind"] == "network", runs[entry["best_run"]].record
        # An arm also diverges if a finished run's validation ran away. It then has no scores.
        self.statuses["diverged"] = entry["diverged"]
        self.statuses["finished"] = len(runs) - entry["diverged"]
        scores = {kind: entry[kind] for kind in ("forced", "free")}
        if comparison["metric"] == "nll":  # a free run has no likelihood, but a score of its own
            own = [each.record["accuracy"].get("free_run") or {} for each in self.runs]
            scores["free"] = over([each.get("value") for each in own])
        if entry["diverged"]:
            self.estimates = {}
        self.estimates |= {kind: Estimate(len(runs), point) for kind, point in scores.items()}
        self.estimates |= {
            key: _exact(entry[key]) for key in ("validation", *(m.key for m in COUNTED))
        }
        self.timings = {
            key: {each.key: _exact(_median(each, pool), len(pool)) for each in _TIMES}
            for key, pool in self.pools.items()
        }
        # After a race, its times stand in for those of the runs, which shared their machine.
        if (race := comparison["race"]) and self.is_network:
            raced = {each.key: _exact(entry[each.key], len(runs)) for each in _TIMES}
            where = machine(race["hardware"], race["disturbed"])
            self.timings = {(where, self.best["engine"] or ""): raced}


def _median(measure: Measure, runs: Sequence[Any]) -> float | None:
    values = [value for each in runs if (value := measure.read(each)) is not None]
    return median(values) if values else None
