"""What is timed: one forward pass, and the gradient of every parameter, in float32.

Shapes: T steps, B batch, H width, I what a step reads.
"""

import copy
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from tfbptt import engines
from tfbptt.cells import CELLS, Layer, Stateless
from tfbptt.core.options import ModuleOptions
from tfbptt.engines import Request
from tfbptt.network.stacked import StackNetwork
from tfbptt.speed.bench.contest import Contender, Dimensions

READS = 8
LAGS = READS // 2  # of the one input, counting the present step, and of the one output


class Workload:
    """A module with seeded weights, its input, and `d_out`, the gradient at its output."""

    kind: type[Layer]
    own_outputs = False
    module: nn.Module
    given: Tensor
    d_out: Tensor

    def __init__(self, shape: Dimensions, device: torch.device) -> None:
        self.shape, self.device = shape, device
        torch.manual_seed(0)

    def _random(self, columns: int) -> Tensor:
        return torch.randn(self.shape.batch, self.shape.steps, columns).to(self.device)

    def _forward(self, engine: str, module: nn.Module, given: Tensor) -> Callable[[], Tensor]:
        raise NotImplementedError

    def _both_ways(
        self, engine: str, module: nn.Module, given: Tensor
    ) -> Callable[[], list[Tensor]]:
        forward, parameters = self._forward(engine, module, given), list(module.parameters())
        d_out = self.d_out.to(given)

        def run() -> list[Tensor]:
            output = forward()
            return [output, *torch.autograd.grad(output, parameters, d_out)]

        return run

    @property
    def request(self) -> Request:
        width, device = self.shape.width, self.device.type
        return Request(self.kind, width, 1, self.own_outputs, device, torch.float32, lags=LAGS)

    @cached_property
    def expected(self) -> list[Tensor]:
        """The output and each parameter's gradient, from the reference engine in float64."""
        run = self._both_ways("loop", copy.deepcopy(self.module).double(), self.given.double())
        return [each.detach() for each in run()]

    def on(self, engine: str, threads: int = 1) -> Contender:
        chosen = engines.choose(engine, self.request)
        chosen.prepare(self.request)
        judged = chosen.name == engines.choose("auto", self.request).name
        run = self._both_ways(engine, copy.deepcopy(self.module), self.given)
        return Contender(run, self.expected, threads=threads, judged=judged)


class Recurrence(Workload):
    """One recurrent layer from rest: u [B, T, I] gives h [B, T, H]."""

    module: Layer

    def __init__(self, cell: str, shape: Dimensions, device: torch.device) -> None:
        super().__init__(shape, device)
        self.cell, self.kind = cell, CELLS[cell]
        self.module = self.kind(READS, shape.width).to(device)
        self.given, self.d_out = self._random(READS), self._random(shape.width)

    def _forward(self, engine: str, module: nn.Module, given: Tensor) -> Callable[[], Tensor]:
        assert isinstance(module, Layer)
        chosen = engines.choose(engine, self.request)
        rest = given.new_zeros(self.shape.batch, module.states, module.width)
        return lambda: chosen.unroll(module, given, rest)[0]


class OutputRecurrence(Workload):
    """A NARX network from rest, lags included: [x, y] [B, T, 2] gives o [B, T, 1]."""

    kind = Stateless
    module: StackNetwork

    def __init__(self, own_outputs: bool, shape: Dimensions, device: torch.device) -> None:
        super().__init__(shape, device)
        self.own_outputs = own_outputs
        options = ModuleOptions(
            inputs=1, outputs=1, width=shape.width, input_lags=LAGS - 1, output_lags=LAGS
        )
        self.module = StackNetwork(Stateless, options, feeds_back=True).to(device)
        self.given, self.d_out = self._random(2), self._random(1)

    def _forward(self, engine: str, module: nn.Module, given: Tensor) -> Callable[[], Tensor]:
        assert isinstance(module, StackNetwork)
        module.engine_name = engine
        (x, y), rest = (each.contiguous() for each in given.split(1, -1)), module.start(len(given))
        if self.own_outputs:
            return lambda: module.free(x, rest)[0]
        return lambda: module.forced(x, y, rest)[0]


def workload(name: str, shape: Dimensions, device: torch.device) -> Workload:
    """For a cell's name, "closed" or "forced"."""
    if name in CELLS:
        return Recurrence(name, shape, device)
    return OutputRecurrence(name == "closed", shape, device)


def large_product(threads: int) -> Contender:
    """The yardstick for what a second thread can give on this machine."""
    a, b, c = torch.randn(3, 1024, 1024)
    return Contender(lambda: torch.mm(a, b, out=c), threads=threads)
