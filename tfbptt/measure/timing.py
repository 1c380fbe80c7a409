"""The one timer. It times callables against each other, and notices when the machine is shared."""

import hashlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from tfbptt.core.clock import now

_TURN_S = 0.02  # a short call is repeated for this long, so that it too runs with warm caches
_WATCH_S = 0.03
_LEAST_FREE_SHARE = 0.75
_MOST_SPREAD = 0.5  # between the quartiles of one callable's times, as a share of their median
_PATIENCE = 3  # on a busy machine, it tries up to this many times the rounds that are wanted


class Timings(NamedTuple):
    ms: dict[Any, list[float]]  # under each callable's key: the time of one call, in each round
    disturbed: str | None  # why the times are not to be trusted

    def median(self, key: Any) -> float:
        """The one statistic for a time, as in a run's `step_ms`."""
        return statistics.median(self.ms[key])


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """torch has that many threads within it, and gets its former count back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def free_share(cores: int) -> float:
    """Keeps that many threads busy for a moment: the share of it for which each had a core."""
    block = bytes(2**18)

    def spin(_: int) -> float:
        began, used = time.perf_counter(), time.thread_time()
        while time.perf_counter() - began < _WATCH_S:
            hashlib.sha256(block)  # releases the interpreter's lock
        return (time.thread_time() - used) / (time.perf_counter() - began)

    with ThreadPoolExecutor(cores) as pool:
        return statistics.fmean(pool.map(spin, range(cores)))


def busy(share: float) -> str | None:
    """Why times that were taken with that share of the cores free are not to be trusted."""
    return _in_use(share, "the cores") if share < _LEAST_FREE_SHARE else None


def _in_use(share: float, wanted: str) -> str:
    return f"other work was using the machine, and left {share:.0%} of {wanted} free"


def take_turn(
    call: Callable[[], object], device: torch.device, threads: int = 1, turn_s: float | None = None
) -> float:
    """The median ms of a call. As in a run, the clock waits for the device after each one."""
    with using_threads(threads):
        marks = [now(device)]
        while marks[-1] - marks[0] < (turn_s or _TURN_S):
            call()
            marks.append(now(device))
    return 1000 * float(np.median(np.diff(marks)))


def time_in_turns(
    calls: Mapping[Any, Callable[[], object]],
    device: torch.device,
    rounds: int,
    threads: Mapping[Any, int] = {},
    processes: int = 1,
    turn_s: float | None = None,
) -> Timings:
    """Each round gives every call a turn, so a drift in speed meets all of them alike.

    A call has one thread, unless `threads` has its key. A first round warms up and is left out.
    A round counts only if, before and after it, each thread of the `processes` had a free core.
    """

    def one_round() -> dict[Any, float]:
        return {
            key: take_turn(call, device, threads.get(key, 1), turn_s) for key, call in calls.items()
        }

    one_round()
    cores = processes * max(threads.values(), default=1)
    quiet: list[dict[Any, float]] = []
    shared: list[dict[Any, float]] = []
    shares = [free_share(cores)]
    while len(quiet) < rounds and len(quiet + shared) < _PATIENCE * rounds:
        times = one_round()
        shares.append(free_share(cores))
        (quiet if min(shares[-2:]) >= _LEAST_FREE_SHARE else shared).append(times)
        if len(shared) >= rounds and not quiet:
            break
    kept = quiet if len(quiet) == rounds else shared[:rounds]  # the two kinds are never mixed
    ms = {key: [each[key] for each in kept] for key in calls}
    if len(quiet) < rounds:
        wanted = "a core" if cores == 1 else f"{cores} cores"
        return Timings(ms, _in_use(statistics.fmean(shares), wanted))
    return Timings(ms, _unsteady(ms))


def _unsteady(ms: dict[Any, list[float]]) -> str | None:
    """Notices what `free_share` cannot: a shared GPU, a busy host, or a throttled clock."""
    # Among many turns, one is often slow by chance. That leaves a median of three or more as it is.
    steady = [sorted(each)[:-1] if len(each) > 2 else each for each in ms.values()]
    quartiles = [np.quantile(each, (0.25, 0.5, 0.75)) for each in steady]
    spread = max(((high - low) / median for low, median, high in quartiles), default=0)
    if spread > _MOST_SPREAD:
        return f"the machine's speed was unsteady, and times varied by {spread:.0%}"
    return None
