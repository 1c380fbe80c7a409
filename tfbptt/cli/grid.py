"""`-m`: one job for each combination of the listed values. All are composed before any starts."""

import itertools
import math
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.override_parser.types import Override

from tfbptt.cli.earlier import folder_of
from tfbptt.cli.jobs import MAX_RUNS, Job, Jobs, Point
from tfbptt.cli.refusals import LeaveFolderAsItWas
from tfbptt.cli.sweep import FitSweep, Refused
from tfbptt.commands.request import FAILED
from tfbptt.core.errors import BAD_INPUT, UserError
from tfbptt.core.records import write_atomically
from tfbptt.core.stored import OtherRun
from tfbptt.execution.terminal import note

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
    sweep = FitSweep(jobs)
    trials = list({each.folder: each for each in sweep.plan(points)}.values())
    before, count = len(sweep.ended_before), len(trials)
    waiting = sum(not isinstance(each, Refused) for each in trials) - before
    note(f"{count} runs in {jobs.folder}: {before} have ended, {waiting} to run.")
    sweep.run("sweep", trials)
    return sweep.sum_up()


def values_of(override: Override) -> list[str]:
    """The values that an override sweeps, as text. It stops one past the limit of runs."""
    if not override.is_discrete_sweep():
        raise UserError(
            f"{override.input_line} is not a list. Give values, as in a,b,c or range(0,5), or "
            "search it with hydra/sweeper=optuna."
        )
    if not (values := list(itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1))):
        raise UserError(f"{override.input_line} has no value. Give at least one.")
    return values


def _sweep_command(command: "Command", jobs: Jobs, points: list[Point]) -> int:
    """Runs the whole command once for each point, and gives the highest exit code.

    The command keeps its own records, and so skips by itself the work that has ended.
    """
    by_folder = {folder_of(command.name, jobs.folder, each): each.job for each in points}
    if len(by_folder) < len({tuple(each.overrides) for each in points}):
        raise UserError(
            "Two of the sweep's combinations would share a folder. Leave hydra.sweep.subdir out."
        )
    if not any(each.exists() for each in by_folder):
        jobs.save()  # otherwise only at the end, since a folder may still refuse the sweep
    codes = [_run_point(command, job, folder) for folder, job in by_folder.items()]
    jobs.save()
    note(f"{codes.count(0)} of {len(codes)} commands succeeded, in {jobs.folder}")
    return max(codes)


def _run_point(command: "Command", job: Job, folder: Path) -> int:
    """Gives the exit code. Only a folder that holds other settings stops the whole sweep."""
    untouched, trace = LeaveFolderAsItWas(), folder / "error.txt"
    untouched.remember(folder, job.config.hydra.output_subdir)
    try:
        code: int = job.run(folder, command.run)
    except OtherRun:
        untouched.restore()
        raise
    except Exception as error:
        note(f"error in {folder}: {error}")
        with suppress(UserError):
            write_atomically(trace, traceback.format_exc().encode())
        return BAD_INPUT if isinstance(error, UserError) else FAILED
    trace.unlink(missing_ok=True)
    return code
