"""Teacher forcing as a weight per step: 1 feeds the true output back, 0 the model's own."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.core.fields import Options, option
from tfbptt.core.options import ModuleOptions

AUTO = "auto"
# After `forced_first`, the unroll length doubles evenly over this share of the remaining training.
_GROWING = 0.3

# Each rule, with the keys that it reads.
RULES = {
    "always": (),
    "never": ("unroll",),
    "detached": ("unroll",),  # as never, but no gradient flows through what is fed back
    "scheduled": ("schedule", "start", "end", "until"),
    "sparse": ("every",),
    "blend": ("alpha",),
}

# How far a schedule has come, 0 to 1, at a share of the training, 0 to 1.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda share: share,
    "exponential": lambda share: math.expm1(-5 * share) / math.expm1(-5),
    "inverse_sigmoid": lambda share: (1 + math.tanh(6 * share - 3) / math.tanh(3)) / 2,
}


NO_UNROLL = (
    "forcing.unroll counts the steps that a model runs on its own outputs alone, so only "
    "forcing=never and forcing=detached have it. Choose one of those, with model=hybrid or "
    "model=output_recurrent. There, forcing.unroll=1 is teacher forcing."
)


@dataclass
class Forcing(Options):
    key_prefix = "forcing."

    name: str = option("always", among=RULES)
    # scheduled: a coin for each step, whose chance of the truth goes from `start` to `end` over the
    # share `until` of the training. That leaves time to train at `end` before the rate has decayed.
    schedule: str = option("linear", among=SCHEDULES)
    start: float = option(1.0, 0, 1)
    end: float = option(0.0, 0, 1)
    until: float = option(0.6, 0.001, 1)
    # sparse: the truth at every k-th step; auto is the steps in which the data's errors double
    every: Any = option(4, 1, 10**9, among=[AUTO])
    # blend: the truth's share in what is fed; auto follows the network, see auto_alpha.py
    alpha: Any = option(0.5, 0, 1, among=[AUTO])
    # never, detached: the steps that run on own outputs before the truth comes back; see `longest`
    unroll: int | None = option(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unroll is not None and "unroll" not in RULES[self.name]:
            raise UserError(NO_UNROLL)
        if self.unroll is not None and (type(self.unroll) is not int or self.unroll < 1):
            raise UserError(
                f"forcing.unroll={self.unroll} counts the steps that run on the model's own "
                "outputs. Give a whole number from 1, which is teacher forcing."
            )
        if self.every != AUTO and not isinstance(self.every, int):
            raise UserError(f"forcing.every={self.every} counts steps. Give a whole number.")
        if self.alpha != AUTO:
            self.alpha = float(self.alpha)  # 1 and 1.0 are one run
        for each in fields(self):
            if each.name not in self.used and getattr(self, each.name) != each.default:
                message = f"forcing={self.name} does not use forcing.{each.name}. Leave it out."
                warnings.warn(message, stacklevel=3)

    def longest(self, options: ModuleOptions) -> float:
        """The unroll length if no window limited it. Without inputs, the default is the horizon."""
        if self.name == "always":
            return 1
        return self.unroll or (math.inf if options.inputs else options.horizon)

    def unroll_at(self, options: ModuleOptions, window: int, progress: float = 1.0) -> int:
        """The unroll length in a window of that many steps, at that share of the training."""
        final = int(min(self.longest(options), max(window - options.warmup, 1)))
        grown = options.rule_progress(progress) / _GROWING if options.forced_first else 1
        return min(1 << math.ceil(min(max(grown, 0), 1) * math.log2(final)), final)

    def level(self, progress: float) -> float:
        """The truth's mean weight in what is fed back, at that share of the training."""
        if self.name == "scheduled":
            gone = SCHEDULES[self.schedule](min(progress / self.until, 1))
            return self.start + (self.end - self.start) * gone
        if self.name == "sparse":
            return float(1 / self.every)
        return float({"always": 1, "blend": self.alpha}.get(self.name, 0))

    @property
    def used(self) -> dict[str, Any]:
        """The rule's name, and the keys that this rule uses."""
        return {key: getattr(self, key) for key in ("name", *RULES[self.name])}

    def weights(
        self, batch: int, steps: int, progress: float, random: np.random.Generator
    ) -> np.ndarray:
        """[B, T]: the weight of y(t) in what step t + 1 reads."""
        if self.name == "scheduled":
            return random.random((batch, steps)) < self.level(progress)
        if self.name == "sparse":
            return np.tile(np.arange(1, steps + 1) % self.every == 0, (batch, 1))
        return np.full((batch, steps), self.level(progress))
