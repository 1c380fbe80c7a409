"""One gradient from pieces of time: steps in any order, or halves in two processes.

A piece is given the true output before its first step, and no hidden state. P counts parameters.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from tfbptt.core.batch import Batch
from tfbptt.modules.base import SequenceModule
from tfbptt.probes.gradient import gradient


def pieces(batch: Batch, starts: Tensor, steps: int) -> Batch:
    """`steps` from each of `starts` [N], after one unscored step that holds y(t-1): N × B rows."""
    index = starts[:, None] + torch.arange(steps + 1)
    x, y = (pad(each, (0, 0, 1, 0))[:, index] for each in (batch.x, batch.y))
    mask = pad(batch.mask, (1, 0))[:, index]
    mask[..., 0] = False
    return Batch(*(each.transpose(0, 1).flatten(0, 1) for each in (x, y, mask)))


def _summed(module: SequenceModule, batch: Batch) -> Tensor:
    """The gradient of the loss summed over the batch's steps: [P]."""
    return gradient(module.loss(batch) * batch.mask.sum(), module.parameters())


def _send(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream)
    stream.flush()


class TwoProcesses:
    """This process takes the first half of time, and a process of its own takes the second."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests, replies

    @cached_property
    def process_ids(self) -> list[int]:
        """Waits until the other process has started."""
        return [os.getpid(), self._reply()]

    def _reply(self) -> Any:
        try:
            return pickle.load(self._replies)
        except EOFError:
            raise RuntimeError("The second process ended early; its error is above.") from None

    def share(self, module: SequenceModule, batch: Batch) -> None:
        """Hand out the data, once. The other process never sees the first half's inputs."""
        steps = batch.mask.shape[1]
        half = steps // 2
        self._module, self._count = module, batch.mask.sum()
        self._own = pieces(batch, torch.tensor([0]), half)
        self._other = pieces(batch, torch.tensor([half]), steps - half)
        assert len(set(self.process_ids)) == 2
        _send(self._requests, (module, self._other))

    def in_one_process(self) -> Tensor:
        """The same halves in turn. The whole at once is no fair rival: it fits caches worse."""
        return (_summed(self._module, self._own) + _summed(self._module, self._other)) / self._count

    def gradient(self) -> Tensor:
        """As in training, the weights go out and a gradient comes back at each call: [P]."""
        _send(self._requests, parameters_to_vector(self._module.parameters()).detach().numpy())
        own = _summed(self._module, self._own)
        return (own + torch.from_numpy(self._reply())) / self._count


@contextmanager
def two_processes() -> Iterator[TwoProcesses]:
    # A plain subprocess: a launcher's workers may not start multiprocessing's children.
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
    ) as other:
        assert other.stdin and other.stdout
        try:
            yield TwoProcesses(other.stdin, other.stdout)
        finally:
            other.kill()


def _serve() -> None:
    torch.set_num_threads(1)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    _send(replies, os.getpid())
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        if isinstance(request, tuple):
            module, batch = request
        else:
            vector_to_parameters(torch.from_numpy(request), module.parameters())
            _send(replies, _summed(module, batch).numpy())


if __name__ == "__main__":
    _serve()
