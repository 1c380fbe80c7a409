"""Splits lines into cells: with Arrow where a block of them is regular, else with `csv`."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfbptt.core.errors import UserError
from tfbptt.data.reading.cells import Block, Row, Rows, block_rows, filled, to_block
from tfbptt.data.reading.options import ONE_COLUMN, SEPARATORS
from tfbptt.data.reading.spellings import BLANKS, is_value


class TextRows(Rows):
    def __init__(self, lines: Iterator[str], count: int, mark: str, origin: str) -> None:
        self.separator = {mark: name for name, mark in SEPARATORS.items()}.get(mark, mark)
        self.count, self._lines, self._mark, self._origin = count, lines, mark, origin
        self._taken = 0
        super().__init__(split(self._counted(lines), mark, origin))

    def _counted(self, lines: Iterable[str]) -> Iterator[str]:
        for text in lines:
            self._taken += 1
            yield text

    def blocks(self, width: int) -> Iterator[Block]:
        while batch := list(islice(self._lines, block_rows(width))):
            before = self._taken
            if block := _regular_block(batch, self._mark, width, before):
                self._taken += len(batch)
                yield block
                continue
            rows = []
            # The last row may run on past the batch, inside quotes.
            lines = self._counted(chain(batch, self._lines))
            for row in split(lines, self._mark, self._origin, before, width):
                rows.append(row)
                if self._taken >= before + len(batch):
                    break
            yield to_block(rows, width)


def _regular_block(batch: list[str], mark: str, width: int, before: int) -> Block | None:
    """None unless each line is one row, all of one length, and `split` would give the same."""
    text = "".join(batch)
    if mark == ONE_COLUMN or not mark.isascii():
        return None
    if '"' in text and (text.count('"') % 2 or ' "' in text or "# " in text):
        return None
    if mark == " " and any(odd in f"\n{text}\n" for odd in ("  ", "\t", " \n", "\n ")):
        return None
    length = width if '"' in batch[0] else batch[0].count(mark) + 1
    if not width <= length <= width + 20:
        return None
    names = list(map(str, range(length)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30),
            pyarrow.csv.ParseOptions(delimiter=mark),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(batch):
        return None
    columns = [pc.utf8_trim(column.combine_chunks(), BLANKS) for column in table.columns]
    overflow = np.zeros(len(batch), bool)
    for extra in columns[width:]:
        overflow |= filled(extra)
    lines = before + 1 + np.arange(len(batch))
    return Block(columns[:width], lines, np.full(len(batch), length), overflow)


def split(
    lines: Iterable[str], mark: str, origin: str, before: int = 0, width: int = 0
) -> Iterator[Row]:
    """`before` lines precede these, whose rows have `width` cells."""
    if mark == ONE_COLUMN:
        yield from (
            (line, [text.strip().strip('"')]) for line, text in enumerate(lines, before + 1)
        )
        return
    if mark == " ":
        lines = (text.replace("\t", " ").strip(" \n") + "\n" for text in lines)
    # A quote in a comment opens no cell.
    lines = (text.replace('"', "") if text[:2] == "# " else text for text in lines)
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True)
    last = before
    try:
        for cells in reader:
            line, last = last + 1, before + reader.line_num
            if last > line and _swallowed_rows(cells, mark, width):
                raise csv.Error
            width = len(cells) or width
            yield line, cells
    except csv.Error:
        line = line if last == before + reader.line_num else last + 1
        raise UserError(
            f'{origin}, line {line}: a quote (") opens a cell that runs on over other rows, or a '
            f"cell has more than {csv.field_size_limit():,} characters. Mend that line."
        ) from None


def _swallowed_rows(cells: list[str], mark: str, width: int) -> bool:
    """Whether a cell of several lines holds what were meant to be rows."""
    inner = [text.split(mark) for cell in cells for text in cell.split("\n")[1:4]]
    return any(len(row) >= max(width, 2) and any(map(is_value, row)) for row in inner)
