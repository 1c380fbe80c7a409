"""Exact BPTT at logarithmic span and linear work, for cells whose gates ignore the state.

Their recurrence is linear, and so is that of its gradient: each is one associative scan.
Shapes: B batch, T steps, H width.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tfbptt.cells import Layer, LinearCell, Stateless
from tfbptt.engines.base import Engine, Request


def scan(a: Tensor, b: Tensor, times: Callable[[Tensor, Tensor], Tensor] = torch.mul) -> Tensor:
    """s(t) = times(a(t), s(t-1)) + b(t) from s = 0, for a, b and s [B, T, ...].

    Two steps in a row are one step of the same form, so each level of the recursion halves T.
    """
    steps = b.shape[1]
    if steps == 1:
        return b
    first, second = slice(0, steps - 1, 2), slice(1, steps, 2)
    pairs = times(a[:, second], a[:, first]), times(a[:, second], b[:, first]) + b[:, second]
    odd = scan(*pairs, times)
    s = b.clone()
    s[:, second] = odd
    s[:, 2::2] += times(a[:, 2::2], odd[:, : (steps - 1) // 2])
    return s


class Scanned(torch.autograd.Function):
    """h(t) = a(t) h(t-1) + b(t) from h0 [B, 1, H]. It keeps a and h, and no level of the scan."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, h0: Tensor) -> Tensor:
        h = scan(a, torch.cat([a[:, :1] * h0 + b[:, :1], b[:, 1:]], 1))
        ctx.save_for_backward(a, h0, h)
        return h

    @staticmethod
    def backward(ctx: Any, from_above: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """∇h(t) = a(t+1) ∇h(t+1) + from_above(t), backwards in time. The first a is never used."""
        a, h0, h = ctx.saved_tensors
        dh = scan(a.flip(1).roll(1, 1), from_above.flip(1)).flip(1)
        return dh * torch.cat([h0, h[:, :-1]], 1), dh, dh[:, :1] * a[:, :1]


def scannable(kind: type[Layer]) -> bool:
    """A subclass with a `step` of its own may no longer do what its `terms` say."""
    return issubclass(kind, LinearCell) and kind.step is LinearCell.step


class Scan(Engine):
    """Serves every `LinearCell`, users' own too, in torch's plain operations on any device."""

    name = "scan"

    def refusal(self, request: Request) -> str | None:
        if request.own_outputs:
            return "cannot feed outputs back: each step would have to wait for the one before"
        if not (scannable(request.kind) or request.kind is Stateless):
            return (
                "needs gates that ignore the state, as in model.cell=mingru or a LinearCell "
                f"without a step of its own, not {request.kind.__name__}"
            )
        return None

    def unroll(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        assert isinstance(layer, LinearCell)
        a, b = layer.terms(layer.drive(u).to(state.dtype))
        h = Scanned.apply(*torch.broadcast_tensors(a.to(state.dtype), b.to(state.dtype)), state)
        return h, h[:, -1:]
