"""One step of a closed loop's feedback, and its derivative, for the rows of a tile."""

import math

from tfbptt.engines.fused.kernels.functions import exp, flush, sigmoid
from tfbptt.engines.fused.kernels.linking import inlined, kernel
from tfbptt.engines.fused.kernels.simd import copy, given, lanes, load, store, total
from tfbptt.engines.fused.layout import ARGMAX, SIGMOID, SOFTMAX, THRESHOLD, Call, Pointer, Tile


@inlined
def _argmax(o: Pointer, count: int) -> int:
    """As in torch: the first of the largest, and NaN is larger than any number."""
    best, largest = 0, o[0]
    for j in range(count):
        if o[j] != o[j]:
            return j
        if o[j] > largest:
            best, largest = j, o[j]
    return best


@inlined
def _softmax(o: Pointer, count: int, padded: int) -> None:
    largest = o[_argmax(o, count)]
    for j in range(count, padded):
        o[j] = -math.inf
    store(o, exp(load(o) - largest))
    sums = load(o)
    for j in range(lanes(o), padded, lanes(o)):
        store(o + j, exp(load(o + j) - largest))
        sums = sums + load(o + j)
    whole = total(sums)
    for j in range(0, padded, lanes(o)):
        store(o + j, flush(load(o + j) / whole))


@kernel
def feed(call: Call, records: Pointer, outputs: Pointer, tile: Tile, t: int) -> None:
    """Turns each row of `outputs` into what is fed back, and pushes that onto `next_past`."""
    plan, spec = call.plan, call.plan.spec
    count, padded = spec.outputs, plan.padded_outputs
    for row in range(tile.rows):
        o, record = outputs + row * padded, records + row * plan.pitch
        at = tile.at + row * tile.gap + t
        if given(call.noise):
            for j in range(count):
                o[j] += call.noise[at * count + j]
        # A hard rule's gradient is that of the probabilities, so those are kept for it too.
        soft = record + plan.soft
        if spec.rule == SOFTMAX or (spec.rule == ARGMAX and plan.chained):
            copy(soft, o, padded)
            _softmax(soft, count, padded)
        elif spec.rule == SIGMOID or (spec.rule == THRESHOLD and plan.chained):
            for j in range(0, padded, lanes(o)):
                store(soft + j, flush(sigmoid(load(o + j))))
        if spec.rule == SOFTMAX or spec.rule == SIGMOID:
            copy(o, soft, padded)
        elif spec.rule == ARGMAX:
            best = _argmax(o, count)
            for j in range(count):
                o[j] = j == best
        elif spec.rule == THRESHOLD:
            for j in range(count):
                o[j] = o[j] > 0
        past = call.next_past + (tile.first + row) * spec.lags * count
        copy(past, o, count)
        copy(past + count, record + spec.inputs, (spec.lags - 1) * count)
        if given(call.weight):
            weight, size = call.weight[at], spec.lags * count if spec.restores else count
            for j in range(size):
                past[j] = weight * call.truth[at * size + j] + (1 - weight) * past[j]


@kernel
def feed_backward(
    call: Call, records: Pointer, grads: Pointer, dpast: Pointer, tile: Tile, t: int
) -> None:
    """Adds to ∇o(t) what reaches it through the newest entry of `past`."""
    plan, spec = call.plan, call.plan.spec
    count = spec.outputs
    if spec.detached:
        return
    for row in range(tile.rows):
        do, soft = grads + (row * plan.grad_pitch + plan.do), records + row * plan.pitch + plan.soft
        dfed = dpast + row * spec.lags * count
        own = 1 - call.weight[tile.at + row * tile.gap + t] if given(call.weight) else 1.0
        if spec.rule == SOFTMAX or spec.rule == ARGMAX:
            mean = 0.0
            for j in range(count):
                mean += dfed[j] * soft[j]
            for j in range(count):
                do[j] += own * soft[j] * (dfed[j] - mean)
        elif spec.rule == SIGMOID or spec.rule == THRESHOLD:
            for j in range(count):
                do[j] += own * soft[j] * (1 - soft[j]) * dfed[j]
        else:
            for j in range(count):
                do[j] += own * dfed[j]
    if spec.skip:  # through S, a gradient decays without passing any gate's flush
        for row in range(tile.rows):
            do = grads + (row * plan.grad_pitch + plan.do)
            for j in range(0, count, lanes(do)):
                store(do + j, flush(load(do + j)))


@kernel
def shift_backward(call: Call, grads: Pointer, dpast: Pointer, tile: Tile, t: int) -> None:
    """Takes the gradient at `past` back one step: each entry was read, and was one lag newer."""
    plan, spec = call.plan, call.plan.spec
    size = spec.lags * spec.outputs
    for row in range(tile.rows):
        du = grads + (row * plan.grad_pitch + plan.du + spec.inputs - plan.first_read)
        each = dpast + row * size
        if not (spec.restores and call.weight[tile.at + row * tile.gap + t]):
            for j in range(size - spec.outputs):
                du[j] += each[j + spec.outputs]
        copy(each, du, size)
