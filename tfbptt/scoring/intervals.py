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
_GROWING = 0.25  # widths that grow by a smaller power of the steps count as constant


@dataclass
class Intervals:
    ends: list[int]  # of the stretches of steps ahead that share a width
    half_widths: list[list[list[float]]]  # [stretches, L, O]

    @property
    def reach(self) -> int:
        return self.ends[-1]

    def at(self, level: float, ahead: np.ndarray) -> np.ndarray:
        """Half widths [T, O] at those steps ahead [T], from 0.

        Past the `reach`, they go on growing by the power of the steps by which they last grew.
        """
        weights = [np.interp(level, LEVELS, each) for each in np.eye(len(LEVELS))]
        widths = np.tensordot(self.half_widths, weights, (1, 0))
        stretch = np.searchsorted(self.ends, ahead, "right").clip(max=len(widths) - 1)
        middles = (np.add(self.ends, [0, *self.ends[:-1]]) + 1) / 2
        earlier = max(int(middles.searchsorted(middles[-1] / 2, "right")) - 1, 0)
        with np.errstate(all="ignore"):
            power = np.log(widths[-1] / widths[earlier]) / np.log(middles[-1] / middles[earlier])
        power = np.where(power > _GROWING, power.clip(max=1), 0)
        return widths[stretch] * ((ahead[:, None] + 1) / self.reach).clip(min=1) ** power


def calibrate(model: Forecaster, data: Windows) -> Intervals | None:
    """None unless the targets are numbers and the free runs stay finite."""
    dataset, part = data.dataset, data.dataset.validation
    if dataset.protocol.head != "gaussian":
        return None
    # Errors are measured as far ahead as half the scored rows lie past the warm-up, or 2 * _ENOUGH.
    places = np.sort((part.steps - part.warmup)[part.known & (part.steps >= part.warmup)])
    reach = min(int(places[-min(len(places) // 2 + 1, 2 * _ENOUGH)]) + 1, _FAR)
    near = min(max(data.horizon or 0, _NEAR), reach)
    origins = max(_NEAR_ORIGINS // (dataset.outputs // 16 + 1), _FAR_ORIGINS)
    errors, ahead = errors_ahead(model, _padded(part, near), near, origins)
    if reach > near:
        more, further = errors_ahead(model, _padded(part, reach), reach, _FAR_ORIGINS)
        errors, ahead = np.r_[errors, more[further >= near]], np.r_[ahead, further[further >= near]]
    if not np.isfinite(errors).all():
        return None
    ends = _stretches(np.bincount(ahead), near, min(_ENOUGH, len(places) // 2))
    order = ahead.argsort()
    groups = np.split(np.abs(errors[order]), ahead[order].searchsorted(ends[:-1]))
    widths = np.array([np.quantile(each, np.divide(LEVELS, 100), 0) for each in groups])
    return Intervals(ends, (widths * _allowance(widths, ends, len(places))).tolist())


def _allowance(widths: np.ndarray, ends: list[int], rows: int) -> np.ndarray:
    """Student's factor for widths [stretches, L, O] that rest on few independent errors.

    An error with n times the first step's variance sums about n shocks, which its neighbours share.
    """
    from scipy.special import ndtri, stdtrit  # prediction does without it

    size = widths.mean(1, keepdims=True)
    shocks = np.square(size / np.where(size[0] > 0, size[0], np.inf))
    independent = rows / shocks.clip(1, np.reshape(ends, (-1, 1, 1)))
    tail = 0.5 + np.divide(LEVELS, 200)[:, None]
    return np.asarray(stdtrit(independent.clip(min=2), tail) / ndtri(tail))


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

    For one long run, `last` is the share over all of it.
    """
    errors, ahead = errors_ahead(model, data.dataset.test, data.horizon, _NEAR_ORIGINS)
    inside = np.abs(errors) <= intervals.at(REPORTED_LEVEL, ahead)
    last = ahead == ahead.max() if data.horizon else ahead >= min(1, ahead.max())
    return {
        "level": REPORTED_LEVEL,
        "first": inside[ahead == 0].mean(),
        "last": inside[last].mean(),
    }
