"""A section's figures. First comes each measure against the swept key, or else row by row."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfbptt.core.records import RESULT, read_record
from tfbptt.report.attractors import MOST_ATTRACTORS, attractors, caption_of
from tfbptt.report.figures import LOG_RANGE, band, draw_rows, label, log_scale, picture
from tfbptt.report.runs.canvas import Canvas, Chart
from tfbptt.report.runs.groups import Group, Section, shown
from tfbptt.report.runs.measures import COUNTED, SCORED, TIMED, Measure
from tfbptt.report.runs.races import curves, pareto
from tfbptt.report.runs.swept import (
    Swept,
    arm_name,
    by_validation,
    is_task,
    levels,
    split,
    spread_out,
    swept,
)
from tfbptt.report.style import looks, nested

_MOST_ROWS = 24
_MOST_BESIDE = 4
_MOST_TICKS = 5
_INTERVALS = "Means with 95% intervals over the finished seeds."


def charts(section: Section, folder: Path, stem: str) -> Iterator[Chart]:
    """Each is drawn when it is asked for."""
    canvas = Canvas(section, folder, stem)
    if canvas.measures:
        sweep = swept(section)
        yield from _against_key(canvas, sweep) if sweep else _rows(canvas)
        yield from _attractors(canvas)
        yield from pareto(canvas)
        yield from curves(canvas)


def _attractors(canvas: Canvas) -> Iterator[Chart]:
    """Of each row's first seed, among the rows that have the first one's data."""
    section = canvas.section
    firsts = {section.name(g): g.finished[0] for g in section.groups if g.finished}
    firsts = {name: run for name, run in firsts.items() if run.values["long_run_kl"] is not None}
    alike = [item for item in firsts.items() if item[1].data == next(iter(firsts.values())).data]
    far = {
        name: read_record(run.folder / RESULT)["accuracy"]["long_run"]
        for name, run in alike[:MOST_ATTRACTORS]
    }
    if far:
        drawn = attractors(canvas.folder, f"{canvas.stem}-attractors", far, pdf=True)
        yield Chart(drawn, caption_of(far), 1 + len(far))


def _against_key(canvas: Canvas, sweep: Swept) -> Iterator[Chart]:
    """One figure of all measures. With a second key, each that it changes has small multiples."""
    values = levels(canvas.section.groups, sweep.beside) if sweep.beside else [None]
    drawn = {each: sweep.lines(each) for each in spread_out(values, _MOST_BESIDE)}
    styles = nested((name for lines in drawn.values() for name in lines), 9)

    def points(measure: Measure, level: Any) -> list[Any]:
        return [canvas.point(g, measure) for line in drawn[level].values() for g in line.values()]

    def panel(measure: Measure, level: Any, title: str, axes: Axes) -> None:
        _lines(axes, canvas, sweep, measure, drawn[level], styles)
        axes.set(title=title, xlabel=label(sweep.across, 24), ylabel=canvas.axis(measure))

    def scale(measure: Measure, among: list[Any], axes: Axes) -> None:
        every = [each for level in among for each in points(measure, level)]
        canvas.scale(axes.yaxis, measure, every)

    def alone(measure: Measure, axes: Axes) -> None:
        fullest = max(drawn, key=lambda level: len(points(measure, level)))
        panel(measure, fullest, measure.panel, axes)
        scale(measure, [fullest], axes)

    def ignores_second_key(measure: Measure) -> bool:
        found = {
            (name, x, canvas.point(group, measure)["mean"])
            for lines in drawn.values()
            for name, line in lines.items()
            for x, group in line.items()
        }
        return measure in COUNTED and len(found) == len({each[:2] for each in found})

    together = []
    for measure in canvas.measures:
        if not sweep.beside or ignores_second_key(measure):
            together.append(measure)
            continue
        titles = {each: label(f"{sweep.beside} = {shown(each)}", 22) for each in drawn}
        panels = [partial(panel, measure, *each) for each in titles.items()]
        finish = partial(scale, measure, list(drawn))
        made = canvas.grid(measure.key, panels, len(styles), True, finish, measure.panel)
        some = f", for {len(drawn)} of {len(values)} values" * (len(drawn) < len(values))
        subject = f"{measure.panel}, against {sweep.across} and by {sweep.beside}{some}."
        yield Chart(made, _caption(canvas, sweep, subject, [measure]), len(panels))
    if together:
        panels = [partial(alone, each) for each in together]
        made = canvas.grid("sweep", panels, len(styles))
        subject = f"Against {sweep.across}" + f", whatever {sweep.beside} is" * bool(sweep.beside)
        yield Chart(made, _caption(canvas, sweep, f"{subject}.", together), len(panels))


def _caption(canvas: Canvas, sweep: Swept, subject: str, measures: list[Measure]) -> str:
    text = f"{subject} {_INTERVALS}"
    if sweep.held:
        text += f" Drawn at {', '.join(f'{k}={shown(v)}' for k, v in sweep.held.items())}."
    if sweep.rest:
        text += f" The runs also differ in {', '.join(sweep.rest)}; where several share a point, "
        text += "validation chose."
    if any(each.statuses["diverged"] for each in canvas.section.groups):
        text += " A cross at the top marks a point that lacks a diverged run."
    return text + canvas.timed_on * any(each in TIMED for each in measures)


def _lines(
    axes: Axes,
    canvas: Canvas,
    sweep: Swept,
    measure: Measure,
    lines: dict[str, dict[Any, Group]],
    styles: dict[str, dict[str, Any]],
) -> None:
    ticks = levels(canvas.section.groups, sweep.across)
    for name, line in lines.items():
        style = dict(styles[name])
        if set(line) == {None}:  # a model that lacks the swept key is drawn as a flat line
            line, style["marker"] = dict.fromkeys(ticks, line[None]), None
        line = {x: group for x, group in line.items() if x is not None}
        band(axes, list(line), [canvas.point(g, measure) for g in line.values()], name, **style)
        lost = [x for x, group in line.items() if group.statuses["diverged"]]
        if lost and measure in SCORED:
            place: Any = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(lost, [1] * len(lost), "x", color=style["color"], mew=2, **place)
    if _suits_log(ticks):
        axes.update_datalim([(ticks[0], 1), (ticks[-1], 1)], updatey=False)
        log_scale(axes.xaxis)
    if len(ticks) <= _MOST_TICKS and not sweep.rest:
        axes.set_xticks(ticks, [f"{each:g}" for each in ticks])
    else:
        axes.set_xticks(spread_out([t for t in axes.get_xticks() if ticks[0] <= t <= ticks[-1]], 4))


def _suits_log(values: list[float]) -> bool:
    """Whether they lie more evenly on a log axis."""

    def widest_gap(places: Any) -> float:
        return float(max(b - a for a, b in pairwise(places)) / (places[-1] - places[0]))

    if not 0 < values[0] <= values[-1] / LOG_RANGE:
        return False
    return widest_gap(np.log(values)) <= widest_gap(values)


def _rows(canvas: Canvas) -> Iterator[Chart]:
    """A figure for each measure. If not all rows fit, each task keeps its best on validation."""
    section = canvas.section
    tasks = split(section.groups, list(filter(is_task, section.factors)))
    ranked = [by_validation(section, each) for each in tasks.values()]
    places = sorted((n, id(group)) for each in ranked for n, group in enumerate(each))
    kept = {each for _, each in places[:_MOST_ROWS]}
    groups = [each for each in section.groups if id(each) in kept and each.finished]
    some = f" Validation chose these among {len(places)} rows." * (len(places) > _MOST_ROWS)
    names = {id(each): arm_name(each, section.factors) for each in groups}
    styles = looks(names.values())

    def draw(measure: Measure, rows: list[Group], figure: Figure) -> None:
        axes, points = figure.subplots(), [canvas.point(each, measure) for each in rows]
        lost = [each.statuses["diverged"] for each in rows]
        texts = [
            names[id(g)] + f" ({n} diverged)" * (n > 0) for g, n in zip(rows, lost, strict=True)
        ]
        draw_rows(axes, texts, points, [styles[names[id(each)]] for each in rows])
        axes.set(title=measure.panel, xlabel=canvas.axis(measure))
        axes.locator_params(axis="x", nbins=3)
        axes.margins(x=0.08)
        canvas.scale(axes.xaxis, measure, points)

    for measure in canvas.measures:
        if rows := [each for each in groups if canvas.point(each, measure)["mean"] is not None]:
            name, height = f"{canvas.stem}-{measure.key}", 1.1 + 0.4 * len(rows)
            made = picture(canvas.folder, name, partial(draw, measure, rows), height, pdf=True)
            text = "Counts are exact." if measure in COUNTED else _INTERVALS
            yield Chart(made, text + some + canvas.timed_on * (measure in TIMED))
