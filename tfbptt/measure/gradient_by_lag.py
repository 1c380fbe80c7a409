"""How much of the last output's gradient reaches what a network carried some steps before."""

import copy
from itertools import pairwise

import torch

from tfbptt.core.batch import Batch, held, tensors_of
from tfbptt.models import SequenceModule

_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_ROWS, _CONTEXT = 32, 16


@torch.enable_grad()
def gradient_by_lag(module: SequenceModule, batch: Batch) -> dict[int, float]:
    """The norm of ∂o(τ)/∂carry(τ-k) by the lag k, as a root mean square over sequences.

    A net that trains on its own outputs runs free here, so the gradient passes through them too.
    Under teacher forcing an output-recurrent net carries nothing that has a gradient, and gives 0.
    """
    probe = copy.deepcopy(module)
    probe.network.run_on("loop")  # it serves every pass, and compiles nothing
    model, device = probe.forecaster, probe.device
    x, y = (each[:_ROWS, : _LAGS[-1] + _CONTEXT].to(device) for each in (batch.x, held(batch.y)))
    rows, length = x.shape[:2]
    lags = [each for each in reversed(_LAGS) if each < length]
    carry, carried = model.start(rows), {}
    # A free run starts from the true past, and early enough to carry own outputs at every lag.
    known = (length - max(lags, default=0)) // 2
    if known:
        _, carry = model.forced(x[:, :known], y[:, :known], carry)
    for lag, rest in pairwise([length - known, *lags, 0]):
        steps = slice(length - lag, length - rest)
        if probe.own_outputs:
            o, carry = model.free(x[:, steps], carry)
        else:
            o, carry = model.forced(x[:, steps], y[:, steps], carry)
        carried[rest] = [each for each in tensors_of(carry) if each.requires_grad]
        for each in carried[rest]:
            each.retain_grad()
    o[:, -1].sum().backward()
    squares = {
        lag: sum(float(each.grad.double().square().sum()) for each in held if each.grad is not None)
        for lag, held in carried.items()
    }
    return {lag: (squares[lag] / rows) ** 0.5 for lag in reversed(lags)}
