"""Finds the runs under some folders, with those that a sweep planned and that left no record."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tfbptt.core.errors import UserError
from tfbptt.core.records import RESULT, Record, flatten, read_record
from tfbptt.execution.plans import PLAN, read_plan

STATUSES = ("finished", "diverged", "failed", "interrupted", "running", "missing")
SCORES = {"validation": "validation.score", "forced": "accuracy.forced", "free": "accuracy.free"}
COSTS = {
    "parameters": "parameters",
    "span": "parallelism.span",
    "work": "parallelism.work",
    "saved_bytes": "memory.saved_bytes",
}
TIMES = {"step_ms": "time.step_ms", "train_s": "time.train_s"}
# Those that only some data sets, or only later releases, record.
VALIDITY = {
    "valid_steps": "accuracy.valid_time.steps",
    "valid_time": "accuracy.valid_time.lyapunov_times",
    "long_run_kl": "accuracy.long_run.kl",
    "long_run_hellinger": "accuracy.long_run.hellinger",
}
DEVICE = {"pass_ms": "time.pass_ms", "peak_bytes": "memory.peak_bytes"}
_LARGEST = 1e150  # a larger number is damage: its square, in a variance, would overflow
_MEASURED = {key.partition(".")[0] for key in (SCORES | COSTS | TIMES).values()}


class StoredRun(NamedTuple):
    folder: Path
    status: str
    error: str
    identity: str | None
    config: dict[str, Any]  # flat, with lists as JSON text; empty if the run was refused
    data: tuple[str, str, tuple[str, ...]]  # its name, its checksum and its files' checksums
    file: str  # the name of the data's file, if it has one
    metric: tuple[str, str] | None  # with its unit
    values: dict[str, float | None]
    hardware: Record
    engine: str
    busy: str  # why its times are in doubt, if they are
    software: str
    curve: list[tuple[float | None, ...]]  # step, forced and free score on the validation part


@dataclass
class Collection:
    runs: list[StoredRun] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # a message that names each
    repeats: list[StoredRun] = field(default_factory=list)  # of a run that is counted already
    others: int = 0  # records of trials that train nothing, such as a claim's measurements


def collect(folders: Iterable[str | Path]) -> Collection:
    found, roots = Collection(), [Path(each).expanduser() for each in folders]
    records, plans = _walk(roots, found)
    runs = []
    for folder in records:
        try:
            record = read_record(folder / RESULT)
            if record.get("status") == "finished" and not {"config", "accuracy"} & record.keys():
                found.others += 1
            else:
                runs.append(_run(folder, record))
        except UserError as error:
            found.damaged.append(str(error))
    for root in plans:
        try:
            runs += [
                _run(root / name, planned | {"status": "missing"}, root / PLAN)
                for name, planned in read_plan(root).items()
                if not (root / name / RESULT).exists()
            ]
        except UserError as error:
            found.damaged.append(str(error))
    if not runs:
        raise UserError(
            f"No run was found under {', '.join(map(str, roots))}. Give the folder of a run, a "
            f"sweep or a comparison. {' '.join(found.damaged[:3])}".strip()
        )
    # A run that stands in two folders is one sample. Counted twice, it would narrow the interval.
    seen = set()
    for run in sorted(runs, key=lambda each: STATUSES.index(each.status)):
        (found.repeats if run.identity in seen else found.runs).append(run)
        if run.identity:
            seen.add(run.identity)
    return found


def _walk(roots: list[Path], found: Collection) -> tuple[list[Path], list[Path]]:
    """The folders with a record and those with a plan, each once however it was reached."""
    records, plans, visited = [], [], set()

    def unreadable(error: OSError) -> None:
        found.damaged.append(f"Cannot read {error.filename}: {error.strerror}.")

    for root in roots:
        if not root.is_dir():
            raise UserError(
                f"{root} is no folder. Give the folder of a run, a sweep or a comparison."
            )
        for folder, subfolders, files in os.walk(root, onerror=unreadable, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(each for each in subfolders if not each.startswith("."))
            if RESULT in files:
                records.append(Path(folder))
            if PLAN in files:
                plans.append(Path(folder))
    return records, plans


def _number(value: Any) -> float | None:
    if value is None:
        return None
    if type(value) not in (int, float) or not abs(value) < _LARGEST:
        raise ValueError
    return float(value)


def _run(folder: Path, record: Record, file: Path | None = None) -> StoredRun:
    try:
        return _read(folder, record)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise UserError(
            f"{file or folder / RESULT} is damaged: a key is missing or of the wrong kind."
        ) from None


def _read(folder: Path, record: Record) -> StoredRun:
    status = STATUSES[STATUSES.index(record["status"])]  # an unknown one raises a ValueError
    finished = status == "finished"
    data, config = record["data"] if finished else record.get("data"), {}
    if data:
        config = {
            key.removesuffix(".name"): json.dumps(value, ensure_ascii=False)
            if isinstance(value, list)
            else value
            for key, value in flatten(record["config"]).items()
            # Checksums identify the files, so runs on two copies of one file are pooled.
            if not (data["files"] and key.startswith("data.") and key.endswith("path"))
        }
        config["model"] = str(config["model"])
    accuracy = record["accuracy"] if finished else record.get("accuracy")
    values = {}
    if finished:
        flat = flatten({key: record[key] for key in _MEASURED})
        values = {name: _number(flat[key]) for name, key in (SCORES | COSTS | TIMES).items()}
        values |= {name: _number(flat.get(key)) for name, key in (VALIDITY | DEVICE).items()}
    versions = record.get("versions") or {}
    return StoredRun(
        folder,
        status,
        str(record.get("error") or ""),
        str(record["identity"]) if record.get("identity") else None,
        config,
        (str(data["name"]), str(data["checksum"]), tuple(map(str, data["files"])))
        if data
        else ("", "", ()),
        re.split(r"[/\\]", str(record["config"]["data"].get("path") or ""))[-1] if data else "",
        (str(accuracy["metric"]), str(accuracy["unit"] or "")) if accuracy else None,
        values,
        dict(record["hardware"]) if finished else {},
        str(record.get("engine") or ""),
        str(record["time"].get("busy") or "") if finished else "",
        f"tfbptt {record.get('commit') or versions.get('tfbptt')}, torch {versions.get('torch')}",
        [
            (_number(point["step"]), _number(point["forced"]), _number(point["free"]))
            for point in (record.get("curve", ()) if finished else ())
        ],
    )
