"""What one training pass of a module costs in operations and in memory."""

import copy

from tfbptt.core.batch import Batch
from tfbptt.core.records import Record
from tfbptt.modules.base import SequenceModule
from tfbptt.probes.graph import work_and_span
from tfbptt.probes.memory import saved_bytes


def measure_cost(module: SequenceModule, batch: Batch) -> Record:
    """The `parallelism` and `memory` of a record, from a copy, so the module stays as it is."""
    probe = copy.deepcopy(module).train()

    def one_pass() -> None:
        probe.zero_grad()
        probe.loss(batch).backward()

    saved = saved_bytes(one_pass, without=[*batch, *probe.parameters()])
    if probe.network.engine(probe.closed_loop).opaque:
        probe.network.engine_name = "loop"
    work, span = work_and_span(one_pass)
    measured_on = probe.network.engine(probe.closed_loop).name
    return {
        "parallelism": {"work": work, "span": span, "measured_on": measured_on},
        "memory": {"saved_bytes": saved},
    }
