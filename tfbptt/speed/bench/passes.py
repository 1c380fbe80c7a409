"""The tables of a module's forward and backward pass, computed as a run computes it."""

import re
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tfbptt.core.batch import Batch
from tfbptt.core.records import Record
from tfbptt.execution.child import Child, Link
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.memory import peak_bytes
from tfbptt.measure.step import random_batch
from tfbptt.models import MODELS, SequenceModule
from tfbptt.speed.bench.contest import Contender, Contest, Entries
from tfbptt.speed.bench.workloads import READS

CUDNN_CELLS = ("tanh", "gru", "lstm")
PROBED_LENGTHS = (128, 12_800)
_HIDDEN = "hidden_recurrent"


def _built(contest: Contest, model: str = "hybrid", **options: Any) -> tuple[SequenceModule, Batch]:
    (steps, rows, width), device = contest.shape, contest.device
    module = MODELS[model](inputs=READS, outputs=1, width=width, **options)
    return module.to(device), random_batch(rows, steps, READS, 1).to(device)


def _one_pass(contest: Contest, engine: str = "auto", **options: Any) -> Contender:
    def results(module: SequenceModule, loss: Tensor) -> list[Any]:
        return [loss.detach(), *(each.grad for each in module.parameters())]

    reference = _built(contest, engine="loop", **options)[0].double()
    module, batch = _built(contest, engine=engine, **options)
    return Contender(
        partial(module.differentiate, batch),
        results(reference, reference.differentiate(batch)),
        partial(results, module),
        judged=engine == "auto" or contest.device.type == "cuda",
    )


def truncated(contest: Contest) -> Record:
    entries: Entries = {
        "full": partial(_one_pass, contest),
        "window 1": partial(_one_pass, contest, backprop={"name": "truncated", "window": 1}),
        "full, native": partial(_one_pass, contest, "native"),
    }
    return contest.run(entries)


def hybrids(contest: Contest) -> Record:
    """Each cell in closed loop, beside the reference and torch's own operator under forcing."""
    entries: Entries = {}
    for cell in CUDNN_CELLS:
        on = partial(_one_pass, contest, cell=cell)
        entries[f"{cell} closed"] = partial(on, "auto", forcing="never")
        entries[f"{cell} closed, loop"] = partial(on, "loop", forcing="never")
        entries[f"{cell} forced, native"] = partial(on, "native")
    engine = _built(contest)[0].network.engine(own_outputs=True).name
    return contest.run(entries) | {"device": contest.device.type, "engine": engine}


def unrolled(contest: Contest) -> Record:
    """Each unroll length beside the whole closed loop. The longest leaves a piece of one step."""
    steps = contest.shape.steps
    entries: Entries = {"hybrid forced, native": partial(_one_pass, contest, "native")}
    for model in ("output_recurrent", "hybrid"):
        on = partial(_one_pass, contest, model=model)
        entries[model] = partial(on, forcing="never")
        for k in sorted({k for k in (1, 2, 4, 16, 64, steps - 1) if 0 < k < steps}):
            entries[f"{model}, K = {k}"] = partial(on, forcing={"name": "never", "unroll": k})
    return contest.run(entries)


def probe(contest: Contest) -> Record:
    """What every run does once, to record its work, span and saved bytes."""
    entries: Entries = {}
    for steps in PROBED_LENGTHS:
        module, batch = _built(contest.at_length(steps))
        entries[f"probe at {steps}"] = partial(Contender, partial(measure_cost, module, batch))
        entries[f"pass at {steps}"] = partial(Contender, partial(module.differentiate, batch))
    return contest.run(entries)


def recomputed(contest: Contest) -> Record:
    """`recompute` beside `full`: time, bytes saved for backward, and the process's peak."""
    ways, on = ("full", "recompute"), partial(_one_pass, contest, model=_HIDDEN)
    entries: Entries = {way: partial(on, backprop=way) for way in ways}
    row = contest.run(entries | {"full, native": partial(on, "native")})
    costs = {way: measure_cost(*_built(contest, _HIDDEN, backprop=way)) for way in ways}
    row["saved_bytes"] = {way: each["memory"]["saved_bytes"] for way, each in costs.items()}
    return row | {"peak_bytes": {way: _peak_bytes(contest, way) for way in ways}}


def _peak_bytes(contest: Contest, way: str) -> int | None:
    """Of a process that does nothing else; None on a system that does not tell."""
    with closing(Child(_send_peak)) as child:
        child.send((contest, way))
        peak: int | None = child.receive()
    return peak


def _send_peak(parent: Link) -> None:
    """Runs one pass, and sends the most bytes that this process has held on the device."""
    contest, way = parent.receive()
    torch.set_num_threads(1)
    module, batch = _built(contest, _HIDDEN, backprop=way)
    module.differentiate(batch)
    # Linux's own count, since getrusage gives a new process the peak of its parent.
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")
    parent.send(peak_bytes(contest.device) or (found and 1024 * int(found[1])))
