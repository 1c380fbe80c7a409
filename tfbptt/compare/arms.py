"""An arm's runs, summed up as its entry in compare.json."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tfbptt.core.records import Record, digest
from tfbptt.core.stats import Interval, interval
from tfbptt.scoring.scores import badness


@dataclass
class Arm:
    name: str
    kind: str  # network or baseline
    runs: dict[str, Record]  # by folder: one for each seed, or a baseline's one
    settings: Record  # what tuning chose
    tuning: list[Record]

    @property
    def records(self) -> list[Record]:
        return list(self.runs.values())

    @property
    def diverged(self) -> int:
        return sum(each["status"] == "diverged" for each in self.records)

    @property
    def validation(self) -> float | None:
        """None if any seed diverged: a mean over the rest would drop the worst runs."""
        if self.diverged:
            return None
        return statistics.fmean(each["validation"]["score"] for each in self.records)

    def test_score(self, kind: str, other_test: str | None = None) -> Interval:
        scores = [each["accuracy"] for each in self.records]
        if other_test:
            scores = [each.get("other_tests", {}).get(other_test, {}) for each in scores]
        values = [each.get(kind) for each in scores]
        if None in values:
            return interval([])
        # A baseline has no seed: fitted again, it gives the same score.
        return interval(values * 2 if self.kind == "baseline" else values)

    def seconds(self, key: str) -> float | None:
        """The median of a `time` key, unless the runs' hardware differs."""
        values = [each["time"][key] for each in self.records]
        if None in values or not on_like_hardware(self.records):
            return None
        return float(statistics.median(values))

    def entry(self, metric: str) -> Record:
        first = self.records[0]
        best = min(self.runs, key=lambda run: badness(metric, validation_score(self.runs[run])))
        return {
            "name": self.name,
            "kind": self.kind,
            "parameters": first["parameters"],
            "diverged": self.diverged,
            "step_ms": self.seconds("step_ms"),
            "train_s": self.seconds("train_s"),
            "longest_fit_s": max(
                each["time"].get("wall_s", each["time"]["train_s"]) for each in self.records
            ),
            "span": first["parallelism"]["span"],
            "work": first["parallelism"]["work"],
            "saved_bytes": first["memory"]["saved_bytes"],
            "engine": first["engine"],
            "validation": self.validation,
            "forced": self.test_score("forced"),
            "free": self.test_score("free"),
            "other_tests": {
                name: {kind: self.test_score(kind, name) for kind in ("forced", "free")}
                for name in first["accuracy"].get("other_tests", ())
            },
            "settings": self.settings,
            "tuning": self.tuning,
            "runs": list(self.runs),
            "best_run": best,
        }


def validation_score(record: Record) -> float | None:
    """What choices go by. Nothing of the test part enters it, not even an overflow there."""
    planned = sum(record["config"].get(key, 0) for key in ("steps", "refit_steps"))
    complete = record["validation"] and record["steps"] == planned
    return record["validation"]["score"] if complete else None


def on_like_hardware(records: Sequence[Record]) -> bool:
    return len({digest(each["hardware"]) for each in records}) == 1
