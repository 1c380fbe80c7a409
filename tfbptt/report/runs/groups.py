"""Runs that differ in their seed alone form a group; groups on one data set form a section."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

from tfbptt.core.records import flatten
from tfbptt.core.schemas import RunRecord, is_of_fit
from tfbptt.core.stats import SHARE, Interval, Limits, interval, limits_of
from tfbptt.core.timings import engine_text, pools, usual_machine
from tfbptt.report.runs.collect import Run
from tfbptt.report.runs.measures import COUNTED, OF_FREE_RUN, SCORED, SCORES, TIMED, Measure
from tfbptt.report.style import MODELS

_ABSENT = object()


class Estimate(NamedTuple):
    n: int
    point: Interval


Estimates = dict[str, Estimate]  # by the key of their measure


def _estimates(records: Sequence[RunRecord], measures: Iterable[Measure]) -> Estimates:
    found = {}
    for measure in measures:
        values = [value for each in records if (value := measure.read(each)) is not None]
        if values or not measure.optional:
            found[measure.key] = Estimate(len(values), interval(values))
    return found


def point_of(estimates: Estimates, measure: Measure) -> Interval:
    """In the unit that is shown."""
    point: Any = estimates[measure.key].point if measure.key in estimates else interval([])
    if measure.divisor > 1:
        point = {key: each and each / measure.divisor for key, each in point.items()}
    return cast(Interval, point)


class Group:
    """A row of the tables, and a point or a line of the figures."""

    def __init__(self, runs: list[Run]) -> None:
        self.runs, self.name = runs, ""
        self.config = {key: value for run in runs for key, value in run.config.items()}
        self.statuses = Counter(each.status for each in runs)
        self.finished = [each.record for each in runs if each.status == "finished"]
        self.estimates = _estimates(self.finished, [*SCORED, *COUNTED])
        self.overflowed = sum(bool(each["accuracy"].get("overflowed")) for each in self.finished)
        if self.overflowed:  # on the test part. A mean over the other seeds would flatter the row
            for key in self.estimates.keys() & {each.key for each in OF_FREE_RUN}:
                self.estimates[key] = Estimate(0, interval([]))
        # These two go by machine and engine.
        self.pools = pools(self.finished)
        self.timings = {key: _estimates(pool, TIMED) for key, pool in self.pools.items()}

    def engine_text(self, engine: str) -> str:
        return engine_text(engine, self.config["model"], self.config.get("forcing", "always"))

    def named(self, keys: Iterable[str]) -> str:
        """Such as `hybrid+never cell=gru`: the model, with its values of those keys."""
        values = {key: self.config[key] for key in keys if key in self.config and key != "model"}
        forcing = values.pop("forcing", "always")
        short = {key: key.removeprefix("model.").removeprefix("network.") for key in values}
        words = [f"{short[key]}={spelt(value)}" for key, value in values.items()]
        return " ".join([self.config["model"] + f"+{forcing}" * (forcing != "always"), *words])


@dataclass
class Section:
    title: str  # the data's name and checksums, which give labels and files their names
    heading: str  # the same for a reader, with the data's file by its name
    metric: str
    unit: str
    factors: list[str]  # the keys that tell its groups apart; `model` is always the first
    groups: list[Group]
    free_metric: str = ""  # a share that scores the free run, where `metric` cannot

    def levels(self, group: Group) -> list[str]:
        return [spelt(group.config.get(key, _ABSENT)) for key in self.factors]

    @property
    def scale(self) -> str:
        metric = self.metric if self.metric == "accuracy" else self.metric.upper()
        return f"{metric} ({self.unit})" if self.unit else metric

    def axis(self, measure: Measure) -> str:
        return (measure.key == "free" and self.free_metric) or measure.axis or self.scale

    def limits(self, measure: Measure) -> Limits:
        if measure.key == "free" and self.free_metric:
            return SHARE
        return limits_of(self.metric) if measure in SCORES else measure.limits

    @cached_property
    def machine(self) -> str | None:
        """The one whose times the figures show. A baseline takes no steps, and has no say."""
        pooled = (each for group in self.groups for each in group.pools.items())
        return usual_machine(name for (name, _), runs in pooled if runs[0]["time"]["step_ms"])

    def usual_pool(self, group: Group) -> tuple[str, str]:
        """The key of the group's largest pool on that machine. It may have none there."""
        own = [key for key in group.pools if key[0] == self.machine]
        return max(own, key=lambda key: len(group.pools[key]), default=("", ""))

    def point(self, group: Group, measure: Measure) -> Interval:
        if measure in TIMED:
            return point_of(group.timings.get(self.usual_pool(group), {}), measure)
        return point_of(group.estimates, measure)

    def by_validation(self, groups: Iterable[Group]) -> list[Group]:
        """The best first, and one with a diverged run after all others."""
        sign = -1 if self.metric == "accuracy" else 1

        def badness(group: Group) -> tuple[bool, bool, float]:
            mean = group.estimates["validation"].point["mean"]
            return mean is None, group.statuses["diverged"] > 0, sign * (mean or 0)

        return sorted(groups, key=badness)

    @property
    def common(self) -> dict[str, str]:
        """The keys that have one value wherever they stand."""
        keys = {key: spelt(value) for group in self.groups for key, value in group.config.items()}
        return {k: v for k, v in keys.items() if k not in (*self.factors, "seed", "data._target_")}


