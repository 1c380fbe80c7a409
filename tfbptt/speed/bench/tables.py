"""What is timed against what. A table is a list of rows, and a row is one contest at one shape."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, field
from functools import partial
from typing import Any

import torch

from tfbptt.cells import CELLS
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.fields import Options, option
from tfbptt.core.machine import cores
from tfbptt.core.options import Device
from tfbptt.core.records import Record
from tfbptt.engines import ENGINES, choose
from tfbptt.speed.bench import passes, whole
from tfbptt.speed.bench.contest import Contender, Contest, Dimensions, Entries
from tfbptt.speed.bench.peers import jax_scan, torch_module, tsfast_narx
from tfbptt.speed.bench.workloads import OutputRecurrence, Recurrence, large_product, workload

WORKLOADS = (*CELLS, "closed", "forced")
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


def _engines_and_peers(name: str, contest: Contest) -> Record:
    work = workload(name, contest.shape, contest.device)
    entries: Entries = {
        engine: partial(work.on, engine)
        for engine, kind in ENGINES.items()
        if kind().refusal(work.request) is None
        and (work.kind.states or engine in ("fused", "loop"))  # others would repeat `loop`
        and engine != "triton"  # it runs a layer alone only for a minGRU, where it is `auto`
    }
    auto = choose("auto", work.request).name
    entries = {auto: partial(work.on, auto)} | entries
    if isinstance(work, Recurrence) and name == "mingru":
        entries["jax"] = partial(jax_scan, work)
        entries["jax, associative"] = partial(jax_scan, work, associative=True)
    elif isinstance(work, Recurrence):
        entries["torch"], entries["jax"] = partial(torch_module, work), partial(jax_scan, work)
    elif isinstance(work, OutputRecurrence):
        entries["tsfast"] = partial(tsfast_narx, work)
    if "torch" not in entries:
        # Not the same model, but the one a user would otherwise take; it needs no extra installed.
        entries["nn.GRU"] = partial(_on_auto, "nn.GRU", contest)
    with _one_core(contest.device):
        return contest.run(entries) | {"engine": auto}


def _on_auto(name: str, contest: Contest, threads: int = 1) -> Contender:
    """A workload on the engine that `auto` takes, or "nn.GRU", the yardstick."""
    shape, device = contest.shape, contest.device
    if name == "nn.GRU":
        return torch_module(Recurrence("gru", shape, device), threads)._replace(judged=False)
    return workload(name, shape, device).on("auto", threads)


def _threads(contest: Contest) -> Record:
    """The name of a time on two threads ends in " ×2"."""
    entries: Entries = {}
    for name in (*WORKLOADS, "nn.GRU", "product"):
        build: Any = large_product if name == "product" else partial(_on_auto, name, contest)
        entries |= {name: partial(build, 1), f"{name} ×2": partial(build, 2)}
    return contest.run(entries)


def _length(contest: Contest) -> Record:
    """The name of a time at ten times the length ends in " ×10"."""
    longer = contest.at_length(LONGER * contest.shape.steps)
    entries: Entries = {}
    for name in (*WORKLOADS, "nn.GRU"):
        entries[name] = partial(_on_auto, name, contest)
        entries[f"{name} ×{LONGER}"] = partial(_on_auto, name, longer)
    return contest.run(entries)


# Each table's title, and the function that gives one of its rows.
TABLES: dict[str, tuple[str, Callable[..., Record]]] = {
    "tanh": ("tanh cell", partial(_engines_and_peers, "tanh")),
    "gru": ("GRU", partial(_engines_and_peers, "gru")),
    "lstm": ("LSTM", partial(_engines_and_peers, "lstm")),
    "mingru": ("minGRU", partial(_engines_and_peers, "mingru")),
    "closed": ("Output recurrence in closed loop", partial(_engines_and_peers, "closed")),
    "forced": ("Output recurrence, teacher-forced", partial(_engines_and_peers, "forced")),
    "hybrid": ("The hybrid's loss in closed loop", passes.hybrids),
    "unroll": ("Unroll lengths K, beside the whole closed loop", passes.unrolled),
    "threads": ("One thread, and two (×2)", _threads),
    "step": ("A whole training step", whole.fit_step),
    "truncated": ("Full and truncated BPTT", passes.truncated),
    "recompute": ("Full and recomputed BPTT", passes.recomputed),
    "length": ("One length, and ten times it (×10)", _length),
    "probe": ("Counting the work, span and memory (the probe)", passes.probe),
    "start": ("Commands, from start to end", whole.start),
}


def rows_of(table: str, bench: Bench, device: torch.device) -> list[Record]:
    """Runs a table's contests. A GPU or a single core has no table of threads."""
    _, row = TABLES[table]
    if table == "step":
        return [row(Contest(s, device, bench.rounds), case) for case, (_, s) in whole.STEPS.items()]
    threaded = device.type == "cpu" and cores() > 1
    own_shapes: dict[str, Iterable[Sequence[int]]] = {
        "threads": [each for each in bench.shapes if threaded and each[1] >= THREADED_BATCH],
        "recompute": [bench.recompute_shape],
        "length": [bench.length_shape],
        "probe": [(passes.PROBED_LENGTHS[0], 4, 32)],
        "start": [(500, 1, 32)],
    }
    shapes = own_shapes.get(table, bench.shapes)
    return [row(Contest(Dimensions(*each), device, bench.rounds)) for each in shapes]
