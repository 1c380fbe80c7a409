"""Runs that differ in their seed alone form a group; groups on one data set form a section."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple, cast

from tfbptt.core.errors import UserError
from tfbptt.core.records import flatten
from tfbptt.core.schemas import RunRecord, is_of_fit
from tfbptt.core.stats import SHARE, Interval, Limits, interval, limits_of
from tfbptt.core.timings import in_python_loop, pools, usual_machine
from tfbptt.report.runs.collect import UNROLL, Run
from tfbptt.report.runs.measures import COUNTED, FREE, OF_FREE_RUN, SCORED, SCORES, TIMED, Measure
from tfbptt.report.style import MODELS, MUTED

_ABSENT = object()
# `Group.level` takes this like a key. It gives the unroll length that training used, which is less
# than forcing.unroll if the window is shorter.
USED_UNROLL = "K"
# The user's words for lines, each under the values that it replaces: {"hybrid+never": "BPTT"}.
Labels = Mapping[str, str]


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
    """The measure's mean and interval, in the unit of tables and figures."""
    point: Any = estimates[measure.key].point if measure.key in estimates else interval([])
    return cast(Interval, {key: measure.scaled(each) for key, each in point.items()})


class Group:
    """A row of the tables, and a point or a line of the figures."""

    def __init__(self, runs: list[Run]) -> None:
        self.runs, self.name, self.colour = runs, "", MUTED
        self.config = {key: value for run in runs for key, value in run.config.items()}
        self.statuses = Counter(each.status for each in runs)
        self.finished = [each.record for each in runs if each.status == "finished"]
        self.is_network = not any("kind" in each.record for each in runs)
        self.comparison = next(filter(None, (each.comparison for each in runs)), None)
        self.estimates = _estimates(self.finished, [*SCORED, *COUNTED])
        self.overflowed = sum(bool(each["accuracy"].get("overflowed")) for each in self.finished)
        if self.overflowed:  # on the test part. A mean over the other seeds would flatter the row
            for key in self.estimates.keys() & {each.key for each in OF_FREE_RUN}:
                self.estimates[key] = Estimate(0, interval([]))
        # The keys of these two are pairs of a machine and an engine.
        self.pools = pools(self.finished)
        self.timings = {key: _estimates(pool, TIMED) for key, pool in self.pools.items()}

    @cached_property
    def unroll(self) -> int | None:
        """The unroll length that trained it. None if the model reads no outputs."""
        if self.config.get("forcing", "always") == "always":
            return 1 if self.config["model"] in ("output_recurrent", "hybrid") else None
        used = (each.record.get("forcing", {}).get("unroll") for each in self.runs)
        return next(filter(None, used), self.config.get(UNROLL))

    def level(self, key: str, absent: Any = None) -> Any:
        """The group's value of a key. An unroll length that was not given is the one used."""
        used = self.unroll if key in (UNROLL, USED_UNROLL) else None
        return self.config.get(key, used or absent)

    def engine_text(self, engine: str) -> str:
        looped = self.in_python_loop(engine)
        if self.runs[0].record["config"]["model"].get("network"):
            return f"your module, {'step by step' if looped else 'in one call'}"
        return engine + " (Python loop)" * looped

    def in_python_loop(self, engine: str) -> bool:
        rule = "always" if self.unroll == 1 else self.config.get("forcing", "always")
        return in_python_loop(engine, self.config["model"], rule)


