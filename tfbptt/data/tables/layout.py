"""Cuts the table out of a file's rows, leaving titles, units, comments and footers behind."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.data.tables import grid, sniffing
from tfbptt.data.tables.grid import Cells, Row, among, cited, filled, listing, matches, matching
from tfbptt.data.tables.options import Reading, Wanted, check_size, listed
from tfbptt.data.tables.sniffing import HEAD_ROWS, find_header, kinds_at, uncommented, value_columns
from tfbptt.data.tables.spellings import BLANKS, MISSING, has_number, is_value, kind_of

Block = tuple[np.ndarray, pa.ListArray]  # many rows: their line numbers, and their lists of cells
_MAX_UNIT_ROWS = 3
_MAX_FOOTER = 200
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totaux|totale|sum|summe|somme|gesamt|average|avg|mean|mittelwert"
    r"|moyenne|median|min(imum)?|max(imum)?|std(dev)?|count|rows|records|合計|合计"
    r"|exported|generated|created|printed|source|notes?)\b.{0,40}",
    re.IGNORECASE,
)


def to_block(rows: list[Row]) -> Block:
    cells = pa.array([cells for _, cells in rows], pa.list_(pa.string()))
    return np.array([line for line, _ in rows]), cells


def lay_out(
    blocks: Iterator[Block], origin: str, options: Reading, wanted: Wanted, separator: str, end: int
) -> Cells:
    """The first block holds the header. `end` counts a text's lines; a workbook gives "" and 0."""
    lines, rows = next(blocks, to_block([]))
    head = _head(lines, rows, origin, options.header or 0)
    if not head:
        raise UserError(f"{origin} is empty. Give a file with data.")
    top, head = head[0][0], head if options.header else sniffing.without_preamble(head)
    header = find_header(head, wanted) if options.header is None else None
    if options.header and not (header := next((r for r in head if r[0] == options.header), None)):
        raise UserError(f"data.header={options.header}, but that line of {origin} holds nothing.")
    start, given = _start_and_names(header, head, separator)
    check_size(origin, rows=end - start + 1, columns=len(given))
    body = chain([(lines[lines >= start], rows.filter(lines >= start))], blocks)
    columns, lines, lengths, overflow = _by_column(body, len(given), origin)

    names = grid.distinct_names(given)
    withheld = wanted.withheld_among(names)
    used = [i for i, n in enumerate(names) if given[i] or n in withheld or filled(columns[i]).any()]
    columns = [columns[index] for index in used]
    word = "line" if separator else "row"
    cells = Cells(origin, [names[index] for index in used], columns, lines, word)
    cells.dialect["header"] = header[0] if header else 0
    if not header:
        cells.note(
            f"No {word} holds column names, so they are column1, column2 and so on. "
            "If one does, give its number with data.header."
        )
    elif top < header[0]:
        cells.note(
            f"The column names are taken from {word} {header[0]}, and what stands above it is "
            f"skipped. If they stand in another {word}, give its number with data.header."
        )
    keep = _Body(cells, lengths, listed(options.missing), wanted).rows([given[i] for i in used])
    if separator:  # a workbook's cells cannot slip to other columns
        needed = max((index + 1 for index in used if names[index] not in withheld), default=0)
        short = keep & (lengths < needed) & (len(used) > 1)  # one column has no short rows
        _check_lengths(cells, keep & (overflow > 0), short, separator)
    if not keep.all():
        cells.lines = lines[keep]
        for index, column in enumerate(columns):  # in place, to hold no second copy
            columns[index] = column.filter(keep)
    return cells


def _head(lines: np.ndarray, rows: pa.ListArray, origin: str, header: int) -> list[Row]:
    """The first rows that hold anything."""
    head: list[Row] = []
    for line, row in zip(lines[: header + HEAD_ROWS].tolist(), rows, strict=False):
        if any(cells := [cell.strip(BLANKS) for cell in row.as_py()]):
            check_size(origin, columns=max(i + 1 for i, cell in enumerate(cells) if cell))
            head.append((line, cells))
        if line * len(cells) > 100_000 and line > header + 50:  # enough of a wide table
            break
    return head


