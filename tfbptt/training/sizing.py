"""The widths at which networks have about a given number of parameters."""

import bisect
from collections.abc import Callable, Sequence
from functools import cache

from tfbptt.cells import Recurrent
from tfbptt.core.classes import locate
from tfbptt.core.options import MAX_WIDTH, ModuleOptions, Shape
from tfbptt.core.records import Record
from tfbptt.core.stats import MATCHED_WITHIN
from tfbptt.network.build import build_network

Count = Callable[[int], int]  # a network's parameters at a width


def counter(name: str, options: Record) -> Count:
    """For the model of that name. `options` are its module's arguments, with the data's spec."""
    if isinstance(cell := options.get("cell"), str) and "." in cell:
        options = options | {"cell": locate("model.cell", cell, Recurrent)}

    def count(width: int) -> int:
        sized: Record = options | {"width": width}
        network = build_network(name, ModuleOptions(**sized))
        return sum(each.numel() for each in network.parameters())

    return cache(count)


def nearest_width(count: Count, target: float) -> int:
    high = 1
    while high < MAX_WIDTH and count(high) < target:
        high *= 2
    above = bisect.bisect_left(range(high), target, max(high // 2, 1), key=count)
    return min((max(above - 1, 1), above), key=lambda width: abs(count(width) - target))


def common_size(counts: Sequence[Count], size: int) -> float:
    """The parameter count nearest to `size` at which whole widths make all these networks match."""

    def spread(target: float) -> float:
        sizes = [count(nearest_width(count, target)) for count in counts]
        return max(sizes) / min(sizes)

    targets = [size * (1 + percent / 100) for percent in sorted(range(-20, 61), key=abs)]
    matching = (each for each in targets if spread(each) <= MATCHED_WITHIN)
    return next(matching, None) or min(targets, key=spread)


def matched_width(name: str, spec: Record, options: Record) -> int:
    """The width that gives as many parameters as the book's hybrid has at the options' width.

    That hybrid has one tanh layer and no lags, so all runs of a sweep aim at the same count.
    """
    target = counter("hybrid", spec)(options.get("width", Shape.width))
    return nearest_width(counter(name, spec | options), target)
