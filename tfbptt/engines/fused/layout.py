"""What Python tells a kernel: where everything lies in memory, and how the work is divided.

A thread takes a *shard* of the batch, a *tile* of its rows at a time, and walks the tile through
time a *chunk* of steps at a time, so that what it touches stays in the cache. Each row and step
has one *record* of what the step read and computed. A tile's records, [T, rows, pitch], are its
*tape*. Widths are padded with zeros to whole vectors. Offsets and sizes count numbers, not bytes.

The kernels read these tuples as flat arrays of 64-bit words.
"""

from array import array
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import torch

from tfbptt import cells

# One register of AVX-512 or AVX2, or two of Arm's. Wider vectors would only add padding.
VECTOR_BYTES = 64 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 32
LINE_BYTES = 64  # of the cache
STATELESS, TANH, GRU, LSTM, MINGRU = range(5)
OPEN, IDENTITY, SOFTMAX, SIGMOID, ARGMAX, THRESHOLD = range(6)
NO_LOSS, GAUSSIAN, CATEGORICAL, BERNOULLI = range(4)
# The cells, the rules of feedback and the losses, each in the order of its numbers above.
_CELLS = cells.Stateless, cells.Tanh, cells.GRU, cells.LSTM, cells.MinGRU
_RULES = "identity", "softmax", "sigmoid", "argmax", "threshold"
_LOSSES = "squared_error", "cross_entropy", "binary_cross_entropy"
KINDS = {kind: number for number, kind in enumerate(_CELLS)}
RULES = {rule: number for number, rule in enumerate(_RULES, IDENTITY)}
LOSSES = {name: number for number, name in enumerate(_LOSSES, GAUSSIAN)}
GATES = (1, 1, 3, 4, 2)
STATES = (0, 1, 1, 2, 1)
HAS_W = (0, 1, 1, 1, 0)

_NARROW = 4  # up to this many columns, dot products beat a padded vector
_TILE_ROWS = 96
_TILE_PIECES = 32  # of one sequence; more gain little
_CHUNK_RECORDS = 128
_SHARD_COST = 2_000_000  # multiply-adds, about 50 µs: less than this is not worth a thread
_COPIED_WEIGHTS = 2**27  # each shard has its own copy: the most in all of them together
_GATE_COST = 16  # an activation, in multiply-adds

Pointer = Annotated[Any, "to numbers"]  # in Python an address, and 0 for an absent tensor


class Head(NamedTuple):
    """With a head, one call takes the loss and its gradient, from rest, and lays out the lags."""

    loss: int = NO_LOSS
    window: int = 0  # steps between two cuts of the gradient
    length: int = 0  # of a series, where `steps` may be 1 because each step is a row
    x_lags: int = 0
    known: int = 0  # columns of the true past, where the loop is open
    known_lags: int = 0
    # A closed loop in pieces: the steps of one, and the steps before the first. Its `known` is the
    # truth from which they start.
    unroll: int = 0
    warmup: int = 0


class Tile(NamedTuple):
    """The rows that a thread walks through time together."""

    first: int  # the first one's place among the states and the past outputs
    rows: int
    at: int  # its first step's place in [B, T]
    gap: int  # the steps from one row to the next there


class Spec(NamedTuple):
    """All that a plan depends on."""

    kind: int
    itemsize: int
    batch: int
    steps: int
    width: int
    depth: int
    outputs: int  # 0: no readout, the output is h
    rule: int
    skip: bool
    dropout: bool
    threads: int
    detached: bool
    restores: bool  # whether the truth has all lags, as `Feedback` says
    inputs: int  # what a step reads, less what is fed back
    lags: int  # 0 in a forced pass
    taped: bool = False  # whether a backward pass may follow
    x_grad: bool = False
    past_grad: bool = False
    head: Head = Head()


class Matrix(NamedTuple):
    """A right-hand factor [k, n] in the workspace: as [n/lanes, k, lanes], or if narrow [n, k]."""

    at: int
    k: int
    n: int
    narrow: int


class Level(NamedTuple):
    """One layer of the stack."""

    reads: int
    # In a record. c follows h; so does, for the GRU, what the reset gate multiplies.
    u: int
    h: int
    a: int  # the gates: first their arguments, then their values
    passed: int  # h after dropout
    # In the forward workspace.
    Ut: Matrix
    Wt: Matrix
    b: int
    b_n: int
    # In a record of gradients: at the drive, and at W h. They differ for the GRU alone.
    da: int
    dp: int
    # In the backward workspace.
    U: Matrix
    W: Matrix
    carry: int  # the gradient at the state, [rows, 2 * padded]
    set_aside: int  # the forced pass's `carry`, while a piece goes backwards
    # Among the sums.
    dUt: int
    dW: int
    db: int
    db_n: int


