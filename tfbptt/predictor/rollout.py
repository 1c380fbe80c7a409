"""Runs a forecaster in the user's units. Shapes: B series, T steps, I inputs, O outputs."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Forecaster, is_foldable, join_carries, map_carries, rows_at_once
from tfbptt.core.errors import UserError
from tfbptt.data.scales import Scaler
from tfbptt.network.heads import FEEDBACK_RULES, Categorical, Head
from tfbptt.scoring.bridging import bridged
from tfbptt.scoring.scores import RUNAWAY

VALUES_AT_ONCE = 2**20  # outputs of one call, which bounds a large field's memory


class Rollout:
    """Keeps a model's carry between calls. Values are [T, ...], or for a `batch` [B, T, ...].

    A missing input repeats the last known one. For a missing target the model reads its own output.
    """

    def __init__(
        self, model: Forecaster, x_scaler: Scaler, y_scaler: Scaler, head: Head, batch: int = 1
    ) -> None:
        self.model, self.carry = model, model.start(batch)
        self.x_scaler, self.y_scaler, self._head = x_scaler, y_scaler, head
        self.classes = head.outputs if isinstance(head, Categorical) else 0
        self._last_x = np.zeros((batch, len(x_scaler.mean)))
        rows = min(VALUES_AT_ONCE // len(y_scaler.mean), 4096 * batch)
        # A carry that grows usually serves attention, which needs memory for the steps squared.
        rows = min(rows, rows_at_once(self.carry) if is_foldable(model) else 1024)
        self._chunk = max(rows // batch, 1)

    def _copied_carry(self) -> Any:
        """A copy to return to later, since a user's network may change its state in place."""
        if is_foldable(self.model):
            return map_carries(Tensor.clone, self.carry)
        return deepcopy(self.carry)

    def in_units(self, o: Tensor) -> np.ndarray:
        """From outputs [..., O] to targets in the user's units."""
        if not bool((o.abs() < RUNAWAY).all()):
            raise UserError(
                "The free run overflowed on this data. Check that it is in the training data's "
                "units, or use a model that was trained on its own outputs (forcing=never)."
            )
        if self.classes and len(o):
            return self._likeliest(o).numpy()
        return self.y_scaler.unscale(FEEDBACK_RULES[self._head.mean_rule](o).numpy())

    def _inputs(self, x: np.ndarray) -> Tensor:
        x = x.reshape(len(self._last_x), *x.shape[-2:])
        if np.isnan(x).any():
            scaled = np.stack(list(map(self.x_scaler.scale_series, x, self._last_x)))
        else:
            scaled = self.x_scaler.scale(x).astype(np.float32)
        self._last_x = scaled[:, -1]
        return torch.from_numpy(scaled)

    def _targets(self, y: np.ndarray) -> Tensor:
        y = y.reshape(len(self._last_x), *y.shape[-2:])
        return torch.from_numpy(self.y_scaler.scale(y).astype(np.float32))

    @torch.no_grad()
    def advance(self, x: np.ndarray, y: np.ndarray | None = None) -> Tensor:
        """The outputs o for the inputs x: a forced pass over the targets y, or else a free run."""
        outputs = []
        for start in range(0, x.shape[-2], self._chunk):
            steps = np.s_[..., start : start + self._chunk, :]
            if y is None:
                o, self.carry = self.model.free(self._inputs(x[steps]), self.carry)
            else:
                o = self._bridged(self._inputs(x[steps]), self._targets(y[steps]))
            outputs.append(o)
        if not outputs:
            return torch.empty(*x.shape[:-1], len(self.y_scaler.mean))
        return torch.cat(outputs, 1).reshape(*x.shape[:-1], -1)

    def _likeliest(self, o: Tensor) -> Tensor:
        """The likeliest targets, in the form in which the model is given them."""
        return (
            o.argmax(-1, keepdim=True) if self.classes else FEEDBACK_RULES[self._head.mode_rule](o)
        )

    def _bridged(self, x: Tensor, y: Tensor) -> Tensor:
        o, self.carry = bridged(self.model, x, y, self.carry, self._likeliest)
        return o

    @torch.no_grad()
    def ahead(self, x: np.ndarray, y: np.ndarray, horizon: int) -> Tensor:
        """Predicts each step t of one series from its targets y up to t - horizon: o [T, O].

        The first `horizon` steps are one free run from the present carry, and each later step ends
        a free run from an origin of its own. A call costs more than its few steps, so the N origins
        are cut into lanes of L, which advance as one batch. That takes N / L + 2 L calls.
        The rollout cannot be used afterwards.
        """
        if horizon == 1 or not len(x):
            return self.advance(x, y)
        horizon = min(horizon, len(x))
        inputs, truth = self._inputs(x), self._targets(y)
        windows = inputs[0].unfold(0, horizon, 1).transpose(1, 2)  # [origins, horizon, I]
        most_lanes = max(self._chunk * 4 // horizon, 1) if is_foldable(self.model) else 1
        length = math.ceil(len(windows) / min(most_lanes, math.isqrt(2 * len(windows))))
        starts = torch.arange(0, len(windows), length)
        if len(starts) > 1:
            self._fan_out(inputs[:, : starts[-1]], truth[:, : starts[-1]], length)
        ends = []
        for offset in range(length):
            origins = (starts + offset).clamp(max=len(windows) - 1)  # the last lane may be short
            o, _ = self.model.free(windows[origins], self._copied_carry())
            if not offset:
                first = o[0, :-1]
            ends.append(o[:, -1].clone())
            self._bridged(inputs[0, origins, None], truth[0, origins, None])
        return torch.cat([first, torch.stack(ends, 1).flatten(0, 1)[: len(windows)]])

    def _fan_out(self, x: Tensor, y: Tensor, every: int) -> None:
        """Makes the carry a batch: that of now, and that after each `every` steps of x and y."""
        carries = [self._copied_carry()]
        for lane in zip(x.split(every, 1), y.split(every, 1), strict=True):
            for chunk in zip(*(each.split(self._chunk, 1) for each in lane), strict=True):
                self._bridged(*chunk)
            carries.append(self._copied_carry())
        self.carry = join_carries(carries)


@torch.no_grad()
def reads_targets(model: Forecaster, inputs: int, targets: int, lags: int) -> bool:
    """Whether the true targets of the last `lags` steps change any output."""
    x, y = torch.zeros(1, lags + 1, inputs), torch.zeros(1, lags + 1, targets)
    return not torch.equal(*(model.forced(x, each, model.start(1))[0] for each in (y, y + 1)))


def steps_unmeasured(y: np.ndarray, steps: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """[T, O]: how many steps lie between each of `steps` [T] and each target's last measurement.

    Step `steps[i]` has read the targets y up to step `seen[i]`. No measurement gives infinity.
    """
    measured = np.where(np.isnan(y), -np.inf, np.arange(len(y))[:, None])
    last = np.maximum.accumulate(np.insert(measured, 0, -np.inf, 0))
    return np.asarray(steps[:, None] - 1 - last[np.minimum(seen + 1, len(y))])
