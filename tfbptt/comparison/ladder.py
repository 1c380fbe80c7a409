"""The ladder: one network, with its settings held fixed, at unroll lengths that double."""

from dataclasses import dataclass
from functools import cached_property

from tfbptt.comparison.arms import Arm
from tfbptt.comparison.contrast import Ratio, contrast
from tfbptt.core.schemas import Interval, Rung

# An error within this factor of the best is as good as the best.
NEGLIGIBLE = 1.01
# So is one within this factor, unless it is surely worse.
_UNSURE = 1.02


def unroll_lengths(longest: int) -> list[int]:
    return [*(1 << power for power in range((longest - 1).bit_length())), longest]


@dataclass
class Ladder:
    model: str
    rungs: dict[int, Arm]  # by unroll length; the first is teacher forcing
    metric: str

    @property
    def top(self) -> int:
        return max(self.rungs)

    def ratio(self, unroll: int, other: int = 1) -> Ratio | None:
        """One rung's validation error over another's. None if either diverged."""
        pair = self.rungs[unroll], self.rungs[other]
        if any(each.diverged for each in pair):
            return None
        return Ratio(1, 1, 1) if unroll == other else contrast(*pair, self.metric).ratio

    @cached_property
    def advice(self) -> int | None:
        """The shortest unroll length that is as good as the best. None if all diverged."""
        best = min(self.rungs, key=lambda each: self.rungs[each].expected_error(self.metric))
        for unroll in self.rungs:
            ratio = self.ratio(unroll, best)
            if ratio and ratio.mean <= (_UNSURE if ratio.low <= 1 else NEGLIGIBLE):
                return unroll
        return None

    def entries(self) -> list[Rung]:
        return [self._entry(unroll, arm) for unroll, arm in self.rungs.items()]

    def _entry(self, unroll: int, arm: Arm) -> Rung:
        mean, low, high = self.ratio(unroll) or (None, None, None)
        ratio: Interval = {"mean": mean, "low": low, "high": high}
        if len(arm.records) == 1:
            ratio |= {"low": None, "high": None}
        return {
            "unroll": unroll,
            "model": self.model,
            "validation": arm.validation,
            "ratio": ratio,
            "free": arm.test_score("free"),
            "step_ms": arm.last_step_ms,
            "span": arm.records[0]["parallelism"]["span"],
            "saved_bytes": arm.records[0]["memory"]["saved_bytes"],
            "runs": list(arm.runs),
        }
