"""A forced pass over targets with blanks. Shapes: B series, T steps, I inputs, O outputs."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Forecaster, is_foldable, map_carries


def bridged(
    model: Forecaster,
    x: Tensor,
    y: Tensor,
    carry: Any,
    as_target: Callable[[Tensor], Tensor] = lambda o: o,
) -> tuple[Tensor, Any]:
    """As `model.forced`, but where y is NaN the model goes on from its own output.

    `as_target` turns outputs into the values of targets.
    """
    missing = y.isnan().cpu().numpy()
    if not missing.any():
        return model.forced(x, y, carry)
    blank, gappy = np.asarray(missing.all((0, 2))), missing.any((0, 2))
    # Consecutive blank steps, or known ones, are one call. A partly known step is its own.
    partial = gappy & ~blank
    breaks = np.flatnonzero((blank[1:] != blank[:-1]) | partial[1:] | partial[:-1]) + 1
    outputs = []
    for start, stop in pairwise([0, *breaks, len(blank)]):
        inputs, truth = x[:, start:stop], y[:, start:stop]
        if partial[start]:
            o, carry = _partly_known(model, inputs, truth, carry, as_target)
        elif blank[start]:
            o, carry = model.free(inputs, carry)
        else:
            o, carry = model.forced(inputs, truth, carry)
        outputs.append(o)
    return torch.cat(outputs, 1), carry


def _partly_known(
    model: Forecaster, x: Tensor, y: Tensor, carry: Any, as_target: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Any]:
    """One step. A series without any target runs free, as it would in a batch of its own."""
    o, free = model.free(x, map_carries(Tensor.clone, carry))
    # In the outputs' precision, which may be higher than that of the targets.
    o, forced = model.forced(x, torch.where(y.isnan(), as_target(o).to(o), y.to(o)), carry)
    if not is_foldable(model):
        return o, forced
    blank = y.isnan().flatten(1).all(1)
    return o, map_carries(
        lambda a, b: a.where(blank.view(-1, *[1] * (a.ndim - 1)), b), free, forced
    )
