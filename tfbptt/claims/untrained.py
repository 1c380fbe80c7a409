"""Untrained models and batches to measure them on, built as `tfbptt train` builds them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tfbptt.claims.plan import Setup, dataset_of
from tfbptt.core.batch import Batch
from tfbptt.core.machine import pick_device
from tfbptt.core.records import Record
from tfbptt.data.module import SequenceData
from tfbptt.data.tasks import Plant
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.gradient import gradient
from tfbptt.models import MODELS, SequenceModule

# Truncation after every step: the state crosses from one step to the next, and no gradient does.
CUT = {"name": "truncated", "window": 1}
MAX_WIDTH = 512


def batch_of(setup: Setup, rows: int, steps: int, number: int = 0) -> Batch:
    """Of the `plant` task: x and y are [rows, steps, 1]."""
    task = Plant(length=steps, batch_size=rows, seed=setup.seed)
    batch = SequenceData(task, setup.seed, dataset_of(task)).batch(number)
    return batch.to(pick_device(setup.device.name))


def first(batch: Batch, steps: int) -> Batch:
    return Batch(*(each[:, :steps].contiguous() for each in batch))


def model_for(batch: Batch, name: str, **options: Any) -> SequenceModule:
    return MODELS[name](inputs=1, outputs=1, **options).to(batch.x.device)


def exact_model(batch: Batch, name: str, **options: Any) -> SequenceModule:
    """In float64, and by default on the reference engine."""
    return model_for(batch, name, **{"engine": "loop", **options}).double()


def gradient_of(module: SequenceModule, batch: Batch) -> Tensor:
    """Of the training loss, to all parameters: [P]."""
    return gradient(module.loss(batch), module.parameters())


def one_pass(module: SequenceModule, batch: Batch, threads: int = 1) -> Callable[[], object]:
    """Forward and backward, for timing."""

    def run() -> None:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        gradient_of(module, batch)

    return run


def costs(module: SequenceModule, batch: Batch, lengths: list[int]) -> Record:
    """The `span` and the `work` of one pass at each length."""
    found = [measure_cost(module, first(batch, each))["parallelism"] for each in lengths]
    return {key: [each[key] for each in found] for key in ("span", "work")}


def parameters_of(name: str, width: int) -> int:
    module = MODELS[name](inputs=1, outputs=1, width=width)
    return sum(each.numel() for each in module.parameters())


def matched_width(width: int) -> int:
    """At which the output-recurrent net has as many parameters as a hidden-recurrent one."""
    one, two = (parameters_of("output_recurrent", each) for each in (1, 2))
    return 1 + round((parameters_of("hidden_recurrent", width) - one) / (two - one))
