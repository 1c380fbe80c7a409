"""The figures of a comparison. Its section has a group for each arm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfbptt.core.figures import Figure, Panel, Series, counted
from tfbptt.core.records import Record
from tfbptt.core.schemas import ComparisonRecord, Finding, Interval, Pace
from tfbptt.report.ladder import COSTS, far_end, ladder
from tfbptt.report.runs import figures as of_runs
from tfbptt.report.runs.figures import axis_of, banded, panel_of
from tfbptt.report.runs.groups import Group, Section
from tfbptt.report.runs.measures import (
    FIT_TIME,
    FREE,
    MEASURES,
    SCORES,
    SPAN,
    STEP_TIME,
    VALIDATION,
    Measure,
)
from tfbptt.report.style import model_of

_MOST_LAGS, _FEWEST_RESIDUALS = 24, 8
_INTO_TEST = "steps into the test part"

Accuracies = Mapping[str, Any]  # the `accuracy` of some arms' best runs, the recommended one first


def of_arms(section: Section, record: ComparisonRecord, pace: Pace | None) -> list[Figure]:
    """The figures that show all arms."""
    steps = record["horizon"]
    reach = f"for {steps} step{'s' * (steps > 1)} from each origin" if steps else ""
    captions = {
        "forced": "One step ahead, given the true past outputs.",
        "free": f"On its own outputs, {reach or 'to the end of each test series'}.",
    }
    found = []
    for kind, caption in captions.items():
        found.append(of_runs.rows(section, MEASURES[kind], section.groups, caption))
        if ceiling := (record["ceiling"] or {}).get(kind):
            found[-1].panels[0].marks["best possible"] = ceiling
    finished = [each for each in section.groups if not each.statuses["diverged"]]
    if scored := [each for each in finished if not each.overflowed]:
        found.append(_horizon(section, scored))
    found += [*of_runs.fields(section), *of_runs.attractors(section)]
    pools = {each: each.pools.get(section.usual_pool(each), ()) for each in finished}
    curves = [of_runs.curve(section, arm, runs, "train_s") for arm, runs in pools.items()]
    if curves := [each for each in curves if each.points]:
        panel = panel_of(section, VALIDATION, axis_of(section, FIT_TIME), curves)
        panel.marks = {"target": pace["target"]} if pace and pace["target"] is not None else {}
        panel.view_x = 0, 1.05 * max(each.x[-1] for each in curves)
        text = "The validation score against the time spent in training steps. "
        text += of_runs.bands_text(finished) + of_runs.timed_on_text(section)
        found.append(_by_model("wall_time", panel, text, "Against wall time"))
    if networks := [g for g in section.groups if g.estimates["span"].point["mean"] is not None]:
        found.append(of_runs.rows(section, SPAN, networks, "Counts are exact."))
    return found


def _by_model(name: str, whole: Panel, caption: str, title: str) -> Figure:
    """A panel for each model and one for the baselines, with the other arms faint behind."""
    panels = []
    for model in dict.fromkeys(model_of(each.name) for each in whole.series):
        series = [
            each if model_of(each.name) == model else replace(each, name="", stroke="faint")
            for each in whole.series
        ]
        panels.append(replace(whole, series=series, title=model or "baselines"))
    return Figure(name, panels, caption, title, columns=min(len(panels), 2))


def _horizon(section: Section, arms: Sequence[Group]) -> Figure:
    accuracies = {arm.name: [run["accuracy"] for run in arm.finished] for arm in arms}
    panel, caption = of_runs.ahead(section, accuracies)
    for series, arm in zip(panel.series, arms, strict=True):
        series.colour = arm.colour
    caption += f" {of_runs.bands_text(arms)} Faint lines are the other panels' arms."
    return _by_model("horizon", panel, caption, "As the free run goes on")


def ladder_of(section: Section, rungs: Sequence[Any], advised: int | None, busy: bool) -> Figure:
    """From the `ladder` of compare.json. Validation stands in for a free run that has no score."""
    unrolls = [each["unroll"] for each in rungs]

    def panel(measure: Measure, points: Sequence[Interval]) -> Panel:
        series = Series(rungs[0]["model"], None, points, unrolls)
        if measure in SCORES:
            series.crosses = [k for k, e in zip(unrolls, points, strict=True) if e["mean"] is None]
        return panel_of(section, measure, "", [series])

    def stored(measure: Measure) -> list[Interval]:
        return counted(each[measure.key] and each[measure.key] / measure.divisor for each in rungs)

    error = panel(FREE, [banded(each["free"], len(each["runs"])) for each in rungs])
    if len(error.series[0].crosses) == len(rungs):
        error = replace(panel(VALIDATION, stored(VALIDATION)), title="Validation")
    costs = {key: panel(MEASURES[key], stored(MEASURES[key])) for key in COSTS}
    costs["step_ms"].y = STEP_TIME.axis + ", busy machine" * busy
    known = [each for key, each in costs.items() if any(rung[key] for rung in rungs)]
    caption = "All points are one network with the same settings. Validation chose the advised K."
    caption += " A cross marks a K that diverged or overflowed." * bool(error.series[0].crosses)
    return ladder([error, *known], far_end(is_whole=True), caption, advised)


def findings(stored: Sequence[Finding]) -> Figure | None:
    if not (asked := [each for each in stored if each["ratio"]["mean"]]):
        return None
    rows = [Series(" ÷ ".join(each["arms"]), "", [each["ratio"]]) for each in asked]
    level = 1 / asked[0]["margin"], asked[0]["margin"]
    panel = Panel("ratio of validation errors", None, rows, view_x="ratio", shaded=level)
    caption = (
        "Left of 1, the first arm is the better. An interval inside the grey band means that the "
        "two are level. If it crosses 1 and leaves the band, the data cannot tell."
    )
    return Figure("findings", [panel], caption)


def _free_run(stem: str, arm: str, sample: Record, caption: str, symbols: bool = False) -> Figure:
    steps = range(1, len(sample["truth"]) + 1)
    series = [
        Series("truth", "", counted(sample["truth"]), steps, stroke="truth"),
        Series(arm, model_of(arm), counted(sample["free"]), steps, stroke="trace"),
    ]
    return Figure(stem, [Panel(_INTO_TEST, sample["target"], series, discrete=symbols)], caption)


def predictions(arms: Accuracies, symbols: bool) -> list[Figure]:
    return [
        _free_run(f"prediction_{name}", name, each["sample"], f"The free run of {name}.", symbols)
        for name, each in arms.items()
        if each.get("sample")
    ]


def other_targets(arms: Accuracies) -> list[Figure]:
    """The first arm's free run on each target and group, where there are several."""
    arm = next(iter(arms), "")
    accuracy = arms.get(arm, {})
    samples = (
        [accuracy["sample"], *accuracy["other_samples"]] if "other_samples" in accuracy else []
    )
    names = [", ".join(filter(None, (each["target"], each.get("group")))) for each in samples]
    return [
        _free_run(f"part_{n}", arm, each, f"The free run of {arm} on {names[n]}.")
        for n, each in enumerate(samples)
    ]


