"""The figures of a section of runs. `figures_of` lists those of a sweep."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from tfbptt.core.figures import Figure, Image, Panel, Series, View, counted
from tfbptt.core.records import RESULT
from tfbptt.core.schemas import RunRecord
from tfbptt.core.stats import over
from tfbptt.core.stored import read_run
from tfbptt.core.timings import timed_on, was_busy
from tfbptt.report.panels import LOG_RANGE
from tfbptt.report.runs.groups import Group, Section, spelt, split
from tfbptt.report.runs.measures import (
    COUNTED,
    MEASURES,
    OF_FREE_RUN,
    SCORED,
    SCORES,
    TIMED,
    Measure,
)
from tfbptt.report.runs.swept import Swept, is_task, levels, spread_out, swept

_MOST_PANELS, _MOST_TICKS, _MOST_CURVES, _MOST_NAMED = 4, 5, 6, 4
_MOST_ROWS, _MOST_ATTRACTORS, _MOST_FIELDS = 24, 8, 7
_INTERVALS = "Means with 95% intervals over the finished seeds."
VALIDATION, FIT_TIME = MEASURES["validation"], MEASURES["train_s"]


def figures_of(section: Section) -> Iterator[Figure]:
    """The most telling come first: each measure against the swept key, or else row by row."""
    measures = [each for each in MEASURES.values() if each.panel and _known(section, each)]
    if not measures:
        return
    if sweep := swept(section):
        yield from _against_key(sweep, measures)
    else:
        yield from _best_rows(section, measures)
    yield from fields(section)
    yield from attractors(section)
    yield from _pareto(section)
    yield from _curves(section)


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
    if x is None:
        return Panel(axis, None, series, measure.panel, limits=limits, view_x=view)
    axis = f"validation {axis}" if measure is VALIDATION else axis
    return Panel(x, axis, series, measure.panel, limits=limits, view_y=view)


def timed_on_text(section: Section) -> str:
    """For a caption: the machine and the engines behind a figure's times."""
    engines, others = [], 0
    for group in section.groups:
        for key, runs in group.pools.items():
            if not runs[0]["time"]["step_ms"]:  # a baseline takes no steps
                continue
            if key == section.usual_pool(group):
                engines.append((group.engine_text(key[1]), group.named(["forcing"])))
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
        series.append(Series(group.name + lost, None, [section.point(group, measure)]))
    return Figure(measure.key, [panel_of(section, measure, None, series)], caption)


def _best_rows(section: Section, measures: list[Measure]) -> Iterator[Figure]:
    """A figure for each measure. If not all rows fit, each task keeps its best on validation."""
    tasks = split(section.groups, list(filter(is_task, section.factors))).values()
    places = {group: n for each in tasks for n, group in enumerate(section.by_validation(each))}
    kept = sorted(places, key=places.__getitem__)[:_MOST_ROWS]
    some = f" Validation chose these among {len(places)} rows." * (len(places) > _MOST_ROWS)
    for measure in measures:
        if groups := [each for each in _known(section, measure) if each in kept]:
            text = ("Counts are exact." if measure in COUNTED else _INTERVALS) + some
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
        subject = f"{measure.panel}, against {sweep.across} and by {beside}{some}."
        titled = [replace(each, title=f"{beside} = {spelt(at)}") for at, each in panels.items()]
        yield Figure(measure.key, titled, _caption(sweep, subject, [measure]), measure.panel)
    if together:
        subject = f"Against {sweep.across}" + f", whatever {beside} is" * bool(beside)
        yield Figure("sweep", list(together.values()), _caption(sweep, f"{subject}.", together))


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
        points = [section.point(each, measure) for each in groups.values()]
        lost = [x for x, each in groups.items() if each.statuses["diverged"] and measure in SCORED]
        lost += [x for x, each in groups.items() if each.overflowed and measure in OF_FREE_RUN]
        series.append(Series(name, None, points, list(groups), marked=not flat, crosses=lost))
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
    text = f"{subject} {_INTERVALS}"
    if sweep.held:
        text += f" Drawn at {', '.join(f'{k}={spelt(v)}' for k, v in sweep.held.items())}."
    if sweep.rest:
        text += f" The runs also differ in {', '.join(sweep.rest)}; where several share a point, "
        text += "the one that is best on validation is drawn."
    if any(each.statuses["diverged"] or each.overflowed for each in sweep.section.groups):
        text += " A cross at the top marks a point that lacks a diverged run, or that overflowed."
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
    scored = [g for g in _known(section, MEASURES["free"]) if "kind" not in g.finished[0]]
    found = {}
    for group in section.by_validation(scored)[:_MOST_FIELDS]:
        finished = (each for each in group.runs if each.status == "finished")
        run = min(finished, key=lambda each: each.record["seed"] or 0)
        found[group] = read_run(run.folder / RESULT)["accuracy"]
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


