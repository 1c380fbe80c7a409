"""`tfbptt predict`: a trained model on a file, or the continuation of a text."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tfbptt.commands.config import typed
from tfbptt.commands.request import Reply, Request
from tfbptt.core.errors import UserError
from tfbptt.core.records import (
    BEST,
    COMPARISON,
    LAST,
    REFIT,
    RESULT,
    Record,
    sha256,
    write_atomically,
)
from tfbptt.core.spreadsheet import csv_bytes
from tfbptt.data.source import existing_file
from tfbptt.data.text import read_text

if TYPE_CHECKING:
    from tfbptt.predictor import Predictor

_TEXT_STEPS = 200


@dataclass
class ModelKeys:
    """The keys of a command that loads a trained model and writes one file."""

    run: str | None = None
    arm: str | None = None
    out: str | None = None

    @contextmanager
    def loaded(self) -> Iterator["Predictor"]:
        """The model's warnings are not shown, since the command prints them as its notes."""
        if self.run is None:
            raise UserError(
                "No model is given. Name the folder of a run or comparison with run=DIR."
            )
        from tfbptt.predictor import PredictionWarning, load  # loads torch, unlike --help

        with warnings.catch_warnings(action="ignore", category=PredictionWarning):
            yield load(self.run, self.arm)


@dataclass
class _PredictKeys(ModelKeys):
    warmup: Any = None  # a number of rows, or known
    horizon: int | None = None
    steps: int | None = None
    level: float | None = None
    prompt: str | None = None
    temperature: float = 1.0
    seed: int = 0
    data: dict[str, Any] = field(default_factory=dict)


def run(request: Request) -> Reply:
    keys, folder = typed(_PredictKeys, request.keys), request.folder
    path = keys.data.pop("path", None)
    out = Path(keys.out).expanduser() if keys.out else None
    _check_out(out, path)
    if keys.steps is not None and (keys.warmup, keys.horizon) != (None, None):
        raise UserError(
            "warmup and horizon predict the file's own rows, and steps=N predicts past its end. "
            "Give one of the two."
        )
    with keys.loaded() as model:
        _check_not_trained_on(out, model.record)
        if keys.prompt is not None or model.kind == "text":
            _refuse_table_keys(keys)
            prompt = keys.prompt or (read_text(existing_file(path)) if path else "")
            steps = _TEXT_STEPS if keys.steps is None else keys.steps
            text = model.continue_text(prompt, steps, keys.temperature, keys.seed)
            out, content = out or folder / "text.txt", text.encode()
            said = [(keys.prompt or "") + text, *(f"note: {each}" for each in model.notes)]
            summary = f"{len(text):,} characters"
            unused = [f"data.{key}" for key, value in keys.data.items() if value is not None]
        else:
            file = str(existing_file(path))
            if keys.steps is None:
                frame = model.simulate(
                    file, keys.warmup, horizon=keys.horizon, level=keys.level, **keys.data
                )
            else:
                frame = model.forecast(file, keys.steps, level=keys.level, **keys.data)
            out, content = out or folder / "predictions.csv", _csv(model.rounded(frame))
            said = [f"note: {each}" for each in frame.attrs["notes"]]
            summary = f"{len(frame):,} rows of {', '.join(model.targets)}"
            sampling = ("temperature", "seed")
            unused = [key for key in sampling if getattr(keys, key) != getattr(_PredictKeys, key)]
    write_atomically(out, content)
    said += [f"note: {key} is not used by a model trained on a {model.kind}." for key in unused]
    return Reply([*said, f"{model.name} predicted {summary}: {out}"])


def _csv(frame: pd.DataFrame) -> bytes:
    from tfbptt.predictor.clock import formatted

    for name, pattern in frame.attrs["time_patterns"].items():
        if name in frame:
            frame[name] = formatted(pd.Index(frame[name]), pattern)
    return csv_bytes(frame)


def _refuse_table_keys(keys: _PredictKeys) -> None:
    for key in ("warmup", "horizon", "level"):
        if getattr(keys, key) is not None:
            raise UserError(f"{key} is only for tables. Remove it: steps=N continues a text.")


def _check_not_trained_on(out: Path | None, record: Record) -> None:
    """Knows the training file by its content, if it has moved, or by its path, if it has grown."""
    if out is None or not out.exists() or not record:
        return
    data = record["config"]["data"]
    paths = (Path(str(data[key])).expanduser() for key in ("path", "test_path") if data.get(key))
    there = out.resolve().parts
    if sha256(out) in record["data"]["files"] or any(
        each.resolve().parts == there or there[-len(each.parts) :] == each.parts for each in paths
    ):
        raise UserError(f"out={out} would overwrite the model's training data. Name another file.")


def _check_out(out: Path | None, path: object) -> None:
    if out and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
        raise UserError(f"predict writes CSV. Name out={out.with_suffix('.csv')}.")
    if out is None or not out.exists():
        return
    source = Path(str(path)).expanduser()
    if out.is_dir() or not out.is_file():
        raise UserError(f"out={out} is not a plain file. Name one, such as predictions.csv.")
    if out.name in (BEST, LAST, REFIT, RESULT, COMPARISON) or (
        source.exists() and out.samefile(source)
    ):
        raise UserError(f"out={out} would overwrite your data or a run. Name another file.")
