"""From a file's rows to the table among them: its column names, and its cells under them."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.reading.body import Body
from tfbptt.data.reading.cells import Cells, Row, Rows, filled, gather, to_block
from tfbptt.data.reading.header import (
    HEAD_ROWS,
    find_header,
    kinds_at,
    named_row,
    trimmed,
    uncommented,
    value_columns,
)
from tfbptt.data.reading.limits import check_size
from tfbptt.data.reading.names import counted, distinct_names, folded
from tfbptt.data.reading.options import Reading, Wanted, listed

_HEAD_CELLS = 100_000


def lay_out(rows: Rows, origin: str, options: Reading, wanted: Wanted) -> Cells:
    head = _head(rows.rows, origin, options.header or 0)
    written = [row for row in head if any(row[1])]
    if not written:
        raise UserError(f"{origin} is empty. Give a file with data.")
    header = _header(written, origin, options, wanted)
    start, spelt = _start_and_names(header, written, rows.separator)
    check_size(origin, rows=rows.count - start + 1, columns=len(spelt))
    first = to_block([row for row in head if row[0] >= start], len(spelt))
    columns, lines, lengths, overflow = gather(chain([first], rows.blocks(len(spelt))), origin)

    names = distinct_names(spelt)
    blind = wanted.blind_among(names)
    used = [
        i for i, name in enumerate(names) if spelt[i] or name in blind or filled(columns[i]).any()
    ]
    columns = [columns[index] for index in used]
    word = "line" if rows.separator else "row"
    cells = Cells(origin, [names[index] for index in used], columns, lines, word)
    cells.dialect["header"] = header[0] if header else 0
    if not header:
        cells.notes.append(
            f"No {word} holds column names, so they are column1, column2 and so on. "
            "If one does, give its number with data.header."
        )
    elif written[0][0] < header[0]:
        cells.notes.append(
            f"The column names are taken from {word} {header[0]}, and what stands above it is "
            "skipped. data.header sets another."
        )
    keep = Body(cells, lengths, listed(options.missing), wanted).data_rows([spelt[i] for i in used])
    if rows.separator:
        needed = max((index + 1 for index in used if names[index] not in blind), default=0)
        short = keep & (lengths < needed) & (lengths > 0)
        _check_lengths(cells, keep & overflow, short, rows.separator)
    cells.keep(keep)
    return cells


def _start_and_names(
    header: Row | None, rows: list[Row], separator: str | None
) -> tuple[int, list[str]]:
    """The first line of data, and a name for each of its cells; '' where the file gives none."""
    if header:
        start, names = header[0] + 1, uncommented(header[1])
    else:
        columns = value_columns(rows)
        data = (line for line, cells in rows if kinds_at(cells, columns)["value"])
        start, names = next(data, rows[0][0]), []
    below = [row for row in rows if row[0] >= start]
    if separator == "space" and names[:1] == ["#"] and below and len(below[0][1]) < len(names):
        names = names[1:]
    if separator and header:
        return start, ["", *names] if _has_row_names(names, below) else names
    return start, names + [""] * (max((len(cells) for _, cells in below), default=1) - len(names))


def _head(rows: Iterator[Row], origin: str, header: int) -> list[Row]:
    head: list[Row] = []
    cells = 0
    for row in islice(rows, header + HEAD_ROWS):
        check_size(origin, columns=max((i + 1 for i, cell in enumerate(row[1]) if cell), default=0))
        head.append(trimmed(row))
        cells += len(row[1])
        if cells > _HEAD_CELLS and len(head) > header + 50:
            break
    return head


def _header(rows: list[Row], origin: str, options: Reading, wanted: Wanted) -> Row | None:
    if options.header == 0:
        return None
    if options.header:
        for row in rows:
            if row[0] == options.header:
                return row
        raise UserError(f"data.header={options.header}, but that line of {origin} holds nothing.")
    if wanted.blind:
        if named := named_row(rows, wanted.names):
            return named[0]
        if all(re.fullmatch(r"column\d+", name) for name in wanted.blind):
            return None
    found = find_header(rows)
    if wanted.names and not (found and named_row([found], wanted.names)):
        named = named_row(rows, wanted.names)
        if named and named[1] == len(set(map(folded, wanted.names))):
            return named[0]
    return found


def _has_row_names(names: list[str], rows: list[Row]) -> bool:
    """R writes a first column 1, 2, 3... that its header leaves out."""
    return len(rows) > 2 and all(
        len(cells) == len(names) + 1 and cells[-1] != "" and cells[0] == str(number)
        for number, (_, cells) in enumerate(rows[:50], 1)
    )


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
        cells.notes.append(
            f"{counted(int(short.sum()), 'short row')} (first: "
            f"{cells.line(int(short.argmax()))}). The cells that are lacking count as missing."
        )
