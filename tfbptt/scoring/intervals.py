"""Prediction intervals from a forecaster's errors on the validation part.

Errors and widths are in the forecaster's own scale. Shapes: N errors, O outputs, L levels.
"""

from dataclasses import dataclass, replace

import numpy as np

from tfbptt.core.batch import Forecaster
from tfbptt.core.records import Record
from tfbptt.data.dataset import Part
from tfbptt.data.windows import Windows
from tfbptt.scoring.scores import errors_ahead

LEVELS = (50, 60, 70, 80, 85, 90, 95, 97.5, 99)  # in percent; those between are interpolated
REPORTED_LEVEL = 90
_NEAR, _FAR = 32, 2048  # steps ahead: many short runs measure the first, and a few long the rest
_NEAR_ORIGINS, _FAR_ORIGINS = 384, 32
_ENOUGH = 100  # errors, for a step ahead to have a width of its own
_INDEPENDENT = 20  # errors that a width must rest on, past the horizon that the user asked for
_SETTLED = 10  # errors have stopped growing if the runs are this many times as long as they last


@dataclass
class Intervals:
    ends: list[int]  # of the stretches of steps ahead that share a width
    half_widths: list[list[list[float]]]  # [stretches, L, O]
    # [O]: how many steps ahead the widths hold, which may be infinite. By default, all stretches.
    reaches: list[float] | None = None

    @property
    def reach(self) -> np.ndarray:
        return np.array(self.reaches or self.ends[-1:])

    def at(self, level: float, ahead: np.ndarray) -> np.ndarray:
        """Half widths [T, O] at those steps ahead [T, O or 1], from 0. NaN where none is known."""
        weights = [np.interp(level, LEVELS, each) for each in np.eye(len(LEVELS))]
        widths = np.tensordot(self.half_widths, weights, (1, 0))
        stretch = np.searchsorted(self.ends, ahead, "right").clip(max=len(widths) - 1)
        return np.where(ahead + 1 <= self.reach, np.take_along_axis(widths, stretch, 0), np.nan)


def calibrate(model: Forecaster, data: Windows) -> Intervals | None:
    """None unless the targets are a table's numbers and the free runs stay finite."""
    dataset, part, horizon = data.dataset, data.dataset.validation, data.spec["horizon"]
    if dataset.protocol.head != "gaussian" or not dataset.is_tabular:
        return None
    # Errors are measured up to the horizon, and further on while half the scored rows, or
    # 2 * _ENOUGH of them, lie that far past their series' warm-up.
    places = np.sort((part.steps - part.warmup)[part.known & (part.steps >= part.warmup)])
    reach = min(int(places[-min(len(places) // 2 + 1, 2 * _ENOUGH)]) + 1, _FAR)
    reach = max(reach, min(horizon, int(places[-1]) + 1, _FAR))
    near = min(max(horizon, _NEAR), reach)
    origins = max(_NEAR_ORIGINS // (dataset.outputs // 16 + 1), _FAR_ORIGINS)
    runs, steps = errors, ahead = errors_ahead(model, _padded(part, near), near, origins)
    if reach > near:
        runs, steps = errors_ahead(model, _padded(part, reach), reach, _FAR_ORIGINS)
        errors, ahead = np.r_[errors, runs[steps >= near]], np.r_[ahead, steps[steps >= near]]
    if not (np.isfinite(errors).all() and np.isfinite(runs).all()):
        return None
    ends = _stretches(np.bincount(ahead), near, min(_ENOUGH, len(places) // 2))
    order = ahead.argsort()
    groups = np.split(np.abs(errors[order]), ahead[order].searchsorted(ends[:-1]))
    widths = np.array([np.quantile(each, np.divide(LEVELS, 100), 0) for each in groups])

    lasting = _lasting(widths, ends, runs[steps == 0], runs[steps > 0])
    # Neither the rows nor the runs that were made can give more independent errors than they hold.
    counts, lengths = np.array([[len(each)] for each in groups]), np.diff([0, *ends])[:, None]
    independent = np.minimum(len(places) / lasting, counts / np.minimum(lasting, lengths))
    holds = (independent >= _INDEPENDENT) | (np.r_[0, ends[:-1]] < horizon)[:, None]
    reaches = np.take(ends, holds.cumprod(0).sum(0) - 1).astype(float)
    if dataset.inputs:  # without them, a trend too slow for validation to show would take over
        reaches[lasting.max(0) * _SETTLED <= reach] = np.inf
    return Intervals(ends, (widths * _allowance(independent)).tolist(), reaches.tolist())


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
    size = 2 * len(errors) + 2
    times = []
    for column in errors.T:
        products = np.fft.irfft(np.abs(np.fft.rfft(column.astype(float), size)) ** 2)
        positive = products[1 : (products[: size // 2] <= 0).argmax() or len(errors)]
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
    place = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    last = np.repeat(part.lengths - 1, lengths)
    rows = np.repeat(part.starts, lengths) + np.minimum(place, last)
    known = part.known[rows] & (place <= last)
    return replace(part, x=part.x[rows], y=part.y[rows], known=known, lengths=lengths)


def _stretches(counts: np.ndarray, near: int, enough: int) -> list[int]:
    """The errors of a few long runs move together, so past `near` each stretch doubles."""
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
    sooner = (reach := intervals.reach.min()) < (data.horizon or np.inf)
    horizon = int(reach) if sooner else data.horizon
    errors, ahead = errors_ahead(model, data.dataset.test, horizon, _NEAR_ORIGINS)
    inside = np.abs(errors) <= intervals.at(REPORTED_LEVEL, ahead[:, None])
    last = ahead == ahead.max() if horizon else ahead >= min(1, ahead.max())
    shares = {"first": inside[ahead == 0].mean(), "last": inside[last].mean()}
    return {"level": REPORTED_LEVEL, **shares, **({"ahead": horizon} if sooner else {})}
