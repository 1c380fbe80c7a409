"""Finds the runs under some folders, with those that a sweep planned and that left no record."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tfbptt.core.errors import UserError
from tfbptt.core.fingerprints import classes_in
from tfbptt.core.options import STACK_ONLY
from tfbptt.core.records import COMPARISON, RESULT, SWEEP, flatten
from tfbptt.core.schemas import Description, RunRecord, is_of_fit
from tfbptt.core.stored import read_comparison, read_run
from tfbptt.execution.plans import read_plan

STATUSES = ("finished", "diverged", "failed", "interrupted", "running", "missing")
UNROLL = "forcing.unroll"
ORIGINS = "origins"  # a key that runs get if some were scored from fewer origins than others
# Keys of `accuracy` that would fill the memory for a thousand runs. A figure reads them again.
_BULKY = ("sample", "field_sample", "other_samples", "by_horizon", "free_by_group")


class Run(NamedTuple):
    folder: Path
    status: str
    record: RunRecord  # a run that never started has only some of its keys
    config: dict[str, Any]  # flat, such as `model.width`
    comparison: Path | None = None  # the folder of the comparison that it belongs to


@dataclass
class Collection:
    runs: list[Run] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # a message that names each
    repeats: list[Run] = field(default_factory=list)  # copies of a run that is counted already
    others: int = 0  # records of work that trains nothing, such as a claim's measurements
    superseded: int = 0  # runs that their comparison has since replaced


def collect(folders: Iterable[str | Path]) -> Collection:
    found, roots = Collection(), [Path(each).expanduser() for each in folders]
    records, plans = _walk(roots, found)
    runs, (comparisons, superseded) = [], _in_comparisons(records)
    found.superseded = len(superseded)
    for folder in (each for each in records if each not in superseded):
        try:
            record = read_run(folder / RESULT)
            if record["status"] == "finished" and not is_of_fit(record):
                found.others += 1
                continue
            for key in _BULKY if is_of_fit(record) else ():
                record["accuracy"].pop(key, None)
            runs.append(as_run(folder, record)._replace(comparison=comparisons.get(folder)))
        except UserError as error:
            found.damaged.append(str(error))
    for root in plans:
        try:
            runs += [
                as_run(root / name, planned | {"status": "missing"}, root / SWEEP)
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
    _tell_code_apart(runs)
    _tell_origins_apart(runs)
    _name_own_classes(runs)
    # A run that stands in two folders is one sample. Counted twice, it would narrow the interval.
    seen = set()
    for run in sorted(runs, key=lambda each: STATUSES.index(each.status)):
        identity = str(run.record.get("identity") or run.folder)
        if "recipe" in run.record:  # a baseline is its recipe, whichever others were tried too
            identity = str([run.record["data"]["checksum"], run.record["recipe"]])
        identity += str([value for key, value in run.config.items() if key.endswith(".code")])
        identity += run.config.get(ORIGINS, "")
        (found.repeats if identity in seen else found.runs).append(run)
        seen.add(identity)
    return found


def _in_comparisons(records: list[Path]) -> tuple[dict[Path, Path], set[Path]]:
    """The runs that a comparison uses, each with that comparison's folder; and the runs that it no
    longer uses, since they served an earlier plan, such as one with fewer trials."""
    used: dict[Path, Path] = {}
    arm_folders: set[Path] = set()
    for folder in {each for run in records for each in run.parents[:2]}:
        with suppress(UserError):  # it holds no comparison
            record: Any = read_comparison(folder / COMPARISON)
            arms = record["arms"]
            runs = [run for each in (*arms, *record["ladder"]) for run in each["runs"]]
            runs += [trial["run"] for arm in arms for trial in arm["tuning"] if "run" in trial]
            used |= {folder / run: folder for run in runs}
            arm_folders |= {folder / "ladder", *(folder / arm["name"] for arm in arms)}
    # A network's runs lie in its arm's folder. A baseline's folder is ARM, or later ARM-SUFFIX.
    return used, {
        run
        for run in records
        if run not in used and arm_folders & {run.parent, run.parent / run.name.partition("-")[0]}
    }


def _tell_code_apart(runs: list[Run]) -> None:
    """Where runs differ in the code of a class, their configs get a key such as `data.code`."""
    known = defaultdict(set)
    for path, fingerprint in (each for run in runs for each in run.record.get("code", {}).items()):
        known[path].add(fingerprint)
    for run in runs:
        for key, path in classes_in(run.config).items():
            if len(known[path]) > 1:
                fingerprint = run.record.get("code", {}).get(path, "unknown")
                run.config[f"{key.removesuffix('._target_')}.code"] = fingerprint[:8]


def _tell_origins_apart(runs: list[Run]) -> None:
    """If some runs were scored from fewer origins than others, all configs get the key ORIGINS.

    A run that did not finish has no scores, so it takes the value of the other seeds in its row.
    """

    def row(run: Run) -> str:
        return str(sorted(each for each in run.config.items() if each[0] != "seed"))

    marks = [run.record.get("accuracy", {}).get("few_origins") for run in runs]
    rows = {row(run) for run, few in zip(runs, marks, strict=True) if few}
    for run, few in zip(runs, marks, strict=True):
        if rows and run.config:
            few = few if run.status == "finished" else row(run) in rows
            run.config[ORIGINS] = "few" if few else "all"


def _name_own_classes(runs: list[Run]) -> None:
    """A user's network or loss goes by its class's name, or by its path if two share a name."""
    for key in ("model.network", "loss"):
        own = [(run, str(path)) for run in runs if (path := run.config.pop(f"{key}._target_", ""))]
        names = {path: re.split(r"\.|_locals_", path)[-1] for _, path in own}
        for run in runs if own else ():
            if run.config.get(key, "") is None:
                run.config[key] = "built-in"
        for run, path in own:
            run.config[key] = names[path] if len({*names.values()}) == len(names) else path


def _walk(roots: list[Path], found: Collection) -> tuple[list[Path], list[Path]]:
    """Finds the folders that hold a record, and those that hold a plan. Links count only once."""
    records, plans, visited = [], [], set()

    def unreadable(error: OSError) -> None:
        found.damaged.append(f"Cannot read {error.filename}: {error.strerror}.")

    for root in roots:
        if not root.is_dir():
            raise UserError(
                f"{root} is not a folder. Give the folder of a run, a sweep or a comparison."
            )
        for folder, subfolders, files in os.walk(root, onerror=unreadable, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(each for each in subfolders if not each.startswith("."))
            if RESULT in files:
                records.append(Path(folder))
            if SWEEP in files:
                plans.append(Path(folder))
    return records, plans


def _flat_config(record: Any) -> dict[str, Any]:
    """The config under the command line's keys. A run that failed before it had data has none."""
    if "data" not in record:
        return {}
    # `read_run` checks these keys of a run that started, but not of one that is only planned.
    files = msgspec.convert(record, Description)["data"]["files"]
    config = {
        key if key.startswith("model.network.") else key.removesuffix(".name"): json.dumps(
            value, ensure_ascii=False
        )
        if isinstance(value, list)
        else value
        for key, value in flatten(record["config"]).items()
        # Checksums identify the files, so runs on two copies of one file are pooled.
        if not (files and key.startswith("data.") and key.endswith("path"))
    }
    if config.get(UNROLL, "") is None:  # the default, which a record may also leave out
        del config[UNROLL]
    if "model.network._target_" in config:
        config = {k: v for k, v in config.items() if k.removeprefix("model.") not in STACK_ONLY}
    if config["model"] == "linear" and "recipe" in record:  # each recipe has a row of its own
        config["model.recipe"] = ",".join(map(str, record["recipe"].values()))
    return config | {"model": str(config["model"])}


def as_run(folder: Path, record: Any, file: Path | None = None) -> Run:
    try:
        return Run(folder, record["status"], record, _flat_config(record))
    except (KeyError, RecursionError, msgspec.ValidationError):
        raise UserError(
            f"{file or folder / RESULT} is damaged: a key is missing or of the wrong kind. "
            "Restore or remove it."
        ) from None