def autocorrelation(residuals: np.ndarray, lags: int) -> np.ndarray:
    """At the lags 1 to `lags`. A step that is NaN adds nothing, and keeps its place in time."""
    centred = np.nan_to_num(residuals - np.nanmean(residuals))
    sums = np.correlate(centred, centred, "full")[len(centred) - 1 :]
    return sums[1 : lags + 1] / (sums[0] or 1)


def residuals(arms: Accuracies) -> list[Figure]:
    """Of the first network and of the first baseline."""
    found: dict[bool, Figure] = {}
    for arm, accuracy in arms.items():
        sample, model = accuracy.get("sample") or {"truth": []}, model_of(arm)
        truth = np.array(sample["truth"], float)
        if (known := int(np.isfinite(truth).sum())) < _FEWEST_RESIDUALS:
            continue
        steps, lags = range(1, len(truth) + 1), range(1, min(_MOST_LAGS, known // 4) + 1)
        in_time, by_lag = [], []
        for kind, stroke in (("free", "trace"), ("forced", "dashed")):
            if kind in sample:  # the first release stored the free run alone
                errors = truth - np.array(sample[kind], float)
                in_time.append(Series(kind, model, counted(errors), steps, stroke=stroke))
                echoes = counted(autocorrelation(errors, len(lags)))
                by_lag.append(Series(kind, model, echoes, lags, stroke=stroke))
        chance = -1.96 / known**0.5, 1.96 / known**0.5
        panels = [
            Panel(_INTO_TEST, "residual", in_time, arm),
            Panel("lag, in steps", "autocorrelation", by_lag, view_y=(-1.05, 1.05), shaded=chance),
        ]
        caption = f"The residuals of {arm}, and their autocorrelation."
        found.setdefault(bool(model), Figure(f"residuals_{arm}", panels, caption, columns=1))
    return list(found.values())
