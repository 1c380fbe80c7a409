"""Times contenders in turn, so that a busy machine slows all alike, and only if they are right."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tfbptt.core.clock import now
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record

TOLERANCE = 1e-4  # of each tensor's largest value
_TURN_S = 0.02  # a quick contender repeats for this long, so that it too runs with warm caches
_SLOW_S = 0.1  # seconds per round that a contender gets if no target depends on its time
_VERY_SLOW_S = 2  # if such a contender's first call took longer, that call counts as a timing


class Unavailable(Exception):
    """Why a contender cannot run here."""


class Contender(NamedTuple):
    run: Callable[[], Any]  # one forward and backward pass
    expected: Sequence[Tensor] | None  # the reference's value and gradients; None for a yardstick
    read: Callable[[Any], Sequence[Tensor]] = list  # what `run` gave, as the reference lays it out
    threads: int = 1
    judged: bool = True  # whether a speed target depends on its time


Entry = Callable[[], Contender]


def deviation(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The worst error, relative to its tensor's largest value. NaN is infinitely wrong."""
    errors = [
        (mine.detach().to(right) - right).abs().max() / right.abs().max().clamp(min=1e-30)
        if mine.shape == right.shape
        else right.new_tensor(torch.inf)
        for mine, right in zip(found, expected, strict=True)
    ]
    return torch.stack(errors).nan_to_num(torch.inf, torch.inf).max().item()


def summary(seconds: Sequence[float], error: float | None) -> Record:
    """`ms` is the least time: noise only ever adds."""
    least, median = 1000 * min(seconds), 1000 * statistics.median(seconds)
    return {"ms": least, "median_ms": median, "samples": len(seconds), "error": error}


def race(entries: Mapping[str, Entry], rounds: int, device: torch.device) -> Record:
    """{"times": {name: summary}, "not_measured": {name: why}, "wrong": {name: error}}."""
    ready, errors, not_measured, wrong = {}, {}, {}, {}
    samples: dict[str, list[float]] = {}
    for name, entry in entries.items():
        try:
            contender = entry()
            torch.set_num_threads(contender.threads)
            began = now(device)
            result = contender.run()  # to be checked; this first call also compiles
            first = now(device) - began
        except (Unavailable, UserError) as reason:
            not_measured[name] = str(reason)
            continue
        if contender.expected is not None:
            errors[name] = deviation(contender.read(result), contender.expected)
        if errors.get(name, 0) <= TOLERANCE:
            ready[name] = contender
            samples[name] = [first] if not contender.judged and first > _VERY_SLOW_S else []
        else:
            wrong[name] = errors[name]

    for _ in range(rounds):
        for name, contender in ready.items():
            if not contender.judged and sum(samples[name]) > rounds * _SLOW_S:
                continue
            torch.set_num_threads(contender.threads)
            began = last = now(device)
            while last - began < _TURN_S:
                contender.run()
                before, last = last, now(device)
                samples[name].append(last - before)
    torch.set_num_threads(1)
    times = {name: summary(each, errors.get(name)) for name, each in samples.items()}
    return {"times": times, "not_measured": not_measured, "wrong": wrong}
