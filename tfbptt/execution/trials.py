"""`Trial`: any work that owns a folder, such as a run, a baseline or a claim's measurement.

A trial has *ended* if it finished or diverged, and is then never repeated.
Nothing here needs torch until a trial really runs.
"""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from tfbptt.core.errors import UserError
from tfbptt.core.memory import within_memory
from tfbptt.core.records import RESULT, Record, write_record
from tfbptt.core.stored import OtherRun, read_run
from tfbptt.execution.locks import locked

ENDED = ("finished", "diverged")
OnStep = Callable[[int], None]


def silent(_step: int) -> None:
    pass


class Needs(NamedTuple):
    """What a launcher must provide for a trial."""

    device: str = "auto"
    threads: int = 1  # for each process
    processes: int = 1  # on each node
    nodes: int = 1


@dataclass
class Trial(ABC):
    """Picklable, so that a launcher can send it elsewhere. Its record has the key `identity`."""

    folder: Path
    # It encloses each attempt. A sweep thus makes the trial a Hydra job, with a log and callbacks.
    wrapper: Callable[[Callable[[], Record]], Record] | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def identity(self) -> str:
        """Equal for two trials exactly if one's result can stand for the other's."""

    @property
    def steps(self) -> int:
        """How far `on_step` will count."""
        return 1

    @property
    def needs(self) -> Needs:
        return Needs()

    def about(self) -> Record:
        """What a record says of the trial before any work is done."""
        return {"identity": self.identity}

    @abstractmethod
    def work(self, on_step: OnStep) -> Record:
        """Do or resume the work, and write `result.json`."""

    def latest(self) -> Record | None:
        """The folder's record, ended or not. Raises `OtherRun` if it is another trial's."""
        if not (self.folder / RESULT).exists():
            return None
        record: Record = read_run(self.folder / RESULT)
        if record.get("identity") == self.identity:
            return record
        if record.get("status") == "failed" and not record.get("steps"):
            return None  # another trial's, with nothing in it to lose
        asked = self.about()
        files = [each.get("data", {}).get("files") for each in (record, asked)]
        configs = record.get("config", {}), asked.get("config", {})
        raise OtherRun(self.folder, *configs, same_files=files[0] == files[1])

    def result(self) -> Record | None:
        """The record, if the trial has ended."""
        record = self.latest()
        return record if record and record.get("status") in ENDED else None

    def attempt(self, on_step: OnStep = silent) -> Record:
        """Like calling the trial, but an error becomes a record with the status `failed`."""
        try:
            with within_memory():
                return self.wrapper(partial(self, on_step)) if self.wrapper else self(on_step)
        except UserError as error:
            return self.fail(str(error), traceback.format_exc())
        except (Exception, SystemExit) as error:
            return self.fail(f"{type(error).__name__}: {error}", traceback.format_exc())

    def fail(self, error: str, trace: str = "") -> Record:
        """Record a failure, unless the folder is another job's or cannot be written."""
        failure = {"status": "failed", "error": error, "traceback": trace}
        with suppress(UserError), owning(self.folder):
            so_far = self.latest() or self.about()
            return self.result() or write_record(self.folder / RESULT, so_far | failure)
        return self.about() | failure

    def __call__(self, on_step: OnStep = silent) -> Record:
        if record := self.result():
            return record
        with owning(self.folder):
            return self.result() or self.work(on_step)


def owning(folder: Path) -> AbstractContextManager[None]:
    """Locks the folder, so that two jobs never write to it at once."""
    return locked(folder / ".lock")


class Runner(Protocol):
    """What an experiment runs its trials with. Every `Launcher` is one."""

    def __call__(self, title: str, trials: Sequence[Trial], steps_after: int = 0) -> list[Record]:
        """Each trial's record, in order.

        A progress display names them by `title`, and its time left counts the `steps_after` them.
        """
