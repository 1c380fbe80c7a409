"""A table's cells by column, not yet interpreted, with the line that each row came from."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.data.reading.limits import check_size
from tfbptt.data.reading.names import shown
from tfbptt.data.reading.spellings import BLANKS

Row = tuple[int, list[str]]  # a line's number and its cells
_CELLS_PER_BLOCK = 100_000


@dataclass
class Cells:
    origin: str  # the file's name, for messages
    names: list[str]
    columns: list[pa.ChunkedArray]  # trimmed text, or float64 where the source has types
    lines: np.ndarray
    line_word: str = "row"
    dialect: dict[str, str | int] = field(default_factory=dict)  # what was found, by option
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.columns[self.names.index(name)]

    def text(self, name: str, row: int) -> str:
        return shown(str(self[name][int(row)].as_py()))

    def line(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]}"

    def where(self, name: str, row: int) -> str:
        return f"{self.origin}, {self.line(row)}, column {shown(name)}"

    def keep(self, mask: np.ndarray) -> None:
        if not mask.all():
            for index, column in enumerate(self.columns):  # in place, to hold no second copy
                self.columns[index] = column.filter(mask)
            self.lines = self.lines[mask]

    def part(self, names: list[str], rows: np.ndarray) -> "Cells":
        columns = [self[name].take(rows) for name in names]
        return replace(self, names=names, columns=columns, lines=self.lines[rows])


def flags(array: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False).astype(bool)


def filled(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return flags(pc.not_equal(column, ""))


def among(column: pa.ChunkedArray, words: Set[str]) -> np.ndarray:
    """Which cells are one of these lower-case words, in any letter case."""
    longest = max((len(word.encode()) for word in words), default=0)
    found = flags(pc.less_equal(pc.binary_length(column), longest))
    lower = pc.utf8_lower(column.filter(found))
    found[found.copy()] = flags(pc.is_in(lower, pa.array(list(words), pa.string())))
    return found


class Block(NamedTuple):
    """Some rows, by column."""

    columns: list[pa.Array]
    lines: np.ndarray
    lengths: np.ndarray  # how many cells each row has
    overflow: np.ndarray  # whether it has text beyond the columns


class Rows:
    """A file's rows: the first one by one, to find the header, and then the rest in blocks."""

    separator: str | None = None  # None for a workbook, whose cells cannot slip to other columns
    count = 0  # if it is known beforehand

    def __init__(self, rows: Iterator[Row]) -> None:
        self.rows = rows

    def blocks(self, width: int) -> Iterator[Block]:
        while rows := list(islice(self.rows, block_rows(width))):
            yield to_block(rows, width)


def block_rows(width: int) -> int:
    return max(_CELLS_PER_BLOCK // width, 200)


def to_block(rows: list[Row], width: int) -> Block:
    lists = pa.array([cells for _, cells in rows], pa.list_(pa.string()))
    offsets = lists.offsets.to_numpy()
    starts, lengths = offsets[:-1], np.diff(offsets)
    # One empty cell at the end stands in for all those that short rows lack.
    flat = pa.concat_arrays([pc.utf8_trim(lists.values, BLANKS), pa.array([""])])
    columns = [flat.take(np.where(i < lengths, starts + i, len(flat) - 1)) for i in range(width)]
    before = np.concatenate([[0], np.cumsum(filled(flat))])
    overflow = before[offsets[1:]] > before[starts + np.minimum(lengths, width)]
    return Block(columns, np.array([line for line, _ in rows], int), lengths, overflow)


def gather(blocks: Iterable[Block], origin: str) -> Block:
    """All blocks as one, with no copy of their text."""
    kept, rows = [], 0
    for block in blocks:
        rows += len(block.lines)
        check_size(origin, rows=rows, columns=len(block.columns))
        kept.append(block)
    columns, *others = zip(*kept, strict=True)
    chunked = [pa.chunked_array(chunks, pa.string()) for chunks in zip(*columns, strict=True)]
    return Block(chunked, *map(np.concatenate, others))
