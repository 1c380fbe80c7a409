"""Finds a text file's encoding, and measures the file without holding it."""

import codecs
import re
from pathlib import Path

from tfbptt.core.errors import UserError
from tfbptt.data.reading.limits import MAX_LINE, check_size

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_USUAL = ["cp1251", "cp932", "gb18030", "cp949", "big5", "cp1253", "cp1255", "cp1256", "cp874"]


def scan(file: Path, origin: str, given: str | None) -> tuple[str, int, bool]:
    """The encoding, the number of lines, and whether the encoding is a guess."""
    with file.open("rb") as stream:
        start = stream.read(4096)
    stated = given or _evident(start, origin)
    try:
        return stated or "utf-8", _measure(file, origin, stated or "utf-8"), False
    except UnicodeError as error:
        if stated:
            raise UserError(
                f"{origin} is not valid {stated} text. Give its encoding with data.encoding, "
                "such as cp1252, or save it as UTF-8."
            ) from None
        guess = _guess(getattr(error, "object", start))
    try:
        return guess, _measure(file, origin, guess), True
    except UnicodeError:
        return "latin-1", _measure(file, origin, "latin-1"), True


def _evident(start: bytes, origin: str) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if start[offset::2].count(0) > len(start) / 4 > 8 * start[1 - offset :: 2].count(0):
            return encoding
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", start.rstrip(b"\0"))) > len(start) / 50:
        raise UserError(f"{origin} is not a table: it is binary. Save it as CSV, xlsx or Parquet.")
    return None


def _guess(block: bytes) -> str:
    """Western text has accents here and there; other scripts fill whole words with high bytes."""
    runs = re.findall(rb"[\x80-\xff]+", block[:200_000])
    if sum(len(run) for run in runs if len(run) > 2) < sum(map(len, runs)) / 3:
        return "cp1252"
    from charset_normalizer import from_bytes

    lines = [line for line in block.splitlines()[:20_000] if not line.isascii()]
    best = from_bytes(b"\n".join(lines[:200]), cp_isolation=_USUAL).best()
    return best.encoding if best else "cp1252"


def _measure(file: Path, origin: str, encoding: str) -> int:
    lines = 0
    with file.open(encoding=encoding) as stream:
        while block := stream.read(MAX_LINE):
            if len(block) == MAX_LINE and "\n" not in block:
                raise UserError(
                    f"{origin} has a line of more than {MAX_LINE:,} characters, which is the "
                    "limit. Save it with one row per step."
                )
            lines += block.count("\n")
            check_size(origin, rows=lines - 1)
    return lines
