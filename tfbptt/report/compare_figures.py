"""The figures of a comparison. An arm is its entry in compare.json, with its runs' `records`."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfbptt.core.records import Record
from tfbptt.core.stats import Limits
from tfbptt.report.figures import (
    Picture,
    Point,
    band,
    draw_rows,
    fit_scale,
    floats,
    grid_picture,
    label,
    legend,
    over_seeds,
)
from tfbptt.report.style import INK, MUTED, colour, model_of

_MOST_LAGS = 24
_Curve = tuple[Record, Sequence[float], Sequence[Point]]  # an arm, its x, and its points


def _draw_arms(figure: Figure, arms: Sequence[Record], points: Sequence[Point], name: str) -> Axes:
    axes = figure.subplots()
    draw_rows(axes, [arm["name"] for arm in arms], points, [arm["look"] for arm in arms])
    axes.set_xlabel(label(name))
    axes.locator_params(axis="x", nbins=4)
    return axes


def draw_scores(
    figure: Figure, arms: Sequence[Record], kind: str, name: str, ceiling: float | None
) -> None:
    points = [arm[kind] for arm in arms]
    axes = _draw_arms(figure, arms, points, name)
    if ceiling:
        axes.axvline(ceiling, color=MUTED, linestyle=":", linewidth=1.2, label="best possible")
    axes.margins(x=0.08)
    fit_scale(axes.xaxis, [*points, {"mean": ceiling or None}], name == "accuracy")
    legend(figure)


def _curves(
    folder: Path,
    stem: str,
    curves: Sequence[_Curve],
    name: str,
    across: Callable[[Axes], object],
    target: float | None = None,
) -> Picture:
    """A panel for each model and one for the baselines, with the other arms faint behind."""

    def panel(group: str | None, axes: Axes) -> None:
        for arm, x, points in curves:
            if model_of(arm["name"]) == group:
                style = arm["look"] | {"markersize": 5.5, "markevery": max(len(x) // 4, 1)}
                band(axes, x, points, arm["name"], shade=0.1, **style)
            else:
                means = floats(each["mean"] for each in points)
                axes.plot(x, means, color=MUTED, alpha=0.25, linewidth=0.7, zorder=1)
        if target is not None:
            axes.axhline(target, color=INK, linestyle=":", linewidth=1, label="target")
        axes.set(title=group or "baselines", ylabel=label(name, 20))
        across(axes)

    def finish(axes: Axes) -> None:
        drawn = [each for _, _, points in curves for each in points]
        fit_scale(axes.yaxis, [*drawn, {"mean": target}], name == "accuracy")

    groups = dict.fromkeys(model_of(arm["name"]) for arm, _, _ in curves)
    panels = [partial(panel, each) for each in groups]
    return grid_picture(folder, stem, panels, len(curves) + 1, True, finish, square=False)


def so_far(curve: Record, metric: str) -> list[float]:
    """A `by_horizon` as the score of all steps up to each of its own."""
    power, steps = 2 if metric == "rmse" else 1, np.array(curve["steps"])
    totals = np.cumsum(floats(curve["free"]) ** power * np.diff(steps, prepend=0))
    return list((totals / steps) ** (1 / power))


def horizon(
    folder: Path, arms: Sequence[Record], name: str, limits: Limits, pooled_as: str | None
) -> Picture:
    """With a metric for `pooled_as`, each point scores all the steps up to it."""
    curves: list[_Curve] = []
    for arm in arms:
        runs = [each["accuracy"]["by_horizon"] for each in arm["records"]]
        scores = [so_far(run, pooled_as) if pooled_as else run["free"] for run in runs]
        points = [over_seeds(each, limits) for each in zip(*scores, strict=True)]
        curves.append((arm, runs[0]["steps"], points))

    def across(axes: Axes) -> None:
        axes.set_xlabel("steps so far" if pooled_as else "steps ahead")
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5], integer=True, min_n_ticks=1))

    return _curves(folder, "horizon", curves, name, across)


def wall_time(
    folder: Path, arms: Sequence[Record], kind: str, name: str, limits: Limits, target: float | None
) -> Picture:
    """Seeds validate at the same steps, so each point is a mean of both time and score."""
    curves: list[_Curve] = []
    for arm in arms:
        steps = list(zip(*(each["curve"] for each in arm["records"]), strict=False))
        seconds = [statistics.fmean(point["train_s"] for point in step) for step in steps]
        curves.append(
            (arm, seconds, [over_seeds([point[kind] for point in step], limits) for step in steps])
        )

    def across(axes: Axes) -> None:
        axes.set(xlabel="seconds of training", xlim=(0, None))
        axes.locator_params(axis="x", nbins=4)

    return _curves(folder, "wall_time", curves, name, across, target)


def draw_span(figure: Figure, arms: Sequence[Record]) -> None:
    axes = _draw_arms(figure, arms, [{"mean": arm["span"]} for arm in arms], "span")
    axes.set_xlim(0, 1.1 * max(arm["span"] for arm in arms))


def _ink(arm: Record) -> str:
    """Its model's colour, since a pale shade would be lost on the grey of the truth."""
    return colour(model_of(arm["name"]) or "")


