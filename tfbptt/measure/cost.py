"""What one training pass of a module costs in operations and in memory."""

import copy
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tfbptt.core.batch import Batch, held
from tfbptt.core.errors import UserError
from tfbptt.core.options import Backprop
from tfbptt.core.records import Record
from tfbptt.engines import Engine
from tfbptt.measure.memory import saved_bytes
from tfbptt.measure.work_span import Uncounted, work_and_span
from tfbptt.models import SequenceModule

# These engines repeat the same operations at each step, so a long pass's counts follow from those
# of a few short ones.
_STEP_BY_STEP = ("loop", "book")
_SETTLED = 4  # steps, after which the ends of a pass no longer affect each other

Counts = np.ndarray  # [2] of Python's integers: work and span


def measure_cost(module: SequenceModule, batch: Batch) -> Record:
    """The `parallelism` and `memory` of a record, from a copy, so the module stays as it is."""
    probe, batch = copy.deepcopy(module).train(), batch._replace(y=held(batch.y))
    steps = batch.mask.shape[1]
    way, window = module.backprop.name, module.backprop.window_size(steps)

    def one_pass(steps: int) -> None:
        probe.zero_grad()
        # At the end of training, when any steps that are forced first are over.
        probe.loss(Batch(*(each[:, :steps] for each in batch)), progress=1.0).backward()

    def counts(windows: int, window: int, rest: int) -> Counts:
        probe.backprop = Backprop(way, None if way == "full" else window)
        return np.array(work_and_span(lambda: one_pass(windows * window + rest)), object)

    # Truncation frees each window before the next, so two windows are enough to reach the peak.
    kept = min(steps, 2 * window) if way == "truncated" else steps
    saved = saved_bytes(lambda: one_pass(kept), without=[*batch, *probe.parameters()])
    if probe.options.network:
        return {"parallelism": _own_network_counts(probe, batch), "memory": {"saved_bytes": saved}}
    probe.network.unfuse(probe.own_outputs)
    measured_on = probe.network.engine(probe.own_outputs).name
    windows, rest = divmod(steps, window)
    reach = max(probe.network.past_x[0], probe.network.past_y[0])
    warmup, unroll = probe.options.warmup, probe.forcing.unroll_at(probe.options, steps)
    if 1 < unroll < steps - warmup:

        def in_pieces(pieces: int, size: int, left: int) -> Counts:
            probe.forcing.unroll = size
            return counts(1, warmup + pieces * size + left, 0)

        pieces, left = divmod(steps - warmup, unroll)
        # With a state, the longest chain ends in the last piece or the one before it.
        like = "truncated" if probe.network.has_state else way
        work, span = (
            _from_short_passes(in_pieces, like, pieces, unroll, left, reach)
            if way == "full"
            else counts(windows, window, rest)
        )
    elif measured_on in _STEP_BY_STEP:
        probe.options.warmup = 0  # or a short pass would be all warm-up, and so no closed loop
        work, span = _from_short_passes(counts, way, windows, window, rest, reach)
    elif measured_on == "scan":  # windows cost alike, but not in proportion to their length
        few = _few_windows(window, reach)
        work, span = _extended(lambda n: counts(n, window, rest), windows, few)
    else:
        work, span = counts(windows, window, rest)
    return {
        "parallelism": {"work": work, "span": span, "measured_on": measured_on},
        "memory": {"saved_bytes": saved},
    }


def _own_network_counts(probe: SequenceModule, batch: Batch) -> Record:
    """Counts a few rows, but at their full length, since attention's cost is not linear in that.

    It counts on the CPU, where torch's fused RNNs and attention have plain equivalents.
    """
    probe.cpu()
    longest = int(batch.mask.sum(1).argmax())

    def counts(rows: int) -> Counts:
        alike = Batch(*(each[[longest] * rows].cpu() for each in batch))
        probe.zero_grad()
        return np.array(work_and_span(lambda: probe.loss(alike, progress=1.0).backward()), object)

    found: Record = {"measured_on": probe.network.engine(probe.own_outputs).name}
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about flags of hardware that is not here
            torch.backends.mkldnn.flags(enabled=False),
            sdpa_kernel(SDPBackend.MATH),
        ):
            work, span = _extended(counts, len(batch.mask), 2)
    except (Uncounted, UserError) as error:
        cause = error if isinstance(error, Uncounted) else f"it fails on a CPU: {error.__cause__}"
        return found | {"work": None, "span": None, "reason": str(cause)}
    return found | {"work": work, "span": span}


def _from_short_passes(
    counts: Callable[[int, int, int], Counts],
    way: str,
    windows: int,
    window: int,
    rest: int,
    reach: int,
) -> Counts:
    """The counts for that many `windows` of `window` steps, followed by `rest` steps.

    Past the lags' `reach`, each further step adds the same, and so does each further window.
    """
    # Under truncation the longest chain ends in the last window or in the one before it,
    # depending on their sizes, so those stay as they are.
    short = window if way == "truncated" else reach + _SETTLED

    def with_windows(n: int) -> Counts:
        def with_window(size: int) -> Counts:
            return _extended(lambda left: counts(n, size, left), rest, short)

        # The window stays longer than any rest that is probed, which would else be a window too.
        return _extended(with_window, window, 2 * short + 1 if rest else short)

    return _extended(with_windows, windows, _few_windows(window, reach))


def _few_windows(window: int, reach: int) -> int:
    """From this many on, each further window adds the same."""
    return 3 + math.ceil(reach / window)


def _extended(counts: Callable[[int], Counts], size: int, start: int) -> Counts:
    """The counts at `size`, given that each unit of size beyond `start` adds the same."""
    if size <= 2 * start:
        return counts(size)
    first = counts(start)
    return first + (size - start) * (counts(start + 1) - first)


def warm_up(module: SequenceModule, batch: Batch, mixed: bool) -> Engine:
    """Gives the engine that will train. If it or the optimiser refuses the job, it does so here.

    Compiling and a GPU's first calls happen here too, so that no timing includes them. That holds
    for the steps that are teacher-forced first, and for those after them.
    """
    probe = copy.deepcopy(module)
    optimizer = probe.build_optimizer()
    with training_precision(module, mixed):
        for own_outputs in {False, module.own_outputs}:
            module.network.prepare(own_outputs)
        if batch.x.is_cuda:
            probe.update(optimizer, batch)
            for progress in (0.0, 1.0):
                module.differentiate(batch, progress=progress)  # it records a CUDA graph
            module.zero_grad()
        return module.network.engine(module.own_outputs)


def training_precision(module: SequenceModule, mixed: bool) -> torch.autocast:
    # A cached cast would carry no gradient if it was first made outside the graph.
    return torch.autocast(module.device.type, torch.bfloat16, mixed, cache_enabled=False)
