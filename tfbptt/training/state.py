"""How far a fit has come: all that a resumed run needs besides the weights and the optimiser."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from tfbptt.core.records import Record

# The median step time rests on at most this many steps, the latest.
_TIMED_STEPS = 10_000


@dataclass
class FitState:
    step: int = 0
    train_s: float = 0.0  # in training steps alone, over all attempts
    wall_s: float = 0.0  # with validation, saving and scoring
    attempts: int = 0
    hardware: list[Record] = field(default_factory=list)  # that steps were timed on, in order
    step_seconds: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # since the last validation
    curve: list[Record] = field(default_factory=list)  # one point for each validation
    best_step: int = 0
    best_validation: dict[str, Any] | None = None
    best_weights: dict[str, Tensor] | None = None
    mean_weights: dict[str, Tensor] | None = None  # the running mean, as last saved

    def begin_attempt(self, hardware: Record) -> Record:
        """The record's `hardware`. It names any `earlier` one, so that no report pools the time."""
        self.attempts += 1
        earlier = [each for each in self.hardware if each != hardware]
        self.hardware = [*earlier, hardware]
        return hardware | ({"earlier": earlier} if earlier else {})

    def count_step(self, seconds: float, loss: float) -> None:
        self.step += 1
        self.train_s += seconds
        self.losses.append(loss)
        self.step_seconds.append(seconds)
        if len(self.step_seconds) > 2 * _TIMED_STEPS:
            del self.step_seconds[:-_TIMED_STEPS]

    def as_record(self) -> Record:
        timed = self.step_seconds[-_TIMED_STEPS:]
        step_ms = 1000 * statistics.median(timed) if timed else None
        return {
            "steps": self.step,
            "best_step": self.best_step,
            "time": {"train_s": self.train_s, "step_ms": step_ms, "wall_s": self.wall_s},
            "attempts": self.attempts,
            "validation": self.best_validation,
            "curve": self.curve,
        }
