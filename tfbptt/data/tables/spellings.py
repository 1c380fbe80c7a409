"""How people spell values: what kind one cell is, and which numbers a column of text holds."""

import datetime
import math
import numbers
import re
import unicodedata
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.data.tables.dates import time_kind
from tfbptt.data.tables.grid import matching

BLANKS = " \t\r\n\v\f\0\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"
# In a column of text, "none" or "-" may well be a category, so fewer spellings count there.
MISSING_TEXT = {
    *("", "na", "n/a", "nan", "null", "<na>", "\\n"),
    *("#n/a", "#na", "#nv", "#div/0!", "#value!", "#wert!", "#ref!", "#name?", "#num!", "#null!"),
}
MISSING = MISSING_TEXT | {
    *("n.a.", "n.a", "n/d", "n.d.", "nd", "k.a.", "-nan", "+nan", "nat", "none", "nil", "(null)"),
    *("missing", "undefined", "no data", "nodata", "(blank)", "–", "—", "−", "…"),
    *(mark * count for mark in "-*?.#" for count in range(1, 13)),
}
INFINITE = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")}
TRUE, FALSE = {"true", "yes", "wahr"}, {"false", "no", "falsch"}

_CURRENCY = "$€£¥₹"
_GROUPED = r"\d+|[1-9]\d{0,2}(?:[%s'’ ]\d{3})+"  # digits, perhaps in thousands
_DIGITS = {  # by decimal mark. Groups of two are the Indian way: 12,34,567
    ".": rf"(?:{_GROUPED % ','}|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.\d*)?|\.\d+",
    ",": rf"(?:{_GROUPED % '.'})(?:,\d*)?|,\d+",
}
# A number with whatever people put around it. The group is its unit.
_NUMBER = re.compile(
    rf"[-+−–(]?(?:[{_CURRENCY}] ?)?[-+−(]?(?:{'|'.join(_DIGITS.values())})(?:[eE][-+−]?\d+)?"
    rf"[-)]?(?: ?[{_CURRENCY}]\)?|( ?[%‰°][CF]?| (?!rows|lines)[^\W\d][\w/]{{0,4}}))?"
)


def kind_of(cell: str) -> str:
    """missing, number, date, clock or word."""
    cell = unicodedata.normalize("NFKC", cell[:80]).lower()
    if cell in MISSING or cell in INFINITE:
        return "missing"
    if re.fullmatch(r"\d{1,3}(?:\.\d{3})+|\d*\.?\d*", cell):  # first, as 20240131 fits a date too
        return "number"
    return time_kind(cell) or ("number" if _NUMBER.fullmatch(cell) else "word")


def is_value(cell: str) -> bool:
    return kind_of(cell) in ("number", "date", "clock")


def has_number(text: str) -> bool:
    """Whether a word looks like a number with extra text, such as 'about 1.5' or '<3'."""
    return bool(re.search(r"\b\d+[.,]\d|^[<>~≈]? ?[-+]?\d+\D{0,2}$", text))


def spelt(value: object) -> str:
    """A typed cell of a workbook or DataFrame as text that reads back to the same value."""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{int(minutes) // 60}:{int(minutes) % 60:02}:{seconds:09.6f}"
    if isinstance(value, bool | numbers.Integral) or not isinstance(value, numbers.Real | Decimal):
        return "" if value is None else str(value)
    number = float(value)
    if not math.isfinite(number):
        return str(number)
    if number.is_integer():
        return str(int(number))
    # No decimal mark, since the cells typed as text beside it may use either.
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def spelt_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A typed column as text, to be read as a CSV's cells are. Only fractions stay numbers."""
    if pa.types.is_dictionary(column.type):
        decoded = [chunk.dictionary_decode() for chunk in column.chunks]
        column = pa.chunked_array(decoded, column.type.value_type)
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64()).fill_null(np.nan)
    if pa.types.is_duration(kind):
        return pa.chunked_array([column.to_numpy() / np.timedelta64(1, "s")])
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "pandas.period":
        return spelt_column(pa.chunked_array([pa.array(column.to_pandas().dt.to_timestamp())]))
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "pandas.interval":
        left, right = "(["[kind.closed in ("left", "both")], ")]"[kind.closed in ("right", "both")]
        bins = [f"{left}{b['left']}, {b['right']}{right}" if b else "" for b in column.to_pylist()]
        return pa.chunked_array([bins], pa.string())  # as pd.cut makes them
    if pa.types.is_timestamp(kind):
        text = column.cast(pa.timestamp(kind.unit)).cast(pa.string())
        return pc.binary_join_element_wise(text, "Z" if kind.tz else "", "").fill_null("")
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        text = pa.chunked_array([[spelt(value) for value in column.to_pylist()]], pa.string())
    return pc.utf8_trim(text, BLANKS).fill_null("")


