"""Each measure against a swept number. If that is the unroll length, the figure is the ladder."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from tfbptt.core.figures import Figure, Panel, counted
from tfbptt.core.records import Record
from tfbptt.report.ladder import far_end, ladder, on_ladder
from tfbptt.report.panels import LOG_RANGE
from tfbptt.report.runs.collect import UNROLL
from tfbptt.report.runs.figures import common
from tfbptt.report.runs.figures.free_runs import ahead
from tfbptt.report.runs.groups import Group, Section, spelt
from tfbptt.report.runs.measures import (
    COUNTED,
    FORCED,
    FREE,
    LADDER_COSTS,
    OF_FREE_RUN,
    SCORED,
    TIMED,
    Measure,
)
from tfbptt.report.runs.swept import Lines, Swept, levels, spread_out

_MOST_TICKS = 5


def against_key(sweep: Swept, measures: list[Measure]) -> Iterator[Figure]:
    """All measures share one figure. But if a second key was swept, each measure that depends on
    it has a figure of its own, with a panel for each value of that key."""
    beside, values = sweep.beside, sweep.values_beside
    drawn = {each: sweep.lines(each) for each in spread_out(values, common.MOST_PANELS)}
    fullest = max(drawn, key=lambda level: sum(map(len, drawn[level].values())))
    together = {}
    for measure in measures:
        panels = {level: _panel(sweep, measure, lines) for level, lines in drawn.items()}
        if not beside or (measure in COUNTED and _agree(panels.values())):
            together[measure] = panels[fullest]
            continue
        some = f", for {len(drawn)} of {len(values)} values" * (len(drawn) < len(values))
        title = panels[fullest].title
        subject = f"{title}, against {sweep.across} and by {beside}{some}."
        titled = [replace(each, title=f"{beside} = {spelt(at)}") for at, each in panels.items()]
        yield Figure(measure.key, titled, _caption(sweep, subject, [measure]), title)
    if together:
        subject = f"Against {sweep.across}" + f", whatever {beside} is" * bool(beside)
        yield Figure("sweep", list(together.values()), _caption(sweep, f"{subject}.", together))


def ladders(sweep: Swept, measures: list[Measure]) -> Iterator[Figure]:
    """For each task: the ladder, the error by the steps ahead, and the measures that remain."""
    error = FREE if FREE in measures else FORCED  # a likelihood has no free score
    main = [each for each in (error, *LADDER_COSTS) if each in measures]
    rest = [each for each in measures if each not in main]
    for level in spread_out(sweep.values_beside, common.MOST_PANELS):
        lines = sweep.lines(level)
        end = _far_end([group for line in lines.values() for group in line.values()])
        panels = {each: _panel(sweep, each, lines) for each in measures}
        figures = [ladder([panels[each] for each in main], end, _caption(sweep, "", main))]
        figures += _ahead_by_unroll(sweep.section, lines)
        if rest:
            others = on_ladder([panels[each] for each in rest], end)
            figures.append(Figure("sweep", others, _caption(sweep, "The other measures.", rest)))
        for figure in figures:
            if sweep.beside:
                figure.name += f"-{spelt(level)}"
                figure.title = f"{sweep.beside} = {spelt(level)}"
            yield figure


def _far_end(groups: Sequence[Group]) -> str:
    longest = max(each.unroll or 0 for each in groups)
    last = [each.config for each in groups if each.unroll == longest]

    def is_whole(config: Record) -> bool:
        """The default is the whole closed loop, and so is a K that reaches the window's end."""
        window = config.get("window") or config.get("data.length") or np.inf
        steps = window - (config.get("data.warmup") or 0)
        return bool(config.get(UNROLL) != longest or longest >= steps)

    is_bptt = any(e.get("forcing") == "never" and e.get("backprop") != "truncated" for e in last)
    return far_end(any(map(is_whole, last)), is_bptt)


def _ahead_by_unroll(section: Section, lines: Lines) -> Iterator[Figure]:
    """A panel for each line of the ladder. The shorter K is, the darker its curve."""
    rungs = {
        name: {k: g for k, g in line.items() if k and g.finished and not g.overflowed}
        for name, line in lines.items()
    }
    unrolls = spread_out(sorted({k for line in rungs.values() for k in line}), common.MOST_COLOURS)
    shades = colormaps["viridis"](np.linspace(0, 0.87, len(unrolls)))
    colours = {f"K = {k:,}": to_hex(shade) for k, shade in zip(unrolls, shades, strict=True)}
    panels, caption = [], ""
    for name, line in rungs.items():
        if groups := {f"K = {k:,}": line[k] for k in unrolls if k in line}:
            panel, caption = ahead(section, groups)
            for curve in panel.series:
                curve.model, curve.colour, curve.marked = "", colours[curve.name], len(curve.x) < 2
                curve.points = counted(point["mean"] for point in curve.points)  # without bands
            panels.append(replace(panel, title=name))
    if panels:
        yield Figure("ahead", panels, f"{caption} Each line is a mean over the seeds.")


def _agree(panels: Iterable[Panel]) -> bool:
    """Whether all the panels give each line the same value at each x."""
    points = {
        (series.name, x, point["mean"])
        for panel in panels
        for series in panel.series
        for x, point in zip(series.x, series.points, strict=True)
    }
    return len(points) == len({each[:2] for each in points})


def _panel(sweep: Swept, measure: Measure, lines: Lines) -> Panel:
    section, series = sweep.section, []
    values = levels(section.groups, sweep.across)
    for name, line in lines.items():
        flat = set(line) == {None}  # a model that lacks the swept key is drawn as a flat line
        groups = {x: line[None if flat else x] for x in values if flat or x in line}
        lost = [x for x, each in groups.items() if each.statuses["diverged"] and measure in SCORED]
        lost += [x for x, each in groups.items() if each.overflowed and measure in OF_FREE_RUN]
        points = common.line_of(section, name, list(groups.values()), measure)
        series.append(replace(points, x=list(groups), marked=not flat, crosses=lost))
    ticks = values if len(values) <= _MOST_TICKS else ()
    panel = common.panel_of(section, measure, sweep.across, series)
    return replace(panel, log_x=_suits_log(values), ticks=ticks)


def _suits_log(values: list[float]) -> bool:
    """Whether the values reach far apart, and lie more evenly on a log axis than a linear one."""

    def widest_gap(places: Any) -> float:
        return float(max(b - a for a, b in pairwise(places)) / (places[-1] - places[0]))

    wide = 0 < values[0] <= values[-1] / LOG_RANGE
    return wide and widest_gap(np.log(values)) <= widest_gap(values)


def _caption(sweep: Swept, subject: str, measures: Iterable[Measure]) -> str:
    text = f"{subject} {common.bands_text(sweep.section.groups)}".strip()
    if sweep.held:
        text += f" Drawn at {', '.join(f'{k}={spelt(v)}' for k, v in sweep.held.items())}."
    if sweep.rest:
        text += f" The runs also differ in {', '.join(sweep.rest)}. Each point shows the row "
        text += "that has the best validation score there."
    if any(each.statuses["diverged"] or each.overflowed for each in sweep.section.groups):
        text += " A cross at the top marks a point where a run diverged or overflowed."
    return text + common.timed_on_text(sweep.section) * any(each in TIMED for each in measures)
