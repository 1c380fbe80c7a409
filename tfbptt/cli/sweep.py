"""A sweep of `tfbptt train`: plans its runs, launches them and prints their summary."""

import shlex
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfbptt.cli.arguments import as_meant
from tfbptt.cli.earlier import overrides_of, refuse_other_defaults
from tfbptt.cli.jobs import Job, Jobs, Point, chosen_launcher, config_dirs
from tfbptt.commands.display import show
from tfbptt.commands.request import DIVERGED, FAILED
from tfbptt.commands.train import fit_of
from tfbptt.core.errors import UserError
from tfbptt.core.records import RESULT, Record, digest, plain
from tfbptt.core.stored import refuse_other_code
from tfbptt.core.timings import in_python_loop
from tfbptt.execution.launchers import Launcher
from tfbptt.execution.plans import extending_plan, run_name, stays_inside
from tfbptt.execution.terminal import note, say
from tfbptt.execution.trials import ENDED, OnStep, Trial
from tfbptt.report.averaged_events import write_averaged_events
from tfbptt.report.numbers import four_digits
from tfbptt.report.runs.answers import answers_under
from tfbptt.report.summary import TextTable


@dataclass
class Refused(Trial):
    """A point that cannot be trained, say since its file is missing. It still gets a folder."""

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


class FitSweep:
    def __init__(self, jobs: Jobs) -> None:
        self.jobs, self.launcher = jobs, chosen_launcher() or Launcher()
        self.records: dict[Path, Record] = {}
        self._read: dict[str, Any] = {}  # the data, for the points that share it
        self.ended_before: set[Path] = set()

    def plan(self, points: list[Point]) -> list[Trial]:
        """Each point's trial. A run that an earlier sweep planned keeps the folder it got then."""
        folder, trials = self.jobs.folder, list(map(self._trial, points))
        valid = [each for each in trials if not isinstance(each, Refused)]
        if not valid and not self.records and isinstance(trials[0], Refused):
            raise UserError(trials[0].error)
        self.launcher.check(valid)
        with extending_plan(folder) as plan:
            for old in [name for name, entry in plan.items() if "overrides" not in entry]:
                plan[old] = plan[old] | {"overrides": overrides_of(folder / old)}
            entries = list(map(self._entry, points, trials))
            code = {path: each for entry in entries for path, each in entry.get("code", {}).items()}
            refuse_other_code((folder / name for name in plan), code)
            asked = [each for each in zip(points, entries, strict=True) if "data" in each[1]]
            refuse_other_defaults(folder, plan, asked)
            names = {entry.get("identity"): name for name, entry in plan.items()}
            for point, trial, entry in zip(points, trials, entries, strict=True):
                # A point that was refused last time is known by its keys.
                name = names.get(trial.identity) or names.get(digest(point.keys))
                if not name:
                    name = point.subfolder or run_name(point.swept, trial.identity)
                    if name in plan or not stays_inside(name):
                        raise UserError(
                            f"hydra.sweep.subdir gives {name}, which is another run's folder or "
                            f"lies outside {folder}. Leave it out, and each run gets its own name."
                        )
                if trial.identity not in names:
                    names[trial.identity], plan[name] = name, entry
                trial.folder = folder / name
                trial.wrapper = partial(_as_job, point.job, trial.folder)
        self.jobs.save()
        ended = {each.folder for each in valid if self.launcher.ended(each)}
        self.ended_before |= ended - self.records.keys()
        return trials

    def _entry(self, point: Point, trial: Trial) -> Record:
        """What the plan keeps of a run, with the command that first asked for it."""
        hydra = self.jobs.config.hydra
        own = [hydra.job.config_name, *config_dirs(hydra)]
        configs = [] if own == ["train"] else own
        return dict(plain(trial.about()), overrides=[*configs, *point.overrides])

    def _trial(self, point: Point) -> Trial:
        try:
            trial = fit_of(as_meant(point.keys), self.jobs.folder, self._read)
            trial.about()  # reads the data's files, and downloads them while there is a network
        except UserError as error:
            return Refused(self.jobs.folder, point.keys, str(error), traceback.format_exc())
        return trial

    def run(self, title: str, trials: list[Trial]) -> list[Record]:
        records = {}
        for each in trials:
            if isinstance(each, Refused):
                records[each.folder] = each.fail(each.error, each.trace)
                note(f"{each.folder.name}: refused. {each.error}")
        valid = [each for each in trials if each.folder not in records]
        done = self.launcher.launch(title, valid)
        records |= zip((each.folder for each in valid), done, strict=True)
        self.records |= {each.folder: records[each.folder] for each in trials}
        return [records[each.folder] for each in trials]

    def sum_up(self) -> int:
        """Prints the summary, and returns the exit code."""
        code = _sum_up(self.jobs.folder, self.records, len(self.ended_before))
        if averaged := write_averaged_events(self.jobs.folder):
            say(
                f"For curves averaged over seeds: tensorboard --logdir {shlex.quote(str(averaged))}"
            )
        return code


def _as_job(job: Job, folder: Path, attempt: Callable[[], Record]) -> Record:
    return dict(job.run(folder, lambda _config: attempt()))


def early_stop(record: Record) -> str:
    return f", stopped early at step {step:,}" if (step := record.get("stopped_at")) else ""


def _in_python_loop(record: Record) -> bool:
    if not (engine := record.get("engine")):
        return False
    return in_python_loop(engine, record["model"], record["config"]["forcing"]["name"])


def _sum_up(folder: Path, records: dict[Path, Record], before: int) -> int:
    rows = []
    for path, record in records.items():
        accuracy, time = record.get("accuracy", {}), record.get("time", {})
        shared = "*" if time and (record["hardware"].get("shared") or time.get("busy")) else ""
        rows.append(
            [
                str(path.relative_to(folder)),
                record["status"] + early_stop(record),
                accuracy.get("metric", "-"),
                four_digits(accuracy.get("forced")),
                "overflowed" if accuracy.get("overflowed") else four_digits(accuracy.get("free")),
                four_digits(time.get("step_ms")) + "†" * _in_python_loop(record) + shared,
                four_digits(record.get("parallelism", {}).get("span")),
            ]
        )
    header = ["run", "status", "metric", "test, forced", "test, free", "ms/step", "span"]
    show([*answers_under(folder), TextTable(header, rows, text_columns=3)])
    if any(row[5].endswith("*") for row in rows):
        say("* timed on a shared or busy machine")
    if any(map(_in_python_loop, records.values())):
        say("† ran as a Python loop over the time steps, so this is mostly the interpreter's time")
    for path, record in records.items():
        if record["status"] != "finished":
            error = (record.get("error") or "").strip()
            say(f"\n{record['status']}: {path / RESULT}\n  {error}".rstrip())
    counts = Counter(each["status"] for each in records.values())
    say(
        f"\n{len(records)} run{'s' * (len(records) > 1)}: "
        + ", ".join(f"{n} {status}" for status, n in counts.items())
        + (f" ({before} from before)." if before else ".")
    )
    unended, quoted = counts.keys() - set(ENDED), shlex.quote(str(folder))
    if unended:
        say(f"To run only what is missing, repeat the command with hydra.run.dir={quoted}")
    say(f"For figures and tables: tfbptt report {quoted}")
    return FAILED if unended else DIVERGED if counts["diverged"] else 0
