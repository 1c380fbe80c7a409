"""Gradients as flat vectors, by autograd and by finite differences. P counts all parameters."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_STEP = 1e-5  # it suits float64


def gradient(loss: Tensor, parameters: Iterable[Tensor]) -> Tensor:
    """By autograd: [P]."""
    parts = torch.autograd.grad(loss, list(parameters), materialize_grads=True)
    return torch.cat([each.flatten() for each in parts])


@torch.no_grad()
def finite_differences(loss: Callable[[], Tensor], parameters: Iterable[Tensor]) -> Tensor:
    """By central differences, with two calls for each entry: [P]."""
    slopes = []
    for parameter in parameters:
        entries = parameter.view(-1)
        for index, value in enumerate(entries.tolist()):
            entries[index] = value + _STEP
            above = loss()
            entries[index] = value - _STEP
            slopes.append((above - loss()) / (2 * _STEP))
            entries[index] = value
    return torch.stack(slopes)


def relative_error(found: Tensor, truth: Tensor) -> float:
    """The length of the difference, as a share of the length of `truth`."""
    return float((found - truth).norm() / truth.norm())
