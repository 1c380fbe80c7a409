"""`forcing.alpha=auto`: as much of the truth as keeps the gradient from exploding.

Each step through the feedback multiplies the gradient by (1 - α) J, so α = 1 - 1/s bounds the
product, if s is the geometric mean of J's spectral norm at the data (Hess et al., 2023).

Shapes: B batch, N steps that are looked at, L output lags, O outputs.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor

from tfbptt.core.batch import Batch, map_carries
from tfbptt.network.base import Network

UPDATE_EVERY = 5  # updates between two estimates
_MOST_STEPS = 5000  # in a longer training, α falls as fast as in one of this many steps
_PLACES = 4  # the steps of each window at which J is taken


def next_alpha(alpha: float, log_norm: float, steps: float) -> float:
    """α rises to the wanted value at once, but falls only 63% of the way to it over `steps`.

    If α fell faster, the network would settle on smooth dynamics, whose small J keeps α low.
    """
    wanted = -math.expm1(-max(log_norm, 0.0))
    return max(
        wanted, wanted + (alpha - wanted) * math.exp(-UPDATE_EVERY / min(steps, _MOST_STEPS))
    )


def log_jacobian_norms(network: Network, batch: Batch) -> Tensor:
    """The log spectral norm of ∂o(t)/∂[y(t-1), ..., y(t-L)] at some valid steps of a batch: [N]."""
    x, y, mask = batch
    places = sorted({mask.shape[1] * n // (_PLACES + 1) or 1 for n in range(1, _PLACES + 1)})
    carries = [network.start(len(x))]
    with torch.no_grad():
        for start, stop in pairwise([0, *places]):
            carries.append(network.forced(x[:, start:stop], y[:, start:stop], carries[-1])[1])
    outputs = network.head.outputs

    def for_each_output(*parts: Tensor) -> Tensor:
        return torch.cat(parts).repeat_interleave(outputs, 0)

    carry = map_carries(for_each_output, *carries[1:])
    step = (for_each_output(*each[:, places, None].unbind(1)) for each in (x, y))
    with torch.enable_grad():
        carry.past_y.requires_grad_()
        o, _ = network.forced(next(step), next(step), carry)
        own = o.reshape(-1, outputs, outputs).diagonal(dim1=1, dim2=2).sum()
        [jacobians] = torch.autograd.grad(own, carry.past_y)
    jacobians = jacobians.flatten(1).unflatten(0, (-1, outputs)).float().nan_to_num()  # [N, O, L*O]
    norms = torch.linalg.matrix_norm(jacobians, 2)
    return norms[mask[:, places].T.flatten()].clamp(min=1e-6).log()
