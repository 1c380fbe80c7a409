"""Intervals over seeds."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Interval(TypedDict):
    mean: float | None
    low: float | None
    high: float | None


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


def log_slope(x: Sequence[float], y: Sequence[float]) -> float:
    """The power p in y ≈ k xᵖ, by least squares on logarithms: 0 is flat and 1 is linear."""
    across, up = np.log(np.asarray(x, float)), np.log(np.asarray(y, float))
    across -= across.mean()
    return float(across @ (up - up[0]) / (across @ across))
