"""A trial for launchers' processes, in which any GPU passes for one that works."""

import os
import signal
import time
from dataclasses import dataclass

from tfbptt.core.machine import CARDS, SHARED
from tfbptt.core.records import RESULT, write_record
from tfbptt.execution.launchers import node
from tfbptt.execution.signals import received
from tfbptt.execution.trials import Trial


@dataclass
class SaysItsCard(Trial):
    identity = "card"

    def __setstate__(self, state):
        vars(self).update(state)
        node.pick_device = lambda *_, **__: None

    def work(self, on_step):
        deadline = time.monotonic() + 60
        # It waits for the other trial, or one worker could run both.
        while len(list(self.folder.parent.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        found = {"identity": self.identity, "status": "finished", "card": os.environ[CARDS]}
        return write_record(self.folder / RESULT, found)


@dataclass
class NeedsWholeCard(Trial):
    identity = "large"

    def work(self, on_step):
        if os.environ.get(SHARED):
            raise RuntimeError("CUDA out of memory")
        return write_record(self.folder / RESULT, {"identity": self.identity, "status": "finished"})


@dataclass
class SaysItsProcess(Trial):
    stops: bool = False
    identity = "process"

    def work(self, on_step):
        if self.stops:
            os.kill(os.getppid(), signal.SIGTERM)
            while not received:
                time.sleep(0.01)
        return {"status": "finished", "process": os.getpid()}
