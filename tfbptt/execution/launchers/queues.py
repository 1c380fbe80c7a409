"""What submitit's two launchers share: a job's resources, its submission and its outcome."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedJobError

from tfbptt.core.errors import UserError
from tfbptt.core.machine import CARDS
from tfbptt.core.records import RESULT, Record
from tfbptt.execution.launchers import Launcher, by_needs
from tfbptt.execution.launchers.node import OnNode
from tfbptt.execution.ranks import check_alone
from tfbptt.execution.trials import ENDED, Needs, Trial

# submitit takes these for every cluster, and the others with the cluster's name in front.
_COMMON = {"timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes"}
_COMMON |= {"name", "stderr_to_stdout"}
_LOG_TAIL = 4000
# The variables that a new job should inherit: they name the cluster or hold the user's defaults.
_SETTINGS = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_", "SUBMITIT_PREEMPT_SIGNAL")


class Sent(NamedTuple):
    trial: Trial
    job_id: str
    log: Path
    before: int  # the modification time of the folder's record when the job was sent
    job: Any = None  # submitit's, if this process sent it


@dataclass
class Queue(Launcher):
    options: dict[str, Any]  # the keys under hydra.launcher
    cluster = ""

    def at_once(self) -> int:
        return 4  # few, since a search learns only from the trials that have ended

    def check(self, trials: Sequence[Trial]) -> None:
        check_alone()
        for needs in by_needs(trials):
            self._resources(needs)

    def _resources(self, needs: Needs) -> dict[str, Any]:
        """The options, with tasks, nodes and cores as the trial's own keys ask."""
        options = dict(self.options)
        for option, key, wanted in (
            ("tasks_per_node", "device.count", needs.processes),
            ("nodes", "device.nodes", needs.nodes),
        ):
            if options[option] not in (1, wanted):
                raise UserError(
                    f"hydra.launcher.{option}={options[option]}, but {key}={wanted}. Set {key} "
                    "alone: the launcher follows it."
                )
            options[option] = wanted
        if options["cpus_per_task"] or not options.get("cpus_per_gpu"):
            options["cpus_per_task"] = max(options["cpus_per_task"] or 1, needs.threads)
        if options["gpus_per_node"]:
            options["gpus_per_node"] = max(options["gpus_per_node"], needs.processes)
        if self._has_gpus and needs.device == "cpu":
            raise UserError(
                "The launcher asks for GPUs that device=cpu would leave idle. Use device=gpu, or "
                "hydra/launcher=slurm."
            )
        if options.get("gpus_per_task") and needs.processes > 1:
            raise UserError(
                "Under DDP every process must see its node's GPUs. Use "
                "hydra.launcher.gpus_per_node in place of gpus_per_task."
            )
        return options

    @property
    def _extras(self) -> dict[str, Any]:
        return self.options.get("additional_parameters") or {}

    @property
    def _has_gpus(self) -> bool:
        asked = {**self.options, **self._extras}
        counts = (value for key, value in asked.items() if key.startswith("gpus"))
        return any(counts) or "gpu" in str(asked.get("gres"))

    @property
    def _exclusive(self) -> bool:
        return self._extras.get("exclusive") is True

    def _submit(self, trials: Sequence[Trial], cards: Sequence[str] = ()) -> list[Sent]:
        """Trials of equal needs, as one array. `cards` has the GPUs of each, or is empty."""
        options = self._resources(trials[0].needs)
        folder = options.pop("submitit_folder")
        limit = options.pop("max_num_timeout", None)
        requeues = {} if limit is None else {f"{self.cluster}_max_num_timeout": limit}
        jobs = [
            OnNode(trial, not self._exclusive, self._has_gpus or bool(own), own)
            for trial, own in zip(trials, cards or [""] * len(trials), strict=False)
        ]
        stamps = [_written_at(each) for each in trials]
        try:
            executor = submitit.AutoExecutor(folder, cluster=self.cluster, **requeues)
            executor.update_parameters(
                **{
                    key if key in _COMMON else f"{self.cluster}_{key}": value
                    for key, value in options.items()
                    if value is not None
                }
            )
            with _as_from_outside_any_job():
                submitted = executor.submit_array(jobs)
        except FailedJobError as error:
            raise UserError(
                f"Slurm refused the jobs: {' '.join(str(error).split())}. Check hydra.launcher.*; "
                "`sinfo` lists the partitions."
            ) from None
        stream = "stdout" if options.get("stderr_to_stdout") else "stderr"
        return [
            Sent(trial, job.job_id, getattr(job.paths, stream), before, job)
            for trial, job, before in zip(trials, submitted, stamps, strict=True)
        ]


@contextmanager
def _as_from_outside_any_job() -> Iterator[None]:
    """Hides this job's variables. A new job's mem_gb would clash with its --mem-per-cpu, say."""
    inside = "SLURM_JOB_ID" in os.environ
    kept = {
        key: each for key, each in os.environ.items() if not inside or key.startswith(_SETTINGS)
    }
    with submitit.helpers.clean_env(extra_names=[CARDS]):
        os.environ.update(kept)  # clean_env has removed these too
        yield


def _written_at(trial: Trial) -> int:
    try:
        return (trial.folder / RESULT).stat().st_mtime_ns
    except OSError:
        return 0


def outcome(sent: Sent) -> Record:
    """The record of a job that has left the queue. If the job wrote none, it records a failure."""
    trial = sent.trial
    with suppress(UserError):
        record = trial.latest() or {}
        written_by_job = record.get("status") != "running" and _written_at(trial) != sent.before
        if record.get("status") in ENDED or (record and written_by_job):
            return record
    log = ""
    with suppress(OSError):
        log = sent.log.read_text(errors="replace")[-_LOG_TAIL:]
    return trial.fail(
        f"Job {sent.job_id} ended without a result: it was cancelled, killed or refused, or its "
        f"node failed. See {sent.log}.",
        log,
    )
