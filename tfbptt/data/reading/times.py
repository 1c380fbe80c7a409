"""Finds the column, or columns, that hold the time, and reads them."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfbptt.core.errors import UserError
from tfbptt.data.reading import dates
from tfbptt.data.reading.columns import Columns
from tfbptt.data.reading.names import folded, listing, override, resolve, shown
from tfbptt.data.reading.options import DATE_ORDERS, listed
from tfbptt.data.reading.spellings import MONTHS

_DATE_NAME = re.compile(r"date|datum|fecha|day$|month|period$|stamp|^ts$|^ds$|epoch|unix")
_UNIT = r"(m?s|sec|min|h|utc)?([\[(/].*)?"
_TIME_WORDS = "ts|ds|time|zeit|temps|tiempo|date|datum|fecha|datetime|timestamp|unixtime|epoch"
_PLAIN_TIME = re.compile(rf"(t|{_TIME_WORDS}){_UNIT}")
_TIME_NAME = re.compile(
    rf"({_TIME_WORDS}|elapsed|year|jahr|month|week|day|hour|step|sample|seconds){_UNIT}"
)
_CALENDAR = ("year|yr|jahr", "month|mo|monat", "day|dy|tag", "hour|hr|stunde", "minute", "second")
# Under a name that may also mean seconds, only the years 1990 to 2040 count as dates.
_SERIALS = (("dat|stamp|month", 10_000, 80_000), ("^(time|zeit)$", 32_874, 51_136))
_NO_TIME = "If the rows are in order as they stand, set data.time=none."
_EPOCH = np.datetime64("1970-01-01", "us")


@dataclass(frozen=True)
class Times:
    names: list[str]
    values: np.ndarray  # datetime64[us], or float64 if the time is a plain number
    order: str | None = None  # the date_format that was found
    utc: bool = False

    @property
    def dated(self) -> bool:
        return self.values.dtype.kind == "M"

    def as_numbers(self) -> np.ndarray:
        """In seconds, if dated."""
        return (self.values - _EPOCH) / np.timedelta64(1, "s") if self.dated else self.values

    def text(self, row: int | np.integer) -> str:
        value = self.values[row]
        return value.item().isoformat() + "+00:00" * self.utc if self.dated else f"{value:.12g}"


def time_names(columns: Columns) -> list[str]:
    """The columns that `data.time` names, as the file spells them."""
    cells, options = columns.cells, columns.options
    given = [] if options.timeless else listed(options.time)
    return [resolve(name, cells.names, "data.time", cells.origin) for name in given]


def read_times(columns: Columns, used: set[str], usual_order: str | None = None) -> Times | None:
    """The time that `data.time` names, or else the likeliest among the columns not `used`."""
    options = columns.options
    if options.timeless:
        return None
    if names := time_names(columns):
        return _read(columns, names, usual_order)
    errors: dict[str, UserError] = {}
    unordered = []
    for names, sure in _candidates(columns, used):
        try:
            times = _read(columns, names, usual_order)
        except UserError as error:
            if sure:
                errors.setdefault(names[0], error)
            continue
        steps = _steps(columns, times)
        # An hour of the day also rises in most steps, but it is no time to sort by.
        plain = sure or bool(_PLAIN_TIME.fullmatch(folded(names[0])))
        one_way = max((steps > 0).sum(), (steps < 0).sum())
        if errors and (names[0] in errors or not sure):
            continue
        if one_way >= (0.9 if plain else 1) * len(steps):
            return times
        if steps.any() and not errors and (sure or (plain and _on_a_grid(times))):
            unordered.append(times)
    if errors and not unordered:
        raise next(iter(errors.values()))
    if not unordered:
        columns.cells.notes += _not_a_time(columns, used)[:1]
    return next(iter(unordered), None)


def named_like_time(name: str) -> bool:
    if re.fullmatch(r"t( ?[\[(].*)?", name):  # a capital T is a temperature
        return True
    return bool(_TIME_NAME.fullmatch(folded(name)))


def _steps(columns: Columns, times: Times) -> np.ndarray:
    """From each row's time to that of the next row of its series."""
    numbers, group = times.as_numbers(), columns.group()
    if group is None:
        return np.diff(numbers)
    codes = columns.labels(group, only_empty_is_missing=True)[1]
    order = np.argsort(codes, kind="stable")
    return np.diff(numbers[order])[np.diff(codes[order]) == 0]


