"""torch's own recurrent operators, those behind nn.RNN, nn.GRU and nn.LSTM: cuDNN on a GPU."""

import warnings

import torch
from torch import Tensor

from tfbptt.cells import GRU, LSTM, Layer, Stateless, Tanh
from tfbptt.engines.base import Engine, Request

MAX_STEPS = 65_535  # cuDNN refuses a longer sequence


class Native(Engine):
    name = "native"
    opaque = True

    def refusal(self, request: Request) -> str | None:
        if request.own_outputs:
            return "cannot feed outputs back inside torch's recurrent operators"
        if request.kind not in (Stateless, Tanh, GRU, LSTM):
            return f"has no operator for the cell {request.kind.__name__}"
        return None

    def unroll(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if u.shape[1] <= MAX_STEPS:
            return self._operator(layer, u, state)
        chunks = []
        for chunk in u.split(MAX_STEPS, 1):
            h, state = self._operator(layer, chunk, state)
            chunks.append(h)
        return torch.cat(chunks, 1), state

    def _operator(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        assert isinstance(layer, Tanh | GRU | LSTM)
        if u.is_cpu and torch.is_autocast_enabled("cpu"):
            # Given float32, torch picks oneDNN's LSTM, which lacks bfloat16 on older processors.
            u = u.to(torch.get_autocast_dtype("cpu"))
        # torch has a second bias, which is redundant everywhere but under the GRU's reset gate.
        second_bias = torch.zeros_like(layer.b)
        if isinstance(layer, GRU):
            second_bias = torch.cat([second_bias[: 2 * layer.width], layer.b_n])
        weights = [layer.U, layer.W, layer.b, second_bias]
        first = [each[None].contiguous() for each in state.unbind(1)]
        # cuDNN has a backward pass in training mode only, whatever mode the module is in.
        settings = (True, 1, 0.0, torch.is_grad_enabled(), False, True)
        with warnings.catch_warnings():
            # cuDNN copies the weights into one block at each call, which costs little.
            warnings.filterwarnings("ignore", "RNN module weights are not part")
            if isinstance(layer, LSTM):
                h, *last = torch.lstm(u, first, weights, *settings)
            else:
                operator = torch.gru if isinstance(layer, GRU) else torch.rnn_tanh
                h, *last = operator(u, first[0], weights, *settings)
        return h, torch.cat(last).transpose(0, 1)
