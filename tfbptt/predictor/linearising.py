"""A model's derivatives in the user's units. Shapes: I inputs, O outputs, S the state's size."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.autograd.functional import jacobian

from tfbptt.core.batch import Forecaster, flattened, unflattened
from tfbptt.data.scales import Scaler
from tfbptt.predictor.rollout import Rollout


class Jacobians(NamedTuple):
    """Of one free step: for small changes, next state = A state + B x, and y = C state + D x."""

    A: np.ndarray  # [S, S]; its eigenvalues are the poles
    B: np.ndarray  # [S, I]
    C: np.ndarray  # [O, S]
    D: np.ndarray  # [O, I]


@torch.enable_grad()
def jacobians(model: Forecaster, rollout: Rollout, x: np.ndarray) -> Jacobians:
    """At the rollout's present state and the inputs x [I]. `model` is its model in float64."""
    x_scaler, y_scaler = rollout.x_scaler.map(torch.tensor), rollout.y_scaler.map(torch.tensor)
    carry, state = rollout.carry, flattened(rollout.carry)

    def step(both: Tensor) -> Tensor:
        before, inputs = both.split([len(state), len(x)])
        o, after = model.free(x_scaler.scale(inputs)[None, None], unflattened(before, carry))
        return torch.cat([flattened(after), y_scaler.unscale(o[0, 0])])

    whole = jacobian(step, torch.cat([state, torch.tensor(x)])).numpy()
    rows = np.split(whole, [len(whole) - len(y_scaler.mean)])
    return Jacobians(*(block for each in rows for block in np.split(each, [len(state)], 1)))


@torch.enable_grad()
def coefficients(
    model: Forecaster, lags: int, scalers: list[Scaler], inputs: list[str], targets: list[str]
) -> pd.DataFrame:
    """A linear model's weights: a row for each term, and a column for each target."""
    x_scaler, y_scaler = (each.map(torch.tensor) for each in scalers)

    def last(past: Tensor) -> Tensor:
        x, y = past.flip(0)[None].split([len(inputs), len(targets)], 2)
        o, _ = model.forced(x_scaler.scale(x), y_scaler.scale(y), model.start(1))
        return y_scaler.unscale(o[0, -1])

    zeros = torch.zeros(lags + 1, len(inputs) + len(targets), dtype=torch.float64)
    slopes = jacobian(last, zeros).permute(2, 1, 0).flatten(0, 1)  # by column, and then by lag
    terms = [
        f"{n}(t{f'-{lag}' if lag else ''})" for n in inputs + targets for lag in range(lags + 1)
    ]
    weights = torch.cat([last(zeros)[None], slopes]).numpy()
    table = pd.DataFrame(weights, ["constant", *terms], targets)
    return table[table.any(axis=1)]
