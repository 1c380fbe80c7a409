"""Trials as Slurm's jobs: sent once, and watched until they leave the queue."""

import getpass
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tfbptt.core.errors import UserError
from tfbptt.core.records import Record, read_record, write_record
from tfbptt.execution.launchers import by_needs
from tfbptt.execution.launchers.queues import Queue, Sent, outcome
from tfbptt.execution.signals import Interrupted
from tfbptt.execution.terminal import note
from tfbptt.execution.trials import OnStep, Trial

JOB = "job.json"  # in a run's folder: the Slurm job that it was last sent to, and that job's log

_LARGEST_ARRAY = 1000  # Slurm's default limit
_SLOWEST_POLL_S = 30


class Slurm(Queue):
    cluster = "slurm"

    def check(self, trials: Sequence[Trial]) -> None:
        super().check(trials)
        given_gpus = self._has_gpus or self._exclusive
        if not given_gpus and any(each.needs.device == "gpu" for each in trials):
            raise UserError(
                "device=gpu, but the launcher asks for no GPU. Use hydra/launcher=slurm_gpu, or "
                "set hydra.launcher.gpus_per_node=1."
            )
        if missing := [each for each in ("sbatch", "srun", "squeue") if not shutil.which(each)]:
            raise UserError(
                f"Slurm's {missing[0]} is not on PATH. Submit from a cluster's login node, or use "
                "hydra/launcher=joblib on this machine."
            )

    def run(self, trials: Sequence[Trial], on_step: OnStep) -> Iterator[tuple[Trial, Record]]:
        queued = _queued()
        if queued is None:
            raise UserError("Slurm does not answer `squeue`. Check the cluster, and submit again.")
        found = [_still_sent(each, queued) for each in trials]
        sent = [each for each in found if each]
        if sent:
            note(f"{len(sent)} of these runs are in Slurm's queue already, and are not sent again.")
        try:
            fresh = [trial for trial, job in zip(trials, found, strict=True) if not job]
            for alike in by_needs(fresh).values():
                for start in range(0, len(alike), _LARGEST_ARRAY):
                    sent += self._send(alike[start : start + _LARGEST_ARRAY])
            note(f"Waiting for Slurm job {_arrays(sent)}. Ctrl-C ends the wait, but not the jobs.")
            yield from _wait(sent)
        except KeyboardInterrupt:
            advice = f"The jobs keep running; `scancel {_arrays(sent)}` ends them." if sent else ""
            raise Interrupted(2, advice=advice) from None

    def _send(self, trials: list[Trial]) -> list[Sent]:
        sent = self._submit(trials)
        for each in sent:
            with suppress(UserError):  # the job will report a folder that cannot be written
                write_record(each.trial.folder / JOB, {"job_id": each.job_id, "log": each.log})
        return sent


def _arrays(sent: list[Sent]) -> str:
    return " ".join(dict.fromkeys(each.job_id.partition("_")[0] for each in sent))


def _queued() -> set[str] | None:
    """The user's jobs that wait or run; None if Slurm does not answer.

    submitit asks `sacct`, which on a cluster without accounting never reports a killed job.
    """
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", "-u", getpass.getuser()]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())


def _still_sent(trial: Trial, queued: set[str]) -> Sent | None:
    with suppress(UserError):
        job = read_record(trial.folder / JOB)
        if job.get("job_id") in queued:
            return Sent(trial, job["job_id"], Path(job["log"]), 0)
    return None


def _wait(sent: list[Sent]) -> Iterator[tuple[Trial, Record]]:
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
        yield from ((each.trial, outcome(each)) for each in waiting if each.job_id in over)
        waiting = [each for each in waiting if each.job_id not in over]
