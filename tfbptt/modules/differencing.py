"""Forecasting changes, y(t) - y(t - lag), in place of levels: the mend for trends and seasons.

Shapes: B batch, T steps, O outputs.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tfbptt.core.batch import Batch, Carry, Forecaster
from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Part


def changes_of(part: Part, lag: int) -> tuple[Part, list[float]]:
    """The part as changes of unit size, and their size [O] before scaling."""
    changes = np.where((part.steps >= lag)[:, None], part.y - np.roll(part.y, lag, 0), 0)
    known = part.known_across(lag)
    if not known.any():
        raise UserError(f"No two known training steps are {lag} apart. Lower model.difference.")
    size = np.sqrt(np.square(changes[known], dtype=np.float64).mean(0))
    size[size == 0] = 1
    scaled = (changes / size).astype(np.float32)
    return Part(part.x, scaled, known, part.lengths, part.warmup), size.tolist()


def as_changes(batch: Batch, lag: int, size: Sequence[float]) -> Batch:
    """A training batch of changes. A window's first `lag` steps have none, and carry no loss."""
    x, y, mask = batch
    changes = pad((y[:, lag:] - y[:, :-lag]) / y.new_tensor(size), (0, 0, lag, 0))
    return Batch(x, changes, mask & (torch.arange(y.shape[1], device=y.device) >= lag))


class Differenced:
    """Gives levels from a forecaster of changes.

    The carry is the inner one, the last `lag` levels [B, lag, O] with the oldest first, and
    whether each of them exists yet [B, lag, 1].
    """

    def __init__(self, inner: Forecaster, lag: int, size: Sequence[float]) -> None:
        self.inner, self.lag, self.size = inner, lag, list(size)

    def start(self, batch: int) -> Carry:
        inner = self.inner.start(batch)
        zeros = inner[0].new_zeros
        return *inner, zeros(batch, self.lag, len(self.size)), zeros(batch, self.lag, 1)

    def forced(self, x: Tensor, y: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        levels = torch.cat([carry[-2], y.to(carry[-2])], 1)
        exists = pad(carry[-1], (0, 0, 0, y.shape[1]), value=1)
        size, base = levels.new_tensor(self.size), levels[:, : -self.lag]
        o, inner = self.inner.forced(x, exists[:, : -self.lag] * (y - base) / size, carry[:-2])
        return base + size * o, (*inner, levels[:, -self.lag :], exists[:, -self.lag :])

    def free(self, x: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        o, inner = self.inner.free(x, carry[:-2])
        steps = o.shape[1]
        changes = pad(o * o.new_tensor(self.size), (0, 0, 0, -steps % self.lag))
        seasons = torch.cat([carry[-2], changes], 1).unflatten(1, (-1, self.lag))
        levels = seasons.cumsum(1).flatten(1, 2)[:, : self.lag + steps]
        exists = pad(carry[-1], (0, 0, 0, steps), value=1)
        return levels[:, self.lag :], (*inner, levels[:, -self.lag :], exists[:, -self.lag :])
