"""The one loop that runs trials. A launcher says where: here, in a pool, or as a queue's jobs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tfbptt.core.errors import UserError
from tfbptt.core.records import RESULT, Record
from tfbptt.execution.ranks import check_alone
from tfbptt.execution.terminal import note, progress
from tfbptt.execution.trials import ENDED, Needs, OnStep, Trial


def by_needs(trials: Sequence[Trial]) -> dict[Needs, list[Trial]]:
    kinds = sorted({each.needs for each in trials})
    return {needs: [each for each in trials if each.needs == needs] for needs in kinds}


class Unfinished(UserError):
    """Some of an experiment's trials did not end. Running it again runs only those."""


class Launcher:
    """Runs trials in this process, one after another. Subclasses send them elsewhere."""

    def __call__(self, title: str, trials: Sequence[Trial], steps_after: int = 0) -> list[Record]:
        """As a Runner. An experiment needs all its trials, so a failure ends it."""
        self.check(trials)
        for trial in trials:
            trial.result()  # a folder of another experiment is refused before any job starts
        records = self.launch(title, trials, steps_after)
        if lost := [n for n, record in enumerate(records) if record["status"] not in ENDED]:
            trial, record = trials[lost[0]], records[lost[0]]
            raise Unfinished(
                f"{len(lost)} of {len(trials)} trials did not end. The first is "
                f"{record['status']}, in {trial.folder / RESULT}. {record.get('error') or ''}"
            )
        return records

    def launch(self, title: str, trials: Sequence[Trial], steps_after: int = 0) -> list[Record]:
        """Each trial's record, in order, whether it ended or failed. What has ended is not sent."""
        records = {each.folder: record for each in trials if (record := self.ended(each))}
        waiting = list({e.folder: e for e in trials if e.folder not in records}.values())
        if waiting:
            done = 0  # the steps of the trials that have ended

            def on_step(step: int) -> None:
                advance(done + step)

            with progress(title, sum(each.steps for each in waiting), steps_after) as advance:
                for trial, record in self.run(waiting, on_step):
                    records[trial.folder] = record
                    if record["status"] not in ENDED:
                        note(f"{trial.folder.name}: {record['status']}")
                    done += trial.steps
                    advance(done)
        return [records[each.folder] for each in trials]

    def ended(self, trial: Trial) -> Record | None:
        """The record of a trial that need not be sent."""
        with suppress(UserError):  # the attempt will say what is wrong with its folder
            return trial.result()
        return None

    def at_once(self) -> int:
        """How many trials keep it busy."""
        return 1

    def check(self, trials: Sequence[Trial]) -> None:
        """Refuse what cannot work, before anything starts."""
        check_alone()
        if any(each.needs.nodes > 1 for each in trials):
            raise UserError(
                "Several runs cannot share nodes on which they were started by hand. For "
                "device.nodes, use hydra/launcher=slurm or slurm_gpu, or train one run at a time."
            )

    def run(self, trials: Sequence[Trial], on_step: OnStep) -> Iterator[tuple[Trial, Record]]:
        """Each trial with its record, as it ends. A failure is a record too, and stops no other."""
        for trial in trials:
            yield trial, trial.attempt(on_step)


class InProcess(Launcher):
    """Calls each trial here, so that an error reaches the caller as it is, and at once."""

    def ended(self, trial: Trial) -> None:
        """Even a fit that has ended is called, since the other processes of DDP wait for it."""

    def run(self, trials: Sequence[Trial], on_step: OnStep) -> Iterator[tuple[Trial, Record]]:
        for trial in trials:
            yield trial, trial(on_step)


IN_PROCESS = InProcess()
