"""Finds the row of column names among titles, comments and units."""

import re
from collections import Counter
from collections.abc import Sequence

from tfbptt.data.reading.cells import Row
from tfbptt.data.reading.names import folded
from tfbptt.data.reading.spellings import BLANKS, is_value, kind_of

HEAD_ROWS = 1_000  # the header is looked for in this many lines
_LOOKED_AT = 60  # columns that suffice to tell a header from data
_RUN = 8  # rows of values in a run that no block of export details is taken to reach
_UNIT = re.compile(
    r"[\[(].*[\])]|[-%°1]?|[°º].|deg ?.?|.{1,4}/.{1,4}|[dmy]{2,4}[-/.].*|hh:mm.*|units?|utc"
    r"|[kmcµμnhM]?(?:m[23²³]?|s|g|l|L|V|A|W|Wh|Pa|bar|Hz|N|Nm|J|K|C)"
    r"|sec(onds)?|min(utes)?|h(ours)?|met(er|re)s|percent|mmHg|rpm|ppm|ppb|psi|pct|rad|dB|USD|EUR|[$€£]"
)


def trimmed(row: Row) -> Row:
    return row[0], [cell.strip(BLANKS) for cell in row[1]]


def uncommented(cells: list[str]) -> list[str]:
    """Column names without the mark that `numpy.savetxt` and others put before them."""
    return [re.sub(r"^#\s+(?!of )", "", cells[0]), *cells[1:]] if cells else cells


def named_row(rows: Sequence[Row], names: Sequence[str]) -> tuple[Row, int] | None:
    """The row that holds most of `names`, and how many. Of equals the last, but no repetition."""
    sought = {folded(name) for name in names}
    best: tuple[Row, int] | None = None
    for row in rows:
        cells = uncommented(row[1])
        count = len(sought.intersection(map(folded, cells)))
        if not count:
            continue
        if (
            best is None
            or count > best[1]
            or (count == best[1] and cells != best[0][1] and not any(map(is_value, cells)))
        ):
            best = (row[0], cells), count
    return best


def has_number(text: str) -> bool:
    """Whether a word is likelier a spoilt number, as 'about 1.5' and '<3' are, than a name."""
    return bool(re.search(r"\b\d+[.,]\d|^[<>~≈]? ?[-+]?\d+\D{0,2}$", text))


def value_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that hold mostly numbers or dates in the last of these rows."""
    values: Counter[int] = Counter()
    words: Counter[int] = Counter()
    for _, cells in rows[len(rows) // 3 :][-100:]:
        kinds = [kind_of(cell) for cell in cells[:_LOOKED_AT]]
        if set(kinds) <= {"word", "missing"}:
            continue
        values.update(i for i, kind in enumerate(kinds) if kind not in ("word", "missing"))
        words.update(i for i, kind in enumerate(kinds) if kind == "word")
    return sorted(index for index in values if values[index] >= words[index])


def kinds_at(cells: list[str], columns: Sequence[int]) -> Counter[str]:
    """How many of these cells are words, missing, or values."""
    kinds = (kind_of(cells[index]) if index < len(cells) else "missing" for index in columns)
    return Counter(kind if kind in ("word", "missing") else "value" for kind in kinds)


def find_header(rows: Sequence[Row]) -> Row | None:
    """The fullest row of words above the first run of values. `rows` holds no empty row."""
    columns = value_columns(rows)
    width = Counter(sum(map(bool, cells)) for _, cells in rows[-100:]).most_common(1)[0][0]
    if not columns:
        return max(rows[:20], key=lambda row: min(sum(map(bool, row[1])), width))
    candidates: list[Row] = []
    run = 0
    for index, row in enumerate(rows):
        cells = row[1]
        kinds = kinds_at(cells, columns)
        numbered = run == 0 and _numbered(cells, rows[index + 1 : index + 2])
        # Below a header, a word among values is a stray one, and the rows above it are data.
        above = candidates[-1] if candidates else rows[index - 1]
        stray = run > 0 and _filled(above) >= _filled(row) and (candidates or len(columns) == 1)
        if (numbered or kinds["word"]) and not stray:
            candidates.append(row)
            run = 0
        elif kinds["value"]:
            run += 1
            if run >= _RUN and _filled(row) >= width:
                break
    data = [row for row in rows[-100:] if kinds_at(row[1], columns)["value"]]
    labels = {(i, cell) for _, cells in data for i, cell in enumerate(cells[:_LOOKED_AT]) if cell}
    candidates = [row for row in candidates if not data or row[0] < data[-1][0]]
    best = max(
        reversed(candidates), key=lambda row: _merit(row, columns, width, labels), default=None
    )
    if best is None or 2 * _filled(best) < width:
        return None
    return best


def _filled(row: Row) -> int:
    return sum(map(bool, row[1]))


def _merit(
    row: Row, columns: list[int], width: int, labels: set[tuple[int, str]]
) -> tuple[int, ...]:
    """How much a row looks like the header. `labels` are cells of the data, by column."""
    cells = row[1]
    kinds = kinds_at(cells, columns)
    under = [cells[index] for index in columns if index < len(cells)]
    units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in under if cell) >= len(columns)
    return (
        _filled(row) >= max(width - 1, min(width, 2)) or (not cells[0] and width == 2),
        kinds["value"] == 0 and labels.isdisjoint(enumerate(cells)),
        not all(map(has_number, under)),
        not re.match(r"#|//|```", cells[0]) or cells[0] == "#",
        any(re.match("date|time|datum|zeit", cell, re.IGNORECASE) for cell in under),
        not units,
        min(len({cell for cell in cells if cell}) + (not cells[0]), width),
    )


def _numbered(cells: list[str], following: Sequence[Row]) -> bool:
    """Whether these are the names 0, 1, 2... that pandas gives, over rows that are unlike them."""
    names = cells if cells[0] else cells[1:]
    if not names or names != [str(number) for number in range(len(names))]:
        return False
    return len(cells) > 2 or (
        len(cells) == 2 and any(not row[1][0].isdigit() or not cells[0] for row in following)
    )
