"""A closed loop in pieces, whose length is the unroll length.

Each piece starts from the carry that teacher forcing gives at its first step, and then runs on its
own outputs. No piece needs another, so they fold into the batch: this is multiple shooting.
Shapes: B batch, T steps, I inputs, O outputs.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tfbptt.core.batch import Carry, map_carries

if TYPE_CHECKING:
    from tfbptt.network.base import Draws, Network


class Unrolled(NamedTuple):
    """The carry of a closed loop in pieces."""

    forced: Carry
    piece: Carry | None = None  # of the piece that is under way; in the warm-up there is none


def in_pieces(
    network: "Network", x: Tensor, truth: Tensor, carry: Unrolled, draws: "Draws"
) -> tuple[Tensor, Unrolled]:
    """x [B, T, I] and the truth give o [B, T, O]. The T steps may begin within a piece."""
    assert draws.starts
    steps, unroll, (forced, piece) = x.shape[1], draws.starts.step, carry
    first = min(max(draws.starts.start, draws.starts.start % unroll), steps)
    more_follow, teacher = draws.starts.stop > steps, draws._replace(weight=None)

    def run(start: int, stop: int, before: Carry, drawn: "Draws") -> tuple[Tensor, Carry]:
        part = slice(start, stop)
        # Two passes start from this carry, and a user's module may change its state in place.
        before = before if network.foldable else map_carries(Tensor.clone, before)
        return network.run(x[:, part], truth[:, part], before, drawn.during(part))

    outputs = []
    if first:
        o, forced = run(0, first, forced, teacher)
        if piece is not None:
            o, piece = run(0, first, piece, draws)
        outputs.append(o)
    # One turn of the loop takes all pieces if they fold into the batch, and else a single one.
    turn = steps if network.foldable else unroll
    for start in range(first, steps, turn):
        part = slice(start, stop := min(start + turn, steps))
        if stop - start > unroll:
            given = x[:, part], truth[:, part]
            carries = network.carries(*given, forced, teacher.during(part), unroll)
            o, piece = _side_by_side(network, *given, carries, draws.during(part), unroll)
        else:
            o, piece = run(start, stop, forced, draws)
        outputs.append(o)
        if more_follow or stop < steps:
            forced = run(start, stop, forced, teacher)[1]
    return torch.cat(outputs, 1) if outputs[1:] else outputs[0], Unrolled(forced, piece)


def _side_by_side(
    network: "Network", x: Tensor, truth: Tensor, carries: Carry, draws: "Draws", unroll: int
) -> tuple[Tensor, Carry]:
    """Gives o [B, T, O] and the last piece's carry. That piece may be short: it then leaves the
    batch early, so that no step is spent on padding."""
    rows, steps = x.shape[:2]
    missing, whole = -steps % unroll, (steps - 1) // unroll * rows  # rows of the earlier pieces

    def folded(values: Tensor) -> Tensor:
        values = pad(values, (0, 0) * (values.ndim - 2) + (0, missing)) if missing else values
        return values.unflatten(1, (-1, unroll)).transpose(0, 1).flatten(0, 1)

    x, truth = folded(x), folded(truth)
    by_step = {key: folded(each) for key, each in draws.by_step().items()}

    def run(count: int | None, part: slice, before: Carry) -> tuple[Tensor, Carry]:
        drawn = draws._replace(**{key: each[:count] for key, each in by_step.items()})  # type: ignore[arg-type]
        return network.run(x[:count, part], truth[:count, part], before, drawn.during(part))

    o, after = run(None, slice(0, unroll - missing), carries)
    if missing:
        earlier = map_carries(lambda each: each[:whole], after)
        rest = run(whole, slice(unroll - missing, unroll), earlier)[0]
        o = torch.cat([o, pad(rest, (0, 0, 0, 0, 0, rows))], 1)
    o = o.unflatten(0, (-1, rows)).transpose(0, 1).flatten(1, 2)
    return o[:, :steps] if missing else o, map_carries(lambda each: each[whole:], after)
