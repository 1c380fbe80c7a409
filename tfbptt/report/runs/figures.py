"""The figures of a section of runs. `figures_of` lists those of a sweep."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from tfbptt.core.figures import Figure, Image, Panel, Series, View, counted
from tfbptt.core.records import RESULT, Record
from tfbptt.core.schemas import Interval, RunRecord
from tfbptt.core.stats import over
from tfbptt.core.stored import read_run
from tfbptt.core.timings import timed_on, was_busy
from tfbptt.report.ladder import COSTS, far_end, ladder, on_ladder
from tfbptt.report.panels import LOG_RANGE
from tfbptt.report.runs.collect import UNROLL
from tfbptt.report.runs.groups import USED_UNROLL, Group, Section, is_task, spelt, split
from tfbptt.report.runs.measures import (
    COUNTED,
    FIT_TIME,
    FREE,
    MEASURES,
    OF_FREE_RUN,
    SCORED,
    SCORES,
    TIMED,
    VALIDATION,
    Measure,
)
from tfbptt.report.runs.swept import Swept, colour_rows, levels, spread_out, swept

_MOST_PANELS, _MOST_TICKS, _MOST_CURVES, _MOST_NAMED = 4, 5, 6, 4
_MOST_ROWS, _MOST_ATTRACTORS, _MOST_FIELDS, _MOST_COLOURS = 24, 8, 7, 8
# Student's interval over two seeds is 13 times as wide as the gap between them, and as a band it
# would hide the lines.
FEWEST_FOR_BAND = 3


def figures_of(section: Section) -> Iterator[Figure]:
    """The most telling come first: each measure against the swept key, or else row by row."""
    measures = [each for each in MEASURES.values() if each.panel and _known(section, each)]
    colour_rows(section, sweep := swept(section))
    if not measures:
        return
    if not sweep:
        yield from _best_rows(section, measures)
    elif sweep.across == USED_UNROLL:
        yield from _ladders(sweep, measures)
    else:
        yield from _against_key(sweep, measures)
    yield from fields(section)
    yield from attractors(section)
    yield from _pareto(section, sweep)
    yield from _curves(section)


def banded(point: Interval, seeds: int) -> Interval:
    """A point of a line, with its interval if there are enough seeds for a band."""
    return point if seeds >= FEWEST_FOR_BAND else counted([point["mean"]])[0]


def bands_text(groups: Iterable[Group]) -> str:
    """For a caption: what the lines and their bands are."""
    seeds = max((len(each.finished) for each in groups), default=0)
    if seeds >= FEWEST_FOR_BAND:
        return "Means over the seeds, with 95% intervals where there are three or more."
    return "Means of two seeds; the tables have the intervals." if seeds > 1 else "One seed."


def _line(section: Section, name: str, groups: Sequence[Group], measure: Measure) -> Series:
    """A point for each group. The caller gives it its `x`."""
    points = []
    for group in groups:
        estimate = section.estimates(group, measure).get(measure.key)
        points.append(banded(section.point(group, measure), estimate.n if estimate else 0))
    return Series(name, None, points, colour=groups[-1].colour)


def _known(section: Section, measure: Measure) -> list[Group]:
    return [each for each in section.groups if section.point(each, measure)["mean"] is not None]


def axis_of(section: Section, measure: Measure) -> str:
    """A busy machine is named here, since a figure goes into a paper without its caption."""
    busy = measure in TIMED and was_busy(section.machine or "")
    return section.axis(measure) + ", busy machine" * busy


def panel_of(section: Section, measure: Measure, x: str | None, series: Sequence[Series]) -> Panel:
    """Shows a measure against `x`, or without one in rows."""
    view: View = "score" if measure in SCORES else "cost"
    axis, limits = axis_of(section, measure), section.limits(measure)
    title = section.title_of(measure)
    if x is None:
        return Panel(axis, None, series, title, limits=limits, view_x=view)
    axis = f"validation {axis}" if measure is VALIDATION else axis
    return Panel(x, axis, series, title, limits=limits, view_y=view)


def timed_on_text(section: Section) -> str:
    """For a caption: the machine and the engines behind a figure's times."""
    engines, others = [], 0
    for group in section.groups:
        for key, runs in group.pools.items():
            if not runs[0]["time"]["step_ms"]:  # a baseline takes no steps
                continue
            if key == section.usual_pool(group):
                engines.append((group.engine_text(key[1]), section.name(group, ["forcing"])))
            else:
                others += len(runs)
    rest = f" Left out, as they were timed under other conditions: {others} of the runs."
    return (
        f" {timed_on(section.machine, dict.fromkeys(engines))}{rest * bool(others)}"
        if section.machine
        else ""
    )


