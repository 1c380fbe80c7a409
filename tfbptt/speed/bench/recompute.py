"""`backprop=recompute` beside `full`: time, bytes saved for backward, and the process's peak."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from tfbptt.core.records import Record
from tfbptt.execution.child import Child, Link
from tfbptt.measure.memory import process_bytes, saved_bytes
from tfbptt.models import HiddenRecurrent
from tfbptt.speed.bench.losses import random_batch
from tfbptt.speed.bench.race import Contender, Entry, race
from tfbptt.speed.bench.workloads import READS, Dimensions

_WAYS = ("full", "recompute")


def _pass(
    shape: Dimensions,
    device: torch.device,
    way: str,
    engine: str,
    dtype: torch.dtype = torch.float32,
) -> tuple[Callable[[], list[Tensor]], list[Tensor]]:
    """What gives a batch's loss and its gradients; and the batch and the parameters."""
    module = HiddenRecurrent(
        inputs=READS, outputs=1, width=shape.width, backprop=way, engine=engine
    )
    parameters = list(module.to(device, dtype).parameters())
    batch = random_batch(shape, device)

    def run() -> list[Tensor]:
        loss = module.loss(batch)
        return [loss.detach(), *torch.autograd.grad(loss, parameters)]

    return run, [*batch, *parameters]


def _send_peak(parent: Link) -> None:
    """Runs one pass, and sends the most bytes that this process has held on the device."""
    shape, device, way = parent.receive()
    torch.set_num_threads(1)
    _pass(shape, device, way, "auto")[0]()
    if device.type == "cuda":
        parent.send(torch.cuda.max_memory_allocated())
    else:  # not getrusage, whose peak a new process inherits from its parent
        parent.send(process_bytes("VmHWM"))


def _peak_bytes(shape: Dimensions, device: torch.device, way: str) -> int | None:
    """Of a process that does nothing else; None on a system that does not tell."""
    if device.type == "cpu" and process_bytes("VmHWM") is None:
        return None
    with closing(Child(_send_peak)) as child:
        child.send((shape, device, way))
        return int(child.receive())


def race_recompute(shape: Dimensions, rounds: int, device: torch.device) -> Record:
    expected = _pass(shape, device, "full", "loop", torch.float64)[0]()
    passes = {way: _pass(shape, device, way, "auto") for way in _WAYS}
    entries: dict[str, Entry] = {
        way: partial(Contender, run, expected) for way, (run, _) in passes.items()
    }
    native = _pass(shape, device, "full", "native")[0]
    entries["full, native"] = partial(Contender, native, expected, judged=False)
    return {
        "shape": shape._asdict(),
        **race(entries, rounds, device),
        "saved_bytes": {way: saved_bytes(*each) for way, each in passes.items()},
        "peak_bytes": {way: _peak_bytes(shape, device, way) for way in _WAYS},
    }