class Plan(NamedTuple):
    spec: Spec
    gates: int
    states: int
    padded: int  # the width
    padded_outputs: int
    reads: int
    shards: int
    tile: int
    chunk: int
    lead: int  # 1 if a tape starts with a step that holds the initial state
    pitch: int
    soft: int  # in a record: the softmax or sigmoid that was fed back
    tape_size: int
    # The forward workspace of one shard. Either workspace starts with a row of zeros.
    forward_size: int
    Vt: Matrix
    St: Matrix
    c: int
    o: int
    p: int
    ring: int  # a tape that is used again: of a chunk with no backward pass, or else of a window
    forced_tape: int  # of the pass that gives the pieces their first states
    # The backward workspace of one shard.
    backward_size: int
    chained: int  # whether a gradient passes through the feedback
    first_read: int  # the first column of u whose gradient is needed
    V: Matrix
    S: Matrix
    one: int
    sums: int  # the parameters' gradients lie together from here on, at these offsets:
    dV: int
    dSt: int
    dc: int
    loss: int
    grads: int  # a chunk of records of gradients, each with do, dh, du and every level's da
    grad_pitch: int
    do: int
    dh: int
    du: int
    dpast: int
    levels: tuple[Level, ...]


class Weights(NamedTuple):
    """A layer's parameters, and where their gradients go."""

    U: Pointer
    b: Pointer
    W: Pointer
    b_n: Pointer
    dU: Pointer
    db: Pointer
    dW: Pointer
    db_n: Pointer


class Call(NamedTuple):
    """The tensors of one pass. A backward pass has gradients in place of the six after `tape`."""

    claimed: int  # counts of shards, which the threads raise
    finished: int
    forwards: int  # 1 if the call goes that way; with a head it goes both
    backwards: int
    plan: Annotated[Any, Plan]
    workspace: Pointer
    tape: Pointer
    x: Pointer
    state: Pointer
    past: Pointer
    o: Pointer
    next_state: Pointer
    next_past: Pointer
    keep: Pointer
    noise: Pointer
    truth: Pointer
    weight: Pointer
    known: Pointer  # the true past, where the loop is open or in pieces
    target: Pointer
    share: Pointer  # of each step in the loss
    loss: Pointer
    V: Pointer
    c: Pointer
    S: Pointer
    dV: Pointer
    dc: Pointer
    dS: Pointer
    layers: tuple[Weights, ...]


