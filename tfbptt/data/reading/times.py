"""Reads one column, or several, as the rows' times."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfbptt.core.errors import UserError
from tfbptt.data.reading import dates
from tfbptt.data.reading.columns import Columns
from tfbptt.data.reading.names import folded, listing, shown
from tfbptt.data.reading.options import DATE_ORDERS
from tfbptt.data.reading.spellings import MONTHS

_DATE_NAME = re.compile(r"date|datum|fecha|day$|month|period$|stamp|^ts$|^ds$|epoch|unix")
CALENDAR = ("year|yr|jahr", "month|mo|monat", "day|dy|tag", "hour|hr|stunde", "minute", "second")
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


def times_in(columns: Columns, names: list[str], usual_order: str | None) -> Times:
    """`usual_order` is the training file's `date_format`, which settles ambiguous dates."""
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
    read, digits = None, len(f"{low:.0f}")
    if re.fullmatch(CALENDAR[0], name) and low >= 1000:
        read = dates.from_parts(values, ones, ones)
    elif digits in (8, 10, 12, 14) and 1 < low <= high < 3e13:  # 20240131, 202401311200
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
