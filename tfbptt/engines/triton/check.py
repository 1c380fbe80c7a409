"""Holds an engine to `loop` on the device at hand, for the very network asked for.

Tests without a GPU show neither a fault of the compiler nor one of a card; this does.
"""

import torch
from torch import Tensor

from tfbptt.cells import Stack
from tfbptt.engines.base import Engine, Request
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.loop import Loop

ROWS, STEPS = 64, 12  # many rows, since a race between warps need not show in every one
FORCED_STEPS = 70  # more than a block of the minGRU's scan
_INPUTS = 3


def _outcome(engine: Engine, request: Request) -> dict[str, Tensor]:
    """Every result and gradient, by name, on numbers that are the same at each call."""

    def normal(*shape: int) -> Tensor:
        return torch.randn(ROWS, *shape, device="cpu").to(request.device, request.dtype)

    torch.default_generator.manual_seed(0)
    steps = STEPS if request.own_outputs else FORCED_STEPS
    width, depth, outputs, lags = request.width, request.depth, request.outputs, request.lags
    reads = _INPUTS + lags * outputs * request.own_outputs
    with torch.device("cpu"):
        stack = Stack(request.kind, reads, width, outputs, depth, request.skip)
        if stack.S is not None:
            stack.S.data.normal_(std=0.3 / reads**0.5)
    stack.to(request.device, request.dtype)
    x, past = normal(steps, _INPUTS), normal(lags, outputs)
    state = normal(depth, request.kind.states, width) / 2
    leaves = {"x": x, "the state": state, "the past": past} | dict(stack.named_parameters())
    for leaf in leaves.values():
        leaf.requires_grad_()
    noise = normal(steps, outputs)
    if request.rule in ("argmax", "threshold"):  # far from any tie, which rounding could tip
        noise = (100 * noise.argsort() + 50) * normal(steps, 1).sign()
    feedback = Feedback(request.rule, past, noise, normal(steps, outputs), normal(steps).sigmoid())
    keep = 2 * normal(steps, depth, width).sigmoid()

    def run() -> tuple[Tensor, ...]:
        if request.own_outputs:
            return engine.fed_back(stack, x, state, feedback, keep)
        return engine.forced(stack, x, state, keep)

    with torch.no_grad():
        found = dict(zip(("the output", "the last state", "the last past"), run(), strict=False))
    loss = torch.stack([(each * normal(*each.shape[1:])).sum() for each in run()]).sum()
    grads = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
    return found | {
        f"the gradient of {name}": each for name, each in zip(leaves, grads, strict=True)
    }


def difference(engine: Engine, request: Request) -> str | None:
    """What the engine gets wrong, if anything. It may be called in the midst of any pass."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(request.device, enabled=False),
    ):
        found, expected = _outcome(engine, request), _outcome(Loop(), request)
    # Wide enough for a user who lets torch's own products use TF32; a fault is far larger.
    tolerance = 10 * torch.finfo(request.dtype).eps ** 0.5
    for name, value in expected.items():
        if value.numel():
            error = float((found[name] - value).abs().max() / value.abs().max().clamp(min=1e-6))
            if not error <= tolerance:
                return f"{name} is off by {error:.2g} of its size"
    return None
