"""Finds a table's separator and its row of column names from its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from tfbptt.core.errors import UserError
from tfbptt.data.tables.grid import Row, cited, folded
from tfbptt.data.tables.options import ONE_COLUMN, Wanted
from tfbptt.data.tables.spellings import has_number, is_value, kind_of

HEAD_ROWS = 1_000  # how many rows are looked at
# A tab or semicolon on every line is rarely anything but the separator; a comma often is.
_BY_PREFERENCE = "\t;|,"
MARKS = (*_BY_PREFERENCE, ONE_COLUMN, " ")
_LOOKED_AT = 60  # columns that suffice to tell a header from data
_STREAK = 8  # so many full rows of values in succession are the data, and not export details
_UNIT = re.compile(
    r"[\[(].*[\])]|[-%°1]?|[°º].|deg ?.?|.{1,4}/.{1,4}|[dmy]{2,4}[-/.].*|hh:mm.*|units?|utc"
    r"|[kmcµμnhM]?(?:m[23²³]?|s|g|l|L|V|A|W|Wh|Pa|bar|Hz|N|Nm|J|K|C)"
    r"|sec(onds)?|min(utes)?|h(ours)?|met(er|re)s|percent|mmHg|rpm|ppm|ppb|psi|pct|rad|dB|USD|EUR|[$€£]"
)
COMMENT = r"#|//|```|%+ "
_END_OF_SETTINGS = re.compile(r"\W*(end.?of.?header|header.?end|begin.?data|\[data)\W*", re.I)


def find_separator(tables: dict[str, list[Row]], origin: str, wanted: Wanted) -> str:
    """`tables` holds the file's first lines, without the empty ones, split at each of MARKS."""
    # Withheld targets must not decide, so then the mark wins that finds most of the wanted names.
    named = {mark: named_row(tables[mark], wanted.names) for mark in MARKS if wanted.withheld}
    if scores := {m: (n, m != " ", row[0], len(row[1])) for m, (row, n) in named.items() if row}:
        best = max(scores, key=lambda mark: scores[mark])
        return best if scores[best][-1] > 1 else ONE_COLUMN
    widths = {mark: _usual_width(rows) for mark, rows in tables.items()}
    splitting = [mark for mark in _BY_PREFERENCE if widths[mark] > 1]
    if splitting == ["\t"] and _mixes_blanks(tables, widths, wanted):
        return " "
    # Otherwise the best mark splits some line into names, about as many as the rows have cells.
    wide = {m: [r for r in tables[m][:200] if len(r[1]) >= widths[m] - 1] for m in splitting}
    if headed := [m for m in wide if any(_filled(r) > 1 and _names_only(r[1]) for r in wide[m])]:
        return max(headed, key=lambda mark: bool(value_columns(tables[mark])))
    whole, spaced = tables[ONE_COLUMN], tables[" "]
    # Whether most lines are one value as they stand, as '1,5' and '1 200' may be.
    single = sum(is_value(cells[0]) for _, cells in whole[-50:]) > len(whole[-50:]) / 2
    commas = single and splitting == [","] and is_value(whole[0][1][0])
    spaces = single and not splitting and {len(cells) for _, cells in spaced} == {widths[" "]} - {1}
    if commas or (spaces and all(map(is_value, spaced[-1][1]))):
        line, (text,) = whole[0 if commas else -1]
        raise UserError(
            f"{origin}, line {line}: '{cited(text)}' may be one number or several. Say which with "
            f"data.separator=none or data.separator={'comma' if commas else 'space'}."
        )
    if not single and widths[" "] > 1 and splitting in ([], [","]):
        last = [cell for _, cells in spaced[-50:] for cell in cells]
        values = sum(is_value(cell) and cell[-1] != "," for cell in last)
        if values > len(last) * (0.9 if splitting else 0.2):  # it takes more to outweigh commas
            return " "
    if splitting and not (single and splitting == [","]):
        return splitting[0]
    # If most rows are short, or there are none, only the header shows the separator.
    return next((m for m in _BY_PREFERENCE if _splits_header(tables[m], single)), ONE_COLUMN)


