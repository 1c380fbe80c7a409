"""A batch's loss and its gradient in one call: each tile goes forward and straight back."""

import math

from tfbptt.engines.fused.kernels.backward import backward_steps
from tfbptt.engines.fused.kernels.forward import forward_steps
from tfbptt.engines.fused.kernels.linking import inlined, kernel
from tfbptt.engines.fused.kernels.simd import clear, copy
from tfbptt.engines.fused.layout import CATEGORICAL, GAUSSIAN, OPEN, Call, Pointer, Tile

# Each head turns one step's o into its share of ∇o = ŷ - y, and gives the step's loss.


@inlined
def _gaussian(o: Pointer, y: Pointer, count: int, share: float) -> float:
    loss = 0.0
    for j in range(count):
        error = o[j] - y[j]
        loss += error * error / 2
        o[j] = share * error
    return loss


@inlined
def _categorical(o: Pointer, y: Pointer, count: int, share: float) -> float:
    largest, loss, whole = o[0], 0.0, 0.0
    for j in range(count):
        largest = max(largest, o[j])
    for j in range(count):
        loss += y[j] * (largest - o[j])
        o[j] = math.exp(o[j] - largest)
        whole += o[j]
    inverse = 1 / whole
    for j in range(count):
        o[j] = share * (o[j] * inverse - y[j])
    return loss + math.log(whole)


@inlined
def _bernoulli(o: Pointer, y: Pointer, count: int, share: float) -> float:
    loss, product = 0.0, 1.0  # one logarithm of a product, for many of its factors
    for j in range(count):
        small = math.exp(-abs(o[j]))
        loss += max(o[j], 0.0) - o[j] * y[j]
        product *= 1.0 + small
        if product > 1e300:
            loss, product = loss + math.log(product), 1.0
        o[j] = share * ((1.0 if o[j] >= 0 else small) / (1.0 + small) - y[j])
    return loss + math.log(product)


@kernel
def _head(call: Call, total: Pointer, tile: Tile, start: int, steps: int) -> None:
    """For a tile's steps. It adds their share of the loss to `total`."""
    spec, count, loss = call.plan.spec, call.plan.spec.outputs, 0.0
    for row in range(tile.rows):
        at = tile.at + row * tile.gap + start
        for step in range(at, at + steps):
            o, y, share = call.o + step * count, call.target + step * count, call.share[step]
            if share == 0:
                clear(o, count)
            elif spec.head.loss == GAUSSIAN:
                loss += share * _gaussian(o, y, count, share)
            elif spec.head.loss == CATEGORICAL:
                loss += share * _categorical(o, y, count, share)
            else:
                loss += share * _bernoulli(o, y, count, share)
    total[0] += loss


@kernel
def there_and_back(
    call: Call, forth: Pointer, back: Pointer, tile: Tile, start: int, size: int
) -> None:
    """Over `size` steps, from the state at the ring's start and from `next_past`. It leaves the
    gradient at that state in each level's `carry`."""
    plan, spec = call.plan, call.plan.spec
    stride = tile.rows * plan.pitch
    tape = forth + (plan.ring + plan.lead * stride)
    at_once = plan.chunk if spec.rule == OPEN else 1
    for t in range(0, size, at_once):
        forward_steps(call, forth, tape + t * stride, tile, start + t, min(at_once, size - t))
    _head(call, back + (plan.sums + plan.loss), tile, start, size)
    clear(back + plan.dpast, tile.rows * spec.lags * spec.outputs)
    for d in range(spec.depth):
        clear(back + plan.levels[d].carry, plan.lead * tile.rows * 2 * plan.padded)
    backward_steps(call, back, tape, tile, start, size, True)


@kernel
def loss_tile(call: Call, forth: Pointer, back: Pointer, tile: Tile) -> None:
    """The state crosses from one window to the next, and no gradient does."""
    plan, spec = call.plan, call.plan.spec
    lead, stride, fed = forth + plan.ring, tile.rows * plan.pitch, spec.lags * spec.outputs
    clear(lead, plan.lead * stride)
    clear(call.next_past + tile.first * fed, tile.rows * fed)
    for start in range(0, spec.steps, spec.head.window):
        size = min(spec.head.window, spec.steps - start)
        there_and_back(call, forth, back, tile, start, size)
        copy(lead, lead + size * stride, plan.lead * stride)