def _on_a_grid(times: Times) -> bool:
    """Whether shuffled or stacked rows hold evenly spaced times, each about equally often."""
    moments, counts = np.unique(times.as_numbers(), return_counts=True)
    steps = np.diff(moments)
    even = np.isclose(steps, np.median(steps), rtol=0.01).mean() >= 0.9
    return bool(even and len(moments) > 3 and (counts == np.median(counts)).mean() >= 0.9)


def _not_a_time(columns: Columns, used: set[str]) -> list[str]:
    return [
        f"{shown(name)} is not read as the time, so the rows keep the file's order. If it is the "
        f"time, set {override('data.time', name)}."
        for name in columns.cells.names
        if named_like_time(name) and name not in used and name not in columns.blind
    ]


def _candidates(columns: Columns, used: set[str]) -> list[tuple[list[str], bool]]:
    """Each with whether it is surely a time. A mere number must also run steadily to count."""

    def free(kind: str) -> list[str]:
        names = [name for name in columns.of_kind(kind) if name not in used]
        if kind in ("date", "clock"):
            names = [name for name in names if columns.absent(name).mean() < 0.5]
        return sorted(names, key=lambda name: not named_like_time(name))

    def called(pattern: str, names: list[str]) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, folded(name))][:1]

    clocks, numbers = free("clock"), free("number")
    found: list[tuple[list[str], bool]] = []
    for name in free("date"):
        if not any(":" in cell for cell in columns.sample(name)):
            found += [
                ([name, clock], named_like_time(clock) or len(clocks) == 1) for clock in clocks
            ]
            found += [([name, hour], False) for hour in called(f"{_CALENDAR[3]}|time", numbers)]
        found.append(([name], True))
    if "%" in (columns.options.date_format or ""):
        found += [([name], True) for name in free("text") + numbers if named_like_time(name)]
    parts: list[str] = []
    for pattern in _CALENDAR:
        if not (part := called(pattern, numbers + free("text"))):
            break
        parts += part
    found += [(parts, False)] * (len(parts) > 1)
    timely = [name for name in numbers if named_like_time(name)]
    found += [([name, clock], False) for name in timely for clock in clocks]
    return found + [([name], False) for name in timely + clocks]


def _read(columns: Columns, names: list[str], usual_order: str | None) -> Times:
    cells, first = columns.cells, names[0]
    for name in names:
        if (absent := columns.absent(name)).any():
            raise UserError(
                f"{cells.where(name, int(absent.argmax()))}: the time is missing, so the row has "
                f"no place. Mend or remove the row. {_NO_TIME}"
            )
    patterned = "%" in (columns.options.date_format or "")
    kind = "date" if patterned else columns.kind(first)
    order, utc = None, False
    if kind == "number" and len(names) > 1 and columns.numbers(first).max() < 10_000:
        values = _calendar(columns, names)
    else:
        if kind == "number":
            values = _numeric(first, columns.numbers(first))
        elif kind == "clock":  # without dates, midnight is passed when the clock jumps back
            seconds = dates.clock_seconds(cells[first].combine_chunks(), day=False)
            values = np.unwrap(seconds, period=86_400) if seconds.max() <= 86_400 else seconds
        else:
            values, order = _dates(columns, first, usual_order)
            utc = dates.has_offset(cells.text(first, 0))
        if len(names) > 2 or (len(names) == 2 and values.dtype.kind != "M"):
            raise UserError(
                f"data.time=[{listing(names)}] is neither a date and a time of day, nor year, "
                "month, day and so on. Name the columns in that order, or name one."
            )
        if len(names) == 2:
            values = dates.after(values, _seconds_of_day(columns, names[1]))
    if (bad := np.isnan(values)).any():
        row = int(bad.argmax())
        text = " ".join(cells.text(name, row) for name in names)
        raise UserError(
            f"{cells.where(first, row)}: '{text}' is not a time, or not in the form of the "
            "others. Mend the cell, or give the form, as in data.date_format=day_first or "
            f"data.date_format=%d/%m/%Y. {_NO_TIME}"
        )
    return Times(names, values, order, utc)


