"""A loss and its gradient as one CUDA graph.

Launching a small network's hundred kernels from Python takes many times as long as running them.
That cost is the same for every model, so it would hide how they differ. A graph is one launch.
"""

import copy
import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tfbptt.engines.base import KnownGradient

# A run needs two at most. Batches of ever new shapes must not fill the memory with more.
_MOST_GRAPHS = 4

# From a network and its inputs to the summed loss. It must not read a tensor's values in Python.
SummedLoss = Callable[[Any, Sequence[Tensor | None]], Tensor]


class _Graph:
    """It reads its `inputs` and the network's own weights, and writes `results`."""

    def __init__(
        self, loss: SummedLoss, network: nn.Module, given: Sequence[Tensor | None], pool: Any
    ) -> None:
        self.inputs = [None if each is None else each.clone() for each in given]
        # The twin shares the weights' memory but not their place in autograd, which belongs to
        # another stream.
        shared = {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in network.parameters()}
        self.twin = copy.deepcopy(network, dict[int, Any](shared))

        def run() -> Tensor:
            value = loss(self.twin, self.inputs)
            trained = [each for each in self.twin.parameters() if each.requires_grad]
            gradients = torch.autograd.grad(value, trained, materialize_grads=True)
            return torch.cat([each.flatten() for each in (value.detach(), *gradients)])

        run()  # compiling and other one-time work cannot be recorded
        self.graph = torch.cuda.CUDAGraph()
        with _isolated(), torch.cuda.graph(self.graph, pool, capture_error_mode="thread_local"):
            self.results = run()


@contextmanager
def _isolated() -> Iterator[None]:
    """Keeps a recording apart from other graphs. Freeing one of them would break the recording,
    and would later take away a cuBLAS workspace that the two shared."""
    collecting = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


class Graphs:
    """One network's graphs. A copy or a pickle of it starts without any."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}

    def replay(
        self,
        loss: SummedLoss,
        network: nn.Module,
        given: Sequence[Tensor | None],
        settings: Hashable,
        count: Tensor | int,
    ) -> Tensor:
        """`loss` over `count`. `settings` is whatever else decides which operations it runs."""
        parameters = list(network.parameters())
        key = (
            settings,
            *((each.data_ptr(), each.requires_grad) for each in parameters),
            *(None if each is None else (each.shape, each.dtype) for each in given),
        )
        if key not in self._graphs:
            if len(self._graphs) == _MOST_GRAPHS:
                return loss(network, given) / count
            # No two of them run at once, so they can share their memory.
            pool = next((each.graph.pool() for each in self._graphs.values()), None)
            with torch.cuda.device_of(parameters[0]):
                self._graphs[key] = _Graph(loss, network, given, pool)
        graph = self._graphs[key]
        for place, value in zip(graph.inputs, given, strict=True):
            if place is not None and value is not None:
                place.copy_(value)
        graph.graph.replay()
        trained = [each for each in parameters if each.requires_grad]
        value, *flat = (graph.results / count).split([1, *(each.numel() for each in trained)])
        return KnownGradient.apply(value[0], list(map(Tensor.view_as, flat, trained)), *trained)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Graphs, ()
