"""The value and gradient of a module's `loss`, from one call of the CPU's kernel.

Around a small network, laying out the lags, the head's loss and autograd cost several times the
pass itself. That cost is the same for every model, so it would hide how they differ.
"""

from typing import Any

import torch
from torch import Tensor

from tfbptt.core.batch import Batch
from tfbptt.core.options import Backprop
from tfbptt.engines.fused import Fused
from tfbptt.engines.fused.learning import Gradient, Lesson
from tfbptt.network.draws import Sampler
from tfbptt.network.stacked import Draws, Network

_MOST_HELD = 2**24  # values


def serves(network: Network, own_outputs: bool, how: Backprop, batch: Batch) -> bool:
    """Whether the kernel may take the step. It holds all steps' outputs and dropout masks at once,
    so it takes a truncated pass, which is meant to save memory, only where those are small."""
    if how.name == "recompute" or not isinstance(network.engine(own_outputs), Fused):
        return False
    stack = network.stack
    return how.name == "full" or (
        batch.mask.numel() * (len(stack.V) + len(stack.layers) * stack.width) <= _MOST_HELD
    )


def learn(
    gradient: Gradient, batch: Batch, sampler: Sampler, draws: Draws, window: int, count: float
) -> Tensor:
    """Fills the gradient, and gives the loss: the sum over the valid steps, over `count`."""
    network, every, mask = sampler.network, slice(None), batch.mask.numpy()
    x, y, _ = batch if mask[:, -1].all() else batch.window(every, sampler.alive)
    draws = sampler.during(every, draws)
    x, told, weight = network.shown(x, y, draws)
    lesson = Lesson(
        x.to(told.dtype),
        network.past_x[0],
        told,
        network.past_y[0],
        sampler.options.head,
        network.head.encode(y, told.dtype),
        torch.from_numpy(mask * told.numpy().dtype.type(1 / count)),
        window,
        weight,
        network.rule,
        draws.noise,
        draws.keep,
        draws.keep_W,
        draws.detached,
    )
    return gradient.learn(network.stack, lesson)


class Differentiated(torch.autograd.Function):
    """Gives autograd a loss whose gradient is known already, for a Trainer to call back."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradient: Gradient, *parameters: Tensor) -> Tensor:
        ctx.flat, ctx.shapes = gradient.flat.clone(), [each.shape for each in parameters]
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        parts = (scale * ctx.flat).split([each.numel() for each in ctx.shapes])
        return None, None, *map(Tensor.view, parts, ctx.shapes)
