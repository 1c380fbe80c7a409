"""The width at which a network has about a given number of parameters."""

import bisect
from collections.abc import Callable
from functools import cache

from tfbptt.core.options import MAX_WIDTH, ModuleOptions, Shape
from tfbptt.core.records import Record
from tfbptt.network.stacked import build_network


def nearest_width(count: Callable[[int], int], target: float) -> int:
    """`count` gives the parameters at a width."""
    high = 1
    while high < MAX_WIDTH and count(high) < target:
        high *= 2
    above = bisect.bisect_left(range(high), target, max(high // 2, 1), key=count)
    return min((max(above - 1, 1), above), key=lambda width: abs(count(width) - target))


def _count(name: str, options: Record) -> int:
    return sum(each.numel() for each in build_network(name, ModuleOptions(**options)).parameters())


def matched_width(name: str, spec: Record, options: Record) -> int:
    """For the count of the book's hybrid at the options' width: one tanh layer, and no lags.

    That count depends on no other option, so all runs of a sweep aim at the same one.
    """
    target = _count("hybrid", spec | {"width": options.get("width", Shape.width)})
    count = cache(lambda width: _count(name, spec | options | {"width": width}))
    return nearest_width(count, target)
