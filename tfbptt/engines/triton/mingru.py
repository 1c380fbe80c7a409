"""The minGRU's forced pass: a program scans a few units of one sequence, block by block.

No program reads what another writes, or what it has written itself, so there is no barrier.
Shapes: B batch, T steps, H width. The drive is [B, T, 2H]: the gate's, then the candidate's.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tfbptt.engines.operands import refuse_second_derivative
from tfbptt.engines.triton import passes
from tfbptt.engines.triton.vectors import sigmoid

BLOCK, UNITS = 64, 16  # steps by units, which make 8 values for each thread of 4 warps


@triton.jit
def _compose(a1: tl.tensor, b1: tl.tensor, a2: tl.tensor, b2: tl.tensor) -> tuple[Any, Any]:
    return a2 * a1, a2 * b1 + b2


@triton.jit
def _scan(a: tl.tensor, b: tl.tensor, carry: tl.tensor, BLOCK: tl.constexpr) -> tuple[Any, Any]:
    """s(t) = a(t) s(t-1) + b(t) down a block, from s = carry; and its last s."""
    a, b = tl.associative_scan((a, b), 0, _compose)
    s = a * carry + b
    return s, tl.sum(tl.where(tl.arange(0, BLOCK)[:, None] == BLOCK - 1, s, 0), 0)[None, :]


@triton.jit(do_not_specialize=["steps"])
def forward(
    drive: tl.tensor,
    h0: tl.tensor,  # [B, H]
    h: tl.tensor,  # [B, T, H]
    steps: tl.tensor,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    row, done = tl.program_id(0).to(tl.int64), steps * 0
    n = tl.program_id(1) * UNITS + tl.arange(0, UNITS)[None, :]
    carry = tl.load(h0 + row * H + n, n < H, 0)
    while done < steps:
        t = done + tl.arange(0, BLOCK)[:, None]
        at, valid = (row * steps + t) * H, (t < steps) & (n < H)
        z = sigmoid(tl.load(drive + 2 * at + n, valid, 0))
        h_t, carry = _scan(1 - z, z * tl.load(drive + 2 * at + H + n, valid, 0), carry, BLOCK)
        tl.store(h + at + n, h_t, valid)
        done += BLOCK


@triton.jit(do_not_specialize=["steps"])
def backward(
    drive: tl.tensor,
    h: tl.tensor,
    from_above: tl.tensor,  # [B, T, H]
    ddrive: tl.tensor,
    dh0: tl.tensor,
    steps: tl.tensor,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """∇h(t) = (1 - z(t+1)) ∇h(t+1) + from_above(t), from the last step down."""
    row, left = tl.program_id(0).to(tl.int64), steps
    n = tl.program_id(1) * UNITS + tl.arange(0, UNITS)[None, :]
    carry = tl.full((1, UNITS), 0, h.dtype.element_ty)
    while left > 0:
        t = left - 1 - tl.arange(0, BLOCK)[:, None]
        at, valid = (row * steps + t) * H, (t >= 0) & (n < H)
        z = sigmoid(tl.load(drive + 2 * at + n, valid, 0))
        next_z = sigmoid(tl.load(drive + 2 * (at + H) + n, valid & (t + 1 < steps), 0))
        # c(t) - h(t) is (1 - z) (c(t) - h(t-1)), and needs no earlier step.
        gap = tl.load(drive + 2 * at + H + n, valid, 0) - tl.load(h + at + n, valid, 0)
        dh, carry = _scan(1 - next_z, tl.load(from_above + at + n, valid, 0), carry, BLOCK)
        tl.store(ddrive + 2 * at + n, dh * z * gap, valid)
        tl.store(ddrive + 2 * at + H + n, dh * z, valid)
        tl.store(dh0 + (row + 0 * t) * H + n, dh * (1 - z), valid & (t == 0))
        left -= BLOCK


def _launch(kernel: Any, drive: Tensor, *tensors: Tensor) -> None:
    batch, steps, width = drive.shape[0], drive.shape[1], drive.shape[2] // 2
    addresses = [passes.address(each, drive) for each in (drive, *tensors)]
    with torch.cuda.device_of(drive):
        kernel[batch, triton.cdiv(width, UNITS)](*addresses, steps, width, BLOCK, UNITS)


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drive: Tensor, h0: Tensor) -> Tensor:
        """The drive and h0 [B, 1, H] give h [B, T, H]."""
        h = drive.new_empty(*drive.shape[:2], h0.shape[2])
        _launch(forward, drive, h0, h)
        ctx.save_for_backward(drive, h)
        return h

    @staticmethod
    def backward(ctx: Any, from_above: Tensor) -> tuple[Tensor, Tensor]:
        refuse_second_derivative("triton")
        drive, h = ctx.saved_tensors
        ddrive, dh0 = drive.new_empty(drive.shape), h.new_empty(len(h), 1, h.shape[2])
        _launch(backward, drive, h, from_above, ddrive, dh0)
        return ddrive, dh0
