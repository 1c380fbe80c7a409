"""Wrappers that hand a forecaster the data in another form, such as changes, and turn its outputs
back. Training takes its batches through the same transforms as scoring and prediction.

Shapes: B batch, T steps, O outputs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tfbptt.core.batch import Batch, Forecaster, is_foldable, map_carries, tensor_of
from tfbptt.core.errors import UserError
from tfbptt.core.options import ModuleOptions
from tfbptt.data.dataset import Part


def changes_of(part: Part, lag: int) -> tuple[Part, list[float]]:
    """The part as changes of unit size, and their size [O] before scaling."""
    y, known = part.imputed, part.known_across(lag)
    changes = np.where((part.steps >= lag)[:, None], y - np.roll(y, lag, 0), 0)
    if not known.any():
        raise UserError(
            f"No two known training targets are {lag} steps apart. Lower model.difference."
        )
    size = np.sqrt(np.square(changes[known], dtype=np.float64).mean(0))
    size[size == 0] = 1
    scaled = (changes / size).astype(np.float32)
    return Part(part.x, scaled, known, part.lengths, part.warmup, bridges=False), size.tolist()


class Levels(NamedTuple):
    """The carry of `Differenced`."""

    inner: Any
    y: Tensor  # [B, lag, O], the oldest first
    exists: Tensor  # [B, lag, 1]: 0 for a step before the series' start


class Differenced:
    """Gives levels from a forecaster of changes, y(t) - y(t - lag): for trends and seasons."""

    def __init__(self, inner: Forecaster, lag: int, size: Sequence[float]) -> None:
        self.inner, self.lag, self.size = inner, lag, list(size)

    @property
    def foldable(self) -> bool:
        return is_foldable(self.inner)

    def start(self, batch: int) -> Levels:
        inner = self.inner.start(batch)
        zeros = tensor_of(inner).new_zeros
        return Levels(inner, zeros(batch, self.lag, len(self.size)), zeros(batch, self.lag, 1))

    def _changes(self, y: Tensor, carry: Levels) -> tuple[Tensor, Tensor, Tensor]:
        """The changes of y [B, T, O]; the carry's levels and then y; and which of those exist."""
        levels = torch.cat([carry.y, y.to(carry.y)], 1)
        exists = pad(carry.exists, (0, 0, 0, y.shape[1]), value=1)
        changes = (y - levels[:, : -self.lag]) / levels.new_tensor(self.size)
        return exists[:, : -self.lag] * changes, levels, exists

    def for_training(self, batch: Batch) -> Batch:
        """A window's first `lag` steps have no change, and carry no loss."""
        changes, _, exists = self._changes(batch.y, self.start(len(batch.y)))
        return Batch(batch.x, changes, batch.mask & exists[:, : -self.lag, 0].bool())

    def forced(self, x: Tensor, y: Tensor, carry: Levels) -> tuple[Tensor, Levels]:
        changes, levels, exists = self._changes(y, carry)
        o, inner = self.inner.forced(x, changes, carry.inner)
        o = levels[:, : -self.lag] + levels.new_tensor(self.size) * o
        return o, Levels(inner, levels[:, -self.lag :], exists[:, -self.lag :])

    def free(self, x: Tensor, carry: Levels) -> tuple[Tensor, Levels]:
        o, inner = self.inner.free(x, carry.inner)
        steps = o.shape[1]
        changes = pad(o * o.new_tensor(self.size), (0, 0, 0, -steps % self.lag))
        seasons = torch.cat([carry.y, changes], 1).unflatten(1, (-1, self.lag))
        levels = seasons.cumsum(1).flatten(1, 2)[:, : self.lag + steps]
        exists = pad(carry.exists, (0, 0, 0, steps), value=1)
        return levels[:, self.lag :], Levels(inner, levels[:, -self.lag :], exists[:, -self.lag :])


class PerTarget:
    """Gives O outputs from a forecaster of one. The carry is the inner one, as [B, O, ...]."""

    def __init__(self, inner: Forecaster, outputs: int) -> None:
        self.inner, self.outputs = inner, outputs

    @staticmethod
    def for_training(batch: Batch, targets: Tensor) -> Batch:
        """Each window with the one of its targets that `targets` [B] names."""
        return batch._replace(y=batch.y.take_along_dim(targets[:, None, None], 2))

    def start(self, batch: int) -> Any:
        return self._by_target(self.inner.start(batch * self.outputs))

    def forced(self, x: Tensor, y: Tensor, carry: Any) -> tuple[Tensor, Any]:
        series = y.transpose(1, 2).flatten(0, 1)[..., None]
        return self._joined(*self.inner.forced(self._repeated(x), series, _as_rows(carry)))

    def free(self, x: Tensor, carry: Any) -> tuple[Tensor, Any]:
        return self._joined(*self.inner.free(self._repeated(x), _as_rows(carry)))

    def _repeated(self, x: Tensor) -> Tensor:
        return x.repeat_interleave(self.outputs, 0)

    def _by_target(self, carry: Any) -> Any:
        return map_carries(lambda each: each.unflatten(0, (-1, self.outputs)), carry)

    def _joined(self, o: Tensor, carry: Any) -> tuple[Tensor, Any]:
        return o[..., 0].unflatten(0, (-1, self.outputs)).transpose(1, 2), self._by_target(carry)


def transformed(network: Forecaster, options: ModuleOptions) -> Forecaster:
    """The network inside the transforms that its options ask for."""
    inner = PerTarget(network, options.outputs) if options.per_target else network
    size = options.change_size or [1.0] * options.outputs
    return Differenced(inner, options.difference, size) if options.difference else inner


def _as_rows(carry: Any) -> Any:
    return map_carries(lambda each: each.flatten(0, 1), carry)
