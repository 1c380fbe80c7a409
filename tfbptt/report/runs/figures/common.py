"""How any measure is drawn, as a line or row by row, and what a caption says about it."""

from collections.abc import Iterable, Iterator, Sequence

from tfbptt.core.figures import Figure, Panel, Series, View, counted
from tfbptt.core.stats import SHARE, Interval
from tfbptt.core.timings import timed_on, was_busy
from tfbptt.report.runs.groups import Group, Section, split
from tfbptt.report.runs.measures import COUNTED, FORCED, FREE, SCORES, TIMED, VALIDATION, Measure

MOST_PANELS, MOST_COLOURS, _MOST_ROWS = 4, 8, 24  # in one figure
# Student's interval over two seeds is 13 times as wide as the gap between them, and as a band it
# would hide the lines.
_FEWEST_FOR_BAND = 3


def banded(point: Interval, seeds: int) -> Interval:
    """A point of a line. It keeps its interval only if there are enough seeds for a band."""
    return point if seeds >= _FEWEST_FOR_BAND else counted([point["mean"]])[0]


def line_of(section: Section, name: str, groups: Sequence[Group], measure: Measure) -> Series:
    """A line with a point for each group. The caller sets its `x`."""
    points = []
    for group in groups:
        estimate = section.estimates(group, measure).get(measure.key)
        points.append(banded(section.point(group, measure), estimate.n if estimate else 0))
    return Series(name, None, points, colour=groups[-1].colour)


def axis_of(section: Section, measure: Measure) -> str:
    """The label names a busy machine, since a figure goes into a paper without its caption."""
    label = (measure is FREE and section.free_metric) or measure.axis or section.scale
    busy = measure in TIMED and was_busy(section.machine or "")
    return label + ", busy machine" * busy


def panel_of(section: Section, measure: Measure, x: str | None, series: Sequence[Series]) -> Panel:
    """Shows a measure against `x`. If `x` is None, each series is a row."""
    view: View = "score" if measure in SCORES else "cost"
    axis, limits, title = axis_of(section, measure), section.limits(measure), measure.panel
    if measure in (FORCED, FREE):
        title += " score, test" if limits == SHARE else " error, test"
    if x is None:
        return Panel(axis, None, series, title, limits=limits, view_x=view)
    axis = f"validation {axis}" if measure is VALIDATION else axis
    return Panel(x, axis, series, title, limits=limits, view_y=view)


def rows(section: Section, measure: Measure, groups: Iterable[Group], caption: str) -> Figure:
    """One measure, with a row for each group."""
    series = []
    for group in groups:
        name = group.name + (f" ({n} diverged)" if (n := group.statuses["diverged"]) else "")
        name += " (overflowed)" if group.overflowed and measure is FREE else ""
        series.append(Series(name, None, [section.point(group, measure)], colour=group.colour))
    return Figure(measure.key, [panel_of(section, measure, None, series)], caption)


def best_rows(section: Section, measures: list[Measure]) -> Iterator[Figure]:
    """A figure for each measure. If not all rows fit, each task keeps its best on validation."""
    tasks = split(section.groups, section.task_keys).values()
    ranks = {group: n for each in tasks for n, group in enumerate(section.by_validation(each))}
    kept = sorted(ranks, key=ranks.__getitem__)[:_MOST_ROWS]
    chosen = f" Validation chose these among {len(ranks)} rows." * (len(ranks) > _MOST_ROWS)
    for measure in measures:
        if groups := [each for each in section.having(measure) if each in kept]:
            seeds = "Means over the seeds, with 95% intervals where there are two or more."
            text = ("Counts are exact." if measure in COUNTED else seeds) + chosen
            yield rows(section, measure, groups, text + timed_on_text(section) * (measure in TIMED))


def bands_text(groups: Iterable[Group]) -> str:
    """A caption's sentence on what the lines and their bands are."""
    seeds = max((len(each.finished) for each in groups), default=0)
    if seeds >= _FEWEST_FOR_BAND:
        return "Means over the seeds, with 95% intervals where there are three or more."
    return "Means of two seeds; the tables have the intervals." if seeds > 1 else "One seed."


def timed_on_text(section: Section) -> str:
    """A caption's sentences on the machine and the engines behind a figure's times."""
    if not section.machine:
        return ""
    engines, others = [], 0
    for group in section.groups:
        for key, runs in group.pools.items():
            if not runs[0]["time"]["step_ms"]:  # a baseline takes no steps
                continue
            if key == section.usual_pool(group):
                engines.append((group.engine_text(key[1]), section.name(group, ["forcing"])))
            else:
                others += len(runs)
    left_out = f" Left out, as they were timed under other conditions: {others} of the runs."
    pairs = dict.fromkeys(engines)
    if len(pairs) > len({name for _, name in pairs}):  # the engine depends on more than the name
        text = f"Timed on {section.machine}. The table has each row's engine."
    else:
        text = timed_on(section.machine, pairs)
    return f" {text}{left_out * bool(others)}"
