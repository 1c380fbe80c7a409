"""The figures of a comparison. Its section has a group for each arm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfbptt.core.figures import Figure, Panel, Series, counted
from tfbptt.core.records import Record
from tfbptt.core.schemas import ComparisonRecord, Finding, Pace
from tfbptt.report.ladder import cost_panel, far_end, ladder
from tfbptt.report.runs.figures import common, free_runs, training
from tfbptt.report.runs.groups import Group, Section
from tfbptt.report.runs.measures import FORCED, FREE, LADDER_COSTS, SPAN, TRAIN_TIME, VALIDATION
from tfbptt.report.style import model_of

_MOST_LAGS, _FEWEST_RESIDUALS = 24, 8
_INTO_TEST = "steps into the test part"

Accuracies = Mapping[
    Group, Any
]  # the `accuracy` of some arms' best runs, the recommended one first


def of_arms(section: Section, record: ComparisonRecord, pace: Pace | None) -> list[Figure]:
    """The figures that show all arms."""
    steps = record["horizon"]
    reach = f"for {steps} step{'s' * (steps > 1)} from each origin" if steps else ""
    captions = {
        FORCED: "One step ahead, given the true past outputs.",
        FREE: f"On its own outputs, {reach or 'to the end of each test series'}.",
    }
    figures = []
    for measure, caption in captions.items():
        figures.append(common.rows(section, measure, section.groups, caption))
        if ceiling := (record["ceiling"] or {}).get(measure.key):
            figures[-1].panels[0].marks["best possible"] = ceiling
    finished = [each for each in section.groups if not each.statuses["diverged"]]
    if scored := {each.name: each for each in finished if not each.overflowed}:
        panel, text = free_runs.ahead(section, scored)
        text += f" {common.bands_text(scored.values())} Faint lines are the other panels' arms."
        figures.append(_by_model("horizon", panel, text, "As the free run goes on"))
    figures += [*free_runs.fields(section), *free_runs.attractors(section)]
    pools = {each: each.pools.get(section.usual_pool(each), ()) for each in finished}
    curves = [training.curve(section, arm, runs, "train_s") for arm, runs in pools.items()]
    if curves := [each for each in curves if each.points]:
        panel = common.panel_of(section, VALIDATION, common.axis_of(section, TRAIN_TIME), curves)
        panel.marks = {"target": pace["target"]} if pace and pace["target"] is not None else {}
        panel.view_x = 0, 1.05 * max(each.x[-1] for each in curves)
        text = "The validation score against the time spent in training steps. "
        text += common.bands_text(finished) + common.timed_on_text(section)
        figures.append(_by_model("wall_time", panel, text, "Against wall time"))
    if networks := section.having(SPAN):
        figures.append(common.rows(section, SPAN, networks, "Counts are exact."))
    return figures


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


def ladder_of(section: Section, rungs: Sequence[Any], advised: int | None, busy: bool) -> Figure:
    """Draws the `ladder` of compare.json, with the validation score beside the test score."""
    model, unrolls = rungs[0]["model"], [each["unroll"] for each in rungs]
    lost = [each["unroll"] for each in rungs if each["validation"] is None]
    validation = counted(each["validation"] for each in rungs)
    lines = [Series("validation", "", validation, unrolls, stroke="dashed", crosses=lost)]
    tested = [common.banded(each["free"], len(each["runs"])) for each in rungs]
    if any(each["mean"] is not None for each in tested):
        lost = [k for k, each in zip(unrolls, tested, strict=True) if each["mean"] is None]
        lines = [Series(model, None, tested, unrolls, crosses=lost), replace(lines[0], crosses=())]
    title = f"Free {'score' if section.metric == 'accuracy' else 'error'}"
    panels = [replace(common.panel_of(section, FREE, "", lines), title=title)]
    for cost in LADDER_COSTS:
        if any(values := [cost.scaled(each[cost.key]) for each in rungs]):
            panels.append(cost_panel(cost, [Series(model, None, counted(values), unrolls)], busy))
    caption = (
        "In the first panel, the dashed line is the validation score, which alone chose K. "
        + "The solid line is the test score. " * (len(lines) > 1)
        + "The span is the longest chain of operations that must wait for each other."
    )
    caption += " A cross marks a K that diverged or overflowed." * bool(lost)
    return ladder(panels, far_end(is_whole=True), caption, advised)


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


def _free_run(stem: str, arm: Group, sample: Record, caption: str, symbols: bool = False) -> Figure:
    steps = range(1, len(sample["truth"]) + 1)
    series = [
        Series("truth", "", counted(sample["truth"]), steps, stroke="truth"),
        Series(arm.name, "", counted(sample["free"]), steps, colour=arm.colour, stroke="trace"),
    ]
    return Figure(stem, [Panel(_INTO_TEST, sample["target"], series, discrete=symbols)], caption)


def predictions(arms: Accuracies, symbols: bool) -> list[Figure]:
    return [
        _free_run(f"prediction_{arm.name}", arm, sample, f"The free run of {arm.name}.", symbols)
        for arm, accuracy in arms.items()
        if (sample := accuracy.get("sample"))
    ]


def other_targets(arms: Accuracies) -> list[Figure]:
    """The recommended arm's free run on each target and group, where there are several."""
    arm = next(iter(arms), None)
    if not arm or "other_samples" not in arms[arm]:
        return []
    samples = [arms[arm]["sample"], *arms[arm]["other_samples"]]
    names = [", ".join(filter(None, (each["target"], each.get("group")))) for each in samples]
    return [
        _free_run(f"part_{n}", arm, each, f"The free run of {arm.name} on {names[n]}.")
        for n, each in enumerate(samples)
    ]


def autocorrelation(residuals: np.ndarray, lags: int) -> np.ndarray:
    """For the lags 1 to `lags`. A step that is NaN adds nothing, but keeps its place in time."""
    centred = np.nan_to_num(residuals - np.nanmean(residuals))
    sums = np.correlate(centred, centred, "full")[len(centred) - 1 :]
    return sums[1 : lags + 1] / (sums[0] or 1)


def residuals(arms: Accuracies) -> list[Figure]:
    """One figure for the best network, and one for the best baseline."""
    found: dict[bool, Figure] = {}
    for arm, accuracy in arms.items():
        sample = accuracy.get("sample") or {"truth": []}
        truth = np.array(sample["truth"], float)
        if (known := int(np.isfinite(truth).sum())) < _FEWEST_RESIDUALS:
            continue
        steps, lags = range(1, len(truth) + 1), range(1, min(_MOST_LAGS, known // 4) + 1)
        in_time, by_lag = [], []
        for kind, stroke in (("free", "trace"), ("forced", "dashed")):
            if kind in sample:  # the first release stored the free run alone
                errors = truth - np.array(sample[kind], float)
                line = Series(kind, "", counted(errors), steps, colour=arm.colour, stroke=stroke)
                correlations = counted(autocorrelation(errors, len(lags)))
                in_time.append(line)
                by_lag.append(replace(line, points=correlations, x=lags))
        chance = -1.96 / known**0.5, 1.96 / known**0.5
        panels = [
            Panel(_INTO_TEST, "residual", in_time, arm.name),
            Panel("lag, in steps", "autocorrelation", by_lag, view_y=(-1.05, 1.05), shaded=chance),
        ]
        caption = f"The residuals of {arm.name}, and their autocorrelation."
        figure = Figure(f"residuals_{arm.name}", panels, caption, columns=1)
        found.setdefault(arm.is_network, figure)
    return list(found.values())
