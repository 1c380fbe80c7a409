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
from tfbptt.core.errors import UserError
from tfbptt.engines.base import Engine, Request
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.triton import check
from tfbptt.engines.triton.plan import KEPT, MAX_UNITS, plan_for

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


def _checked(name: str, tensor: Tensor | None, like: Tensor, *shape: int) -> Any:
    """In the precision of `like`. A kernel would read past the end of one that is too small."""
    if tensor is None:
        return None
    if tensor.shape != shape or tensor.device != like.device:
        raise UserError(
            f"engine=triton needs {name} as {list(shape)} on {like.device}, but it is "
            f"{list(tensor.shape)} on {tensor.device}. Give the network and its input the same "
            "device and sizes."
        )
    return tensor if tensor.dtype == like.dtype else tensor.to(like.dtype)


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
        h0 = _checked("the state", state, U, len(u), 1, layer.width)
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
        V = stack.V.to(_precision(dtype))
        (batch, steps, _), (outputs, width) = x.shape, V.shape
        depth, lags = len(layers), feedback.past.shape[1]
        plan = plan_for(kind, width, depth, outputs, lags, feedback.rule, stack.S is not None)
        parameters = [V, stack.c, stack.S]
        for layer in layers:
            parameters += (getattr(layer, name, None) for name in ("U", "b", "W", "b_n"))
        given: list[Any] = [
            _checked("x", x, V, batch, steps, layers[0].U.shape[1] - plan.past),
            _checked("the state", state, V, batch, depth, kind.states, width),
            _checked("the past outputs", feedback.past, V, batch, lags, outputs),
            *(None if each is None else each.to(V.dtype) for each in parameters),
        ]
        forced = feedback.truth is not None and feedback.weight is not None
        restores = forced and feedback.restores
        columns = outputs * (lags if restores else 1)
        fixed = (
            _checked("keep", keep, V, batch, steps, depth, width),
            _checked("the noise", feedback.noise, V, batch, steps, outputs),
            _checked("the truth", feedback.truth if forced else None, V, batch, steps, columns),
            _checked("the weight", feedback.weight if forced else None, V, batch, steps),
        )
        with torch.autocast(x.device.type, enabled=False):
            if torch.is_grad_enabled() and any(e is not None and e.requires_grad for e in given):
                o, state, past = passes.Differentiable.apply(plan, feedback.detached, fixed, *given)
            else:
                _, o, state, past = passes.forward(plan, False, fixed, *given)
        return o.to(dtype), state.to(dtype), past.to(dtype)
