"""The forms that a baseline takes. Each is a Forecaster of plain values and tensors.

Shapes: B batch, T steps, I inputs, O outputs, L lags, H horizon.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tfbptt.core.batch import lagged
from tfbptt.network.heads import FEEDBACK_RULES, HEADS

_BLOCK_VALUES = 256  # steps times outputs, of a long free run, that are solved for at once
_SHORTEST_BLOCK = 8  # steps; with more outputs than that allows, a loop is quicker


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float64)


class Past(NamedTuple):
    """The carry of `Linear`."""

    y: Tensor  # [B, L, O], the newest first
    x: Tensor  # [B, input lags, I], the same


@dataclass
class Linear:
    """o(t) = bias + [x(t), ..., x(t - input_lags), y(t-1), ..., y(t - output_lags)] weight."""

    head: str
    inputs: int
    input_lags: int
    output_lags: int
    weight: Tensor  # [(1 + input_lags) I + output_lags O, O]
    bias: Tensor  # [O]
    parameters: int

    def start(self, batch: int) -> Past:
        y = _zeros(batch, self.output_lags, len(self.bias))
        return Past(y, _zeros(batch, self.input_lags, self.inputs))

    def _driven(self, x: Tensor, past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs' part of o [B, T, O], the weights that remain for y, and the next past."""
        earlier, past = lagged(x.double(), past)
        reads = torch.cat([x, earlier], -1)
        first_y = reads.shape[-1]
        return self.bias + reads @ self.weight[:first_y], self.weight[first_y:], past

    def forced(self, x: Tensor, y: Tensor, carry: Past) -> tuple[Tensor, Past]:
        o, feedback, past_x = self._driven(x, carry.x)
        earlier, past_y = lagged(HEADS[self.head](len(self.bias)).encode(y, o.dtype), carry.y)
        return o + earlier @ feedback, Past(past_y, past_x)

    def free(self, x: Tensor, carry: Past) -> tuple[Tensor, Past]:
        o, feedback, past_x = self._driven(x, carry.x)
        if not self.output_lags:
            return o, carry._replace(x=past_x)
        block = _BLOCK_VALUES // len(self.bias)
        if self.head == "gaussian" and _SHORTEST_BLOCK <= block < x.shape[1]:
            o, past_y = _solved_in_blocks(o, feedback, carry.y, block)
            return o, Past(past_y, past_x)
        rule, past = FEEDBACK_RULES[HEADS[self.head].mode_rule], carry.y.flatten(1)
        outputs = []
        for now in o.unbind(1):
            outputs.append(now.addmm(past, feedback))
            past = torch.cat([rule(outputs[-1]), past[:, : -len(self.bias)]], 1)
        return torch.stack(outputs, 1), Past(past.view_as(carry.y), past_x)


def _solved_in_blocks(
    drive: Tensor, feedback: Tensor, past: Tensor, block: int
) -> tuple[Tensor, Tensor]:
    """o(t) = drive(t) + [o(t-1), ..., o(t-L)] feedback as [B, T, O], and the next past [B, L, O].

    The equations of `block` steps are one triangular system. Solving it does the same sums as a
    loop over the steps, so it is as accurate. Powers of the feedback matrix would not be.
    """
    outputs, reads = drive.shape[2], len(feedback)
    oldest_first = feedback.unflatten(0, (-1, outputs)).flip(0).flatten(0, 1)
    # band[i, j] weighs value i of [the past, the block] in value j of the block, in time order.
    band = _zeros(reads + block * outputs, block * outputs)
    step = outputs * torch.arange(block)[:, None, None]
    band[step + torch.arange(reads)[:, None], step + torch.arange(outputs)] = oldest_first
    system = -band[reads:]  # its diagonal is taken for ones
    latest, solved = past.flip(1).flatten(1), []
    for piece in drive.flatten(1).split(block * outputs, 1):
        size = piece.shape[1]
        right_side = piece.addmm(latest, band[:reads, :size])
        o = torch.linalg.solve_triangular(
            system[:size, :size], right_side, upper=True, left=False, unitriangular=True
        )
        latest = torch.cat([latest, o], 1)[:, -reads:]
        solved.append(o)
    return torch.cat(solved, 1).view_as(drive), latest.view_as(past).flip(1)


