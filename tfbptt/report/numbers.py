"""Numbers and intervals as text."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from tfbptt.core.stats import Interval, Limits, bounded

_MOST_PLACES = 7
_LARGEST = 1e9


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    is_whole = min(10**digits, 1000) - 0.5 <= abs(value) < 1e12
    return f"{value:,.0f}" if is_whole else f"{value:.{digits}g}"


four_digits = partial(number, digits=4)


def with_interval(point: Mapping[str, Any] | None, digits: int = 3) -> str:
    """{mean, low, high} as `mean (low to high)`."""
    mean, low, high = ((point or {}).get(key) for key in ("mean", "low", "high"))
    if number(low, digits) == number(high, digits):
        return number(mean, digits)
    return f"{number(mean, digits)} ({number(low, digits)} to {number(high, digits)})"


def _half(point: Interval) -> float:
    """Half of the interval; 0 if there is none, or if it is only rounding."""
    mean, high = point["mean"], point["high"]
    return 0.0 if mean is None or high is None or high - mean <= 1e-7 * abs(mean) else high - mean


def _places(point: Interval) -> int | None:
    """The decimal places that show two digits of the half-width, or without one four of the mean.

    None if the number needs an exponent.
    """
    mean, half = point["mean"], _half(point)
    if mean is None or max(abs(mean), half) > _LARGEST:
        return None
    if half:
        places = 1 - math.floor(math.log10(half))
    else:
        digits, _, power = f"{mean:.3e}".partition("e")
        places = len(digits.partition(".")[2].rstrip("0")) - int(power)
    return max(places, 0) if places <= _MOST_PLACES else None


def cell(point: Interval, limits: Limits) -> str:
    """`mean ± half`, with the digits that the interval supports."""
    mean, half, clipped = point["mean"], _half(point), bounded(point, limits)
    if (places := _places(point)) is None:
        if half and clipped != point:
            return with_interval(clipped, 4)
        return f"{mean:.4g} ± {half:.2g}" if half else number(mean, 4)
    form = f",.{places}f"
    if half and clipped != point:  # ± would reach a value that cannot be
        # Three numbers make a long cell, so the mean gets three digits at most.
        form = f",.{min(places, max(2 - math.floor(math.log10(abs(mean or 1))), 0))}f"
        low, high = format(clipped["low"], form), format(clipped["high"], form)
        return f"{mean:{form}}" + f" ({low} to {high})" * (low != high)
    return f"{mean:{form}} ± {half:{form}}" if half else f"{mean:{form}}"
