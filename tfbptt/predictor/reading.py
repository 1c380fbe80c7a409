"""Reads new data, a table or a single step, as the model's training data was read.

Shapes: T rows, I inputs, O outputs.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.records import Record
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.features import bounded_numbers, encode, feature_names, features_of
from tfbptt.data.tables.files import read_cells
from tfbptt.data.tables.grid import Cells, cited, listing, matches
from tfbptt.data.tables.options import Reading, Wanted, listed
from tfbptt.data.tables.spellings import spelt
from tfbptt.data.tables.timeline import Timeline, Track, lay_timeline
from tfbptt.data.tables.times import read_times
from tfbptt.predictor.calendar import stray_last_rows


class ModelRows(NamedTuple):
    """One series, oldest row first, in the user's units. NaN marks a missing value."""

    x: np.ndarray  # [T, I], one row per row of the file
    y: np.ndarray  # [min(warmup, T), O]
    track: Track
    timeline: Timeline  # of the whole file

    @property
    def time(self) -> np.ndarray | None:
        return self.timeline.times.values[self.track.rows] if self.timeline.times else None

    def extended(self, steps: int) -> "ModelRows":
        """With that many steps after its end, which have no values and no rows in the table."""
        places = np.r_[self.track.places, self.track.steps + np.arange(steps)]
        x = np.pad(self.x, ((0, steps), (0, 0)), constant_values=np.nan)
        return self._replace(x=x, track=self.track._replace(places=places))

    def up_to_last_target(self) -> "ModelRows":
        """With y cut after the last row that has a target."""
        known = np.flatnonzero(~np.isnan(self.y).all(1))
        return self._replace(y=self.y[: known.max(initial=-1) + 1])

    def without_stray_end(self) -> "ModelRows":
        """Without the last rows, if they lie between the regular times."""
        if self.time is None or not (count := stray_last_rows(self.time, self.timeline.step_size)):
            return self
        cells, _, rows, places = self.track
        first = cells.line(rows[-count])
        cells.note(f"From {first} on, the rows are left out, as they lie between the time steps.")
        track = self.track._replace(rows=rows[:-count], places=places[:-count])
        return self._replace(x=self.x[:-count], y=self.y[:-count], track=track)


def read_for_model(
    source: Any, schema: Record, warmup: int | None, **reading: Any
) -> list[ModelRows]:
    """Each series of a file or DataFrame. Targets are read from its first `warmup` rows alone.

    Later targets affect nothing, not even which lines count as rows. `warmup=None` reads them all.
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
    # The training file's decimal mark settles 1,234, if both files have the same separator.
    alike = cells.dialect.get("separator") == schema.get("separator")
    decimal = schema.get("decimal") if alike else None
    columns = Columns(cells, options, wanted.withheld_among(cells.names), decimal)
    times = read_times(columns, {*own_inputs, *own_targets}, schema.get("date_format"))
    if time and times is None and not options.timeless:
        cells.note(f"There is no time column {listing(time)}, so the rows keep the file's order.")
    ungrouped = bool(group) and options.group is None
    if ungrouped and times and len(np.unique(times.values)) < len(times.values):
        _refuse_ungrouped(cells, group)
    # Absent steps are put back or skipped as in training, however large their share is here.
    step = schema.get("step", {})
    like = Timeline([], step_size=step["size"], skips=step["skips"]) if "skips" in step else None
    timeline = lay_timeline(columns, times, like=like)
    if ungrouped and (times is None or timeline.warnings):  # else the times show one whole series
        spare = set(cells.names) - {*own_inputs, *own_targets, *(times.names if times else ())}
        if any(1 < len(cells[name].unique()) <= len(cells) / 2 for name in spare):
            _refuse_ungrouped(cells, group)  # that column may hold the series' names
        cells.note(f"There is no column {listing(group)}, so all rows are read as one series.")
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
    y = np.reshape([bounded_numbers(warm, n) for n in own_targets], (len(targets), len(rows))).T
    ys = np.split(y, np.cumsum([len(each) for each in starts])[:-1])
    found = zip(xs, ys, timeline.tracks, strict=True)
    return [ModelRows(x[track.places], y, track, timeline) for x, y, track in found]


def _refuse_ungrouped(cells: Cells, group: list[str]) -> None:
    raise UserError(
        f"{cells.origin} lacks the column {listing(group)}, which tells the model's series apart. "
        "Add it, or name the column that does so with data.group. Its columns: "
        f"{listing(cells.names)}."
    )


def _options(schema: Record, reading: Record) -> Reading:
    """The user's keys, and the training file's where the user gives none."""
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


def read_step(
    values: Mapping[str, object] | None, names: list[str], schema: Record, notes: list[str]
) -> np.ndarray:
    """One step's values of those columns, as `read_for_model` gives them: [1, features]."""
    if values is not None and not hasattr(values, "items"):
        raise UserError(f"A step takes a dict with a value for each of: {listing(names)}.")
    given = {} if values is None else {str(name): value for name, value in values.items()}
    categories, missing = schema.get("categories", {}), schema.get("missing")
    step = Cells("The step", list(given), [], np.ones(1, int), notes=notes)
    encoded: list[float] = []
    for name in names:
        value = given[name if name in given else step.find(name, "which the model reads")]
        known = categories.get(name)
        if isinstance(value, float | int) and abs(value) < 1e100 and known is None and not missing:
            encoded.append(value)  # the usual case, which needs no table of one cell
            continue
        text = spelt(value).strip()
        cells = replace(step, names=[name], columns=[pa.chunked_array([[text]])])
        try:
            features = features_of(Columns(cells, Reading(missing=missing)), name, known)
        except UserError:
            message = f"In this step, {cited(name)} is '{cited(text)}'. Give a number, or None."
            raise UserError(message) from None
        encoded += [each[0] for each in features]
    if (lacking := np.isnan(encoded)).any():
        which = listing(list(compress(feature_names(names, categories), lacking)), 5)
        notes.append(
            f"The step lacks {which}. The model reads the last known value instead, or the "
            "training mean if there is none."
        )
    return np.array([encoded], float)
