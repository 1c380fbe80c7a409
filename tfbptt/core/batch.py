"""The types that pass between data and models. Shapes: B batch, T steps, I inputs, O outputs."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Batch(NamedTuple):
    x: Tensor  # [B, T, I]; I may be 0
    y: Tensor  # [B, T, O], or [B, T, 1] indices of symbols
    mask: Tensor  # [B, T] bool: the steps that carry a loss

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        return Batch(*(each.to(device, non_blocking=non_blocking) for each in self))


# All that a model remembers between two calls. Every tensor has the batch first.
Carry = tuple[Tensor, ...]


class Forecaster(Protocol):
    """What scoring and prediction ask of networks and baselines alike."""

    def start(self, batch: int) -> Carry:
        """The carry before a series' first step."""

    def forced(self, x: Tensor, y: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """One step ahead: o [B, T, O], where o(t) has seen y before t alone."""

    def free(self, x: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """On its own outputs: o [B, T, O]. There is no target here that could leak."""


def lagged(values: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
    """The one place where a series is shifted in time.

    `values` [B, T, C] and the L steps before them, `past` [B, L, C] with the newest first, give
    [values(t-1), ..., values(t-L)] as [B, T, L*C], and the next `past`.
    """
    lags = past.shape[1]
    if lags == 0:
        return values[..., :0], past
    history = torch.cat([past.flip(1), values], 1)
    windows = history[:, :-1].unfold(1, lags, 1).transpose(2, 3).flip(2)
    return windows.flatten(2), history[:, -lags:].flip(1)
