"""How far a run has come: all that a resumed run needs besides the weights and the optimiser."""

import math
import statistics
import time
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from tfbptt.core.schemas import CurvePoint, Hardware, Times, Validation
from tfbptt.measure.timing import busy
from tfbptt.scoring.scores import error_of

# The median step time rests on at most this many steps, the latest.
_TIMED_STEPS = 10_000

Weights = dict[str, Tensor]


@dataclass
class FitState:
    """Callbacks share one, and `last.ckpt` stores its fields by their names."""

    step: int = 0
    train_s: float = 0.0  # in training steps alone, over all attempts
    wall_s: float = 0.0  # with validation, saving and scoring
    attempts: int = 0
    hardware: list[Hardware] = field(default_factory=list)  # that steps were timed on, in order
    step_seconds: list[float] = field(default_factory=list)
    pass_seconds: list[float] = field(default_factory=list)  # forward and backward alone
    free_shares: float = 0.0  # the share of the cores that was free, summed over all checks
    looks: int = 0  # the number of those checks
    peak_bytes: int | None = None
    losses: list[float] = field(default_factory=list)  # since the last validation
    curve: list[CurvePoint] = field(default_factory=list)  # one point for each validation
    best_step: int = 0
    best_validation: Validation | None = None
    best_weights: Weights | None = None
    mean_weights: Weights | None = None  # the running mean
    began: float = field(default_factory=time.time)
    # What TensorBoard was given: each point's tag, value, step and training time.
    scalars: list[tuple[str, float, int, float]] = field(default_factory=list)
    stopped_at: int | None = None  # the step at which a callback ended the training early

    def begin_attempt(self, hardware: Hardware) -> Hardware:
        """The record's `hardware`. It names any `earlier` one, so that no report pools the time."""
        self.attempts += 1
        earlier = [each for each in self.hardware if each != hardware]
        self.hardware = [*earlier, hardware]
        return {**hardware, "earlier": earlier} if earlier else hardware

    def count_step(self, seconds: float, pass_seconds: float, loss: float) -> None:
        self.step += 1
        self.train_s += seconds
        self.losses.append(loss)
        for times, latest in ((self.step_seconds, seconds), (self.pass_seconds, pass_seconds)):
            times.append(latest)
            if len(times) > 2 * _TIMED_STEPS:
                del times[:-_TIMED_STEPS]

    def note_machine(self, free_share: float | None, peak_bytes: int | None) -> None:
        if free_share is not None:
            self.free_shares += free_share
            self.looks += 1
        self.peak_bytes = max(self.peak_bytes or 0, peak_bytes or 0) or None

    def keep(self, weights: Weights, step: int) -> None:
        self.best_step = step
        self.best_weights = {name: each.to("cpu", copy=True) for name, each in weights.items()}

    def still_improving(self, metric: str) -> bool:
        """Whether the last third of the training still lowered the validation error by much."""
        kind: Literal["forced", "free"] = "forced" if metric == "nll" else "free"
        errors = [error_of(metric, point[kind]) for point in self.curve]
        early = errors[: 2 * len(errors) // 3]
        if not early or self.stopped_at or not self.best_step:
            return False
        gain = {"nll": 0.01 * min(early), "accuracy": 0.01}.get(metric, 0.1 * min(early))
        return min(errors) < min(early) - gain or min(errors) < min(early) == math.inf

    @property
    def times(self) -> Times:
        return {
            "train_s": self.train_s,
            "step_ms": _median_ms(self.step_seconds),
            "pass_ms": _median_ms(self.pass_seconds),
            "wall_s": self.wall_s,
            "busy": busy(self.free_shares / self.looks) if self.looks else None,
        }


def _median_ms(seconds: list[float]) -> float | None:
    return 1000 * statistics.median(seconds[-_TIMED_STEPS:]) if seconds else None