def _name_in_task(section: Section, group: Group) -> str:
    return group.named(key for key in section.factors if not is_task(key))


def front(section: Section, groups: list[Group]) -> list[Group]:
    """Those that no other beats in both time and validation, the fastest first."""
    seconds = {g: section.point(g, FIT_TIME)["mean"] or 0 for g in groups}
    whole = [each for each in groups if not each.statuses["diverged"]]
    found: list[Group] = []
    for group in section.by_validation(sorted(whole, key=seconds.__getitem__)):
        if not found or seconds[group] < seconds[found[0]]:
            found.insert(0, group)
    return found


def _pareto(section: Section) -> Iterator[Figure]:
    known = set(_known(section, VALIDATION)) & set(_known(section, FIT_TIME))
    tasks, some = _tasks(section, filter(known.__contains__, section.groups))
    if not any(len(each) > 1 for each in tasks.values()):
        return
    arms = [key for key in section.factors if key in ("model", "forcing")]

    def series(name: str, groups: list[Group]) -> Series:
        scores, times = (
            [section.point(g, each) for g in groups] for each in (VALIDATION, FIT_TIME)
        )
        x = [each["mean"] or 0 for each in times]
        return Series(name, None, scores, x, joined=False, x_intervals=times)

    panels = []
    for title, groups in tasks.items():
        dots = [series(own[0].named(arms), own) for own in split(groups, arms).values()]
        best = replace(
            series("Pareto front", front(section, groups)), stroke="front", x_intervals=()
        )
        panel = panel_of(section, VALIDATION, axis_of(section, FIT_TIME), [*dots, best])
        panels.append(replace(panel, title=title or "Score against wall time", view_x="cost"))
    text = (
        "Validation against the time of the whole fit, with 95% intervals. The ringed means form "
        "the Pareto front: no other is both faster and better."
    )
    if len(tasks) == 1:
        names = [_name_in_task(section, each) for each in front(section, *tasks.values())]
        more = f", and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        text += f" From the fastest: {'; '.join(names[:_MOST_NAMED])}{more}." * bool(names)
    yield Figure("pareto", panels, text + some + timed_on_text(section))


def curve(section: Section, name: str, runs: Iterable[RunRecord], across: str) -> Series:
    """The validation score during training, against a key of `curve`, such as `train_s`.

    Seeds validate at the same steps, so each point is a mean of both coordinates.
    """
    kind = "forced" if section.metric == "nll" else "free"
    by_step: dict[int, list[Any]] = defaultdict(list)
    for point in (point for run in runs for point in run.get("curve", ())):
        by_step[point["step"]].append(point)
    scores = [over([point[kind] for point in each]) for each in by_step.values()]
    return Series(name, None, scores, [fmean(p[across] for p in each) for each in by_step.values()])


def _curves(section: Section) -> Iterator[Figure]:
    """Each model's best rows on validation, as far as there is room."""
    trained = (each for each in section.groups if each.finished and each.finished[0].get("curve"))
    every, some = _tasks(section, trained)
    tasks: dict[str, list[Group]] = {}
    for title, groups in every.items():
        ranked = [section.by_validation(each) for each in split(groups, ["model"]).values()]
        room = max(_MOST_CURVES // len(ranked), 1)
        tasks[title] = [group for each in ranked for group in each[:room]][:_MOST_CURVES]
    names = {group: _name_in_task(section, group) for each in tasks.values() for group in each}
    # Where validation picks other rows for each task, the legend can only name the models.
    if len(set(names.values())) > _MOST_CURVES:
        tasks = {t: [own[0] for own in split(g, ["model"]).values()] for t, g in tasks.items()}
        names = {group: group.config["model"] for each in tasks.values() for group in each}
    panels = []
    for title, groups in tasks.items():
        series = [curve(section, names[each], each.finished, "step") for each in groups]
        panel = panel_of(section, VALIDATION, "step", series)
        panels.append(replace(panel, title=title or "Learning curves"))
    kind = "forced" if section.metric == "nll" else "free"
    text = f"The {kind} validation score during training, with 95% intervals.{some}"
    if len(names) < sum(map(len, every.values())):
        text += " Of each model, the rows that are best on validation are drawn."
    if panels:
        yield Figure("curves", panels, text)
