"""The network of `experiment=kuramoto_sivashinsky`. It is given to a model as a user's own is."""

from itertools import pairwise

from torch import Tensor, nn


class Stepper(nn.Sequential):
    """Adds a change to a periodic field's newest frame: [N, reads, points] to [N, 1, points]."""

    def __init__(self, reads: int, channels: int = 16, kernel: int = 5) -> None:
        layers: list[nn.Module] = []
        for sizes in pairwise([reads, channels, channels, channels, 1]):
            layers += [
                nn.Conv1d(*sizes, kernel, padding="same", padding_mode="circular"),
                nn.GELU(),
            ]
        super().__init__(*layers[:-1])

    def forward(self, u: Tensor) -> Tensor:
        return u[:, :1] + super().forward(u)
