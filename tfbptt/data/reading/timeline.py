"""Puts a table's rows in time order, one run per series, and measures the steps between them."""

from dataclasses import dataclass

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.reading.columns import Columns
from tfbptt.data.reading.limits import MAX_SERIES
from tfbptt.data.reading.names import counted, listing, override, shown
from tfbptt.data.reading.times import Times

# Up to this share of absent steps is put back as rows of missing values. More than that is
# the data's own calendar, such as trading days, and the rows count as consecutive.
MAX_RESTORED = 0.1
_DAY = 86_400.0
_MONTH = 30.436875 * _DAY
_UNITS = {"year": 12 * _MONTH, "month": _MONTH, "week": 7 * _DAY, "day": _DAY}
_UNITS |= {"hour": 3600.0, "minute": 60.0, "second": 1.0}
_JITTER = 0.3  # of a step


@dataclass(frozen=True)
class Run:
    """One series."""

    label: str | None
    rows: np.ndarray  # of the table, oldest first
    places: np.ndarray  # of those rows among the series' steps; absent steps are left free

    @property
    def steps(self) -> int:
        return int(self.places[-1]) + 1

    def take(self, values: np.ndarray) -> np.ndarray:
        """A column [rows] as this series has it, with NaN at absent steps: [steps]."""
        taken = np.full(self.steps, np.nan)
        taken[self.places] = values[self.rows]
        return taken


@dataclass(frozen=True)
class Timeline:
    runs: list[Run]
    times: Times | None = None
    step: str | None = None  # in words
    period: int | None = None  # the natural season, in steps
    warnings: tuple[str, ...] = ()


def lay_timeline(columns: Columns, times: Times | None) -> Timeline:
    series = _series(columns)
    if times is None:
        return Timeline([Run(name, rows, np.arange(len(rows))) for name, rows in series])
    numbers = times.as_numbers()
    series = [(name, _in_order(columns, times, numbers, rows)) for name, rows in series]
    runs = [Run(name, rows, np.arange(len(rows))) for name, rows in series]
    intervals = np.concatenate([np.diff(numbers[run.rows]) for run in runs])
    if not intervals.any():
        return Timeline(runs, times)
    step = _usual_step(intervals[intervals > 0], times.dated)
    words = _in_words(step, times.dated)
    multiples = np.maximum(np.round(intervals / step), 1)
    even = np.abs(intervals / step - multiples) < _JITTER
    if even.mean() < 0.95:
        uneven = (
            f"The time steps are uneven, from {_in_words(intervals.min(), times.dated)} to "
            f"{_in_words(intervals.max(), times.dated)}. The models take each row as one step; "
            "resample the data if these gaps matter."
        )
        return Timeline(runs, times, warnings=(uneven,))
    period = _period(step) if times.dated else None
    if not (absent := (multiples - 1).sum()):
        return Timeline(runs, times, words, period)
    few = absent <= MAX_RESTORED * len(intervals)
    row = np.concatenate([run.rows[:-1] for run in runs])[multiples.argmax()]
    effect = "The rows on both sides count as consecutive."
    if few:
        effect = "They are put back as missing values, which are never scored."
        ends = np.cumsum([len(run.rows) - 1 for run in runs])
        runs = [
            Run(run.label, run.rows, np.insert(np.cumsum(own), 0, 0).astype(int))
            for run, own in zip(runs, np.split(multiples, ends[:-1]), strict=True)
        ]
    elif period:  # a working week has five steps, and a day of opening hours fewer than 24
        period = len(np.unique(np.round((numbers - numbers.min()) / step) % period))
    gaps = (
        f"{counted(int((multiples > 1).sum()), 'gap')} in time, with "
        f"{counted(int(absent), 'step')} of {words} absent; the longest follows "
        f"{times.text(row)} ({columns.cells.line(row)}). {effect}"
    )
    return Timeline(runs, times, words, period, (gaps,))


