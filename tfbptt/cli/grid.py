"""`-m`: Hydra's grid of overrides, composed in full before any job starts."""

import itertools
import math
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hydra.core.override_parser.types import Override

from tfbptt.cli.earlier import folder_of
from tfbptt.cli.jobs import MAX_RUNS, Job, Jobs, Point
from tfbptt.cli.refusals import LeaveFolderAsItWas
from tfbptt.cli.sweep import FitSweep, Refused
from tfbptt.commands.request import BAD_INPUT
from tfbptt.core.errors import UserError, check_range
from tfbptt.core.records import Record, write_atomically
from tfbptt.core.stored import OtherRun
from tfbptt.execution.launchers import InProcess
from tfbptt.execution.terminal import note
from tfbptt.execution.trials import OnStep, Trial, silent

if TYPE_CHECKING:
    from tfbptt.cli.app import Command


def sweep_grid(command: "Command", jobs: Jobs) -> int:
    choices = {k: values_of(each) for k, each in jobs.overrides.items() if each.is_sweep_override()}
    if math.prod(map(len, choices.values())) > MAX_RUNS:
        raise UserError(f"The sweep has more than {MAX_RUNS:,} runs. Split it into several.")
    points = []
    for values in itertools.product(*choices.values()):
        varied = dict(zip(choices, values, strict=True))
        points.append(jobs.point(varied, {k: varied[k] for k in varied if len(choices[k]) > 1}))
    if command.name != "train":
        return _sweep_command(command, jobs, points)
    size = jobs.options["max_batch_size"]
    size = MAX_RUNS if size in (None, -1) else size
    check_range("hydra.sweeper.max_batch_size", size if type(size) is int else str(size), 1)
    sweep = FitSweep(jobs)
    trials = list({each.folder: each for each in sweep.plan(points)}.values())
    before, count = len(sweep.ended_before), len(trials)
    waiting = sum(not isinstance(each, Refused) for each in trials) - before
    note(f"{count} runs in {jobs.folder}: {before} have ended, {waiting} to run.")
    for start in range(0, count, size):
        sweep.run("sweep", trials[start : start + size])
    return sweep.sum_up()


def values_of(override: Override) -> list[str]:
    """As typed. Past the limit of runs, the rest is left out."""
    if not override.is_discrete_sweep():
        raise UserError(
            f"{override.input_line} is no list. Give values, as in a,b,c or range(0,5), or search "
            "it with hydra/sweeper=optuna."
        )
    if not (values := list(itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1))):
        raise UserError(f"{override.input_line} has no value. Give at least one.")
    return values


@dataclass
class _PointOfCommand(Trial):
    """A whole command as a trial. It keeps its own records, and skips what has ended by itself."""

    command: "Command"
    job: Job
    identity = ""
    steps = 0  # it shows its own progress

    def __call__(self, on_step: OnStep = silent) -> Record:
        return self.work(on_step)

    def work(self, on_step: OnStep) -> Record:
        """Its failure stops no other point, unless its folder is of a sweep with other settings."""
        untouched, trace = LeaveFolderAsItWas(), self.folder / "error.txt"
        untouched.remember(self.folder, self.job.config.hydra.output_subdir)
        try:
            code = self.job.run(self.folder, self.command.run)
        except OtherRun:
            untouched.restore()
            raise
        except Exception as error:
            note(f"error in {self.folder}: {error}")
            with suppress(UserError):
                write_atomically(trace, traceback.format_exc().encode())
            return {"status": "failed", "code": BAD_INPUT if isinstance(error, UserError) else 1}
        trace.unlink(missing_ok=True)
        return {"status": "finished", "code": code}


def _sweep_command(command: "Command", jobs: Jobs, points: list[Point]) -> int:
    """The exit code is the worst."""
    trials = [
        _PointOfCommand(folder_of(command.name, jobs.folder, each), command, each.job)
        for each in points
    ]
    if len({each.folder for each in trials}) < len({tuple(each.overrides) for each in points}):
        raise UserError("Two points would share a folder. Leave hydra.sweep.subdir out.")
    if not any(each.folder.exists() for each in trials):
        jobs.save()  # else only at the end, since a folder may yet refuse the sweep
    codes = [each["code"] for each in InProcess().launch(command.name, trials)]
    jobs.save()
    note(f"{codes.count(0)} of {len(points)} ended well, in {jobs.folder}")
    return max(codes)
