"""Untrained models, each with a batch to measure it on, built as `tfbptt train` builds them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from tfbptt.claims.setup import Setup, dataset_of
from tfbptt.core.batch import Batch
from tfbptt.core.machine import pick_device
from tfbptt.core.records import Record
from tfbptt.data.tasks import Plant
from tfbptt.data.windows import Windows
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.gradient import gradient, relative_error
from tfbptt.measure.step import training_step
from tfbptt.models import MODELS, SequenceModule
from tfbptt.training.sizing import counter, nearest_width

FORCED, HIDDEN = "output_recurrent", "hidden_recurrent"
# Truncation after every step: the state crosses from one step to the next, and no gradient does.
ONE_STEP = {"name": "truncated", "window": 1}
SCALAR = {"inputs": 1, "outputs": 1}  # the columns of `plant`, `delay` and `parity`
MAX_WIDTH = 512


class Untrained(NamedTuple):
    module: SequenceModule
    batch: Batch

    @property
    def engine(self) -> str:
        return self.module.network.engine(self.module.own_outputs).name

    def gradient(self) -> Tensor:
        """The training loss's gradient to all P parameters, by autograd: [P]."""
        return gradient(self.module.loss(self.batch), self.module.parameters())

    def error(self, truth: "Untrained") -> float:
        """The relative error of this model's gradient against that of `truth`."""
        return relative_error(self.gradient(), truth.gradient())

    def step(self) -> Callable[[], object]:
        """The training step, for timing."""
        return training_step(self.module, self.batch)

    def costs(self, lengths: Sequence[int], keys: Sequence[str] = ("span", "work")) -> Record:
        """Under each key, that count for one pass at each length."""
        parts = (Batch(*(each[:, :n].contiguous() for each in self.batch)) for n in lengths)
        found = [measure_cost(self.module, each) for each in parts]
        return {key: [(e["parallelism"] | e["memory"])[key] for e in found] for key in keys}


class Rig:
    """Builds models of one width and seed on one batch of `plant`: x and y are [rows, steps, 1].

    A `seed` picks the batch as well as the weights. `device` replaces the command's.
    """

    def __init__(
        self,
        setup: Setup,
        width: int,
        rows: int,
        steps: int,
        seed: int | None = None,
        device: str = "",
    ) -> None:
        task = Plant(length=steps, batch_size=rows, seed=setup.seed)
        batch = Windows(task, setup.seed, dataset_of(task)).batch(seed or 0)
        self.batch = batch.to(pick_device(device or setup.device.name))
        self._options = {"width": width, "seed": setup.seed if seed is None else seed}

    def model(self, name: str, **options: Any) -> Untrained:
        module = MODELS[name](**SCALAR | self._options | options)
        return Untrained(module.to(self.batch.x.device), self.batch)

    def exact(self, name: str, engine: str = "loop", **options: Any) -> Untrained:
        """The model in float64, and by default on the reference engine."""
        return Untrained(self.model(name, engine=engine, **options).module.double(), self.batch)


def matched_width(width: int) -> int:
    """The output-recurrent width that has the parameter count of this hidden-recurrent width."""
    return nearest_width(counter(FORCED, SCALAR), counter(HIDDEN, SCALAR)(width))
