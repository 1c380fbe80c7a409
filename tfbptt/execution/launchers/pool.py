"""Trials side by side on this machine, in joblib's worker processes."""

import itertools
import multiprocessing
import os
import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tfbptt.core.errors import UserError
from tfbptt.core.machine import CARDS, SHARED, cores, least_card_bytes, visible_cards
from tfbptt.core.records import Record
from tfbptt.execution.launchers import Launcher, Say, by_needs
from tfbptt.execution.locks import locked
from tfbptt.execution.signals import Interrupted, end_with, note_signals, noting_signals, received
from tfbptt.execution.trials import OnStep, Trial

_KILLED = "Its process was killed, perhaps for lack of memory. Lower data.batch_size or n_jobs."
_MOST_SEATS = 1024
_SEAT_BYTES = 2 * 2**30  # of a GPU, for a process and a small fit
_held_for_life = ExitStack()


@dataclass
class Pool(Launcher):
    n_jobs: int = -1  # as joblib reads it: -1 fills the machine, -2 leaves room for one more

    def check(self, trials: Sequence[Trial]) -> None:
        if self.n_jobs == 0:
            raise UserError("hydra.launcher.n_jobs=0 would run nothing. Give 1 or more, or -1.")
        if any(each.needs.processes * each.needs.nodes > 1 for each in trials):
            raise UserError(
                "hydra/launcher=joblib gives each run one process, so device.count and "
                "device.nodes must be 1. For DDP, leave the launcher out, or use "
                "hydra/launcher=slurm or slurm_gpu."
            )
        super().check(trials)

    def at_once(self) -> int:
        return self.workers(threads=1)

    def workers(self, threads: int, seats: int = 0) -> int:
        """The cores are shared out: threads that wait for a core slow all the others too.

        `seats` is how many runs the GPUs' memory holds, which `n_jobs` may overrule.
        """
        room = max(cores() // threads, 1)
        if self.n_jobs > 0:
            return min(self.n_jobs, room)
        return max(min(room, seats or room) + 1 + self.n_jobs, 1)

    def run(
        self, trials: Sequence[Trial], on_step: OnStep, say: Say
    ) -> Iterator[tuple[Trial, Record]]:
        for needs, alike in by_needs(trials).items():
            threads, cards = needs.threads, visible_cards(needs.device)
            # One small fit cannot fill a card: it mostly waits for its own Python.
            seats = len(cards) * max(least_card_bytes() // _SEAT_BYTES, 1) if cards else 0
            workers = self.workers(threads, seats)
            if workers < self.n_jobs:
                say(f"{workers} at a time, not {self.n_jobs}: {cores()} cores, threads={threads}.")
            if workers == 1:
                yield from super().run(alike, on_step, say)
                continue
            crowded_out = []
            for trial, record in self._side_by_side(alike, workers, cards):
                if 0 < len(cards) < workers and "GPU" in (record.get("error") or ""):
                    crowded_out.append(trial)
                else:
                    yield trial, record
            # A card may lack the memory for several large fits, or admit one process alone.
            if crowded_out:
                from joblib.externals.loky import get_reusable_executor

                get_reusable_executor(reuse=True).shutdown()  # which frees the cards
                say(f"{len(crowded_out)} runs found no room on a shared GPU, and now run alone.")
                yield from super().run(crowded_out, on_step, say)

    def _side_by_side(
        self, trials: list[Trial], workers: int, cards: list[str]
    ) -> Iterator[tuple[Trial, Record]]:
        waiting = dict(enumerate(trials))
        with noting_signals(react=_stop_workers):
            while waiting and not received:
                if (yield from _drain(waiting, list(waiting), workers, cards)):
                    continue
                # joblib ends all workers when one dies. Trials start in order, so the cause is
                # among the first that have not ended: each of those resumes alone.
                for suspect in list(waiting)[:workers]:
                    survived = yield from _drain(waiting, [suspect], workers, cards)
                    if not survived and not received:
                        trial = waiting.pop(suspect)
                        yield trial, trial.fail(_KILLED)


def _drain(
    waiting: dict[int, Trial], chosen: list[int], workers: int, cards: list[str]
) -> Generator[tuple[Trial, Record], None, bool]:
    """Run the chosen trials, taking each from `waiting` as it ends. False if a worker died."""
    from joblib import Parallel, delayed
    from joblib.externals.loky import BrokenProcessPool

    if received:
        return True
    parallel = Parallel(
        # With 1, joblib would run the trial in this process.
        n_jobs=max(min(workers, len(chosen)), 2),
        backend="loky",
        batch_size=1,
        max_nbytes=None,
        return_as="generator_unordered",
        initializer=_start_worker,
        initargs=(os.getpid(), cards, _seats().name if cards else ""),
    )
    try:
        for index, record in parallel(
            delayed(_work)(index, waiting[index], os.getcwd()) for index in chosen
        ):
            if record:
                yield waiting.pop(index), record
            elif not received:  # a worker alone was told to stop
                signal.raise_signal(signal.SIGTERM)
    except BrokenProcessPool:
        return False
    return True


def _stop_workers() -> None:
    """They save and skip what remains. joblib itself would kill them."""
    for child in multiprocessing.active_children():
        if child.name.startswith("LokyProcess") and child.pid:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGTERM)


@cache
def _seats() -> TemporaryDirectory[str]:
    """One for all calls, since joblib keeps its workers only while their arguments stay equal."""
    return TemporaryDirectory(prefix="tfbptt-", ignore_cleanup_errors=True)


def _start_worker(parent: int, cards: list[str], seats: str) -> None:
    note_signals()
    end_with(parent)
    os.environ[SHARED] = "1"
    # Workers have no number, so each locks the first free seat. One that replaces another gets
    # that one's card.
    for seat, card in zip(range(_MOST_SEATS), itertools.cycle(cards)):
        os.environ[CARDS] = card
        with suppress(UserError):
            return _held_for_life.enter_context(locked(Path(seats, str(seat))))


def _work(index: int, trial: Trial, directory: str) -> tuple[int, Record | None]:
    os.chdir(directory)  # workers outlive a call, and a data path may be relative
    try:
        return index, None if received else trial.attempt()
    except Interrupted:
        return index, None
