"""Reads a trial's record: in today's form, and checked against its type."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tfbptt.core.errors import UserError
from tfbptt.core.migrations import migrated_config
from tfbptt.core.records import flatten, read_record
from tfbptt.core.schemas import Outcome, RunRecord


def read_run(path: Path) -> Any:
    """A `RunRecord` if the trial was a fit that started, and else an `Outcome` at least."""
    record = read_record(path)
    try:
        msgspec.convert(record, RunRecord if "accuracy" in record else Outcome)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is damaged: {error}. Restore or remove it.") from None
    if "config" in record:
        record["config"] = migrated_config(record["config"])
    return record


class OtherRun(UserError):
    """A folder holds another run than the one that was asked for.

    `stored` has the keys that differ, at the values that go on with the folder's run. It is empty
    if no key explains the difference, as when the data's file has changed.
    """

    def __init__(self, folder: Path, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
        old, new = flatten(stored), flatten(asked)
        self.stored = {key: each for key, each in old.items() if new.get(key) != each}
        keys = [f"{key} is {each} there, not {new.get(key)}" for key, each in self.stored.items()]
        what = f"other settings: {'; '.join(keys)}" if keys else "other settings or data"
        super().__init__(f"{folder} holds a run with {what}. Choose another folder, or remove it.")
