"""From a table's columns to a model's inputs and targets, alike in training and after it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from tfbptt.core.errors import UserError, check_choice
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.files import read_cells
from tfbptt.data.tables.grid import Cells, listing, matches, override, shown
from tfbptt.data.tables.options import MAX_CATEGORIES, Reading, Wanted, check_size, listed
from tfbptt.data.tables.timeline import Timeline, Track, lay_timeline
from tfbptt.data.tables.times import read_times

MAX_MAGNITUDE = 1e150  # the square of a larger number overflows
Categories = Mapping[str, Sequence[str]]


def choose_columns(columns: Columns, inputs: Any, targets: Any) -> tuple[list[str], list[str]]:
    """The inputs and the targets as the file spells them, if they can serve as such."""
    xs = [columns.cells.find(name, "data.inputs") for name in listed(inputs)]
    ys = [columns.cells.find(name, "data.targets") for name in listed(targets)]
    for name in listed(columns.options.categories):
        columns.cells.find(name, "data.categories")
    for name in xs + ys:
        kind = columns.kind(name)
        if name in xs and name in ys:
            raise UserError(
                f"{shown(name)} is both an input and a target, which would give the answer away. "
                "Remove it from data.inputs: the models see a target's past anyway."
            )
        if (xs + ys).count(name) > 1:
            key = "data.inputs" if name in xs else "data.targets"
            raise UserError(f"{key} names {shown(name)} twice. Name it once.")
        if kind in ("date", "clock"):
            raise UserError(
                f"{shown(name)} holds times, so it can be neither input nor target. To order the "
                f"rows by it, set {override('data.time', name)}."
            )
        if name in ys and (kind == "text" or name == columns.group()):
            words = columns.labels(name)[0]
            raise UserError(
                f"The target {shown(name)} holds text or categories ({listing(words, 3)}), and a "
                "table's targets must be numbers. Choose another, or list the words that mean "
                "missing in data.missing."
            )
    return xs, ys


def only_target(columns: Columns, taken: list[str]) -> str:
    """The target where none is named: the one column of numbers that is not `taken`."""
    cells = columns.cells
    numeric = [n for n in columns.of_kind("number") if n not in (*taken, columns.group())]
    if len(numeric) == 1:
        return numeric[0]
    if not numeric:
        raise UserError(
            f"{cells.origin} has no column of numbers to be the target. Its columns: "
            f"{listing(cells.names)}. `tfbptt inspect` shows how it was read."
        )
    raise UserError(
        f"Say which columns to predict, as in {override('data.targets', numeric[-1], several=True)}"
        f". {cells.origin} has these columns of numbers: {listing(numeric)}."
    )


def find_categories(columns: Columns, name: str, rows: np.ndarray) -> list[str]:
    """The labels that these rows of a column hold, sorted."""
    labels, codes = columns.labels(name)
    found = sorted(labels[code] for code in np.unique(codes[rows]) if code >= 0)
    if len(found) > MAX_CATEGORIES:
        raise UserError(
            f"The input {shown(name)} is text with {len(found):,} categories (such as "
            f"{listing(found[:3])}); the limit is {MAX_CATEGORIES}. Leave it out of data.inputs, "
            "or merge some."
        )
    return found


def feature_names(inputs: Sequence[str], categories: Categories) -> list[str]:
    return [
        feature
        for name in inputs
        for feature in ([f"{name}={c}" for c in categories[name]] if name in categories else [name])
    ]


def encode(
    columns: Columns, names: Sequence[str], categories: Categories, tracks: Sequence[Track]
) -> list[np.ndarray]:
    """[steps, features] for each track. NaN is missing; an unknown category is all zeros."""
    width = len(feature_names(names, categories))
    starts = np.cumsum([0, *(track.steps for track in tracks)])
    origin = f"With its categories as columns, {columns.cells.origin}"
    check_size(origin, rows=starts[-1], columns=width)
    rows = np.concatenate([track.rows for track in tracks])
    places = np.concatenate([t.places + start for t, start in zip(tracks, starts, strict=False)])
    block = np.full((starts[-1], width), np.nan, order="F")
    features = (each for name in names for each in features_of(columns, name, categories.get(name)))
    for index, values in enumerate(features):
        block[places, index] = values[rows]
    return np.split(block, starts[1:-1])


def features_of(columns: Columns, name: str, known: Sequence[str] | None) -> Iterable[np.ndarray]:
    """A column's numbers or, for each of its `known` categories, whether a row has it."""
    if known is None:
        return [_numbers(columns, name)]
    labels, codes = columns.labels(name)
    if unknown := [each for each in labels if each not in known]:
        columns.cells.note(
            f"{shown(name)} has categories that the training rows lack: {listing(unknown, 5)}. "
            "They are read as none of the known ones."
        )
    return (np.array([*(each == one for each in labels), np.nan])[codes] for one in known)


