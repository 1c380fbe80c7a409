"""Hands tensors to the kernels, as one node of the autograd graph.

The kernels trust every address and size: the caller has checked the tensors against the spec.
"""

import threading
from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfbptt.engines.fused import threads
from tfbptt.engines.fused.layout import LINE_BYTES, Call, Spec, plan_for
from tfbptt.engines.operands import refuse_second_derivative

Tensors = Sequence[Tensor | None]
Ways = tuple[int, int]  # a Call's `forwards` and `backwards`
FORWARDS, BACKWARDS, BOTH_WAYS = (1, 0), (0, 1), (1, 1)
_HUGE_BYTES = 2**22
_KEPT_BYTES = 2**26  # a larger workspace is given back when a small job follows
_DATA = Call._fields.index("V") - Call._fields.index("tape")
_scratch = threading.local()
_loading = threading.Lock()


@cache
def kernels(itemsize: int) -> Any:
    from tfbptt.engines.fused.cache import load

    with _loading:
        return load(f"float{8 * itemsize}")


def _workspace(size: int) -> int:
    """The address of `size` bytes. They are reused, as fresh pages cost more than a small job."""
    held = getattr(_scratch, "size", -1)
    if not size <= held <= max(16 * size, _KEPT_BYTES):
        _scratch.memory = np.empty(size + LINE_BYTES, np.uint8)
        _scratch.address = -(-_scratch.memory.ctypes.data // LINE_BYTES) * LINE_BYTES
        _scratch.size = size
    return _scratch.address


def _new_tape(size: int, like: Tensor) -> Tensor:
    """numpy asks for huge pages, and torch does not: on fresh memory that saves most faults."""
    if size * like.itemsize < _HUGE_BYTES:
        return like.new_empty(size)
    memory = np.empty(size * like.itemsize + LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % LINE_BYTES
    return torch.from_numpy(memory[start : start + size * like.itemsize]).view(like.dtype)


def launch(spec: Spec, ways: Ways, data: Tensors, parameters: Tensors, grads: Tensors) -> None:
    """Fills a Call. `data` runs from its `tape` to its `loss`, and may stop short.

    `parameters` and `grads` hold V, c and S, then U, b, W and b_n for each layer.
    """
    plan, words = plan_for(spec)
    size = plan.forward_size * ways[0] + plan.backward_size * ways[1]
    tensors = [*data, *[None] * (_DATA - len(data)), *parameters[:3], *grads[:3]]
    for at in range(3, len(parameters), 4):
        tensors += parameters[at : at + 4]
        tensors += grads[at : at + 4]
    addresses = [0 if each is None else each.data_ptr() for each in tensors]
    workspace = _workspace(plan.shards * spec.itemsize * size)
    call = array("q", [0, 0, *ways, words.buffer_info()[0], workspace, *addresses])
    threads.run(kernels(spec.itemsize), call.buffer_info()[0], plan.shards)


def _like(tensor: Tensor | None, wanted: bool = True) -> Tensor | None:
    return torch.empty_like(tensor) if wanted and tensor is not None else None


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def forward(
    spec: Spec, tape: Tensor | None, fixed: Tensors, x: Tensor, *rest: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """o, the next state and the next past.

    `fixed` is keep, noise, truth and weight; `rest` is the state, the past and the parameters.
    """
    state, past, *parameters = rest
    o = x.new_empty((*x.shape[:2], spec.outputs or spec.width))
    results = o, _like(state), _like(past)
    data = (tape, x, state, past, *results, *fixed)
    launch(spec, FORWARDS, data, parameters, [None] * len(parameters))
    return results


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: Spec, fixed: Tensors, x: Tensor, *rest: Tensor | None) -> Any:
        tape = _new_tape(plan_for(spec)[0].tape_size, x)
        ctx.spec = spec
        ctx.shapes = [None if each is None else each.shape for each in (x, *rest[:2])]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(tape, fixed[0], fixed[3], *rest[2:])
        return forward(spec, tape, fixed, x, *rest)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> Any:
        refuse_second_derivative("fused")
        tape, keep, weight, *parameters = map(_dense, ctx.saved_tensors)
        assert tape is not None
        wanted = ctx.needs_input_grad[2:]
        d_inputs = [
            tape.new_empty(shape) if want else None
            for shape, want in zip(ctx.shapes, wanted, strict=False)
        ]
        grads = list(map(_like, parameters, wanted[3:]))
        data = (tape, *d_inputs, *map(_dense, d_results), keep, None, None, weight)
        launch(ctx.spec, BACKWARDS, data, parameters, grads)
        return None, None, *d_inputs, *grads