def draw_findings(figure: Figure, findings: Sequence[Record]) -> None:
    """An interval that runs off the axis is cut there."""
    axes = figure.subplots()
    margin = findings[0]["margin"]
    means = np.array([each["ratio"]["mean"] for each in findings])
    reach = max(means.max(), 1 / means.min(), margin) ** 1.5 * margin**2
    axes.axvspan(1 / margin, margin, color=INK, alpha=0.1, linewidth=0)
    axes.axvline(1, color=INK, linewidth=0.8)
    for row, each in enumerate(findings):
        ink = colour(each["arms"][0])
        axes.hlines(row, each["ratio"]["low"], each["ratio"]["high"], color=ink, linewidth=2)
        axes.plot(each["ratio"]["mean"], row, "o", color=ink)
    names = [" over\n".join(each["arms"]) for each in findings]
    axes.set_yticks(range(len(findings)), names)
    axes.set(xscale="log", xlim=(1 / reach, reach), ylim=(len(findings) - 0.5, -0.5))
    ticks = [
        float(f"{reach**power:.3g}" if reach < 2 else f"{reach**power:.1g}")
        for power in (-0.7, 0, 0.7)
    ]
    axes.set_xticks(ticks, [f"{each:g}" for each in ticks])
    axes.minorticks_off()
    axes.set_xlabel("ratio of validation errors")


def draw_sample(figure: Figure, arm: Record, sample: Record, symbols: bool) -> None:
    axes = figure.subplots()
    truth, free = floats(sample["truth"]), floats(sample["free"])
    steps, style = np.arange(1, len(truth) + 1), "steps-mid" if symbols else "default"
    axes.plot(steps, truth, color=INK, alpha=0.25, linewidth=4.5, drawstyle=style, label="truth")
    axes.plot(steps, free, color=_ink(arm), linewidth=1.6, drawstyle=style, label=arm["name"])
    axes.set(xlabel="steps into the test part", ylabel=label(sample["target"], 20))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=True))
    if symbols:
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    legend(figure)


def autocorrelation(residuals: np.ndarray, lags: int) -> np.ndarray:
    """At the lags 1 to `lags`. A step that is NaN adds nothing, and keeps its place in time."""
    centred = np.nan_to_num(residuals - np.nanmean(residuals))
    sums = np.correlate(centred, centred, "full")[len(centred) - 1 :]
    return sums[1 : lags + 1] / (sums[0] or 1)


def draw_residuals(figure: Figure, arm: Record, sample: Record) -> None:
    in_time, by_lag = figure.subplots(2)
    truth = floats(sample["truth"])
    known = int(np.isfinite(truth).sum())
    lags = np.arange(1, min(_MOST_LAGS, known // 4) + 1)
    for kind, ink, marker in (("free", _ink(arm), "o"), ("forced", INK, "x")):
        if kind in sample:  # a released record has the free run alone
            residuals = truth - floats(sample[kind])
            in_time.plot(np.arange(1, len(truth) + 1), residuals, color=ink, linewidth=1.1)
            style = {"color": ink, "marker": marker, "markersize": 4.5, "linewidth": 1.1}
            by_lag.plot(lags, autocorrelation(residuals, len(lags)), label=kind, **style)
    chance = 1.96 / known**0.5
    by_lag.axhspan(-chance, chance, color=MUTED, alpha=0.2, linewidth=0)
    in_time.set(title=arm["name"], xlabel="steps into the test part", ylabel="residual")
    by_lag.set(xlabel="lag, in steps", ylabel="autocorrelation", ylim=(-1.05, 1.05))
    by_lag.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=True))
    figure.align_ylabels()
    legend(figure)
