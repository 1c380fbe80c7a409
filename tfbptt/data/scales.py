"""How a table's targets are scaled: all series alike or each on its own, and by a logarithm or not.

Every choice and every figure here comes from training rows. Shapes: T steps, O targets.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from tfbptt.core.errors import UserError

# Series whose sizes lie within this factor are taken for measurements of one thing.
_ALIKE = 2.0
_KNEE = 0.05  # of a series' mean: below it the logarithm turns linear, so that zeros can occur
_GROWTH = 1.5  # a series counts as growing if its last third is this many times its first
_CLEAR_GAIN = 0.01  # nats a step, by which a logarithm must make the changes more likely
_LARGEST_LOGARITHM = 100.0

Array = TypeVar("Array", bound=Any)  # of NumPy or of torch


@dataclass(frozen=True)
class Scaler:
    """Maps each column [C] to about zero mean and unit variance.

    A column with a `knee` above 0 is first taken as asinh(value / knee), which is a logarithm
    for values well above the knee, and serves zero and below too.
    After `map(torch.tensor)` it scales tensors, for derivatives and for the export.
    """

    mean: np.ndarray
    std: np.ndarray
    knee: np.ndarray | None = None

    @classmethod
    def fit(cls, blocks: Sequence[np.ndarray], knee: np.ndarray | None = None) -> "Scaler":
        """From blocks [T, C], leaving out missing values. A constant column keeps its scale."""
        mean, std = np.zeros(blocks[0].shape[1]), np.ones(blocks[0].shape[1])
        blocks = [_asinh(each, knee) for each in blocks]
        for index in range(len(mean)):  # by column, to hold no second copy of a large table
            values = np.concatenate([block[:, index] for block in blocks]).astype(np.float64)
            values = values[~np.isnan(values)]
            if len(values):
                mean[index] = values.mean()
                std[index] = values.std() if values.min() < values.max() else 1.0
        return cls(mean, std, knee)

    @classmethod
    def identity(cls, columns: int) -> "Scaler":
        return cls(np.zeros(columns), np.ones(columns))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Scaler":
        return cls(**saved).map(lambda each: np.array(each, float))

    @classmethod
    def stacked(cls, scalers: Sequence["Scaler"]) -> "Scaler":
        """One whose fields are [N, C], to `pick` from."""
        mean, std, knee = zip(*((each.mean, each.std, each.knee) for each in scalers), strict=True)
        return cls(np.array(mean), np.array(std), None if knee[0] is None else np.array(knee))

    def map(self, function: Callable[[Any], Any]) -> "Scaler":
        knee = None if self.knee is None else function(self.knee)
        return Scaler(function(self.mean), function(self.std), knee)

    def pick(self, index: np.ndarray | int) -> "Scaler":
        return self.map(lambda each: each[index])

    def scale(self, values: Array) -> Array:
        """[..., C] from the data's units."""
        return (_asinh(values, self.knee) - self.mean) / self.std

    def unscale(self, values: Array) -> Array:
        """[..., C] to the data's units, in float64."""
        values = values * self.std + self.mean
        if self.knee is None:
            return values
        xp, bounded = _library_of(values), values.clip(-_LARGEST_LOGARITHM, _LARGEST_LOGARITHM)
        return xp.where(self.knee > 0, self.knee * xp.sinh(bounded), values)

    def scale_series(self, values: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
        """[T, C] as a model reads it: scaled, in float32, and with gaps filled from the past alone.

        A missing value repeats the last known one. Ahead of the first stands the scaled step
        `before` [C], which by default is the training mean.
        """
        scaled = np.empty(values.shape, np.float32)
        for index in range(values.shape[1]):
            column = self.pick(index).scale(values[:, index])
            known = ~np.isnan(column)
            if not known.all():
                last_known = np.maximum.accumulate(np.where(known, np.arange(len(known)), 0))
                column = np.where(known, column, 0 if before is None else before[index])[last_known]
            scaled[:, index] = column
        return scaled


def _library_of(values: Any) -> ModuleType:
    """NumPy or torch. This module cannot import torch, since `inspect` starts without it."""
    return import_module(type(values).__module__.partition(".")[0])


def _asinh(values: Array, knee: np.ndarray | None) -> Array:
    if knee is None:
        return values
    xp = _library_of(values)
    return xp.where(knee > 0, xp.asinh(values / xp.where(knee > 0, knee, 1)), values)


def _mean(values: np.ndarray) -> np.ndarray:
    """Each column's mean over its known values, or 0 if it has none: [O]."""
    return np.asarray(np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1))