def spelt(value: Any) -> str:
    """As an override spells it; a key that a run does not have is blank."""
    if value is _ABSENT:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def file_name(record: Mapping[str, Any]) -> str:
    """Of the data's file, or else the data's name. The record may come from another system."""
    path = str(flatten(record["config"]).get("data.path") or record["data"]["name"])
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1] if record["data"]["files"] else path


def sections(runs: Iterable[Run]) -> list[Section]:
    """Runs that were refused before they had data belong to none."""
    by_data: dict[Any, dict[Any, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if config := run.config:
            data, targets = run.record["data"], config.get("data.targets")
            keys = frozenset(each for each in config.items() if each[0] != "seed")
            subject = data["name"], tuple(data["files"]), config.get("data._target_"), targets
            by_data[subject][data["checksum"], keys].append(run)
    found = []
    for (name, files, _, targets), by_keys in sorted(by_data.items(), key=lambda e: str(e[0])):
        rest = f" {targets}" if targets else ""
        rest += f", file {' '.join(each[:8] for each in files)}" if files else ""
        by_metric = defaultdict(list)
        # A group that never started has no metric, so it takes that of the data's other runs.
        usual = _metric(run for each in by_keys.values() for run in each) or ("", "")
        for each in by_keys.values():
            by_metric[_metric(each) or usual].append(Group(each))
        for (metric, unit), groups in sorted(by_metric.items(), key=lambda each: each[0]):
            heading, factors = file_name(groups[0].runs[0].record) + rest, _factors(groups)
            # By their keys and never by a test score. A group with a diverged run comes last.
            groups = [group for each in split(groups, factors).values() for group in each]
            groups.sort(key=lambda each: each.statuses["diverged"] > 0)
            for group in groups:
                group.name = group.named(factors)
            found.append(Section(name + rest, heading, metric, unit, factors, groups))
    return found


def _metric(runs: Iterable[Run]) -> tuple[str, str] | None:
    """With its unit, of the first run that started."""
    scores = (each.record["accuracy"] for each in runs if is_of_fit(each.record))
    return next(((each["metric"], each["unit"]) for each in scores), None)


def _factors(groups: list[Group]) -> list[str]:
    """The keys that differ. One that only comes and goes with another, as a cell does with the
    model, is left out unless two groups would then read alike."""
    values = defaultdict(set)
    for group in groups:
        for key, value in group.config.items():
            values[key].add(value)
    others = sorted(values.keys() - {"model", "seed"})
    factors = ["model", *(key for key in others if len(values[key]) > 1)]

    def distinct(keys: list[str]) -> int:
        return len({tuple(group.config.get(key, _ABSENT) for key in keys) for group in groups})

    apart = distinct(factors)
    for key in others:
        if apart < len(groups) and (count := distinct([*factors, key])) > apart:
            factors, apart = [*factors, key], count
    return factors


def rank(value: Any) -> tuple[int, float, str]:
    """For sorting a key's values: models in the book's order, then numbers, then the rest."""
    if value in MODELS:
        return 0, list(MODELS).index(value), ""
    return (1, value, "") if isinstance(value, int | float) else (2, 0, spelt(value or ""))


def split(groups: Iterable[Group], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Group]]:
    """By their values of those keys, in order."""
    found = defaultdict(list)
    for group in groups:
        found[tuple(map(group.config.get, keys))].append(group)
    return {each: found[each] for each in sorted(found, key=lambda each: list(map(rank, each)))}