def label(value: object) -> str:
    """One spelling for a category, whichever format it came through: 2.0 is 2, TRUE is true."""
    text = unicodedata.normalize("NFC", str(value)).strip().replace("’", "'")
    if isinstance(value, float) and np.isnan(value):
        return ""
    if re.fullmatch(r"-?\d+(\.0+|e-\d+)", text):
        return repr(float(text)).removesuffix(".0")
    return text.lower() if text.lower() in ("true", "false") else text


def decimal_mark(column: pa.ChunkedArray) -> str | None:
    """The decimal mark, if the column's cells leave no doubt of it."""
    for start in range(0, len(column), 20_000):
        part = column.slice(start, 20_000)
        points, commas = (matching(part, _only_with(*marks)).sum() for marks in (".,", ",."))
        if points or commas:
            return "." if points >= commas else ","
    return None


def _only_with(mark: str, other: str) -> str:
    """A pattern for the numbers that make sense only if `mark` is the decimal mark."""
    forms = (
        rf"\d*[{mark}](\d\d?|\d{{4,}}|\d+[eE][-+]?\d+)",  # 1.5
        rf"(0?|\d{{4,}})[{mark}]\d+",  # 0.125
        rf"\d+([{other}'’\p{{Zs}}]\d+)+[{mark}]\d+",  # 1,234.567
        rf"\d{{1,3}}([{other}]\d{{2,3}})+[{other}]\d{{3}}",  # 1,234,567
    )
    return rf"^[^\pL\d.,]*({'|'.join(forms)})([^\d.,][^.,]*)?$"


def plain_numbers(column: pa.ChunkedArray, mark: str) -> np.ndarray | None:
    """The fast way, for a column of nothing but bare numbers; None for any other."""
    if mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    try:
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def unit_of(sample: list[str]) -> str:
    """The unit that most of these cells end in, such as '%' or ' kg'. '' if most have none."""
    found = (_NUMBER.fullmatch(unicodedata.normalize("NFKC", cell)) for cell in sample)
    units = Counter(each[1] or "" for each in found if each)
    return max(units, key=lambda unit: units[unit], default="")


def formatted_numbers(column: pa.ChunkedArray, mark: str, unit: str) -> np.ndarray:
    """Numbers with thousands marks, currencies, a unit or an unusual minus. NaN for the rest."""
    if not pc.all(pc.string_is_ascii(column)).as_py():
        column = pc.utf8_normalize(column, "NFKC")
    if unit:  # a cell without it may be in another unit
        bare = pc.utf8_slice_codeunits(column, 0, -len(unit))
        column = pc.if_else(pc.ends_with(column, unit), bare, "")
    for pattern, replacement in (
        ("[−–]", "-"),
        (f" ?[{_CURRENCY}] ?", ""),
        (r"^\((.*)\)$|^(.*)-$", r"-\1\2"),
    ):
        if matching(column, pattern).any():
            column = pc.replace_substring_regex(column, pattern, replacement)
    valid = matching(column, rf"^[-+]?({_DIGITS[mark]})([eE][-+]?\d+)?$")
    column = pc.if_else(valid, column, "nan")
    for thousands in ".,'’ ".replace(mark, ""):
        column = pc.replace_substring(column, thousands, "")
    return pc.replace_substring(column, ",", ".").cast(pa.float64()).to_numpy()
