"""The loss and gradient of a closed loop in pieces, each of which starts from the true past.

The warm-up counts as one more piece. A piece that carries no loss is left out.
"""

from tfbptt.engines.fused.kernels.backward import backward_steps
from tfbptt.engines.fused.kernels.forward import through_layers
from tfbptt.engines.fused.kernels.linking import inlined, kernel
from tfbptt.engines.fused.kernels.loss import there_and_back
from tfbptt.engines.fused.kernels.moves import lay_out_lags, restore_past
from tfbptt.engines.fused.kernels.simd import clear, copy, lanes, load, store
from tfbptt.engines.fused.layout import Call, Pointer, Tile


@inlined
def _scored(call: Call, tile: Tile, size: int) -> bool:
    for row in range(tile.rows):
        for t in range(size):
            if call.share[tile.at + row * tile.gap + t]:
                return True
    return False


@kernel
def _piece(call: Call, forth: Pointer, back: Pointer, tile: Tile, start: int, size: int) -> None:
    """Its first state lies at the ring's start."""
    piece = Tile(tile.first * call.plan.tile, tile.rows, tile.at + start, tile.gap)
    if _scored(call, piece, size):
        restore_past(call, piece)
        there_and_back(call, forth, back, piece, 0, size)


@kernel
def _without_state(call: Call, forth: Pointer, back: Pointer, tile: Tile) -> None:
    """Side by side run the pieces of one sequence, or one piece of each: whichever are more."""
    spec, most = call.plan.spec, call.plan.tile
    size, first = spec.head.unroll, spec.head.warmup
    count = (spec.steps - first) // size
    if min(count, most) > tile.rows:
        for row in range(tile.rows):
            for done in range(0, count, most):
                pieces = Tile(tile.first, min(most, count - done), tile.at + row * tile.gap, size)
                _piece(call, forth, back, pieces, first + done * size, size)
    else:
        for done in range(count):
            _piece(call, forth, back, tile, first + done * size, size)
    rest = first + count * size
    _piece(call, forth, back, tile, rest, spec.steps - rest)
    _piece(call, forth, back, tile, 0, first)


@kernel
def _with_state(call: Call, forth: Pointer, back: Pointer, tile: Tile) -> None:
    """A forced pass gives the states. It then goes backwards, and takes in each piece's gradient
    at the step at which that piece began."""
    plan, spec, head = call.plan, call.plan.spec, call.plan.spec.head
    stride, carried = tile.rows * plan.pitch, tile.rows * 2 * plan.padded
    last = head.warmup + (spec.steps - head.warmup - 1) // head.unroll * head.unroll
    tape = forth + (plan.forced_tape + stride)
    clear(forth + plan.forced_tape, stride)
    for t in range(0, last, plan.chunk):
        steps = min(plan.chunk, last - t)
        lay_out_lags(call, tape + t * stride, tile, t, steps, spec.lags)
        through_layers(call, forth, tape + t * stride, tile, t, steps)
    for d in range(spec.depth):
        clear(back + plan.levels[d].carry, carried)
    start, stop = last, spec.steps
    while stop:
        if start < last:
            backward_steps(call, back, tape + start * stride, tile, start, stop - start, False)
        for d in range(spec.depth):
            copy(back + plan.levels[d].set_aside, back + plan.levels[d].carry, carried)
            clear(back + plan.levels[d].carry, carried)
        copy(forth + plan.ring, tape + (start - 1) * stride, stride)
        _piece(call, forth, back, tile, start, stop - start)
        for d in range(spec.depth):
            carry, forced = back + plan.levels[d].carry, back + plan.levels[d].set_aside
            for j in range(0, carried, lanes(carry)):
                store(carry + j, load(carry + j) + load(forced + j))
        start, stop = start - head.unroll if start > head.warmup else 0, start


@kernel
def pieces_tile(call: Call, forth: Pointer, back: Pointer, tile: Tile) -> None:
    if call.plan.lead:
        _with_state(call, forth, back, tile)
    else:
        _without_state(call, forth, back, tile)
