"""What the experiments time: the step that a run takes, and random data to take it on."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tfbptt.core.batch import Batch
from tfbptt.models import SequenceModule

# An update costs the same at any rate. At this one, no number of steps lets the weights diverge.
_RATE = 1e-9


def training_step(module: SequenceModule, batch: Batch, progress: float = 0.0) -> Callable[[], Any]:
    """Forward, backward, clipping and the update, when that share of a training is done."""
    optimizer = module.build_optimizer()
    for group in optimizer.param_groups:
        group["lr"] = _RATE
    if not module.options.full_batch:
        return partial(module.update, optimizer, batch, 0, progress)
    first = copy.deepcopy(module.state_dict())

    def from_first_weights() -> None:
        """L-BFGS would converge, and then have nothing to do."""
        module.load_state_dict(first)
        module.update(optimizer, batch, 0, progress)

    return from_first_weights


def random_batch(rows: int, steps: int, inputs: int, outputs: int) -> Batch:
    """x [rows, steps, inputs] and y [rows, steps, outputs], the same at every call."""
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randn(rows, steps, each, generator=generator) for each in (inputs, outputs))
    # Errors around zero would cancel in the output bias's gradient, and leave only its rounding.
    return Batch(x, y + 1, torch.ones(rows, steps, dtype=torch.bool))
