"""From `hydra/launcher=...` to running trials: one way for sweeps, `compare` and `claims`."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress

from hydra.core.hydra_config import HydraConfig
from hydra.utils import to_absolute_path

from tfbptt.cli.display import note, progress, run_with_progress
from tfbptt.cli.schema import resolved
from tfbptt.core.errors import UserError
from tfbptt.core.records import RESULT, Record
from tfbptt.execution.launchers import Launcher
from tfbptt.execution.launchers.pool import Pool
from tfbptt.execution.trials import ENDED, Trial

_WORTH_A_POOL = 8000  # training steps, over all trials


def configured_launcher() -> Launcher:
    """The plugins' keys are read here and their libraries called directly.

    The plugins' own launchers can only repeat a whole command, stop reporting at the first job
    that is killed, and cannot leave a finished run out.
    """
    options = resolved(HydraConfig.get().launcher)
    kind = options.pop("_target_").rpartition(".")[2]
    if kind == "BasicLauncher":
        return Launcher()
    if kind == "JoblibLauncher":
        if refused := [key for key in ("timeout", "require") if options[key] is not None]:
            raise UserError(f"hydra.launcher.{refused[0]} is not supported. Set n_jobs alone.")
        return Pool(options["n_jobs"])
    if kind in ("SlurmLauncher", "LocalLauncher"):
        options["submitit_folder"] = to_absolute_path(options["submitit_folder"])
        from tfbptt.execution.launchers.local import Local
        from tfbptt.execution.launchers.slurm import Slurm

        return Slurm(options) if kind == "SlurmLauncher" else Local(options)
    raise UserError(
        f"The launcher {kind} is not supported. Use hydra/launcher=joblib, slurm or slurm_gpu."
    )


def launch(launcher: Launcher, title: str, trials: Sequence[Trial], later: int = 0) -> list[Record]:
    """Each trial's record, in order, whether it ended or failed. What has ended is not sent."""
    records = {each.folder: record for each in trials if (record := ended(each))}
    waiting = list({each.folder: each for each in trials if each.folder not in records}.values())
    if waiting:
        done = 0

        def on_step(step: int) -> None:
            show(done + step)

        with progress(title, sum(each.steps for each in waiting), later) as show:
            for trial, record in launcher.run(waiting, on_step, note):
                records[trial.folder] = record
                if record["status"] not in ENDED:
                    note(f"{trial.folder.name}: {record['status']}")
                done += trial.steps
                show(done)
    return [records[each.folder] for each in trials]


def ended(trial: Trial) -> Record | None:
    with suppress(UserError):  # the attempt will say what is wrong with its folder
        return trial.result()
    return None


def run_as_configured(title: str, trials: Sequence[Trial], later: int = 0) -> list[Record]:
    """A Runner."""
    return _run_on(configured_launcher(), title, trials, later)


def run_on_all_cores(title: str, trials: Sequence[Trial], later: int = 0) -> list[Record]:
    """A Runner. A small job is done here, since other processes take seconds to start."""
    waiting = [each for each in trials if not ended(each)]
    steps = sum(each.steps for each in waiting)
    # Trials of one step each, such as baselines, train nothing.
    wanted = steps > len(waiting) > 1 and steps + later >= _WORTH_A_POOL
    pooled = wanted and all(each.needs.processes * each.needs.nodes == 1 for each in waiting)
    return _run_on(Pool() if pooled else Launcher(), title, trials, later)


def _folder_of(trials: Sequence[Trial]) -> str:
    """The command's; from Python, one that holds all the trials."""
    if HydraConfig.initialized():
        return str(HydraConfig.get().runtime.output_dir)
    return os.path.commonpath([each.folder for each in trials]).removesuffix("/search")


def _run_on(launcher: Launcher, title: str, trials: Sequence[Trial], later: int) -> list[Record]:
    """An experiment needs all its trials, so a failure ends it once the others have."""
    launcher.check(trials)
    if type(launcher) is Launcher:
        return run_with_progress(title, trials, later)
    for trial in trials:
        trial.result()  # a folder of another experiment is refused before any job starts
    records = launch(launcher, title, trials, later)
    if lost := [
        pair for pair in zip(trials, records, strict=True) if pair[1]["status"] not in ENDED
    ]:
        trial, record = lost[0]
        raise UserError(
            f"{len(lost)} of {len(trials)} trials did not end. The first is {record['status']}, "
            f"in {trial.folder / RESULT}. {record.get('error') or ''}\nTo run only what is "
            f"missing, repeat the command with hydra.run.dir={shlex.quote(_folder_of(trials))}"
        )
    return records
