"""The config keys of `tfbptt scale`, and the sizes and networks that follow from them."""

from dataclasses import MISSING, dataclass, field
from functools import cache
from typing import NamedTuple

import torch

from tfbptt.cells import CELLS
from tfbptt.core.errors import UserError, check_range
from tfbptt.core.fields import Options, option
from tfbptt.core.machine import cores
from tfbptt.core.options import MAX_WIDTH, Device, model_options
from tfbptt.core.records import Record
from tfbptt.engines import ENGINES
from tfbptt.training.sizing import Count, counter, nearest_width

FORCED, REFERENCE = "output_recurrent", "hidden_recurrent"
RIVALS = (f"{FORCED}+never", REFERENCE, "hybrid")  # all of them need BPTT
ARMS = (FORCED, *RIVALS)
UNROLLED = (f"{FORCED}+never", "hybrid+never")  # the arms of the sweep over the unroll length

_MOST_VALUES = 2**27  # in one layer, over a batch
_MOST_WIDTH, _MOST_SIZES, _MOST_THREADS = 1024, 12, 64


class Size(NamedTuple):
    length: int
    batch: int
    width: int  # of the hidden-recurrent net; the others get as many parameters
    threads: int = 1
    unroll: int | None = None  # None is the whole closed loop

    @property
    def arms(self) -> tuple[str, ...]:
        """Those that are timed at this size."""
        return UNROLLED if self.unroll else ARMS


class Sweep(NamedTuple):
    id: str
    axis: str  # the field in which its sizes differ
    sizes: list[Size]


@dataclass(kw_only=True)
class Scale(Options):
    length: int = option(MISSING, 2)
    batch: int = option(MISSING, 1)
    width: int = option(MISSING, 1, _MOST_WIDTH)
    lengths: list[int]
    batches: list[int]
    widths: list[int]
    threads: list[int] | None
    unrolls: list[int] | None
    inputs: int = option(MISSING, 1, 1024)
    outputs: int = option(MISSING, 1, 1024)
    cell: str = option(MISSING, among=CELLS)
    engine: str = option(MISSING, among=("auto", *ENGINES))
    rounds: int = option(MISSING, 3, 1000)
    processors: int = option(MISSING, 1, 10**12)
    device: Device = field(default_factory=Device)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.device.check_plain("scale")
        for key, least, most in (
            ("lengths", 2, _MOST_VALUES),
            ("batches", 1, _MOST_VALUES),
            ("widths", 1, _MOST_WIDTH),
            ("threads", 1, cores()),
            ("unrolls", 1, self.length),
        ):
            values = getattr(self, key) or []
            if len(values) > _MOST_SIZES:
                raise UserError(f"{key} has {len(values)} values. Give at most {_MOST_SIZES}.")
            for each in values:
                check_range(key, each, least, most)

    @property
    def middle(self) -> Size:
        return Size(self.length, self.batch, self.width)

    def sweeps(self, device: torch.device) -> list[Sweep]:
        """Those that have any sizes. Refuses a size that is too large to time."""
        middle, threads = self.middle, self._threads(device)
        # With one sequence, threads can share out only steps that do not depend on each other.
        alone = middle._replace(length=self.length * self.batch, batch=1)
        found = [
            Sweep(name, axis, [start._replace(**{axis: each}) for each in sorted(set(values))])
            for name, axis, start, values in (
                ("unroll", "unroll", middle, self._unrolls()),
                ("length", "length", middle, self.lengths),
                ("batch", "batch", middle, self.batches),
                ("width", "width", middle, self.widths),
                ("threads", "threads", middle, threads),
                ("threads_one_sequence", "threads", alone, threads if self.batch > 1 else []),
            )
            if values
        ]
        for size in {middle}.union(*(each.sizes for each in found)):
            self._check(size)
        return found

    def _unrolls(self) -> list[int]:
        """Both ends of the ladder are always timed: teacher forcing and the whole closed loop."""
        if self.unrolls is None:
            return [*(2**power for power in range(self.length.bit_length())), self.length]
        return [1, *self.unrolls, self.length] if self.unrolls else []

    def _threads(self, device: torch.device) -> list[int]:
        if device.type != "cpu":
            if self.threads:
                raise UserError("threads means nothing on a GPU. Remove it, or use device=cpu.")
            return []
        if self.threads is not None:
            return [1, *self.threads] if self.threads else []  # the bound starts from one thread
        most = min(cores(), _MOST_THREADS)
        return [*(2**power for power in range(most.bit_length())), most] if most > 1 else []

    def _check(self, size: Size) -> None:
        units = self.arguments(FORCED, size.width)["width"]
        if units >= MAX_WIDTH:
            raise UserError(
                f"At width {size.width}, {FORCED} would need {MAX_WIDTH:,} units or more to match "
                "the parameters. Lower the width, or raise inputs and outputs."
            )
        values = size.length * size.batch * max(units, size.width, self.inputs, self.outputs)
        if values > _MOST_VALUES:
            raise UserError(
                f"At length {size.length:,}, batch {size.batch:,} and width {size.width}, a layer "
                f"would hold {values:,} values; the limit is {_MOST_VALUES:,}. Lower one of them."
            )

    def arguments(self, arm: str, width: int, unroll: int | None = None) -> Record:
        """Of the arm's module, which has about the parameters of the reference at that width."""
        model, _, forcing = arm.partition("+")
        shared = self.inputs, self.outputs, self.cell
        with torch.device("meta"):  # counting needs no weights
            units = nearest_width(_counter(model, *shared), _counter(REFERENCE, *shared)(width))
        rule = {"name": forcing, "unroll": unroll} if unroll else forcing or "always"
        given = {"cell": self.cell, "forcing": rule}
        return {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "width": units,
            "engine": self.engine,
            **{key: each for key, each in given.items() if key in model_options(model)},
        }


@cache
def _counter(model: str, inputs: int, outputs: int, cell: str) -> Count:
    return counter(model, {"inputs": inputs, "outputs": outputs, "cell": cell})
