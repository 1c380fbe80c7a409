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
    """Some of an experiment's trials neither finished nor diverged. A repeat runs only those."""


class Launcher:
    """Runs trials in this process, one after another. Subclasses send them elsewhere."""

    def __call__(self, title: str, trials: Sequence[Trial], steps_after: int = 0) -> list[Record]:
        """Like `launch`, but raises if a trial failed, since an experiment needs all of them."""
        self.check(trials)
        for trial in trials:
            trial.result()  # a folder of another experiment is refused before any job starts
        records = self.launch(title, trials, steps_after)
        if lost := [n for n, record in enumerate(records) if record["status"] not in ENDED]:
            trial, record = trials[lost[0]], records[lost[0]]
            raise Unfinished(
                f"{len(lost)} of {len(trials)} runs did not end. The first has the status "
                f"{record['status']}, in {trial.folder / RESULT}. {record.get('error') or ''}"
            )
        return records

    def launch(self, title: str, trials: Sequence[Trial], steps_after: int = 0) -> list[Record]:
        """Runs the trials that have not ended. Returns every trial's record, also if it failed."""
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
        """The trial's record if it has ended, so that it need not run."""
        with suppress(UserError):  # the attempt will say what is wrong with its folder
            return trial.result()
        return None

    def at_once(self) -> int:
        """How many trials a search should give it at a time."""
        return 1

    def check(self, trials: Sequence[Trial]) -> None:
        """Refuse what cannot work, before anything starts."""
        check_alone()
        if any(each.needs.nodes > 1 for each in trials):
            raise UserError(
                "With device.nodes above 1, several runs need hydra/launcher=slurm or slurm_gpu. "
                "Use one of those, or train one run at a time."
            )

    def run(self, trials: Sequence[Trial], on_step: OnStep) -> Iterator[tuple[Trial, Record]]:
        """Yields each trial with its record as it ends. One that fails stops no other."""
        for trial in trials:
            yield trial, trial.attempt(on_step)


class InProcess(Launcher):
    """Calls each trial here, so that an error reaches the caller as it is, and at once."""

    def ended(self, trial: Trial) -> None:
        """Skips no trial: under DDP, the other processes wait even for a run that has ended."""

    def run(self, trials: Sequence[Trial], on_step: OnStep) -> Iterator[tuple[Trial, Record]]:
        for trial in trials:
            yield trial, trial(on_step)


IN_PROCESS = InProcess()
