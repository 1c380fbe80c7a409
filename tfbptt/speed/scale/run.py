"""Counts each network's cost at each size, and times all of their steps in turns."""

from dataclasses import asdict
from functools import cache
from pathlib import Path

import torch

from tfbptt.core.batch import Batch
from tfbptt.core.machine import hardware, software, true_float32
from tfbptt.core.records import Record, write_record
from tfbptt.core.timings import in_python_loop
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.step import random_batch, training_step
from tfbptt.measure.timing import time_in_turns, using_threads
from tfbptt.models import MODELS, SequenceModule
from tfbptt.speed.scale.findings import SCALE, conclusions
from tfbptt.speed.scale.sizes import Scale, Sweep


@true_float32()  # TF32 would speed up cuDNN's networks alone
@using_threads(1)
def run_scale(scale: Scale, sweeps: list[Sweep], device: torch.device, folder: Path) -> Record:
    """Writes the record to the folder, and returns it."""
    columns = scale.inputs, scale.outputs
    batch_at = cache(lambda rows, n: random_batch(rows, n, *columns).to(device))
    points, steps, threads = {}, {}, {}
    for size in dict.fromkeys([*(size for each in sweeps for size in each.sizes), scale.middle]):
        batch = batch_at(size.batch, size.length)
        for arm in size.arms:
            arguments = scale.arguments(arm, size.width, size.unroll)
            module = MODELS[arm.partition("+")[0]](**arguments).to(device)
            points[arm, size] = {"arm": arm, **size._asdict(), **_described(module, batch)}
            steps[arm, size], threads[arm, size] = training_step(module, batch), size.threads
    timings = time_in_turns(steps, device, scale.rounds, threads)
    for key, point in points.items():
        point.update(rounds_ms=timings.ms[key], step_ms=timings.median(key))
    record = {"config": asdict(scale), "hardware": hardware(device), **software()}
    record |= {"disturbed": timings.disturbed, "points": list(points.values())}
    return write_record(folder / SCALE, record | conclusions(record, sweeps))


def _described(module: SequenceModule, batch: Batch) -> Record:
    network, closed = module.network, module.own_outputs
    engine = network.engine(closed)
    engine.prepare(network.request(closed))
    cost = measure_cost(module, batch)
    return {
        "engine": engine.name,
        "python_loop": in_python_loop(engine.name, module.name, "never" if closed else "always"),
        "units": network.stack.width,
        "parameters": sum(each.numel() for each in module.parameters()),
        "work": cost["parallelism"]["work"],
        "span": cost["parallelism"]["span"],
        "saved_bytes": cost["memory"]["saved_bytes"],
    }
