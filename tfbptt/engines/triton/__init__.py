"""GPU kernels for what cuDNN lacks: all steps of a closed loop, or of a minGRU, are one launch.

Triton is imported only when a GPU asks for them.
"""

from functools import cache
from importlib import import_module
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import linear

from tfbptt.cells import Layer, MinGRU, Stack, Stateless
from tfbptt.engines.base import Engine, Request
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.operands import Operands
from tfbptt.engines.triton import check
from tfbptt.engines.triton.layout import KEPT, MAX_UNITS, plan_for

_OLDEST = (3, 6)


def _precision(dtype: torch.dtype) -> torch.dtype:
    """Steps wait on each other and not on arithmetic, so fewer bits would gain nothing."""
    return torch.promote_types(dtype, torch.float32)


@cache
def _fault(request: Request, card: str) -> str | None:
    """Compiles and checks the kernels, once in each process: a verdict on disk could go stale."""
    try:
        version = import_module("triton").__version__
    except ImportError:
        return "needs Triton, which `pip install triton` adds on Linux"
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        return f"needs Triton 3.6 or later, as comes with torch 2.10 or later, not {version}"
    try:
        wrong = check.difference(Triton(), request)
    except Exception as error:  # no C compiler for Triton's launcher, too old a card, and the like
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[-1]
        mend = "Triton needs a C compiler and Python.h, as in the packages gcc and python3-dev"
        return f"could not run on {card} with Triton {version} ({cause}). {mend}"
    return (
        wrong and f"failed its check against engine=loop on {card} with Triton {version}: {wrong}"
    )


class Triton(Engine):
    """Serves the built-in layers on a GPU, at any depth. Where cuDNN can, `auto` takes that."""

    name = "triton"
    opaque = True
    device: ClassVar[str] = "cuda"

    def refusal(self, request: Request) -> str | None:
        if request.device != self.device:
            return f"runs on a CUDA GPU, not on {request.device}"
        if request.kind not in KEPT:
            return f"has no kernel for the cell {request.kind.__name__}"
        scanned = request.kind is MinGRU and not request.own_outputs
        if not scanned and (most := max(request.width, request.outputs)) > MAX_UNITS:
            return f"serves up to {MAX_UNITS} units in a layer and as many outputs, not {most:,}"
        card = torch.cuda.get_device_name() if torch.cuda.is_available() else request.device
        return _fault(request._replace(dtype=_precision(request.dtype)), card)  # type: ignore[arg-type]

    def unroll(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        from tfbptt.engines.triton import mingru

        assert type(layer) is MinGRU, "the other cells run as a whole stack"
        U, b = (each.to(_precision(each.dtype)) for each in (layer.U, layer.b))
        operands = Operands(self.name, U.dtype, U.device, converts=True)
        h0 = operands.checked("the state", state, len(u), 1, layer.width)
        with torch.autocast(u.device.type, enabled=False):
            h = mingru.Differentiable.apply(linear(u.to(U.dtype), U, b), h0).to(layer.U.dtype)
        return h, h[:, -1:]

    def forced(
        self, stack: Stack, u: Tensor, state: Tensor, keep: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if stack.kind in (Stateless, MinGRU):
            return super().forced(stack, u, state, keep)
        no_lags = Feedback("identity", u.new_empty(len(u), 0, len(stack.V)))
        return self.fed_back(stack, u, state, no_lags, keep)[:2]

    def fed_back(
        self, stack: Stack, x: Tensor, state: Tensor, feedback: Feedback, keep: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        from tfbptt.engines.triton import passes

        kind, layers, dtype = stack.kind, stack.layers, stack.V.dtype
        (batch, steps, inputs), (outputs, width) = x.shape, stack.V.shape
        depth, lags = len(layers), feedback.past.shape[1]
        plan = plan_for(kind, width, depth, outputs, lags, feedback.rule, stack.S is not None)
        operands = Operands(self.name, _precision(dtype), x.device, converts=True)
        given: list[Any] = [
            x.to(operands.dtype),
            operands.checked("the state", state, batch, depth, kind.states, width),
            operands.checked("the past outputs", feedback.past, batch, lags, outputs),
            *operands.parameters(stack, layers, inputs + plan.past),
        ]
        fixed = operands.constants(layers, feedback, keep, batch, steps)
        with torch.autocast(x.device.type, enabled=False):
            if torch.is_grad_enabled() and any(e is not None and e.requires_grad for e in given):
                o, state, past = passes.Differentiable.apply(plan, feedback.detached, fixed, *given)
            else:
                _, o, state, past = passes.forward(plan, False, fixed, *given)
        return o.to(dtype), state.to(dtype), past.to(dtype)
