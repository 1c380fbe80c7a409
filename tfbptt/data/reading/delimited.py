"""Text tables: CSV, TSV and their kin."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from tfbptt.core.errors import UserError
from tfbptt.data.reading.cells import Cells
from tfbptt.data.reading.decoding import scan
from tfbptt.data.reading.header import HEAD_ROWS
from tfbptt.data.reading.layout import lay_out
from tfbptt.data.reading.options import Reading, Wanted
from tfbptt.data.reading.separators import find_separator
from tfbptt.data.reading.splitting import TextRows

_HEAD_CHARACTERS = 2**20


def read_delimited(file: Path, origin: str, options: Reading, wanted: Wanted) -> Cells:
    encoding, count, guessed = scan(file, origin, options.encoding)
    with file.open(encoding=encoding, newline="") as stream:
        doubled = "\r\r\n" in stream.read(4096)  # Python's csv module writes these on Windows
    with file.open(encoding=encoding, newline="\n" if doubled else None) as stream:
        lines = (text.rstrip("\r\n") + "\n" for text in stream) if doubled else stream
        head = _head(lines)
        head[0] = head[0].lstrip("\ufeff")
        if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html)', "".join(head[:5]), re.I):
            raise UserError(
                f"{origin} holds JSON or a web page, not a table. Save it as CSV, xlsx or Parquet."
            )
        declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n', head[0], re.IGNORECASE)  # Excel's hint
        if declared:
            head[0] = "\n"
        skipped = max((options.header or 1) - 1, 0)
        mark = options.separator_mark or (declared and declared[1])
        mark = mark or find_separator(head[skipped : skipped + HEAD_ROWS], origin, wanted)
        rows = TextRows(chain(head, lines), count // (1 + doubled), mark, origin)
        cells = lay_out(rows, origin, options, wanted)
    cells.dialect |= {"separator": str(rows.separator), "encoding": encoding}
    if guessed:
        cells.notes.append(
            f"The file is not UTF-8 and was read as {encoding}. If names look wrong, set "
            "data.encoding."
        )
    return cells


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    while size < _HEAD_CHARACTERS and (text := next(lines, None)) is not None:
        head.append(text)
        size += len(text)
    return head or [""]
