"""Reads new data as a saved model's training data was read."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfbptt.core.errors import UserError, check_choice
from tfbptt.data.reading.cells import Cells
from tfbptt.data.reading.columns import Columns, label
from tfbptt.data.reading.features import encode
from tfbptt.data.reading.files import read_cells
from tfbptt.data.reading.names import matches, resolve, shown
from tfbptt.data.reading.options import Reading, Wanted, listed
from tfbptt.data.reading.spellings import MISSING_TEXT, spelt
from tfbptt.data.reading.time_columns import read_times
from tfbptt.data.reading.timeline import Run, lay_timeline


@dataclass(frozen=True)
class ModelRows:
    """One series, oldest row first, in the user's units. NaN marks a missing value."""

    x: np.ndarray  # [T, I], one row per row of the file
    y: np.ndarray  # [min(warmup, T), O]
    places: np.ndarray  # [T], each row's step: as in training, a few absent steps are left free
    group: str | None
    time: np.ndarray | None  # [T] datetime64[us], or float64 if the time is a plain number
    notes: tuple[str, ...] = ()  # on the whole file


def read_for_model(
    source: Any, schema: Mapping[str, Any], warmup: int | None, **reading: Any
) -> list[ModelRows]:
    """Each series of a file or DataFrame. Targets are read from its first `warmup` rows alone.

    Later target cells decide nothing, not even which lines are rows. None reads them all.
    `reading` takes the fields of `Reading`; one that is None or left out follows the schema.
    """
    inputs, targets = list(schema["inputs"]), list(schema["targets"])
    options = _options(schema, reading)
    keys = (*listed(schema.get("time")), *listed(schema.get("group")))
    blind = () if warmup is None else tuple(targets)
    wanted = Wanted((*inputs, *targets, *keys), keys, blind, first_row_known=warmup != 0)
    cells = read_cells(source, options, wanted)

    def spelling(names: list[str], role: str) -> list[str]:
        return [resolve(name, cells.names, f"the model's {role}", cells.origin) for name in names]

    own_inputs = spelling(inputs, "input")
    own_targets = spelling(targets, "target") if warmup != 0 else []
    hidden = wanted.blind_among(cells.names)
    # The model's time and group columns are used if the file has them.
    time, group = listed(schema.get("time")), schema.get("group")
    if options.time is None and time and all(matches(name, cells.names) for name in time):
        options = replace(options, time=time)
    if options.group is None and group and matches(group, cells.names):
        options = replace(options, group=group)
    # Where the file does not show its decimal mark, that of a training file like it applies.
    alike = cells.dialect.get("separator") == schema.get("separator")
    columns = Columns(cells, options, hidden, schema.get("decimal") if alike else None)
    used = {*own_inputs, *own_targets, *listed(columns.group())}
    times = read_times(columns, used, schema.get("date_format"))
    timeline = lay_timeline(columns, times)
    runs = [replace(run, places=np.arange(len(run.rows))) for run in timeline.runs]
    cells.notes += timeline.warnings
    saved = schema.get("categories", {})
    categories = {
        own: saved[name] for own, name in zip(own_inputs, inputs, strict=True) if name in saved
    }
    xs = encode(columns, own_inputs, categories, runs)

    counts = [len(run.rows[:warmup]) for run in runs]
    y = np.zeros((0, len(targets)))
    if own_targets:
        start = cells.part(own_targets, np.concatenate([run.rows[:warmup] for run in runs]))
        usual = columns.file_decimal() or columns.usual_decimal
        rows = np.arange(len(start))
        (y,) = encode(
            Columns(start, options, usual_decimal=usual), own_targets, {}, [Run(None, rows, rows)]
        )
    ys = np.split(y, np.cumsum(counts)[:-1])
    return [
        ModelRows(
            x,
            y,
            run.places,
            run.label,
            times.values[run.rows] if times else None,
            tuple(cells.notes),
        )
        for x, y, run in zip(xs, ys, timeline.runs, strict=True)
    ]


def encode_inputs(values: Mapping[str, object], schema: Mapping[str, Any]) -> np.ndarray:
    """One step's inputs by name, as `read_for_model` gives them: [I]. Other keys are ignored."""
    given = {str(name): value for name, value in values.items()}
    categories, missing = schema.get("categories", {}), listed(schema.get("missing"))
    encoded: list[float] = []
    for name in schema["inputs"]:
        own = name if name in given else resolve(name, list(given), "the model's input", "The step")
        value = given[own]
        if name in categories:
            text = label(spelt(value))
            absent = text.lower() in MISSING_TEXT | {code.lower() for code in missing}
            encoded += [np.nan if absent else text == each for each in categories[name]]
        elif isinstance(value, float | int) and not missing and abs(value) < 1e100:
            encoded.append(value)
        else:
            encoded.append(_number(name, value, schema))
    return np.array(encoded, float)


def _number(name: str, value: object, schema: Mapping[str, Any]) -> float:
    text = spelt(value).strip()
    cells = Cells("The step", [name], [pa.chunked_array([[text]])], np.ones(1, int))
    columns = Columns(cells, Reading(missing=schema.get("missing")))
    numbers, problem = columns.try_numbers(name)
    if problem:
        raise UserError(f"The input {shown(name)} is '{shown(text)}'. Give a number, or None.")
    return float(numbers[0])


def _options(schema: Mapping[str, Any], reading: Mapping[str, Any]) -> Reading:
    for key in reading:
        check_choice("option", key, [each.name for each in fields(Reading)])
    given = {key: value for key, value in reading.items() if value is not None}
    given["missing"] = listed(schema.get("missing")) + listed(given.get("missing"))
    given.setdefault("duplicates", schema.get("duplicates", "refuse"))
    if schema.get("timeless"):
        given.setdefault("time", "none")
    if "%" in (schema.get("date_format") or ""):
        given.setdefault("date_format", schema["date_format"])
    options = Reading(**given)
    options.check()
    return options
