"""Times as the user's table has them: in its zone, of its type, and in its spelling."""

import datetime
import re
import warnings
from collections.abc import Iterable, Iterator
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
Zone = datetime.tzinfo | str | None
_SAMPLE = 200
# How a number may stand for a date: as the digits of a pattern, or as units since an epoch.
_NUMBER_CODES: tuple[Any, ...] = (
    *("%Y", "%Y%m", "%G%V", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"),
    *((dates.UNIX_EPOCH, np.timedelta64(1, unit)) for unit in ("s", "ms", "us", "ns")),
    (dates.SPREADSHEET_EPOCH, np.timedelta64(1, "D")),
)
# Patterns that pandas does not guess. %q is the quarter, and %:z an offset with a colon.
_TEXT_PATTERNS = (
    *("%YQ%q", "%Y Q%q", "%Y-Q%q", "Q%q %Y", "%G-W%V", "%GW%V", "%YM%m", "%m/%Y", "%b-%y", "%b %Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
)


class Clock:
    """Learns from a sample of rows how the table writes its times.

    `zone` is their zone, if any. `pattern` is the strftime format that a text file uses.
    """

    def __init__(self, cells: Cells, times: RowTimes) -> None:
        self.cells, self.times, self._number_code = cells, times, None
        self.zone: Zone = None
        self.pattern: str | None = None
        rows = np.unique(np.linspace(0, len(cells) - 1, _SAMPLE).astype(int))
        rows = rows[np.argsort(times.values[rows])]
        columns = [dates.starts(cells[name].take(rows)).to_pylist() for name in times.names]
        texts = list(map(" ".join, zip(*columns, strict=True)))
        self._whole = not times.dated and all(each.lstrip("-").isdigit() for each in texts)
        self._whole &= cells[times.names[0]].type == "string"  # a column of floats stays one
        if not times.dated:  # the numbers may still be a time of day, in seconds
            self.pattern = _pattern_of(pd.Index(times.values[rows]), texts, ("%H:%M", "%H:%M:%S"))
            return
        self.zone = cells.zones.get(times.names[0]) or self._zone_of(texts, times.values[rows])
        sample = in_zone(times.values[rows], self.zone)
        numbers = pd.to_numeric(pd.Series(texts), errors="coerce")
        if len(columns) == 1 and numbers.notna().all():
            tried = ((code, _as_numbers(sample, code)) for code in _NUMBER_CODES)
            matching = (code for code, own in tried if np.allclose(own, numbers, 1e-15, 1e-4))
            self._number_code = next(matching, None)
        elif len(columns) == 1 and cells.line_word == "line":
            self.pattern = _pattern_of(sample, texts, _patterns(texts[-1]))

    def _zone_of(self, texts: list[str], utc: np.ndarray) -> Zone:
        offsets = list(map(dates.offset_of, texts))
        if offsets[-1] is None:
            return None
        if len(set(offsets)) > 1:
            for zone in ZONES:
                if list((wall_clock(utc, zone) - utc) / np.timedelta64(1, "s")) == offsets:
                    return zone
            self.cells.note("No common time zone has the file's offsets, so its last one is used.")
        return datetime.timezone(datetime.timedelta(seconds=offsets[-1]))

    def as_in_table(self, values: np.ndarray) -> pd.Index:
        """The reader's times in the table's own zone and type."""
        if not self.times.dated:
            return pd.Index(values.astype(int) if self._whole and not any(values % 1) else values)
        local = in_zone(values, self.zone)
        return _as_numbers(local, self._number_code) if self._number_code else local


def in_zone(times: np.ndarray, zone: Zone) -> pd.DatetimeIndex:
    """The reader's times are in UTC if they have a zone."""
    index = pd.DatetimeIndex(times)
    return index.tz_localize("UTC").tz_convert(zone) if zone else index


def wall_clock(times: np.ndarray, zone: Zone) -> np.ndarray:
    return in_zone(times, zone).tz_localize(None).to_numpy()


def _as_numbers(times: pd.DatetimeIndex, code: Any) -> pd.Index:
    if isinstance(code, str):
        return times.strftime(code).astype(int)
    epoch, unit = code
    elapsed = times.to_numpy() - epoch
    return pd.Index(elapsed / unit if (elapsed % unit).any() else elapsed // unit)


def _pattern_of(times: pd.Index, texts: list[str], patterns: Iterable[str]) -> str | None:
    possible = (each for each in patterns if ":" in texts[0] or ":" not in each)
    return next((each for each in possible if list(formatted(times, each)) == texts), None)


def formatted(times: pd.Index, pattern: str) -> pd.Index:
    """The times as text in that pattern. Plain numbers are read as seconds since midnight."""
    times = times if times.dtype.kind == "M" else pd.to_datetime(times, unit="s")
    times = times.tz_localize(None).to_period("Q") if "%q" in pattern else times
    texts = times.strftime(pattern.replace("%:z", "%z"))
    return texts.str.replace(r"(\d\d)$", r":\1", regex=True) if "%:z" in pattern else texts


def _patterns(text: str) -> Iterator[str]:
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):  # pandas warns if it takes another order
            guess = guess_datetime_format(text, day_first)
        if guess:
            yield from (guess.replace("%z", offset) for offset in ("%:z", "%z", "Z"))
            # Without leading zeros, as in 1/2/2024.
            yield from (re.sub(f"%([{bare}])", r"%-\1", guess) for bare in ("md", "mdHI"))
    yield from _TEXT_PATTERNS
