"""A whole step of `tfbptt train`, beside its pass alone and the same step as a plain torch loop."""

import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from tfbptt.core.batch import Batch
from tfbptt.core.clock import now
from tfbptt.core.options import Device
from tfbptt.core.records import Record
from tfbptt.data import Delay
from tfbptt.data.windows import Windows
from tfbptt.speed.bench.race import TOLERANCE, summary
from tfbptt.training.build import build_module
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

_TURN_STEPS = 20
_TABLE_LAGS = {"input_lags": 3, "output_lags": 4}

# The defaults on the built-in tasks, with and without a state, and those on a table.
STEPS: dict[str, tuple[Record, Delay]] = {
    "hybrid": ({"name": "hybrid"}, Delay(length=64)),
    "output_recurrent": ({"name": "output_recurrent"}, Delay(length=64)),
    "hybrid LSTM": (
        {"name": "hybrid", "cell": "lstm", "width": 24, "skip": True} | _TABLE_LAGS,
        Delay(batch_size=16, length=128),
    ),
}


class _BareLoop:
    """Fetches, differentiates, clips and updates, as one would write it with torch alone."""

    def __init__(self, settings: Settings, data: Windows, device: torch.device) -> None:
        self.data, self.device, self.clip = data, device, settings.clip
        self.module = build_module(settings, data).to(device)
        self.optimizer = torch.optim.Adam(self.module.parameters(), settings.lr, fused=True)
        self.losses: list[float] = []
        self.seconds: list[float] = []

    def take_turn(self) -> None:
        parameters, began = list(self.module.parameters()), now(self.device)
        for step in range(len(self.losses), len(self.losses) + _TURN_STEPS):
            self.optimizer.zero_grad()
            loss = self.module.loss(self.data.batch(step).to(self.device), step)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, self.clip)
            self.optimizer.step()
            self.losses.append(loss.item())
        self.seconds.append((now(self.device) - began) / _TURN_STEPS)


class _PassAlone(_BareLoop):
    """The forward and backward pass on one batch, with warm caches: the least a step can take."""

    def take_turn(self) -> None:
        batch: Batch = self.data.batch(0).to(self.device)
        began = now(self.device)
        for _ in range(_TURN_STEPS):
            loss = self.module.differentiate(batch)
        self.seconds.append((now(self.device) - began) / _TURN_STEPS)
        self.losses.append(loss.item())


def race_steps(case: str, rounds: int, device: torch.device) -> Record:
    """The fit's own callback gives the loops their turns."""
    model, source = STEPS[case]
    settings = Settings(
        model=model,
        device=Device("gpu" if device.type == "cuda" else "cpu"),
        steps=(rounds + 2) * _TURN_STEPS,
        lr=0.001,  # so low that rounding cannot make the loops drift apart
        lr_schedule="constant",
        validations=1,
    )
    data = Windows(source, settings.seed)
    loops = {
        "pass": _PassAlone(settings, data, device),
        "bare": _BareLoop(settings, data, device),
        "bare, native": _BareLoop(replace(settings, engine="native"), data, device),
    }
    reference = _BareLoop(replace(settings, engine="loop"), data, device)
    lightning, resumed = [], now(device)

    def on_step(step: int) -> None:
        nonlocal resumed
        if step % _TURN_STEPS == 0:
            lightning.append((now(device) - resumed) / _TURN_STEPS)
            for loop in loops.values():
                loop.take_turn()
            resumed = now(device)

    with tempfile.TemporaryDirectory() as folder:
        record = Fit(Path(folder), source, settings)(on_step)
    for _ in lightning:
        reference.take_turn()
    found = {"lightning": (lightning, record["curve"][-1]["loss"])}
    found |= {name: (loop.seconds, statistics.fmean(loop.losses)) for name, loop in loops.items()}
    times, wrong = {}, {}
    for name, (seconds, loss) in found.items():
        expected = reference.losses[0] if name == "pass" else statistics.fmean(reference.losses)
        if (error := abs(loss / expected - 1)) <= TOLERANCE:
            times[name] = summary(seconds[1:-1], error)  # the first turn starts up, the last scores
        else:
            wrong[name] = error
    width = reference.module.network.stack.width
    return {
        "case": case,
        "shape": {"steps": data.length, "batch": source.batch_size, "width": width},
        "engine": record["engine"],
        "times": times,
        "not_measured": {},
        "wrong": wrong,
    }
