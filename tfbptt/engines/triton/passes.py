"""Launches the kernels, and does the large products around them, as one node of autograd's graph.

Nothing here waits for the device. The kernels trust every size: the caller has checked them.
Shapes: B batch, T steps, I inputs, H width, G gates.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tfbptt.engines.operands import refuse_second_derivative
from tfbptt.engines.triton import backward as backward_kernel
from tfbptt.engines.triton import forward as forward_kernel
from tfbptt.engines.triton.layout import KernelPlan

# V, c and S, then U, b, W and b_n for each layer; None for each that is absent.
Parameters = Sequence[Any]


def address(tensor: Any, absent: Tensor) -> Any:
    """Triton would compile another kernel for None, or for an address that 16 does not divide."""
    if isinstance(tensor, list):
        return tuple(address(each, absent) for each in tensor)
    if tensor is None or not tensor.numel():
        return absent
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _launch(
    kernel: Any, plan: KernelPlan, batch: int, tape: Tensor, tensors: Iterable[Any], *numbers: int
) -> None:
    addresses = [address(each, tape) for each in tensors]
    # With one stage, no load is moved ahead across a barrier. Without `maxnreg`, the compiler may
    # spill registers to fit more programs at once, where what counts is the time of each.
    options = {"num_warps": plan.warps, "num_stages": 1, "maxnreg": 255}
    with torch.cuda.device_of(tape):
        kernel[(batch,)](plan, tape, *addresses, *numbers, **options)


def _given(*tensors: Tensor | None) -> list[int]:
    return [int(each is not None) for each in tensors]


def _restores(plan: KernelPlan, truth: Tensor | None) -> int:
    return int(truth is not None and truth.shape[2] > plan.outputs)


def forward(
    plan: KernelPlan,
    taped: bool,
    fixed: Sequence[Tensor | None],
    x: Tensor,
    state: Tensor,
    past: Tensor,
    *parameters: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The tape, o, the next state and the next past. `fixed` is keep, noise, truth and weight."""
    batch, steps, inputs = x.shape
    V, c, S = parameters[:3]
    U, b, W, b_n = (list(parameters[at::4]) for at in range(3, 7))
    b[0], U[0] = linear(x, U[0][:, :inputs], b[0]), U[0][:, inputs:]
    if plan.skip:
        c, S = linear(x, S[:, :inputs], c), S[:, inputs:].T
    U, W = ([None if each is None else each.T for each in matrices] for matrices in (U, W))
    tape = x.new_empty(batch * (steps + 1 if taped else 2), plan.pitch)
    o = x.new_empty(batch, steps, plan.outputs)
    results = o, x.new_empty(state.shape), x.new_empty(past.shape)
    tensors = (*results, state, past, U, W, b, b_n, V.T, S, c, *fixed)
    flags = int(taped), *_given(*fixed[:3]), _restores(plan, fixed[2])
    _launch(forward_kernel.forward, plan, batch, tape, tensors, steps, *flags)
    return tape, *results


def _gradients(
    plan: KernelPlan, x: Tensor, tape: Tensor, dtape: Tensor, parameters: Parameters, x_grad: bool
) -> tuple[Tensor | None, list[Tensor | None]]:
    """Those of x [B, T, I] and of the parameters, from the records of all steps: [B*T, pitch]."""
    width, drive, inputs = plan.width, plan.gates * plan.width, x.shape[2]
    sums = dtape.sum(0)  # every bias's gradient at once
    do = dtape.narrow(1, plan.rule_at, plan.outputs)
    u = torch.cat([x.flatten(0, 1), tape[:, : plan.past]], 1)
    dS = do.T @ u if plan.skip else None
    layers: list[Tensor | None] = []
    for level in range(plan.depth):
        at = plan.layers_at + level * plan.layer_pitch
        dgates, dW, db_n = dtape.narrow(1, at, drive).T, None, None
        if plan.has_W:
            h = tape.narrow(1, plan.state_at + level * plan.states * width, width)
            if plan.cell == "GRU":  # W's last part lies under the reset gate, as b_n does
                dpast_n, db_n = (
                    dtape.narrow(1, at + drive, width),
                    sums.narrow(0, at + drive, width),
                )
                dW = torch.cat([dgates[: 2 * width] @ h, dpast_n.T @ h])
            else:
                dW = dgates @ h
        layers += dgates @ u, sums.narrow(0, at, drive), dW, db_n
        u = tape.narrow(1, at + plan.output_at, width)
    dx = None
    if x_grad:
        dx = dtape.narrow(1, plan.layers_at, drive) @ parameters[3][:, :inputs]
        dx = (dx + do @ parameters[2][:, :inputs] if plan.skip else dx).view(x.shape)
    return dx, [do.T @ u, sums.narrow(0, plan.rule_at, plan.outputs), dS, *layers]


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, plan: KernelPlan, detached: bool, fixed: Sequence[Tensor | None], *given: Any
    ) -> Any:
        tape, *results = forward(plan, True, fixed, *given)
        ctx.plan, ctx.detached, ctx.shapes = plan, detached, [each.shape for each in given[1:3]]
        ctx.restores = _restores(plan, fixed[2])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(tape, fixed[0], fixed[3], given[0], *given[3:])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> Any:
        refuse_second_derivative("triton")
        plan, (tape, keep, weight, x, *parameters) = ctx.plan, ctx.saved_tensors
        batch, steps, inputs = x.shape
        V, S, U, W = parameters[0], parameters[2], parameters[3::4], parameters[5::4]
        U[0], S = U[0][:, inputs:], S[:, inputs:] if plan.skip else None
        dtape, d_inputs = torch.empty_like(tape), [tape.new_empty(each) for each in ctx.shapes]
        tensors = (dtape, *d_results, *d_inputs, U, W, V, S, keep, weight)
        flags = int(ctx.detached), ctx.restores, *_given(keep, weight, *d_results)
        _launch(backward_kernel.backward, plan, batch, tape, tensors, steps, *flags)
        records = tape[: batch * steps], dtape[: batch * steps]
        # A truncated pass goes backwards while autocast is still on.
        with torch.autocast(x.device.type, enabled=False):
            dx, grads = _gradients(plan, x, *records, parameters, ctx.needs_input_grad[3])
        return None, None, None, dx, *d_inputs, *grads
