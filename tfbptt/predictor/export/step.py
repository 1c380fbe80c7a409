"""One step of any forecaster as a function of flat vectors, in the user's units.

Shapes: B batch, T steps, I inputs, O outputs, H horizon, S the state's size.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tfbptt.baselines.forms import Direct
from tfbptt.core.batch import Forecaster, flattened, unflattened
from tfbptt.predictor.linearising import Units, in_plain_torch
from tfbptt.predictor.rollout import Rollout


class Step(nn.Module):
    """All is float64. The state is zeros at rest: the last known x and y, and then the carry."""

    def __init__(self, run: Rollout) -> None:
        super().__init__()
        self.model = _with_fixed_carry(in_plain_torch(run.model))
        self.x, self.y = Units(run.x_scaler), Units(run.y_scaler)
        self.rest = self.model.start(1)
        self.sizes = [len(self.x.mean), len(self.y.mean), len(flattened(self.rest))]
        self.feeds_itself = self._feeds_itself()

    def example(self) -> dict[str, Tensor]:
        sizes = {"state": sum(self.sizes), "observed": self.sizes[1], "inputs": self.sizes[0]}
        return {name: torch.zeros(size).double() for name, size in sizes.items() if size}

    def forward(
        self, state: Tensor, observed: Tensor, inputs: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """state [S], observed [O] and inputs [I] give the targets [O] and the next state.

        NaN is missing. With no target observed, the model goes on from its own.
        """
        x, y, flat = state.split(self.sizes)
        if inputs is not None:
            x = torch.where(inputs.isnan(), x, self.x.scale(inputs))
        y = torch.where(observed.isnan(), y, self.y.scale(observed))
        carry, read = unflattened(flat, self.rest), x[None, None]
        alone = observed.isnan().all() if len(observed) > 1 else observed.isnan()  # fewer operators
        if self.feeds_itself:  # the two calls share their arithmetic, so the graph is half as long
            o, _ = self.model.forced(read, y[None, None], carry)
            flat = flattened(self.model.forced(read, torch.where(alone, o, y), carry)[1])
        else:
            o, free = self.model.free(read, carry)
            o_forced, forced = self.model.forced(read, y[None, None], carry)
            o = torch.where(alone, o, o_forced)
            flat = torch.where(alone, flattened(free), flattened(forced))
        return self.y.unscale(o[0, 0]), torch.cat([x, y, flat])

    def _feeds_itself(self) -> bool:
        """Whether a free step is a forced one that is told its own output."""
        x, free = torch.ones(1, 1, self.sizes[0]).double(), self.rest
        forced = free
        for _ in range(3):
            o, free = self.model.free(x, free)
            _, forced = self.model.forced(x, o, forced)
            if not torch.allclose(flattened(free), flattened(forced)):
                return False
        return True


class _Plan(NamedTuple):
    y: Tensor  # [B, L, O], the newest first
    planned: Tensor  # [B, H, O]: what remains of the forecast, and then what is spent
    left: Tensor  # [B, 1, 1]: how many steps remain


class _Planning:
    """`Direct` for one step at a time. Its own carry shrinks as its forecast is used up."""

    def __init__(self, direct: Direct) -> None:
        self.direct = direct

    def start(self, batch: int) -> _Plan:
        y = self.direct.start(batch).y
        planned = y.new_zeros(batch, len(self.direct.bias), y.shape[2])
        return _Plan(y, planned, y.new_zeros(batch, 1, 1))

    def forced(self, x: Tensor, y: Tensor, carry: _Plan) -> tuple[Tensor, _Plan]:
        o, after = self.free(x, carry._replace(left=0 * carry.left))
        return o, _Plan(torch.cat([y.double(), carry.y[:, :-1]], 1), after.planned, 0 * carry.left)

    def free(self, x: Tensor, carry: _Plan) -> tuple[Tensor, _Plan]:
        fresh = self.direct.weight.T @ carry.y + self.direct.bias[:, None]
        planned = torch.where(carry.left > 0, carry.planned, fresh)
        left = torch.where(carry.left > 0, carry.left, planned.shape[1]) - 1
        o = planned[:, :1]
        return o, _Plan(torch.cat([o, carry.y[:, :-1]], 1), planned.roll(-1, 1), left)


def _with_fixed_carry(model: Any) -> Forecaster:
    if hasattr(model, "inner"):
        model.inner = _with_fixed_carry(model.inner)
    return _Planning(model) if isinstance(model, Direct) else model
