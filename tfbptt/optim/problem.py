"""What L-BFGS must know of a batch's loss. Shapes: B batch, T steps, O outputs, R reads."""

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Batch
from tfbptt.network.base import Draws, Network
from tfbptt.network.heads import Gaussian
from tfbptt.network.stacked import StackNetwork
from tfbptt.optim.lbfgs import Problem

_MOST_WHITENED = 512  # values that a step reads
_LEAST_VARIANCE = 0.01  # a direction that varies less is magnified as if it varied that much
_UNCORRELATED = 0.02


@torch.no_grad()
def problem_of(network: Network, batch: Batch, draws: Draws | None) -> Problem:
    """With `draws`, errors that last for several steps count for less.

    A free run's errors last far longer than a forced pass's. Counted one by one, they would
    outweigh the prior, and the longer unroll lengths would fit the noise.
    """
    (x, y, mask), head = batch, network.head
    of_numbers = isinstance(head, Gaussian) and bool(head.loss_name)
    independent: float = max(int(mask.sum()), 1) * (head.outputs if of_numbers else 1)
    if of_numbers and draws:
        o, _ = network.forced(x, y, network.first_carry(len(x), draws), draws)
        # Only the root: a poor fit's own errors last long too, and the prior would keep it poor.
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
    """[R, R], for the weights that multiply what a step reads. A user's network does not say."""
    if not isinstance(network, StackNetwork) or network.reads > _MOST_WHITENED:
        return {}
    u, stack = network.reads_of(batch.x, batch.y)[batch.mask].double(), network.stack
    sizes, axes = np.linalg.eigh((u.T @ u / max(len(u), 1)).cpu().numpy())
    matrix = axes / np.sqrt(sizes.clip(0) + _LEAST_VARIANCE) @ axes.T
    return {each: matrix for each in (stack.layers[0].U, stack.S) if each is not None}
