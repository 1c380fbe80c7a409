"""Checks a user's network before it trains: a step sees no later step, and no other sequence.

Under teacher forcing, step t + 1 reads the target of step t. A network that can look ahead copies
it, and then looks perfect. Shapes: B batch, T steps, R values that a step reads, O outputs.
"""

import copy

import torch
from torch import Tensor, nn

from tfbptt.core.batch import leaves_of
from tfbptt.core.errors import UserError
from tfbptt.core.machine import true_float32
from tfbptt.network.base import Draws
from tfbptt.network.own import OwnNetwork

_ROWS, _STEPS = 2, 24
_NEAR_ZERO = 1e-3
# As shares of the outputs' size. Calls of other shapes may round differently, so they get more.
_LEAK, _DISAGREEMENT = 1e-5, 2e-3


@torch.no_grad()
@true_float32()
def check_causal(network: OwnNetwork) -> None:
    """Tests a copy. Layers that start at zero get random weights, or they would hide a leak."""
    random, probe = torch.Generator().manual_seed(0), copy.deepcopy(network)
    for each in probe.module.parameters():
        if each.numel() and each.abs().max() < _NEAR_ZERO:
            size = 0.5 / max(each[0].numel() if each.ndim else 1, 4) ** 0.5
            each += size * torch.rand(each.shape, generator=random).to(each)
    u, other = torch.randn(2, _ROWS, _STEPS, probe.reads, generator=random).to(probe.like)
    with torch.autocast(u.device.type, enabled=False):
        with probe.evaluating():
            _check_state(probe, u)
        probe.module.train()
        for each in probe.module.modules():
            # Batch norm mixes the rows in training by design. It never does so in a score.
            if isinstance(each, nn.modules.batchnorm._BatchNorm):
                each.eval()
        for draws in (Draws(), Draws(seed=0)):  # as it is scored, and as it trains
            _check_sight(probe, u, other, draws)
        with probe.evaluating():
            _check_steps_agree(probe, u)


def _gap(first: Tensor, second: Tensor) -> Tensor:
    """[B, T]: how far the outputs [B, T, O] differ, as a share of their size."""
    return (first - second).abs().amax(-1) / first.abs().max().clamp(min=1e-30)


def _check_state(probe: OwnNetwork, u: Tensor) -> None:
    o, state = probe.call(u, None)
    if odd := [
        each for each in leaves_of(state) if not isinstance(each, Tensor | int | float | None)
    ]:
        raise UserError(
            f"{probe.title}'s state holds a {type(odd[0]).__name__}. Give tensors and numbers, in "
            "tuples, lists or dicts."
        )
    if not _gap(o, probe.call(u, None)[0]).max() <= _LEAK:
        raise UserError(
            f"{probe.title} gives other outputs, or NaN, when the same call is repeated in eval "
            "mode. Keep what it remembers in its state, and draw random numbers only in training."
        )


def _check_sight(probe: OwnNetwork, u: Tensor, other: Tensor, draws: Draws) -> None:
    buffers = {name: each.clone() for name, each in probe.named_buffers()}

    def outputs(read: Tensor) -> Tensor:
        for name, each in buffers.items():  # a training call may move them, as spectral norm does
            if probe.get_buffer(name).shape == each.shape:
                probe.get_buffer(name).copy_(each)
        with probe.running(draws):
            return probe.call(read, None)[0]

    o = outputs(u)
    for step in range(1, u.shape[1]):
        changed = u.clone()
        changed[0, step] = other[0, step]
        moved = _gap(o, outputs(changed)) > _LEAK
        if moved[1:].any():
            raise UserError(
                f"{probe.title} mixes the rows of a batch: one sequence's output changed with what "
                f"another reads at step {step + 1}. The batch is the first axis of u, so give "
                "torch's RNNs and attention batch_first=True, and a norm its running statistics."
            )
        if moved[0, :step].any():
            raise UserError(
                f"{probe.title} sees the future: its output at step "
                f"{int(moved[0, :step].nonzero()[-1]) + 1} changed with what it reads at step "
                f"{step + 1}. Under teacher forcing it would copy its target. Make it causal, by "
                "a mask on attention, padding on the left, or one direction for an RNN."
            )


def _check_steps_agree(probe: OwnNetwork, u: Tensor) -> None:
    """One long call must agree with short ones, such as a closed loop and a warm-up make."""
    whole = probe.call(u, None)[0]
    for size in (1, 5):
        state, parts = None, []
        for part in u.split(size, 1):
            o, state = probe.call(part, state)
            parts.append(o)
        if not (gap := _gap(whole, torch.cat(parts, 1)).amax(0)).max() <= _DISAGREEMENT:
            step = int((~(gap <= _DISAGREEMENT)).nonzero()[0])
            raise UserError(
                f"{probe.title} gives other outputs in one call over {u.shape[1]} steps than in "
                f"calls of {size}: at step {step + 1} they differ by {gap[step]:.2g} of their "
                "size. Its state must hold all that later steps need, such as the position."
            )
