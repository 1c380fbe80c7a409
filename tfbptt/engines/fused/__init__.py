"""Compiled CPU kernels: a whole pass, readout and feedback included, is one call each way."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tfbptt.cells import Layer, Stack
from tfbptt.core.errors import UserError
from tfbptt.engines.base import Engine, Request, WholeBatch
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.fused import passes, plan
from tfbptt.engines.fused.loss import LOSSES, fused_loss
from tfbptt.engines.fused.operands import KINDS, RULES, checked, constant, parameters_of, refusal


def _run(
    stack: Stack | None,
    layers: Sequence[Layer],
    x: Tensor,
    state: Tensor,
    feedback: Feedback | None = None,
    keep: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """o (with no stack, h), the next state and, in a closed loop, the next past."""
    kind, width, depth, dtype = type(layers[0]), layers[0].width, len(layers), x.dtype
    if reason := refusal(kind, "cpu" if x.is_cpu else x.device.type, dtype):
        raise UserError(f"engine=fused {reason}. Use engine=loop, or engine=auto.")
    batch, steps, inputs = x.shape
    outputs = 0 if stack is None else stack.V.shape[0]
    levels = () if stack is None else (depth,)
    first = None
    if kind.states:
        first = checked("the state", state, dtype, batch, *levels, kind.states, width)
    keep = constant("keep", keep, dtype, batch, steps, depth, width)
    past = weight = noise = truth = None
    lags, rule = 0, plan.OPEN
    if feedback is not None:
        lags, rule = max(1, feedback.past.shape[1]), RULES[feedback.rule]
        past = checked("the past outputs", feedback.past, dtype, batch, lags, outputs)
        noise = constant("the noise", feedback.noise, dtype, batch, steps, outputs)
        if feedback.truth is not None and feedback.weight is not None:
            columns = outputs * (lags if feedback.restores else 1)
            truth = constant("the truth", feedback.truth, dtype, batch, steps, columns)
            weight = constant("the weight", feedback.weight, dtype, batch, steps)
    elif not kind.states:
        # No step needs another, so each is a row of its own, and even one sequence fills threads.
        batch, steps = batch * steps, 1
    tensors = (first, past, *parameters_of(stack, layers, inputs + lags * outputs, dtype))
    taped = torch.is_grad_enabled() and (
        x.requires_grad or any(each is not None and each.requires_grad for each in tensors)
    )
    of = plan.Problem(
        KINDS[kind],
        dtype.itemsize,
        batch,
        steps,
        inputs,
        lags,
        width,
        depth,
        outputs,
        rule,
        skip=tensors[4] is not None,
        dropout=keep is not None,
        taped=taped,
        x_grad=taped and x.requires_grad,
        past_grad=taped and past is not None and past.requires_grad,
        threads=torch.get_num_threads(),
        detached=feedback is not None and feedback.detached,
        restores=weight is not None and feedback is not None and feedback.restores,
    )
    fixed = (keep, weight, noise, truth)
    if taped:
        o, last, past = passes.Differentiable.apply(of, fixed, x.contiguous(), *tensors)
    else:
        o, last, past = passes.forward(of, None, fixed, x.contiguous(), *tensors)
    return o, state if last is None else last, past  # type: ignore[return-value]


class Fused(Engine):
    """Serves the built-in layers on the CPU, forced or fed back, at any depth."""

    name = "fused"
    opaque = True
    fused_losses = LOSSES.keys()

    def refusal(self, request: Request) -> str | None:
        return refusal(request.kind, request.device, request.dtype)

    def prepare(self, request: Request) -> None:
        passes.kernels(request.dtype.itemsize)

    def loss(self, stack: Stack, batch: WholeBatch) -> Tensor:
        return fused_loss(stack, batch)

    def unroll(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return _run(None, [layer], u, state)[:2]

    def forced(
        self, stack: Stack, u: Tensor, state: Tensor, keep: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return _run(stack, stack.layers, u, state, None, keep)[:2]

    def fed_back(
        self, stack: Stack, x: Tensor, state: Tensor, feedback: Feedback, keep: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        return _run(stack, stack.layers, x, state, feedback, keep)
