"""How the gradient goes back through a sequence: in full, recomputed, or truncated.

Each way gives a loss that autograd can differentiate, so one training step serves all three,
under Lightning's automatic optimisation and under DDP.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tfbptt.core.batch import map_carries, refilled, tensors_of
from tfbptt.core.options import Backprop

# Gives the summed loss of some steps and the next carry. A second call must give the same.
WindowLoss = Callable[[slice, Any], tuple[Tensor, Any]]


def through_time(
    how: Backprop, window_loss: WindowLoss, steps: int, carry: Any, network: torch.nn.Module
) -> Tensor:
    """The loss summed over all steps, with that way's gradient to the network's parameters."""
    if how.name == "full" or not torch.is_grad_enabled():
        return window_loss(slice(None), carry)[0]
    size = how.window_size(steps)
    windows = [slice(start, start + size) for start in range(0, steps, size)]
    way = _Recomputed if how.name == "recompute" else _Truncated
    trained = [each for each in network.parameters() if each.requires_grad]
    if how.name == "recompute" and (buffers := list(network.buffers())):
        window_loss = partial(_counted_once, window_loss, buffers)
    return way.apply(window_loss, windows, carry, *trained)


def _counted_once(
    window_loss: WindowLoss, buffers: list[Tensor], steps: slice, carry: Any
) -> tuple[Tensor, Any]:
    """Undoes what a recomputed window does to running statistics, such as batch norm's."""
    before = [each.clone() for each in buffers] if torch.is_grad_enabled() else []
    result = window_loss(steps, carry)
    for buffer, kept in zip(buffers, before, strict=False):
        buffer.data.copy_(kept)
    return result


def _accumulate(totals: Sequence[Tensor], parts: Sequence[Tensor | None]) -> None:
    for total, part in zip(totals, parts, strict=True):
        if part is not None:
            total += part


class _Truncated(torch.autograd.Function):
    """Backpropagates each window at once and frees it. State crosses a cut; no gradient does."""

    @staticmethod
    def forward(
        ctx: Any, window_loss: WindowLoss, windows: list[slice], carry: Any, *parameters: Tensor
    ) -> Tensor:
        ctx.gradients = [torch.zeros_like(each) for each in parameters]
        losses = []
        for window in windows:
            with torch.enable_grad():
                loss, carry = window_loss(window, carry)
            _accumulate(ctx.gradients, torch.autograd.grad(loss, parameters, allow_unused=True))
            carry = map_carries(Tensor.detach, carry)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(scale * each for each in ctx.gradients)


class _Recomputed(torch.autograd.Function):
    """Keeps only the carries between windows, and computes each window again on the way back."""

    @staticmethod
    def forward(
        ctx: Any, window_loss: WindowLoss, windows: list[slice], carry: Any, *parameters: Tensor
    ) -> Tensor:
        carries, losses, ctx.forms = [], [], []
        for window in windows:
            # They are copied, since a view of the last state would keep its whole window in memory.
            carries += [each.clone() for each in tensors_of(carry)]
            ctx.forms.append(map_carries(lambda each: each.new_empty(0), carry))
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
        gradients = [torch.zeros_like(each) for each in ctx.parameters]
        carry_gradients: Sequence[Tensor | None] = []  # from the windows after this one
        for window, form in zip(reversed(ctx.windows), reversed(ctx.forms), strict=True):
            before = [saved.pop().detach() for _ in tensors_of(form)][::-1]
            for each in before:
                each.requires_grad_(
                    each.numel() > 0 and (each.is_floating_point() or each.is_complex())
                )
            with torch.enable_grad(), torch.autocast(ctx.device, *ctx.autocast):
                loss, after = ctx.window_loss(window, refilled(form, before))
            ends = [(loss, scale)] + [
                (value, gradient)
                for value, gradient in zip(tensors_of(after), carry_gradients, strict=False)
                if gradient is not None and value.requires_grad
            ]
            carried = [each for each in before if each.requires_grad]
            values, weights = zip(*ends, strict=True)
            found = iter(
                torch.autograd.grad(values, [*carried, *ctx.parameters], weights, allow_unused=True)
            )
            carry_gradients = [next(found) if each.requires_grad else None for each in before]
            _accumulate(gradients, list(found))
        return None, None, None, *gradients
