"""Pictures of the free run: its error by the steps ahead, its attractor, and a field over time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tfbptt.core.figures import Figure, Image, Panel, Series, counted
from tfbptt.core.records import RESULT, Record
from tfbptt.core.stats import over
from tfbptt.core.stored import read_run
from tfbptt.report.runs.figures.common import banded, panel_of
from tfbptt.report.runs.groups import Group, Section
from tfbptt.report.runs.measures import FREE, MEASURES

_MOST_ATTRACTORS, _MOST_FIELDS = 8, 7  # beside the truth's


def _accuracies(group: Group) -> Iterator[Record]:
    """Reads each finished run's `accuracy` again, since `collect` drops its bulky keys."""
    runs = [each for each in group.runs if each.status == "finished"]
    runs.sort(key=lambda each: each.record["seed"] or 0)
    return (read_run(each.folder / RESULT)["accuracy"] for each in runs)


def so_far(curve: Record, metric: str) -> list[float]:
    """Turns a `by_horizon` curve into a running score: each point covers all steps up to it."""
    power, steps = 2 if metric == "rmse" else 1, np.array(curve["steps"])
    totals = np.cumsum(np.array(curve["free"], float) ** power * np.diff(steps, prepend=0))
    return list((totals / steps) ** (1 / power))


def ahead(section: Section, groups: Mapping[str, Group]) -> tuple[Panel, str]:
    """The free score against the steps ahead, with a line for each named group, and a caption."""
    accuracies = {name: list(_accuracies(group)) for name, group in groups.items()}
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
        series.append(Series(name, None, points, steps[name], colour=groups[name].colour))
    if free_run := first.get("free_run"):
        section = replace(section, free_metric=free_run["metric"].replace("_", " "))
    across = "length of the free run" if pooled else "steps ahead"
    return panel_of(section, FREE, across, series), (
        "The free run starts once, at the start of the test part, so each point scores all the "
        "steps up to it. A line that keeps getting worse shows a free run that drifts."
        if pooled
        else "The free test score at each number of steps ahead."
    )


def attractors(section: Section) -> Iterator[Figure]:
    """The long free run of each row's first seed. Rows on other data than the first's are left
    out, since there is one panel for the truth."""
    firsts = {each.name: each.finished[0] for each in section.having(MEASURES["long_run_kl"])}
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
    scored = [g for g in section.having(FREE) if g.is_network]
    best = {g: next(_accuracies(g)) for g in section.by_validation(scored)[:_MOST_FIELDS]}
    best = {group: each for group, each in best.items() if "field_sample" in each}
    if not (first := next(iter(best.values()), None)):
        return
    truth, size = first["field_sample"]["truth"], first["sample"]["field"]
    images = {"truth": truth} | {
        group.name: best[group]["field_sample"]["free"]
        for group in scored
        if group in best and best[group]["field_sample"]["truth"] == truth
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
        caption += f" Of {len(scored)} rows, it shows the best on validation that share this truth."
    yield Figure("field", panels, caption)
