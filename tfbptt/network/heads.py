"""What the outputs o mean: their loss, and what is fed back from them.

Targets y are [..., O] floats, except for the categorical head, where they are [..., 1] indices.
"""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tfbptt.core.errors import UserError
from tfbptt.core.options import Loss, ModuleOptions
from tfbptt.core.records import Record
from tfbptt.engines.feedback import FEEDBACK_RULES, one_hot
from tfbptt.network.recipes import built

__all__ = ["FEEDBACK_RULES", "HEADS", "Head", "head_for"]


class Head:
    loss_name: str  # by which an engine may know the loss; empty for a user's own
    mean_rule: str  # the key in FEEDBACK_RULES that turns o into the predicted mean
    mode_rule: str  # the one that turns it into the most likely value

    def __init__(self, outputs: int) -> None:
        self.outputs = outputs

    def encode(self, y: Tensor, dtype: torch.dtype) -> Tensor:
        """Targets as a network reads them: [..., O]."""
        return y.to(dtype)

    def loss(self, o: Tensor, y: Tensor) -> Tensor:
        """The negative log-likelihood of each step in nats, less any constant: [...]."""
        raise NotImplementedError

    def summed(self, o: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        """The loss of o and y [B, T, ...] over the steps of the mask [B, T]."""
        return torch.where(mask, self.loss(o, y), 0).sum()

    def noise(self, uniform: Tensor) -> Tensor:
        """Noise [..., O] such that the mode of o + noise is a sample."""
        raise NotImplementedError

    def rule(self, feedback: str) -> str:
        """The key in FEEDBACK_RULES for a feedback setting; `auto` is the mode."""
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


class Robust(Gaussian):
    """o is the median, or with Huber's `delta` something between that and the mean."""

    loss_name = "robust"

    def __init__(self, outputs: int, delta: float | None) -> None:
        super().__init__(outputs)
        self.delta = delta

    def loss(self, o: Tensor, y: Tensor) -> Tensor:
        if self.delta is None:
            return (o - y.to(o.dtype)).abs().sum(-1)
        return functional.huber_loss(o, y.to(o.dtype), "none", self.delta).sum(-1)


class OwnLoss(Gaussian):
    """A user's module gets o and y of the scored steps, as [steps, channels, *grid]. It gives the
    mean over those steps, or values with the steps first, which are added up."""

    loss_name = ""

    def __init__(self, outputs: int, grid: Sequence[int], recipe: Record) -> None:
        super().__init__(outputs)
        takes = inspect.signature(recipe["_target_"]).parameters
        unreduced = {"reduction": "none"} if "reduction" in takes else {}
        self.grid, self.measure = grid, built("loss", recipe, nn.Module, **unreduced)
        if any(each.requires_grad for each in self.measure.parameters()):
            raise UserError(
                "Your loss has weights, but the optimiser trains only the network. Give them "
                "requires_grad=False."
            )

    def summed(self, o: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        o, y = (each[mask].unflatten(1, (-1, *self.grid)) for each in (o, y.to(o.dtype)))
        if not len(o):
            return o.sum()
        with torch.autocast(o.device.type, enabled=False):
            value = self.measure.to(o)(o, y)
        if not isinstance(value, Tensor) or value.shape[:1] not in ((), o.shape[:1]):
            raise UserError(
                f"The loss got o and y as {list(o.shape)}, and gave "
                f"{getattr(value, 'shape', value)}. Let it give their mean, or a tensor with the "
                "same first axis."
            )
        return value.sum() if value.ndim else len(o) * value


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


def head_for(options: ModuleOptions) -> Head:
    """The head for training, from the data's kind of target and the chosen loss."""
    outputs, chosen = 1 if options.per_target else options.outputs, options.loss
    if "_target_" in chosen:
        return OwnLoss(outputs, options.grid, chosen)
    loss = Loss(**chosen)
    if loss.name == "mse":
        return HEADS[options.head](outputs)
    return Robust(outputs, loss.delta if loss.name == "huber" else None)