def rows(section: Section, measure: Measure, groups: Iterable[Group], caption: str) -> Figure:
    series = []
    for group in groups:
        lost = f" ({n} diverged)" if (n := group.statuses["diverged"]) else ""
        lost += " (overflowed)" if group.overflowed and measure.key == "free" else ""
        point = section.point(group, measure)
        series.append(Series(group.name + lost, None, [point], colour=group.colour))
    return Figure(measure.key, [panel_of(section, measure, None, series)], caption)


def _best_rows(section: Section, measures: list[Measure]) -> Iterator[Figure]:
    """A figure for each measure. If not all rows fit, each task keeps its best on validation."""
    tasks = split(section.groups, list(filter(is_task, section.factors))).values()
    places = {group: n for each in tasks for n, group in enumerate(section.by_validation(each))}
    kept = sorted(places, key=places.__getitem__)[:_MOST_ROWS]
    some = f" Validation chose these among {len(places)} rows." * (len(places) > _MOST_ROWS)
    for measure in measures:
        if groups := [each for each in _known(section, measure) if each in kept]:
            seeds = "Means over the seeds, with 95% intervals where there are two or more."
            text = ("Counts are exact." if measure in COUNTED else seeds) + some
            yield rows(section, measure, groups, text + timed_on_text(section) * (measure in TIMED))


def _against_key(sweep: Swept, measures: list[Measure]) -> Iterator[Figure]:
    """One figure of all measures. With a second key, each that it changes has its own figure."""
    section, beside = sweep.section, sweep.beside
    values = levels(section.groups, beside) if beside else [None]
    drawn = {each: sweep.lines(each) for each in spread_out(values, _MOST_PANELS)}
    fullest = max(drawn, key=lambda level: sum(map(len, drawn[level].values())))
    together = {}
    for measure in measures:
        panels = {level: _sweep_panel(sweep, measure, lines) for level, lines in drawn.items()}
        if not beside or (measure in COUNTED and _agree(panels.values())):
            together[measure] = panels[fullest]
            continue
        some = f", for {len(drawn)} of {len(values)} values" * (len(drawn) < len(values))
        title = section.title_of(measure)
        subject = f"{title}, against {sweep.across} and by {beside}{some}."
        titled = [replace(each, title=f"{beside} = {spelt(at)}") for at, each in panels.items()]
        yield Figure(measure.key, titled, _caption(sweep, subject, [measure]), title)
    if together:
        subject = f"Against {sweep.across}" + f", whatever {beside} is" * bool(beside)
        yield Figure("sweep", list(together.values()), _caption(sweep, f"{subject}.", together))


def _ladders(sweep: Swept, measures: list[Measure]) -> Iterator[Figure]:
    """For each task: the ladder, the error by the steps ahead, and the measures that remain."""
    section, beside = sweep.section, sweep.beside
    error = FREE if FREE in measures else MEASURES["forced"]  # a likelihood has no free score
    shown = [each for each in (error, *map(MEASURES.__getitem__, COSTS)) if each in measures]
    rest = [each for each in measures if each not in shown]
    values = levels(section.groups, beside) if beside else [None]
    for level in spread_out(values, _MOST_PANELS):
        lines = sweep.lines(level)
        end = _far_end([group for line in lines.values() for group in line.values()])
        panels = {each: _sweep_panel(sweep, each, lines) for each in measures}
        found = [ladder([panels[each] for each in shown], end, _caption(sweep, "", shown))]
        found += _ahead_by_unroll(section, lines)
        if rest:
            others = on_ladder([panels[each] for each in rest], end)
            found.append(Figure("sweep", others, _caption(sweep, "The other measures.", rest)))
        for figure in found:
            if beside:
                figure.name += f"-{spelt(level)}"
                figure.title = f"{beside} = {spelt(level)}"
            yield figure


def _far_end(groups: Sequence[Group]) -> str:
    longest = max(each.unroll or 0 for each in groups)
    last = [each.config for each in groups if each.unroll == longest]

    def is_whole(config: Record) -> bool:
        """The default is the whole closed loop, and so is a K that reaches the window's end."""
        window = config.get("window") or config.get("data.length") or np.inf
        steps = window - (config.get("data.warmup") or 0)
        return bool(config.get(UNROLL) != longest or longest >= steps)

    rules = [(each.get("forcing"), each.get("backprop") == "truncated") for each in last]
    return far_end(any(map(is_whole, last)), ("never", False) in rules)


