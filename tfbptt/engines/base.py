"""What every engine computes. An engine has no parameters.

Shapes: B batch, T steps, I what a step reads, H width, O outputs, L output lags, S state tensors.
"""

from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tfbptt.cells import Layer, Stack
from tfbptt.engines.feedback import Feedback


class Request(NamedTuple):
    """What an engine is asked to serve."""

    kind: type[Layer]
    width: int
    depth: int
    own_outputs: bool  # whether a step reads what earlier steps of the pass gave
    device: str  # a torch device type
    dtype: torch.dtype
    # The rest describes the closed loop, for an engine that compiles each network's own.
    outputs: int = 1
    lags: int = 1
    rule: str = "identity"
    skip: bool = False


class WholeBatch(NamedTuple):
    """All that a batch's loss depends on. Its series start at rest, and step t reads x from t
    back, and the truth from t - 1 back."""

    x: Tensor  # [B, T, inputs]
    x_lags: int
    truth: Tensor  # [B, T, ...]
    truth_lags: int
    loss: str
    target: Tensor  # [B, T, O]
    share: Tensor  # [B, T], each step's factor in the loss: 0, or 1 / the count of scored steps
    window: int  # steps between two cuts of the gradient
    weight: Tensor | None  # [B, T]; with it the loop is closed, as `Feedback` says
    rule: str
    noise: Tensor | None  # [B, T, O]
    keep: Tensor | None  # [B, T, depth, H]
    keep_W: Tensor | None  # [depth, gates * H, H]
    detached: bool
    starts: range | None  # of the closed loop's pieces, as `Draws` says


class KnownGradient(torch.autograd.Function):
    """Gives autograd a loss whose gradient is known already. Whatever is then added to that loss
    is differentiated as usual."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.known = parameters, gradients
        return loss.detach()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.known[1], scale)


class Engine:
    name: ClassVar[str]
    # Whether it hides its chain of operations. Work and span are then counted on another engine.
    opaque: ClassVar[bool] = False
    fused_losses: ClassVar[Collection[str]] = ()  # the losses that its method `loss` computes

    def refusal(self, request: Request) -> str | None:
        """Why this engine cannot serve the request, to follow 'engine=NAME '; None if it can."""
        return None

    def prepare(self, request: Request) -> None:
        """Do any one-time work, such as compiling, so that it falls outside every timing."""

    def facts(self) -> dict[str, float]:
        """What the engine counted while it ran, for the run's record."""
        return {}

    def loss(self, stack: Stack, batch: WholeBatch) -> Callable[[], Tensor]:
        """One call for the pass and its loss, as a `KnownGradient`, at the current weights."""
        raise NotImplementedError

    def unroll(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One recurrent layer: u [B, T, I] and state [B, S, H] give h [B, T, H] and the state."""
        raise NotImplementedError

    def forced(
        self, stack: Stack, u: Tensor, state: Tensor, keep: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A pass in which all reads are known: u [B, T, I] gives o [B, T, O] and the next state.

        `state` is [B, depth, S, H]. `keep` [B, T, depth, H] is dropout: it scales what each
        layer passes upwards, and not what it passes to its next step.
        """
        h, finals = u, []
        for level, layer in enumerate(stack.layers):
            if layer.states:
                h, final = self.unroll(layer, h, state[:, level])
                finals.append(final)
            else:
                h, _ = layer.step(layer.drive(h), ())
            if keep is not None:
                h = h * keep[:, :, level]
        return stack.readout(h, u), torch.stack(finals, 1) if finals else state

    def fed_back(
        self, stack: Stack, x: Tensor, state: Tensor, feedback: Feedback, keep: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Step t reads [x(t), fed(t-1), ..., fed(t-L)]; x [B, T, I - L*O] may have no columns.

        Gives o [B, T, O], the next state, and the next `past`.
        """
        raise NotImplementedError
