"""Dates and times of day as people write them. All dates of a column must share one order."""

import datetime
import re
import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.data.reading.cells import flags
from tfbptt.data.reading.spellings import CLOCK, CTIME, MONTHS, ZONE

NAT = np.datetime64("NaT", "us")
_FIRST, _END = np.datetime64("0001-01-01", "us"), np.datetime64("10000-01-01", "us")
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
_CLOCK_PARTS = (
    r"^(?P<h>\d{1,4}?)(?:[:.](?P<m>\d\d)(?:[:.](?P<s>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<zone>[a-z]{1,4})? ?(?:(?P<zh>[-+]\d\d?):?(?P<zm>\d\d)?)?$"
)


def iso_dates(column: pa.ChunkedArray) -> np.ndarray | None:
    """The fast way, for a column of nothing but ISO 8601; None for any other."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            column.slice(0, 10).cast(kind)
            return column.cast(kind).cast(pa.int64()).to_numpy().astype("datetime64[us]")
        except pa.ArrowInvalid:
            continue
    return None


def has_offset(text: str) -> bool:
    return bool(re.search(r":\d\d(\.\d+)? ?([ap]m ?)?(z|utc|gmt|[-+]\d\d(:?\d\d)?)$", text.lower()))


def patterned_dates(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """By a strptime pattern; NaT where it does not fit. A bad pattern raises ValueError."""
    import pandas as pd

    try:
        read = pd.to_datetime(column.to_pandas(), format=pattern, errors="coerce", utc=True)
    except re.error as error:
        raise ValueError(error) from None
    return read.dt.tz_localize(None).to_numpy().astype("datetime64[us]")


def split_clock(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Each cell's date as text, and its time of day in seconds (NaN if that is impossible)."""
    text = pc.utf8_lower(column).combine_chunks()
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
    if re.match(CTIME, text[0].as_py()):
        text = pc.replace_substring_regex(text, CTIME, r"\1 \3 \2")
    clock = rf"(?:{CLOCK}|\d{{6}}){ZONE}"
    parts = pc.extract_regex(text, rf"^(?P<date>.*?\d日?)(?:[t ,_]+|,? at )(?P<clock>{clock})$")
    timed = flags(parts.is_valid())
    seconds = np.zeros(len(text))
    seconds[timed] = clock_seconds(parts.field("clock").filter(timed), day=True)
    return pc.if_else(timed, parts.field("date"), text), seconds


def clock_seconds(column: pa.Array, *, day: bool) -> np.ndarray:
    """Seconds since midnight in UTC, or NaN. Hours pass 24 only if this is no time of `day`."""
    coded = column.dictionary_encode()
    text = pc.utf8_normalize(pc.utf8_lower(coded.dictionary), "NFKC")
    text = pc.replace_substring_regex(text, r"^(\d\d)(\d\d)(\d\d)", r"\1:\2:\3")
    parts = pc.extract_regex(text, _CLOCK_PARTS)

    def number(name: str) -> np.ndarray:
        field = pc.replace_substring(parts.field(name).fill_null(""), ",", ".")
        return pc.if_else(pc.equal(field, ""), "0", field).cast(pa.float64()).to_numpy()

    hours, minutes, seconds = number("h"), number("m"), number("s")
    half = parts.field("half").fill_null("").to_numpy(zero_copy_only=False)
    valid = flags(parts.is_valid()) & (minutes < 60) & (seconds < 61) & ((hours <= 24) | (not day))
    valid &= (half == "") | (hours <= 12)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
    zone = np.array([_ZONES.get(name or "", np.nan) for name in parts.field("zone").to_pylist()])
    offset = zone + number("zh") + np.copysign(number("zm") / 60, number("zh"))
    total = np.where(valid, (hours - offset) * 3600 + minutes * 60 + seconds, np.nan)
    return total[coded.indices.to_numpy()]


def after(days: np.ndarray | np.datetime64, seconds: np.ndarray) -> np.ndarray:
    possible = np.abs(seconds) < 2.5e11
    micro = np.round(np.where(possible, seconds, 0) * 1e6).astype("timedelta64[us]")
    moments = days + micro
    return np.where(possible & (moments >= _FIRST) & (moments < _END), moments, NAT)


