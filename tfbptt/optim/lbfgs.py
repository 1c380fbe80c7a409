"""scipy's L-BFGS (Byrd, Lu, Nocedal and Zhu, 1995) as a torch optimiser.

torch's own takes several times as long as a small network's pass, for each iteration.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from tfbptt.core.options import LBFGS_ITERATIONS
from tfbptt.optim.soap import as_real

_SHRINKING, _MOST_SHRINKS = 0.9, 20  # of weights whose loss overflows
_CORRECTIONS = 30  # the past moves from which it estimates the curvature
_OVERFLOWED = 1e3  # the objective where the loss has no value; a line search then turns back


class Problem(NamedTuple):
    """What a module tells the optimiser of its loss, before each step."""

    independent: float = 1  # how many independent values the loss is the mean of
    # For numbers the noise's size is unknown and is fitted too. The likelihood is then the loss's
    # logarithm, and the prior's weight needs no unit.
    of_numbers: bool = False
    # For some weights [R, C], the symmetric [C, C] that whitens what they read. It changes the way
    # to the minimum, which nearly collinear lags would make very long, and not the minimum.
    whitening: Mapping[Tensor, np.ndarray] = {}


class LBFGS(torch.optim.Optimizer):
    """One step makes up to `iterations` on one batch, which should hold all training rows.

    It minimises the batch's negative log-likelihood plus `weight_decay` |w|² / 2, which is a
    Gaussian prior on the weights. Each step starts anew, so a checkpoint needs no state of it.
    """

    problem = Problem()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.0,  # the line search finds each step's length
        weight_decay: float = 0.0,
        iterations: int = LBFGS_ITERATIONS,
    ) -> None:
        if type(iterations) is not int or iterations < 1 or not weight_decay >= 0:
            raise ValueError("iterations must be a whole number from 1, and weight_decay 0 or more")
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "iterations": iterations})

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        from scipy.optimize import minimize

        [group] = self.param_groups
        trained = [each for each in group["params"] if each.requires_grad]
        weights = [as_real(each.detach()) for each in trained]
        flat = torch.cat([each.flatten() for each in weights]).cpu()
        parts = list(map(Tensor.view_as, flat.split([each.numel() for each in weights]), weights))
        values, (independent, of_numbers, whitening) = flat.numpy(), self.problem
        first, prior = values.astype(np.float64), group["weight_decay"] / independent
        ends = np.cumsum([each.numel() for each in weights])
        blocks = [
            (slice(end - each.numel(), end), whitening[each])
            for each, end in zip(trained, ends, strict=True)
            if each in whitening
        ]
        latest: dict[str, Any] = {}

        def whitened(vector: np.ndarray) -> np.ndarray:
            result = vector.copy()
            for place, matrix in blocks:
                result[place] = (vector[place].reshape(-1, len(matrix)) @ matrix).ravel()
            return result

        def objective(move: np.ndarray) -> tuple[float, np.ndarray]:
            values[:] = w = first + whitened(move)
            if (at := w.tobytes()) != latest.get("at"):
                torch._foreach_copy_(weights, parts)
                loss = closure().detach()
                latest.update(at=at, loss=loss, gradient=_gradient_of(trained))
            value, gradient = latest["loss"].item(), latest["gradient"]
            if not math.isfinite(value + gradient.sum()):
                return _OVERFLOWED, np.zeros_like(w)
            if of_numbers:
                value = max(value, 1e-30)
                value, gradient = math.log(value) / 2, gradient / (2 * value)
            return value + prior * (w @ w) / 2, whitened(gradient + prior * w)

        limits = {"maxiter": (most := group["iterations"]), "maxfun": 2 * most}
        stay, options = np.zeros_like(first), {"maxcor": _CORRECTIONS, **limits}
        with np.errstate(all="ignore"), torch.enable_grad(), _blas().limit(limits=1):
            # A longer unroll can overflow weights that a shorter one left. Smaller ones are stable.
            for _ in range(_MOST_SHRINKS):
                if objective(stay)[0] != _OVERFLOWED:
                    break
                first *= _SHRINKING
            objective(minimize(objective, stay, jac=True, method="L-BFGS-B", options=options).x)
        return latest["loss"]


@cache
def _blas() -> ThreadpoolController:
    """The BLAS that scipy has loaded. On such small matrices its threads would triple the time."""
    return ThreadpoolController().select(internal_api="openblas")


def _gradient_of(weights: list[Tensor]) -> np.ndarray:
    found = (torch.zeros_like(each) if each.grad is None else each.grad for each in weights)
    return torch.cat([as_real(each).reshape(-1) for each in found]).cpu().numpy().astype(float)
