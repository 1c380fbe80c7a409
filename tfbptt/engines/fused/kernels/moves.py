"""Copies between the caller's tensors, which are batch first, and a tile's records."""

from tfbptt.engines.fused.kernels.linking import inlined, kernel
from tfbptt.engines.fused.kernels.products import View
from tfbptt.engines.fused.kernels.simd import clear, copy, lanes, load, out_of_line, store
from tfbptt.engines.fused.layout import Call, Plan, Pointer, Tile


@kernel
def move(
    tensor: Pointer, length: int, tile: View, rows: int, steps: int, count: int, inwards: bool
) -> None:
    """Copies `steps` steps between a tensor [rows, length, count] and a tile [steps, rows, ...]."""
    out_of_line()
    for row in range(rows):
        for t in range(steps):
            outer = tensor + (row * length + t) * count
            inner = tile[0] + (t * rows + row) * tile[1]
            target, source = (inner, outer) if inwards else (outer, inner)
            if count == 1:
                target[0] = source[0]
            else:
                copy(target, source, count)


@inlined
def _lags(target: Pointer, newest: Pointer, columns: int, lags: int, exist: int) -> None:
    """The steps from `newest` backwards, with zeros for those before the series' start."""
    if columns == 1:
        for lag in range(lags):
            target[lag] = newest[-lag] if lag < exist else 0
        return
    for lag in range(lags):
        if lag < exist:
            copy(target + lag * columns, newest + -lag * columns, columns)
        else:
            clear(target + lag * columns, columns)


@kernel
def lay_out_lags(
    call: Call, records: Pointer, tile: Tile, start: int, steps: int, lags: int
) -> None:
    """[x(t), ..., x(t - x_lags), known(t-1), ..., known(t - lags)], for a tile's steps."""
    out_of_line()
    spec, head = call.plan.spec, call.plan.spec.head
    from_x = spec.inputs - head.known * head.known_lags
    columns = from_x // (1 + head.x_lags)
    for row in range(tile.rows):
        first = tile.at + row * tile.gap + start
        t = first % head.length
        for s in range(steps):
            u, now = records + (s * tile.rows + row) * call.plan.pitch, first + s
            _lags(u, call.x + now * columns, columns, 1 + head.x_lags, t + s + 1)
            newest = call.known + (now - 1) * head.known
            _lags(u + from_x, newest, head.known, lags, t + s)


@kernel
def restore_past(call: Call, tile: Tile) -> None:
    """Makes the past outputs of the tile's first step the true ones."""
    spec = call.plan.spec
    for row in range(tile.rows):
        at, past = tile.at + row * tile.gap, (tile.first + row) * spec.lags * spec.outputs
        newest = call.known + (at - 1) * spec.outputs
        _lags(call.next_past + past, newest, spec.outputs, spec.lags, at % spec.steps)


@kernel
def move_state(
    plan: Plan, state: Pointer, level: int, tile: View, first: int, rows: int, inwards: bool
) -> None:
    """Copies one layer's part of a state [B, depth, S, H] to or from rows of a tile."""
    length = plan.spec.depth * plan.states
    for part in range(plan.states):
        outer = state + (first * length + level * plan.states + part) * plan.spec.width
        inner = (tile[0] + part * plan.padded, tile[1])
        move(outer, length, inner, rows, 1, plan.spec.width, inwards)


@kernel
def drop(
    call: Call, level: int, target: View, source: View, tile: Tile, start: int, steps: int
) -> None:
    """target = source * keep, for a tile's steps. The padding is copied."""
    out_of_line()
    spec, rows, at = call.plan.spec, tile.rows, tile.at + start
    whole = spec.width - spec.width % lanes(call.keep)
    for row in range(rows):
        for t in range(steps):
            keep = call.keep + ((at + row * tile.gap + t) * spec.depth + level) * spec.width
            to = target[0] + (t * rows + row) * target[1]
            h = source[0] + (t * rows + row) * source[1]
            for j in range(0, whole, lanes(h)):
                store(to + j, load(h + j) * load(keep + j))
            if whole < spec.width:
                store(to + whole, load(h + whole))
                for j in range(whole, spec.width):
                    to[j] *= keep[j]
