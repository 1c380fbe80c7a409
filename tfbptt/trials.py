"""The one trial runner. A trial owns a folder, and one that has ended is never repeated.

Nothing here needs torch until a trial really runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import filelock

from tfbptt.data.dataset import Dataset
from tfbptt.data.source import Source
from tfbptt.errors import UserError
from tfbptt.records import RESULT, Record, read_record
from tfbptt.settings import Settings, describe

OnStep = Callable[[int], None]


def _silent(_step: int) -> None:
    pass


@dataclass
class Trial(ABC):
    """Picklable, so that a launcher can send it elsewhere. Its record has the key `identity`."""

    folder: Path

    @property
    @abstractmethod
    def identity(self) -> str:
        """Equal for two trials exactly if one's result can stand for the other's."""

    @property
    def steps(self) -> int:
        """How far `on_step` will count."""
        return 1

    @abstractmethod
    def work(self, on_step: OnStep) -> Record:
        """Do or resume the work, and write `result.json`."""

    def result(self) -> Record | None:
        """The record, if the trial has ended."""
        if not (self.folder / RESULT).exists():
            return None
        record = read_record(self.folder / RESULT)
        if record.get("identity") != self.identity:
            raise UserError(
                f"{self.folder} holds a run with other settings or data. Choose another folder "
                "with hydra.run.dir=DIR, or remove this one."
            )
        return record if record.get("status") in ("finished", "diverged") else None

    def __call__(self, on_step: OnStep = _silent) -> Record:
        if record := self.result():
            return record
        with _owning(self.folder):
            return self.result() or self.work(on_step)


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Two jobs never write one folder. The system frees the lock of a job that was killed."""
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another job is writing {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Choose another with hydra.run.dir=DIR."
        ) from None
    try:
        yield
    finally:
        lock.release()


@dataclass
class Fit(Trial):
    """Trains one network. `dataset` is the source's, where the caller has built it already."""

    source: Source
    settings: Settings
    dataset: Dataset | None = field(default=None, repr=False)

    @cached_property
    def description(self) -> Record:
        return describe(self.source, self.settings)

    @property
    def identity(self) -> str:
        return str(self.description["identity"])

    @property
    def steps(self) -> int:
        return self.settings.steps

    def work(self, on_step: OnStep) -> Record:
        dataset = self.dataset or self.source.build()  # bad data is refused before torch loads
        from tfbptt.data.module import SequenceData
        from tfbptt.training.fit import fit

        data = SequenceData(self.source, self.settings.seed, dataset)
        return fit(data, self.settings, self.folder, self.description, on_step)


class Runner(Protocol):
    def __call__(self, title: str, trials: Sequence[Trial]) -> list[Record]:
        """Each trial's record, in order. `title` names them in a progress display."""


def run_serially(title: str, trials: Sequence[Trial]) -> list[Record]:
    return [trial() for trial in trials]
