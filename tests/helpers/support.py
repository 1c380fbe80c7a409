"""Small models, batches and tables that several test files share."""

import json

import numpy as np
import pandas as pd
import torch

from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent
from tfbptt.core.batch import Batch
from tfbptt.core.options import Device
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

CELLS = ["tanh", "gru", "lstm"]
# Every model with every cell that it can have.
WIRINGS = [(OutputRecurrent, {})] + [
    (kind, {"cell": cell}) for kind in (HiddenRecurrent, Hybrid) for cell in CELLS
]
MODEL_NAMES = ["output_recurrent", "hidden_recurrent", "hybrid"]


# All that is random in a pass of a model with a cell.
REGULARISED = {"dropout": 0.3, "input_dropout": 0.2, "recurrent_dropout": 0.4, "input_noise": 0.1}


def wiring_id(value):
    return value.get("cell", "") if isinstance(value, dict) else getattr(value, "__name__", None)


def small(kind, options=None, *, inputs=2, outputs=2, **more):
    return kind(inputs=inputs, outputs=outputs, width=5, **(options or {}), **more).double()


def random_batch(rows=3, steps=12, inputs=2, outputs=2, head="gaussian"):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(rows, steps, inputs, generator=generator, dtype=torch.float64)
    y = torch.randn(rows, steps, outputs, generator=generator, dtype=torch.float64)
    if head == "categorical":
        y = y.argmax(-1, keepdim=True)
    elif head == "bernoulli":
        y = (y > 0).double()
    return Batch(x, y, torch.ones(rows, steps, dtype=torch.bool))


def loss_and_gradient(module, batch, **when):
    module.zero_grad()
    loss = module.loss(batch, **when)
    loss.backward()
    return loss.detach(), torch.cat([each.grad.flatten() for each in module.parameters()])


def run_fit(folder, source, model="hybrid", options=None, **settings):
    model = {"name": model, "width": 8, **(options or {})}
    settings = {"steps": 10, "validations": 2, "device": Device("cpu"), **settings}
    return Fit(folder, source, Settings(model=model, **settings))()


def weights(folder):
    return torch.load(folder / "best.ckpt", weights_only=True)["state_dict"]


def strict_json(path):
    def refuse(constant):
        raise AssertionError(f"{path} holds {constant}")

    return json.loads(path.read_text(), parse_constant=refuse)


def scored(part):
    """[R] bool: known, and past its series' warm-up."""
    return part.known & (part.steps >= part.warmup)


def plant_table(rows=600, seed=0):
    """A linear plant far from zero mean and unit variance, with a little sensor noise."""
    random = np.random.default_rng(seed)
    valve, level = random.uniform(0, 100, rows), np.zeros(rows)
    for t in range(1, rows):
        level[t] = 0.8 * level[t - 1] + 0.5 * valve[t]
    return pd.DataFrame({"valve": valve, "level": 1000 + level + random.normal(0, 0.5, rows)})


def weekly_table(rows=900):
    """A ragged pattern that repeats each 52 weeks, with noise of 0.5."""
    random = np.random.default_rng(0)
    y = 100 + np.resize(random.normal(0, 10, 52), rows) + random.normal(0, 0.5, rows)
    return pd.DataFrame({"date": pd.date_range("2000-01-02", periods=rows, freq="W"), "y": y})
