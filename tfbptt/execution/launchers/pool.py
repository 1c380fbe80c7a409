"""Trials side by side on this machine, in joblib's worker processes."""

import atexit
import gc
import importlib
import itertools
import multiprocessing
import os
import signal
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tfbptt.core.errors import UserError
from tfbptt.core.machine import CARDS, SHARED, cores, least_card_bytes, visible_cards
from tfbptt.core.records import Record
from tfbptt.execution.launchers import Launcher, by_needs
from tfbptt.execution.locks import locked
from tfbptt.execution.signals import Interrupted, end_with, note_signals, noting_signals, received
from tfbptt.execution.terminal import note
from tfbptt.execution.trials import Needs, OnStep, Trial

_KILLED = "Its process was killed, perhaps for lack of memory. Lower data.batch_size or n_jobs."
_IDLE_S = 300  # after which a worker ends, and frees its memory
# A *seat* is one worker's place on a GPU.
_MOST_SEATS = 1024
_SEAT_BYTES = 2 * 2**30  # of the GPU's memory, for a process and a small run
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
        """How many may run at once. Each thread gets a core, since one that waits slows them all.

        `seats` is how many runs fit in the GPUs' memory. A positive `n_jobs` overrules it.
        """
        if multiprocessing.current_process().daemon:  # such a process may start no others
            return 1
        room = max(cores() // threads, 1)
        if self.n_jobs > 0:
            return min(self.n_jobs, room)
        return max(min(room, seats or room) + 1 + self.n_jobs, 1)

    def start(self, needs: Needs) -> None:
        """Lets the workers load their libraries, while the caller prepares the first trials."""
        if (crew := self._crew_for(needs)).size > 1:
            _executor_of(crew, crew.size).submit(int)  # it starts them for its first task

    def _crew_for(self, needs: Needs) -> "_Crew":
        cards = tuple(visible_cards(needs.device))
        # Runs share a GPU, since a small one leaves it idle while its Python code runs.
        seats = len(cards) * max(least_card_bytes() // _SEAT_BYTES, 1) if cards else 0
        return _Crew(self.workers(needs.threads, seats), needs.threads, cards)

    def run(self, trials: Sequence[Trial], on_step: OnStep) -> Iterator[tuple[Trial, Record]]:
        for needs, alike in by_needs(trials).items():
            workers, threads, cards = crew = self._crew_for(needs)
            if workers < self.n_jobs:
                note(
                    f"Running {workers} at a time, not n_jobs={self.n_jobs}: there are {cores()} "
                    f"cores, and each run has threads={threads}."
                )
            if workers == 1:
                yield from super().run(alike, on_step)
                continue
            crowded_out = []
            for trial, record in self._side_by_side(alike, crew):
                if 0 < len(cards) < workers and "GPU" in (record.get("error") or ""):
                    crowded_out.append(trial)
                else:
                    yield trial, record
            # A GPU may lack the memory for several large runs, or admit only one process.
            if crowded_out:
                _end_workers()  # which frees the cards
                note(f"{len(crowded_out)} runs found no room on a shared GPU, and now run alone.")
                yield from super().run(crowded_out, on_step)

    def _side_by_side(self, trials: list[Trial], crew: "_Crew") -> Iterator[tuple[Trial, Record]]:
        waiting = dict(enumerate(trials))
        with noting_signals(react=_stop_workers):
            while waiting and not received:
                if (yield from _drain(waiting, list(waiting), crew)):
                    continue
                # All workers end when one dies. Trials start in order, so the cause is among the
                # first that have not ended: each of those resumes alone.
                for suspect in list(waiting)[: crew.size]:
                    survived = yield from _drain(waiting, [suspect], crew)
                    if not survived and not received:
                        trial = waiting.pop(suspect)
                        yield trial, trial.fail(_KILLED)


class _Crew(NamedTuple):
    """What a set of workers is started with."""

    size: int  # the most workers that may run
    threads: int  # of each
    cards: tuple[str, ...]  # the GPUs that they share


class _Workers(NamedTuple):
    crew: _Crew
    started: int
    executor: Any
    seats: TemporaryDirectory[str]


_running: list[_Workers] = []  # at most one; it outlives a call, since it takes seconds to start


def _executor_of(crew: _Crew, trials: int) -> Any:
    """The running workers, if they are enough for so many trials, or else new ones."""
    from joblib import ParallelBackendBase
    from joblib.externals.loky import ProcessPoolExecutor

    count = min(crew.size, trials)
    if not any(each.crew == crew and each.started >= count for each in _running):
        _end_workers()
        seats = TemporaryDirectory(prefix="tfbptt-", ignore_cleanup_errors=True)
        executor = ProcessPoolExecutor(
            count,
            timeout=_IDLE_S,
            initializer=_start_worker,
            initargs=(os.getpid(), crew.cards, seats.name),
            env=dict.fromkeys(ParallelBackendBase.MAX_NUM_THREADS_VARS, str(crew.threads)),
        )
        _running.append(_Workers(crew, count, executor, seats))
    return _running[0].executor


@atexit.register  # loky prints an error for an executor that outlives its modules
def _end_workers(at_once: bool = False) -> None:
    while _running:
        workers = _running.pop()
        workers.executor.shutdown(kill_workers=at_once)
        workers.seats.cleanup()


def _drain(
    waiting: dict[int, Trial], chosen: list[int], crew: _Crew
) -> Generator[tuple[Trial, Record], None, bool]:
    """Run the chosen trials, taking each from `waiting` as it ends. False if a worker died."""
    if received:
        return True
    try:
        # No variable holds the executor, which an error's traceback would keep until the exit.
        futures = {
            _executor_of(crew, len(chosen)).submit(_work, waiting[index], os.getcwd()): index
            for index in chosen
        }
        for future in as_completed(futures):
            if record := future.result():
                yield waiting.pop(futures[future]), record
            elif not received:  # a worker alone was told to stop
                signal.raise_signal(signal.SIGTERM)
    except BaseException as error:
        _end_workers(at_once=True)
        if isinstance(error, BrokenExecutor):
            return False
        raise
    if received:  # workers that were told to stop would refuse the trials of a later call
        _end_workers()
    return True


def _stop_workers() -> None:
    """Each worker saves its run, and then skips the trials that remain."""
    for child in multiprocessing.active_children():
        if child.name.startswith("LokyProcess") and child.pid:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGTERM)


def _start_worker(parent: int, cards: Sequence[str], seats: str) -> None:
    note_signals()
    end_with(parent)
    os.environ[SHARED] = "1"
    # Workers are not numbered, so each picks its GPU by locking the first free seat's file. A
    # worker that replaces another thus gets the GPU that has become free.
    for seat, card in zip(range(_MOST_SEATS), itertools.cycle(cards)):
        os.environ[CARDS] = card
        with suppress(UserError):
            _held_for_life.enter_context(locked(Path(seats, str(seat))))
            break
    # The libraries make very many lasting objects. Searching them for cycles takes a third of the
    # import, loky would search them again every second, and freeing them would delay the parent's
    # exit. Exit handlers run in reverse order, so those of the libraries still run.
    atexit.register(os._exit, 0)
    gc.set_threshold(100_000)
    for library in ("pandas", "pytorch_lightning"):
        importlib.import_module(library)
    gc.freeze()


def _work(trial: Trial, directory: str) -> Record | None:
    os.chdir(directory)  # workers outlive a call, and a data path may be relative
    try:
        return None if received else trial.attempt()
    except Interrupted:
        return None
