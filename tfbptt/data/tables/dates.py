"""The grammar of dates and times of day. It both recognises a cell and reads a column."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.data.tables.options import DATE_ORDERS

_LANGUAGES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "jänner februar mrz",  # further German spellings
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
MONTHS = {
    name[:letters]: month
    for language in _LANGUAGES
    for month, name in enumerate(language.split(), 1)
    for letters in (3, 4, None)
    if name[:letters] != "jui"  # juin or juillet
}
_FIRST_MONTHS = MONTHS | {"q1": 1, "q2": 4, "q3": 7, "q4": 10}
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}

# All patterns are for lower-case text. The groups y, m and d are year, month and day. The groups
# a, b and c are fields whose meaning depends on the column's order, such as day first.
_Y, _M, _D = r"(?P<y>\d{4})", r"(?P<m>\d\d?)", r"(?P<d>\d\d?)"
_NAME, _NTH = "|".join(MONTHS), r"(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}|[a-z]{3,7}tag|mittwoch|[a-z]{2})\.?,? "
_DAYS = (
    rf"{_Y}[-/.]{_M}[-/.]{_D}",  # 2024-01-31
    r"(?P<a>\d\d?)[-/.] ?(?P<b>\d\d?)[-/.] ?(?P<c>\d{4}|\d\d)",  # 31.01.24
    rf"(?P<a>\d\d?){_NTH}[-/ ]?(?P<b>{_NAME})\.?[-/, ]*(?P<c>\d{{1,4}})",  # 31-jan-24
    rf"(?P<m>{_NAME})\.?[-/ ]+{_D}{_NTH}[-/, ]+(?P<y>\d{{1,4}})",  # jan 31st, 2024
    rf"{_Y}[-/ ]?(?P<m>{_NAME})\.?[-/, ]*{_D}",  # 2024-jan-31
    rf"{_Y}年{_M}月(?:{_D}日)?",
    rf"{_Y}(?P<m>\d\d)(?P<d>\d\d)",  # 20240131
)
_PERIODS = (
    rf"{_Y}(?:[-/]|[- ]?m){_M}",  # 2024-01, 2024m1
    rf"{_M}[-/]{_Y}",  # 01/2024
    rf"{_Y}[- ]?(?P<m>{_NAME}|q[1-4])\.?",  # 2024 jan, 2024q1
    rf"(?P<m>{_NAME})\.?[-/, ]*(?P<y>\d{{4}}|\d\d)",  # jan-24
    rf"(?P<m>q[1-4])[-/ ]?{_Y}",  # q1 2024
    rf"{_Y}[- ]?w(?P<week>\d\d?)",  # 2024-w05
)
# These may as well be labels, so they are dates only in a column that is known to be the time.
_DOUBTFUL = (
    rf"(?P<y>\d\d)-(?P<m>{_NAME}|q[1-4])",  # 24-jan
    r"(?P<m>q[1-4])-(?P<y>\d\d)",  # q1-24
    r"(?P<a>\d\d)-(?P<b>\d\d?)-(?P<c>\d)",  # 24-1-5
    rf"{_Y}(?P<m>\d\d)",  # 202401
    rf"{_Y}-{_D}-(?P<m>{_NAME})",  # 2024-31-jan
    rf"(?P<m>{_NAME})-{_Y}-{_D}",  # jan-2024-31
)
_DAY_FORMS = [re.compile(f"(?:{_WEEKDAY})?{form}") for form in _DAYS]
_SURE_FORMS = [*_DAY_FORMS, *map(re.compile, _PERIODS)]
_FORMS = [*_SURE_FORMS, *map(re.compile, _DOUBTFUL)]

_CLOCK = r"\d{1,4}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?|\d\d?\.\d\d\.\d\d|\d\d? ?[ap]m"
_ZONE = r" ?(?P<zone>[a-z]{1,4})? ?(?:(?P<zh>[-+]\d\d?):?(?P<zm>\d\d)?)?"
_STAMP = rf"^(?P<date>.*?\d日?)(?:[t ,_]+|,? at )(?P<clock>(?:{_CLOCK}|\d{{6}}){_ZONE})$"
# C's ctime writes the year after the time of day. This pattern and its replacement swap them.
_CTIME = (r"^(\w{3} \w{3} +)(\d\d?) (\d\d:\d\d:\d\d(?: [a-z]{3,4})?) (\d{4})$", r"\1\2 \4 \3")
# A range of times stands for its start: "10:00 - 11:00", "1.1.24 to 7.1.24", ISO's "start/end".
_RANGE = (r"(:\d\d\S*) (?:[-–]|to) \d.*| (?:[-–]|to) \d+[-./]\d+[-./]\d.*|/\d{4}-\d\d-\d.*", r"\1")

UNIX_EPOCH, SPREADSHEET_EPOCH = np.datetime64("1970-01-01"), np.datetime64("1899-12-30")
_NAT = np.datetime64("NaT", "us")
_FIRST, _END = np.datetime64("0001-01-01", "us"), np.datetime64("10000-01-01", "us")


def time_kind(text: str) -> str | None:
    """Whether lower-case text is a "clock" (a time of day alone), surely a "date", or neither."""
    text = re.sub(*_RANGE, text)
    if re.fullmatch(rf"(?:{_CLOCK})(?: ?(?:z|utc|[-+]\d\d:?\d\d))?", text):
        return "clock"
    stamp = re.match(_STAMP, re.sub(*_CTIME, text))
    date = stamp["date"] if stamp else re.sub(r"(?<=[\d日])t\d\d$", "", text)  # ISO's bare hour
    forms = _SURE_FORMS if date == text else _DAY_FORMS  # only a day has a time of day
    return "date" if any(form.fullmatch(date) for form in forms) else None


def offset_of(text: str) -> float | None:
    """The seconds by which a time is ahead of UTC, if it says so."""
    found = re.search(rf":\d\d(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?{_ZONE}$", text.lower())
    if not found or not (found["zone"] or found["zh"]):
        return None
    hours, minutes = float(found["zh"] or 0), float(found["zm"] or 0)
    return 3600 * (_ZONES.get(found["zone"] or "", 0) + hours) + 60 * np.copysign(minutes, hours)


def starts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column as text, with each range of times cut to its start."""
    text = column.cast(pa.string())
    return pc.replace_substring_regex(text, *_RANGE) if re.search(_RANGE[0], str(text[0])) else text


