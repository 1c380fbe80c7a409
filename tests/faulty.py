"""Data whose run goes wrong in a chosen way: `data._target_=faulty.Faulty +data.fault=...`."""

import os
import signal
import sys
from dataclasses import dataclass

from tfbptt.data import Plant


@dataclass(kw_only=True)
class Faulty(Plant):
    fault: str = "none"

    def build(self):
        if self.fault == "raises":
            raise ZeroDivisionError("a bug")
        if self.fault == "exits":
            sys.exit()
        if self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().build()
