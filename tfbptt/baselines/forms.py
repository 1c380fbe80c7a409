"""The three forms that a baseline takes. Each is a Forecaster of plain values and tensors.

Shapes: B batch, T steps, I inputs, O outputs, L lags, H horizon.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tfbptt.core.batch import lagged
from tfbptt.network.heads import HEADS, RULES


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float64)


class Past(NamedTuple):
    """A baseline's carry."""

    y: Tensor  # [B, L, O], the newest first
    x: Tensor  # [B, input lags, I], the same
    planned: Tensor  # [B, up to H, O]: what remains of a direct forecast

    @classmethod
    def at_rest(cls, batch: int, y: tuple[int, int], x: tuple[int, int] = (0, 0)) -> "Past":
        return cls(_zeros(batch, *y), _zeros(batch, *x), _zeros(batch, 0, y[1]))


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
        y, x = (self.output_lags, len(self.bias)), (self.input_lags, self.inputs)
        return Past.at_rest(batch, y, x)

    def _driven(self, x: Tensor, past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs' part of o [B, T, O], the weights that remain for y, and the next past."""
        earlier, past = lagged(x.double(), past)
        reads = torch.cat([x, earlier], -1)
        first_y = reads.shape[-1]
        return self.bias + reads @ self.weight[:first_y], self.weight[first_y:], past

    def forced(self, x: Tensor, y: Tensor, carry: Past) -> tuple[Tensor, Past]:
        o, feedback, past_x = self._driven(x, carry.x)
        earlier, past_y = lagged(HEADS[self.head](len(self.bias)).encode(y, o.dtype), carry.y)
        return o + earlier @ feedback, carry._replace(x=past_x, y=past_y)

    def free(self, x: Tensor, carry: Past) -> tuple[Tensor, Past]:
        o, feedback, past_x = self._driven(x, carry.x)
        if not self.output_lags:
            return o, carry._replace(x=past_x)
        rule, past = RULES[HEADS[self.head].mode_rule], carry.y.flatten(1)
        outputs = []
        for now in o.unbind(1):
            outputs.append(now.addmm(past, feedback))
            past = torch.cat([rule(outputs[-1]), past[:, : -len(self.bias)]], 1)
        return torch.stack(outputs, 1), carry._replace(x=past_x, y=past.view_as(carry.y))


@dataclass
class Direct:
    """One map for all channels, from the last L values straight to the next H.

    Past the horizon it starts again from its own forecasts.
    """

    outputs: int
    weight: Tensor  # [L, H], the newest lag first
    bias: Tensor  # [H]
    parameters: int

    def start(self, batch: int) -> Past:
        return Past.at_rest(batch, (len(self.weight), self.outputs))

    def forced(self, x: Tensor, y: Tensor, carry: Past) -> tuple[Tensor, Past]:
        earlier, past = lagged(y.double(), carry.y)
        o = self.weight[:, 0] @ earlier.unflatten(2, (-1, self.outputs)) + self.bias[0]
        return o, carry._replace(y=past, planned=carry.planned[:, :0])

    def free(self, x: Tensor, carry: Past) -> tuple[Tensor, Past]:
        past, planned, parts, wanted = carry.y, carry.planned, [], x.shape[1]
        while wanted:
            if not planned.shape[1]:
                planned = self.weight.T @ past + self.bias[:, None]
            part, planned = planned[:, :wanted], planned[:, wanted:]
            past = torch.cat([part.flip(1), past], 1)[:, : len(self.weight)]
            parts.append(part)
            wanted -= part.shape[1]
        return torch.cat(parts, 1), carry._replace(y=past, planned=planned)


@dataclass
class NGram:
    """The next symbol's log-probabilities, looked up by the last `context` symbols."""

    context: int
    table: Tensor  # [O ** context, O]
    parameters: int

    def start(self, batch: int) -> Past:
        return Past.at_rest(batch, (self.context, 1))

    def rows(self, y: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's row of the table [B, T], and the next past."""
        earlier, past = lagged(y.long(), past.long())
        return (earlier * self.table.shape[1] ** torch.arange(self.context)).sum(-1), past

    def forced(self, x: Tensor, y: Tensor, carry: Past) -> tuple[Tensor, Past]:
        rows, past = self.rows(y, carry.y)
        return self.table[rows], carry._replace(y=past)

    def free(self, x: Tensor, carry: Past) -> tuple[Tensor, Past]:
        outputs, unread = [], torch.zeros(len(x), 1, 1)
        for _ in range(x.shape[1]):
            outputs.append(self.forced(x, unread, carry)[0])
            _, carry = self.forced(x, outputs[-1].argmax(-1, keepdim=True), carry)
        return torch.cat(outputs, 1), carry


Form = Linear | Direct | NGram
FORMS: dict[str, type[Form]] = {form.__name__: form for form in (Linear, Direct, NGram)}
