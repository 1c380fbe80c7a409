"""Records on disk: strict JSON, written atomically."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfbptt.core.errors import UserError
from tfbptt.core.migrations import migrated_comparison, migrated_run, migrated_sweep

FORMAT = 1
RESULT = "result.json"
COMPARISON = "compare.json"
SETUP = ".comparison.json"  # what a comparison was begun with
TRIALS = "trials.json"  # the validation scores of a comparison's trials, which keep no files
SWEEP = "sweep.json"
CLAIMS = "claims.json"
BEST = "best.ckpt"  # the model that validation chose, and that the record scores
REFIT = "refit.ckpt"  # a comparison's recommended arm, trained on all rows
LAST = "last.ckpt"  # where an unfinished run resumes

_MIGRATIONS = {RESULT: migrated_run, COMPARISON: migrated_comparison, SWEEP: migrated_sweep}

# Free-form JSON, such as a config or a claim's evidence. `schemas` has the records with fixed keys.
Record = dict[str, Any]


def plain(value: Any) -> Any:
    """As strict JSON holds it: arrays as lists, paths as text, NaN and infinity as None."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return str(value) if isinstance(value, Path) else value


def replaced(value: Any, old: str, new: str) -> Any:
    """With `new` for `old` in every text that it holds."""
    if isinstance(value, Mapping):
        return {key: replaced(each, old, new) for key, each in value.items()}
    if isinstance(value, list):
        return [replaced(each, old, new) for each in value]
    return value.replace(old, new) if isinstance(value, str) else value


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def digest(value: Any) -> str:
    """A short name for a JSON value, the same on every machine."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]


def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside the target and rename, so that a crash or a full disk leaves the old file."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose a folder that "
            "you can write to. What was saved before is unchanged."
        ) from None


def write_record(path: Path, record: Mapping[str, Any]) -> Any:
    """Write the record with its format version; returns it as it will be read back."""
    stored = plain({"format": FORMAT, **record})
    write_atomically(path, (json.dumps(stored, indent=1, allow_nan=False) + "\n").encode())
    return stored


def read_record(path: Path) -> Any:
    """Reads a record, and migrates an older one. The readers in stored.py also check its type."""
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the folder.") from None
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise UserError(f"{path} is damaged, or is not tfbptt's. Restore or remove it.")
    if record["format"] > FORMAT:
        raise UserError(f"{path} has format {record['format']}. Upgrade tfbptt to read it.")
    try:
        return _MIGRATIONS[path.name](record) if path.name in _MIGRATIONS else record
    except (KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(
            f"{path} is damaged: a key is missing or of the wrong kind. Restore or remove it."
        ) from None
