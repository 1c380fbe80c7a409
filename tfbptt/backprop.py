"""How the gradient goes back through a sequence: in full, recomputed, or truncated.

Each way gives a loss that autograd can differentiate, so one training step serves all three,
under Lightning's automatic optimisation and under DDP.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tfbptt.core.batch import Carry
from tfbptt.core.errors import check_choice, check_range

# Recurrence, readout and summed loss over some steps. It must draw no random numbers.
WindowLoss = Callable[[slice, Carry], tuple[Tensor, Carry]]

_TRUNCATED_WINDOW = 32


@dataclass(frozen=True)
class Backprop:
    name: str = "full"
    window: int | None = None  # steps; None is 32 for truncated and 4 √T for recompute

    def __post_init__(self) -> None:
        check_choice("backprop", self.name, ("full", "recompute", "truncated"))
        if self.window is not None:
            check_range("backprop.window", self.window, 1, 10**9)

    def window_size(self, steps: int) -> int:
        """How many of a sequence's steps are held for the backward pass at once."""
        if self.name == "full":
            return steps
        # √T would hold least; four times that keeps the cost per window small beside its work.
        default = math.ceil(4 * math.sqrt(steps)) if self.name == "recompute" else _TRUNCATED_WINDOW
        return min(self.window or default, steps)

    def loss(
        self, window_loss: WindowLoss, steps: int, carry: Carry, parameters: Sequence[Tensor]
    ) -> Tensor:
        """The loss summed over all steps, with this way's gradient to the parameters."""
        if self.name == "full" or not torch.is_grad_enabled():
            return window_loss(slice(None), carry)[0]
        size = self.window_size(steps)
        windows = [slice(start, start + size) for start in range(0, steps, size)]
        way = _Recomputed if self.name == "recompute" else _Truncated
        trained = [each for each in parameters if each.requires_grad]
        return way.apply(window_loss, windows, carry, *trained)


def _accumulate(totals: Sequence[Tensor], parts: Sequence[Tensor | None]) -> None:
    for total, part in zip(totals, parts, strict=True):
        if part is not None:
            total += part


class _Truncated(torch.autograd.Function):
    """Backpropagates each window at once and frees it. State crosses a cut; no gradient does."""

    @staticmethod
    def forward(
        ctx: Any, window_loss: WindowLoss, windows: list[slice], carry: Carry, *parameters: Tensor
    ) -> Tensor:
        ctx.gradients = [torch.zeros_like(each) for each in parameters]
        losses = []
        for window in windows:
            with torch.enable_grad():
                loss, carry = window_loss(window, carry)
            _accumulate(ctx.gradients, torch.autograd.grad(loss, parameters, allow_unused=True))
            carry = tuple(each.detach() for each in carry)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(scale * each for each in ctx.gradients)


class _Recomputed(torch.autograd.Function):
    """Keeps the carry between windows alone, and runs each window again on the way back."""

    @staticmethod
    def forward(
        ctx: Any, window_loss: WindowLoss, windows: list[slice], carry: Carry, *parameters: Tensor
    ) -> Tensor:
        carries, losses = [], []
        for window in windows:
            # Copies, since a view of the last state would hold its whole window.
            carries += [each.clone() for each in carry]
            loss, carry = window_loss(window, carry)
            losses.append(loss)
        ctx.save_for_backward(*carries)
        ctx.window_loss, ctx.windows, ctx.parameters = window_loss, windows, parameters
        ctx.device = "cuda" if loss.is_cuda else "cpu"
        ctx.autocast = torch.get_autocast_dtype(ctx.device), torch.is_autocast_enabled(ctx.device)
        return torch.stack(losses).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        size = len(saved) // len(ctx.windows)
        gradients = [torch.zeros_like(each) for each in ctx.parameters]
        from_later: Sequence[Tensor | None] = [None] * size
        for window in reversed(ctx.windows):
            before = [each.detach().requires_grad_(each.numel() > 0) for each in saved[-size:]]
            del saved[-size:]
            with torch.enable_grad(), torch.autocast(ctx.device, *ctx.autocast):
                loss, after = ctx.window_loss(window, tuple(before))
            ends = [(loss, scale)] + [
                (value, gradient)
                for value, gradient in zip(after, from_later, strict=True)
                if gradient is not None and value.requires_grad
            ]
            carried = [each for each in before if each.requires_grad]
            values, weights = zip(*ends, strict=True)
            found = iter(
                torch.autograd.grad(values, [*carried, *ctx.parameters], weights, allow_unused=True)
            )
            from_later = [next(found) if each.requires_grad else None for each in before]
            _accumulate(gradients, list(found))
        return None, None, None, *gradients
