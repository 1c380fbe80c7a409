"""A batch's loss and its gradient from one call of a kernel, with no autograd.

Shapes: B batch, T steps, I inputs, O outputs, H width, G gates.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tfbptt.cells import Stack
from tfbptt.engines.fused import passes, plan
from tfbptt.engines.fused.operands import KINDS, RULES, checked, constant, parameters_of

_HEADS = {"gaussian": plan.GAUSSIAN, "categorical": plan.CATEGORICAL, "bernoulli": plan.BERNOULLI}


class Lesson(NamedTuple):
    """Series that start at rest. Step t reads x from t back, and `told` from t - 1 back."""

    x: Tensor  # [B, T, I]
    x_lags: int
    told: Tensor  # [B, T, ...]
    told_lags: int
    head: str
    target: Tensor  # [B, T, O]
    share: Tensor  # [B, T], of each step in the loss
    window: int  # steps between two cuts of the gradient
    # With a weight [B, T], the loop is closed, and `told` is the truth of `Feedback`.
    weight: Tensor | None
    rule: str
    noise: Tensor | None  # [B, T, O]
    keep: Tensor | None  # [B, T, depth, H]
    keep_W: Tensor | None  # [depth, G*H, H]
    detached: bool


class Gradient:
    """Of a stack's parameters, in one flat tensor that each lesson fills anew."""

    def __init__(self) -> None:
        self.flat = torch.empty(0)
        self.parameters: list[Tensor] = []  # in the kernel's order
        self.parts: list[Tensor] = []  # a view of `flat` for each of them
        self._slots: list[Tensor | None] = []

    def _fit(self, slots: list[Tensor | None]) -> None:
        self.parameters = [each for each in slots if each is not None]
        sizes = [each.numel() for each in self.parameters]
        if len(self.flat) != sum(sizes) or self.flat.dtype != self.parameters[0].dtype:
            self.flat = self.parameters[0].new_empty(sum(sizes))
            self.parts = list(map(Tensor.view_as, self.flat.split(sizes), self.parameters))
            parts = iter(self.parts)
            self._slots = [None if each is None else next(parts) for each in slots]

    def learn(self, stack: Stack, lesson: Lesson) -> Tensor:
        """Fills the gradient, and gives the loss."""
        layers, dtype, closed = stack.layers, stack.V.dtype, lesson.weight is not None
        (batch, steps, columns), told = lesson.x.shape, lesson.told.shape[2]
        outputs, depth = len(stack.V), len(layers)
        inputs = columns * (1 + lesson.x_lags) + (0 if closed else told * lesson.told_lags)
        fed = lesson.told_lags if closed else 0
        slots = parameters_of(stack, layers, inputs + fed * outputs, dtype)
        self._fit(slots)
        thinned = () if lesson.keep_W is None else list(enumerate(lesson.keep_W))
        for level, keep in thinned:
            slots[_place_of_W(level)] = layers[level].get_parameter("W").detach() * keep
        # Where no step needs another, each is a row of its own.
        rows, run = (batch, steps) if closed or stack.kind.states else (batch * steps, 1)
        of = plan.Problem(
            KINDS[stack.kind],
            dtype.itemsize,
            rows,
            run,
            inputs,
            fed,
            stack.width,
            depth,
            outputs,
            RULES[lesson.rule] if closed else plan.OPEN,
            skip=slots[2] is not None,
            dropout=lesson.keep is not None,
            taped=False,
            x_grad=False,
            past_grad=False,
            threads=torch.get_num_threads(),
            detached=lesson.detached,
            head=_HEADS[lesson.head],
            window=min(lesson.window, run),
            length=steps,
            x_lags=lesson.x_lags,
            told=told,
            told_lags=lesson.told_lags - fed,
        )
        x = checked("x", lesson.x, dtype, batch, steps, columns)
        truth = checked("y", lesson.told, dtype, batch, steps, outputs if closed else told)
        loss, o = x.new_empty(()), x.new_empty(batch * steps * outputs)
        past = x.new_empty(batch * fed * outputs) if closed else None
        fixed = (
            constant("keep", lesson.keep, dtype, batch, steps, depth, stack.width),
            constant("the weight", lesson.weight, dtype, batch, steps),
            constant("the noise", lesson.noise, dtype, batch, steps, outputs),
            truth,
            truth,
            checked("y", lesson.target, dtype, batch, steps, outputs),
            checked("the mask", lesson.share, dtype, batch, steps),
        )
        data = (None, x, None, None, o, None, past, *fixed, loss)
        passes.launch(of, "learn", data, slots, self._slots)
        for level, keep in thinned:
            self._slots[_place_of_W(level)] *= keep
        return loss


def _place_of_W(level: int) -> int:
    """In the list that `parameters_of` gives."""
    return 3 + 4 * level + 2
