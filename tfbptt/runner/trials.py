"""The one trial runner. A trial owns a folder, and one that has ended is never repeated.

Nothing here needs torch until a trial really runs.
"""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import filelock

from tfbptt.core.errors import UserError
from tfbptt.core.records import RESULT, Record, read_record, write_record
from tfbptt.data.dataset import Dataset
from tfbptt.data.source import Source
from tfbptt.training.places import place_in
from tfbptt.training.settings import Settings, describe
from tfbptt.training.stopping import Interrupted, noting_signals

if TYPE_CHECKING:
    from tfbptt.data.module import SequenceData
    from tfbptt.training.team import Team

ENDED = ("finished", "diverged")
OnStep = Callable[[int], None]


def _silent(_step: int) -> None:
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
        """The record as it stands, ended or not."""
        if not (self.folder / RESULT).exists():
            return None
        record = read_record(self.folder / RESULT)
        if record.get("identity") == self.identity:
            return record
        if record.get("status") == "failed" and not record.get("steps"):
            return None  # another trial's, with nothing in it to lose
        raise UserError(
            f"{self.folder} holds a run with other settings or data. Choose another folder "
            "with hydra.run.dir=DIR, or remove this one."
        )

    def result(self) -> Record | None:
        """The record, if the trial has ended."""
        record = self.latest()
        return record if record and record.get("status") in ENDED else None

    def attempt(self, on_step: OnStep = _silent) -> Record:
        """As a call, but an error becomes a record with the status `failed`."""
        try:
            return self(on_step)
        except UserError as error:
            return self.fail(str(error), traceback.format_exc())
        except (Exception, SystemExit) as error:
            return self.fail(f"{type(error).__name__}: {error}", traceback.format_exc())

    def fail(self, error: str, trace: str = "") -> Record:
        """Record a failure, unless the folder is another job's or cannot be written."""
        failure = {"status": "failed", "error": error, "traceback": trace}
        with suppress(UserError), _owning(self.folder):
            so_far = self.latest() or self.about()
            return self.result() or write_record(self.folder / RESULT, so_far | failure)
        return self.about() | failure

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
    except NotImplementedError:
        raise UserError(
            f"The file system of {folder} has no locks. Choose a folder on one that has, with "
            "hydra.run.dir=DIR."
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

    def __post_init__(self) -> None:
        if self.source.batch_size < (processes := self.settings.device.processes):
            raise UserError(
                f"{processes} processes share each batch's rows. Give a data.batch_size of at "
                f"least {processes}."
            )

    @cached_property
    def description(self) -> Record:
        return describe(self.source, self.settings)

    @property
    def identity(self) -> str:
        return str(self.description["identity"])

    @property
    def steps(self) -> int:
        return self.settings.all_steps

    @property
    def needs(self) -> Needs:
        device = self.settings.device
        return Needs(device.name, self.settings.threads, device.count, device.nodes)

    def about(self) -> Record:
        return {"model": self.settings.model["name"], "seed": self.settings.seed} | self.description

    def __call__(self, on_step: OnStep = _silent) -> Record:
        device = self.settings.device
        place = place_in(device)
        others_wait = device.nodes > 1 or not place.spawns
        if device.processes == 1 or (not others_wait and self.result()):
            return super().__call__(on_step)
        from tfbptt.training.team import assembled

        with assembled(device, place, self._follow) as team:
            if place.leads:
                return self._lead(team, on_step)
            with noting_signals():
                outcome = self._follow(team)
            if "signal" in outcome:
                raise Interrupted(outcome["signal"])
            return dict(outcome["record"])

    def work(self, on_step: OnStep) -> Record:
        return self._fit(on_step, None)

    def _data(self) -> "SequenceData":
        dataset = self.dataset
        if dataset is None:
            dataset = self.source.build()  # bad data is refused before torch loads
            if describe(self.source, self.settings)["identity"] != self.identity:
                raise UserError("The data has changed since this run was planned. Submit it again.")
        from tfbptt.data.module import SequenceData

        return SequenceData(self.source, self.settings.seed, dataset)

    def _fit(self, on_step: OnStep, team: "Team | None") -> Record:
        data = self._data()
        from tfbptt.training.fit import fit
        from tfbptt.training.team import Team

        team = team or Team(self.settings.device)
        return fit(data, self.settings, self.folder, self.description, on_step, team)

    def _lead(self, team: "Team", on_step: OnStep) -> Record:
        """Whatever the outcome, the other processes hear of it, or they would wait for good."""
        outcome: Record = {}
        try:
            if not (record := self.result()):
                with _owning(self.folder):
                    record = self.result() or self._fit(on_step, team)
            outcome = {"record": record}
            return record
        except Interrupted as stop:
            outcome = {"signal": int(stop.signal_number)}
            raise
        finally:
            if team.in_step:
                with suppress(RuntimeError):  # they may be gone
                    team.share(outcome)

    def _follow(self, team: "Team") -> Record:
        from tfbptt.training.fit import follow

        message = team.share()
        if "saved" in message:
            if message["identity"] != self.identity:
                raise UserError(
                    "This node's settings or data differ from node 0's. Give every node the same "
                    "command and files."
                )
            follow(self._data(), self.settings, team, message["saved"])
            message = team.share()
        if not message:
            raise UserError("The first process has stopped. Its message says why.")
        return message


class Runner(Protocol):
    def __call__(self, title: str, trials: Sequence[Trial]) -> list[Record]:
        """Each trial's record, in order. `title` names them in a progress display."""


def run_serially(title: str, trials: Sequence[Trial]) -> list[Record]:
    return [trial() for trial in trials]
