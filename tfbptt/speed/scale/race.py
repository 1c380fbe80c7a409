"""Counts each network's cost at each size, and times all of their steps in one race."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path

import torch

from tfbptt.core.batch import Batch
from tfbptt.core.machine import hardware, software, true_float32
from tfbptt.core.records import Record, write_record
from tfbptt.core.stats import geometric
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.timing import one_thread, time_in_turns
from tfbptt.models import MODELS, SequenceModule
from tfbptt.speed.scale.findings import SCALE, conclusions
from tfbptt.speed.scale.plan import ARMS, Scale, Size, Sweep


def training_step(module: SequenceModule, batch: Batch, threads: int) -> Callable[[], None]:
    """Forward, backward, clipping and the update, as a fit takes them."""
    optimizer = module.configure_optimizers()

    def step() -> None:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        module.differentiate(batch)
        module.on_before_optimizer_step(optimizer)
        optimizer.step()

    return step


@true_float32()  # TF32 would speed up cuDNN's networks alone
def run_scale(scale: Scale, sweeps: list[Sweep], device: torch.device, folder: Path) -> Record:
    """Writes the record to the folder, and returns it."""
    sizes = list(dict.fromkeys([*(size for each in sweeps for size in each.sizes), scale.middle]))
    with one_thread():
        machine = hardware(device)
        points, disturbed = _race(scale, sizes, device)
    record = {
        "config": asdict(scale),
        "hardware": machine,
        **software(),
        "disturbed": disturbed,
        "points": points,
    }
    return write_record(folder / SCALE, record | conclusions(record, sweeps))


def _race(scale: Scale, sizes: list[Size], device: torch.device) -> tuple[list[Record], str | None]:
    @cache
    def batch_of(rows: int, steps: int) -> Batch:
        generator = torch.Generator().manual_seed(0)
        x, y = (
            torch.randn(rows, steps, columns, generator=generator)
            for columns in (scale.inputs, scale.outputs)
        )
        return Batch(x, y, torch.ones(rows, steps, dtype=torch.bool)).to(device)

    points, steps = [], {}
    for size in sizes:
        batch = batch_of(size.batch, size.length)
        for arm in ARMS:
            # With no learning rate the update costs the same, and every round has the same weights.
            arguments = scale.arguments(arm, size.width) | {"lr": 0.0}
            module = MODELS[arm.partition("+")[0]](**arguments).to(device)
            points.append({"arm": arm, **size._asdict(), **_described(module, batch)})
            steps[f"{arm} {size}"] = training_step(module, batch, size.threads)
    most_threads = max(each.threads for each in sizes)
    seconds, disturbed = time_in_turns(steps, device, scale.rounds, most_threads)
    for point, times in zip(points, seconds.values(), strict=True):
        point["rounds_ms"] = [1000 * each for each in times]
        point["step_ms"] = geometric(point["rounds_ms"])["mean"]
    return points, disturbed


def _described(module: SequenceModule, batch: Batch) -> Record:
    network, closed = module.network, module.own_outputs
    engine = network.engine(closed)
    engine.prepare(network.request(closed))
    cost = measure_cost(module, batch)
    return {
        "engine": engine.name,
        # A forced pass without a state has no steps to loop over, whatever its engine.
        "python_loop": engine.name == "loop" and bool(closed or network.stack.kind.states),
        "units": network.stack.width,
        "parameters": sum(each.numel() for each in module.parameters()),
        "work": cost["parallelism"]["work"],
        "span": cost["parallelism"]["span"],
        "saved_bytes": cost["memory"]["saved_bytes"],
    }
