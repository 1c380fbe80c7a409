"""Intervals over seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from tfbptt.core.schemas import Interval

CONFIDENCE = 0.95
MATCHED_WITHIN = 1.05  # parameter counts within this ratio make a fair comparison
USELESS_INTERVAL = 100  # a ratio's interval is not shown if its bounds differ by this factor

# The least and the most that a number can be; None is no limit.
Limits = tuple[float | None, float | None]
UNLIMITED: Limits = None, None
NON_NEGATIVE: Limits = 0, None
SHARE: Limits = 0, 1
DISTANCES = {"kl": NON_NEGATIVE, "hellinger": SHARE}  # of a long free run from the truth


def interval(values: Sequence[float], confidence: float = CONFIDENCE) -> Interval:
    """Student's interval for the mean of independent values. One value gives no bounds."""
    if not len(values):
        return Interval(mean=None, low=None, high=None)
    mean = float(np.mean(values))
    if len(values) == 1:
        return Interval(mean=mean, low=None, high=None)
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    half = float(stdtrit(len(values) - 1, (1 + confidence) / 2) * error)
    return Interval(mean=mean, low=mean - half, high=mean + half)


def over(values: Sequence[float | None]) -> Interval:
    """The interval over seeds or rounds; there is none if one of them diverged."""
    known = [each for each in values if each is not None]
    return interval(known if len(known) == len(values) else [])


def geometric(values: Sequence[float]) -> Interval:
    """For times, ratios and norms, whose scatter is in proportion to their size."""
    logs = interval([math.log(each) for each in values])
    mean, low, high = (
        None if each is None else math.exp(each)
        for each in (logs["mean"], logs["low"], logs["high"])
    )
    return Interval(mean=mean, low=low, high=high)


def limits_of(metric: str) -> Limits:
    return SHARE if metric == "accuracy" else NON_NEGATIVE


def bounded(point: Mapping[str, Any], limits: Limits) -> Interval:
    """Clips an interval to the possible values, for display. That loses no coverage.

    Student's interval is symmetric, so over few seeds it may reach a negative error, say.
    """
    mean, low, high = (point.get(key) for key in ("mean", "low", "high"))
    least, most = limits
    if mean is not None and low is not None and high is not None:
        low = low if least is None else min(max(low, least), mean)
        high = high if most is None else max(min(high, most), mean)
    return Interval(mean=mean, low=low, high=high)


def log_slope(x: Sequence[float], y: Sequence[float]) -> float:
    """The power p in y ≈ k xᵖ, by least squares on logarithms: 0 is flat and 1 is linear."""
    across, up = np.log(np.asarray(x, float)), np.log(np.asarray(y, float))
    across -= across.mean()
    return float(across @ (up - up[0]) / (across @ across))
