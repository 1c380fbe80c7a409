"""Finds the separator of a text table from its first lines."""

import re
from collections import Counter
from itertools import islice

from tfbptt.core.errors import UserError
from tfbptt.data.reading.cells import Row
from tfbptt.data.reading.header import HEAD_ROWS, named_row, trimmed, value_columns
from tfbptt.data.reading.names import shown
from tfbptt.data.reading.options import ONE_COLUMN, Wanted
from tfbptt.data.reading.spellings import BLANKS, is_value, kind_of
from tfbptt.data.reading.splitting import split

# A tab or semicolon on every line is rarely anything but the separator; a comma often is.
_BY_PREFERENCE = "\t;|,"


def find_separator(lines: list[str], origin: str, wanted: Wanted) -> str:
    tables = {mark: _try(lines, mark) for mark in (*_BY_PREFERENCE, ONE_COLUMN, " ")}
    if wanted.blind:  # the header alone must decide
        found = {mark: named_row(rows, wanted.names) for mark, rows in tables.items()}
        scores = {
            mark: (hit[1], mark != " ", hit[0][0], len(hit[0][1]))
            for mark, hit in found.items()
            if hit
        }
        if scores:
            best = max(scores, key=lambda mark: scores[mark])
            return best if scores[best][-1] > 1 else ONE_COLUMN
    widths = {mark: _usual_width(rows) for mark, rows in tables.items()}
    splitting = [mark for mark in _BY_PREFERENCE if widths[mark] > 1]
    if headed := [mark for mark in splitting if _has_header(tables[mark], widths[mark])]:
        return max(headed, key=lambda mark: bool(value_columns(tables[mark])))
    whole = tables[ONE_COLUMN]
    single = sum(is_value(cells[0]) for _, cells in whole[-50:]) > len(whole[-50:]) / 2
    if single and splitting == [","] and is_value(whole[0][1][0]):
        raise UserError(
            f"{origin}, line {whole[0][0]}: '{shown(whole[0][1][0])}' may be one number or "
            "several. Say which with data.separator=none or data.separator=comma."
        )
    if single and widths[" "] > 1 and not splitting and _spaced_alike(tables[" "]):
        raise UserError(
            f"{origin}, line {whole[-1][0]}: '{shown(whole[-1][1][0])}' may be one number or "
            "several. Say which with data.separator=none or data.separator=space."
        )
    if not single and widths[" "] > 1 and splitting in ([], [","]):
        last = [cell for _, cells in tables[" "][-50:] for cell in cells]
        values = sum(is_value(cell) and cell[-1] != "," for cell in last)
        if values > len(last) * (0.9 if splitting else 0.2):
            return " "
    if splitting and not (single and splitting == [","]):
        return splitting[0]
    # Most rows may be short, or there may be none.
    sometimes = [mark for mark in _BY_PREFERENCE if _splits_header(tables[mark], single)]
    return sometimes[0] if sometimes else ONE_COLUMN


def _try(lines: list[str], mark: str) -> list[Row]:
    """The lines that hold anything, split at `mark`, as far as that works."""
    rows: list[Row] = []
    try:
        for line, cells in islice(split(lines, mark, ""), HEAD_ROWS):
            if "".join(cells).strip(BLANKS):
                rows.append(trimmed((line, cells)))
    except UserError:
        rows += [trimmed((0, text.split(mark))) for text in lines[len(rows) :]]
    return rows


def _usual_width(rows: list[Row]) -> int:
    data = [cells for _, cells in rows if not cells[0].startswith("#")]
    counts = Counter(len(cells) for cells in data[len(data) // 2 :] if len(cells) > 1)
    if counts.total() < len(data) / 4:
        return 1
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _spaced_alike(rows: list[Row]) -> bool:
    """Whether every line, the header too, has as many parts, as in 'u y' over '120 345'."""
    return len({len(cells) for _, cells in rows}) == 1 and all(map(is_value, rows[-1][1]))


def _has_header(rows: list[Row], width: int) -> bool:
    return any(
        sum(map(bool, cells)) > 1 and len(cells) >= width - 1 and _names_only(cells)
        for _, cells in rows[:200]
    )


def _names_only(cells: list[str]) -> bool:
    # Split at the wrong mark, data can look like words too, but it holds digits.
    kinds = {kind_of(cell) for cell in cells[:50]}
    return kinds <= {"word", "missing"} and "word" in kinds and not re.search(r"\d,\d", cells[0])


def _splits_header(rows: list[Row], single: bool) -> bool:
    wide = [cells for _, cells in rows if len(cells) > 1]
    if not wide or not _names_only(wide[0]):
        return False
    return not single or any(
        not is_value(",".join(cells)) for cells in wide[1:] if is_value(cells[0])
    )
