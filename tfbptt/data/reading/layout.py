"""From a file's rows to the table among them, without titles, units, comments and footers."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.data.reading.cells import Cells, Row, Rows, among, flags, gather, to_block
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
from tfbptt.data.reading.names import counted, distinct_names, folded, listing, matches, shown
from tfbptt.data.reading.options import Reading, Wanted, listed
from tfbptt.data.reading.spellings import MISSING, is_value, kind_of
from tfbptt.errors import UserError

_MAX_FOOTER = 200
_HEAD_CELLS = 200_000
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totaux|totale|sum|summe|somme|gesamt|average|avg|mean|mittelwert"
    r"|moyenne|median|min(imum)?|max(imum)?|std(dev)?|count|rows|records|合計|合计)\b.{0,20}",
    re.IGNORECASE,
)


def lay_out(rows: Rows, origin: str, options: Reading, wanted: Wanted) -> Cells:
    separator = rows.separator
    word = "line" if separator else "row"
    head = _head(rows.rows, origin, options.header or 0)
    filled = [row for row in head if any(row[1])]
    if not filled:
        raise UserError(f"{origin} is empty. Give a file with data.")
    header = _header(filled, origin, options, wanted)
    if header:
        start, names = header[0] + 1, uncommented(header[1])
    else:
        columns = value_columns(filled)
        data = (line for line, cells in filled if kinds_at(cells, columns)["value"])
        start, names = next(data, filled[0][0]), []
    below = [row for row in filled if row[0] >= start]
    if separator == "space" and names[:1] == ["#"] and below and len(below[0][1]) < len(names):
        names = names[1:]
    if header and not wanted.blind and _has_row_names(names, below):
        names = ["", *names]
    if not header or not separator:
        names += [""] * (max((len(cells) for _, cells in below), default=1) - len(names))
    check_size(origin, rows=rows.count - start + 1, columns=len(names))
    first = to_block([row for row in head if row[0] >= start], len(names))
    columns, lines, lengths, overflow = gather(chain([first], rows.blocks(len(names))), origin)
    cells = Cells(origin, distinct_names(names), columns, lines, word)
    cells.dialect["header"] = header[0] if header else 0
    if not header:
        cells.notes.append(
            f"No {word} holds column names, so they are column1, column2 and so on. "
            f"If one does, give its number with data.header."
        )
    elif filled[0][0] < header[0]:
        cells.notes.append(
            f"The column names are taken from {word} {header[0]}, and what stands above it is "
            "skipped. data.header sets another."
        )
    used = [i for i, column in enumerate(columns) if names[i] or _filled(column).any()]
    blind = {name for each in wanted.blind for name in matches(each, cells.names)}
    used = sorted({*used, *map(cells.names.index, blind)})
    cells.names, cells.columns = [cells.names[i] for i in used], [columns[i] for i in used]
    del columns
    keep = _rows(cells, [names[i] for i in used], lengths, blind, options, wanted)
    if separator:
        needed = max(
            (i + 1 for i, name in zip(used, cells.names, strict=True) if name not in blind),
            default=0,
        )
        _check_lengths(cells, keep & overflow, keep & (lengths < needed) & (lengths > 0), separator)
    cells.keep(keep)
    return cells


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


def _filled(column: pa.ChunkedArray) -> np.ndarray:
    return flags(pc.not_equal(column, ""))


def _rows(
    cells: Cells,
    header: list[str],
    lengths: np.ndarray,
    blind: set[str],
    options: Reading,
    wanted: Wanted,
) -> np.ndarray:
    """Which rows are data."""
    seen = [index for index, name in enumerate(cells.names) if name not in blind]
    keep = np.ones(len(cells), bool)
    if not len(cells) or not cells.names:
        return ~keep
    codes = {code.lower() for code in listed(options.missing)}

    def row(index: int) -> list[str]:
        texts = [column[int(index)].as_py() for column in cells.columns]
        return ["" if text.lower() in codes else text for text in texts]

    def skip(rows: np.ndarray, what: str) -> None:
        if len(rows := rows[keep[rows]]):
            keep[rows] = False
            cells.notes.append(
                f"Skipped {what}: {cells.line_word} {listing(list(cells.lines[rows]), 5)}."
            )

    if not seen:
        # With nothing but blind columns, every line is a step, an empty one too.
        keep &= (lengths > 1) | (len(cells.names) == 1) | (cells.line_word == "row")
        if wanted.first_row_known and set(map(kind_of, row(0))) == {"word"}:
            skip(np.array([0]), "as units")
        return keep
    filled = np.logical_or.reduce([_filled(cells.columns[index]) for index in seen])
    sample = [(0, row(index)) for index in np.flatnonzero(filled)[:60]]
    valued = [index for index in value_columns(sample) if index in seen]
    if len(cells.names) > 1 or valued:
        repeats = [flags(pc.equal(cells.columns[i], header[i])) for i in seen[:5] if header[i]]
        if repeats and not any(map(is_value, header)):
            skip(np.flatnonzero(np.logical_and.reduce(repeats)), "as repeated column names")
    if seen[0] == 0:
        marked = flags(pc.match_substring_regex(cells.columns[0], "^(#|//|```)"))
        marked &= ~among(cells.columns[0], MISSING - {"#"})
        whole = lengths >= len(cells.names)
        skip(np.flatnonzero(marked & (~whole | _noted(cells, valued))), "as comments")
    for index in np.flatnonzero(filled & keep)[:3]:
        texts = row(index)
        dashes = all(set(texts[i]) <= set("-=:") for i in seen) and len(seen) > 1
        kinds = kinds_at(texts, valued)
        if not (valued and not kinds["value"] and (kinds["word"] or dashes)):
            break
        skip(np.array([index]), f"'{shown(' '.join(filter(None, texts)), 40)}' as units")
    footer = []
    for index in np.flatnonzero(filled & keep)[:0:-1][:_MAX_FOOTER]:
        if not _is_footer(cells, row(index), seen, valued, sample[0][1]):
            break
        footer.append(index)
    if footer:
        text = shown(" ".join(filter(None, row(footer[-1]))), 40)
        skip(np.array(footer[::-1]), f"the footer '{text}'")
    inside = np.flatnonzero(filled & keep)
    if not len(inside):
        return keep & False
    keep[inside[-1] + 1 :] = False
    if len(cells.names) == 1:  # an empty line is the only way to write an empty cell
        return keep
    if blind:  # a row may hold nothing but a target, or not even that
        return keep & (filled | (lengths > 1) | (cells.line_word == "row"))
    keep[: inside[0]] = False
    keep &= filled | (lengths > 1)
    skip(np.flatnonzero(~filled), "as empty")
    return keep


def _noted(cells: Cells, valued: list[int]) -> np.ndarray:
    """Rows that, if they start with a comment mark, are comments though they fill every column."""
    if 0 in valued:
        return np.ones(len(cells), bool)
    return flags(pc.starts_with(cells.columns[0], "# "))


def _is_footer(
    cells: Cells, texts: list[str], seen: list[int], valued: list[int], first: list[str]
) -> bool:
    """Whether a row at the table's end is a remark or a summary of it."""
    words = [index for index in seen if kind_of(texts[index]) == "word"]
    if not words or not valued:
        return False
    at, label = words[0], texts[words[0]]
    # A label that stands all down its column is a category.
    if at not in valued and pc.sum(pc.equal(cells.columns[at], label)).as_py() > 1:
        return False
    if _SUMMARY.fullmatch(label) and not any(
        is_value(texts[index]) for index in seen if index < at
    ):
        return at in valued or kinds_at(texts, valued)["missing"] > 0 or at == 0
    if at == 0 and kind_of(first[0]) == "date" and not re.search(r"\d", label):
        return True
    return not kinds_at(texts, valued)["value"] and not re.fullmatch(r"[\d.,]+", label)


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
            f"{counted(int(short.sum()), 'row')} end early (first: "
            f"{cells.line(int(short.argmax()))}). The cells that they lack count as missing."
        )