def _seconds_of_day(columns: Columns, name: str) -> np.ndarray:
    if columns.kind(name) != "number":
        return dates.clock_seconds(columns.cells[name].combine_chunks(), day=True)
    hours = columns.numbers(name)
    if hours.max() >= 100 and (hours % 100 < 60).all():  # 1730 for 17:30
        hours = hours // 100 + hours % 100 / 60
    return np.where((hours >= 0) & (hours <= 24), hours * 3600, np.nan)


def _calendar(columns: Columns, names: list[str]) -> np.ndarray:
    if columns.kind(names[1]) == "text":
        labels, codes = columns.labels(names[1])
        month = np.array([MONTHS.get(each.lower(), 0) for each in labels] + [0], float)[codes]
    else:
        month = columns.numbers(names[1])
    year = columns.numbers(names[0])
    day = columns.numbers(names[2]) if len(names) > 2 else np.ones(len(year))
    seconds = np.zeros(len(year))
    for name, unit in zip(names[3:], (3600, 60, 1), strict=False):
        seconds += columns.numbers(name) * unit
    return dates.after(dates.from_parts(year, month, day), seconds)


def _numeric(name: str, values: np.ndarray) -> np.ndarray:
    """Dates, if the name and the range say how the numbers stand for them; else the numbers."""
    low, high, ones = values.min(), values.max(), np.ones(len(values))
    name = folded(name)
    for per_second in (1e0, 1e3, 1e6, 1e9):
        if 3e8 * per_second < low and high < 4e9 * per_second and not 19e8 < low < 21e8:
            return dates.after(_EPOCH, values / per_second)
    read = None
    if re.fullmatch(_CALENDAR[0], name) and low >= 1000:
        read = dates.from_parts(values, ones, ones)
    elif (digits := len(f"{low:.0f}")) in (
        8,
        10,
        12,
        14,
    ) and 1 < low <= high < 3e13:  # 20240131, 202401311200
        day, clock = np.divmod(values * 10 ** (14 - digits), 1e6)
        seconds = clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
        read = dates.after(dates.from_parts(day // 10_000, day // 100 % 100, day % 100), seconds)
    elif _DATE_NAME.search(name) and low > 1e5 and high < 3e5:
        read = dates.from_parts(values // 100, values % 100, ones)
    elif any(re.search(word, name) and a < low and high < b for word, a, b in _SERIALS):
        # A spreadsheet's serial numbers, whose fractions are rounded.
        read = dates.after(np.datetime64("1899-12-30", "us"), np.round(values * 86_400, 2))
    return values if read is None or np.isnat(read).any() else read


def _dates(columns: Columns, name: str, usual_order: str | None) -> tuple[np.ndarray, str | None]:
    cells, given = columns.cells, columns.options.date_format
    column = cells[name].cast(pa.string())
    if given and "%" in given:
        try:
            values = dates.patterned_dates(column, given)
        except ValueError as error:
            raise UserError(
                f"data.date_format={shown(given)} is no pattern: {shown(str(error), 100)}. "
                "Give one such as %d/%m/%Y."
            ) from None
        return values, given
    if (iso := dates.iso_dates(column)) is not None:
        return dates.after(iso, np.zeros(len(iso))), None  # NaT for the year 0
    days, seconds = dates.split_clock(column)
    coded = days.dictionary_encode()
    texts, rows = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    found = dates.readings(texts, DATE_ORDERS.get(given or ""))
    option = {order: word for word, order in DATE_ORDERS.items()}
    order = next(iter(found))
    if len(found) > 1 and not np.isnat(found[order]).any():
        if DATE_ORDERS.get(usual_order or "") not in found:
            first, second = list(found.values())[:2]
            row = int((first != second)[rows].argmax())
            choices = (
                f"data.date_format={option[each]} for {read[rows[row]].item().date()}"
                for each, read in found.items()
            )
            raise UserError(
                f"{cells.where(name, row)}: '{cells.text(name, row)}' is an ambiguous date, and "
                f"no other shows whether day or month comes first. Set {' or '.join(choices)}."
            )
        order = DATE_ORDERS[str(usual_order)]
        cells.notes.append(f"The ambiguous dates are read {usual_order}, as in training.")
    numeric = re.match(r"\d\d?[-/.]\d\d?[-/.]", texts[0])
    return dates.after(found[order][rows], seconds), option[order] if numeric else None
