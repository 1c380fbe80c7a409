"""What L-BFGS must know of a batch's loss. Shapes: B batch, T steps, O outputs, R reads."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Batch
from tfbptt.network.base import Network
from tfbptt.network.draws import Sampler
from tfbptt.network.forcing import Forcing
from tfbptt.network.heads import Gaussian
from tfbptt.network.stacked import StackNetwork
from tfbptt.optim.conditioning import whitening_matrix
from tfbptt.optim.lbfgs import Problem

_MOST_WHITENED = 512  # a step that reads more values than this is not whitened
_LEAST_VARIANCE = 0.01  # a direction that varies less is magnified as if it varied that much
_UNCORRELATED = 0.02  # an autocorrelation below this counts as 0


class RepeatedBatch(Batch):
    """A batch that carries its prepared loss, since L-BFGS makes many passes over it in one step.

    A copy has no such loss, so a subclass's `loss` may still change the batch.
    """

    loss: Callable[[], Tensor] | None = None


@torch.no_grad()
def problem_of(batch: Batch, sampler: Sampler, forcing: Forcing, progress: float) -> Problem:
    """Errors that last for several steps count as fewer independent values.

    A free run's errors last far longer than a forced pass's. Counted one by one, they would
    outweigh the prior, and the longer unroll lengths would fit the noise.
    """
    network, batch = sampler.network, sampler.unpadded(batch, slice(None))
    (x, y, mask), head = batch, network.head
    of_numbers = isinstance(head, Gaussian) and bool(head.loss_name)
    independent: float = max(int(mask.sum()), 1) * (head.outputs if of_numbers else 1)
    if of_numbers and sampler.step:  # the errors of the first, random weights say nothing of noise
        draws = sampler.draws(forcing, progress)
        o, _ = network.forced(x, y, network.first_carry(len(x), draws), draws)
        # The square root is a compromise. A poor model's errors last long too, and with the full
        # divisor the prior would keep that model poor.
        independent /= _correlation_time((o - y).where(mask[..., None], 0)) ** 0.5
    return Problem(independent, of_numbers, _whitening(network, batch))


def _correlation_time(errors: Tensor) -> float:
    """Of errors [B, T, O]: the sum of their autocorrelations, up to the first that is about 0."""
    values, steps = errors.double().nan_to_num(0, 0, 0).cpu().numpy(), errors.shape[1]
    spectrum = np.square(np.abs(np.fft.rfft(values, 2 * steps, 1))).sum((0, 2))
    products = np.fft.irfft(spectrum)[: (steps + 1) // 2]
    lasting = np.cumprod(products > _UNCORRELATED * products[0])
    return max(2 * float(products @ lasting / (products[0] or 1)) - 1, 1)


def _whitening(network: Network, batch: Batch) -> dict[Tensor, np.ndarray]:
    """[R, R] for each weight that multiplies what a step reads. Only the stack names those."""
    if not isinstance(network, StackNetwork) or network.reads > _MOST_WHITENED:
        return {}
    u, stack = network.reads_of(batch.x, batch.y)[batch.mask].double(), network.stack
    matrix = whitening_matrix((u.T @ u / max(len(u), 1)).cpu().numpy(), _LEAST_VARIANCE)
    return {each: matrix for each in (stack.layers[0].U, stack.S) if each is not None}
