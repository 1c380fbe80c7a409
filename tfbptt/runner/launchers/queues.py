"""Trials as submitit's jobs, on Slurm or on this machine. Their folders say how they ended."""

import getpass
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedJobError, JobPaths

from tfbptt.core.errors import UserError
from tfbptt.core.machine import cores
from tfbptt.core.records import RESULT, Record, read_record, write_record
from tfbptt.runner.launchers import Launcher, Say
from tfbptt.runner.launchers.job import Job
from tfbptt.runner.trials import ENDED, Needs, OnStep, Trial
from tfbptt.training.stopping import Interrupted, noting_signals, received

JOB = "job.json"  # in a run's folder: the Slurm job that it was last sent to, and that job's log

# submitit takes these for every cluster, and the others with the cluster's name in front.
_COMMON = {"timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes"}
_COMMON |= {"name", "stderr_to_stdout"}
_LARGEST_ARRAY = 1000  # Slurm's default limit
_SLOWEST_POLL_S = 30
_LOG_TAIL = 4000


class _Sent(NamedTuple):
    trial: Trial
    job_id: str
    log: Path
    before: int  # when the folder's record was written, as the job found it


@dataclass
class _Submitit(Launcher):
    options: dict[str, Any]  # the keys under hydra.launcher
    cluster = ""

    def check(self, trials: Sequence[Trial]) -> None:
        for needs in {each.needs for each in trials}:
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
        if needs.device == "gpu" and not (self._has_gpus or self._exclusive):
            raise UserError(
                "device=gpu, but the launcher asks for no GPU. Use hydra/launcher=slurm_gpu, or "
                "set hydra.launcher.gpus_per_node=1."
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

    def _submit(self, trials: Sequence[Trial]) -> list[Any]:
        """Trials of equal needs, as one array."""
        options = self._resources(trials[0].needs)
        folder = options.pop("submitit_folder")
        limit = options.pop("max_num_timeout", None)
        requeues = {} if limit is None else {f"{self.cluster}_max_num_timeout": limit}
        jobs = [Job(each, not self._exclusive, self._has_gpus) for each in trials]
        try:
            executor = submitit.AutoExecutor(folder, cluster=self.cluster, **requeues)
            executor.update_parameters(
                **{
                    key if key in _COMMON else f"{self.cluster}_{key}": value
                    for key, value in options.items()
                    if value is not None
                }
            )
            return list(executor.submit_array(jobs))
        except FailedJobError as error:
            raise UserError(
                f"Slurm refused the jobs: {' '.join(str(error).split())}. Mend hydra.launcher.*; "
                "`sinfo` lists the partitions."
            ) from None


class Local(_Submitit):
    """submitit starts all its local jobs at once, so they go in waves that fill the machine."""

    cluster = "local"

    def check(self, trials: Sequence[Trial]) -> None:
        Launcher.check(self, trials)
        super().check(trials)

    def run(
        self, trials: Sequence[Trial], on_step: OnStep, say: Say
    ) -> Iterator[tuple[Trial, Record]]:
        for needs, alike in _by_needs(trials).items():
            size = max(cores() // (needs.threads * needs.processes), 1)
            for start in range(0, len(alike), size):
                yield from self._wave(alike[start : start + size])

    def _wave(self, trials: list[Trial]) -> Iterator[tuple[Trial, Record]]:
        stamps = [_written_at(each) for each in trials]
        jobs = self._submit(trials)

        def stop() -> None:
            for job in jobs:
                job._process.terminate()  # its controller passes that on; `cancel` would kill

        with noting_signals(react=stop):
            for trial, job, before in zip(trials, jobs, stamps, strict=True):
                job.wait()
                if not received:
                    yield trial, _outcome(_Sent(trial, job.job_id, job.paths.stderr, before))


class Slurm(_Submitit):
    cluster = "slurm"

    def check(self, trials: Sequence[Trial]) -> None:
        super().check(trials)
        if missing := [each for each in ("sbatch", "srun", "squeue") if not shutil.which(each)]:
            raise UserError(
                f"Slurm's {missing[0]} is not on PATH. Submit from a cluster's login node, or use "
                "hydra/launcher=joblib on this machine."
            )

    def run(
        self, trials: Sequence[Trial], on_step: OnStep, say: Say
    ) -> Iterator[tuple[Trial, Record]]:
        queued = _queued()
        if queued is None:
            raise UserError("Slurm does not answer `squeue`. Check the cluster, and submit again.")
        found = [_still_sent(each, queued) for each in trials]
        sent = [each for each in found if each]
        if sent:
            say(f"{len(sent)} of these runs are in Slurm's queue already, and are not sent again.")
        try:
            fresh = [trial for trial, job in zip(trials, found, strict=True) if not job]
            for alike in _by_needs(fresh).values():
                for start in range(0, len(alike), _LARGEST_ARRAY):
                    sent += self._send(alike[start : start + _LARGEST_ARRAY])
            say(f"Waiting for Slurm job {_arrays(sent)}. Ctrl-C ends the wait and not the jobs.")
            yield from _wait(sent)
        except KeyboardInterrupt:
            advice = f"The jobs go on; `scancel {_arrays(sent)}` ends them." if sent else ""
            raise Interrupted(2, advice=advice) from None

    def _send(self, trials: list[Trial]) -> list[_Sent]:
        stamps = [_written_at(each) for each in trials]
        sent = []
        for trial, job, before in zip(trials, self._submit(trials), stamps, strict=True):
            paths = JobPaths(self.options["submitit_folder"], job.job_id, 0)
            log = paths.stdout if self.options["stderr_to_stdout"] else paths.stderr
            sent.append(_Sent(trial, job.job_id, log, before))
            with suppress(UserError):  # the job will report a folder that cannot be written
                write_record(trial.folder / JOB, {"job_id": job.job_id, "log": log})
        return sent


def _by_needs(trials: Sequence[Trial]) -> dict[Needs, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.needs].append(trial)
    return groups


def _arrays(sent: list[_Sent]) -> str:
    return " ".join(dict.fromkeys(each.job_id.partition("_")[0] for each in sent))


def _written_at(trial: Trial) -> int:
    try:
        return (trial.folder / RESULT).stat().st_mtime_ns
    except OSError:
        return 0


def _queued() -> set[str] | None:
    """The user's jobs that wait or run; None if Slurm does not answer.

    submitit asks `sacct`, which on a cluster without accounting never reports a killed job.
    """
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", "-u", getpass.getuser()]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())


def _still_sent(trial: Trial, queued: set[str]) -> _Sent | None:
    with suppress(UserError):
        job = read_record(trial.folder / JOB)
        if job.get("job_id") in queued:
            return _Sent(trial, job["job_id"], Path(job["log"]), 0)
    return None


def _wait(sent: list[_Sent]) -> Iterator[tuple[Trial, Record]]:
    waiting, began = sent, time.monotonic()
    absent: set[str] = set()
    while waiting:
        pause = min(1 + (time.monotonic() - began) / 30, _SLOWEST_POLL_S)
        time.sleep(pause)
        if (queued := _queued()) is None:
            continue
        # A network file system may show a job's last record late, so it gets one more round.
        gone = {each.job_id for each in waiting} - queued
        over, absent = gone & absent, gone
        yield from ((each.trial, _outcome(each)) for each in waiting if each.job_id in over)
        waiting = [each for each in waiting if each.job_id not in over]


def _outcome(sent: _Sent) -> Record:
    """The record of a job that has left the queue. One that was killed could write none."""
    trial = sent.trial
    with suppress(UserError):
        record = trial.latest() or {}
        spoke = record.get("status") != "running" and _written_at(trial) != sent.before
        if record.get("status") in ENDED or (record and spoke):
            return record
    log = ""
    with suppress(OSError):
        log = sent.log.read_text(errors="replace")[-_LOG_TAIL:]
    return trial.fail(
        f"Job {sent.job_id} ended without a result: it was cancelled, killed or refused, or its "
        f"node failed. See {sent.log}.",
        log,
    )
