"""The forced and the free pass. Wiring only decides what a step reads and whether state carries.

Shapes: B batch, T steps, I inputs, O outputs, H width, G gates.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from tfbptt import engines
from tfbptt.cells import CELLS, Cell, Layer, Recurrent, Stack, Stateless
from tfbptt.core.batch import Carry, lagged
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.options import WIRINGS, HiddenState, ModuleOptions, OutputFeedback
from tfbptt.core.streams import Stream
from tfbptt.engines import Engine, Feedback, Request
from tfbptt.network.heads import HEADS

MAX_PARAMETERS = 200_000_000


class Draws(NamedTuple):
    """A training pass's random choices. They are given to it, so that it can be repeated."""

    weight: Tensor | None = None  # [B, T], of y(t) in what step t + 1 reads; None is all ones
    noise: Tensor | None = None  # [B, T, O], for sampled feedback
    jitter: Tensor | None = None  # [B, T, I + O], added to x and to the y that is read
    keep_W: Tensor | None = None  # [depth, G*H, H], dropout of the recurrent weights
    keep_read: Tensor | None = None  # [B, T, I + O], dropout of x and of the y that is read
    keep: Tensor | None = None  # [B, T, depth, H], dropout of each layer's output
    detached: bool = False  # whether the model's own outputs are read as constants


_NO_DRAWS = Draws()


