"""Reads what a run or a comparison stored, checks it against its type, and refuses another's."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import msgspec

from tfbptt.core.errors import UserError
from tfbptt.core.fingerprints import Fingerprints, edited
from tfbptt.core.migrations import migrated_setup
from tfbptt.core.records import COMPARISON, LAST, RESULT, SETUP, Record, flatten, read_record
from tfbptt.core.schemas import ComparisonRecord, Outcome, RunRecord, Setup, Validation, is_of_fit

_LARGEST = 1e150  # a larger number is damage: its square, in a variance, would overflow
_MEASURED = ("parameters", "accuracy", "validation", "time", "parallelism", "memory")
_IN_MEMORY = ("DataFrame ", "array ")  # how a config's text for data passed from Python begins


class _Named(TypedDict):
    name: str


class _Config(TypedDict):
    """The keys of a config that readers of any run rely on."""

    model: _Named
    data: dict[str, Any]
    forcing: NotRequired[_Named]


class _Distances(TypedDict):
    """Those of `accuracy.long_run` that reports pool."""

    kl: NotRequired[float | None]
    hellinger: NotRequired[float | None]


def _check(path: Path, value: Any, kind: type) -> None:
    try:
        msgspec.convert(value, kind)
    except (msgspec.ValidationError, ValueError, OverflowError) as error:
        raise UserError(f"{path} is damaged: {error}. Restore or remove it.") from None


def read_run(path: Path) -> Any:
    """A `RunRecord` if the trial was a run that started, and otherwise an `Outcome`."""
    record = read_record(path)
    _check(path, record, Outcome)
    if is_of_fit(record):
        _check(path, record, RunRecord)
        _check(path, record["config"], _Config)
        _check(path, record["accuracy"].get("long_run", {}), _Distances)
        if record["status"] == "finished":  # a run that diverged may hold any number
            _check_sizes(path, record)
    return record


def _check_sizes(path: Path, record: Record) -> None:
    measured = {key: record[key] for key in _MEASURED}
    curve = dict(enumerate(record.get("curve", ())))
    for key, value in flatten(measured | {"curve": curve}).items():
        if isinstance(value, int | float) and not abs(value) < _LARGEST:
            raise UserError(f"{path} is damaged: {key} is absurdly large. Restore or remove it.")


def read_comparison(path: Path) -> ComparisonRecord:
    record = read_record(path)
    _check(path, record, ComparisonRecord)
    return cast(ComparisonRecord, record)


def read_trials(path: Path) -> dict[str, Validation | None]:
    """Each trial's validation scores, by its identity. One that diverged has None."""
    scores = read_record(path).get("scores") if path.exists() else {}
    _check(path, scores, dict[str, Validation | None])
    return cast(dict[str, Validation | None], scores)


def read_setup(folder: Path) -> Setup:
    """What the folder's comparison was begun with, whether or not it has ended."""
    noted = read_record(folder / SETUP) if (folder / SETUP).exists() else {}
    needed = "config" not in noted and (folder / COMPARISON).exists()
    _check(folder / SETUP, noted.get("config", {}), dict)
    setup = migrated_setup(noted, dict(read_comparison(folder / COMPARISON)) if needed else {})
    _check(folder / SETUP, setup, Setup)
    return cast(Setup, setup)


def refuse_other_code(folders: Iterable[Path], code: Fingerprints) -> None:
    """Refuses to go on beside a run that was made before one of the user's classes was edited."""
    for folder in folders if code else ():
        record = {}
        with suppress(UserError):  # it has no record, or a damaged one, which its own trial reports
            record = read_record(folder / RESULT)
        # A run that has nothing to resume starts again, so a class can be mended after a failure.
        kept = record.get("status") in ("finished", "diverged") or (folder / LAST).exists()
        stored = record.get("code")
        if kept and isinstance(stored, dict) and (classes := edited(stored, code)):
            raise UserError(
                f"The code of {' and '.join(classes)} has changed since the run in {folder} was "
                "made, so old and new results would be mixed. Choose another folder, or undo the "
                "change. Using another version of Python, or editing a value that the class reads, "
                "also counts as a change."
            )


class OtherRun(UserError):
    """A folder holds another run than the one that was asked for.

    `stored` has the keys that differ, each with the folder's value. `absent` lists the keys that
    were asked for but that the folder's run lacks. Both are empty if no change of keys would resume
    that run, as when it has other data. `same_files` says whether the data's files still have the
    stored checksums, and is None if the caller does not know.
    """

    def __init__(
        self,
        folder: Path,
        stored_config: Mapping[str, Any],
        asked_config: Mapping[str, Any],
        same_files: bool | None = None,
    ) -> None:
        old, new = _as_overrides(stored_config), _as_overrides(asked_config)
        if not (old and new):  # some trials keep no config
            old = new = {}
        paths = [key for key in old if key.startswith("data.") and key.endswith("path")]
        ignored = paths if same_files else []  # where a file lies is no part of a run
        self.stored = {k: v for k, v in old.items() if new.get(k) != v and k not in ignored}
        self.absent = [key for key in new if key not in old]
        causes = [f"{key} is {each} there, not {new.get(key)}" for key, each in self.stored.items()]
        causes += [f"{key} is not set there" for key in self.absent]
        files, other_data = " or ".join(str(old[key]) for key in paths if old[key]), ""
        if "data._target_" in self.stored:
            other_data = f"its data is {old['data._target_']}, not {new.get('data._target_')}"
        elif any(str(each).startswith(_IN_MEMORY) for each in self.stored.values()):
            other_data = "its data was passed from Python, and had other values"
        elif files and (same_files is False or not causes) and not self.stored.keys() & paths:
            other_data = f"the data's file {files} has changed since"
        if other_data:
            causes, self.stored, self.absent = [other_data], {}, []
        if "optimizer._target_" in self.stored:  # naming a class resets the optimiser's options
            self.stored |= {key: each for key, each in old.items() if key.startswith("optimizer.")}
        why = f": {'; '.join(causes)}" if causes else ""
        super().__init__(
            f"{folder} holds a run with other settings or data{why}. Choose another folder, or "
            "remove it."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """For pickle, which would otherwise call the constructor with the message."""
        return UserError.__new__, (type(self), *self.args), vars(self)


def _as_overrides(config: Mapping[str, Any]) -> Record:
    """Flat, and with a group's choice as the command line has it: `model`, not `model.name`."""
    chosen = {
        f"{group}.name": group for group in ("model", "forcing", "backprop", "loss", "device")
    }
    return {chosen.get(key, key): each for key, each in flatten(config).items()}