@dataclass
class Pointwise:
    """o(t) = bias, or y(t-1) if it `repeats`. A field is too wide for the weights of `Linear`.

    Its carry is the last output: [B, 1, O].
    """

    repeats: bool
    bias: Tensor  # [O]
    parameters: int

    def start(self, batch: int) -> Tensor:
        return _zeros(batch, 1, len(self.bias))

    def forced(self, x: Tensor, y: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        earlier, carry = lagged(y.double(), carry)
        return self.bias + self.repeats * earlier, carry

    def free(self, x: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        o = self.bias + self.repeats * carry
        return o.repeat(1, x.shape[1], 1), o


class Origin(NamedTuple):
    """The carry of `Direct`. Its shapes never change, so that one step can be exported."""

    y: Tensor  # [B, L, O], the newest first: the values from which the present forecast starts
    used: Tensor  # [B, 1, 1]: how many of that forecast's H steps have passed


@dataclass
class Direct:
    """One map for all channels, from the last L values straight to the next H.

    Past the horizon it starts again from its own forecasts.
    """

    outputs: int
    weight: Tensor  # [L, H], the newest lag first
    bias: Tensor  # [H]
    parameters: int

    def start(self, batch: int) -> Origin:
        return Origin(_zeros(batch, len(self.weight), self.outputs), _zeros(batch, 1, 1))

    def _trajectory(self, carry: Origin, steps: int) -> Tensor:
        """The origin, then enough forecasts for `steps` more steps: [B, L + n H, O] by time."""
        past, parts, horizon = carry.y, [carry.y.flip(1)], len(self.bias)
        for _ in range(0, horizon - 1 + steps, horizon):
            parts.append(self.weight.T @ past + self.bias[:, None])
            past = torch.cat([parts[-1].flip(1), past], 1)[:, : len(self.weight)]
        return torch.cat(parts, 1)

    def forced(self, x: Tensor, y: Tensor, carry: Origin) -> tuple[Tensor, Origin]:
        past = _steps_from(self._trajectory(carry, 0), carry.used, len(self.weight)).flip(1)
        earlier, past = lagged(y.double(), past)
        o = self.weight[:, 0] @ earlier.unflatten(2, (-1, self.outputs)) + self.bias[0]
        return o, Origin(past, torch.zeros_like(carry.used))

    def free(self, x: Tensor, carry: Origin) -> tuple[Tensor, Origin]:
        (lags, horizon), steps = self.weight.shape, x.shape[1]
        trajectory, end = self._trajectory(carry, steps), carry.used.long() + steps
        origin = _steps_from(trajectory, end - end % horizon, lags).flip(1)
        o = _steps_from(trajectory, lags + carry.used, steps)
        return o, Origin(origin, (end % horizon).double())


def _steps_from(values: Tensor, start: Tensor, steps: int) -> Tensor:
    """[B, steps, O] of values [B, T, O], from each row's own `start` [B, 1, 1]."""
    places = start.long() + torch.arange(steps)[:, None]
    return values.gather(1, places.expand(-1, -1, values.shape[2]))


@dataclass
class NGram:
    """The next symbol's log-probabilities, looked up by the last `context` symbols.

    Its carry is those symbols: [B, context, 1], the newest first.
    """

    context: int
    table: Tensor  # [O ** context, O]
    parameters: int

    def start(self, batch: int) -> Tensor:
        return _zeros(batch, self.context, 1)

    def rows(self, y: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's row of the table [B, T], and the next carry."""
        earlier, carry = lagged(y.long(), carry.long())
        return (earlier * self.table.shape[1] ** torch.arange(self.context)).sum(-1), carry

    def forced(self, x: Tensor, y: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        rows, carry = self.rows(y, carry)
        return self.table[rows], carry

    def free(self, x: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        outputs, unread = [], torch.zeros(len(x), 1, 1)
        for _ in range(x.shape[1]):
            outputs.append(self.forced(x, unread, carry)[0])
            _, carry = self.forced(x, outputs[-1].argmax(-1, keepdim=True), carry)
        return torch.cat(outputs, 1), carry


Form = Linear | Pointwise | Direct | NGram
FORMS: dict[str, type[Form]] = {form.__name__: form for form in (Linear, Pointwise, Direct, NGram)}