def naive_error(y: np.ndarray, season: int) -> np.ndarray:
    """[O]: the mean of |y(t) - y(t - season)|, which MASE divides by.

    If that is zero or unknown, it falls back on the mean of |y(t) - y(t-1)|, of |y|, or on 1.
    """
    error = np.zeros(y.shape[1])
    for values in (y[season:] - y[:-season], np.diff(y, axis=0), y, np.ones((1, y.shape[1]))):
        error = np.where(error > 0, error, _mean(np.abs(values)))
    return error


def launch_of(y: np.ndarray) -> int:
    """The step at which a series [T, O] first changes, if that is past its middle; else 0.

    The values before it, such as the zeros before a product is sold, say nothing of its scale.
    """
    launch = 0
    for column in y.T:
        known = np.flatnonzero(~np.isnan(column))
        first = np.flatnonzero(column[known] != column[known[:1]])[:1]
        if len(first) and len(known) / 2 < first[0]:
            launch = max(launch, int(known[first[0]]))
    return launch


def shows_scale(y: np.ndarray) -> bool:
    """Whether each target of a series [T, O] changes, and did not stand still for most of it."""
    return not launch_of(y) and bool(len(y) and (np.fmin.reduce(y) < np.fmax.reduce(y)).all())


@dataclass
class Scales:
    """Each series' own scaler. It makes the naive forecast's errors equally large in all."""

    season: int
    logarithm: list[bool]  # [O]
    spread: list[float]  # [O]: the standard deviation of all training rows, in naive errors
    by_label: dict[str, Scaler] = field(default_factory=dict)

    @classmethod
    def fit(cls, training: dict[str, np.ndarray], season: int, logarithm: list[bool]) -> "Scales":
        unit = cls(season, logarithm, [1.0] * len(logarithm))
        spread = Scaler.fit([unit._new(y).scale_series(y) for y in training.values()]).std
        scales = cls(season, logarithm, spread.tolist())
        scales.by_label = {label: scales._new(y) for label, y in training.items()}
        return scales

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Scales":
        by_label = {label: Scaler.restore(each) for label, each in saved["by_label"].items()}
        return cls(saved["season"], saved["logarithm"], saved["spread"], by_label)

    def scaler_for(self, label: str | None, past: np.ndarray) -> Scaler:
        """A series that was not trained on takes its scale from its known `past` [T, O]."""
        if label in self.by_label:
            return self.by_label[label]
        if (~np.isnan(past)).sum(0).min() < 2:
            raise UserError(
                "Each series has a scale of its own, and a new one takes it from its known past. "
                "Give at least two rows of history or warm-up."
            )
        return self._new(past[launch_of(past) :])

    def _new(self, y: np.ndarray) -> Scaler:
        knee = knee_of([y], self.logarithm)
        y = _asinh(y, knee)
        return Scaler(_mean(y), naive_error(y, self.season) * self.spread, knee)


def knee_of(ys: Sequence[np.ndarray], logarithm: Sequence[bool]) -> np.ndarray | None:
    if not any(logarithm):
        return None
    size = _mean(np.abs(np.concatenate(ys)))
    return np.asarray(_KNEE * np.where(size > 0, size, 1) * logarithm)


def differ_in_size(ys: Sequence[np.ndarray]) -> bool:
    """Whether some target is far larger in one series [T, O] than in another."""
    sizes = np.sqrt([_mean(np.square(each)) for each in ys])
    return bool((sizes.max(0) > _ALIKE * sizes.min(0)).any())


def logarithm_suits(ys: Sequence[np.ndarray], season: int, own_scales: bool) -> list[bool]:
    """For each target: whether it is never negative, and changes in proportion to its size.

    A forecast of logarithms aims at the median, which suits MASE. It suits RMSE only where the
    series has grown so much that its early changes say little of the later ones.
    """
    gains, steps, growing = np.zeros(ys[0].shape[1]), 0, np.zeros(ys[0].shape[1], bool)
    for y in (each for each in ys if len(each) > 2 * season + 2):
        knee, third = knee_of([y], [True] * y.shape[1]), len(y) // 3
        # The likelihood of Laplace changes, with the Jacobian that makes the two comparable.
        jacobian = _mean(np.log(np.hypot(y[season:], knee)))  # type: ignore[arg-type]
        ratio = naive_error(y, season) / naive_error(_asinh(y, knee), season)
        gains, steps = gains + len(y) * (np.log(ratio) - jacobian), steps + len(y)
        growing |= _mean(y[-third:]) > _GROWTH * _mean(y[:third])
    positive = ~np.any([(each < 0).any(0) for each in ys], 0)
    return list(map(bool, positive & (gains > _CLEAR_GAIN * steps) & (growing | own_scales)))