class _Space:
    """Hands out offsets, each at the start of a vector."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.size = 0

    def pad(self, count: int) -> int:
        return -(-count // self.lanes) * self.lanes

    def take(self, count: int) -> int:
        self.size += self.pad(count)
        return self.size - self.pad(count)

    def matrix(self, k: int, n: int, may_narrow: bool = False) -> Matrix:
        narrow = may_narrow and n <= _NARROW
        return Matrix(self.take(self.pad(k) * n if narrow else k * self.pad(n)), k, n, narrow)

    def pitch(self) -> int:
        """Rows that lie a large power of two apart would evict each other from the cache."""
        line = self.lanes * LINE_BYTES // VECTOR_BYTES
        return self.size + (0 if self.size % (4 * line) else line)


def _divide(spec: Spec, reads: int) -> tuple[int, int, int]:
    """The number of shards, the rows of a tile and the steps of a chunk."""
    per_unit = reads + _GATE_COST + spec.width * (HAS_W[spec.kind] + 2 * (spec.depth - 1))
    per_step = spec.width * (GATES[spec.kind] * per_unit + spec.outputs)  # about one per weight
    worthwhile = spec.batch * spec.steps * per_step // _SHARD_COST
    shards = max(1, min(spec.threads, spec.batch, worthwhile, _COPIED_WEIGHTS // per_step))
    rows = max(1, -(-spec.batch // shards))
    tile = -(-rows // -(-rows // _TILE_ROWS))
    if spec.head.unroll and spec.kind == STATELESS:
        tile = max(tile, min((spec.steps - spec.head.warmup) // spec.head.unroll, _TILE_PIECES))
    return shards, tile, max(1, min(spec.steps, _CHUNK_RECORDS // tile))


def _words(fields: tuple[Any, ...]) -> Iterator[int]:
    for field in fields:
        yield from _words(field) if isinstance(field, tuple) else (field,)


@lru_cache(maxsize=256)
def plan_for(spec: Spec) -> tuple[Plan, "array[int]"]:
    """The plan, and its words."""
    record, grad, forth, back, sums = (_Space(VECTOR_BYTES // spec.itemsize) for _ in range(5))
    gates, lead, has_W = GATES[spec.kind], min(1, STATES[spec.kind]), HAS_W[spec.kind]
    reads = spec.inputs + spec.lags * spec.outputs
    padded, padded_outputs = record.pad(spec.width), record.pad(spec.outputs)
    drive = gates * padded
    drive_used = drive - padded + spec.width
    shards, tile, chunk = _divide(spec, reads)
    goes_back = spec.taped or spec.head.loss != NO_LOSS
    chained = (spec.rule != OPEN and not spec.detached and goes_back) or spec.past_grad
    first_read = 0 if spec.x_grad else spec.inputs if chained else reads
    for space in (forth, back):
        space.take(max(drive, padded_outputs, reads))

    levels = []
    u = record.take(reads)
    for level in range(spec.depth):
        below = spec.width if level else reads
        h = record.take(2 * padded if spec.kind in (GRU, LSTM) else padded)
        da = grad.take(drive)
        layer = Level(
            reads=below,
            u=u,
            h=h,
            a=h if gates == 1 else record.take(drive),
            passed=(u := record.take(padded) if spec.dropout else h),
            Ut=forth.matrix(below, drive),
            Wt=forth.matrix(has_W * spec.width, drive),
            b=forth.take(drive),
            b_n=forth.take(drive),
            da=da,
            dp=grad.take(drive) if spec.kind == GRU else da,
            U=back.matrix(drive_used, below if level else reads - first_read, not level),
            W=back.matrix(has_W * drive_used, spec.width),
            carry=back.take(lead * tile * 2 * padded),
            set_aside=back.take(lead * tile * 2 * padded * bool(spec.head.unroll)),
            dUt=sums.take(below * drive),
            dW=sums.take(has_W * drive * padded),
            db=sums.take(drive),
            db_n=sums.take(padded),
        )
        levels.append(layer)
    soft = record.take(0 if spec.rule in (OPEN, IDENTITY) else spec.outputs)
    do, dh, du = grad.take(spec.outputs), grad.take(padded), grad.take(reads - first_read)
    window = min(spec.head.window, spec.steps) or chunk
    if spec.head.unroll:
        window = max(spec.head.unroll, spec.head.warmup)
    forced_steps = lead * (1 + spec.steps) * bool(spec.head.unroll)
    pitch, grad_pitch = record.pitch(), grad.pitch()

    # Arguments are evaluated in order: each size comes after its space's use.
    plan = Plan(
        spec=spec,
        gates=gates,
        states=STATES[spec.kind],
        padded=padded,
        padded_outputs=padded_outputs,
        reads=reads,
        shards=shards,
        tile=tile,
        chunk=chunk,
        lead=lead,
        pitch=pitch,
        soft=soft,
        tape_size=spec.batch * (lead + spec.steps) * pitch,
        Vt=forth.matrix(spec.width, spec.outputs, True),
        St=forth.matrix(spec.skip * reads, spec.outputs),
        c=forth.take(spec.outputs),
        o=forth.take(tile * chunk * padded_outputs),
        p=forth.take(tile * drive if spec.kind == GRU else 0),
        ring=forth.take(0 if spec.taped else tile * (lead + window) * pitch),
        forced_tape=forth.take(tile * forced_steps * pitch),
        forward_size=forth.size,
        chained=chained,
        first_read=first_read,
        V=back.matrix(spec.outputs, spec.width),
        S=back.matrix(spec.skip * spec.outputs, reads - first_read),
        one=back.take(1),
        grads=back.take(tile * chunk * grad_pitch),
        grad_pitch=grad_pitch,
        do=do,
        dh=dh,
        du=du,
        dpast=back.take(tile * (spec.lags * spec.outputs + back.lanes)),
        sums=back.size,
        dV=sums.take(spec.outputs * padded),
        dSt=sums.take(spec.skip * reads * padded_outputs),
        dc=sums.take(spec.outputs),
        loss=sums.take(1),
        backward_size=back.size + sums.size,
        levels=tuple(levels),
    )
    return plan, array("q", _words(plan))
