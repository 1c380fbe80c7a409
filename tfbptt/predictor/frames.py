"""Predictions as a DataFrame: their times and groups, and the digits that carry information."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfbptt.core.records import Record
from tfbptt.data.scales import Scaler
from tfbptt.data.tables.grid import listing, matches
from tfbptt.data.tables.typed import as_pandas
from tfbptt.predictor.calendar import following
from tfbptt.predictor.clock import Clock
from tfbptt.predictor.reading import ModelRows

_EPSILON = float(np.finfo(np.float32).eps)


class Labels:
    """Makes the time and group columns, with a row for each prediction, series after series."""

    def __init__(self, table: Any, series: Sequence[ModelRows], schema: Record) -> None:
        self._table, self._series = as_pandas(table), series
        self._cells, times = series[0].track.cells, series[0].timeline.times
        self._clock = Clock(self._cells, times) if times else None
        targets = schema["targets"]
        self._taken = {*targets, *interval_columns(targets)}
        self._time = self._unused(" ".join(schema.get("time") or ["time"]))
        self._group = schema.get("group") or "group"
        pattern = self._clock and self._clock.pattern
        self.time_patterns = {self._time: pattern} if pattern else {}

    def _unused(self, name: str) -> str:
        """A name that no target has: beside a target named `step`, the label is `step_`."""
        return self._unused(f"{name}_") if name in self._taken else name

    def for_rows(self, rows: Sequence[np.ndarray]) -> dict[str, pd.Index]:
        """The labels of the table's own rows. `rows` has their numbers for each series."""
        groups, clock = self._groups(list(map(len, rows))), self._clock
        if not clock:
            return groups
        return {self._time: clock.as_in_table(clock.times.values[np.concatenate(rows)])} | groups

    def index(self, rows: Sequence[np.ndarray]) -> pd.Index:
        """A DataFrame's own labels; for a file, the rows' places from 0."""
        own = isinstance(self._table, pd.DataFrame | pd.Series)
        return self._table.index[np.concatenate(rows)] if own else pd.Index(np.concatenate(rows))

    def after_the_end(self, steps: int) -> dict[str, pd.Index]:
        groups, clock = self._groups([steps] * len(self._series)), self._clock
        if not clock:
            return groups
        step, skips = self._series[0].timeline.step_size, self._series[0].timeline.skips
        known = (clock.times.values[each.track.rows] for each in self._series)
        found = [following(times, steps, step, clock.zone, skips) for times in known]
        pairs = zip(self._series, found, strict=True)
        if not (unknown := [rows.track.label for rows, times in pairs if times is None]):
            if skips:
                self._cells.note("The times repeat the table's calendar, and ignore holidays.")
            return {self._time: clock.as_in_table(np.concatenate(found))} | groups  # type: ignore[arg-type]
        which = f" of {listing(unknown, 5)}" if groups else ""
        name = self._unused("step")
        self._cells.note(
            f"The times{which} are too few or too uneven to be continued, or would pass the year "
            f"9999, so the column {name} counts the steps past the end."
        )
        return {name: pd.Index(np.tile(np.arange(1, steps + 1), len(found)))} | groups

    def _groups(self, counts: Sequence[int]) -> dict[str, pd.Index]:
        """The series' labels, in a DataFrame's own type. A file's are integers if all can be."""
        tracks = [each.track for each in self._series]
        if tracks[0].label is None:
            return {}
        labels = pd.Index([track.label for track in tracks])
        own = list(map(str, getattr(self._table, "columns", ())))
        if found := matches(self._group, own):
            column = self._table.iloc[:, own.index(found[0])]
            labels = pd.Index(column.iloc[[track.rows[0] for track in tracks]])
        elif all(re.fullmatch(r"0|-?[1-9]\d{0,17}", each) for each in labels):
            labels = labels.astype(int)
        return {self._unused(self._group): labels.repeat(counts)}


def frame_of(outputs: list[np.ndarray], targets: list[str], labels: dict[str, Any]) -> pd.DataFrame:
    """From each series' targets [T, O], or with each one's low and high end [T, 3 O]."""
    values = np.concatenate([each for each in outputs if len(each)])
    names = [*targets, *interval_columns(targets)][: values.shape[1]]
    return pd.concat([pd.DataFrame(values, columns=names), pd.DataFrame(labels)], axis=1)


def rounded_frame(
    predictions: pd.DataFrame, targets: list[str], scaler: Scaler | None
) -> pd.DataFrame:
    """Rounds to the digits that float32 holds of a scaled value, or with no scaler of the value."""
    frame = predictions.copy()
    places = interval_columns(targets) | {name: place for place, name in enumerate(targets)}
    for column, (name, dtype) in enumerate(frame.dtypes.items()):
        if (target := places.get(name)) is None or dtype.kind != "f":
            continue
        mean, std = (scaler.mean[target], scaler.std[target]) if scaler else (0.0, 0.0)
        frame.isetitem(column, _as_computed(frame.iloc[:, column].to_numpy(), mean, std))
    return frame


def interval_columns(targets: list[str], joint: str = "_") -> dict[str, int]:
    """Maps each column's name to its target's index. If price_low is taken, it is price__low."""
    ends = ("low", "high")
    columns = {f"{name}{joint}{end}": place for place, name in enumerate(targets) for end in ends}
    return columns if columns.keys().isdisjoint(targets) else interval_columns(targets, f"{joint}_")


def _as_computed(values: np.ndarray, mean: float, std: float) -> np.ndarray:
    """Rounds values [T] to the digits that float32 held of (value - mean) / std."""
    resolution = _EPSILON * np.maximum(np.abs(values - mean), std)
    places = np.floor(-np.log10(np.fmax(resolution, np.finfo(float).tiny))).astype(int)
    pairs = zip(values.tolist(), places.tolist(), strict=True)
    # NumPy's round scales by a power of ten, which leaves stray digits in very small values.
    return np.array([round(value, place) + 0.0 for value, place in pairs])
