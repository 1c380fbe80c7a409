"""A forecaster at work on one series. Shapes: T steps, I inputs, O outputs."""

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Forecaster, map_carries, rows_at_once, tensors_of
from tfbptt.data.scales import Scaler


class Rollout:
    """The model's carry, and the last values, which fill a gap. It takes the user's units."""

    def __init__(self, model: Forecaster, x_scaler: Scaler, y_scaler: Scaler) -> None:
        self.model, self.carry = model, model.start(1)
        self.x_scaler, self.y_scaler = x_scaler, y_scaler
        self._last = {"x": np.zeros_like(x_scaler.mean), "y": np.zeros_like(y_scaler.mean)}
        self._chunk = min(rows_at_once(self.carry), 4096)

    def _scaled(self, name: str, values: np.ndarray) -> Tensor:
        scaler = self.x_scaler if name == "x" else self.y_scaler
        scaled = scaler.scale_series(values, self._last[name])
        self._last[name] = scaled[-1]
        return torch.from_numpy(scaled)[None]

    @torch.no_grad()
    def advance(self, x: np.ndarray, y: np.ndarray | None = None) -> Tensor:
        """The outputs o [T, O] for x [T, I]: forced by y [T, O], or without it free."""
        outputs = []
        for start in range(0, len(x), self._chunk):
            inputs = self._scaled("x", x[start : start + self._chunk])
            if y is None:
                o, self.carry = self.model.free(inputs, self.carry)
            else:
                truth = self._scaled("y", y[start : start + self._chunk])
                o, self.carry = self.model.forced(inputs, truth, self.carry)
            outputs.append(o[0])
        return torch.cat(outputs) if outputs else torch.empty(0, len(self._last["y"]))

    @torch.no_grad()
    def ahead(self, x: np.ndarray, y: np.ndarray, horizon: int) -> Tensor:
        """o [T, O], where o(t) ends a free run that has seen y up to t - horizon.

        The first `horizon` steps are one free run from here.
        """
        if horizon == 1 or not len(x):
            return self.advance(x, y)
        horizon = min(horizon, len(x))
        inputs, truth = self._scaled("x", x), self._scaled("y", y)
        windows = inputs[0].unfold(0, horizon, 1).transpose(1, 2)  # [origins, horizon, I]
        outputs: list[Tensor] = []
        carries = []
        for origin in range(len(windows)):
            carries.append(map_carries(Tensor.clone, self.carry))
            now = slice(origin, origin + 1)
            _, self.carry = self.model.forced(inputs[:, now], truth[:, now], self.carry)
            if len(carries) * horizon >= self._chunk * 4 or origin == len(windows) - 1:
                together = map_carries(lambda *each: torch.cat(each), *carries)
                o, _ = self.model.free(windows[origin + 1 - len(carries) : origin + 1], together)
                outputs += [o[:, -1].clone()] if outputs else [o[0, :-1], o[:, -1]]
                carries = []
        return torch.cat(outputs)

    @torch.no_grad()
    def reads_targets(self) -> bool:
        """Whether a true target leaves any trace in the carry."""
        x = torch.zeros(1, 2, len(self._last["x"]))
        y = torch.zeros(1, 2, len(self._last["y"]))
        first, second = (self.model.forced(x, each, self.carry)[1] for each in (y, y + 1))
        return not all(map(torch.equal, tensors_of(first), tensors_of(second)))
