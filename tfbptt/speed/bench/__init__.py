"""Times the engines beside their peers, and judges the speed targets."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from tfbptt.core.machine import hardware, pick_device, software, true_float32
from tfbptt.core.records import Record, write_record
from tfbptt.measure.timing import using_threads
from tfbptt.speed.bench.tables import TABLES, Bench, rows_of
from tfbptt.speed.bench.targets import judge

BENCH = "bench.json"


def run_bench(bench: Bench, folder: Path, on_table: Callable[[str], None]) -> Record:
    """Writes the record to the folder, and returns it."""
    device, tables = pick_device(bench.device.name), {}
    with using_threads(1), true_float32():  # TF32 would fail the check against the reference
        machine = hardware(device)
        for name in TABLES:
            if not bench.only or name in bench.only:
                on_table(name)
                tables[name] = rows_of(name, bench, device)
    record = {
        "config": asdict(bench),
        "hardware": machine,
        **software(),
        "peers": {name: version(name) for name in ("jax", "tsfast") if sys.modules.get(name)},
        "tables": tables,
        "targets": judge(tables),
    }
    return write_record(folder / BENCH, record)
