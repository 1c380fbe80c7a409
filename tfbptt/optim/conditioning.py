"""Coordinates in which a network is easy to train. The equations and the weights stay as they are.

On finely sampled data the lags are nearly collinear, and a linear fit leaves little to learn.
So the optimiser moves U', S' and V' in

    U = U' P,    S = S₀ + σ S' P,    V = σ V',

where P whitens what a step reads, S₀ is the least-squares fit and σ the size of its residual.
Shapes: I what a step reads, O outputs, R and C a block's rows and columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tfbptt.cells import Stack


class Conditioning(NamedTuple):
    """What the training rows say of a step's reads u [I]. All is in float64."""

    whitening: Tensor  # [I + 1, I + 1]: gives [P (u - mean), 1] from [u, 1]
    linear: Tensor  # [O, I + 1]: S₀ and its bias
    residual: Tensor  # [O]: σ


def whitening_matrix(covariance: np.ndarray, floor: float) -> np.ndarray:
    """The inverse square root of a covariance [I, I], after adding `floor` to each eigenvalue."""
    sizes, directions = np.linalg.eigh(covariance)
    return directions / np.sqrt(sizes.clip(0) + floor) @ directions.T


class _Block:
    """Weights with the same rows, side by side as M [R, C] = start + rows * (M' @ columns)."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        whitening: Tensor | None = None,
        rows: Tensor | None = None,
    ) -> None:
        self.weights, like = list(weights), weights[0]
        self.widths = [each.numel() // len(each) for each in weights]
        self.rows = None if rows is None else rows.to(like)[:, None]
        self.columns = None
        if whitening is not None:
            rest = torch.eye(sum(self.widths) - len(whitening))
            self.columns = torch.block_diag(whitening, rest.to(whitening)).to(like)
        self.move = like.new_zeros(len(like), sum(self.widths))  # of M', in the present step

    def joined(self, parts: Sequence[Tensor | None]) -> Tensor:
        """A frozen weight has no gradient, and counts as zeros."""
        pairs = zip(parts, self.weights, strict=True)
        return torch.column_stack([torch.zeros_like(w) if p is None else p for p, w in pairs])

    def parts(self, moved: Tensor) -> list[Tensor]:
        """The weights' shares of a matrix that is given in the optimiser's coordinates."""
        moved = moved if self.columns is None else moved @ self.columns
        moved = moved if self.rows is None else self.rows * moved
        return list(map(Tensor.view_as, moved.split(self.widths, 1), self.weights))


class Coordinates:
    """The optimiser's parameters are `moves`, one step's changes of the primed weights. Each step
    adds them to the network's weights and zeroes them, so a checkpoint need not hold them."""

    def __init__(self, stack: Stack, conditioning: Conditioning) -> None:
        whitening, linear, residual = conditioning
        self.blocks: list[_Block] = []
        for level, layer in enumerate(stack.layers):
            own = list(layer.parameters())  # U and b come first
            alike = [each for each in own if each.ndim and len(each) == len(layer.U)]
            self.blocks.append(_Block(alike, None if level else whitening))
            self.blocks += [_Block([p]) for p in own if not any(p is each for each in alike)]
        self.weights = [each for block in self.blocks for each in block.weights]
        self.starts = [torch.zeros_like(each) for each in self.weights]  # decay pulls towards these
        if stack.S is None:
            readout, self.gain = _Block([stack.c, stack.V]), 1.0
            self.starts += [torch.zeros_like(each) for each in readout.weights]
        else:
            readout = _Block([stack.S, stack.c, stack.V], whitening, residual)
            self.gain = 1 / float(residual.square().mean())  # the loss, in units of σ²
            linear = linear.to(stack.V)
            self.starts += [linear[:, :-1].contiguous(), linear[:, -1], torch.zeros_like(stack.V)]
        self.blocks.append(readout)
        self.weights += readout.weights
        self.moves = [each.move for each in self.blocks]

    @torch.no_grad()
    def start(self) -> None:
        """Takes the initial weights as U'. A network with a skip path starts as the linear fit."""
        first, readout = self.blocks[0], self.blocks[-1]
        torch._foreach_copy_(first.weights, first.parts(first.joined(first.weights)))
        if readout.rows is not None:
            torch._foreach_copy_(readout.weights, self.starts[-3:])

    def take_gradients(self) -> None:
        """Turns the weights' gradients into those of the moves."""
        for block in self.blocks:
            gradient = block.joined([each.grad for each in block.weights]).mul_(self.gain)
            gradient = gradient if block.rows is None else gradient.mul_(block.rows)
            block.move.grad = gradient if block.columns is None else gradient @ block.columns.T
        for each in self.weights:
            each.grad = None

    @torch.no_grad()
    def apply_moves(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """After the optimiser's step. Its decay draws the network back towards the linear fit."""
        group = optimizer.param_groups[0]
        if decay := group["lr"] * group.get("weight_decay", 0):
            torch._foreach_lerp_(self.weights, self.starts, decay)
        parts = [part for block in self.blocks for part in block.parts(block.move)]
        torch._foreach_add_(self.weights, parts)
        torch._foreach_zero_(self.moves)
