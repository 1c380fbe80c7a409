"""Usage: gappy.py FOLDER PORT..., once for each of two ranks. One DDP step for each case."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support import REGULARISED

from tfbptt.core.options import Device
from tfbptt.data.dataset import Protocol, Series, Split, assemble
from tfbptt.data.source import Source
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

CASES = {
    "output_recurrent": {"model": {"name": "output_recurrent"}},
    "hidden_recurrent": {"model": {"name": "hidden_recurrent", "cell": "gru"}},
    "hybrid": {"model": {"name": "hybrid"}},
    "random draws": {
        "model": {"name": "hybrid", **REGULARISED},
        "forcing": {"name": "scheduled", "start": 0.5},
    },
    "truncated": {"model": {"name": "hybrid"}, "backprop": {"name": "truncated", "window": 3}},
    "recompute": {"model": {"name": "hybrid"}, "backprop": {"name": "recompute", "window": 3}},
}


@dataclass(kw_only=True)
class Gappy(Source):
    """Series of unequal lengths, with missing targets."""

    def build(self):
        random = np.random.default_rng(0)
        series = [Series(*random.normal(size=(2, steps, 1))) for steps in (2, 3, 5, 12, 12, 7)]
        series[3].y[2:9] = np.nan
        part = Split(series, 0)
        return assemble(part, part, part, Protocol(), {"inputs": ["x"], "targets": ["y"]})


def gappy_fit(folder, case):
    keys = {"steps": 1, "lr": 1.0, "lr_schedule": "constant", "clip": 0.0, "validations": 1}
    keys |= {"optimizer": {"_target_": "torch.optim.SGD"}, "device": Device("cpu", count=2)}
    return Fit(folder, Gappy(length=12, batch_size=5), Settings(**keys, **CASES[case]))


if __name__ == "__main__":
    for case, port in zip(CASES, sys.argv[2:], strict=True):
        os.environ["MASTER_PORT"] = port
        gappy_fit(Path(sys.argv[1]) / case, case)()
