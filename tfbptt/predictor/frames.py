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


class Frames:
    """Puts predictions beside their times and groups, series after series.

    `outputs` holds each series' targets [T, O], or those and their intervals' ends [T, 3 O].
    """

    def __init__(self, table: Any, series: Sequence[ModelRows], schema: Record) -> None:
        self._table, self._series = as_pandas(table), series
        self._cells, times = series[0].track.cells, series[0].timeline.times
        self._clock = Clock(self._cells, times) if times else None
        self._names = [*schema["targets"], *interval_columns(schema["targets"])]
        self._time = self._unused(" ".join(schema.get("time") or ["time"]))
        self._group = schema.get("group") or "group"

    def _unused(self, name: str) -> str:
        """A name that no target has: beside a target named `step`, the column is `step_`."""
        return self._unused(f"{name}_") if name in self._names else name

    def simulated(self, outputs: list[np.ndarray], keep_index: bool) -> pd.DataFrame:
        """For each series' last rows. The index is a DataFrame's own, or a file's rows from 0."""
        pairs = zip(self._series, outputs, strict=True)
        rows = np.concatenate([each.track.rows[len(each.x) - len(o) :] for each, o in pairs])
        clock = self._clock
        times = {self._time: clock.as_in_table(clock.times.values[rows])} if clock else {}
        frame = self._frame(outputs, times | self._groups(outputs))
        if keep_index:
            is_frame = isinstance(self._table, pd.DataFrame | pd.Series)
            frame.index = self._table.index[rows] if is_frame else pd.Index(rows)
        return frame

    def forecast(self, outputs: list[np.ndarray], keep_index: bool) -> pd.DataFrame:
        """For the steps past each series' end. The index is their times and groups."""
        times = self._next_times(self._clock, len(outputs[0])) if self._clock else {}
        frame = self._frame(outputs, labels := times | self._groups(outputs))
        return frame.set_index(list(labels)) if keep_index and labels else frame

    def _frame(self, outputs: list[np.ndarray], labels: dict[str, pd.Index]) -> pd.DataFrame:
        values = np.concatenate([each for each in outputs if len(each)])
        predictions = pd.DataFrame(values, columns=self._names[: values.shape[1]])
        frame = pd.concat([predictions, pd.DataFrame(labels)], axis=1)
        pattern = self._clock and self._clock.pattern
        frame.attrs["time_patterns"] = {self._time: pattern} if pattern else {}
        return frame

    def _next_times(self, clock: Clock, steps: int) -> dict[str, pd.Index]:
        step, skips = self._series[0].timeline.step_size, self._series[0].timeline.skips
        known = (clock.times.values[each.track.rows] for each in self._series)
        found = [following(times, steps, step, clock.zone, skips) for times in known]
        pairs = zip(self._series, found, strict=True)
        if not (unknown := [rows.track.label for rows, times in pairs if times is None]):
            if skips:
                self._cells.note("The times repeat the table's calendar, and ignore holidays.")
            return {self._time: clock.as_in_table(np.concatenate(found))}  # type: ignore[arg-type]
        which = "" if unknown == [None] else f" of {listing(unknown, 5)}"
        name = self._unused("step")
        self._cells.note(
            f"The times{which} are too few or too uneven to be continued, or would pass the year "
            f"9999, so the column {name} counts the steps past the end."
        )
        return {name: pd.Index(np.tile(np.arange(1, steps + 1), len(found)))}

    def _groups(self, outputs: list[np.ndarray]) -> dict[str, pd.Index]:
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
        return {self._unused(self._group): labels.repeat(list(map(len, outputs)))}


def rounded_frame(
    predictions: pd.DataFrame, targets: list[str], scaler: Scaler | None
) -> pd.DataFrame:
    """Rounds to the digits that float32 holds of each value, after the `scaler` if there is one."""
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
