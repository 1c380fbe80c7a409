"""A batch's loss and its gradient from one call of a kernel, with no autograd.

Shapes: B batch, T steps, I inputs, O outputs, H width, G gates.
"""

import torch
from torch import Tensor

from tfbptt.cells import Stack
from tfbptt.engines.base import KnownGradient, WholeBatch
from tfbptt.engines.fused import passes, plan
from tfbptt.engines.fused.operands import KINDS, RULES, checked, constant, parameters_of

LOSSES = {
    "squared_error": plan.GAUSSIAN,
    "cross_entropy": plan.CATEGORICAL,
    "binary_cross_entropy": plan.BERNOULLI,
}


def fused_loss(stack: Stack, batch: WholeBatch) -> Tensor:
    layers, dtype, closed = stack.layers, stack.V.dtype, batch.weight is not None
    (series, steps, columns), told = batch.x.shape, batch.truth.shape[2]
    outputs, depth = len(stack.V), len(layers)
    inputs = columns * (1 + batch.x_lags) + (0 if closed else told * batch.truth_lags)
    fed = batch.truth_lags if closed else 0
    restores = closed and told > outputs
    slots = parameters_of(stack, layers, inputs + fed * outputs, dtype)
    parameters = [each for each in slots if each is not None]
    # The kernel fills them. Each call has its own, so an earlier loss can still be differentiated.
    gradients = [None if each is None else torch.empty_like(each) for each in slots]
    thinned = () if batch.keep_W is None else list(enumerate(batch.keep_W))
    for level, keep in thinned:
        slots[_place_of_W(level)] = layers[level].get_parameter("W").detach() * keep
    # Where no step needs another, each is a row of its own.
    rows, run = (series, steps) if closed or stack.kind.states else (series * steps, 1)
    of = plan.Problem(
        KINDS[stack.kind],
        dtype.itemsize,
        rows,
        run,
        inputs,
        fed,
        stack.width,
        depth,
        outputs,
        RULES[batch.rule] if closed else plan.OPEN,
        skip=slots[2] is not None,
        dropout=batch.keep is not None,
        taped=False,
        x_grad=False,
        past_grad=False,
        threads=torch.get_num_threads(),
        detached=batch.detached,
        restores=restores,
        head=LOSSES[batch.loss],
        window=min(batch.window, run),
        length=steps,
        x_lags=batch.x_lags,
        told=told,
        told_lags=batch.truth_lags - fed,
    )
    x = checked("x", batch.x, dtype, series, steps, columns)
    truth = checked(
        "y",
        batch.truth,
        dtype,
        series,
        steps,
        outputs * (fed if restores else 1) if closed else told,
    )
    loss, o = x.new_empty(()), x.new_empty(series * steps * outputs)
    past = x.new_empty(series * fed * outputs) if closed else None
    fixed = (
        constant("keep", batch.keep, dtype, series, steps, depth, stack.width),
        constant("the weight", batch.weight, dtype, series, steps),
        constant("the noise", batch.noise, dtype, series, steps, outputs),
        truth,
        truth,
        checked("y", batch.target, dtype, series, steps, outputs),
        checked("the mask", batch.share, dtype, series, steps),
    )
    data = (None, x, None, None, o, None, past, *fixed, loss)
    passes.launch(of, "learn", data, slots, gradients)
    for level, keep in thinned:
        gradients[_place_of_W(level)] *= keep
    return KnownGradient.apply(loss, [each for each in gradients if each is not None], *parameters)


def _place_of_W(level: int) -> int:
    """In the list that `parameters_of` gives."""
    return 3 + 4 * level + 2
