"""BPTT that is parallel in time: the book's two recursions, each solved for all steps at once.

The forward one is solved by Newton's method, which is known as DEER; the backward one is
linear already. Span falls from T to log T for each iteration, and work rises by a factor of H.
Shapes: B batch, T steps, I what a step reads, H width.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

from tfbptt.cells import Layer
from tfbptt.core.errors import UserError
from tfbptt.engines.book import Book
from tfbptt.engines.scan import scan

MAX_ITERATIONS = 64
_COPIES = 3  # of the Jacobians, at a scan's peak
_CPU_BYTES = 2**32
_CHUNK_BYTES = 2**26


def _solve(A: Tensor, b: Tensor) -> Tensor:
    """s(t) = A(t) s(t-1) + b(t) from s = 0: A [B, T, H, H] and b [B, T, H] give s [B, T, H]."""
    return scan(A, b[..., None], torch.matmul)[..., 0]


def newton(drive: Tensor, W: Tensor, h0: Tensor) -> tuple[Tensor, int]:
    """Solves h(t) = tanh(drive(t) + W h(t-1)) for h [B, T, H]; also gives the iterations."""

    def step(h: Tensor) -> Tensor:
        return torch.tanh(drive + linear(torch.cat([h0[:, None], h[:, :-1]], 1), W))

    # Convergence is quadratic: after a change this small, the error is that of rounding.
    tolerance = torch.finfo(drive.dtype).eps ** 0.5 / 4
    finite_W = W.nan_to_num(0, 0, 0)
    h = torch.tanh(drive).nan_to_num()
    for iteration in range(1, MAX_ITERATIONS + 1):
        raw = step(h)
        f = raw.nan_to_num()
        change = _solve((1 - f**2)[..., None] * finite_W, f - h)
        # A poor guess can make the scan overflow, but the answer lies between -1 and 1.
        h = (h + change.nan_to_num()).clamp(-1, 1)
        if h.is_meta or change.abs().max() <= tolerance:
            # The iterations read NaN as 0. A loop would give NaN from the first one on, so do that.
            spoilt = raw.isnan().any(-1, keepdim=True).cumsum(1) > 0
            return step(h.masked_fill(spoilt, torch.nan)), iteration
    raise UserError(
        f"engine=parallel did not converge in {MAX_ITERATIONS} iterations: the recurrence is "
        "chaotic, or nearly so. Use engine=auto, which is exact for any weights, or lower lr."
    )


class Parallel(Book):
    """Faster than a loop only where cores are idle: narrow layers and long sequences on a GPU."""

    name = "parallel"

    def __init__(self) -> None:
        self._solves = self._iterations = self._most = 0

    def facts(self) -> dict[str, float]:
        """Newton iterations for each sequence of a layer: their mean, and the most."""
        if not self._solves:
            return {}
        return {"iterations": self._iterations / self._solves, "most_iterations": self._most}

    def hidden_states(self, b: Tensor, W: Tensor, U: Tensor, x: Tensor, h0: Tensor) -> Tensor:
        h, iterations = newton(linear(x, U, b), W, h0)
        self._solves += 1
        self._iterations += iterations
        self._most = max(self._most, iterations)
        return h

    def hidden_gradients(self, W: Tensor, h: Tensor, from_o: Tensor) -> Tensor:
        # Backwards in time, A(t) is Wᵀ diag(1 - h(t+1)²). The first A is never used.
        slopes = (1 - h**2).flip(1).roll(1, 1)
        return _solve(W.T * slopes[:, :, None], from_o.flip(1)).flip(1)

    def unroll(self, layer: Layer, u: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        step_bytes = _COPIES * len(u) * layer.width**2 * u.element_size()
        # Scoring takes whole series, far longer than a training window, so it goes in chunks.
        size = u.shape[1] if torch.is_grad_enabled() else max(1, _CHUNK_BYTES // step_bytes)
        limit = torch.cuda.mem_get_info(u.device)[1] // 2 if u.is_cuda else _CPU_BYTES
        if (needed := size * step_bytes) > limit:
            raise UserError(
                f"engine=parallel holds a width × width matrix for every step of every sequence: "
                f"{needed / 2**30:,.1f} GiB here, where the limit is {limit / 2**30:,.1f}. Lower "
                "model.width, data.length or data.batch_size, or use engine=auto."
            )
        chunks = []
        for chunk in u.split(size, 1):
            h, state = super().unroll(layer, chunk, state)
            chunks.append(h)
        return h if len(chunks) == 1 else torch.cat(chunks, 1), state
