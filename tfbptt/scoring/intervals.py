"""Prediction intervals from a forecaster's errors on the validation part.

Errors and widths are in the forecaster's own scale. Shapes: N errors, O outputs, L levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from tfbptt.core.batch import Forecaster
from tfbptt.core.machine import true_float32
from tfbptt.core.records import Record
from tfbptt.data.dataset import Part
from tfbptt.data.windows import Windows
from tfbptt.scoring.passes import passes

LEVELS = (50, 60, 70, 80, 85, 90, 95, 97.5, 99)  # in percent; those between are interpolated
REPORTED_LEVEL = 90
_NEAR, _FAR = 32, 2048  # steps ahead: many short runs measure the first, and a few long the rest
_NEAR_ORIGINS, _FAR_ORIGINS = 384, 32
_ENOUGH = 100  # errors, for a step ahead to have a width of its own
_INDEPENDENT = 20  # errors that a width must rest on, past the horizon that the user asked for
_DIFFERS = 2.5  # standard errors, from which on a series has a factor of its own
_SETTLED = 10  # errors have stopped growing if the runs are this many times as long as they last


@dataclass
class Intervals:
    ends: list[int]  # of the stretches of steps ahead that share a width
    half_widths: list[list[list[float]]]  # [stretches, L, O]
    # [O]: how many steps ahead the widths hold, which may be infinite. By default, all stretches.
    reaches: list[float] | None = None
    # By a series' label, [2, O]: factors on its widths at the first step ahead and at later ones.
    factors: dict[str, list[list[float]]] = field(default_factory=dict)

    @property
    def reach(self) -> np.ndarray:
        return np.array(self.reaches or self.ends[-1:])

    def at(
        self,
        level: float,
        ahead: np.ndarray,
        labels: Sequence[str | None] = (None,),
        series: np.ndarray | int = 0,
    ) -> np.ndarray:
        """Half widths [T, O] at those steps ahead [T, O or 1], from 0. NaN where none is known.

        `series` [T] gives each step's place in `labels`.
        """
        weights = [np.interp(level, LEVELS, each) for each in np.eye(len(LEVELS))]
        widths = np.tensordot(self.half_widths, weights, (1, 0))
        stretch = np.searchsorted(self.ends, ahead, "right").clip(max=len(widths) - 1)
        usual = np.ones((2, widths.shape[1]))
        own = np.array([self.factors.get(str(each), usual) for each in labels])[series]
        factors = np.where(ahead > 0, own[..., 1, :], own[..., 0, :])
        widths = np.take_along_axis(widths, stretch, 0) * factors
        return np.where(ahead + 1 <= self.reach, widths, np.nan)


@torch.no_grad()
@true_float32()
def errors_ahead(model: Forecaster, part: Part, horizon: int | None, most: int) -> list[np.ndarray]:
    """Scaled errors [N, O] from `most` origins, their steps ahead [N] from 0, and series [N]."""
    found = []
    for is_free, o, rows, ahead in passes(model, part, part.y.shape[1], horizon, most):
        kept = ahead >= is_free  # the forced pass gives the first step
        found.append(((o.numpy() - part.y[rows])[kept], ahead[kept], part.series[rows[kept]]))
    return list(map(np.concatenate, zip(*found, strict=True)))


def calibrate(model: Forecaster, data: Windows) -> Intervals | None:
    """None unless the targets are a table's numbers and the free runs stay finite."""
    dataset, part, horizon = data.dataset, data.dataset.validation, data.spec["horizon"]
    if dataset.protocol.head != "gaussian" or not dataset.is_tabular:
        return None
    # `reach` is how many steps ahead errors are measured: to the horizon, and further where there
    # are rows for it. A step ahead has enough if half of the scored rows, or 2 * _ENOUGH of them,
    # lie at least that far past their series' warm-up.
    places = np.sort((part.steps - part.warmup)[part.known_from(part.warmup)])
    reach = min(int(places[-min(len(places) // 2 + 1, 2 * _ENOUGH)]) + 1, _FAR)
    reach = max(reach, min(horizon, int(places[-1]) + 1, _FAR))
    near = min(max(horizon, _NEAR), reach)
    origins = max(_NEAR_ORIGINS // (dataset.outputs // 16 + 1), _FAR_ORIGINS)
    errors, ahead, series = errors_ahead(model, _padded(part, near), near, origins)
    if not np.isfinite(errors).all():
        return None
    factors = _factors(errors, ahead, series, len(part.lengths))
    errors = errors / factors[series, ahead.clip(max=1)]
    far_errors, far_step = errors, ahead  # of the longest free runs
    if reach > near:
        far_errors, far_step, series = errors_ahead(
            model, _padded(part, reach), reach, _FAR_ORIGINS
        )
        far_errors = far_errors / factors[series, far_step.clip(max=1)]
        beyond = far_step >= near
        errors, ahead = np.r_[errors, far_errors[beyond]], np.r_[ahead, far_step[beyond]]
    if not np.isfinite(far_errors).all():
        return None
    ends = _stretches(np.bincount(ahead), near, min(_ENOUGH, len(places) // 2))
    order = ahead.argsort()
    groups = np.split(np.abs(errors[order]), ahead[order].searchsorted(ends[:-1]))
    widths = np.array([np.quantile(each, np.divide(LEVELS, 100), 0) for each in groups])

    lasting = _lasting(widths, ends, far_errors[far_step == 0], far_errors[far_step > 0])
    # The number of independent errors is limited by the rows, and by the free runs that were made.
    counts, lengths = np.array([[len(each)] for each in groups]), np.diff([0, *ends])[:, None]
    independent = np.minimum(len(places) / lasting, counts / np.minimum(lasting, lengths))
    holds = (independent >= _INDEPENDENT) | (np.r_[0, ends[:-1]] < horizon)[:, None]
    reaches = np.take(ends, holds.cumprod(0).sum(0) - 1).astype(float)
    # Once errors have stopped growing, the last width holds for ever. Not so without inputs, where
    # a trend that is too slow for validation to show would take over.
    if dataset.inputs:
        reaches[lasting.max(0) * _SETTLED <= reach] = np.inf
    own = {n: f.tolist() for n, f in zip(part.labels, factors, strict=False) if (f != 1).any()}
    return Intervals(ends, (widths * _allowance(independent)).tolist(), reaches.tolist(), own)


def _factors(errors: np.ndarray, ahead: np.ndarray, series: np.ndarray, count: int) -> np.ndarray:
    """[series, 2, O]: how large each series' errors are, at the first step ahead and at later ones.

    A series is like the median one, and its later steps like its first, unless its errors differ
    by more than chance. A factor of 1 suits all series together, so a new series gets that.
    """
    factors = np.ones((count, 2, errors.shape[1]))
    logs, rows, first = factors[:, 0] * 0, np.bincount(series[ahead == 0], minlength=count), None
    for kind, chosen in enumerate((ahead == 0, ahead > 0)):
        if count == 1 or not chosen.any():
            break
        sizes, whose = np.abs(errors[chosen]) + np.float64(1e-6), series[chosen]
        counts = np.bincount(whose, minlength=count)
        sums = np.transpose([np.bincount(whose, each, count) for each in sizes.T])
        means = np.where(sums > 0, sums / counts.clip(1)[:, None], 1)
        excess = np.log(means) - logs
        excess -= np.median(excess[counts > 0], 0)
        first = means if first is None else first
        shocks = np.median(np.square(means / first)[counts > 0], 0)  # as in `_lasting`
        lasting = np.maximum(_correlation_time(errors[chosen] / means[whose]), shocks)
        independent = np.minimum(rows, counts)[:, None] / lasting
        # The logarithm of a mean of n absolute errors has a standard error of about n ** -0.5.
        differs = (np.abs(excess) * np.sqrt(independent) > _DIFFERS) & (counts >= 10)[:, None]
        logs = logs + excess * differs
        own = np.exp(logs)
        apart, pooled = (np.percentile(e, REPORTED_LEVEL, 0) for e in (sizes / own[whose], sizes))
        factors[:, kind] = own * apart / pooled
    return factors


def _lasting(
    widths: np.ndarray, ends: list[int], forced: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """[stretches, O]: for how many rows an error lasts, so that they count as one measurement.

    An error with n times the first step's variance sums about n shocks, which its neighbours share.
    The errors [N, O] of the `forced` pass and of `free` runs may show that it lasts longer.
    """
    size = widths.mean(1)
    shocks = np.square(size / np.where(size[0] > 0, size[0], np.inf))
    lasting = np.maximum(shocks, _correlation_time(free)).clip(max=np.reshape(ends, (-1, 1)))
    return np.asarray(np.maximum(lasting, _correlation_time(forced)))


def _correlation_time(errors: np.ndarray) -> np.ndarray:
    """[O], of errors in time order: Bartlett's sum of the squared autocorrelations, up to the
    first that is not positive. It is 1 for white noise."""
    size = 2 ** (2 * len(errors) + 1).bit_length()  # a power of two is by far the fastest
    times = []
    for column in errors.T:
        products = np.fft.irfft(np.abs(np.fft.rfft(column.astype(float), size)) ** 2)
        positive = products[1 : (products[: len(errors) + 1] <= 0).argmax() or len(errors)]
        times.append(1 + 2 * np.square(positive / (products[0] or 1)).sum())
    return np.array(times)


def _allowance(independent: np.ndarray) -> np.ndarray:
    """Student's factor [stretches, L, O] for widths that rest on so many errors [stretches, O].

    A percentile learns about half as much from an error as a standard deviation does.
    """
    from scipy.special import ndtri, stdtrit  # prediction does without it

    tail = 0.5 + np.divide(LEVELS, 200)[:, None]
    return np.asarray(stdtrit((independent[:, None] / 2).clip(min=2), tail) / ndtri(tail))


def _padded(part: Part, steps: int) -> Part:
    """With unknown steps after each series, so that a free run may start at any of its own."""
    lengths = part.lengths + steps - 1
    series = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.cumsum(lengths) - lengths
    rows, known = part.rows_at(series, np.arange(len(series)) - starts[series])
    padded = replace(part, x=part.x[rows], y=part.y[rows], known=known, lengths=lengths)
    return replace(padded, bridges=part.has_blanks)  # nothing that is scored follows the padding


def _stretches(counts: np.ndarray, near: int, enough: int) -> list[int]:
    """The ends of the stretches of steps ahead, each with `enough` of the errors that are counted.

    Past `near` they come from a few long runs and move together, so there each stretch doubles.
    """
    ends, total = [0], np.r_[0, counts.cumsum()]
    for end in range(1, len(total)):
        if total[end] - total[ends[-1]] >= max(enough, 1) and (end <= near or end >= 2 * ends[-1]):
            ends.append(end)
    return [*ends[1:-1], len(counts)]  # the rest joins the last stretch


def coverage(model: Forecaster, data: Windows, intervals: Intervals) -> Record:
    """The share of the test values inside the intervals, one step ahead and at the horizon.

    For one long run, `last` is the share over all of it. If the intervals end sooner, `last` is
    the share at their last step, which `ahead` then gives.
    """
    ends_early = (reach := intervals.reach.min()) < (data.horizon or np.inf)
    horizon = int(reach) if ends_early else data.horizon
    errors, ahead, series = errors_ahead(model, test := data.dataset.test, horizon, _NEAR_ORIGINS)
    labels = test.labels or [""] * len(test.lengths)
    inside = np.abs(errors) <= intervals.at(REPORTED_LEVEL, ahead[:, None], labels, series)
    last = ahead == ahead.max() if horizon else ahead >= min(1, ahead.max())
    shares = {"first": inside[ahead == 0].mean(), "last": inside[last].mean()}
    return {"level": REPORTED_LEVEL, **shares, **({"ahead": horizon} if ends_early else {})}
