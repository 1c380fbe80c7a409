"""Puts a table's rows in time order, one track per series, and measures the steps between them."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.source import CONTEXT
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.grid import Cells, counted, listing
from tfbptt.data.tables.times import RowTimes

# Up to this share of absent steps is put back as rows of missing values. More than that is
# the data's own calendar, such as trading days, and the rows count as consecutive.
MAX_RESTORED = 0.1
_OUTAGES = 3  # up to so many gaps are outages, however long, since a calendar repeats its gaps
DAY = 86_400.0  # seconds
MONTH = 30.436875 * DAY
_UNITS = {"year": 12 * MONTH, "month": MONTH, "week": 7 * DAY, "day": DAY}
_UNITS |= {"hour": 3600.0, "minute": 60.0, "second": 1.0}
JITTER = 0.3  # a time may be off by this share of a step


class Track(NamedTuple):
    """Where one series stands in the table."""

    cells: Cells  # the whole table
    label: str | None
    rows: np.ndarray  # of the table, oldest first
    places: np.ndarray  # of those rows among the series' steps; absent steps are left free

    @property
    def steps(self) -> int:
        return int(self.places[-1]) + 1


def at_steps(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Rows [T, ...] at their `places` [T], with NaN at the steps that are absent."""
    steps = np.full((places.max(initial=-1) + 1, *values.shape[1:]), np.nan)
    steps[places] = values
    return steps


class Timeline(NamedTuple):
    tracks: list[Track]
    times: RowTimes | None = None
    step: str | None = None  # in words
    period: int | None = None  # the natural season, in steps
    warnings: tuple[str, ...] = ()
    step_size: float | None = None  # in seconds, if the times are dates
    skips: bool = False  # steps are absent, and the rows count as consecutive


def lay_timeline(
    columns: Columns,
    times: RowTimes | None,
    training: Callable[[list[Track]], list[int]] | None = None,
    like: Timeline | None = None,
) -> Timeline:
    """Sorts each series, finds the size of a step, and decides whether to put absent steps back.

    `training` gives each series' number of training rows, and then only those rows decide.
    `like` is the training file's timeline. A file with the same step treats gaps as that one did.
    """
    series = [(name, _in_order(columns, times, r) if times else r) for name, r in columns.series()]
    tracks = [Track(columns.cells, name, rows, np.arange(len(rows))) for name, rows in series]
    if times is None:
        return Timeline(tracks)
    counts = training(tracks) if training else [len(track.rows) for track in tracks]
    trained = [times.numbers[t.rows[:count]] for t, count in zip(tracks, counts, strict=True)]
    intervals = np.concatenate(list(map(np.diff, trained)))
    if not intervals.any():
        return Timeline(tracks, times)
    step = _usual_step(intervals[intervals > 0], times.dated)
    if uneven := _unevenness(intervals, step, times.dated):
        return Timeline(tracks, times, warnings=uneven)
    absent = _absent_steps(intervals, step)
    skips = bool(absent.sum() > MAX_RESTORED * len(intervals))
    if training:
        skips &= bool(np.count_nonzero(absent) > _OUTAGES)
    if like and like.step_size and abs(step / like.step_size - 1) < JITTER:
        skips = like.skips
    words = _in_words(step, times.dated)
    period = _period(step) if times.dated else None
    if skips and period:  # a working week has five steps, and a day of opening hours fewer than 24
        moments = np.concatenate(trained)
        period = len(np.unique(np.round((moments - moments.min()) / step) % period))

    all_intervals = [np.diff(times.numbers[track.rows]) for track in tracks]
    warnings = _unevenness(np.concatenate(all_intervals), step, times.dated)
    gaps = [_absent_steps(each, step) for each in all_intervals]
    if (absent := np.concatenate(gaps)).any():
        row = np.concatenate([track.rows[:-1] for track in tracks])[absent.argmax()]
        effect = "The absent steps are put back as missing values, which are never scored."
        if skips:
            effect = "The rows on both sides count as consecutive."
        warnings += (
            f"{counted(int((absent > 0).sum()), 'gap')} in time, with "
            f"{counted(int(absent.sum()), 'step')} of {words} absent; the longest follows "
            f"{times.text(row)} ({columns.cells.line(row)}). {effect}",
        )
    if absent.any() and not skips:
        longest = max(CONTEXT, int(MAX_RESTORED * len(absent)))  # or a mistyped year fills memory
        added = (np.insert(np.minimum(each, longest), 0, 0).cumsum().astype(int) for each in gaps)
        tracks = [t._replace(places=t.places + n) for t, n in zip(tracks, added, strict=True)]
    return Timeline(tracks, times, words, period, warnings, step, skips)


