"""A sweep's plan: the runs that it was asked for, and the folder of each."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tfbptt.core.errors import UserError
from tfbptt.core.records import SWEEP, Record, read_record, write_record
from tfbptt.execution.locks import locked

_LONGEST_PART = 40
_LONGEST_NAME = 120
_PATIENCE_S = 60


def run_name(swept: Mapping[str, str], identity: str) -> str:
    """Such as model-hybrid_seed-0_1a2b3c4d. The identity keeps apart what reads alike."""

    def safe(text: str) -> str:
        return re.sub(r"[^A-Za-z0-9._]+", "-", text).strip("-.")[-_LONGEST_PART:]

    order = sorted(swept, key=lambda key: (key != "model", key == "seed", key))
    words = "_".join(f"{safe(key)}-{safe(swept[key])}" for key in order)
    return f"{words[:_LONGEST_NAME] or 'run'}_{identity[:8]}"


def stays_inside(name: str) -> bool:
    """Whether a run's folder of that name lies within the sweep's folder."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def read_plan(folder: Path) -> dict[str, Record]:
    """What is known of each planned run, by the name of its folder."""
    if not (folder / SWEEP).exists():
        return {}
    runs = read_record(folder / SWEEP).get("runs")
    if not isinstance(runs, dict) or not all(
        isinstance(each, dict) and stays_inside(name) for name, each in runs.items()
    ):
        raise UserError(f"{folder / SWEEP} is damaged. Restore or remove it.")
    return runs


@contextmanager
def extending_plan(folder: Path) -> Iterator[dict[str, Record]]:
    """The plan, to be added to. Under a lock, since two sweeps may share a folder."""
    with locked(folder / f".{SWEEP}.lock", _PATIENCE_S):
        runs = read_plan(folder)
        before = dict(runs)
        yield runs
        if runs != before:
            write_record(folder / SWEEP, {"runs": runs})
