"""What the outputs o mean: their loss, and what is fed back from them.

Targets y are [..., O] floats, except for the categorical head, where they are [..., 1] indices.
"""

import torch
from torch import Tensor
from torch.nn import functional

from tfbptt.core.errors import UserError
from tfbptt.engines.feedback import RULES, one_hot

__all__ = ["HEADS", "RULES", "Head"]


class Head:
    loss_name: str  # by which an engine knows the loss, if it has a kernel for it
    mean_rule: str
    mode_rule: str

    def __init__(self, outputs: int) -> None:
        self.outputs = outputs

    def encode(self, y: Tensor, dtype: torch.dtype) -> Tensor:
        """Targets as a network reads them: [..., O]."""
        return y.to(dtype)

    def loss(self, o: Tensor, y: Tensor) -> Tensor:
        """The negative log-likelihood of each step in nats, less any constant: [...]."""
        raise NotImplementedError

    def noise(self, uniform: Tensor) -> Tensor:
        """Noise [..., O] such that the mode of o + noise is a sample."""
        raise NotImplementedError

    def rule(self, feedback: str) -> str:
        """The key in RULES for a feedback setting; `auto` is the mode."""
        return self.mean_rule if feedback == "mean" else self.mode_rule


class Gaussian(Head):
    """o is the mean of a Gaussian of fixed variance."""

    loss_name = "squared_error"
    mean_rule = mode_rule = "identity"

    def loss(self, o: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(o, y.to(o.dtype), reduction="none").sum(-1) / 2

    def rule(self, feedback: str) -> str:
        if feedback == "sample":
            raise UserError(
                "model.feedback=sample needs symbols: for numbers the model learns no variance "
                "to sample with. Use model.feedback=mean."
            )
        return super().rule(feedback)


class Categorical(Head):
    """o holds the logits of one symbol."""

    loss_name = "cross_entropy"
    mean_rule, mode_rule = "softmax", "argmax"

    def encode(self, y: Tensor, dtype: torch.dtype) -> Tensor:
        return one_hot(y, self.outputs, dtype)

    def loss(self, o: Tensor, y: Tensor) -> Tensor:
        return -o.log_softmax(-1).gather(-1, y.long()).squeeze(-1)

    def noise(self, uniform: Tensor) -> Tensor:
        return -(-uniform.log()).log()


class Bernoulli(Head):
    """o holds the logits of O independent bits."""

    loss_name = "binary_cross_entropy"
    mean_rule, mode_rule = "sigmoid", "threshold"

    def loss(self, o: Tensor, y: Tensor) -> Tensor:
        bits = y.to(o.dtype)
        return functional.binary_cross_entropy_with_logits(o, bits, reduction="none").sum(-1)

    def noise(self, uniform: Tensor) -> Tensor:
        return uniform.logit()


HEADS: dict[str, type[Head]] = {
    "gaussian": Gaussian,
    "categorical": Categorical,
    "bernoulli": Bernoulli,
}
