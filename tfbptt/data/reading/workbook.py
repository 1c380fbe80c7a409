"""Excel workbooks (xlsx): picks the sheet and reads its stored values. No formula is run."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tfbptt.core.errors import UserError
from tfbptt.data.reading.cells import Cells, Row, Rows
from tfbptt.data.reading.header import named_row
from tfbptt.data.reading.layout import lay_out
from tfbptt.data.reading.limits import check_unpacked
from tfbptt.data.reading.names import listing, matches, shown
from tfbptt.data.reading.options import Reading, Wanted
from tfbptt.data.reading.spellings import is_value, spelt

# Every part but the sheets is held whole, as objects many times the size of its XML.
_HELD_PART_COST = 16


def read_workbook(file: Path, origin: str, options: Reading, wanted: Wanted) -> Cells:
    import openpyxl

    try:
        _check_archive(file, origin)
        with file.open("rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which do not matter here
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheet, others = _pick(book.worksheets, origin, options.sheet, wanted)
            cells = lay_out(Rows(_rows(sheet)), origin, options, wanted)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and XML parsers raise
        raise UserError(
            f"{origin} is damaged ({shown(str(error), 100)}). Save it again, as xlsx or CSV."
        ) from None
    cells.dialect["sheet"] = sheet.title
    if others:
        cells.notes.append(
            f"The sheet '{shown(sheet.title)}' was read. data.sheet picks another: "
            f"{listing(others)}."
        )
    return cells


def _check_archive(file: Path, origin: str) -> None:
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    if not any(part.filename.endswith("workbook.xml") for part in parts):
        raise UserError(
            f"{origin} is a zip archive but no xlsx workbook. Unpack it, or save the table as "
            "CSV, xlsx or Parquet."
        )
    # zipfile reads no more of a part than its stated size.
    held = [p for p in parts if p.filename.endswith(".xml") and "worksheets/" not in p.filename]
    check_unpacked(origin, sum(part.file_size for part in parts))
    check_unpacked(origin, _HELD_PART_COST * sum(part.file_size for part in held))


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # writers often state them wrongly
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [spelt(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        yield line, cells


def _pick(
    sheets: list[Any], origin: str, name: str | None, wanted: Wanted
) -> tuple[Any, list[str]]:
    """The sheet to read and, if the user named none, the others that hold anything."""
    titles = [sheet.title for sheet in sheets]
    if name is not None:
        name = str(name)
        if found := matches(name, titles):
            return sheets[titles.index(found[0])], []
        if name.isdecimal() and 1 <= int(name) <= len(sheets):
            return sheets[int(name) - 1], []
        raise UserError(
            f"{origin} has no sheet '{shown(name)}'. Set data.sheet to one of: {listing(titles)}."
        )
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    heads = {sheet.title: list(islice(_rows(sheet), 100)) for sheet in visible}

    def merit(sheet: Any) -> tuple[bool, int, int]:
        head = heads[sheet.title]
        named = named_row(head, wanted.names)
        rows = sum(any(map(is_value, cells[:20])) for _, cells in head)
        return rows >= 30 or bool(wanted.blind), named[1] if named else 0, min(rows, 30)

    best = max(visible, key=merit)
    return best, [title for title, head in heads.items() if head and title != best.title]
