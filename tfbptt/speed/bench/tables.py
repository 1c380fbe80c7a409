"""Who races whom. A table is a list of rows, and a row is one race at one shape."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, field
from functools import partial

import torch

from tfbptt.cells import CELLS
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.fields import Options, option
from tfbptt.core.machine import cores
from tfbptt.core.options import Device
from tfbptt.core.records import Record
from tfbptt.engines import ENGINES, choose
from tfbptt.speed.bench.losses import race_hybrids, race_probe, race_truncated
from tfbptt.speed.bench.peers import jax_scan, torch_module, tsfast_narx
from tfbptt.speed.bench.race import Contender, Entry, race
from tfbptt.speed.bench.recompute import race_recompute
from tfbptt.speed.bench.start import race_start
from tfbptt.speed.bench.step import STEPS, race_steps
from tfbptt.speed.bench.workloads import (
    Dimensions,
    OutputRecurrence,
    Recurrence,
    large_product,
    workload,
)

WORKLOADS = (*CELLS, "closed", "forced")
TABLES = (
    *WORKLOADS,
    "hybrid",
    "threads",
    "step",
    "truncated",
    "recompute",
    "length",
    "probe",
    "start",
)
THREADED_BATCH = 32
LONGER = 10
_MAX_VALUES = 2**28  # of one sequence of hidden states
_MAX_WIDTH = 4096


@dataclass
class Bench(Options):
    """The config keys of `tfbptt bench`. A shape is [steps, batch, width]."""

    shapes: list[list[int]]
    length_shape: list[int]
    recompute_shape: list[int]
    rounds: int = option(MISSING, 1, 1000)
    only: list[str] = field(default_factory=list)
    device: Device = field(default_factory=Device)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.device.check_plain("bench")
        for name in self.only:
            check_choice("only", name, TABLES)
        if not self.shapes:
            raise UserError("shapes is empty. Give at least one, such as shapes=[[256,16,32]].")
        for shape in self.shapes:
            _check_shape("shapes", shape)
        _check_shape("length_shape", self.length_shape, LONGER)
        _check_shape("recompute_shape", self.recompute_shape)


def _check_shape(key: str, shape: Sequence[int], times: int = 1) -> None:
    if len(shape) != 3 or not all(isinstance(each, int) and each > 0 for each in shape):
        raise UserError(f"{key} has {shape}. Give [steps,batch,width], each at least 1.")
    if times * shape[0] * shape[1] * shape[2] > _MAX_VALUES or shape[2] > _MAX_WIDTH:
        raise UserError(
            f"{key} has {shape}, too large for the reference's memory. Keep steps × batch × width "
            f"within {_MAX_VALUES // times:,}, and the width within {_MAX_WIDTH:,}."
        )


@contextmanager
def _one_core(device: torch.device) -> Iterator[None]:
    """JAX has no setting for one thread, but its threads inherit the core that they start on."""
    if device.type != "cpu" or not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _engines_and_peers(name: str, shape: Dimensions, rounds: int, device: torch.device) -> Record:
    work = workload(name, shape, device)
    entries: dict[str, Entry] = {
        engine: partial(work.on, engine)
        for engine, kind in ENGINES.items()
        if kind().refusal(work.request) is None
        and (work.kind.states or engine in ("fused", "loop"))  # others would repeat `loop`
        and engine != "triton"  # raced only as `auto`: it unrolls no lone layer but a minGRU
    }
    auto = choose("auto", work.request).name
    entries = {auto: partial(work.on, auto)} | entries
    if isinstance(work, Recurrence) and name == "mingru":
        entries["jax"] = partial(jax_scan, work)
        entries["jax, associative"] = partial(jax_scan, work, associative=True)
    elif isinstance(work, Recurrence):
        entries["torch"], entries["jax"] = partial(torch_module, work), partial(jax_scan, work)
        entries["floor"] = work.floor
    elif isinstance(work, OutputRecurrence):
        entries["tsfast"] = partial(tsfast_narx, work)
    if "torch" not in entries:
        # Not the same model, but the one a user would otherwise take; it needs no extra installed.
        entries["nn.GRU"] = lambda: _yardstick(shape, device)
    with _one_core(device):
        return {"shape": shape._asdict(), "engine": auto, **race(entries, rounds, device)}


def _yardstick(shape: Dimensions, device: torch.device, threads: int = 1) -> Contender:
    return torch_module(Recurrence("gru", shape, device), threads)._replace(judged=False)


def _threads(shape: Dimensions, rounds: int, device: torch.device) -> Record:
    """The name of a time on two threads ends in " ×2"."""
    entries: dict[str, Callable[[int], Contender]] = {
        name: partial(workload(name, shape, device).on, "auto") for name in WORKLOADS
    }
    entries |= {"nn.GRU": partial(_yardstick, shape, device), "product": large_product}
    paired: dict[str, Entry] = {}
    for name, entry in entries.items():
        paired |= {name: partial(entry, 1), f"{name} ×2": partial(entry, 2)}
    return {"shape": shape._asdict(), **race(paired, rounds, device)}


def _length(shape: Dimensions, rounds: int, device: torch.device) -> Record:
    """The name of a time at ten times the length ends in " ×10"."""
    sizes = {"": shape, f" ×{LONGER}": shape._replace(steps=LONGER * shape.steps)}
    entries: dict[str, Entry] = {
        name + suffix: partial(workload(name, size, device).on, "auto")
        for name in WORKLOADS
        for suffix, size in sizes.items()
    }
    entries |= {f"nn.GRU{end}": partial(_yardstick, size, device) for end, size in sizes.items()}
    return {"shape": shape._asdict(), **race(entries, rounds, device)}


def race_table(table: str, bench: Bench, device: torch.device) -> list[Record]:
    """Runs a table's races. A GPU or a single core has no table of threads."""
    shapes, rounds = [Dimensions(*each) for each in bench.shapes], bench.rounds
    if table == "step":
        return [race_steps(case, rounds, device) for case in STEPS]
    if table in ("hybrid", "truncated"):
        one = race_hybrids if table == "hybrid" else race_truncated
        return [one(each, rounds, device) for each in shapes]
    if table == "probe":
        return [race_probe(rounds, device)]
    if table == "start":
        return [race_start(rounds)]
    if table == "recompute":
        return [race_recompute(Dimensions(*bench.recompute_shape), rounds, device)]
    if table == "length":
        return [_length(Dimensions(*bench.length_shape), rounds, device)]
    if table == "threads":
        if device.type != "cpu" or cores() < 2:
            return []
        return [_threads(each, rounds, device) for each in shapes if each.batch >= THREADED_BATCH]
    return [_engines_and_peers(table, each, rounds, device) for each in shapes]
