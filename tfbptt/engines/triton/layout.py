"""All that a pair of kernels is compiled for, and where a step's values lie in its record.

Batch, length, dropout, noise and forcing are no part of a plan, so that one pair of kernels trains
and scores a network, and it is the very pair that was checked.
Shapes: H width, O outputs, L output lags, G gates, S state tensors.
"""

from dataclasses import dataclass

from tfbptt.cells import GRU, LSTM, Cell, Layer, MinGRU, Stateless, Tanh

# How many vectors [H] a step keeps of a layer's gates.
KEPT: dict[type[Layer], int] = {Stateless: 1, Tanh: 1, GRU: 4, LSTM: 4, MinGRU: 2}
# Of the width and of the outputs. Each sequence reads all weights at every step, so beyond this
# the loop's matrix products, which share them among the batch, are the better way.
MAX_UNITS = 512


@dataclass(frozen=True)
class KernelPlan:
    """A record holds the past [L*O] and the state [depth, S, H] that a step reads, then each
    layer's gates and its output after dropout, and last the outputs' probabilities [O].

    The backward pass fills records of the same form with gradients: of the past, of the state,
    of the gates' arguments, and last of o.
    """

    cell: str
    gates: int
    states: int
    has_W: bool
    width: int
    depth: int
    outputs: int
    past: int  # L*O; 0 in a forced pass
    rule: str
    skip: bool
    state_at: int
    layers_at: int
    layer_pitch: int
    output_at: int  # from the start of its layer's part
    rule_at: int
    pitch: int
    warps: int
    tile: int  # how many weights the threads load at once


def _aligned(size: int) -> int:
    """A thread loads four neighbours at once if it knows that they start at a multiple of four."""
    return -(-size // 4) * 4


def plan_for(
    kind: type[Layer], width: int, depth: int, outputs: int, lags: int, rule: str, skip: bool
) -> KernelPlan:
    past, has_W = lags * outputs, issubclass(kind, Cell)
    state_at = _aligned(past)
    layers_at = state_at + _aligned(depth * kind.states * width)
    output_at = _aligned(KEPT[kind] * width)
    layer_pitch = output_at + _aligned(width)
    rule_at = layers_at + depth * layer_pitch
    # Warps wait for each other at every sum, so there are no more than have 8 weights a thread.
    weights = max(width, outputs) * max(4, past, width if has_W or depth > 1 else 0)
    warps = next((each for each in (1, 2, 4) if weights <= 8 * 32 * each), 8)
    return KernelPlan(
        kind.__name__,
        kind.gates,
        kind.states,
        has_W,
        width,
        depth,
        outputs,
        past,
        rule,
        skip,
        state_at,
        layers_at,
        layer_pitch,
        output_at,
        rule_at,
        pitch=rule_at + _aligned(outputs),
        warps=warps,
        tile=16 * 32 * warps,
    )
