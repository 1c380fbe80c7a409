"""The equations of one hidden layer, and of the readout above a stack of them.

Shapes: B batch, T steps, I what a step reads, H width, O outputs, G gates, S state tensors.
A step reads u(t) = [x(t), y(t-1)], so the book's R is the last columns of U.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def _uniform(*shape: int, fan_in: int) -> nn.Parameter:
    bound = max(fan_in, 1) ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class Layer(nn.Module):
    """A hidden layer's view of the present step: U [G*H, I] and b [G*H]."""

    gates: ClassVar[int] = 1
    states: ClassVar[int] = 0

    def __init__(self, reads: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.U = _uniform(self.gates * width, reads, fan_in=reads)
        self.b = _uniform(self.gates * width, fan_in=width)

    def drive(self, u: Tensor) -> Tensor:
        """b + U u(t), which needs no loop: [..., I] to [..., G*H]."""
        return linear(u, self.U, self.b)

    def step(self, drive: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """The drive [B, G*H] and S tensors [B, H] give h(t) [B, H] and the next S tensors."""
        raise NotImplementedError


class Stateless(Layer):
    """h(t) = tanh(b + U u(t)). No step needs another, so `step` takes all of them at once."""

    def step(self, drive: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        return torch.tanh(drive), ()


class Recurrent(Layer):
    """A layer that carries a state, by any rule. A subclass sets `gates`, `states` and `step`."""

    states = 1
    keeping_gate: ClassVar[int | None] = None  # the gate that holds on to the state, if one does

    def favour_keeping(self, bias: float) -> None:
        """A state then starts out fading over about 1 + exp(bias) steps."""
        assert self.keeping_gate is not None
        self.b.data.view(self.gates, self.width)[self.keeping_gate] += bias


class Cell(Recurrent):
    """A recurrent layer whose step reads the last state through the weights W [G*H, H]."""

    def __init__(self, reads: int, width: int) -> None:
        super().__init__(reads, width)
        self.W = _uniform(self.gates * width, width, fan_in=width)


class Tanh(Cell):
    """h(t) = tanh(b + U u(t) + W h(t-1))."""

    def step(self, drive: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        h = torch.tanh(drive + linear(state[0], self.W))
        return h, (h,)


class GRU(Cell):
    """torch's GRU, gates in the order r, z, n; b_n [H] is the bias under the reset gate."""

    gates = 3
    keeping_gate = 1

    def __init__(self, reads: int, width: int) -> None:
        super().__init__(reads, width)
        self.b_n = _uniform(width, fan_in=width)

    def step(self, drive: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        drive_r, drive_z, drive_n = drive.chunk(3, -1)
        past_r, past_z, past_n = linear(state[0], self.W).chunk(3, -1)
        r = torch.sigmoid(drive_r + past_r)
        z = torch.sigmoid(drive_z + past_z)
        n = torch.tanh(drive_n + r * (past_n + self.b_n))
        h = n + z * (state[0] - n)
        return h, (h,)


class LSTM(Cell):
    """torch's LSTM, gates in the order i, f, g, o; the state is (h, c)."""

    gates = 4
    states = 2
    keeping_gate = 1

    def __init__(self, reads: int, width: int) -> None:
        super().__init__(reads, width)
        self.favour_keeping(1)

    def step(self, drive: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        i, f, g, o = (drive + linear(state[0], self.W)).chunk(4, -1)
        c = torch.sigmoid(f) * state[1] + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        return h, (h, c)


class LinearCell(Recurrent):
    """h(t) = a(t) h(t-1) + b(t), unit by unit. A subclass sets `gates` and `terms`.

    Neither term reads the state, so there is no W, and a scan can take all steps at once.
    """

    def terms(self, drive: Tensor) -> tuple[Tensor, Tensor]:
        """The drive [..., G*H] gives a and b [..., H]."""
        raise NotImplementedError

    def step(self, drive: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        # It takes the state's precision, since in bfloat16 a factor close to 1 would round to 1.
        a, b = self.terms(drive.to(state[0].dtype))
        h = a * state[0] + b
        return h, (h,)


class MinGRU(LinearCell):
    """h(t) = (1 - z) h(t-1) + z c (Feng et al., 2024), gates in the order z, c."""

    gates = 2
    keeping_gate = 0

    def favour_keeping(self, bias: float) -> None:
        super().favour_keeping(-bias)  # z is the share that is replaced

    def terms(self, drive: Tensor) -> tuple[Tensor, Tensor]:
        drive_z, c = drive.chunk(2, -1)
        z = torch.sigmoid(drive_z)
        return 1 - z, z * c


CELLS: dict[str, type[Recurrent]] = {"tanh": Tanh, "gru": GRU, "lstm": LSTM, "mingru": MinGRU}


class Stack(nn.Module):
    """All of a network's parameters: `depth` layers of one kind, and the readout.

    o(t) = c + V h(t), plus S u(t) with a linear skip path.
    """

    def __init__(
        self,
        kind: type[Layer],
        reads: int,
        width: int,
        outputs: int,
        depth: int = 1,
        skip: bool = False,
    ) -> None:
        super().__init__()
        self.kind = kind
        self.width = width
        self._layers = nn.ModuleList(kind(width if d else reads, width) for d in range(depth))
        self.V = _uniform(outputs, width, fan_in=width)
        self.c = nn.Parameter(torch.zeros(outputs))
        self.S = nn.Parameter(torch.zeros(outputs, reads)) if skip else None

    @property
    def layers(self) -> list[Layer]:
        return list(self._layers)  # type: ignore[arg-type]

    def rest(self, batch: int) -> Tensor:
        """The zero state [B, depth, S, H]."""
        return self.V.new_zeros(batch, len(self._layers), self.kind.states, self.width)

    def readout(self, h: Tensor, u: Tensor) -> Tensor:
        """h [..., H] and u [..., I] give o [..., O], in full precision."""
        if h.is_cpu and torch.is_autocast_enabled("cpu"):
            # A linear fit may leave an error that is far smaller than bfloat16's rounding.
            with torch.autocast("cpu", enabled=False):
                return self.readout(h.to(self.V.dtype), u)
        o = linear(h, self.V, self.c)
        return o if self.S is None else o + linear(u, self.S)
