"""What one task of a submitit job does on its node."""

import os
import platform
import signal
import sys
import time
from dataclasses import dataclass

import submitit

from tfbptt.core.errors import UserError
from tfbptt.core.machine import CARDS, SHARED, pick_device
from tfbptt.execution.ranks import port_of
from tfbptt.execution.signals import Interrupted, note_signals, received
from tfbptt.execution.trials import ENDED, Trial

# Longer than the time that clusters usually leave between SIGTERM and SIGKILL.
_LONGEST_GRACE_S = 900


@dataclass
class OnNode:
    trial: Trial
    shared: bool  # whether other jobs may run on its node
    has_gpus: bool
    cards: str = ""  # its GPUs, where no scheduler hands them out

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit requeues only what has this method. The state is in the trial's folder."""
        return submitit.helpers.DelayedSubmission(self)

    def __call__(self) -> None:
        task = submitit.JobEnvironment()
        warning = signal.Signals[f"SIG{task.USR_SIG}"]  # sent shortly before the time limit
        requeue = signal.getsignal(warning)
        note_signals(warning)
        self._describe(task)
        try:
            self._work(task)
        except Interrupted:
            if task.global_rank:
                return
            print(f"Saved in {self.trial.folder}", flush=True)
            if task.cluster == "slurm":
                _await(warning)
            if warning in received and callable(requeue):
                requeue(warning, None)
            raise SystemExit(128 + received[0] if received else 1) from None

    def _describe(self, task: submitit.JobEnvironment) -> None:
        if self.shared:
            os.environ[SHARED] = "1"
        if self.cards:
            os.environ[CARDS] = self.cards
        if task.num_tasks > 1:
            os.environ.update(
                MASTER_ADDR=task.hostnames[0] if task.num_nodes > 1 else "127.0.0.1",
                MASTER_PORT=str(port_of(int(task.raw_job_id))),
                WORLD_SIZE=str(task.num_tasks),
                NODE_RANK=str(task.node),
                LOCAL_RANK=str(task.local_rank),
            )

    def _work(self, task: submitit.JobEnvironment) -> None:
        trial = self.trial
        try:
            if self.has_gpus:  # a node whose GPU has failed must not train on its CPU
                pick_device("gpu", trial.needs.processes, index=task.local_rank)
        except UserError as error:
            record = trial.fail(
                f"The job was given a GPU, but sees none that it can use on {platform.node()}. "
                f"{error}"
            )
        else:
            record = trial() if task.global_rank else trial.attempt()
        print(f"{trial.folder}: {record.get('status')}", flush=True)
        if record.get("status") not in ENDED and record.get("error"):
            print(record.get("traceback") or record["error"], file=sys.stderr, flush=True)


def _await(warning: int) -> None:
    """Waits to be killed. Slurm requeues a preempted job only if it does not exit by itself."""
    deadline = time.monotonic() + _LONGEST_GRACE_S
    while warning not in received and time.monotonic() < deadline:
        time.sleep(0.1)
