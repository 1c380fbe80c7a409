"""The reference: a Python loop under autograd. Every other engine is held to it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tfbptt.cells import Layer, Stack
from tfbptt.engines.base import Engine
from tfbptt.engines.feedback import Feedback


class Loop(Engine):
    """Serves everything, users' own cells too. Its time is mostly the interpreter's."""

    name = "loop"

    def unroll(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        carried: Sequence[Tensor] = state.unbind(1)
        hidden = []
        for drive in layer.drive(u).unbind(1):
            h, carried = layer.step(drive, carried)
            hidden.append(h)
        return torch.stack(hidden, 1), torch.stack(list(carried), 1)

    def fed_back(
        self, stack: Stack, x: Tensor, state: Tensor, feedback: Feedback, keep: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        layers = stack.layers
        carried: list[Sequence[Tensor]] = [each.unbind(1) for each in state.unbind(1)]
        past = list(feedback.past.unbind(1))
        outputs = []
        for t, x_t in enumerate(x.unbind(1)):
            h = u = torch.cat([x_t, *past], 1)
            for level, layer in enumerate(layers):
                h, carried[level] = layer.step(layer.drive(h), carried[level])
                if keep is not None:
                    h = h * keep[:, t, level]
            o = stack.readout(h, u)
            outputs.append(o)
            past = feedback.pushed(past, o, t)
        if stack.kind.states:
            state = torch.stack([torch.stack(list(each), 1) for each in carried], 1)
        return torch.stack(outputs, 1), state, torch.stack(past, 1)
