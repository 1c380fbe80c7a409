"""Times as the user's table has them: in its zone, of its type, and in its spelling."""

import datetime
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tfbptt.data.tables import dates
from tfbptt.data.tables.grid import Cells
from tfbptt.data.tables.times import RowTimes

# One zone for each common pair of an offset and a rule for summer time.
ZONES = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage")),
    *("America/Halifax", "America/St_Johns", "America/Santiago", "Asia/Jerusalem", "Africa/Cairo"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
)
_SAMPLE = 200
_NUMBER_PATTERNS = ("%Y", "%Y%m", "%G%V", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
# Those that pandas does not guess. %q is the quarter, and %:z an offset with a colon.
_TEXT_PATTERNS = (
    *("%YQ%q", "%Y Q%q", "%Y-Q%q", "Q%q %Y", "%G-W%V", "%GW%V", "%YM%m", "%m/%Y", "%b-%y", "%b %Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
)


class Clock:
    """`zone` is None for times without one. `pattern` spells them as a file of text does."""

    def __init__(self, cells: Cells, times: RowTimes) -> None:
        self.times, self.notes = times, list[str]()
        self.zone: datetime.tzinfo | str | None = None
        self.pattern: str | None = None
        self._as_numbers: Callable[[pd.DatetimeIndex], pd.Index] | None = None
        rows = np.unique(np.linspace(0, len(cells) - 1, _SAMPLE).astype(int))
        rows = rows[np.argsort(times.values[rows])]
        columns = [dates.starts(cells[name].take(rows)).to_pylist() for name in times.names]
        texts = list(map(" ".join, zip(*columns, strict=True)))
        self._whole = not times.dated and all(each.lstrip("-").isdigit() for each in texts)
        self._whole &= cells[times.names[0]].type == "string"  # a column of floats stays one
        if not times.dated:  # but perhaps the seconds of a time of day
            self.pattern = _pattern_of(pd.Index(times.values[rows]), texts, ("%H:%M", "%H:%M:%S"))
            return
        self.zone = cells.zones.get(times.names[0]) or self._zone_of(texts, times.values[rows])
        sample = self.local(times.values[rows])
        numbers = pd.to_numeric(pd.Series(texts), errors="coerce")
        if len(columns) == 1 and numbers.notna().all():
            fitting = (code for code in _codes() if np.allclose(code(sample), numbers, 1e-15, 1e-4))
            self._as_numbers = next(fitting, None)
        elif len(columns) == 1 and cells.line_word == "line":
            self.pattern = _pattern_of(sample, texts, _patterns(texts[-1]))

    def _zone_of(self, texts: list[str], utc: np.ndarray) -> datetime.tzinfo | str | None:
        offsets = list(map(dates.offset_of, texts))
        if offsets[-1] is None:
            return None
        if len(set(offsets)) > 1:
            for zone in ZONES:
                ahead = wall_clock(utc, zone) - pd.DatetimeIndex(utc)
                if list(ahead.total_seconds()) == offsets:
                    return zone
            self.notes.append("The file's offsets fit no common zone, so all times have its last.")
        return datetime.timezone(datetime.timedelta(seconds=offsets[-1]))

    def local(self, values: np.ndarray) -> pd.DatetimeIndex:
        """The reader's times, which are in UTC if they have a zone."""
        index = pd.DatetimeIndex(values)
        return index.tz_localize("UTC").tz_convert(self.zone) if self.zone else index

    def shown(self, values: np.ndarray) -> pd.Index:
        if not self.times.dated:
            return pd.Index(values.astype(int) if self._whole and not any(values % 1) else values)
        return self._as_numbers(self.local(values)) if self._as_numbers else self.local(values)


def wall_clock(utc: np.ndarray, zone: datetime.tzinfo | str) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(zone).tz_localize(None)


def _pattern_of(times: pd.Index, texts: list[str], patterns: Iterable[str]) -> str | None:
    fitting = (each for each in patterns if ":" in texts[0] or ":" not in each)
    return next((each for each in fitting if list(spelt(times, each)) == texts), None)


def spelt(times: pd.Index, pattern: str) -> pd.Index:
    """Plain numbers are seconds since midnight."""
    times = times if times.dtype.kind == "M" else pd.to_datetime(times, unit="s")
    texts = times.strftime(pattern.replace("%:z", "%z").replace("%q", "{quarter}"))
    if "%q" in pattern:
        quarters = zip(texts, times.quarter, strict=True)
        texts = pd.Index([text.format(quarter=quarter) for text, quarter in quarters])
    return texts.str.replace(r"(\d\d)$", r":\1", regex=True) if "%:z" in pattern else texts


def _patterns(text: str) -> Iterator[str]:
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):  # of an order other than the one asked for
            guess = guess_datetime_format(text, day_first)
        if guess:
            yield from (guess.replace("%z", offset) for offset in ("%:z", "%z", "Z"))
            # Without leading zeros, as in 1/2/2024.
            yield from (re.sub(f"%([{bare}])", r"%-\1", guess) for bare in ("md", "mdHI"))
    yield from _TEXT_PATTERNS


def _codes() -> Iterator[Callable[[pd.DatetimeIndex], pd.Index]]:
    """The ways in which a number stands for a date."""

    def digits(pattern: str) -> Callable[[pd.DatetimeIndex], pd.Index]:
        return lambda times: times.strftime(pattern).astype(int)

    def count(origin: str, unit: Any) -> Callable[[pd.DatetimeIndex], pd.Index]:
        def since(times: pd.DatetimeIndex) -> pd.Index:
            elapsed, one = times.to_numpy() - np.datetime64(origin), np.timedelta64(1, unit)
            return pd.Index(elapsed / one if (elapsed % one).any() else elapsed // one)

        return since

    yield from map(digits, _NUMBER_PATTERNS)
    yield from (count("1970-01-01", unit) for unit in ("s", "ms", "us", "ns"))
    yield count("1899-12-30", "D")  # a spreadsheet's
