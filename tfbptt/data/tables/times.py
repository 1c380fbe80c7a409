"""Finds the column, or columns, that hold the time, and reads each row's time from them."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.data.tables import dates
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.grid import cited, folded, listing, matching, override
from tfbptt.data.tables.options import listed

_UNIT = r"(m?s|sec|min|h|utc)?([\[(/].*)?"
_TIME_WORDS = "ts|ds|time|zeit|temps|tiempo|date|datum|fecha|datetime|timestamp|unixtime|epoch"
_COUNT_WORDS = "elapsed|year|jahr|month|(year)?week|day|hour|step|sample|seconds"
_DATE_NAME = r"date|datum|fecha|day$|week|month|period$|stamp|^ts$|^ds$|epoch|unix"
_CALENDAR: tuple[str, ...] = ("#?(year|yr|jahr|yy|yyyy)", "month|mon?|monat|mm", "day|dy|tag|dd")
_CALENDAR += ("hour|hr|stunde|hh", "minute", "second")
_AFTER_HH = ("minute|mm|mi|mn|min", "second|ss|sec")  # elsewhere mm is rain, and min a minimum
# The range of a spreadsheet's serial dates, by column name. Under a name that may also mean
# seconds, only the years 1990 to 2040 count.
_SERIALS = (("dat|stamp|month", 10_000, 80_000), ("^(time|zeit)$", 32_874, 51_136))
_NO_TIME = "If the rows are in order as they stand, set data.time=none."


@dataclass(frozen=True)
class RowTimes:
    names: list[str]
    values: np.ndarray  # datetime64, or float64 if the time is a plain number
    order: str | None = None  # the date_format that was found
    utc: bool = False

    @property
    def dated(self) -> bool:
        return self.values.dtype.kind == "M"

    @cached_property
    def numbers(self) -> np.ndarray:
        """Dates become seconds since the first one, so that float64 can hold even nanoseconds."""
        values = self.values
        return (values - values.min()) / np.timedelta64(1, "s") if self.dated else values

    def text(self, row: int | np.integer) -> str:
        value = self.values[row]
        return re.sub(r"\.0+$", "", str(value)) + "+00:00" * self.utc


def named_like_time(name: str) -> bool:
    word = re.fullmatch(f"({_TIME_WORDS}|{_COUNT_WORDS}){_UNIT}", folded(name))
    return bool(word or re.fullmatch(r"t( ?[\[(].*)?", name))  # a capital T is a temperature


def read_times(columns: Columns, used: Set[str], usual_order: str | None = None) -> RowTimes | None:
    """The time that `data.time` names, or else the likeliest among the columns not `used`.

    `usual_order` is the training file's `date_format`, which settles ambiguous dates.
    """
    if columns.options.timeless:
        return None
    if names := [columns.cells.find(name, "data.time") for name in listed(columns.options.time)]:
        return _times_in(columns, names, usual_order)
    errors: dict[str, UserError] = {}
    unordered = []
    used = {*used, *columns.group_keys(), *listed(columns.group()), *columns.withheld}
    for names, sure in _candidates(columns, used):
        if errors and (names[0] in errors or not sure):
            continue  # a weaker candidate must not hide the fault in the true time
        try:
            times = _times_in(columns, names, usual_order)
        except UserError as error:
            if sure:
                errors[names[0]] = error
            continue
        steps = np.concatenate([np.diff(times.numbers[rows]) for _, rows in columns.series()])
        # A likely time may go back in a tenth of its steps. Other columns may not: an hour of the
        # day, or a waiting time, may also rise in most steps, but is no time to sort by.
        named = re.fullmatch(f"(t|{_TIME_WORDS}){_UNIT}", folded(names[0]))
        likely = sure or named or names[0] in columns.cells.durations & columns.cells.index
        if max((steps > 0).sum(), (steps < 0).sum()) >= (0.9 if likely else 1) * len(steps):
            return times
        if steps.any() and not errors and (sure or (likely and _evenly_spaced(times.numbers))):
            unordered.append(times)
    if unordered:
        return unordered[0]
    if errors:
        raise next(iter(errors.values()))
    free = (name for name in columns.cells.names if name not in used)
    if name := next(filter(named_like_time, free), None):
        mend = f"If it is the time, set {override('data.time', name)}."
        try:
            _times_in(columns, [name], usual_order)
        except UserError as error:
            mend = str(error)
        columns.cells.note(
            f"{cited(name)} is not read as the time, so the rows keep the file's order. {mend}"
        )
    return None


def _evenly_spaced(numbers: np.ndarray) -> bool:
    """Whether shuffled or stacked rows hold evenly spaced times, each about equally often."""
    moments, counts = np.unique(numbers, return_counts=True)
    steps = np.diff(moments)
    even = np.isclose(steps, np.median(steps), rtol=0.01).mean() >= 0.9
    return bool(even and len(moments) > 3 and (counts == np.median(counts)).mean() >= 0.9)


def _candidates(columns: Columns, used: Set[str]) -> Iterator[tuple[list[str], bool]]:
    """The sets of columns that may be the time, likeliest first, and whether each surely is one."""

    def free(kind: str) -> list[str]:
        names = [name for name in columns.of_kind(kind) if name not in used]
        if kind in ("date", "clock"):
            names = [name for name in names if columns.absent(name).mean() < 0.5]
        return sorted(names, key=lambda name: not named_like_time(name))

    def called(pattern: str, names: list[str]) -> str | None:
        return next((name for name in names if re.fullmatch(pattern, folded(name))), None)

    clocks, numbers, texts = free("clock"), free("number"), free("text")
    for name in free("date"):
        if not any(":" in cell for cell in columns.sample(name)):
            for clock in clocks:
                yield [name, clock], named_like_time(clock) or len(clocks) == 1
            if hour := called(f"{_CALENDAR[3]}|time", numbers):
                yield [name, hour], False
        yield [name], True
    if "%" in (columns.options.date_format or ""):
        yield from (([name], True) for name in texts + numbers if named_like_time(name))
    fields: list[str] = []  # year, month, day and so on, as far as the table has them
    for pattern in _CALENDAR[:4] + (_AFTER_HH if called("hh", numbers) else _CALENDAR[4:]):
        if not (field := called(pattern, [name for name in numbers + texts if name not in fields])):
            break
        fields.append(field)
    if len(fields) > 1:
        yield fields, False
    timely = [name for name in numbers if named_like_time(name)]
    yield from (([name, clock], False) for name in timely for clock in clocks)
    durations = [name for name in numbers if name in columns.cells.durations]
    yield from (([name], False) for name in timely + clocks + durations)


def _times_in(columns: Columns, names: list[str], usual_order: str | None) -> RowTimes:
    cells, first = columns.cells, names[0]
    for name in names:
        if (absent := columns.absent(name)).any():
            raise UserError(
                f"{cells.where(name, int(absent.argmax()))}: the time is missing, so the row "
                f"cannot be sorted. Fix or remove the row. {_NO_TIME}"
            )
    kind = "date" if "%" in (columns.options.date_format or "") else columns.kind(first)
    order, utc, text = None, False, dates.starts(cells[first])
    if kind == "number" and len(names) > 1 and columns.numbers(first).max() < 10_000:
        values = _calendar(columns, names)
    else:
        if first in cells.durations:
            values = columns.numbers(first)
        elif kind == "number":
            values = _numeric(first, columns.numbers(first))
            if values.dtype.kind == "M" and matching(text, r"^\d{19}$").all():  # exact nanoseconds
                values = dates.coarsest(text.cast(pa.int64()).to_numpy().view("datetime64[ns]"))
        elif kind == "clock":  # without dates, midnight is passed when the clock jumps back
            seconds = dates.clock_seconds(text.combine_chunks(), day=False)
            values = np.unwrap(seconds, period=86_400) if seconds.max() <= 86_400 else seconds
        else:
            values, order = _dates(columns, first, text, usual_order)
            utc = dates.offset_of(str(text[0])) is not None
        if len(names) > 2 or (len(names) == 2 and values.dtype.kind != "M"):
            raise UserError(
                f"data.time=[{listing(names)}] is neither a date and a time of day, nor year, "
                "month, day and so on. Name the columns in that order, or name one."
            )
        if len(names) == 2:
            values = dates.after(values, _seconds_of_day(columns, names[1]))
    if (bad := np.isnan(values)).any():
        row = int(bad.argmax())
        cell = " ".join(cells.text(name, row) for name in names)
        raise UserError(
            f"{cells.where(first, row)}: '{cell}' is not a time, or not in the form of the "
            "others. Fix the cell, or give the form, as in data.date_format=day_first or "
            f"data.date_format=%d/%m/%Y. {_NO_TIME}"
        )
    return RowTimes(names, values, order, utc)


def _seconds_of_day(columns: Columns, name: str) -> np.ndarray:
    if columns.kind(name) != "number":
        return dates.clock_seconds(dates.starts(columns.cells[name]).combine_chunks(), day=True)
    hours = columns.numbers(name)
    if hours.max() >= 100 and (hours % 100 < 60).all():  # 1730 for 17:30
        hours = hours // 100 + hours % 100 / 60
    return np.where((hours >= 0) & (hours <= 24), hours * 3600, np.nan)


def _calendar(columns: Columns, names: list[str]) -> np.ndarray:
    """Times from columns of year and month, and perhaps day, hour, minute and second."""
    if columns.kind(names[1]) == "text":
        labels, codes = columns.labels(names[1])
        month = np.array([dates.MONTHS.get(each.lower(), 0) for each in labels] + [0])[codes]
    else:
        month = columns.numbers(names[1])
    year = columns.numbers(names[0])
    if folded(names[0]).lstrip("#") == "yy":  # as elsewhere, two-digit years end before 2040
        year = year + np.select([year < 40, year < 100], [2000, 1900])
    day = columns.numbers(names[2]) if len(names) > 2 else 1
    clock = (columns.numbers(n) * unit for n, unit in zip(names[3:], (3600, 60, 1), strict=False))
    return dates.after(dates.from_parts(year, month, day), sum(clock))


def _numeric(name: str, values: np.ndarray) -> np.ndarray:
    """Dates, if the name and the range say how the numbers stand for them; else the numbers."""
    name, low, high = folded(name), values.min(), values.max()
    for per_second in (1e0, 1e3, 1e6, 1e9):  # Unix times, which 2024013112 is not
        if 3e8 * per_second < low and high < 4e9 * per_second and not 19e8 < low < 21e8:
            return dates.after(dates.UNIX_EPOCH, values / per_second)
    read, digits = None, len(f"{low:.0f}")
    if re.fullmatch(_CALENDAR[0], name) and low >= 1000:
        read = dates.from_parts(values, 1, 1)
    elif digits in (8, 10, 12, 14) and 1 < low <= high < 3e13:  # 20240131, 202401311200
        day, clock = np.divmod(values * 10 ** (14 - digits), 1e6)
        seconds = clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
        read = dates.after(dates.from_parts(day // 10_000, day // 100 % 100, day % 100), seconds)
    elif low > 1e5 and high < 3e5 and (re.search(_DATE_NAME, name) or high // 100 > low // 100):
        year, part = np.divmod(values, 100)  # 202401, a month or a week
        weekly = "week" in name or part.max() > 12
        read = dates.from_weeks(year, part) if weekly else dates.from_parts(year, part, 1)
    elif any(re.search(word, name) and a < low and high < b for word, a, b in _SERIALS):
        # A spreadsheet's serial numbers, whose fractions are rounded.
        read = dates.after(dates.SPREADSHEET_EPOCH, np.round(values * 86_400, 2))
    return values if read is None or np.isnat(read).any() else read


def _dates(
    columns: Columns, name: str, column: pa.ChunkedArray, usual_order: str | None
) -> tuple[np.ndarray, str | None]:
    """The column's dates, and the `date_format` that a later file's dates should follow."""
    cells, given = columns.cells, columns.options.date_format or ""
    if "%" in given:
        import pandas as pd

        # No pattern reads 24:00, the end of a day, so it is read as 00:00 and moved on by a day.
        ending = r"(^|[ T])24(:00)"
        days = matching(column, ending).astype("timedelta64[D]")
        column = pc.replace_substring_regex(column, ending, r"\100\2")
        try:
            read = pd.to_datetime(column.to_pandas(), format=given, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise UserError(
                f"data.date_format={cited(given)} is not a pattern: {cited(str(error), 100)}. "
                "Give one such as %d/%m/%Y."
            ) from None
        return read.to_numpy("datetime64[us]") + days, given
    if (iso := dates.iso_dates(column)) is not None:
        return iso, None
    days, seconds = dates.split_clock(column)
    coded = days.dictionary_encode()
    texts, rows = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    found = dates.readings(texts, given)
    order = next(iter(found))
    if len(found) > 1 and not np.isnat(found[order]).any():
        if usual_order not in found:
            first, second = list(found.values())[:2]
            row = int((first != second)[rows].argmax())
            choices = (f"data.date_format={o} for {found[o][rows[row]]!s:.10}" for o in found)
            raise UserError(
                f"{cells.where(name, row)}: '{cells.text(name, row)}' is an ambiguous date, and "
                f"no other shows whether day or month comes first. Set {' or '.join(choices)}."
            )
        order = usual_order
        cells.note(f"The dates are ambiguous, and are read as in training: {order}.")
    numeric = re.match(r"\d\d?[-/.]\d\d?[-/.]", texts[0])
    return dates.after(found[order][rows], seconds), order if numeric else None
