"""Which launcher runs the trials: the one that `hydra/launcher` names, or one that suits them."""

from collections.abc import Sequence

from tfbptt.core.errors import UserError
from tfbptt.core.records import Record
from tfbptt.execution.launchers import InProcess, Launcher
from tfbptt.execution.launchers.pool import Pool
from tfbptt.execution.trials import Needs, Trial

_WORTH_A_POOL = 8000  # training steps, over all trials


def launcher_from(options: Record) -> Launcher | None:
    """From the keys of one of Hydra's launcher plug-ins. None for `basic`, which sends nothing.

    The plug-ins' own launchers can only repeat a whole command, stop reporting at the first job
    that is killed, and cannot leave a finished run out. So their libraries are called directly.
    """
    kind = options.pop("_target_").rpartition(".")[2]
    if kind == "BasicLauncher":
        return None
    if kind == "JoblibLauncher":
        if refused := [key for key in ("timeout", "require") if options[key] is not None]:
            raise UserError(f"hydra.launcher.{refused[0]} is not supported. Set n_jobs alone.")
        return Pool(options["n_jobs"])
    if kind in ("SlurmLauncher", "LocalLauncher"):
        from tfbptt.execution.launchers.local import Local
        from tfbptt.execution.launchers.slurm import Slurm

        return Slurm(options) if kind == "SlurmLauncher" else Local(options)
    raise UserError(
        f"The launcher {kind} is not supported. Use hydra/launcher=joblib, slurm or slurm_gpu."
    )


def start_all_cores(needs: Needs, steps: float) -> None:
    """Starts the workers ahead of `run_on_all_cores`, if that many training steps will use them."""
    if steps >= _WORTH_A_POOL and needs.processes * needs.nodes == 1:
        Pool().start(needs)


def run_on_all_cores(title: str, trials: Sequence[Trial], steps_after: int = 0) -> list[Record]:
    """A Runner. Little work stays in this process, since workers take seconds to start."""
    waiting = [each for each in trials if not each.result()]
    steps = sum(each.steps for each in waiting)
    # Trials of one step each, such as baselines, train nothing.
    wanted = steps > len(waiting) > 1 and steps + steps_after >= _WORTH_A_POOL
    pooled = wanted and all(each.needs.processes * each.needs.nodes == 1 for each in waiting)
    return (Pool() if pooled else InProcess())(title, trials, steps_after)
