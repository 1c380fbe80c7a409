"""Times several callables against each other, and notices when the machine is shared."""

import hashlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import torch

from tfbptt.core.clock import now

_SAMPLE_S = 0.02  # a short call is repeated for this long, so that stalls hit all calls alike
_WATCH_S = 0.03
_LEAST_FREE_SHARE = 0.75
_MOST_SPREAD = 0.5  # between the quartiles of one callable's times, as a share of their median
_PATIENCE = 3  # rounds tried for each one that is wanted


class Timings(NamedTuple):
    seconds: dict[str, list[float]]  # of one call, in each round
    disturbed: str | None  # why the times are not to be trusted


@contextmanager
def one_thread() -> Iterator[None]:
    """torch starts on one thread within it, and gets its former count back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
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


def _seconds(call: Callable[[], object], repeats: int, device: torch.device) -> float:
    began = now(device)
    for _ in range(repeats):
        call()
    return (now(device) - began) / repeats


def time_in_turns(
    calls: Mapping[str, Callable[[], object]], device: torch.device, rounds: int, cores: int = 1
) -> Timings:
    """Each round times every call once, so a drift in speed meets all of them alike.

    Warm-up is left out. A round counts only if `cores` cores were free before and after it.
    """
    repeats: dict[str, int] = {}
    for name, call in calls.items():
        once = _seconds(call, 1, device)
        if once < 10 * _SAMPLE_S:  # a short first call may be mostly warm-up, so time another
            once = _seconds(call, 1, device)
        repeats[name] = math.ceil(_SAMPLE_S / max(once, 1e-6))
    quiet: list[list[float]] = []
    shared: list[list[float]] = []
    shares = [free_share(cores)]
    while len(quiet) < rounds and len(quiet + shared) < _PATIENCE * rounds:
        times = [_seconds(call, repeats[name], device) for name, call in calls.items()]
        shares.append(free_share(cores))
        (quiet if min(shares[-2:]) >= _LEAST_FREE_SHARE else shared).append(times)
        if len(shared) >= rounds and not quiet:
            break
    kept = quiet if len(quiet) == rounds else shared[:rounds]  # the two kinds are never mixed
    seconds = {name: [each[place] for each in kept] for place, name in enumerate(calls)}
    if len(quiet) < rounds:
        wanted = "a core" if cores == 1 else f"{cores} cores"
        return Timings(seconds, _in_use(statistics.fmean(shares), wanted))
    return Timings(seconds, _unsteady(seconds))


def _unsteady(seconds: dict[str, list[float]]) -> str | None:
    """Catches what leaves the cores free: a shared GPU, a busy host, a throttled clock."""
    quartiles = [statistics.quantiles(each, method="inclusive") for each in seconds.values()]
    spread = max((high - low) / median for low, median, high in quartiles)
    if spread > _MOST_SPREAD:
        return f"the machine's speed was unsteady, and times varied by {spread:.0%}"
    return None
