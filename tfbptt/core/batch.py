"""The types that pass between data and models. Shapes: B batch, T steps, I inputs, O outputs."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class Batch(NamedTuple):
    x: Tensor  # [B, T, I]; I may be 0
    y: Tensor  # [B, T, O], or [B, T, 1] indices of symbols
    mask: Tensor  # [B, T] bool: the steps that carry a loss

    def to(self, device: torch.device | str) -> "Batch":
        return Batch(*(each.to(device) for each in self))


class Carry(NamedTuple):
    """All that a network remembers between two calls. It has S state tensors of width H."""

    state: Any  # the built-in network's is [B, depth, S, H]; S is 0 without a hidden recurrence
    past_x: Tensor  # [B, input lags, I], the newest first
    past_y: Tensor  # [B, output lags, O]: what was fed back, the newest first


class Forecaster(Protocol):
    """What scoring and prediction ask of networks and baselines alike.

    Each has a carry of its own: a nest of tuples, lists and dicts that holds tensors. They have
    the batch first and a fixed size, unless the forecaster has `foldable = False`.
    """

    def start(self, batch: int) -> Any:
        """The carry before a series' first step."""

    def forced(self, x: Tensor, y: Tensor, carry: Any) -> tuple[Tensor, Any]:
        """One step ahead: o [B, T, O], where o(t) has seen y before t alone."""

    def free(self, x: Tensor, carry: Any) -> tuple[Tensor, Any]:
        """On its own outputs: o [B, T, O]. There is no target here that could leak."""


def is_foldable(model: Forecaster) -> bool:
    """Whether its carries, of several series or steps, can be joined into one batch."""
    return getattr(model, "foldable", True)


def map_carries(function: Callable[..., Tensor], *carries: Any) -> Any:
    """Applies the function to the tensors at each place in `carries`, and returns a new carry."""
    first = carries[0]
    if isinstance(first, Tensor):
        return function(*carries)
    if isinstance(first, dict):
        return {key: map_carries(function, *(each[key] for each in carries)) for key in first}
    if not isinstance(first, tuple | list):
        return first
    parts = (map_carries(function, *each) for each in zip(*carries, strict=True))
    return getattr(first, "_make", type(first))(parts)


def join_carries(carries: Iterable[Any]) -> Any:
    """Foldable carries as one batch, in their order."""
    return map_carries(lambda *each: torch.cat(each), *carries)


def leaves_of(carry: Any) -> list[Any]:
    """All that a carry holds, in the order in which `map_carries` visits it."""
    if not isinstance(carry, dict | tuple | list):
        return [carry]
    parts = carry.values() if isinstance(carry, dict) else carry
    return [leaf for part in parts for leaf in leaves_of(part)]


def tensors_of(carry: Any) -> list[Tensor]:
    return [each for each in leaves_of(carry) if isinstance(each, Tensor)]


def refilled(carry: Any, tensors: Iterable[Tensor]) -> Any:
    """A carry of the same form, with those tensors in the order of `tensors_of`."""
    remaining = iter(tensors)
    return map_carries(lambda _: next(remaining), carry)


def flattened(carry: Any) -> Tensor:
    """A carry of one series as a vector of float64."""
    parts = [each.flatten().double() for each in tensors_of(carry) if each.numel()]
    return torch.cat(parts) if parts else torch.zeros(0, dtype=torch.float64)


def unflattened(vector: Tensor, like: Any) -> Any:
    pieces = iter(vector.split([each.numel() for each in tensors_of(like)]))
    return map_carries(lambda each: next(pieces).view(each.shape), like)


def rows_at_once(carry: Any) -> int:
    """How many steps, over all series, fit in 2**24 values, if each takes as many as a carry."""
    return max(2**24 // max(sum(each[:1].numel() for each in tensors_of(carry) if each.ndim), 1), 1)


def tensor_of(carry: Any) -> Tensor:
    """Any one of a carry's tensors, to tell the forecaster's device and precision."""
    if isinstance(carry, Carry):  # its state may be a user's
        return carry.past_y
    return carry if isinstance(carry, Tensor) else tensor_of(carry[0])


def held(values: Tensor) -> Tensor:
    """[B, T, C], with the last finite value for each that is not, or 0 before the first."""
    steps = torch.arange(values.shape[1], device=values.device)[:, None]
    latest = (steps * values.isfinite()).cummax(1).values
    return values.gather(1, latest).nan_to_num(0, 0, 0)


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