def _absent_steps(intervals: np.ndarray, step: float) -> np.ndarray:
    return np.maximum(np.round(intervals / step), 1) - 1


def _unevenness(intervals: np.ndarray, step: float, dated: bool) -> tuple[str, ...]:
    """A warning, unless nearly all intervals are whole numbers of steps."""
    if (np.abs(intervals / step - 1 - _absent_steps(intervals, step)) < JITTER).mean() >= 0.95:
        return ()
    return (
        f"The time steps are uneven, from {_in_words(intervals.min(), dated)} to "
        f"{_in_words(intervals.max(), dated)}. The models take each row as one step; "
        "resample the data if these gaps matter.",
    )


def _in_order(columns: Columns, times: RowTimes, rows: np.ndarray) -> np.ndarray:
    """One series' rows, oldest first, and without those that `data.duplicates` drops."""
    cells, duplicates, numbers = columns.cells, columns.options.duplicates, times.numbers
    steps = np.diff(numbers[rows])
    forward, back = (steps > 0).sum(), (steps < 0).sum()
    ordered = rows[np.argsort(numbers[rows], kind="stable")]
    repeats = np.flatnonzero(np.diff(numbers[ordered]) == 0)  # each has the time of the next
    if len(repeats) and duplicates == "refuse":
        first, second = ordered[repeats[0]], ordered[repeats[0] + 1]
        raise UserError(
            f"{cells.origin}, {cells.line(second)}: duplicate time. {times.text(second)} "
            f"({listing(times.names)}) is on {cells.line(first)} too. "
            f"{_group_hint(columns, times)}data.duplicates=first or last keeps one row of each "
            "time, and data.duplicates=keep keeps all as steps. data.time=none keeps the file's "
            "order, and sorts by no column."
        )
    if back and not forward:
        cells.note("The rows run from newest to oldest and are read in reverse.")
    if len(repeats) and duplicates == "keep" and min(forward, back) <= len(steps) / 100:
        ordered = rows[::-1] if back > forward else rows  # sorting would mix autumn's repeated hour
    elif back and forward:
        cells.note(f"The rows are not in time order and are sorted by {listing(times.names)}.")
    if len(repeats):
        cells.note(f"Some rows share a time; data.duplicates={duplicates} is applied.")
    dropped = {"first": repeats + 1, "last": repeats}
    return np.delete(ordered, dropped.get(duplicates, []))


def _group_hint(columns: Columns, times: RowTimes) -> str:
    """Suggests one or two columns for data.group that leave no series with a time twice."""
    import pandas as pd

    _, moments = np.unique(times.values, return_inverse=True)
    most = min(2 * np.bincount(moments).max(), len(moments) // 4)
    keys, found = columns.group_keys(), {}
    for name in dict.fromkeys([*keys, *columns.of_kind("text"), *columns.of_kind("number")][:30]):
        codes = columns.cells[name].to_pandas().factorize(use_na_sentinel=False)[0]
        if name in keys or 0 < codes.max() < most:
            found[name] = codes
    others = [name for name in found if name not in (*keys, columns.group())]
    for more in (*combinations(others[:8], 1), *combinations(others[:8], 2)):
        if pd.MultiIndex.from_arrays([moments, *(found[n] for n in (*keys, *more))]).is_unique:
            return columns.group_advice(*more) + " "
    return ""


def _usual_step(intervals: np.ndarray, dated: bool) -> float:
    median = float(np.quantile(intervals, 0.5, method="lower"))
    months = round(median / MONTH)
    if dated and months and median != 28 * DAY and abs(median - months * MONTH) < 2 * DAY:
        return months * MONTH
    # Timestamps jitter and are rounded, so a round step close to their mean is the true one.
    step = float(intervals[np.abs(intervals / median - 1) < JITTER].mean())
    units = [unit for unit in _UNITS.values() if unit <= 1.01 * step] if dated else []
    whole = (round(step / unit) * unit for unit in units)
    return next((each for each in whole if abs(each / step - 1) < 0.005), step)


def _in_words(step: float, dated: bool) -> str:
    for name, unit in _UNITS.items() if dated else ():
        if step >= unit and abs(step / unit - round(step / unit)) < 1e-6:
            return counted(round(step / unit), name)
    return f"{step:.6g}" + " seconds" * dated


def _period(step: float) -> int | None:
    """How many steps make a day, a week or a year, whichever is the next longer."""
    if step == 7 * DAY:
        return 52
    season = DAY if step < DAY else 7 * DAY if step < 7 * DAY else 12 * MONTH
    steps = season / step
    return round(steps) if 2 <= steps <= 1440 and abs(steps - round(steps)) < 1e-6 else None
