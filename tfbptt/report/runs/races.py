"""The figures in which models race on one task: score against wall time, and learning curves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tfbptt.core.stats import limits_of
from tfbptt.report.figures import Point, band, floats, label, over_seeds
from tfbptt.report.runs.canvas import Canvas, Chart
from tfbptt.report.runs.groups import Group, Section, shown
from tfbptt.report.runs.measures import MEASURES, Measure
from tfbptt.report.runs.swept import arm_name, by_validation, is_task, split, spread_out
from tfbptt.report.style import INK, look, nested

_MOST_TASKS = 4
_MOST_CURVES = 6
_MOST_NAMED = 4
_SCORE, _TIME = MEASURES["validation"], MEASURES["train_s"]


def _tasks(section: Section, groups: Iterable[Group]) -> tuple[dict[str, list[Group]], str]:
    """By their titles, with words for the caption. Their order picks them, and never a score."""
    keys = list(filter(is_task, section.factors))
    every = split(groups, keys)
    tasks = {
        ", ".join(f"{k[5:]} = {shown(v)}" for k, v in zip(keys, values, strict=True)): every[values]
        for values in spread_out(list(every), _MOST_TASKS)
    }
    if len(tasks) < len(every):
        return tasks, f" The panels are {len(tasks)} of the {len(every)} tasks, evenly spaced."
    return tasks, ""


def _name(section: Section, group: Group) -> str:
    return arm_name(group, [key for key in section.factors if not is_task(key)])


def front(canvas: Canvas, groups: list[Group]) -> list[Group]:
    """Those that no other beats in both time and validation, the fastest first."""
    found: list[Group] = []
    least = np.inf
    whole = [each for each in groups if not each.statuses["diverged"]]
    whole.sort(key=lambda each: canvas.point(each, _TIME)["mean"] or 0)
    for group in by_validation(canvas.section, whole):
        if (seconds := canvas.point(group, _TIME)["mean"] or 0) < least:
            found, least = [group, *found], seconds
    return found


def pareto(canvas: Canvas) -> Iterator[Chart]:
    section = canvas.section

    def known(group: Group) -> bool:
        return None not in (canvas.point(group, each)["mean"] for each in (_SCORE, _TIME))

    tasks, some = _tasks(section, filter(known, section.groups))
    if not any(len(each) > 1 for each in tasks.values()):
        return
    arms = [key for key in section.factors if key in ("model", "forcing")]

    def ends(groups: list[Group], measure: Measure) -> list[np.ndarray]:
        points: list[Point] = [canvas.point(each, measure) for each in groups]
        return [floats(each.get(key) for each in points) for key in ("mean", "low", "high")]

    def panel(title: str, groups: list[Group], axes: Axes) -> None:
        for own in split(groups, arms).values():
            name = arm_name(own[0], arms)
            (x, left, right), (y, low, high) = ends(own, _TIME), ends(own, _SCORE)
            style = look(name)
            style.update(linestyle="none", markersize=7.5)
            axes.plot(x, y, label=name, **style)
            axes.hlines(y, left, right, style["color"], linewidth=1.2, alpha=0.5)
            axes.vlines(x, low, high, style["color"], linewidth=1.2, alpha=0.5)
        best = front(canvas, groups)
        ring: Any = {"marker": "o", "markersize": 14, "markerfacecolor": "none", "linewidth": 1}
        x, y = ends(best, _TIME)[0], ends(best, _SCORE)[0]
        axes.plot(
            x, y, color=INK, drawstyle="steps-post", label="Pareto front", clip_on=False, **ring
        )
        axes.set(
            title=label(title or "Score against wall time", 24),
            xlabel="seconds of training" + canvas.doubt,
        )
        axes.set_ylabel(label(f"validation {section.scale}", 22))
        axes.locator_params(axis="x", nbins=4)
        axes.margins(0.12)
        canvas.scale(axes.xaxis, _TIME, [canvas.point(each, _TIME) for each in groups])

    def finish(axes: Axes) -> None:
        scores = [canvas.point(group, _SCORE) for each in tasks.values() for group in each]
        canvas.scale(axes.yaxis, _SCORE, scores)

    text = (
        "Validation against the time of the whole fit, with 95% intervals. The ringed means form "
        "the Pareto front: no other is both faster and better."
    )
    if len(tasks) == 1:
        best = [_name(section, each) for each in front(canvas, *tasks.values())]
        more = f", and {len(best) - _MOST_NAMED} more" * (len(best) > _MOST_NAMED)
        text += f" From the fastest: {'; '.join(best[:_MOST_NAMED])}{more}." * bool(best)
    panels = [partial(panel, *each) for each in tasks.items()]
    names = len(split(section.groups, arms)) + 1
    made = canvas.grid("pareto", panels, names, True, finish)
    yield Chart(made, text + some + canvas.timed_on, len(panels))


def _racers(section: Section, groups: list[Group]) -> list[Group]:
    """Each model's best on validation, then each model's second best, as far as there is room."""
    models = split((each for each in groups if each.finished[0].curve), ["model"]).values()
    ranked = [by_validation(section, each) for each in models]
    room = max(_MOST_CURVES // max(len(ranked), 1), 1)
    return [group for each in ranked for group in each[:room]][:_MOST_CURVES]


def curves(canvas: Canvas) -> Iterator[Chart]:
    section, limits = canvas.section, limits_of(canvas.section.metric)
    every, some = _tasks(section, (each for each in section.groups if each.finished))
    tasks = {title: racers for title, each in every.items() if (racers := _racers(section, each))}
    if not tasks:
        return
    kind, column = ("forced", 1) if section.metric == "nll" else ("free", 2)
    # Where validation picks other rows for each task, the legend can only name the models.
    names = {id(group): _name(section, group) for each in tasks.values() for group in each}
    if len(set(names.values())) > _MOST_CURVES:
        tasks = {t: [own[0] for own in split(g, ["model"]).values()] for t, g in tasks.items()}
        names = {id(group): group.config["model"] for each in tasks.values() for group in each}
    styles, drawn = nested(names.values(), 7), []

    def panel(title: str, groups: list[Group], axes: Axes) -> None:
        for group in groups:
            by_step = defaultdict(list)
            for point in (point for run in group.finished for point in run.curve):
                by_step[point[0] or 0.0].append(point[column])
            points = [over_seeds(each, limits) for each in by_step.values()]
            name = names[id(group)]
            band(axes, list(by_step), points, name, **styles[name])
            drawn.extend(points)
        axes.set(title=label(title or "Learning curves", 24), xlabel="step")
        axes.set_ylabel(label(f"validation {section.scale}", 22))
        axes.locator_params(axis="x", nbins=4)

    def finish(axes: Axes) -> None:
        canvas.scale(axes.yaxis, _SCORE, drawn)

    text = f"The {kind} validation score during training, with 95% intervals.{some}"
    if sum(map(len, tasks.values())) < sum(map(len, every.values())):
        text += " Of each model, the rows that are best on validation are drawn."
    panels = [partial(panel, *each) for each in tasks.items()]
    made = canvas.grid("curves", panels, len(styles), True, finish)
    yield Chart(made, text, len(panels))
