"""A table's cells by column, not yet interpreted, with the line that each row came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.data.reading.limits import check_size
from tfbptt.data.reading.names import shown
from tfbptt.data.reading.spellings import BLANKS

Row = tuple[int, list[str]]  # a line's number and its cells
_CELLS_PER_CHUNK = 50_000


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


def gather(
    rows: Iterator[Row], width: int, origin: str
) -> tuple[list[pa.ChunkedArray], np.ndarray, np.ndarray, np.ndarray]:
    """Rows to `width` columns; then each row's line, its cells, and if it has text past `width`."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    lines, lengths, overflows = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros(0, bool)]
    total = 0
    while chunk := list(islice(rows, max(_CELLS_PER_CHUNK // width, 200))):
        total += len(chunk)
        check_size(origin, rows=total, columns=width)
        lists = pa.array([cells for _, cells in chunk], pa.list_(pa.string()))
        offsets = lists.offsets.to_numpy()
        starts, length = offsets[:-1], np.diff(offsets)
        # One empty cell at the end stands in for all those that short rows lack.
        flat = pa.concat_arrays([pc.utf8_trim(lists.values, BLANKS), pa.array([""])])
        for index, column in enumerate(chunks):
            column.append(flat.take(np.where(index < length, starts + index, len(flat) - 1)))
        filled = np.concatenate([[0], np.cumsum(flags(pc.not_equal(flat, "")))])
        overflows.append(filled[offsets[1:]] > filled[starts + np.minimum(length, width)])
        lines.append(np.array([line for line, _ in chunk]))
        lengths.append(length)
    columns = [pa.chunked_array(each, pa.string()) for each in chunks]
    return columns, np.concatenate(lines), np.concatenate(lengths), np.concatenate(overflows)