@dataclass
class Section:
    title: str  # the data's name and checksums, which give labels and files their names
    heading: str  # the same for a reader, with the data's file by its name
    metric: str
    unit: str
    factors: list[str]  # the keys that tell its groups apart; `model` is always the first
    groups: list[Group]
    free_metric: str = ""  # a share that scores the free run, where `metric` cannot
    labels: Labels = field(default_factory=dict)
    adapted: Sequence[str] = ()  # factors that only follow from the others; no name has them

    @property
    def swept_keys(self) -> list[str]:
        return [key for key in self.factors if key not in self.adapted]

    def levels(self, group: Group) -> list[str]:
        return [spelt(group.level(key, _ABSENT)) for key in self.swept_keys]

    def name(self, group: Group, keys: Iterable[str]) -> str:
        """Such as `hybrid+never cell=gru`: the model, with the group's values of those keys."""
        keys = {"model", *keys} - {*self.adapted}
        keys = sorted(keys, key=lambda key: (key != "model", key != "forcing", key))
        values = {
            key: spelt(each) for key in keys if (each := group.level(key, _ABSENT)) is not _ABSENT
        }
        words = {key: _word(key, value) for key, value in values.items()}
        if values.get("forcing") == "always":
            words.pop(UNROLL, None)
        for label in sorted(self.labels, key=lambda each: -each.count("+")):  # the longest first
            wanted = label.split("+")
            places = [key for key in words if values.get(key) in wanted]
            if {values[key] for key in places} == set(wanted):
                words |= dict.fromkeys(places, "") | {places[0]: f" {self.labels[label]}"}
                values = {key: each for key, each in values.items() if key not in places}
        # A model that all rows share is left out, unless it is all the name or carries the rule.
        if self.has_one_model and "model" in values and "forcing" not in values:
            return "".join(words[key] for key in words if key != "model").strip() or words["model"]
        return "".join(words.values()).strip()

    @cached_property
    def has_one_model(self) -> bool:
        return len({each.config["model"] for each in self.groups}) == 1

    @property
    def task_keys(self) -> list[str]:
        return list(filter(is_task, self.factors))

    def name_in_task(self, group: Group) -> str:
        return self.name(group, (key for key in self.factors if not is_task(key)))

    @property
    def metric_name(self) -> str:
        return self.metric if self.metric == "accuracy" else self.metric.upper()

    @property
    def scale(self) -> str:
        return f"{self.metric_name} ({self.unit})" if self.unit else self.metric_name

    def limits(self, measure: Measure) -> Limits:
        if measure is FREE and self.free_metric:
            return SHARE
        return limits_of(self.metric) if measure in SCORES else measure.limits

    @cached_property
    def machine(self) -> str | None:
        """The machine whose times the figures show. Baselines take no steps, so do not count."""
        pooled = (each for group in self.groups for each in group.pools.items())
        return usual_machine(name for (name, _), runs in pooled if runs[0]["time"]["step_ms"])

    def usual_pool(self, group: Group) -> tuple[str, str]:
        """The key of the group's largest pool on that machine. It may have none there."""
        own = [key for key in group.pools if key[0] == self.machine]
        return max(own, key=lambda key: len(group.pools[key]), default=("", ""))

    def estimates(self, group: Group, measure: Measure) -> Estimates:
        return (
            group.timings.get(self.usual_pool(group), {}) if measure in TIMED else group.estimates
        )

    def point(self, group: Group, measure: Measure) -> Interval:
        return point_of(self.estimates(group, measure), measure)

    def having(self, measure: Measure) -> list[Group]:
        return [each for each in self.groups if self.point(each, measure)["mean"] is not None]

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


def is_task(key: str) -> bool:
    """Whether the key changes what is scored. Validation must not choose among such values."""
    return key.startswith("data.") and key != "data.batch_size"


def _word(key: str, value: str) -> str:
    """What one key adds to a group's name."""
    if key == "model":
        return value
    if key == "forcing":
        return f"+{value}" * (value != "always")
    if key.endswith("._target_"):  # a class, such as an optimiser, goes by its own name
        value = value.rpartition(".")[2]
    return f" {short_key(key)}={value}"


def short_key(key: str) -> str:
    """A key as names and the heads of columns have it, such as `width` for `model.width`."""
    key = key.removesuffix("._target_")
    return "K" if key == UNROLL else key.removeprefix("model.").removeprefix("network.")


def spelt(value: Any) -> str:
    """A value as an override spells it. A key that a run does not have is blank."""
    if value is _ABSENT:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def data_name(record: Mapping[str, Any]) -> str:
    """The data's file, or else its name as in `data=NAME`. A path may be another system's."""
    name, path = record["data"]["name"], flatten(record["config"]).get("data.path")
    if path:
        return re.split(r"[/\\]", str(path).rstrip("/\\"))[-1] if record["data"]["files"] else path
    choices = (
        each.name.removesuffix(".yaml") for each in files("tfbptt.conf").joinpath("data").iterdir()
    )
    return str(next((each for each in choices if each.replace("_", "") == name), name))


