"""One network for every target, each forecast from its own past alone.

Shapes: B batch, T steps, O outputs.
"""

from torch import Tensor

from tfbptt.core.batch import Carry, Forecaster


class PerTarget:
    """Gives O outputs from a forecaster of one. The carry is the inner one, as [B, O, ...]."""

    def __init__(self, inner: Forecaster, outputs: int) -> None:
        self.inner, self.outputs = inner, outputs

    def start(self, batch: int) -> Carry:
        return self._by_target(self.inner.start(batch * self.outputs))

    def forced(self, x: Tensor, y: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        series = y.transpose(1, 2).flatten(0, 1)[..., None]
        return self._joined(*self.inner.forced(self._repeated(x), series, _as_rows(carry)))

    def free(self, x: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return self._joined(*self.inner.free(self._repeated(x), _as_rows(carry)))

    def _repeated(self, x: Tensor) -> Tensor:
        return x.repeat_interleave(self.outputs, 0)

    def _by_target(self, carry: Carry) -> Carry:
        return tuple(each.unflatten(0, (-1, self.outputs)) for each in carry)

    def _joined(self, o: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return o[..., 0].unflatten(0, (-1, self.outputs)).transpose(1, 2), self._by_target(carry)


def _as_rows(carry: Carry) -> Carry:
    return tuple(each.flatten(0, 1) for each in carry)