def _series(columns: Columns) -> list[tuple[str | None, np.ndarray]]:
    cells, name = columns.cells, columns.group()
    if name is None:
        return [(None, np.arange(len(cells)))]
    labels, codes = columns.labels(name, only_empty_is_missing=True)
    if (codes < 0).any():
        raise UserError(
            f"{cells.where(name, int(codes.argmin()))} is empty, so the row belongs to no series. "
            "Fill the column of data.group in every row."
        )
    if len(labels) > MAX_SERIES:
        raise UserError(
            f"data.group={shown(name)} gives {len(labels):,} series; the limit is {MAX_SERIES:,}. "
            "Check the column, or use a part of the file."
        )
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    # By label, so that the order of the file's rows changes nothing.
    return sorted(zip(labels, rows, strict=True), key=lambda each: str(each[0]))


def _in_order(columns: Columns, times: Times, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    cells, duplicates = columns.cells, columns.options.duplicates
    steps = np.diff(numbers[rows])
    forward, back = (steps > 0).sum(), (steps < 0).sum()
    note = None
    ordered = rows[np.argsort(numbers[rows], kind="stable")]
    repeated = np.diff(numbers[ordered]) == 0
    if back and not forward:
        note = "The rows run from newest to oldest and are read in reverse."
    if duplicates == "keep" and repeated.any() and min(forward, back) <= len(steps) / 100:
        ordered = rows[::-1] if back > forward else rows  # sorting would mix a repeated hour
    elif back and forward:
        note = f"The rows are not in time order and are sorted by {listing(times.names)}."
    if repeated.any() and duplicates == "refuse":
        first = int(repeated.argmax())
        raise UserError(_duplicate_message(columns, times, ordered[first], ordered[first + 1]))
    notes = [note] if note else []
    if repeated.any():
        notes.append(f"Some rows share a time; data.duplicates={duplicates} is applied.")
        if duplicates != "keep":
            ordered = ordered[
                ~np.insert(repeated, 0 if duplicates == "first" else len(repeated), False)
            ]
    cells.notes += [each for each in notes if each not in cells.notes]
    return ordered


def _duplicate_message(columns: Columns, times: Times, first: int, second: int) -> str:
    cells = columns.cells
    start = (
        f"{cells.origin}, {cells.line(second)}: duplicate time. {times.text(second)} "
        f"({listing(times.names)}) is on {cells.line(first)} too."
    )
    if columns.options.group is None and (name := _likely_group(columns, times, first, second)):
        start += (
            f" If {shown(name)} tells several series apart, set {override('data.group', name)}."
        )
    return (
        f"{start} To keep one row of each time set data.duplicates=first or last; to keep all as "
        "steps, data.duplicates=keep; if this is no time to order by, data.time=none."
    )


def _likely_group(columns: Columns, times: Times, first: int, second: int) -> str | None:
    _, moments = np.unique(times.values, return_inverse=True)
    for name in (columns.of_kind("text") + columns.of_kind("number"))[:30]:
        if columns.cells.text(name, first) != columns.cells.text(name, second):
            coded = columns.cells[name].combine_chunks().dictionary_encode()
            count = len(coded.dictionary)
            few = count <= min(2 * np.bincount(moments).max(), len(moments) // 4)
            if few and len(np.unique(moments * count + coded.indices.to_numpy())) == len(moments):
                return name
    return None


def _usual_step(intervals: np.ndarray, dated: bool) -> float:
    median = float(np.quantile(intervals, 0.5, method="lower"))
    months = round(median / _MONTH)
    if dated and months and median != 28 * _DAY and abs(median - months * _MONTH) < 2 * _DAY:
        return months * _MONTH
    # Timestamps jitter and are rounded; a round step that fits them is the true one.
    step = float(intervals[np.abs(intervals / median - 1) < _JITTER].mean())
    units = [unit for unit in _UNITS.values() if unit <= 1.01 * step] if dated else []
    whole = (round(step / unit) * unit for unit in units)
    return next((each for each in whole if abs(each / step - 1) < 0.005), step)


def _in_words(step: float, dated: bool) -> str:
    for name, unit in _UNITS.items() if dated else ():
        if step >= unit and abs(step / unit - round(step / unit)) < 1e-6:
            return counted(round(step / unit), name)
    return f"{step:.6g}" + " seconds" * dated


def _period(step: float) -> int | None:
    if step == 7 * _DAY:
        return 52
    season = _DAY if step < _DAY else 7 * _DAY if step < 7 * _DAY else 12 * _MONTH
    steps = season / step
    return round(steps) if 2 <= steps <= 1440 and abs(steps - round(steps)) < 1e-6 else None
