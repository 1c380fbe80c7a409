"""One gradient from pieces of time: steps in any order, or halves in two processes.

A piece is given the true output before its first step, and no hidden state. P counts parameters.
"""

import os
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tfbptt.core.batch import Batch
from tfbptt.execution.child import Child, Link
from tfbptt.models import SequenceModule


def pieces(batch: Batch, starts: Tensor, steps: int) -> Batch:
    """Cuts a piece of `steps` steps at each of `starts` [N], and gives them as N × B rows.

    Each piece has one unscored step in front, which holds y(t-1).
    """
    index = starts[:, None] + torch.arange(steps + 1)
    x, y = (pad(each, (0, 0, 1, 0))[:, index] for each in (batch.x, batch.y))
    mask = pad(batch.mask, (1, 0))[:, index]
    mask[..., 0] = False
    return Batch(*(each.transpose(0, 1).flatten(0, 1) for each in (x, y, mask)))


def _summed(module: SequenceModule, batch: Batch) -> Tensor:
    """The gradient of the loss summed over the batch's steps, by the path that trains: [P]."""
    module.differentiate(batch)
    parts: list[Any] = [each.grad for each in module.parameters()]
    return parameters_to_vector(parts) * batch.mask.sum()


class TwoProcesses:
    """This process takes the first half of time, and a process of its own takes the second."""

    def __init__(self) -> None:
        self._link = Child(_serve)
        self.process_ids = [os.getpid(), self._link.pid]

    def close(self) -> None:
        self._link.close()

    def hand_out(self, module: SequenceModule, batch: Batch) -> None:
        """Sends the other process its half of the batch, and the one target before that half."""
        steps = batch.mask.shape[1]
        half = steps // 2
        self._module, self._count = module, batch.mask.sum()
        self._own = pieces(batch, torch.tensor([0]), half)
        self._other = pieces(batch, torch.tensor([half]), steps - half)
        self._link.send((module, self._other))

    def in_one_process(self) -> Tensor:
        """Both halves in turn, as the time to beat. One whole pass would have more cache misses."""
        return (_summed(self._module, self._own) + _summed(self._module, self._other)) / self._count

    def gradient(self) -> Tensor:
        """As in training, the weights go out and a gradient comes back at each call: [P]."""
        self._link.send(parameters_to_vector(self._module.parameters()).detach().numpy())
        own = _summed(self._module, self._own)
        return (own + torch.from_numpy(self._link.receive())) / self._count


def _serve(parent: Link) -> None:
    torch.set_num_threads(1)
    while True:
        request = parent.receive()
        if isinstance(request, tuple):
            module, batch = request
        else:
            vector_to_parameters(torch.from_numpy(request), module.parameters())
            parent.send(_summed(module, batch).numpy())
