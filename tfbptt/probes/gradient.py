"""Gradients as flat vectors, by autograd and by finite differences. P counts all parameters."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def gradient(loss: Tensor, parameters: Iterable[Tensor]) -> Tensor:
    """By autograd: [P]."""
    parts = torch.autograd.grad(loss, list(parameters), materialize_grads=True)
    return torch.cat([each.flatten() for each in parts])


@torch.no_grad()
def finite_differences(
    loss: Callable[[], Tensor], parameters: Iterable[Tensor], step: float = 1e-5
) -> Tensor:
    """By central differences, with two calls for each entry: [P]. The step suits float64."""
    slopes = []
    for parameter in parameters:
        entries = parameter.view(-1)
        for index, value in enumerate(entries.tolist()):
            entries[index] = value + step
            above = loss()
            entries[index] = value - step
            slopes.append((above - loss()) / (2 * step))
            entries[index] = value
    return torch.stack(slopes)


def relative_error(found: Tensor, truth: Tensor) -> float:
    """The length of the difference, as a share of the length of `truth`."""
    return float((found - truth).norm() / truth.norm())
