"""One row of a table: contenders are checked against the reference, and the right ones timed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tfbptt.core.clock import now
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record
from tfbptt.measure.timing import Timings, take_turn, time_in_turns, using_threads

TOLERANCE = 1e-4  # of each tensor's largest value
_SLOW_S = 0.2  # a contender that is slower gets a single turn, unless a target depends on its time


class Unavailable(Exception):
    """Why a contender cannot run here."""


class Dimensions(NamedTuple):
    steps: int
    batch: int
    width: int


class Contender(NamedTuple):
    run: Callable[[], Any]  # one forward and backward pass
    expected: Sequence[Tensor] | None = None  # the reference's value and gradients, if it has any
    read: Callable[[Any], Sequence[Tensor]] = list  # what `run` gave, as the reference lays it out
    threads: int = 1
    judged: bool = True  # whether a speed target depends on its time


Entries = dict[str, Callable[[], Contender]]  # by name, what builds a contender or refuses to


class Contest(NamedTuple):
    shape: Dimensions
    device: torch.device
    rounds: int = 1

    def at_length(self, steps: int) -> "Contest":
        return self._replace(shape=self.shape._replace(steps=steps))

    def run(self, entries: Entries) -> Record:
        """Checks and times the contenders, and gives the table's row."""
        ready, errors, not_measured, single_turns = {}, {}, {}, {}
        for name, entry in entries.items():
            try:
                contender = entry()
                with using_threads(contender.threads):
                    began = now(self.device)
                    result = contender.run()  # to be checked; this first call also compiles
                    slow = now(self.device) - began > _SLOW_S
            except (Unavailable, UserError) as reason:
                not_measured[name] = str(reason)
                continue
            if contender.expected is not None:
                errors[name] = deviation(contender.read(result), contender.expected)
            if errors.get(name, 0) > TOLERANCE:
                continue
            if slow and not contender.judged:
                single_turns[name] = [take_turn(contender.run, self.device, contender.threads)]
            else:
                ready[name] = contender
        calls = {name: each.run for name, each in ready.items()}
        threads = {name: each.threads for name, each in ready.items()}
        ms, disturbed = time_in_turns(calls, self.device, self.rounds, threads)
        return self.row(Timings(ms | single_turns, disturbed), errors, not_measured)

    def row(self, timings: Timings, errors: Mapping[str, float], not_measured: Record) -> Record:
        """A contender stands in `times`, in `wrong` with its error, or in `not_measured`."""
        wrong = {name: error for name, error in errors.items() if error > TOLERANCE}
        times = {
            name: {"ms": timings.median(name), "samples": len(ms), "error": errors.get(name)}
            for name, ms in timings.ms.items()
            if name not in wrong
        }
        outcome = {"times": times, "not_measured": not_measured, "wrong": wrong}
        return {"shape": self.shape._asdict(), **outcome, "disturbed": timings.disturbed}


def deviation(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The worst error, relative to its tensor's largest value. NaN is infinitely wrong."""
    errors = [
        (mine.detach().to(right) - right).abs().max() / right.abs().max().clamp(min=1e-30)
        if mine.shape == right.shape
        else right.new_tensor(torch.inf)
        for mine, right in zip(found, expected, strict=True)
    ]
    return torch.stack(errors).nan_to_num(torch.inf, torch.inf).max().item()