def _start_and_names(header: Row | None, head: list[Row], separator: str) -> tuple[int, list[str]]:
    """The first line of data, and a name for each of its cells; '' where the file gives none."""
    if header:
        start, names = header[0] + 1, uncommented(header[1])
    else:
        columns = value_columns(head)
        data = (line for line, cells in head if "value" in kinds_at(cells, columns))
        start, names = next(data, head[0][0]), []
    below = [cells for line, cells in head if line >= start]
    if (
        separator == "space"
        and names[:1] in (["#"], ["%"], ["//"])
        and below
        and len(below[0]) < len(names)
    ):
        names = names[1:]
    if not (separator and header):
        return start, names + [""] * (max(map(len, below), default=1) - len(names))
    # R writes a first column 1, 2, 3... that its header leaves out.
    row_names = len(below) > 2 and all(
        len(cells) == len(names) + 1 and cells[-1] and cells[0] == str(number)
        for number, cells in enumerate(below[:50], 1)
    )
    return start, ["", *names] if row_names else names


def _by_column(blocks: Iterable[Block], width: int, origin: str) -> tuple[Any, ...]:
    """The columns, and for each row its line, its length and whether it has text beyond them."""
    chunks, about, count = [], [], 0
    for lines, rows in blocks:
        check_size(origin, rows=(count := count + len(lines)), columns=width)
        # One empty cell at the end stands in for all those that short rows lack.
        flat = pa.concat_arrays([pc.utf8_trim(rows.values, BLANKS), pa.array([""])])
        starts, ends = rows.offsets.to_numpy()[:-1], rows.offsets.to_numpy()[1:]
        places = (np.where(starts + i < ends, starts + i, len(flat) - 1) for i in range(width))
        chunks.append([flat.take(each) for each in places])
        before = np.insert(np.cumsum(filled(flat)), 0, 0)  # how many filled cells precede each
        overflow = before[ends] > before[np.minimum(starts + width, ends)]
        about.append(np.array([lines, ends - starts, overflow], np.int32))
    return list(map(pa.chunked_array, zip(*chunks, strict=True))), *np.hstack(about)


def _check_lengths(cells: Cells, long: np.ndarray, short: np.ndarray, separator: str) -> None:
    if long.any():
        raise UserError(
            f"{cells.origin}, {cells.line(int(long.argmax()))} has more cells than there are "
            f"column names ({len(cells.names)}), so its values may stand under the wrong ones. "
            f"Put quotes around cells that hold the separator ({separator}), or set "
            "data.separator or data.header."
        )
    if short.any() and separator == "space":
        raise UserError(
            f"{cells.origin}, {cells.line(int(short.argmax()))} has too few cells, and with spaces "
            "between them nothing shows which is absent. Write NA in its place, or set "
            "data.separator or data.header."
        )
    if short.any():
        cells.note(f"{cells.tally(short, 'short row')}. The cells that they lack count as missing.")


