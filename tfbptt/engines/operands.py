"""What the fused and the Triton kernels take, checked: they trust every address and size."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tfbptt.cells import GRU, Cell, Layer, Stack
from tfbptt.core.errors import UserError
from tfbptt.engines.feedback import Feedback


class Operands(NamedTuple):
    engine: str
    dtype: torch.dtype
    device: torch.device
    converts: bool = False  # whether another precision is converted, in place of being refused

    def checked(self, name: str, tensor: Tensor, *shape: int) -> Tensor:
        """The tensor, contiguous. A kernel would read past the end of one that is too small."""
        tensor = tensor.to(self.dtype) if self.converts else tensor
        if tensor.shape != shape or tensor.dtype != self.dtype or tensor.device != self.device:
            raise UserError(
                f"engine={self.engine} needs {name} as {self.dtype} {list(shape)} on "
                f"{self.device}, but it is {tensor.dtype} {list(tensor.shape)} on {tensor.device}. "
                "Give the network and its input the same precision, device and sizes."
            )
        return tensor.contiguous()

    def _constant(self, name: str, tensor: Tensor | None, *shape: int) -> Tensor | None:
        if tensor is None:
            return None
        if tensor.shape != shape or tensor.dtype != self.dtype:
            with suppress(RuntimeError):  # the check below says what is wrong
                tensor = tensor.to(self.dtype).expand(shape)
        return self.checked(name, tensor, *shape)

    def constants(
        self, layers: Sequence[Layer], fed: Feedback | None, keep: Tensor | None, *steps: int
    ) -> list[Tensor | None]:
        """keep, noise, truth and weight, promoted and broadcast as the reference would.

        They take no gradient, and `steps` is their first two sizes: B and T.
        """
        found = [self._constant("keep", keep, *steps, len(layers), layers[0].width), *[None] * 3]
        if fed is not None:
            _, lags, outputs = fed.past.shape
            found[1] = self._constant("the noise", fed.noise, *steps, outputs)
            if fed.truth is not None and fed.weight is not None:
                columns = outputs * (lags if fed.restores else 1)
                found[2] = self._constant("the truth", fed.truth, *steps, columns)
                found[3] = self._constant("the weight", fed.weight, *steps)
        return found

    def parameters(self, stack: Stack | None, layers: Sequence[Layer], reads: int) -> list[Any]:
        """V, c and S, then U, b, W and b_n for each layer; None for each that is absent."""
        width, drive, checked = layers[0].width, layers[0].gates * layers[0].width, self.checked
        found: list[Tensor | None] = [None] * 3
        if stack is not None:
            V, S = stack.V, stack.S
            found[0] = checked("V", V, outputs := V.shape[0], width)
            found[1] = checked("c", stack.c, outputs)
            found[2] = None if S is None else checked("S", S, outputs, reads)
        for level, layer in enumerate(layers):
            cell: Any = layer
            found += (
                checked("U", layer.U, drive, width if level else reads),
                checked("b", layer.b, drive),
                checked("W", cell.W, drive, width) if isinstance(layer, Cell) else None,
                checked("b_n", cell.b_n, width) if type(layer) is GRU else None,
            )
        return found


def refuse_second_derivative(engine: str) -> None:
    """Autograd records a backward pass only if that is to be differentiated too."""
    if torch.is_grad_enabled():
        raise UserError(f"engine={engine} has no second derivative. Use engine=loop.")