def _disturbed(x: Tensor, truth: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    if draws.jitter is None and draws.keep_read is None:
        return x, truth
    read = torch.cat([x, truth], -1)
    if draws.jitter is not None:
        read = read + draws.jitter
    if draws.keep_read is not None:
        read = read * draws.keep_read
    return read[..., : x.shape[-1]], read[..., x.shape[-1] :]


class Network(nn.Module):
    """A step reads [x(t), ..., x(t - input_lags), y(t-1), ..., y(t - output_lags)].

    With neither inputs nor feedback there would be nothing to read, so such a network takes the
    known past as its input, and a flagged blank wherever the past is not known.
    """

    def __init__(self, kind: type[Layer], options: ModuleOptions, feeds_back: bool) -> None:
        super().__init__()
        head = HEADS[options.head](1 if options.per_target else options.outputs)
        inputs, input_lags = options.inputs, options.input_lags
        self.head = head
        self.rule = head.rule(options.feedback)
        self.feeds_back = feeds_back
        self.samples = options.feedback == "sample"
        self.reads_context = not feeds_back and inputs == 0
        self.past_x = (input_lags, inputs)
        self.past_y = (
            (1 + input_lags, head.outputs + 1)
            if self.reads_context
            else (options.output_lags if feeds_back else 0, head.outputs)
        )
        reads = inputs * (1 + input_lags) + self.past_y[0] * self.past_y[1]
        self.stack = Stack(kind, reads, options.width, head.outputs, options.depth, options.skip)
        self.engine_name = options.engine
        self._engines: dict[tuple[str, Request], Engine] = {}
        self._generator = torch.Generator()

    def request(self, own_outputs: bool) -> Request:
        stack = self.stack
        device = stack.V.device.type
        mixed = device != "meta" and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else stack.V.dtype
        fed = self.head.outputs, self.past_y[0], self.rule, stack.S is not None
        return Request(stack.kind, stack.width, len(stack.layers), own_outputs, device, dtype, *fed)

    def engine(self, own_outputs: bool, training: bool = True) -> Engine:
        """Training gets the named engine or a refusal; a free run falls back on `auto`."""
        name, request = self.engine_name, self.request(own_outputs)
        if not training and name in engines.ENGINES and engines.ENGINES[name]().refusal(request):
            name = "auto"
        if (name, request) not in self._engines:
            self._engines[name, request] = engines.choose(name, request)
        return self._engines[name, request]

    def start(self, batch: int) -> Carry:
        """The carry at rest. Sampled feedback starts anew too, so that a score can be repeated."""
        self._generator.manual_seed(0)
        zeros = self.stack.V.new_zeros
        return Carry(self.stack.rest(batch), zeros(batch, *self.past_x), zeros(batch, *self.past_y))

    def forced(
        self, x: Tensor, y: Tensor, carry: Carry, draws: Draws = _NO_DRAWS
    ) -> tuple[Tensor, Carry]:
        """x [B, T, I] and y [B, T, O] give o [B, T, O], where o(t) has seen y before t alone."""
        if draws.keep_W is None:
            return self.forward(x, y, carry, draws)
        weights = [item for item in self.named_parameters() if item[0].endswith(".W")]
        thinned = {name: W * keep for (name, W), keep in zip(weights, draws.keep_W, strict=True)}
        return functional_call(self, thinned, (x, y, carry, draws))

    def forward(self, x: Tensor, y: Tensor, carry: Carry, draws: Draws) -> tuple[Tensor, Carry]:
        """The forced pass, on the weights as they stand."""
        x, told, weight = self.shown(x, y, draws)
        if weight is None:
            return self._told(x, told, carry, draws.keep)
        feedback = Feedback(self.rule, carry.past_y, draws.noise, told, weight, draws.detached)
        return self._fed_back(self.engine(True), x, carry, feedback, draws.keep)

    def shown(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor | None]:
        """x and y as the network reads them, after noise, dropout and any blanks; and the weight of
        that y in what is fed back, which is None unless the loop is closed."""
        x, truth = _disturbed(x, self.head.encode(y, self.stack.V.dtype), draws)
        if self.reads_context:
            weight = draws.weight
            known = torch.ones_like(truth[..., :1]) if weight is None else weight[..., None]
            return x, torch.cat([known * truth, 1 - known], -1), None
        return x, truth, draws.weight if self.feeds_back else None

    def free(self, x: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """x [B, T, I] gives o [B, T, O], with nothing known of y after the carry."""
        shape = (*x.shape[:2], self.past_y[1])
        if self.feeds_back:
            noise = None
            if self.samples:
                noise = self.head.noise(torch.rand(shape, generator=self._generator)).to(
                    carry.past_y
                )
            feedback = Feedback(self.rule, carry.past_y, noise)
            return self._fed_back(self.engine(True, training=False), x, carry, feedback, None)
        blank = carry.past_y.new_zeros(shape)
        blank[..., -1] = 1
        return self._told(x, blank, carry, None)

    def _told(
        self, x: Tensor, told: Tensor, carry: Carry, keep: Tensor | None
    ) -> tuple[Tensor, Carry]:
        """All that the steps read of y is known beforehand: it is `told` [B, T, ...]."""
        x = x.to(carry.past_x.dtype)
        earlier_x, past_x = lagged(x, carry.past_x)
        earlier_y, past_y = lagged(told, carry.past_y)
        u = torch.cat([x, earlier_x, earlier_y], -1)
        o, state = self.engine(False).forced(self.stack, u, carry.state, keep)
        return o, Carry(state, past_x, past_y)

    def _fed_back(
        self, engine: Engine, x: Tensor, carry: Carry, feedback: Feedback, keep: Tensor | None
    ) -> tuple[Tensor, Carry]:
        x = x.to(carry.past_x.dtype)
        earlier_x, past_x = lagged(x, carry.past_x)
        x = torch.cat([x, earlier_x], -1)
        o, state, past_y = engine.fed_back(self.stack, x, carry.state, feedback, keep)
        return o, Carry(state, past_x, past_y)


def build_network(model: str, options: ModuleOptions) -> Network:
    """With the first weights of its seed. One past the limit is refused before it takes memory."""
    check_choice("head", options.head, HEADS)
    kind: type[Layer] = _cell_class(options) if HiddenState in WIRINGS[model] else Stateless
    feeds_back = OutputFeedback in WIRINGS[model]
    with torch.device("meta"):
        size = sum(each.numel() for each in Network(kind, options, feeds_back).parameters())
    if size > MAX_PARAMETERS:
        raise UserError(
            f"The model would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            "Lower model.width, model.depth or the lags."
        )
    with torch.random.fork_rng(devices=[]):
        first = int(Stream.INITIALISATION.at(options.seed).integers(2**63))
        torch.default_generator.manual_seed(first)
        network = Network(kind, options, feeds_back)
    for layer in network.stack.layers:
        # A cell without such a gate has nothing to set, so one sweep can span all cells.
        if isinstance(layer, Recurrent) and layer.keeping_gate is not None:
            layer.favour_keeping(options.gate_bias)
    if options.first_bias:
        network.stack.c.data.copy_(torch.tensor(options.first_bias))
    return network.double() if options.float64 else network


def _cell_class(options: ModuleOptions) -> type[Recurrent]:
    """A built-in cell by name, or the class itself. No path is imported: it may be a file's."""
    cell = options.cell
    if not (isinstance(cell, type) and issubclass(cell, Recurrent)):
        check_choice("model.cell", cell, CELLS)
        cell = CELLS[cell]
    if options.recurrent_dropout and not issubclass(cell, Cell):
        raise UserError(f"{cell.__name__} has no W to thin out. Set model.recurrent_dropout=0.")
    return cell
