"""Three networks to copy. Each is a plain `nn.Module`, which knows nothing of tfbptt.

A constructor that names `reads` and `outputs` is given the channels that a step reads and gives.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


class Stepper(nn.Module):
    """For model=output_recurrent on a periodic field: u [N, reads, points] gives the next frame."""

    def __init__(self, reads: int, outputs: int, channels: int = 16, kernel: int = 5) -> None:
        super().__init__()
        sizes, layers = [reads, channels, channels, channels, outputs], []
        for before, after in pairwise(sizes):
            layers += [nn.Conv1d(before, after, kernel, padding="same", padding_mode="circular")]
            layers += [nn.GELU()]
        self.change, self.outputs = nn.Sequential(*layers[:-1]), outputs

    def forward(self, u: Tensor) -> Tensor:
        # Without inputs, u begins with the newest frame.
        return u[:, : self.outputs] + self.change(u)


class LSTM(nn.Module):
    """For model=hybrid or hidden_recurrent: u [B, T, reads] and the state (h, c)."""

    def __init__(self, reads: int, outputs: int, width: int = 32) -> None:
        super().__init__()
        self.lstm = nn.LSTM(reads, width, batch_first=True)
        self.readout = nn.Linear(width, outputs)

    def forward(self, u: Tensor, state: tuple | None) -> tuple[Tensor, tuple]:
        h, state = self.lstm(u, state)
        return self.readout(h), state


class Transformer(nn.Module):
    """For the same two models. Its state is each layer's keys and values of the last steps."""

    def __init__(
        self, reads: int, outputs: int, width: int = 32, layers: int = 2, reach: int = 256
    ) -> None:
        super().__init__()
        self.embed, self.readout = nn.Linear(reads, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(Block(width, reach) for _ in range(layers))

    def forward(self, u: Tensor, state: list | None) -> tuple[Tensor, list]:
        h, pasts = self.embed(u), []
        for block, past in zip(self.blocks, state or [None] * len(self.blocks), strict=True):
            h, past = block(h, past)
            pasts.append(past)
        return self.readout(h), pasts


class Block(nn.Module):
    """A step attends to itself and to the `reach` steps before it, the nearer the more."""

    def __init__(self, width: int, reach: int, heads: int = 4) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.reach, self.heads = reach, heads
        self.register_buffer("slopes", 0.25 ** torch.arange(heads)[:, None, None])

    def forward(self, h: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        parts = self.attend(h).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, known = parts[0], parts[1:] if past is None else torch.cat([past, parts[1:]], 3)
        steps = torch.arange(known.shape[3], device=h.device)
        back = steps[-h.shape[1] :, None] - steps  # how far each key lies before each query
        bias = (-self.slopes * back).masked_fill((back < 0) | (back > self.reach), -torch.inf)
        attended = scaled_dot_product_attention(query, *known, attn_mask=bias)
        h = h + self.mix(attended.transpose(1, 2).flatten(2))
        return h + self.think(h), known[:, :, :, -self.reach :]
