"""A sweep of fits: planned, launched and summed up."""

import shlex
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfbptt.cli.display import figure, note, print_table, say
from tfbptt.cli.grid import Point
from tfbptt.cli.launch import configured_launcher, ended, launch
from tfbptt.core.errors import UserError
from tfbptt.core.records import RESULT, Record, digest, plain
from tfbptt.runner.plans import extending_plan, run_name
from tfbptt.runner.trials import ENDED, OnStep, Trial

FAILED = 1
DIVERGED = 3


@dataclass
class _Refused(Trial):
    """A point that makes no fit, such as one whose file is missing. It has a folder like any."""

    keys: Record
    error: str
    trace: str

    @property
    def identity(self) -> str:
        return digest(self.keys)

    def about(self) -> Record:
        return {"identity": self.identity, "config": plain(self.keys), "refused": True}

    def work(self, on_step: OnStep) -> Record:
        raise UserError(self.error)


def sweep_fits(build: Callable[[Record, Path], Trial], folder: Path, points: list[Point]) -> int:
    trials = [_trial(build, point, folder) for point in points]
    valid = [each for each in trials if not isinstance(each, _Refused)]
    if not valid and isinstance(trials[0], _Refused):
        raise UserError(trials[0].error)
    launcher = configured_launcher()
    launcher.check(valid)
    trials = _plan(folder, points, trials)
    valid = [each for each in trials if not isinstance(each, _Refused)]
    records = {
        each.folder: each.fail(each.error, each.trace)
        for each in trials
        if isinstance(each, _Refused)
    }
    before = sum(1 for each in valid if ended(each))
    note(f"{len(trials)} runs in {folder}: {before} have ended, {len(valid) - before} to run.")
    for each in trials:
        if isinstance(each, _Refused):
            note(f"{each.folder.name}: refused. {each.error}")
    records |= zip((each.folder for each in valid), launch(launcher, "sweep", valid), strict=True)
    return _sum_up(folder, {each.folder: records[each.folder] for each in trials}, before)


def _trial(build: Callable[[Record, Path], Trial], point: Point, folder: Path) -> Trial:
    try:
        trial = build(point.keys, folder)
        trial.about()  # reads the data's files, and downloads public ones while there is a network
    except UserError as error:
        return _Refused(folder, point.keys, str(error), traceback.format_exc())
    return trial


def _plan(folder: Path, points: list[Point], trials: list[Trial]) -> list[Trial]:
    """Give each distinct trial its folder: the one that it had before, however it was asked for."""
    distinct: dict[str, Trial] = {}
    with extending_plan(folder) as plan:
        names = {entry.get("identity"): name for name, entry in plan.items()}
        for point, trial in zip(points, trials, strict=True):
            if trial.identity in distinct:
                continue
            # A point that was refused last time is known by its keys.
            name = names.get(trial.identity) or names.get(digest(point.keys))
            if not name:
                name = point.subfolder or run_name(point.swept, trial.identity)
                if name in plan or Path(name).is_absolute() or ".." in Path(name).parts:
                    raise UserError(
                        f"hydra.sweep.subdir gives {name}, which is another run's folder or lies "
                        f"outside {folder}. Leave it out, and each run gets a name of its own."
                    )
            trial.folder, plan[name] = folder / name, plain(trial.about())
            distinct[trial.identity] = trial
    return list(distinct.values())


def _sum_up(folder: Path, records: dict[Path, Record], before: int) -> int:
    rows = []
    for path, record in records.items():
        accuracy, time = record.get("accuracy", {}), record.get("time", {})
        shared = "*" if time and record["hardware"].get("shared") else ""
        rows.append(
            [
                str(path.relative_to(folder)),
                record["status"],
                accuracy.get("metric", "-"),
                figure(accuracy.get("forced")),
                figure(accuracy.get("free")),
                figure(time.get("step_ms")) + shared,
                figure(record.get("parallelism", {}).get("span")),
            ]
        )
    print_table(["run", "status", "metric", "forced", "free", "ms/step", "span"], rows, 3)
    if any(row[5].endswith("*") for row in rows):
        say("* timed on a shared machine")
    for path, record in records.items():
        if record["status"] != "finished":
            error = (record.get("error") or "").strip()
            say(f"\n{record['status']}: {path / RESULT}\n  {error}".rstrip())
    counts = Counter(each["status"] for each in records.values())
    say(
        f"\n{len(records)} runs: {', '.join(f'{n} {status}' for status, n in counts.items())}"
        + (f" ({before} from before)." if before else ".")
    )
    unended, quoted = counts.keys() - set(ENDED), shlex.quote(str(folder))
    if unended:
        say(f"To run only what is missing, repeat the command with hydra.run.dir={quoted}")
    say(f"For the table over seeds: tfbptt report {quoted}")
    return FAILED if unended else DIVERGED if counts["diverged"] else 0
