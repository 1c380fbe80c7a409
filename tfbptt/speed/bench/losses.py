"""Races of a module's whole loss: truncated windows, closed loops, and the probe of its cost."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from tfbptt.core.batch import Batch
from tfbptt.core.records import Record
from tfbptt.measure.cost import measure_cost
from tfbptt.models import Hybrid
from tfbptt.speed.bench.race import Contender, Entry, race
from tfbptt.speed.bench.workloads import READS, Dimensions

CUDNN_CELLS = ("tanh", "gru", "lstm")
PROBED_LENGTHS = (128, 12_800)


def random_batch(shape: Dimensions, device: torch.device) -> Batch:
    torch.manual_seed(0)
    x, y = (torch.randn(shape.batch, shape.steps, each) for each in (READS, 1))
    # Errors around zero would cancel in the output bias's gradient, and leave only its rounding.
    return Batch(x, y + 1, torch.ones(shape.batch, shape.steps, dtype=torch.bool)).to(device)


def _hybrid(shape: Dimensions, device: torch.device, **keys: Any) -> Hybrid:
    return Hybrid(inputs=READS, outputs=1, width=shape.width, **keys).to(device)


def _differentiated(shape: Dimensions, device: torch.device, engine: str, **keys: Any) -> Contender:
    batch = random_batch(shape, device)

    def results(module: Hybrid, loss: Tensor) -> list[Any]:
        return [loss.detach(), *(each.grad for each in module.parameters())]

    reference = _hybrid(shape, device, engine="loop", **keys).double()
    module = _hybrid(shape, device, engine=engine, **keys)
    return Contender(
        partial(module.differentiate, batch),
        results(reference, reference.differentiate(batch)),
        partial(results, module),
        judged=engine == "auto" or device.type == "cuda",
    )


def race_truncated(shape: Dimensions, rounds: int, device: torch.device) -> Record:
    on = partial(_differentiated, shape, device)
    entries: dict[str, Entry] = {
        "full": partial(on, "auto"),
        "window 1": partial(on, "auto", backprop={"name": "truncated", "window": 1}),
        "full, native": partial(on, "native"),
    }
    return {"shape": shape._asdict(), **race(entries, rounds, device)}


def race_hybrids(shape: Dimensions, rounds: int, device: torch.device) -> Record:
    """Each cell in closed loop, beside the reference and torch's own operator under forcing."""
    entries: dict[str, Entry] = {}
    for cell in CUDNN_CELLS:
        on = partial(_differentiated, shape, device, cell=cell)
        entries[f"{cell} closed"] = partial(on, "auto", forcing="never")
        entries[f"{cell} closed, loop"] = partial(on, "loop", forcing="never")
        entries[f"{cell} forced, native"] = partial(on, "native")
    row = {"shape": shape._asdict(), "device": device.type}
    engine = _hybrid(shape, device).network.engine(own_outputs=True).name
    return row | {"engine": engine, **race(entries, rounds, device)}


def race_probe(rounds: int, device: torch.device) -> Record:
    """What every run does once, to record its work, span and saved bytes."""
    shape = Dimensions(PROBED_LENGTHS[0], 4, 32)
    module = _hybrid(shape, device)
    entries: dict[str, Entry] = {}
    for steps in PROBED_LENGTHS:
        batch = random_batch(shape._replace(steps=steps), device)
        entries[f"probe at {steps}"] = partial(
            Contender, partial(measure_cost, module, batch), None
        )
        entries[f"pass at {steps}"] = partial(Contender, partial(module.differentiate, batch), None)
    return {"shape": shape._asdict(), **race(entries, rounds, device)}