def _ahead_by_unroll(section: Section, lines: dict[str, dict[Any, Group]]) -> Iterator[Figure]:
    """A panel for each line of the ladder. The shorter K is, the darker its curve."""
    rungs = {
        name: {k: g for k, g in line.items() if k and g.finished and not g.overflowed}
        for name, line in lines.items()
    }
    every = spread_out(sorted({k for line in rungs.values() for k in line}), _MOST_COLOURS)
    shades = colormaps["viridis"](np.linspace(0, 0.87, len(every)))
    colours = dict(zip(every, map(to_hex, shades), strict=True))
    panels, caption = [], ""
    for name, line in rungs.items():
        if curves := {f"K = {k:,}": [*_accuracies(line[k])] for k in every if k in line}:
            panel, caption = ahead(section, curves)
            inks = (colours[k] for k in every if k in line)
            series = [
                replace(each, model="", colour=ink, marked=len(each.x) < 2, points=means)
                for each, ink in zip(panel.series, inks, strict=True)
                if (means := counted(point["mean"] for point in each.points))
            ]
            panels.append(replace(panel, series=series, title=name))
    if panels:
        yield Figure("ahead", panels, f"{caption} Each line is a mean over the seeds.")


def _accuracies(group: Group) -> Iterator[Record]:
    """Of the finished runs, the lowest seed first, with the bulky keys that `collect` left out."""
    runs = [each for each in group.runs if each.status == "finished"]
    runs.sort(key=lambda each: each.record["seed"] or 0)
    return (read_run(each.folder / RESULT)["accuracy"] for each in runs)


def so_far(curve: Record, metric: str) -> list[float]:
    """A `by_horizon` as the score of all steps up to each of its own."""
    power, steps = 2 if metric == "rmse" else 1, np.array(curve["steps"])
    totals = np.cumsum(np.array(curve["free"], float) ** power * np.diff(steps, prepend=0))
    return list((totals / steps) ** (1 / power))


def ahead(section: Section, accuracies: Mapping[str, Sequence[Any]]) -> tuple[Panel, str]:
    """The free score against the steps ahead, and its caption. Each name has its seeds' records."""
    first = next(iter(accuracies.values()))[0]
    # Where the free run starts only once, and is so long that `by_horizon` pools its steps, a
    # point's error says more about the rows that fall there than about the distance ahead.
    steps = {name: runs[0]["by_horizon"]["steps"] for name, runs in accuracies.items()}
    pooled = not first.get("horizon") and any(e[-1] > len(e) + e[0] - 1 for e in steps.values())
    series = []
    for name, runs in accuracies.items():
        curves = [each["by_horizon"] for each in runs]
        scores = [so_far(each, section.metric) if pooled else each["free"] for each in curves]
        points = [banded(over(each), len(runs)) for each in zip(*scores, strict=True)]
        series.append(Series(name, None, points, steps[name]))
    if free_run := first.get("free_run"):
        section = replace(section, free_metric=free_run["metric"].replace("_", " "))
    return panel_of(section, FREE, "steps so far" if pooled else "steps ahead", series), (
        "The free run starts once, at the start of the test part, so each point scores all the "
        "steps up to it. A line that keeps getting worse is a run that drifts."
        if pooled
        else "The free test score at each number of steps ahead."
    )


def _agree(panels: Iterable[Panel]) -> bool:
    """Whether each line has one value at each x, in whichever panel."""
    found = {
        (series.name, x, point["mean"])
        for panel in panels
        for series in panel.series
        for x, point in zip(series.x, series.points, strict=True)
    }
    return len(found) == len({each[:2] for each in found})


def _sweep_panel(sweep: Swept, measure: Measure, lines: dict[str, dict[Any, Group]]) -> Panel:
    section, series = sweep.section, []
    values = levels(section.groups, sweep.across)
    for name, line in lines.items():
        flat = set(line) == {None}  # a model that lacks the swept key is drawn as a flat line
        groups = {x: line[None if flat else x] for x in values if flat or x in line}
        lost = [x for x, each in groups.items() if each.statuses["diverged"] and measure in SCORED]
        lost += [x for x, each in groups.items() if each.overflowed and measure in OF_FREE_RUN]
        whole = _line(section, name, list(groups.values()), measure)
        series.append(replace(whole, x=list(groups), marked=not flat, crosses=lost))
    ticks = values if len(values) <= _MOST_TICKS else ()
    panel = panel_of(section, measure, sweep.across, series)
    return replace(panel, log_x=_suits_log(values), ticks=ticks)