def iso_dates(column: pa.ChunkedArray) -> np.ndarray | None:
    """The fast way, for a column of nothing but ISO 8601; None for any other."""
    for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
        with suppress(pa.ArrowInvalid):
            column.slice(0, 10).cast(kind)  # Arrow is slow to fail on a long column
            return coarsest(column.cast(kind).to_numpy())
    return None


def coarsest(moments: np.ndarray) -> np.ndarray:
    """In microseconds, unless that would lose digits. NaT for the year 0."""
    coarse = moments.astype("datetime64[us]")
    return after(coarse, 0) if (coarse == moments).all() else moments


def split_clock(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Each cell's date as text, and its time of day in seconds (NaN if that is impossible)."""
    text = pc.utf8_lower(column).combine_chunks()
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
    if re.match(_CTIME[0], text[0].as_py()):
        text = pc.replace_substring_regex(text, *_CTIME)
    parts = pc.extract_regex(text, _STAMP)
    timed = np.array(parts.is_valid())
    seconds = np.zeros(len(text))
    seconds[timed] = clock_seconds(parts.field("clock").filter(timed), day=True)
    return pc.if_else(timed, parts.field("date"), text), seconds


def clock_seconds(column: pa.Array, *, day: bool) -> np.ndarray:
    """Seconds since midnight in UTC, or NaN. Without `day`, 30:00 is a valid duration."""
    coded = column.dictionary_encode()
    text = pc.utf8_normalize(pc.utf8_lower(coded.dictionary), "NFKC")
    text = pc.replace_substring_regex(text, r"^(\d\d)(\d\d)(\d\d)", r"\1:\2:\3")
    digits = r"(?P<h>\d{1,4}?)(?:[:.](?P<m>\d\d)(?:[:.](?P<s>\d\d(?:[.,]\d+)?))?)?"
    parts = pc.extract_regex(text, rf"^{digits} ?(?:(?P<half>[ap])\.?m\.?)?{_ZONE}$")

    def number(name: str) -> np.ndarray:
        field = pc.replace_substring(parts.field(name).fill_null(""), ",", ".")
        return pc.if_else(pc.equal(field, ""), "0", field).cast(pa.float64()).to_numpy()

    hours, minutes, seconds = number("h"), number("m"), number("s")
    half = parts.field("half").fill_null("").to_numpy(zero_copy_only=False)
    valid = (
        np.array(parts.is_valid()) & (minutes < 60) & (seconds < 61) & ((hours <= 24) | (not day))
    )
    valid &= (half == "") | (hours <= 12)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
    zone = np.array([_ZONES.get(name or "", np.nan) for name in parts.field("zone").to_pylist()])
    offset = zone + number("zh") + np.copysign(number("zm") / 60, number("zh"))
    total = np.where(valid, (hours - offset) * 3600 + minutes * 60 + seconds, np.nan)
    return total[coded.indices.to_numpy()]


def after(days: np.ndarray | np.datetime64, seconds: np.ndarray | int) -> np.ndarray:
    """The moments so many seconds after these days; NaT outside the years 1 to 9999."""
    possible = np.abs(seconds) < 2.5e11
    moments = days + np.round(np.where(possible, seconds, 0) * 1e6).astype("timedelta64[us]")
    return np.where(possible & (moments >= _FIRST) & (moments < _END), moments, _NAT)


def from_parts(year: np.ndarray, month: np.ndarray | int, day: np.ndarray | int) -> np.ndarray:
    """Dates from numbers; NaT where there is no such day."""
    parts = np.array(np.broadcast_arrays(year, month, day))
    valid = (parts == np.clip(np.floor(parts), 1, [[9999], [12], [31]])).all(0)
    year, month, day = np.where(valid, parts, 1).astype(int)
    months = np.array((year - 1970) * 12 + month - 1, "datetime64[M]")
    dates = months + np.array(day - 1, "timedelta64[D]")
    return np.where(valid & (dates.astype("datetime64[M]") == months), dates, _NAT)


def from_weeks(year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """The Mondays of ISO's weeks; NaT where there is no such week."""
    fourth = from_parts(year, 1, 4)  # always in the first week
    weekday = (fourth.astype("datetime64[D]").astype(int) + 3) % 7
    monday = after(fourth, (7 * (week - 1) - weekday) * 86_400)
    return np.where((week >= 1) & (monday <= from_parts(year, 12, 28)), monday, _NAT)


def readings(texts: list[str], order: str) -> dict[str, np.ndarray]:
    """Reads `texts` in that order, such as day_first, or else in each order that suits them best.

    `texts` are a column's distinct dates as the file lists them. Several results mean ambiguity.
    """
    fields = [_fields(text) for text in texts]
    if order:
        return {order: _in_order(fields, DATE_ORDERS[order])}
    found = {name: _in_order(fields, letters) for name, letters in DATE_ORDERS.items()}
    if all(re.fullmatch(r"\D*\d+\. ?\d+\. ?\d+", text) for text in texts[:100]):
        del found["month_first"]  # nobody writes month.day.year
    fewest = min(np.isnat(dates).sum() for dates in found.values())
    found = {name: dates for name, dates in found.items() if np.isnat(dates).sum() == fewest}
    if "year_first" in found and len(found) > 1 and not fewest:
        # Two-digit years. The year stands last, unless the dates jump about less with it first.
        jumps = {name: np.abs(np.diff(dates.astype(float))).sum() for name, dates in found.items()}
        if jumps.pop("year_first") >= min(jumps.values()):
            del found["year_first"]
    first_with = {dates.tobytes(): name for name, dates in reversed(found.items())}
    return {name: dates for name, dates in found.items() if name in first_with.values()}


def _fields(text: str) -> dict[str, str]:
    """The named groups of the first pattern that the date matches; empty if it matches none."""
    text = unicodedata.normalize("NFC", text)  # older Arrow splits an accent from its letter
    # Whatever stands between the fields may also be a dash, and any word may be the weekday.
    bare = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[年月日]", " ", text)
    words = re.findall(r"q[1-4]|[0-9]+|[^\W\d]+", bare)
    dashed = "-".join(words[1:] if len(words) == 4 and words[0].isalpha() else words)
    found = (form.fullmatch(spelling) for spelling in (text, dashed) for form in _FORMS)
    return next((match.groupdict("1") for match in found if match), {})


def _year_month_day(fields: dict[str, str], order: str) -> tuple[str, str | int, str]:
    if "a" in fields:
        if fields["b"] in MONTHS and not (order == "ymd" and len(fields["c"]) < 4):
            order = "dmy"
        fields = {part: fields[place] for part, place in zip(order, "abc", strict=True)}
    month = fields.get("m", "0")
    return fields.get("y", "0"), _FIRST_MONTHS.get(month, month), fields.get("d", "1")


def _in_order(fields: list[dict[str, str]], order: str) -> np.ndarray:
    parts = [_year_month_day(each, order) for each in fields]
    year, month, day = np.array(parts, float).T
    digits = np.array([len(each[0]) for each in parts])
    if (short := digits == 2).any():
        # The widest gap follows the newest year, so 68 and 69 stay together. It is before 2040.
        seen = np.unique(year[short])
        last = seen[np.diff(seen, append=seen[0] + 100).argmax()]
        year[short] += (2000 if last < 40 else 1900) - 100 * (year[short] > last)
    year, week = year * (short | (digits == 4)), np.array([f.get("week", 0) for f in fields], float)
    return np.where(week > 0, from_weeks(year, week), from_parts(year, month, day))