def from_parts(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Dates from numbers; NaT where there is no such day."""
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    valid &= (np.floor(year) == year) & (np.floor(month) == month) & (np.floor(day) == day)
    year, month, day = (np.where(valid, each, 1).astype(int) for each in (year, month, day))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months + (day - 1).astype("timedelta64[D]")
    return np.where(valid & (dates.astype("datetime64[M]") == months), dates, NAT)


def readings(texts: list[str], order: str | None) -> dict[str, np.ndarray]:
    """What distinct dates, in the file's order, are under each order that they may have."""
    fields = [_fields(text) for text in texts]
    if order:
        return {order: _in_order(fields, order)}
    found = {each: _in_order(fields, each) for each in ("dmy", "mdy", "ymd")}
    if all(re.fullmatch(r"\D*\d+\. ?\d+\. ?\d+", text) for text in texts[:100]):
        del found["mdy"]  # nobody writes month.day.year
    fewest = min(np.isnat(dates).sum() for dates in found.values())
    found = {name: dates for name, dates in found.items() if np.isnat(dates).sum() == fewest}
    if "ymd" in found and len(found) > 1 and not fewest:
        # Two-digit years. The year stands last, unless the dates run more evenly with it first.
        rival = min(_unevenness(dates) for name, dates in found.items() if name != "ymd")
        if _unevenness(found["ymd"]) >= rival:
            del found["ymd"]
    distinct: dict[str, np.ndarray] = {}
    for name, dates in found.items():
        if not any(np.array_equal(dates, other, equal_nan=True) for other in distinct.values()):
            distinct[name] = dates
    return distinct


def _unevenness(dates: np.ndarray) -> float:
    return float(np.abs(np.diff(dates) / np.timedelta64(1, "D")).sum())


def _fields(text: str) -> list[str]:
    """A date's numbers; a month's name becomes 'm3'. Weekdays and 'th' are dropped."""
    text = unicodedata.normalize("NFKC", text).replace("年", "-").replace("月", "-").rstrip("日")
    if re.fullmatch(r"\d{6}|\d{8}", text):
        return [text[:4], text[4:6], text[6:] or "1"]
    if week := re.fullmatch(r"(\d{4})[- ]?w(\d\d?)", text):
        try:
            return (
                datetime.date.fromisocalendar(int(week[1]), int(week[2]), 1).isoformat().split("-")
            )
        except ValueError:
            return []
    text = re.sub(
        r"q([1-4])", lambda quarter: f" {['jan', 'apr', 'jul', 'oct'][int(quarter[1]) - 1]} ", text
    )
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|(?<=\d{4})m(?=\d)", " ", text)
    tokens = re.findall(r"[0-9]+|[^\W\d]+", text)
    if len(tokens) == 4 and tokens[0].isalpha():
        tokens = tokens[1:]
    if not all(t in MONTHS or (t.isascii() and t.isdigit() and len(t) <= 4) for t in tokens):
        return []
    return [f"m{MONTHS[token]}" if token in MONTHS else token for token in tokens]


def _year_month_day(fields: list[str], order: str) -> tuple[str, str, str]:
    named = [each[1:] for each in fields if each[0] == "m"]
    numbers = [each for each in fields if each[0] != "m"]
    if len(named) == 1 and len(numbers) == 1:
        return numbers[0], named[0], "1"
    if len(named) == 1 and len(numbers) == 2:
        year_first = len(numbers[0]) == 4 or (
            order == "ymd" and len(numbers[1]) < 4 and fields[0][0] != "m"
        )
        return numbers[not year_first], named[0], numbers[year_first]
    if not named and len(numbers) == 2 and 4 in map(len, numbers):
        year, month = numbers if len(numbers[0]) == 4 else numbers[::-1]
        return year, month, "1"
    if not named and len(numbers) == 3:
        order = "ymd" if len(numbers[0]) == 4 else order
        return numbers[order.index("y")], numbers[order.index("m")], numbers[order.index("d")]
    return "0", "0", "0"


def _in_order(fields: list[list[str]], order: str) -> np.ndarray:
    parts = [_year_month_day(each, order) for each in fields]
    year, month, day = np.array(parts, float).reshape(-1, 3).T
    digits = np.array([len(each[0]) for each in parts], int)
    if (short := digits == 2).any():
        year[short] = _with_century(year[short])
    return from_parts(np.where(short | (digits == 4), year, 0), month, day)


def _with_century(years: np.ndarray) -> np.ndarray:
    """Keeps two-digit years together (68, 69 is no leap of a century), ending before 2040."""
    seen = np.unique(years)
    gaps = [later - earlier for earlier, later in pairwise([*seen, seen[0] + 100])]
    last = seen[np.argmax(gaps)]
    return (2000 if last < 40 else 1900) + years - 100 * (years > last)