def _numbers(columns: Columns, name: str) -> np.ndarray:
    values = columns.numbers(name)
    if (huge := np.abs(values) > MAX_MAGNITUDE).any():
        row = int(huge.argmax())
        raise UserError(
            f"{columns.cells.where(name, row)}: {values[row]:g} is too large to compute with. If "
            f"it means missing, set {override('data.missing', str(values[row]), several=True)}."
        )
    return values


class ModelRows(NamedTuple):
    """One series, oldest row first, in the user's units. NaN marks a missing value."""

    x: np.ndarray  # [T, I], one row per row of the file
    y: np.ndarray  # [min(warmup, T), O]
    track: Track
    cells: Cells  # of the whole file, as is the timeline
    timeline: Timeline

    @property
    def time(self) -> np.ndarray | None:
        return self.timeline.times.values[self.track.rows] if self.timeline.times else None


def read_for_model(
    source: Any, schema: Mapping[str, Any], warmup: int | None, **reading: Any
) -> list[ModelRows]:
    """Each series of a file or DataFrame. Targets are read from its first `warmup` rows alone.

    Later target cells decide nothing, not even which lines are rows. None reads them all.
    `reading` takes the fields of `Reading`; one that is None or left out follows the schema.
    """
    inputs, targets = schema["inputs"], schema["targets"]
    time, group = listed(schema.get("time")), listed(schema.get("group"))
    options = _options(schema, reading)
    withheld = () if warmup is None else tuple(targets)
    wanted = Wanted((*inputs, *targets, *time, *group), (*time, *group), withheld, warmup != 0)
    cells = read_cells(source, options, wanted)
    own_inputs = [cells.find(name, "the model's input") for name in inputs]
    own_targets = [cells.find(name, "the model's target") for name in targets if warmup != 0]
    # The model's time and group columns are used if the file has them.
    if options.time is None and time and all(matches(name, cells.names) for name in time):
        options.time = time
    if options.group is None and group and matches(group[0], cells.names):
        options.group = group[0]
    # Where the file does not show its decimal mark, that of a training file like it applies.
    alike = cells.dialect.get("separator") == schema.get("separator")
    decimal = schema.get("decimal") if alike else None
    columns = Columns(cells, options, wanted.withheld_among(cells.names), decimal)
    used = {*own_inputs, *own_targets, *listed(columns.group())}
    times = read_times(columns, used, schema.get("date_format"))
    timeline = lay_timeline(columns, times)
    cells.notes += timeline.warnings
    saved = schema.get("categories", {})
    categories = {own: saved[n] for own, n in zip(own_inputs, inputs, strict=True) if n in saved}
    xs = encode(columns, own_inputs, categories, timeline.tracks)

    # The warm-up is cut out first, so that no later cell can affect how its targets are read.
    starts = [track.rows[:warmup] for track in timeline.tracks]
    rows = np.concatenate(starts)
    known = [cells[name].take(rows) for name in own_targets]
    start = replace(cells, names=own_targets, columns=known, lines=cells.lines[rows])
    warm = Columns(start, options, usual_decimal=columns.file_decimal() or decimal)
    y = np.reshape([_numbers(warm, name) for name in own_targets], (len(targets), len(rows))).T
    ys = np.split(y, np.cumsum([len(each) for each in starts])[:-1])
    found = zip(xs, ys, timeline.tracks, strict=True)
    return [ModelRows(x[track.places], y, track, cells, timeline) for x, y, track in found]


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
    return Reading(**given)
