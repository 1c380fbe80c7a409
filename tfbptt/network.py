"""The forced and the free pass. Wiring only decides what a step reads and whether state carries.

Shapes: B batch, T steps, I inputs, O outputs, H width, G gates.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from tfbptt import engines
from tfbptt.cells import Layer, Stack
from tfbptt.core.batch import Carry, lagged
from tfbptt.engines import Engine, Feedback, Job
from tfbptt.heads import Head


class Draws(NamedTuple):
    """A training pass's random choices. They are given to it, so that it can be repeated."""

    weight: Tensor | None = None  # [B, T], of y(t) in what step t + 1 reads; None is all ones
    noise: Tensor | None = None  # [B, T, O], for sampled feedback
    jitter: Tensor | None = None  # [B, T, I + O], added to x and to the y that is read
    keep_W: Tensor | None = None  # [depth, G*H, H], dropout of the recurrent weights
    keep_read: Tensor | None = None  # [B, T, I + O], dropout of x and of the y that is read
    keep: Tensor | None = None  # [B, T, depth, H], dropout of each layer's output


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
    The carry is (hidden state, past x, past y).
    """

    def __init__(
        self,
        kind: type[Layer],
        head: Head,
        *,
        inputs: int,
        width: int,
        depth: int,
        input_lags: int,
        output_lags: int,
        skip: bool,
        feedback: str,
        engine: str,
    ) -> None:
        super().__init__()
        self.head = head
        self.rule = head.rule(feedback)
        self.feeds_back = output_lags > 0
        self.samples = feedback == "sample"
        self.reads_context = not self.feeds_back and inputs == 0
        self.past_x = (input_lags, inputs)
        self.past_y = (
            (1 + input_lags, head.outputs + 1)
            if self.reads_context
            else (output_lags, head.outputs)
        )
        reads = inputs * (1 + input_lags) + self.past_y[0] * self.past_y[1]
        self.stack = Stack(kind, reads, width, head.outputs, depth, skip)
        self.engine_name = engine
        self._engines: dict[tuple[str, Job], Engine] = {}
        self._sampler = torch.Generator()

    def job(self, closed_loop: bool) -> Job:
        stack = self.stack
        device = stack.V.device.type
        mixed = device != "meta" and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else stack.V.dtype
        return Job(stack.kind, stack.width, len(stack.layers), closed_loop, device, dtype)

    def engine(self, closed_loop: bool, training: bool = True) -> Engine:
        """Training gets the named engine or a refusal; a free run falls back on `auto`."""
        name, job = self.engine_name, self.job(closed_loop)
        if not training and name in engines.ENGINES and engines.ENGINES[name]().refusal(job):
            name = "auto"
        if (name, job) not in self._engines:
            self._engines[name, job] = engines.choose(name, job)
        return self._engines[name, job]

    def start(self, batch: int) -> Carry:
        """The carry at rest. Sampled feedback starts anew too, so that a score can be repeated."""
        self._sampler.manual_seed(0)
        zeros = self.stack.V.new_zeros
        return self.stack.rest(batch), zeros(batch, *self.past_x), zeros(batch, *self.past_y)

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
        x, truth = _disturbed(x, self.head.encode(y, self.stack.V.dtype), draws)
        weight = draws.weight
        if self.reads_context:
            shown = torch.ones_like(truth[..., :1]) if weight is None else weight[..., None]
            truth = torch.cat([shown * truth, 1 - shown], -1)
        elif self.feeds_back and weight is not None:
            feedback = Feedback(self.rule, carry[2], draws.noise, truth, weight)
            return self._closed_loop(self.engine(True), x, carry, feedback, draws.keep)
        return self._open_loop(x, truth, carry, draws.keep)

    def free(self, x: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """x [B, T, I] gives o [B, T, O], with nothing known of y after the carry."""
        shape = (*x.shape[:2], self.past_y[1])
        if self.feeds_back:
            noise = None
            if self.samples:
                noise = self.head.noise(torch.rand(shape, generator=self._sampler)).to(carry[2])
            feedback = Feedback(self.rule, carry[2], noise)
            return self._closed_loop(self.engine(True, training=False), x, carry, feedback, None)
        blank = carry[2].new_zeros(shape)
        blank[..., -1] = 1
        return self._open_loop(x, blank, carry, None)

    def _with_lags(self, x: Tensor, past: Tensor) -> tuple[list[Tensor], Tensor]:
        x = x.to(past.dtype)
        earlier, past = lagged(x, past)
        return [x, earlier], past

    def _open_loop(
        self, x: Tensor, told: Tensor, carry: Carry, keep: Tensor | None
    ) -> tuple[Tensor, Carry]:
        state, past_x, past_y = carry
        inputs, past_x = self._with_lags(x, past_x)
        outputs, past_y = lagged(told, past_y)
        u = torch.cat([*inputs, outputs], -1)
        o, state = self.engine(False).open_loop(self.stack, u, state, keep)
        return o, (state, past_x, past_y)

    def _closed_loop(
        self, engine: Engine, x: Tensor, carry: Carry, feedback: Feedback, keep: Tensor | None
    ) -> tuple[Tensor, Carry]:
        inputs, past_x = self._with_lags(x, carry[1])
        x = torch.cat(inputs, -1)
        o, state, past_y = engine.closed_loop(self.stack, x, carry[0], feedback, keep)
        return o, (state, past_x, past_y)
