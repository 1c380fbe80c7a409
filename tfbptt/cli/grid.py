"""`-m`: Hydra's grid of overrides, composed in full before any job starts."""

import itertools
import math
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING

from hydra.core.override_parser.types import Override

from tfbptt.cli.jobs import MAX_RUNS, Jobs, Point
from tfbptt.cli.sweep import FitSweep, Refused
from tfbptt.core.errors import UserError, check_range
from tfbptt.core.records import digest, write_atomically
from tfbptt.execution.plans import run_name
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
        return _in_turn(command, jobs, points)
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


def _subfolder(jobs: Jobs, point: Point) -> str:
    """Named by the overrides as typed, which stay the same when a later version adds a key."""
    typed = [
        each
        for each in point.job.values["hydra.overrides.task"]
        if not each.startswith(("hydra", "++fixed="))
    ]
    return run_name(point.swept, digest(sorted(typed)))


def _in_turn(command: "Command", jobs: Jobs, points: list[Point]) -> int:
    """One point's failure stops no other. The exit code is the worst."""
    jobs.save()
    codes = []
    for point in points:
        folder = jobs.folder / (point.subfolder or _subfolder(jobs, point))
        try:
            codes.append(point.job.run(folder, command.run))
        except Exception as error:
            note(f"error in {folder}: {error}")
            with suppress(UserError):
                write_atomically(folder / "error.txt", traceback.format_exc().encode())
            codes.append(2 if isinstance(error, UserError) else 1)
        else:
            (folder / "error.txt").unlink(missing_ok=True)
    note(f"{codes.count(0)} of {len(points)} ended well, in {jobs.folder}")
    return max(codes)