class _Body:
    """Finds the rows of data among the rows below the header. Withheld columns have no say."""

    def __init__(self, cells: Cells, lengths: np.ndarray, codes: list[str], wanted: Wanted) -> None:
        self.cells, self.lengths, self.wanted = cells, lengths, wanted
        self.codes = {code.lower() for code in codes}
        withheld = wanted.withheld_among(cells.names)
        self.seen = [index for index, name in enumerate(cells.names) if name not in withheld]
        self.keep = np.ones(len(cells), bool)  # the rows that still count as data
        self.filled = np.zeros(len(cells), bool)  # the rows with any text in a column that is seen
        for index in self.seen:
            self.filled |= filled(cells.columns[index])
        sample = [(0, self._texts(row)) for row in np.flatnonzero(self.filled)[:60]]
        self.valued = value_columns(sample)  # the columns of numbers or times
        typical = sample[len(sample) // 2][1] if sample else []
        self.dated = [i for i, text in enumerate(typical) if kind_of(text) in ("date", "clock")]

    def rows(self, header: list[str]) -> np.ndarray:
        """The mask of the rows of data. A note says what was skipped."""
        cells = self.cells
        # In a file of one column, an empty line is the only way to write an empty cell.
        has_cells = (self.lengths > 1) | (len(cells.names) == 1) | (cells.line_word == "row")
        if not self.seen:
            if self.wanted.first_row_known and len(cells):
                first = [column[0].as_py() for column in cells.columns]
                if all(kind_of(text) == "word" and not has_number(text) for text in first):
                    self._skip(np.array([0]), "as units")
            return self.keep & has_cells
        named = [index for index in self.seen[:5] if header[index]]
        if self.valued and named and not any(map(is_value, header)):
            same = [np.array(pc.equal(cells.columns[index], header[index])) for index in named]
            self._skip(np.flatnonzero(np.all(same, 0)), "as repeated column names")
        if self.seen[0] == 0:
            self._skip_comments(cells.columns[0])
        self._skip_units()
        self._skip_footer()
        self.keep &= self.filled | has_cells
        self.keep[np.flatnonzero(self.keep & self.filled).max(initial=-1) + 1 :] = False
        empty = self.keep & ~self.filled
        keyed = self.dated or any(matches(name, cells.names) for name in self.wanted.keys)
        if len(cells.names) == 1 and empty.any():
            cells.note(f"{cells.tally(empty, 'empty cell')} read as missing.")
        elif len(self.seen) == len(cells.names) or keyed:
            # Without a time or a group, a row that seems empty may be a step: its target is
            # withheld, and it has no inputs.
            self._skip(np.flatnonzero(empty), "as empty")
        return self.keep

    def _texts(self, row: int) -> list[str]:
        """A row's cells, with '' for the withheld ones and for the user's codes for missing."""
        texts = [""] * len(self.cells.names)
        for index in self.seen:
            texts[index] = self.cells.columns[index][int(row)].as_py()
        return ["" if text.lower() in self.codes else text for text in texts]

    def _skip(self, rows: np.ndarray, what: str) -> None:
        """Drops these rows with a note, in which {} stands for the first one's text."""
        if len(rows := rows[self.keep[rows]]):
            self.keep[rows] = False
            what = what.format(cited(" ".join(filter(None, self._texts(rows[0]))), 40))
            lines = listing(self.cells.lines[rows].tolist(), 5)
            self.cells.note(f"Skipped {what}: {self.cells.line_word} {lines}.")

    def _is_category(self, index: int, text: str) -> bool:
        column = self.cells.columns[index]
        return index not in self.valued and pc.sum(pc.equal(column, text)).as_py() > 1

    def _skip_comments(self, first: pa.ChunkedArray) -> None:
        marked = matching(first, f"^({sniffing.COMMENT})") & ~among(first, MISSING - {"#"})
        if 0 not in self.valued:  # "#3" may be a label
            marked &= (self.lengths < len(self.cells.names)) | matching(first, "^# ")
        self._skip(np.flatnonzero(marked), "as comments")

    def _skip_units(self) -> None:
        for row in np.flatnonzero(self.keep & self.filled)[: _MAX_UNIT_ROWS * bool(self.valued)]:
            texts = self._texts(row)
            kinds = kinds_at(texts, self.valued)
            dashes = set("".join(texts)) <= set("-=:") and len(self.seen) > 1
            numeric = "value" in kinds or any(has_number(texts[index]) for index in self.valued)
            categories = (self._is_category(i, text) for i, text in enumerate(texts) if text)
            if numeric or not (dashes or ("word" in kinds and not any(categories))):
                return
            self._skip(np.array([row]), "'{}' as units")

    def _skip_footer(self) -> None:
        footer: list[int] = []
        for row in np.flatnonzero(self.keep & self.filled)[:0:-1][:_MAX_FOOTER]:
            texts = self._texts(row)
            bare_totals = 0 in self.dated and not texts[0] and not footer
            if not (bare_totals or self._is_footer(texts)):
                break
            footer.insert(0, row)
        self._skip(np.array(footer, int), "the footer '{}'")

    def _is_footer(self, texts: list[str]) -> bool:
        """Whether a row at the table's end is a remark, or a summary of the table."""
        words = ((index, text) for index, text in enumerate(texts) if kind_of(text) == "word")
        at, word = next(words, (0, ""))
        spoilt_value = re.fullmatch(r"[^\s:]*\d[^\s]*", word)  # such as 12a, which is refused later
        if not word or not self.valued or spoilt_value or self._is_category(at, word):
            return False
        summary = _SUMMARY.fullmatch(word) and not any(map(is_value, texts[:at]))
        in_place_of_date = at == 0 and 0 in self.dated and not re.search(r"\d", word)
        return bool(summary or in_place_of_date) or "value" not in kinds_at(texts, self.valued)
