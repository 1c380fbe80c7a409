"""Compiled CPU kernels: a whole pass, readout and feedback included, is one call each way."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tfbptt.cells import Layer, Stack
from tfbptt.core.errors import UserError
from tfbptt.engines.base import Engine, KnownGradient, Request, WholeBatch
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.fused import layout, passes
from tfbptt.engines.operands import Operands

_CPU = torch.device("cpu")
_W_OF_EACH_LAYER = slice(5, None, 4)  # in the list of `Operands.parameters`


def _refusal(kind: type[Layer], device: str, dtype: torch.dtype) -> str | None:
    if kind not in layout.KINDS:
        return f"has no kernel for the cell {kind.__name__}"
    if device != "cpu":
        return f"runs on the CPU, not on {device}"
    if dtype not in (torch.float32, torch.float64):
        return f"computes in float32 or float64, not in {str(dtype).removeprefix('torch.')}"
    return None


def _spec(
    layers: Sequence[Layer],
    parameters: list[Any],
    x: Tensor,
    feedback: Feedback | None,
    keep: Tensor | None,
    **rest: Any,
) -> layout.Spec:
    """`rest` are the fields that differ between a pass and a whole loss."""
    first, (V, _, S), (batch, steps, _) = layers[0], parameters[:3], x.shape
    if feedback is None and not first.states:
        # No step needs another, so each is a row of its own, and even one sequence fills threads.
        batch, steps = batch * steps, 1
    return layout.Spec(
        layout.KINDS[type(first)],
        x.itemsize,
        batch,
        steps,
        first.width,
        len(layers),
        outputs=0 if V is None else V.shape[0],
        rule=layout.OPEN if feedback is None else layout.RULES[feedback.rule],
        skip=S is not None,
        dropout=keep is not None,
        threads=torch.get_num_threads(),
        detached=feedback is not None and feedback.detached,
        restores=feedback is not None and feedback.weight is not None and feedback.restores,
        **rest,
    )


def _run(
    stack: Stack | None,
    layers: Sequence[Layer],
    x: Tensor,
    state: Tensor,
    feedback: Feedback | None = None,
    keep: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """o (with no stack, h), the next state and, in a closed loop, the next past."""
    kind, (batch, steps, inputs) = type(layers[0]), x.shape
    if reason := _refusal(kind, "cpu" if x.is_cpu else x.device.type, x.dtype):
        raise UserError(f"engine=fused {reason}. Use engine=loop, or engine=auto.")
    operands = Operands(Fused.name, x.dtype, _CPU)
    first = past = None
    lags = outputs = 0
    if kind.states:
        levels = () if stack is None else (len(layers),)
        first = operands.checked("the state", state, batch, *levels, kind.states, layers[0].width)
    if feedback is not None and stack is not None:
        lags, outputs = max(1, feedback.past.shape[1]), stack.V.shape[0]
        past = operands.checked("the past outputs", feedback.past, batch, lags, outputs)
    fixed = operands.constants(layers, feedback, keep, batch, steps)
    parameters = operands.parameters(stack, layers, inputs + lags * outputs)
    given: list[Any] = [x.contiguous(), first, past, *parameters]
    taped = torch.is_grad_enabled() and any(e is not None and e.requires_grad for e in given)
    past_grad = taped and past is not None and past.requires_grad
    wanted = {"taped": taped, "x_grad": taped and x.requires_grad, "past_grad": past_grad}
    spec = _spec(layers, parameters, x, feedback, keep, inputs=inputs, lags=lags, **wanted)
    if taped:
        o, last, past = passes.Differentiable.apply(spec, fixed, *given)
    else:
        o, last, past = passes.forward(spec, None, fixed, *given)
    return o, state if last is None else last, past  # type: ignore[return-value]


class Fused(Engine):
    """Serves the built-in layers on the CPU, forced or fed back, at any depth."""

    name = "fused"
    opaque = True
    fused_losses = layout.LOSSES.keys()

    def refusal(self, request: Request) -> str | None:
        return _refusal(request.kind, request.device, request.dtype)

    def prepare(self, request: Request) -> None:
        passes.kernels(request.dtype.itemsize)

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

    def loss(self, stack: Stack, batch: WholeBatch) -> Callable[[], Tensor]:
        layers, (rows, steps, columns) = stack.layers, batch.x.shape
        operands, outputs = Operands(self.name, batch.target.dtype, _CPU), batch.target.shape[2]
        x = operands.checked("x", batch.x, rows, steps, columns)
        feedback = past = truth = None
        lags = known = 0
        if batch.weight is None:
            known = batch.truth.shape[2]
            truth = operands.checked("y", batch.truth, rows, steps, known)
        else:
            lags, drawn = batch.truth_lags, (batch.noise, batch.truth, batch.weight, batch.detached)
            past = x.new_empty((rows, lags, outputs))
            feedback = Feedback(batch.rule, past, *drawn)
        inputs = columns * (1 + batch.x_lags) + known * batch.truth_lags
        pieces = (batch.starts.step, batch.starts.start) if batch.starts else (0, 0)
        if batch.starts:
            truth = operands.checked("y", batch.truth[..., :outputs], rows, steps, outputs)
        slots = operands.parameters(stack, layers, inputs + lags * outputs)
        lagged = batch.x_lags, outputs if batch.starts else known, batch.truth_lags - lags
        head = layout.Head(layout.LOSSES[batch.loss], batch.window, steps, *lagged, *pieces)
        spec = _spec(layers, slots, x, feedback, batch.keep, inputs=inputs, lags=lags, head=head)
        if batch.starts:  # a tile may hold more pieces than the batch has sequences
            past = x.new_empty((rows * layout.plan_for(spec)[0].tile, lags, outputs))
        parameters = [each for each in slots if each is not None]
        fixed = operands.constants(layers, feedback, batch.keep, rows, steps)
        target = operands.checked("y", batch.target, rows, steps, spec.outputs)
        share = operands.checked("the mask", batch.share, rows, steps)
        o, keep_W = x.new_empty(rows * steps * outputs), batch.keep_W
        data = (None, x, None, None, o, None, past, *fixed, truth, target, share)

        def run() -> Tensor:
            # The kernel fills them. Each call has its own, so an earlier loss stays differentiable.
            grads: list[Any] = [None if each is None else torch.empty_like(each) for each in slots]
            loss, weights = x.new_empty(()), list(slots)
            if keep_W is not None:
                whole = map(Tensor.detach, slots[_W_OF_EACH_LAYER])
                weights[_W_OF_EACH_LAYER] = map(torch.mul, whole, keep_W)
            passes.launch(spec, passes.BOTH_WAYS, (*data, loss), weights, grads)
            if keep_W is not None:
                grads[_W_OF_EACH_LAYER] = map(torch.mul, grads[_W_OF_EACH_LAYER], keep_W)
            gradients = [each for each in grads if each is not None]
            return KnownGradient.apply(loss, gradients, *parameters)

        return run