def _suits_log(values: list[float]) -> bool:
    """Whether they lie more evenly on a log axis."""

    def widest_gap(places: Any) -> float:
        return float(max(b - a for a, b in pairwise(places)) / (places[-1] - places[0]))

    wide = 0 < values[0] <= values[-1] / LOG_RANGE
    return wide and widest_gap(np.log(values)) <= widest_gap(values)


def _caption(sweep: Swept, subject: str, measures: Iterable[Measure]) -> str:
    text = f"{subject} {bands_text(sweep.section.groups)}".strip()
    if sweep.held:
        text += f" Drawn at {', '.join(f'{k}={spelt(v)}' for k, v in sweep.held.items())}."
    if sweep.rest:
        text += f" The runs also differ in {', '.join(sweep.rest)}. Each point shows the row "
        text += "that has the best validation score there."
    if any(each.statuses["diverged"] or each.overflowed for each in sweep.section.groups):
        text += " A cross at the top marks a point where a run diverged or overflowed."
    return text + timed_on_text(sweep.section) * any(each in TIMED for each in measures)


def attractors(section: Section) -> Iterator[Figure]:
    """The long free run of each row's first seed, among the rows that have the first one's data."""
    firsts = {each.name: each.finished[0] for each in _known(section, MEASURES["long_run_kl"])}
    if not (first := next(iter(firsts.values()), None)):
        return
    true, second = (first["accuracy"]["long_run"][each] for each in ("attractor", "second_truth"))
    orbits = {"The true system": true["truth"]} | {
        name: run["accuracy"]["long_run"]["attractor"]["free"]
        for name, run in firsts.items()
        if run["data"]["checksum"] == first["data"]["checksum"]
    }
    # All panels have the truth's scale.
    across, up = ((min(e) - np.ptp(e) / 8, max(e) + np.ptp(e) / 8) for e in true["truth"])
    empty = Panel(true["axes"][0], true["axes"][1], [], view_x=across, view_y=up)
    panels = [
        replace(empty, series=[Series("", "", counted(y), x, stroke="orbit")], title=title)
        for title, (x, y) in list(orbits.items())[: 1 + _MOST_ATTRACTORS]
    ]
    caption = (
        "The last steps of a long free run, for the first seed; a dot marks its end. No model can "
        "come nearer than a second true run, which has a KL divergence of {kl:.2f} and a Hellinger "
        "distance of {hellinger:.2f}."
    )
    yield Figure("attractors", panels, caption.format(**second))


def fields(section: Section) -> Iterator[Figure]:
    """A field's truth, and beside it the free run of the networks that are best on validation."""
    scored = [g for g in _known(section, FREE) if g.is_network]
    found = {g: next(_accuracies(g)) for g in section.by_validation(scored)[:_MOST_FIELDS]}
    found = {group: each for group, each in found.items() if "field_sample" in each}
    if not (first := next(iter(found.values()), None)):
        return
    truth, size = first["field_sample"]["truth"], first["sample"]["field"]
    images = {"truth": truth} | {
        group.name: found[group]["field_sample"]["free"]
        for group in scored
        if group in found and found[group]["field_sample"]["truth"] == truth
    }
    known = [each for step in truth for each in step if each is not None]
    name, scale = first["sample"]["target"], (min(known, default=0), max(known, default=0))
    across, up = (0, size["steps"]), (0, size["points"])
    empty = Panel("steps ahead", "place, in points", [], view_x=across, view_y=up)
    panels = [replace(empty, title=t, image=Image(each, name, scale)) for t, each in images.items()]
    caption = (
        "One free run of the first seed on the first test sequence: the first channel, along the "
        "first axis of space. All panels have the truth's colour scale, and grey is no value."
    )
    if len(images) <= len(scored):
        caption += f" Of {len(scored)} rows, it shows the best on validation with this truth."
    yield Figure("field", panels, caption)


def _tasks(section: Section, groups: Iterable[Group]) -> tuple[dict[str, list[Group]], str]:
    """By their titles, with words for the caption. Their order picks them, and never a score."""
    keys = list(filter(is_task, section.factors))
    every = split(groups, keys)
    tasks = {
        ", ".join(f"{k[5:]} = {spelt(v)}" for k, v in zip(keys, values, strict=True)): every[values]
        for values in spread_out(list(every), _MOST_PANELS)
    }
    some = f" The panels are {len(tasks)} of the {len(every)} tasks, evenly spaced."
    return tasks, some * (len(tasks) < len(every))