def sections(runs: Iterable[Run], labels: Labels | None = None) -> list[Section]:
    """A section for each data set and metric. A run that failed before it had data is in none."""
    by_data: dict[Any, dict[Any, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if config := run.config:
            data, targets = run.record["data"], config.get("data.targets")
            keys = frozenset(each for each in config.items() if each[0] != "seed")
            subject = data["name"], tuple(data["files"]), config.get("data._target_"), targets
            by_data[subject][data["checksum"], keys].append(run)
    found = []
    for (name, checksums, _, targets), by_keys in sorted(by_data.items(), key=lambda e: str(e[0])):
        rest = f" {targets}" if targets else ""
        rest += f", file {' '.join(each[:8] for each in checksums)}" if checksums else ""
        by_metric = defaultdict(list)
        # A group that never started has no metric, so it takes that of the data's other runs.
        usual = _metric(run for each in by_keys.values() for run in each) or ("", "")
        for each in by_keys.values():
            by_metric[_metric(each) or usual].append(Group(each))
        for (metric, unit), groups in sorted(by_metric.items(), key=lambda each: each[0]):
            heading, factors = data_name(groups[0].runs[0].record) + rest, _factors(groups)
            # Rows are sorted by their keys, never by a test score. Diverged ones come last.
            groups = [group for each in split(groups, factors).values() for group in each]
            groups.sort(key=lambda each: each.statuses["diverged"] > 0)
            found.append(section := Section(name + rest, heading, metric, unit, factors, groups))
            section.adapted = _adapted(factors, groups)
            for group in groups:
                group.name = section.name(group, factors)
    if labels:
        _apply_labels(found, labels)
    return found


def _apply_labels(parts: list[Section], labels: Labels) -> None:
    """Refuses a label that names no row, and labels that give two rows one name."""
    rows = [set(each.levels(group)) for each in parts for group in each.groups]
    for label in labels:
        if not any(set(label.split("+")) <= row for row in rows):
            values = ", ".join(sorted(set().union(*rows) - {""}))
            raise UserError(
                f"labels has {label}, which names no row. Write a value that tells rows apart, or "
                f"several joined by +. The values are: {values}."
            )
    for section in parts:
        before = len({each.name for each in section.groups})
        section.labels = labels
        for group in section.groups:
            group.name = section.name(group, section.factors)
        names = Counter(each.name for each in section.groups)
        if len(names) < before:
            name = names.most_common(1)[0][0]
            raise UserError(f"labels gives several rows the name {name}. Give each its own.")


def _metric(runs: Iterable[Run]) -> tuple[str, str] | None:
    """The metric and the unit of the first run that started."""
    scores = (each.record["accuracy"] for each in runs if is_of_fit(each.record))
    return next(((each["metric"], each["unit"]) for each in scores), None)


def _factors(groups: list[Group]) -> list[str]:
    """The keys that differ between the groups. A key that some groups lack and the rest agree on,
    such as the cell, is left out unless two groups would then have the same name."""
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


def _adapted(factors: list[str], groups: list[Group]) -> list[str]:
    """`forced_first`, if each forcing rule has one value of it, as its default gives."""
    rule, both = ["forcing"], ["forcing", "forced_first"]
    follows = {*both} <= {*factors} and len(split(groups, rule)) == len(split(groups, both))
    return ["forced_first"] if follows else []


def rank(value: Any) -> tuple[int, float, str]:
    """For sorting a key's values: models and rules in the book's order, then numbers, then text."""
    if value in (first := (*MODELS, "always", "never")):
        return 0, first.index(value), ""
    return (1, value, "") if isinstance(value, int | float) else (2, 0, spelt(value or ""))


def split(groups: Iterable[Group], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Group]]:
    """Sorts the groups into lists, one for each combination of those keys' values."""
    found = defaultdict(list)
    for group in groups:
        found[tuple(map(group.level, keys))].append(group)
    return {each: found[each] for each in sorted(found, key=lambda each: list(map(rank, each)))}
