"""The tables of what a user waits for: a step of `tfbptt train`, and a command's start."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tfbptt.core.clock import now
from tfbptt.core.options import Device
from tfbptt.core.records import Record
from tfbptt.data import Delay, Table
from tfbptt.data.windows import Windows
from tfbptt.measure.timing import Timings, take_turn
from tfbptt.speed.bench.contest import Contender, Contest, Dimensions, Entries
from tfbptt.training.build import build_module
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

_TURN_STEPS = 20
_START_ROUNDS = 3  # at most, since a turn takes seconds
_LSTM = {"cell": "lstm", "skip": True, "input_lags": 3, "output_lags": 4}
# The defaults on the built-in tasks, with and without a state, and those on a table.
STEPS: dict[str, tuple[Record, Dimensions]] = {
    "hybrid": ({"name": "hybrid"}, Dimensions(64, 32, 32)),
    "output_recurrent": ({"name": "output_recurrent"}, Dimensions(64, 32, 32)),
    "hybrid LSTM": ({"name": "hybrid", **_LSTM}, Dimensions(128, 16, 24)),
}


def _bare_loop(settings: Settings, data: Windows, device: torch.device) -> Iterator[float]:
    """Trains as one would with torch alone, and gives each step's loss."""
    module = build_module(settings, data).to(device)
    parameters = list(module.parameters())
    optimizer = torch.optim.Adam(parameters, settings.lr, fused=True)
    for step in count():
        optimizer.zero_grad()
        loss = module.loss(data.batch(step).to(device), step)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, settings.clip)
        optimizer.step()
        yield loss.item()


def fit_step(contest: Contest, case: str) -> Record:
    """A run's step, beside a bare loop's, and beside its pass alone: the least a step can take.

    Lightning owns the run's loop, so the other contenders take their turns inside its callback.
    """
    (length, rows, width), device = contest.shape, contest.device
    source = Delay(length=length, batch_size=rows)
    settings = Settings(
        model=STEPS[case][0] | {"width": width},
        device=Device("gpu" if device.type == "cuda" else "cpu"),
        steps=(contest.rounds + 1) * _TURN_STEPS,
        lr=0.001,  # so low that rounding cannot make the loops drift apart
        lr_schedule="constant",
        validations=1,
    )
    data = Windows(source, settings.seed)
    truth = list(islice(_bare_loop(replace(settings, engine="loop"), data, device), settings.steps))
    module, batch = build_module(settings, data).to(device), data.batch(0).to(device)
    calls: dict[str, Callable[[], object]] = {"pass": partial(module.differentiate, batch)}
    errors = {"pass": abs(module.differentiate(batch).item() / truth[0] - 1)}
    for name, engine in (("bare", "auto"), ("bare, native", "native")):
        losses = _bare_loop(replace(settings, engine=engine), data, device)
        errors[name] = abs(fmean(islice(losses, settings.steps)) / fmean(truth) - 1)
        calls[name] = partial(next, losses)
    ms: dict[str, list[float]] = defaultdict(list)
    marks = [now(device)]

    def on_step(step: int) -> None:
        marks.append(now(device))
        if step % _TURN_STEPS == 0:
            if step > _TURN_STEPS:  # the run's first turn includes its start-up
                ms["lightning"].append(1000 * float(np.median(np.diff(marks))))
                for name, call in calls.items():
                    ms[name].append(take_turn(call, device))
            marks[:] = [now(device)]

    with tempfile.TemporaryDirectory() as folder:
        record = Fit(Path(folder), source, settings)(on_step)
    errors["lightning"] = abs(record["curve"][-1]["loss"] / fmean(truth) - 1)
    row = contest.row(Timings(ms, record["time"]["busy"]), errors, {})
    return row | {"case": case, "engine": record["engine"]}


def _python(folder: str, code: int, *arguments: str) -> None:
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode != code:
        raise RuntimeError(f"{' '.join(arguments)} exited with {done.returncode}: {done.stderr}")


def start(contest: Contest) -> Record:
    """Whole commands, beside a Python that only imports torch."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.csv")
        np.savetxt(file, np.sin(np.arange(contest.shape.steps) / 5), header="y", comments="")
        settings = Settings(device=Device("cpu"), steps=2, validations=1)
        Fit(Path(folder, "run"), Table(path=str(file)), settings)()
        commands: dict[str, tuple[Any, ...]] = {  # the expected exit code, and Python's arguments
            "import torch": (0, "-c", "import torch"),
            "predict": (0, "-m", "tfbptt", "predict", "run=run", f"data.path={file}", "steps=24"),
            "a mistyped key": (2, "-m", "tfbptt", "train", "model.widht=8"),
            "a refused option": (2, "-m", "tfbptt", "train", "engine=native", "forcing=never"),
        }
        entries: Entries = {
            name: partial(Contender, partial(_python, folder, *command))
            for name, command in commands.items()
        }
        return contest._replace(rounds=min(contest.rounds, _START_ROUNDS)).run(entries)
