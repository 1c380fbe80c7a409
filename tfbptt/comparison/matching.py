"""Widths at which all networks have about the same number of parameters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from tfbptt.core.records import digest
from tfbptt.core.stats import MATCHED_WITHIN
from tfbptt.data.windows import Windows
from tfbptt.training.build import checked_network
from tfbptt.training.settings import Settings
from tfbptt.training.sizing import nearest_width

Count = Callable[[int], int]  # parameters at a width


def _with(settings: Settings, **options: int) -> Settings:
    return replace(settings, model=settings.model | options)


def match_parameters(
    trials: Sequence[Settings], reference: Settings, data: Windows, together: bool = True
) -> list[Settings]:
    """Each at the width that gives about the reference's parameter count.

    Widths are whole numbers, so if they are to match `together`, the count moves to the nearest
    at which all of them do.
    """
    counters: dict[str, Count] = {}

    def counter(settings: Settings) -> Count:
        shape = _with(settings, difference=0)

        def count(width: int) -> int:
            network = checked_network(_with(shape, width=width), data)
            return sum(each.numel() for each in network.parameters())

        return counters.setdefault(digest(shape.model), cache(count))

    def spread(target: float) -> float:
        sizes = [count(nearest_width(count, target)) for count in counts]
        return max(sizes) / min(sizes)

    counts = [counter(each) for each in trials]
    size = counter(reference)(reference.model.get("width", 32))
    targets = [size * (1 + percent / 100) for percent in sorted(range(-20, 61), key=abs)]
    targets = targets if together else targets[:1]
    target = next((each for each in targets if spread(each) <= MATCHED_WITHIN), None)
    target = target or min(targets, key=spread)
    return [
        _with(each, width=nearest_width(count, target))
        for each, count in zip(trials, counts, strict=True)
    ]
