"""What a section's figures share: where they go, and the one hardware whose times they show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axis import Axis

from tfbptt.core.stats import Interval, bounded
from tfbptt.core.timings import timed_on, usual_machine, was_busy
from tfbptt.report.figures import Picture, Point, cost_scale, fit_scale, grid_picture, label
from tfbptt.report.runs.collect import SCORES
from tfbptt.report.runs.groups import Group, Section
from tfbptt.report.runs.measures import MEASURES, TIMED, Measure


class Chart(NamedTuple):
    picture: Picture
    caption: str
    panels: int = 1


@dataclass
class Canvas:
    section: Section
    folder: Path
    stem: str

    @cached_property
    def _timed_runs(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for group in self.section.groups:
            for (name, _), timing in group.timings.items():
                counts[name] += timing["step_ms"].n
        return +counts

    @cached_property
    def hardware(self) -> str | None:
        timings = (each for group in self.section.groups for each in group.timings.items())
        return usual_machine(Counter(name for (name, _), times in timings if times["step_ms"].n))

    def _engine(self, group: Group) -> str | None:
        runs = {
            e: t["step_ms"].n for (name, e), t in group.timings.items() if name == self.hardware
        }
        return max(runs, key=runs.__getitem__, default=None)

    def point(self, group: Group, measure: Measure) -> Interval:
        estimates = group.measures
        if measure in TIMED:
            estimates = group.timings.get((self.hardware or "", self._engine(group) or ""), {})
        return bounded(measure.point(estimates), measure.limits(self.section))

    @cached_property
    def measures(self) -> list[Measure]:
        """Those that have a panel, and a value to put in it."""
        return [
            each
            for each in MEASURES.values()
            if each.panel
            and any(self.point(group, each)["mean"] is not None for group in self.section.groups)
        ]

    @property
    def doubt(self) -> str:
        """For an axis of time, since a figure goes into a paper without its caption."""
        return ", busy machine" * was_busy(self.hardware or "")

    def axis(self, measure: Measure) -> str:
        return (measure.axis or label(self.section.scale, 22)) + self.doubt * (measure in TIMED)

    def scale(self, axis: Axis, measure: Measure, points: Sequence[Point]) -> None:
        if measure.key in SCORES:
            fit_scale(axis, points, measure.limits(self.section)[1] is not None)
        else:
            cost_scale(axis, points)

    def grid(self, name: str, *arguments: Any, **options: Any) -> Picture:
        return grid_picture(self.folder, f"{self.stem}-{name}", *arguments, **options, pdf=True)  # type: ignore[misc]

    @cached_property
    def timed_on(self) -> str:
        """For a caption: the hardware and the engines behind a figure's times."""
        if not self.hardware:
            return ""
        used = {
            (group.engine(engine), group.config["model"]): None
            for group in self.section.groups
            if (engine := self._engine(group))
        }
        text = f" {timed_on(self.hardware, used)}"
        if others := self._timed_runs.total() - self._timed_runs[self.hardware]:
            text += f" Times taken under other conditions are in the table alone: {others} runs."
        return text
