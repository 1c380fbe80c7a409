"""Opens a table of any supported kind. The content tells the kind, whatever the name says."""

import os
from typing import Any

from tfbptt.core.errors import UserError
from tfbptt.core.text import printable
from tfbptt.data.reading.cells import Cells
from tfbptt.data.reading.delimited import read_delimited
from tfbptt.data.reading.options import Reading, Wanted
from tfbptt.data.reading.typed import read_frame, read_parquet
from tfbptt.data.reading.workbook import read_workbook
from tfbptt.data.source import existing_file

_UNSUPPORTED: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an old (xls) or password-protected workbook. Save it",
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed. Unpack it, or save it",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which can run code. Save it",
    b"%PDF": "a PDF. Save the table",
}


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | int | float)


def read_cells(source: Any, options: Reading, wanted: Wanted, key: str = "data.path") -> Cells:
    if source is None or is_path(source):
        file = existing_file(None if source is None else str(source), key)
        origin = printable(file.name, keep="")
        with file.open("rb") as stream:
            start = stream.read(8)
        for marks, what in _UNSUPPORTED.items():
            if start.startswith(marks):
                raise UserError(f"{origin} is {what} as CSV, xlsx or Parquet.")
        if start.startswith(b"PK\x03\x04"):
            cells = read_workbook(file, origin, options, wanted)
        elif start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable():
            cells = read_parquet(file, origin)
        else:
            cells = read_delimited(file, origin, options, wanted)
    else:
        cells = read_frame(source)
    if not len(cells) or not cells.names:
        raise UserError(f"{cells.origin} has no rows of data. Point {key} at a table with data.")
    return cells