def front(section: Section, groups: list[Group]) -> list[Group]:
    """Those that no other beats in both time and validation, the fastest first."""
    seconds = {g: section.point(g, FIT_TIME)["mean"] or 0 for g in groups}
    whole = [each for each in groups if not each.statuses["diverged"]]
    found: list[Group] = []
    for group in section.by_validation(sorted(whole, key=seconds.__getitem__)):
        if not found or seconds[group] < seconds[found[0]]:
            found.insert(0, group)
    return found


def _pareto(section: Section, sweep: Swept | None) -> Iterator[Figure]:
    known = set(_known(section, VALIDATION)) & set(_known(section, FIT_TIME))
    tasks, some = _tasks(section, filter(known.__contains__, section.groups))
    if not any(len(each) > 1 for each in tasks.values()):
        return
    keys = [key for key in section.factors if not is_task(key)]

    def kinds(groups: list[Group]) -> dict[str, list[Group]]:
        """Each row has its own colour if the legend has room, and else that of its line."""
        few = len(split(known, keys)) <= _MOST_COLOURS
        if sweep and not few:
            return sweep.members(groups)
        apart = keys if few else [key for key in keys if key in ("model", "forcing")]
        return {section.name(own[0], apart): own for own in split(groups, apart).values()}

    def series(name: str, groups: list[Group]) -> Series:
        scores, times = (_line(section, name, groups, each) for each in (VALIDATION, FIT_TIME))
        x = [each["mean"] or 0 for each in times.points]
        return replace(scores, x=x, joined=False, x_intervals=times.points)

    panels = []
    for title, groups in tasks.items():
        dots = [series(name, own) for name, own in kinds(groups).items()]
        best = replace(
            series("Pareto front", front(section, groups)), stroke="front", x_intervals=()
        )
        panel = panel_of(section, VALIDATION, axis_of(section, FIT_TIME), [*dots, best])
        panels.append(replace(panel, title=title or "Score against wall time", view_x="cost"))
    text = (
        f"The validation score against the time of the whole fit. {bands_text(known)} The ringed "
        "points form the Pareto front: no other point is both faster and better."
    )
    if len(tasks) == 1:
        names = [section.name_in_task(each) for each in front(section, *tasks.values())]
        more = f", and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        text += f" From the fastest: {'; '.join(names[:_MOST_NAMED])}{more}." * bool(names)
    yield Figure("pareto", panels, text + some + timed_on_text(section))


def curve(section: Section, group: Group, runs: Iterable[RunRecord], across: str) -> Series:
    """The validation score during training, against a key of `curve`, such as `train_s`.

    Seeds validate at the same steps, so each point is a mean of both coordinates.
    """
    kind = "forced" if section.metric == "nll" else "free"
    by_step: dict[int, list[Any]] = defaultdict(list)
    for point in (point for run in runs for point in run.get("curve", ())):
        by_step[point["step"]].append(point)
    scores = [banded(over([point[kind] for point in each]), len(each)) for each in by_step.values()]
    x = [fmean(point[across] for point in each) for each in by_step.values()]
    return Series(group.name, None, scores, x, colour=group.colour)


def _curves(section: Section) -> Iterator[Figure]:
    """Each model's best rows on validation, as far as there is room."""
    trained = (each for each in section.groups if each.finished and each.finished[0].get("curve"))
    every, some = _tasks(section, trained)
    tasks: dict[str, list[Group]] = {}
    for title, groups in every.items():
        ranked = [section.by_validation(each) for each in split(groups, ["model"]).values()]
        room = max(_MOST_CURVES // len(ranked), 1)
        tasks[title] = [group for each in ranked for group in each[:room]][:_MOST_CURVES]
    names = {group: section.name_in_task(group) for each in tasks.values() for group in each}
    # Where validation picks other rows for each task, the legend can only name the models.
    if len(set(names.values())) > _MOST_CURVES:
        tasks = {t: [own[0] for own in split(g, ["model"]).values()] for t, g in tasks.items()}
        names = {group: section.name(group, []) for each in tasks.values() for group in each}
    panels = []
    for title, groups in tasks.items():
        drawn = sorted(groups, key=section.groups.index)  # so colours are given out as elsewhere
        series = [replace(curve(section, g, g.finished, "step"), name=names[g]) for g in drawn]
        panel = panel_of(section, VALIDATION, "step", series)
        panels.append(replace(panel, title=title or "Learning curves"))
    kind = "forced" if section.metric == "nll" else "free"
    text = f"The {kind} validation score during training. {bands_text(names)}{some}"
    if len(names) < sum(map(len, every.values())):
        text += " Only each model's best rows on validation are drawn."
    if panels:
        yield Figure("curves", panels, text)
