"""An arm's runs, summed up as its entry in compare.json."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from tfbptt.comparison.choice import NO_CHOICE, Choice, totals_and_counts
from tfbptt.core.records import Record, flatten
from tfbptt.core.schemas import ArmRecord, Interval, RunRecord, Validation
from tfbptt.core.stats import interval
from tfbptt.core.timings import engine_text, on_like_hardware
from tfbptt.scoring.scores import badness, error_of, from_mean
from tfbptt.training.settings import validation_score


@dataclass(eq=False)
class Arm:
    name: str
    kind: str  # network or baseline
    runs: dict[str, RunRecord]  # by folder: one for each seed, or a baseline's one
    settings: Record  # what tuning chose
    tuning: list[Record]
    folds: Sequence[Sequence[Validation | None]] = ()  # for each run, on the other folds
    choice: Choice = NO_CHOICE  # arms that were given the same settings share one
    # If the arms were timed again after their runs: a step's mean time, and the last step's.
    raced_ms: float | None = None
    raced_last_ms: float | None = None

    @property
    def records(self) -> list[RunRecord]:
        return list(self.runs.values())

    @property
    def _validations(self) -> list[list[Validation | None]]:
        """For each run: on each other fold, and last on the validation part."""
        pairs = zip_longest(self.records, self.folds, fillvalue=())
        return [[*folds, record["validation"]] for record, folds in pairs]  # type: ignore[call-overload]

    @property
    def diverged(self) -> int:
        pairs = zip(self.records, self._validations, strict=True)
        return sum(
            record["status"] == "diverged" or not all(each and each["blocks"] for each in parts)
            for record, parts in pairs
        )

    @property
    def reach(self) -> int:
        """How many steps back it reads."""
        lags = max(self.settings.get(key, 0) for key in ("output_lags", "input_lags"))
        return int(lags + self.settings.get("difference", 0))

    @property
    def overflowed(self) -> int:
        """Its runs that overflowed on the test part alone. No choice reads this."""
        finished = (each for each in self.records if each["status"] == "finished")
        return sum(bool(each["accuracy"].get("overflowed")) for each in finished)

    @property
    def converged(self) -> bool:
        """Whether at most half of its seeds were still improving at their end."""
        improving = sum(each["converged"] is False for each in self.records)
        return 2 * improving <= len(self.records)

    @property
    def validation(self) -> float | None:
        """None if any seed diverged: a mean over the rest would drop the worst runs."""
        if self.diverged:
            return None
        if not any(self.folds):
            return statistics.fmean(self._values("validation.score"))
        metric = self.records[0]["accuracy"]["metric"]
        return statistics.fmean(pooled_score(metric, each) or 0 for each in self._validations)

    def expected_error(self, metric: str) -> float:
        """On new data: the validation error, raised by as much as the tuning has flattered it."""
        return error_of(metric, self.validation) * math.exp(self.choice.flattery)

    def best_run(self, metric: str) -> str:
        return min(self.runs, key=lambda run: badness(metric, validation_score(self.runs[run])))

    def _values(self, key: str) -> list[Any]:
        return [flatten(each).get(key) for each in self.records]

    @cached_property
    def blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The validation score's totals and counts, each [seeds, blocks]."""
        total, count = np.array(list(map(totals_and_counts, self._validations))).swapaxes(0, 1)
        return total, count

    @property
    def fit_seconds(self) -> float | None:
        if self.raced_ms is None:
            return self.seconds("train_s")
        config, steps = self.records[0]["config"], statistics.median(self._values("steps"))
        refit = min(config["refit_steps"], steps)  # these run at the full unroll length
        return float(self.raced_ms * (steps - refit) + (self.last_step_ms or 0) * refit) / 1000

    @property
    def last_step_ms(self) -> float | None:
        """Of a step at the arm's full unroll length."""
        return self.raced_last_ms or self.seconds("step_ms")

    def test_score(self, kind: str, other_test: str | None = None) -> Interval:
        part = f"accuracy.other_tests.{other_test}" if other_test else "accuracy"
        values = self._values(f"{part}.{kind}")
        if None in values:
            return interval([])
        # A baseline has no seed, so its one score stands twice, for an interval of no width.
        return interval(values * 2 if self.kind == "baseline" else values)

    def seconds(self, key: str) -> float | None:
        """The median of a `time` key, unless the runs' hardware differs."""
        values = self._values(f"time.{key}")
        if None in values or not on_like_hardware(self.records):
            return None
        return float(statistics.median(values))

    def entry(self, metric: str) -> ArmRecord:
        first, best = self.records[0], self.best_run(metric)
        return {
            "name": self.name,
            "kind": self.kind,
            "parameters": first["parameters"],
            "diverged": self.diverged,
            "overflowed": self.overflowed,
            "converged": self.converged,
            "step_ms": self.raced_ms or self.seconds("step_ms"),
            "train_s": self.fit_seconds,
            "longest_fit_s": max(self._values("time.wall_s")),
            "span": first["parallelism"]["span"],
            "work": first["parallelism"]["work"],
            "saved_bytes": first["memory"]["saved_bytes"],
            "engine": first["engine"],
            "validation": self.validation,
            "forced": self.test_score("forced"),
            "free": self.test_score("free"),
            "coverage": self.runs[best]["accuracy"].get("coverage"),  # of the run that is loaded
            "other_tests": {
                name: {kind: self.test_score(kind, name) for kind in ("forced", "free")}
                for name in first["accuracy"].get("other_tests", ())
            },
            "settings": self.settings,
            "tuning": self.tuning,
            "runs": list(self.runs),
            "best_run": best,
        }


def pooled_score(metric: str, parts: Sequence[Validation | None]) -> float | None:
    """Over several validation parts; None if the model diverged on any."""
    if not all(each and each["blocks"] for each in parts):
        return None
    total, count = totals_and_counts(parts).sum(1)
    return float(from_mean(metric, total / count))


def training_time_text(subject: str, arm: Arm, rival: Arm | None) -> str:
    """A sentence on how long a run trains, with the engines and the device. Empty if unknown."""
    if (seconds := arm.fit_seconds) is None:
        return ""
    text, arms = f"Training {subject} takes {_duration(seconds)}", [arm]
    if rival and (rivals_seconds := rival.fit_seconds) is not None:
        text += f", against {_duration(rivals_seconds)} for {rival.name}"
        arms.append(rival)
    if runs := {each.name: each.records[0] for each in arms if each.records[0].get("engine")}:
        engines = dict.fromkeys(
            engine_text(run["engine"] or "", run["model"], name.partition("+")[2] or "always")
            for name, run in runs.items()
        )
        devices = sorted({run["hardware"]["device"].upper() for run in runs.values()})
        text += f", on the {' and '.join(devices)} with engine {' and '.join(engines)}"
    return f"{text}."


def _duration(seconds: float) -> str:
    if seconds < 0.001:
        return "under 1 ms"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"
