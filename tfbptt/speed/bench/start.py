"""Whole commands, from start to end, beside a Python that only imports torch."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tfbptt.core.options import Device
from tfbptt.core.records import Record
from tfbptt.data import Table
from tfbptt.speed.bench.race import Contender, Entry, race
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

_ROWS = 500
_MOST_ROUNDS = 3  # a turn takes seconds


def _python(folder: str, code: int, *arguments: str) -> None:
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode != code:
        raise RuntimeError(f"{' '.join(arguments)} exited with {done.returncode}: {done.stderr}")


def race_start(rounds: int) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.csv")
        np.savetxt(file, np.sin(np.arange(_ROWS) / 5), header="y", comments="")
        settings = Settings(device=Device("cpu"), steps=2, validations=1)
        Fit(Path(folder, "run"), Table(path=str(file)), settings)()
        commands: dict[str, tuple[Any, ...]] = {
            "import torch": (0, "-c", "import torch"),
            "predict": (0, "-m", "tfbptt", "predict", "run=run", f"data.path={file}", "steps=24"),
            "a mistyped key": (2, "-m", "tfbptt", "train", "model.widht=8"),
            "a refused option": (2, "-m", "tfbptt", "train", "engine=native", "forcing=never"),
        }
        entries: dict[str, Entry] = {
            name: partial(Contender, partial(_python, folder, *command), None)
            for name, command in commands.items()
        }
        times = race(entries, min(rounds, _MOST_ROUNDS), torch.device("cpu"))
    return {"shape": {"steps": _ROWS, "batch": 1, "width": 32}, **times}
