"""The figures of `tfbptt scale`. A marker is a measurement or a count; a bound has none."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfbptt.core.records import Record
from tfbptt.core.stats import geometric
from tfbptt.report.figures import band, legend, log_scale
from tfbptt.report.style import INK, looks
from tfbptt.speed.scale.findings import MARGIN, least_time
from tfbptt.speed.scale.plan import ARMS

Curves = Mapping[str, Sequence[Record]]  # each arm's points along a sweep

_LOOKS = looks(ARMS)
_COUNTS: dict[str, Callable[[Record], float]] = {
    "Span": lambda point: point["span"],
    "Work, Mflop": lambda point: point["work"] / 1e6,
    "Work ÷ span": lambda point: point["work"] / point["span"],
    "Memory, MiB": lambda point: point["saved_bytes"] / 2**20,
}


def _name(arm: str, points: Sequence[Record]) -> str:
    return arm + " (Python loop)" * any(each["python_loop"] for each in points)


def _as_bound(arm: str) -> dict[str, Any]:
    """The hybrid's bound lies on the hidden-recurrent net's, and must not hide it."""
    return _LOOKS[arm] | {"marker": ""} | ({"linestyle": (0, (2, 2))} if arm == "hybrid" else {})


def _finish(axes: Axes, axis: str, curves: Curves, most_ticks: int = 7) -> None:
    values = [each[axis] for each in curves[ARMS[0]]]
    for each in (axes.xaxis, axes.yaxis):
        log_scale(each)
    ticks = values[:: -(-len(values) // most_ticks)]
    axes.set_xticks(ticks, [f"{each:,}" for each in ticks])
    axes.set_xlim(values[0] / 1.2, values[-1] * 1.2)
    axes.set_xlabel(axis)


def draw_times(figure: Figure, axis: str, curves: Curves) -> None:
    axes = figure.subplots()
    for arm, points in curves.items():
        times = [geometric(each["rounds_ms"]) for each in points]
        band(axes, [each[axis] for each in points], times, _name(arm, points), **_LOOKS[arm])
    axes.set(title="Measured: one training step", ylabel="ms")
    _finish(axes, axis, curves)
    legend(figure)


def draw_bound(figure: Figure, axis: str, curves: Curves, processors: int) -> None:
    axes = figure.subplots()
    for arm, points in curves.items():
        least = [least_time(each, processors) for each in points]
        look = _as_bound(arm)
        if len(points) == 1:  # a line needs two
            look.update(marker="_", markersize=30)
        axes.plot([each[axis] for each in points], least, label=arm, **look)
    axes.set(title=f"A bound, not measured: P = {processors:,}", ylabel="max(work ÷ P, span)")
    _finish(axes, axis, curves)
    legend(figure)


def draw_gain(figure: Figure, curves: Curves) -> None:
    """From threads, under the most that as many processors could give."""
    axes, threads = figure.subplots(), [each["threads"] for each in curves[ARMS[0]]]
    for arm, points in curves.items():
        one = np.array(points[0]["rounds_ms"])
        gains = [geometric(list(one / each["rounds_ms"])) for each in points]
        band(axes, threads, gains, _name(arm, points), **_LOOKS[arm])
    for points in curves.values():
        most = [least_time(points[0], 1) / least_time(points[0], each) for each in threads]
        axes.plot(threads, most, color=INK, linewidth=1, label="bound: min(P, work ÷ span)")
    axes.set(title="Gain from threads, and its bound", ylabel="speed over one thread's")
    _finish(axes, "threads", curves)
    _ratio_ticks(axes)
    legend(figure)


def draw_speed_ups(figure: Figure, axis: str, curves: Curves, findings: Sequence[Record]) -> None:
    axes = figure.subplots()
    axes.axhspan(1 / MARGIN, MARGIN, color=INK, alpha=0.08, linewidth=0)
    axes.axhline(1, color=INK, linewidth=1)
    for finding in findings:
        arm, entries = finding["against"], finding["speed_ups"]
        x, found = ([each[key] for each in entries] for key in (axis, "ratio"))
        band(axes, x, found, _name(arm, curves[arm]), **_LOOKS[arm])
    axes.set(title="Measured: teacher forcing's speed-up", ylabel="their time ÷ its time")
    _finish(axes, axis, curves)
    _ratio_ticks(axes)
    legend(figure)


def _ratio_ticks(axes: Axes) -> None:
    """Ratios near 1 need a closer view than `log_scale` gives, and ticks to match."""
    low, high = axes.yaxis.get_data_interval()
    low, high = min(low, 1) / 1.15, max(high, 1) * 1.15
    if high < 10 * low:
        axes.set_yticks((0.1, 0.2, 0.3, 0.5, 0.8, 1, 1.5, 2, 3, 5, 7, 10))
    axes.set_ylim(low, high)


def draw_counts(figure: Figure, axis: str, curves: Curves) -> None:
    for axes, (title, count) in zip(figure.subplots(2, 2).flat, _COUNTS.items(), strict=True):
        for arm, points in curves.items():
            x, y = [each[axis] for each in points], list(map(count, points))
            axes.plot(x, y, label=arm, markersize=4, linewidth=1.5, **_LOOKS[arm])
        axes.set_title(title)
        _finish(axes, axis, curves, most_ticks=3)
    for axes in figure.axes[:2]:
        axes.set_xlabel("")
    legend(figure)


def draw_processors(figure: Figure, points: Mapping[str, Record]) -> None:
    """The bound at one size, from one processor to more than any network can use."""
    axes, enough = figure.subplots(), [each["work"] / each["span"] for each in points.values()]
    processors = sorted([1, *enough, 10 * max(enough)])
    for arm, point in points.items():
        least = [least_time(point, each) for each in processors]
        axes.plot(processors, least, label=arm, **_as_bound(arm))
    axes.set(title="A bound, not measured", xlabel="processors P", ylabel="max(work ÷ P, span)")
    for each in (axes.xaxis, axes.yaxis):
        log_scale(each)
    legend(figure)
