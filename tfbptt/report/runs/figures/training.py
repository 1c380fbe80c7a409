"""What training buys: the validation score against the time that it took, and step by step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from tfbptt.core.figures import Figure, Series
from tfbptt.core.schemas import RunRecord
from tfbptt.core.stats import over
from tfbptt.report.runs.figures import common
from tfbptt.report.runs.groups import Group, Section, is_task, spelt, split
from tfbptt.report.runs.measures import TRAIN_TIME, VALIDATION
from tfbptt.report.runs.swept import Swept, spread_out
from tfbptt.report.style import distinct

_MOST_CURVES, _MOST_NAMED = common.MOST_COLOURS, 4


def _task_panels(section: Section, groups: Iterable[Group]) -> tuple[dict[str, list[Group]], str]:
    """The groups of each task that gets a panel, by its title, and words for the caption.

    If there are too many tasks, they are picked by their order, and never by a score.
    """
    every = split(groups, section.task_keys)
    names = [e.removeprefix("data.") for e in section.task_keys]
    tasks = {
        ", ".join(f"{k} = {spelt(v)}" for k, v in zip(names, values, strict=True)): every[values]
        for values in spread_out(list(every), common.MOST_PANELS)
    }
    some = f" The panels are {len(tasks)} of the {len(every)} tasks, evenly spaced."
    return tasks, some * (len(tasks) < len(every))


def _in_row_colours(section: Section, series: list[Series]) -> list[Series]:
    """In a sweep, the rows of one line share a colour. Here each has its own, in both figures."""
    colours = distinct({section.name_in_task(each): each.colour for each in section.groups})
    if len(colours) > common.MOST_COLOURS:
        return series
    return [replace(each, colour=colours.get(each.name, each.colour)) for each in series]


def front(section: Section, groups: list[Group]) -> list[Group]:
    """The groups that no other beats in both time and validation, the fastest first."""
    seconds = {g: section.point(g, TRAIN_TIME)["mean"] or 0 for g in groups}
    sound = [each for each in groups if not each.statuses["diverged"]]
    unbeaten: list[Group] = []
    for group in section.by_validation(sorted(sound, key=seconds.__getitem__)):
        if not unbeaten or seconds[group] < seconds[unbeaten[0]]:
            unbeaten.insert(0, group)
    return unbeaten


def pareto(section: Section, sweep: Swept | None) -> Iterator[Figure]:
    timed = set(section.having(TRAIN_TIME))
    known = [each for each in section.having(VALIDATION) if each in timed]
    tasks, some = _task_panels(section, known)
    if not any(len(each) > 1 for each in tasks.values()):
        return
    keys = [key for key in section.factors if not is_task(key)]

    def by_colour(groups: list[Group]) -> dict[str, list[Group]]:
        """Each row has its own colour if the legend has room, and else that of its line."""
        few = len(split(known, keys)) <= common.MOST_COLOURS
        if sweep and not few:
            return sweep.members(groups)
        apart = keys if few else [key for key in keys if key in ("model", "forcing")]
        return {section.name(own[0], apart): own for own in split(groups, apart).values()}

    def dots(name: str, groups: list[Group]) -> Series:
        scores, times = (common.line_of(section, name, groups, e) for e in (VALIDATION, TRAIN_TIME))
        x = [each["mean"] or 0 for each in times.points]
        return replace(scores, x=x, joined=False, x_intervals=times.points)

    panels = []
    for title, groups in tasks.items():
        series = _in_row_colours(section, [dots(*each) for each in by_colour(groups).items()])
        best = dots("Pareto front", front(section, groups))
        series.append(replace(best, stroke="front", x_intervals=()))
        panel = common.panel_of(section, VALIDATION, common.axis_of(section, TRAIN_TIME), series)
        panels.append(replace(panel, title=title or "Score against wall time", view_x="cost"))
    text = (
        f"The validation score against a run's whole training time. {common.bands_text(known)} The "
        "ringed points form the Pareto front: no other point is both faster and better."
    )
    if len(tasks) == 1:
        names = [section.name_in_task(each) for each in front(section, *tasks.values())]
        more = f", and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        text += f" From the fastest: {'; '.join(names[:_MOST_NAMED])}{more}." * bool(names)
    yield Figure("pareto", panels, text + some + common.timed_on_text(section))


def _validated_by(section: Section) -> str:
    return "forced" if section.metric == "nll" else "free"


def curve(section: Section, group: Group, runs: Iterable[RunRecord], across: str) -> Series:
    """The validation score during training, against a key of `curve`, such as `train_s`.

    Seeds validate at the same steps, so each point is a mean of both coordinates.
    """
    by_step: dict[int, list[Any]] = defaultdict(list)
    for point in (point for run in runs for point in run.get("curve", ())):
        by_step[point["step"]].append(point)
    scores = [[point[_validated_by(section)] for point in each] for each in by_step.values()]
    points = [common.banded(over(each), len(each)) for each in scores]
    x = [fmean(point[across] for point in each) for each in by_step.values()]
    return Series(group.name, None, points, x, colour=group.colour)


def learning_curves(section: Section) -> Iterator[Figure]:
    """Each model's best rows on validation, as far as there is room."""
    trained = (each for each in section.groups if each.finished and each.finished[0].get("curve"))
    every, some = _task_panels(section, trained)
    tasks: dict[str, list[Group]] = {}
    for title, groups in every.items():
        ranked = [section.by_validation(each) for each in split(groups, ["model"]).values()]
        for rows in ranked:  # teacher forcing is the reference, so it comes right after the best
            if forced := next((each for each in rows if each.unroll == 1), None):
                rows[1:] = sorted(rows[1:], key=lambda each: each is not forced)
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
        panel = common.panel_of(
            section, VALIDATION, "training step", _in_row_colours(section, series)
        )
        panels.append(replace(panel, title=title or "Learning curves"))
    text = f"The {_validated_by(section)} validation score during training. "
    text += common.bands_text(names) + some
    if len(names) < sum(map(len, every.values())):
        text += " There is room only for each model's best rows on validation, and teacher forcing."
    if panels:
        yield Figure("curves", panels, text)
