"""What stands beside a prediction: its time, its group, and its row's place in the user's table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfbptt.data.tables.features import ModelRows
from tfbptt.data.tables.grid import listing, matches
from tfbptt.predictor.calendar import following
from tfbptt.predictor.clock import Clock


class Labels:
    """Gives columns by name, with a row for each prediction, series after series."""

    def __init__(self, table: Any, series: Sequence[ModelRows], schema: Mapping[str, Any]) -> None:
        self._table, self._series = table, series
        first = series[0]
        self._clock = Clock(first.cells, first.timeline.times) if first.timeline.times else None
        self.notes = self._clock.notes if self._clock else []
        self._time = " ".join(schema.get("time") or ["time"])
        self._group = schema.get("group") or "group"

    @property
    def time_patterns(self) -> dict[str, str]:
        return {self._time: self._clock.pattern} if self._clock and self._clock.pattern else {}

    def of_rows(self, rows: Sequence[np.ndarray]) -> dict[str, pd.Index]:
        """For those rows of the table, by series."""
        groups, clock = self._groups(list(map(len, rows))), self._clock
        if not clock:
            return groups
        return {self._time: clock.shown(clock.times.values[np.concatenate(rows)])} | groups

    def index(self, rows: Sequence[np.ndarray]) -> pd.Index:
        """A DataFrame's own labels; for a file, the rows' places from 0."""
        own = isinstance(self._table, pd.DataFrame | pd.Series)
        return self._table.index[np.concatenate(rows)] if own else pd.Index(np.concatenate(rows))

    def after_the_end(self, steps: int) -> dict[str, pd.Index]:
        groups, clock = self._groups([steps] * len(self._series)), self._clock
        if not clock:
            return groups
        timeline = self._series[0].timeline
        step, restored = timeline.step_size, timeline.restored
        gaps = (np.diff(clock.times.numbers[track.rows]) for track in timeline.tracks)
        skips = bool(step and not restored and any((each > 1.5 * step).any() for each in gaps))
        known = (clock.times.values[each.track.rows] for each in self._series)
        found = [following(times, steps, step, clock.zone, skips) for times in known]
        pairs = zip(self._series, found, strict=True)
        if not (unknown := [rows.track.label for rows, times in pairs if times is None]):
            if skips:
                self.notes.append("The times repeat the table's calendar, and know no holidays.")
            return {self._time: clock.shown(np.concatenate(found))} | groups  # type: ignore[arg-type]
        which = f" of {listing(unknown, 5)}" if groups else ""
        self.notes.append(
            f"The times{which} are too few or too uneven to be continued, or would pass the year "
            "9999, so the column step counts the steps past the end."
        )
        return {"step": pd.Index(np.tile(np.arange(1, steps + 1), len(found)))} | groups

    def _groups(self, counts: Sequence[int]) -> dict[str, pd.Index]:
        """As the DataFrame holds them, or as whole numbers if that is how the file spells all."""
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
        return {self._group: labels.repeat(counts)}
