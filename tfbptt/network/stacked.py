"""The built-in network: a stack of the book's layers, which an engine computes.

Shapes: B batch, T steps, O outputs, R values that a step reads, H width, S state tensors.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from tfbptt import engines
from tfbptt.cells import CELLS, LSTM, Cell, Layer, MinGRU, Recurrent, Stack, Stateless
from tfbptt.core.batch import Batch
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.options import Backprop, ModuleOptions
from tfbptt.engines import Fused, Native
from tfbptt.engines.base import Engine, Request, WholeBatch
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.scan import Scanned
from tfbptt.network.base import NO_DRAWS, Draws, Network, StepsOf
from tfbptt.network.cuda_graphs import Graphs

MAX_PARAMETERS = 200_000_000
_MOST_HELD = 2**24  # values of a truncated pass that may be held at once, to fuse its loss
_MOST_IN_A_GRAPH = 2**26  # a graph keeps its memory, and a larger pass gains little from one


class StackNetwork(Network):
    """Its state is [B, depth, S, H]."""

    def __init__(self, kind: type[Layer], options: ModuleOptions, feeds_back: bool) -> None:
        super().__init__(options, feeds_back, has_state=kind.states > 0)
        width, depth = options.width, options.depth
        self.stack = Stack(kind, self.reads, width, self.head.outputs, depth, options.skip)
        self.hidden_shape, self.recurrent_shape = (depth, width), (depth, kind.gates * width, width)
        self.layer_sizes = (kind.gates * width,) * depth
        self.engine_name = options.engine
        self._engines: dict[tuple[str, Request], Engine] = {}
        self._graphs = Graphs()

    @property
    def like(self) -> Tensor:
        return self.stack.V

    def request(self, own_outputs: bool) -> Request:
        stack, like = self.stack, self.like
        mixed = like.is_cpu and torch.is_autocast_enabled("cpu")
        dtype = torch.get_autocast_dtype("cpu") if mixed else like.dtype
        layers = stack.kind, stack.width, self.hidden_shape[0]
        outputs, lags, skip = self.head.outputs, self.past_y[0], stack.S is not None
        return Request(
            *layers, own_outputs, like.device.type, dtype, outputs, lags, self.rule, skip
        )

    def engine(self, own_outputs: bool, training: bool = True) -> Engine:
        """In training it is the named engine, or a refusal. For a free run, or a closed loop over
        blanks, `auto` steps in where the named engine cannot serve."""
        name, request = self.engine_name, self.request(own_outputs)
        if not training and name in engines.ENGINES and engines.ENGINES[name]().refusal(request):
            name = "auto"
        if (name, request) not in self._engines:
            self._engines[name, request] = engines.choose(name, request)
        return self._engines[name, request]

    def precision(self) -> str:
        return str(self.request(False).dtype).removeprefix("torch.")

    def prepare(self, own_outputs: bool) -> None:
        self.engine(own_outputs).prepare(self.request(own_outputs))

    def run_on(self, engine_name: str) -> None:
        self.engine_name = engine_name

    def unfuse(self, own_outputs: bool) -> None:
        if self.engine(own_outputs).opaque:
            self.engine_name = engines.unfused(self.request(own_outputs))

    def loss(
        self, steps_of: StepsOf, mask: Tensor, how: Backprop, count: Tensor | int, fused: bool
    ) -> Callable[[], Tensor]:
        with _without_autocast_on_gpu(mask):
            compute = self._loss(steps_of, mask, how, count, fused)

        def on_gpu() -> Tensor:
            # This covers the whole loss, since a graph and a truncated pass go backwards inside it.
            with _without_autocast_on_gpu(mask):
                return compute()

        return on_gpu if mask.is_cuda else compute

    def _loss(
        self, steps_of: StepsOf, mask: Tensor, how: Backprop, count: Tensor | int, fused: bool
    ) -> Callable[[], Tensor]:
        """It is a single call, if the engine offers that. For a small network the lags, the head
        and autograd cost several times the pass, and would hide how the models differ."""
        values = mask.numel() * (self.head.outputs + math.prod(self.hidden_shape))
        # One call holds all steps' outputs and dropout masks, which recomputation avoids.
        fits = how.name == "full" or (how.name == "truncated" and values <= _MOST_HELD)
        if not (fused and fits and torch.is_grad_enabled()):
            return super().loss(steps_of, mask, how, count, False)
        batch, draws = steps_of(slice(None))
        if draws.starts and how.name != "full":  # a kernel cuts either the loop or the gradient
            return super().loss(steps_of, mask, how, count, False)
        engine = self.engine(closed := self.feeds_back and draws.weight is not None, not closed)
        if self.head.loss_name in engine.fused_losses:
            return engine.loss(self.stack, self._whole_batch(batch, draws, how, count))

        def summed(network: StackNetwork, given: Sequence[Any]) -> Tensor:
            whole, drawn = Batch(*given[:3]), Draws._make([*given[3:], *draws[-3:]])

            def part(steps: slice) -> tuple[Batch, Draws]:
                return Batch(*(each[:, steps] for each in whole)), drawn.during(steps)

            return network.loss(part, whole.mask, how, 1, False)()

        given = [*batch, *draws[:-3]]
        if mask.is_cuda and engine.opaque and self.head.loss_name and values <= _MOST_IN_A_GRAPH:
            settings = engine.name, how.window_size(mask.shape[1]), draws.detached, draws.starts
            return lambda: self._graphs.replay(summed, self, given, settings, count)
        return lambda: summed(self, given) / count

    def _whole_batch(
        self, batch: Batch, draws: Draws, how: Backprop, count: Tensor | int
    ) -> WholeBatch:
        x, y, mask = batch
        x, truth, weight = self._as_read(x, y, draws)
        # Unpacked in full, so that a new kind of draw fails here until the kernel has it too.
        _weight, noise, _jitter, keep_W, _keep_read, keep, _past, detached, _seed, starts = draws
        return WholeBatch(
            x=x.to(truth.dtype),
            x_lags=self.past_x[0],
            truth=truth,
            truth_lags=self.past_y[0],
            loss=self.head.loss_name,
            target=self.head.encode(y, truth.dtype),
            share=torch.from_numpy(mask.numpy() * truth.numpy().dtype.type(1 / float(count))),
            window=how.window_size(mask.shape[1]),
            weight=weight,
            rule=self.rule,
            noise=noise,
            keep=keep,
            keep_W=keep_W,
            detached=detached,
            starts=starts,
        )

    def forced(
        self, x: Tensor, y: Tensor, carry: Any, draws: Draws = NO_DRAWS
    ) -> tuple[Tensor, Any]:
        if draws.keep_W is None:
            return self.forward(x, y, carry, draws)
        weights = [item for item in self.named_parameters() if item[0].endswith(".W")]
        thinned = {name: W * keep for (name, W), keep in zip(weights, draws.keep_W, strict=True)}
        return functional_call(self, thinned, (x, y, carry, draws))

    def forward(self, x: Tensor, y: Tensor, carry: Any, draws: Draws) -> tuple[Tensor, Any]:
        """The forced pass, on the weights as they stand."""
        return super().forced(x, y, carry, draws)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Leaving the GPU, as at the end of a run, frees the graphs' memory."""
        super()._apply(fn, recurse)
        if not self.like.is_cuda:
            self._graphs = Graphs()
        return self

    def _rest(self, batch: int) -> Tensor:
        return self.stack.rest(batch)

    def _open_loop(self, u: Tensor, state: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        with _without_autocast_on_gpu(u):
            return self.engine(False).forced(self.stack, u, state, draws.keep)

    def _states(self, u: Tensor, state: Tensor, draws: Draws, every: int) -> Tensor:
        """This needs only one call for each layer, if the engine gives h for all steps."""
        engine = self.engine(False)
        if not (
            isinstance(engine, Fused | Native) or (engine.opaque and self.stack.kind is MinGRU)
        ):
            return super()._states(u, state, draws, every)
        found = []
        with _without_autocast_on_gpu(u):
            for level, layer in enumerate(self.stack.layers):
                h, _ = engine.unroll(layer, u, first := state[:, level])
                parts = [h, _cells(layer, u, h, first)] if isinstance(layer, LSTM) else [h]
                found.append(torch.stack([each[:, every - 1 :: every] for each in parts], 2))
                u = h if draws.keep is None else h * draws.keep[:, : h.shape[1], level]
        return torch.cat([state, torch.stack(found, 2).transpose(0, 1).flatten(0, 1)])

    def _closed_loop(
        self, x: Tensor, state: Tensor, feedback: Feedback, draws: Draws
    ) -> tuple[Tensor, Tensor, Tensor]:
        engine = self.engine(True, training=False)
        with _without_autocast_on_gpu(x):
            return engine.fed_back(self.stack, x, state, feedback, draws.keep)


def _cells(layer: LSTM, u: Tensor, h: Tensor, first: Tensor) -> Tensor:
    """An LSTM's c [B, T, H], which no engine returns. Once h is known, a scan gives it."""
    gates = layer.drive(u) + torch.cat([first[:, :1], h[:, :-1]], 1) @ layer.W.T
    i, f, g, _ = gates.to(first.dtype).chunk(4, -1)
    return Scanned.apply(f.sigmoid(), i.sigmoid() * g.tanh(), first[:, 1:])


def _without_autocast_on_gpu(like: Tensor) -> AbstractContextManager[Any]:
    """The GPU's kernels have no bfloat16, and cuDNN would take float16, in which small gradients
    vanish. So no engine rounds there, and the three models train in one precision."""
    mixed = like.is_cuda and torch.is_autocast_enabled("cuda")
    return torch.autocast("cuda", enabled=False) if mixed else nullcontext()


def stack_network(options: ModuleOptions, feeds_back: bool, has_state: bool) -> StackNetwork:
    """A network with too many parameters is refused before it takes memory."""
    kind: type[Layer] = _cell_class(options) if has_state else Stateless
    with torch.device("meta"):
        size = sum(each.numel() for each in StackNetwork(kind, options, feeds_back).parameters())
    if size > MAX_PARAMETERS:
        raise UserError(
            f"The model would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            "Lower model.width, model.depth or the lags."
        )
    network = StackNetwork(kind, options, feeds_back)
    for layer in network.stack.layers:
        # A cell without such a gate has nothing to set, so one sweep may cover all cells.
        if isinstance(layer, Recurrent) and layer.keeping_gate is not None:
            layer.favour_keeping(options.gate_bias)
    if options.first_bias:
        network.stack.c.data.copy_(torch.tensor(options.first_bias))
    return network


def _cell_class(options: ModuleOptions) -> type[Recurrent]:
    """A built-in cell by name, or the class itself. A stored path is never imported."""
    cell = options.cell
    if not (isinstance(cell, type) and issubclass(cell, Recurrent)):
        check_choice("model.cell", cell, CELLS)
        cell = CELLS[cell]
    if options.recurrent_dropout and not issubclass(cell, Cell):
        raise UserError(
            f"{cell.__name__} has no W, the recurrent weights on which this dropout acts. Set "
            "model.recurrent_dropout=0."
        )
    return cell
