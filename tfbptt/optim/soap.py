"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's two factors.

The libraries' versions serve tensors of any rank, and take longer than a small network's pass.
Shapes: a parameter is [R, C]; a vector is one column.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_LARGEST_FACTOR = 256  # a longer side gets no basis, whose cost grows with the side's cube


class SOAP(torch.optim.Optimizer):
    """`every` is the number of steps between two renewals of the bases."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.01,
        betas: tuple[float, float] = (0.95, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        every: int = 10,
    ) -> None:
        if not (all(0 <= each < 1 for each in betas) and eps > 0 and weight_decay >= 0):
            raise ValueError(
                "betas must lie in [0, 1), eps above 0, and weight_decay at 0 or above"
            )
        if type(every) is not int or every < 1:
            raise ValueError("every must be a whole number above 0")
        keys = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "every": every}
        super().__init__(params, keys)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for each in group["params"]:
                    if each.grad is None or not each.numel():
                        continue
                    weight = _as_matrix(each)
                    _update(weight, _as_matrix(each.grad), self.state[each], group)
                    if not each.is_contiguous():  # then `weight` may be a copy
                        real = as_real(each)
                        real.copy_(weight.view(real.shape))
        return loss


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _as_matrix(tensor: Tensor) -> Tensor:
    real = as_real(tensor)
    return real if real.ndim == tensor.ndim == 2 else real.reshape(*tensor.shape[:1] or [1], -1)


def _update(weight: Tensor, gradient: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    """A small matrix pays for each call and not for its arithmetic. `mm` and `t` are the cheapest
    calls for their jobs, and two products cost less than one of a stack."""
    beta1, beta2 = group["betas"]
    if not state:
        state |= {"count": 0, "mean": torch.zeros_like(weight), "square": torch.zeros_like(weight)}
        for side, size in enumerate(weight.shape):
            if 1 < size <= _LARGEST_FACTOR:
                state[f"factor{side}"] = weight.new_zeros(size, size)
    if count := state["count"]:  # the first gradient only sets the bases
        left, right = state.get("basis0"), state.get("basis1")
        turned, mean = gradient, state["mean"].lerp_(gradient, 1 - beta1)
        if right is not None:
            turned, mean = turned.mm(right), mean.mm(right)
        if left is not None:
            inverse = left.t()
            turned, mean = inverse.mm(turned), inverse.mm(mean)
        spread = state["square"].lerp_(turned * turned, 1 - beta2).sqrt()
        change = mean / spread.add_(group["eps"])
        change = change if left is None else left.mm(change)
        size = group["lr"] * (1 - beta2**count) ** 0.5 / (1 - beta1**count)
        weight.add_(change if right is None else change.mm(right.t()), alpha=-size)
        if group["weight_decay"]:
            weight.mul_(1 - group["lr"] * group["weight_decay"])
    transposed = gradient.t()
    for side, pair in enumerate([(gradient, transposed), (transposed, gradient)]):
        if (factor := state.get(f"factor{side}")) is not None:
            factor.addmm_(*pair, beta=beta2, alpha=1 - beta2)
            if count % group["every"] == 0:
                _renew_basis(state, side, factor)
    state["count"] += 1


def _renew_basis(state: dict[str, Any], side: int, factor: Tensor) -> None:
    """The factor's eigenvectors, the largest first: at first exactly, then by power iteration."""
    key = f"basis{side}"
    if key not in state:
        # On the CPU and in float64, where eigh also converges for a factor of low rank.
        exact = torch.linalg.eigh(factor.cpu().double().nan_to_num(0, 0, 0)).eigenvectors
        state[key] = exact.flip(1).to(factor).contiguous()
        return
    pushed = factor.mm(state[key])
    order = (state[key] * pushed).sum(0).argsort(descending=True, stable=True)
    state["square"] = state["square"].index_select(side, order)
    state[key] = torch.linalg.qr(pushed.index_select(1, order)).Q.contiguous()
