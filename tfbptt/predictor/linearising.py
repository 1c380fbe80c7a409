"""A model's derivatives in the user's units. Shapes: I inputs, O outputs, S the state's size."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.autograd.functional import jacobian

from tfbptt.core.batch import Forecaster, flattened, unflattened
from tfbptt.data.scales import Scaler
from tfbptt.network.stacked import Network
from tfbptt.predictor.rollout import Rollout


class Jacobians(NamedTuple):
    """Of one free step: for small changes, next state = A state + B x, and y = C state + D x."""

    A: np.ndarray  # [S, S]; its eigenvalues are the poles
    B: np.ndarray  # [S, I]
    C: np.ndarray  # [O, S]
    D: np.ndarray  # [O, I]


class Units:
    """A Scaler in torch, by operators that every ONNX runtime has in float64."""

    def __init__(self, scaler: Scaler) -> None:
        self.mean, self.std = torch.tensor(scaler.mean), torch.tensor(scaler.std)
        self.knee = None if scaler.knee is None else torch.tensor(scaler.knee)

    def scale(self, values: Tensor) -> Tensor:
        if self.knee is not None:
            size = values.abs() / self.knee
            bent = values.sign() * (size + (size * size + 1).sqrt()).log()
            values = torch.where(self.knee > 0, bent, values)
        return (values - self.mean) / self.std

    def unscale(self, values: Tensor) -> Tensor:
        values = values * self.std + self.mean
        if self.knee is None:
            return values
        bent = torch.where(self.knee > 0, values, 0)
        return torch.where(self.knee > 0, self.knee * (bent.exp() - (-bent).exp()) / 2, values)


def unwrapped(model: Any) -> Forecaster:
    """The network or the baseline inside the transforms."""
    return unwrapped(model.inner) if hasattr(model, "inner") else model


def in_plain_torch(model: Forecaster) -> Forecaster:
    """A copy in float64 on the loop engine, whose every operation can be traced."""
    model = copy.deepcopy(model)
    if isinstance(inner := unwrapped(model), Network):
        inner.double().requires_grad_(False).engine_name = "loop"
    return model


@torch.enable_grad()
def jacobians(run: Rollout, x: np.ndarray) -> Jacobians:
    """At the run's present state and the inputs x [I]."""
    model, x_units, y_units = in_plain_torch(run.model), Units(run.x_scaler), Units(run.y_scaler)
    state = flattened(run.carry)

    def step(both: Tensor) -> Tensor:
        before, inputs = both.split([len(state), len(x)])
        o, after = model.free(x_units.scale(inputs)[None, None], unflattened(before, run.carry))
        return torch.cat([flattened(after), y_units.unscale(o[0, 0])])

    whole = jacobian(step, torch.cat([state, torch.tensor(x)])).numpy()
    rows = np.split(whole, [len(whole) - len(y_units.mean)])
    return Jacobians(*(block for each in rows for block in np.split(each, [len(state)], 1)))


@torch.enable_grad()
def coefficients(
    model: Forecaster, lags: int, units: tuple[Scaler, Scaler], names: tuple[list[str], list[str]]
) -> pd.DataFrame:
    """Of a linear model's next step: a row for each term, and a column for each target.

    `units` and `names` are those of the inputs and of the targets.
    """
    (x_units, y_units), (inputs, targets) = map(Units, units), names

    def last(past: Tensor) -> Tensor:
        x, y = past.flip(0)[None].split([len(inputs), len(targets)], 2)
        return y_units.unscale(
            model.forced(x_units.scale(x), y_units.scale(y), model.start(1))[0][0, -1]
        )

    zeros = torch.zeros(lags + 1, len(inputs) + len(targets), dtype=torch.float64)
    slopes = jacobian(last, zeros).permute(2, 1, 0).flatten(0, 1)  # by column, and then by lag
    terms = [
        f"{n}(t{f'-{lag}' if lag else ''})" for n in inputs + targets for lag in range(lags + 1)
    ]
    table = pd.DataFrame(
        torch.cat([last(zeros)[None], slopes]).numpy(), ["constant", *terms], targets
    )
    return table[table.any(axis=1)]
