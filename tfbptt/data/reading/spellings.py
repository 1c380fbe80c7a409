"""What one cell looks like: a number, a date, a time of day, a missing value or a word."""

import datetime
import math
import numbers
import re
import unicodedata
from decimal import Decimal

BLANKS = " \t\r\n\v\f\0\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"
SHEET_ERRORS = frozenset(
    {"#n/a", "#na", "#nv", "#div/0!", "#value!", "#wert!", "#ref!", "#name?", "#num!", "#null!"}
)
# In a column of text, "none" or "-" may well be a category, so fewer spellings count there.
MISSING_TEXT = SHEET_ERRORS | {"", "na", "n/a", "nan", "null", "<na>", "\\n"}
MISSING = MISSING_TEXT | {
    *("n.a.", "n.a", "n/d", "n.d.", "nd", "k.a.", "-nan", "+nan", "nat", "none", "nil", "(null)"),
    *("missing", "undefined", "no data", "nodata", "(blank)", "–", "—", "−", "…"),
    *(mark * count for mark in "-*?.#" for count in range(1, 13)),
}
INFINITE = frozenset(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞"))
TRUE, FALSE = frozenset({"true", "yes", "wahr"}), frozenset({"false", "no", "falsch"})

_MONTH_NAMES = (  # English, German, French, Spanish
    "january januar jänner janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
MONTHS = {
    name[:letters]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for letters in (3, 4, None)
    if name[:letters] != "jui"
}

CURRENCY = "$€£¥₹"
_DIGITS = (
    r"\d+(?:[.,]\d*)?|[.,]\d+|\d{1,3}(?:['’ ]\d{3})+(?:[.,]\d*)?"
    r"|\d{1,3}(?:,\d\d\d?)*,\d{3}(?:\.\d*)?|\d{1,3}(?:\.\d{3})+(?:,\d*)?"
)
# A number with whatever people put around it. The group is its unit.
NUMBER = re.compile(
    rf"[-+−–(]?(?:[{CURRENCY}] ?)?[-+−(]?(?:{_DIGITS})(?:[eE][-+−]?\d+)?"
    rf"[-)]?(?: ?[{CURRENCY}]\)?|( ?[%‰°][CF]?| (?!rows|lines)[^\W\d][\w/]{{0,4}}))?"
)
CLOCK = r"\d{1,4}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?|\d\d?\.\d\d\.\d\d|\d\d? ?[ap]m"
ZONE = r" ?(?:[a-z]{1,4})? ?(?:[-+]\d\d?(?::?\d\d)?)?"
_CLOCK = re.compile(rf"(?:{CLOCK})(?: ?(?:z|utc|[-+]\d\d:?\d\d))?", re.IGNORECASE)
_MONTH = "(?:" + "|".join(sorted(MONTHS, key=len, reverse=True)) + r")\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}|[a-z]{3,7}tag|mittwoch|[a-z]{2})\.?"
# As C's ctime writes it, with the year after the time of day.
CTIME = r"^(\w{3} \w{3} +\d\d?) (\d\d:\d\d:\d\d(?: [a-z]{3,4})?) (\d{4})$"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    rf"(?:{_WEEKDAY},? )?(?:"
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)|\d{4}年\d\d?月(?:\d\d?日)?"
    rf"|(?:{_DAY}|\d{{4}})[-/ ]?{_MONTH}[-/, ]*\d{{1,4}}|{_MONTH}[-/ ]+{_DAY}[-/, ]+\d{{1,4}}"
    r"|\d{8}(?=[t _]\d)"
    rf")(?:(?:[t _]+|, |,? at )(?:{CLOCK}|\d{{6}}){ZONE}|t\d\d)?"
    rf"|\d{{4}}(?:[-/]\d\d?|[- ]?(?:q[1-4]|[mw]\d\d?|{_MONTH}))"
    rf"|(?:\d\d?[-/]|q[1-4][-/ ]?)\d{{4}}|{_MONTH}[-/, ]*(?:\d{{4}}|\d\d)",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"\d{1,3}(?:\.\d{3})+|\d*\.?\d*")


def kind_of(cell: str) -> str:
    """missing, number, date, clock or word."""
    cell = unicodedata.normalize("NFKC", cell[:80]).lower()
    if cell in MISSING or cell in INFINITE:
        return "missing"
    if _GROUPED.fullmatch(cell):
        return "number"
    if _CLOCK.fullmatch(cell):
        return "clock"
    if _DATE.fullmatch(cell) or re.match(CTIME, cell):
        return "date"
    return "number" if NUMBER.fullmatch(cell) else "word"


def is_value(cell: str) -> bool:
    return kind_of(cell) in ("number", "date", "clock")


def spelt(value: object) -> str:
    """A typed cell of a workbook or DataFrame as text that reads back to the same value."""
    if value is None:
        return ""
    if isinstance(value, str | bool):
        return str(value)
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real | Decimal):
        number = float(value)
        if not math.isfinite(number):
            return str(number)
        if number.is_integer():
            return str(int(number))
        # No decimal mark, since the cells typed as text beside it may use either.
        sign, digits, exponent = Decimal(repr(number)).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{int(minutes) // 60}:{int(minutes) % 60:02}:{seconds:09.6f}"
    return str(value)