def _mixes_blanks(tables: dict[str, list[Row]], widths: dict[str, int], wanted: Wanted) -> bool:
    """Whether the names and the values below them line up at any blank, but not at tabs alone."""
    tabbed = {line: len(cells) for line, cells in tables["\t"]}
    rows = ((line, cells[cells[0] in ("#", "%") :]) for line, cells in tables[" "][:200])
    for (line, names), (_, below) in pairwise(rows):
        if (
            len(names) == len(below) == widths[" "] > 1
            and _names_only(names)
            and is_value(below[-1])
        ):
            # Two words above two columns may as well be a title.
            sure = len(names) > 2 or named_row([(line, names)], wanted.names)[1] == 2
            return sure and tabbed.get(line) != widths["\t"]
    return False


def _usual_width(rows: list[Row]) -> int:
    data = [cells for _, cells in rows if not cells[0].startswith("#")]
    counts = Counter(len(cells) for cells in data[len(data) // 2 :] if len(cells) > 1)
    if counts.total() < len(data) / 4:
        return 1
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _names_only(cells: list[str]) -> bool:
    # Split at the wrong mark, data can look like words too, but it holds digits.
    kinds = {kind_of(cell) for cell in cells[:50]}
    return kinds <= {"word", "missing"} and "word" in kinds and not re.search(r"\d,\d", cells[0])


def _splits_header(rows: list[Row], single: bool) -> bool:
    wide = [cells for _, cells in rows if len(cells) > 1]
    if not wide or not _names_only(wide[0]):
        return False
    data = (cells for cells in wide[1:] if is_value(cells[0]))
    return not single or any(not is_value(",".join(cells)) for cells in data)


def without_preamble(rows: list[Row]) -> list[Row]:
    """The rows without an instrument's settings, and without comments unlike the table's rows."""
    ends = (n + 1 for n, row in enumerate(rows[:-1][:100]) if _END_OF_SETTINGS.fullmatch(row[1][0]))
    rows = rows[max(ends, default=0) :]
    remarks = {line for line, cells in rows if re.match(COMMENT, " ".join(cells))}
    data = [row for row in rows if row[0] not in remarks][-100:]
    widths = {each for row in data[len(data) // 2 :] for each in (len(row[1]), _filled(row))}
    # A lone # begins a comment, unless it stands above row numbers as their column's name.
    firsts = [cells[0] for _, cells in data]
    numbered = all(map(str.isdigit, firsts)) and len(set(firsts)) == len(firsts)

    def like_data(row: Row) -> bool:
        mark = row[1][0] in ("#", "%", "//")
        return _filled(row) - mark in widths or (len(row[1]) in widths and (numbered or not mark))

    return [row for row in rows if row[0] not in remarks or not data or like_data(row)]


def find_header(rows: Sequence[Row], wanted: Wanted) -> Row | None:
    """The row that holds the wanted names, or else looks most like names. No row is empty."""
    named, count = named_row(rows, wanted.names)
    # A model that was trained without a header reads files without one.
    if wanted.withheld and (named or all(re.fullmatch(r"column\d+", n) for n in wanted.withheld)):
        return named
    likeliest = _likeliest_header(rows)
    if likeliest and named_row([likeliest], wanted.names)[0]:
        return likeliest
    # A name that stands in many different rows is a value, as a long table's tags are.
    if len({tuple(row[1]) for row in rows if named_row([row], wanted.names)[1] == count}) > 3:
        return likeliest
    return named if named and count == len(set(map(folded, wanted.names))) else likeliest


def named_row(rows: Sequence[Row], names: Sequence[str]) -> tuple[Row | None, int]:
    """The row that holds most of `names`, and how many."""
    sought = {folded(name) for name in names}
    best: Row | None = None
    most = 0
    for line, cells in rows if sought else ():
        cells = uncommented(cells)
        count = len(sought.intersection(map(folded, cells)))
        # A title may hold a name too, so in a tie the later row wins, unless it repeats or is data.
        later = best and count == most and cells != best[1] and not any(map(is_value, cells))
        if count > most or later:
            best, most = (line, cells), count
    return best, most


def uncommented(cells: list[str]) -> list[str]:
    """Column names without the mark that `numpy.savetxt` and others put before them."""
    return [re.sub(r"^[#%]\s+(?!of )", "", cells[0]), *cells[1:]] if cells else cells


def value_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that hold mostly numbers or dates in the last of these rows."""
    votes: dict[int, list[bool]] = {}
    for _, cells in rows[len(rows) // 3 :][-100:]:
        kinds = {i: kind_of(cell) for i, cell in enumerate(cells[:_LOOKED_AT])}
        values = {i: kind != "word" for i, kind in kinds.items() if kind != "missing"}
        for index in values if any(values.values()) else ():
            votes.setdefault(index, []).append(values[index])
    return sorted(index for index, each in votes.items() if 2 * sum(each) >= len(each))


def kinds_at(cells: list[str], columns: Sequence[int]) -> set[str]:
    """Which of "word", "missing" and "value" a row has in these columns."""
    kinds = (kind_of(cells[index]) for index in columns if index < len(cells))
    return {kind if kind in ("word", "missing") else "value" for kind in kinds}


def _likeliest_header(rows: Sequence[Row]) -> Row | None:
    """The row of words above the first rows of values that has most signs of a header."""
    columns = value_columns(rows)
    width = Counter(map(_filled, rows[-100:])).most_common(1)[0][0]
    if not columns:
        return max(rows[:20], key=lambda row: min(_filled(row), width))
    candidates: list[Row] = []
    streak = 0  # rows of values since the last candidate
    for index, row in enumerate(rows):
        kinds = kinds_at(row[1], columns)
        numbered = streak == 0 and _numbered(row[1], rows[index + 1 : index + 2])
        # Below a header, a word among values is a stray one, and the rows above it are data.
        above = candidates[-1] if candidates else rows[index - 1]
        stray = streak > 0 and _filled(above) >= _filled(row) and (candidates or len(columns) == 1)
        if (numbered or "word" in kinds) and not stray:
            candidates.append(row)
            streak = 0
        elif "value" in kinds:
            streak += 1
            if streak >= _STREAK and _filled(row) >= width:
                break
    data = [row for row in rows[-100:] if "value" in kinds_at(row[1], columns)]
    labels = {(i, cell) for _, cells in data for i, cell in enumerate(cells[:_LOOKED_AT]) if cell}

    def merit(row: Row) -> tuple[int, ...]:
        """The signs of a header, the strongest first. It is as wide as the data, has no cell of
        the data, is not all numbers, is no comment, names a time, is no row of units, and has
        many different names."""
        cells = row[1]
        names = [cells[index] for index in columns if index < len(cells)]
        return (
            _filled(row) >= max(width - 1, min(width, 2)) or (not cells[0] and width == 2),
            "value" not in kinds_at(cells, columns) and labels.isdisjoint(enumerate(cells)),
            not all(map(has_number, names)),
            not re.match(COMMENT, cells[0]) or cells[0] == "#",
            any(re.match("date|time|datum|zeit", cell, re.IGNORECASE) for cell in names),
            2 * sum(bool(_UNIT.fullmatch(cell)) for cell in names if cell) < len(columns),
            min(len(set(cells) - {""}) + (not cells[0]), width),
        )

    candidates = [row for row in candidates if not data or row[0] < data[-1][0]]
    best = max(reversed(candidates), key=merit, default=None)
    return best if best and 2 * _filled(best) >= width else None


def _filled(row: Row) -> int:
    return sum(map(bool, row[1]))


def _numbered(cells: list[str], following: Sequence[Row]) -> bool:
    """Whether these are the names 0, 1, 2... that pandas gives, over rows that are unlike them."""
    names = cells if cells[0] else cells[1:]
    unlike = any(not row[1][0].isdigit() or not cells[0] for row in following)
    counting = names == [str(number) for number in range(len(names))]
    return counting and (len(cells) > 2 or (len(cells) == 2 and unlike))
