"""What the kernels take, checked: they trust every address and size."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from tfbptt.cells import GRU, LSTM, Cell, Layer, MinGRU, Stack, Stateless, Tanh
from tfbptt.core.errors import UserError
from tfbptt.engines.fused import plan

KINDS = {
    Stateless: plan.STATELESS,
    Tanh: plan.TANH,
    GRU: plan.GRU,
    LSTM: plan.LSTM,
    MinGRU: plan.MINGRU,
}
RULES = {
    "identity": plan.IDENTITY,
    "softmax": plan.SOFTMAX,
    "sigmoid": plan.SIGMOID,
    "argmax": plan.ARGMAX,
    "threshold": plan.THRESHOLD,
}
_DTYPES = (torch.float32, torch.float64)


def refusal(kind: type[Layer], device: str, dtype: torch.dtype) -> str | None:
    if kind not in KINDS:
        return f"has no kernel for the cell {kind.__name__}"
    if device != "cpu":
        return f"runs on the CPU, not on {device}"
    if dtype not in _DTYPES:
        return f"computes in float32 or float64, not in {str(dtype).removeprefix('torch.')}"
    return None


def checked(name: str, tensor: Tensor, dtype: torch.dtype, *shape: int) -> Tensor:
    """The tensor, contiguous. A kernel would read past the end of one that is not as planned."""
    if tensor.shape != shape or tensor.dtype != dtype or not tensor.is_cpu:
        raise UserError(
            f"engine=fused needs {name} as {dtype} {list(shape)} on the CPU, but it is "
            f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}. Give the network and its "
            "input the same precision, device and sizes."
        )
    return tensor.contiguous()


def constant(name: str, tensor: Tensor | None, dtype: torch.dtype, *shape: int) -> Tensor | None:
    """A tensor that takes no gradient, promoted and broadcast as the reference would."""
    if tensor is None:
        return None
    if tensor.shape != shape:
        with suppress(RuntimeError):  # the check below says what is wrong
            tensor = tensor.expand(shape)
    return checked(name, tensor.to(dtype), dtype, *shape)


def parameters_of(
    stack: Stack | None, layers: Sequence[Layer], reads: int, dtype: torch.dtype
) -> list[Tensor | None]:
    """V, c and S, then U, b, W and b_n for each layer; None for each that is absent."""
    width, drive = layers[0].width, layers[0].gates * layers[0].width
    found: list[Tensor | None] = [None] * 3
    if stack is not None:
        V, S = stack.V, stack.S
        found[0] = checked("V", V, dtype, V.shape[0], width)
        found[1] = checked("c", stack.c, dtype, V.shape[0])
        found[2] = None if S is None else checked("S", S, dtype, V.shape[0], reads)
    for level, layer in enumerate(layers):
        cell: Any = layer
        found += (
            checked("U", layer.U, dtype, drive, width if level else reads),
            checked("b", layer.b, dtype, drive),
            checked("W", cell.W, dtype, drive, width) if isinstance(layer, Cell) else None,
            checked("b_n", cell.b_n, dtype, width) if type(layer) is GRU else None,
        )
    return found
