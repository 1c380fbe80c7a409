"""Teacher forcing as a weight per step: 1 feeds the true output back, 0 the model's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfbptt.core.errors import check_choice, check_range

RULES = ("always", "never", "scheduled", "sparse", "blend")

# How far a schedule has come, 0 to 1, at a share of the training, 0 to 1.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda share: share,
    "exponential": lambda share: math.expm1(-5 * share) / math.expm1(-5),
    "inverse_sigmoid": lambda share: (1 + math.tanh(6 * share - 3) / math.tanh(3)) / 2,
}


@dataclass(frozen=True)
class Forcing:
    name: str = "always"
    # scheduled: a coin per step, whose chance of the truth goes from `start` to `end` over the
    # share `until` of the training. The rest trains at `end`, while the learning rate still counts
    schedule: str = "linear"
    start: float = 1.0
    end: float = 0.0
    until: float = 0.6
    every: int = 4  # sparse: the truth at every k-th step
    alpha: float = 0.5  # blend: the truth's share in what is fed

    def __post_init__(self) -> None:
        check_choice("forcing", self.name, RULES)
        check_choice("forcing.schedule", self.schedule, SCHEDULES)
        for key in ("start", "end", "alpha"):
            check_range(f"forcing.{key}", getattr(self, key), 0, 1)
        check_range("forcing.until", self.until, 0.001, 1)
        check_range("forcing.every", self.every, 1, 10**9)

    def level(self, progress: float) -> float:
        """The mean weight at a share of the training."""
        if self.name == "scheduled":
            gone = SCHEDULES[self.schedule](min(progress / self.until, 1))
            return self.start + (self.end - self.start) * gone
        return {"always": 1.0, "never": 0.0, "sparse": 1 / self.every, "blend": self.alpha}[
            self.name
        ]

    def weights(
        self, batch: int, steps: int, progress: float, random: np.random.Generator
    ) -> np.ndarray:
        """[B, T]: the weight of y(t) in what step t + 1 reads."""
        if self.name == "scheduled":
            return random.random((batch, steps)) < self.level(progress)
        if self.name == "sparse":
            return np.tile(np.arange(1, steps + 1) % self.every == 0, (batch, 1))
        return np.full((batch, steps), self.level(progress))
