"""Numbers as people write them, a column at a time."""

import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.data.reading.cells import flags
from tfbptt.data.reading.spellings import CURRENCY, NUMBER


def _shows(mark: str, other: str) -> str:
    """Matches numbers that make sense only if `mark` is the decimal mark."""
    m, o = f"[{mark}]", f"[{other}]"
    forms = (
        rf"\d*{m}(\d\d?|\d{{4,}}|\d+[eE][-+]?\d+)",
        rf"(0?|\d{{4,}}){m}\d+",
        rf"\d+([{other}'’\p{{Zs}}]\d+)+{m}\d+",
        rf"\d{{1,3}}({o}\d{{2,3}})+{o}\d{{3}}",
    )
    return rf"^[^\pL\d.,]*({'|'.join(forms)})([^\d.,][^.,]*)?$"


_SHOWS = {".": _shows(".", ","), ",": _shows(",", ".")}


def shown_mark(column: pa.ChunkedArray) -> str | None:
    """The decimal mark, if the column's cells leave no doubt of it."""
    for start in range(0, len(column), 20_000):
        part = column.slice(start, 20_000)
        points, commas = (pc.sum(pc.match_substring_regex(part, _SHOWS[m])).as_py() for m in ".,")
        if points or commas:
            return "." if points >= commas else ","
    return None


def plain_numbers(column: pa.ChunkedArray, mark: str) -> np.ndarray | None:
    """The fast way, for a column of nothing but bare numbers; None for any other."""
    if mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    try:
        return np.array(column.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None


def unit_of(sample: list[str]) -> str:
    """The unit that most of these cells end in, such as '%' or ' kg'; else ''."""
    found = (NUMBER.fullmatch(unicodedata.normalize("NFKC", cell)) for cell in sample)
    units = Counter(each[1] or "" for each in found if each)
    return max(units, key=lambda unit: units[unit], default="")


def dressed_numbers(column: pa.ChunkedArray, mark: str, unit: str) -> np.ndarray:
    """Numbers with thousands marks, currencies, a unit or an unusual minus. NaN for the rest."""
    values = np.full(len(column), np.nan) if unit else _grouped(column, mark)
    rest = np.isnan(values)
    if rest.any():
        text = pc.utf8_normalize(column.filter(rest), "NFKC")
        if unit:  # a cell without it may be in another unit
            bare = pc.utf8_slice_codeunits(text, 0, -len(unit))
            text = pc.if_else(pc.ends_with(text, unit), bare, "")
        for pattern, replacement in (
            ("[−–]", "-"),
            ("’", "'"),
            (f" ?[{CURRENCY}] ?", ""),
            (r"^\((.*)\)$|^(.*)-$", r"-\1\2"),
        ):
            if pc.any(pc.match_substring_regex(text, pattern)).as_py():
                text = pc.replace_substring_regex(text, pattern, replacement)
        values[rest] = _grouped(text, mark)
    return values


def _grouped(column: pa.ChunkedArray, mark: str) -> np.ndarray:
    thousands = ("," if mark == "." else ".") + "' \xa0\u202f"
    # Groups of two are the Indian way: 12,34,567.
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    whole = whole if mark == "." else whole.rsplit("|", 1)[0]
    pattern = rf"^[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    valid = flags(pc.match_substring_regex(column, pattern))
    text = column.filter(valid)
    for each in thousands:
        text = pc.replace_substring(text, each, "")
    values = np.full(len(column), np.nan)
    values[valid] = pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
    return values
