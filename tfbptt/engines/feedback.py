"""How a closed loop feeds its outputs back. Shapes: B batch, T steps, O outputs, L output lags."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


def one_hot(index: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    return (index == torch.arange(classes, device=index.device)).to(dtype)


# From outputs [..., O] to what is fed back [..., O].
FEEDBACK_RULES: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda o: o,
    "softmax": lambda o: o.softmax(-1),
    "sigmoid": torch.sigmoid,
    "argmax": lambda o: one_hot(o.argmax(-1, keepdim=True), o.shape[-1], o.dtype),
    "threshold": lambda o: (o > 0).to(o.dtype),
}
# A hard choice has no slope, so it takes the gradient of the probabilities that it rounds: the
# straight-through estimator (Bengio et al., 2013).
HARD_RULES = {"argmax": "softmax", "threshold": "sigmoid"}


class Feedback(NamedTuple):
    """After step t it feeds weight(t) truth(t) + (1 - weight(t)) rule(o(t) + noise(t)).

    A free run has neither truth nor weight. Of the tensors, only `past` takes a gradient.
    """

    rule: str
    past: Tensor  # [B, L, O], what was fed before the first step, newest first
    noise: Tensor | None = None  # [B, T, O]
    # [B, T, O]; or [B, T, L*O] with the true older lags too. Then each weight is 0 or 1, and a
    # weight of 1 restores all lags to the truth.
    truth: Tensor | None = None
    weight: Tensor | None = None  # [B, T]
    detached: bool = False  # whether the rule's value is a constant to the gradient

    @property
    def restores(self) -> bool:
        return self.truth is not None and self.truth.shape[2] > self.past.shape[2]

    def own(self, o: Tensor, t: int) -> Tensor:
        """The rule's value for the outputs o [B, O] of step t."""
        o = o if self.noise is None else o + self.noise[:, t]
        own = FEEDBACK_RULES[self.rule](o)
        if self.detached:
            return own.detach()
        if self.rule in HARD_RULES and o.requires_grad:
            soft = FEEDBACK_RULES[HARD_RULES[self.rule]](o)
            return own + (soft - soft.detach())
        return own

    def fed(self, o: Tensor, t: int) -> Tensor:
        """What is fed back after step t."""
        if self.truth is None or self.weight is None:
            return self.own(o, t)
        own, weight = self.own(o, t), self.weight[:, t, None]
        return weight * self.truth[:, t, : own.shape[1]] + (1 - weight) * own

    def pushed(self, past: list[Tensor], o: Tensor, t: int) -> list[Tensor]:
        """The L lags [B, O] that step t + 1 reads."""
        older = past[:-1]
        if self.restores and self.truth is not None and self.weight is not None:
            weight, true = self.weight[:, t, None], self.truth[:, t].chunk(len(past), 1)[1:]
            older = [weight * a + (1 - weight) * b for a, b in zip(true, older, strict=True)]
        return [self.fed(o, t), *older]
