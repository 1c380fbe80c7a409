"""Tells a file's format, and reads the cells of a text table or a workbook."""

import bz2
import csv
import gzip
import lzma
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.core.text import printable
from tfbptt.data.source import existing_file
from tfbptt.data.tables import typed
from tfbptt.data.tables.columns import series_column
from tfbptt.data.tables.grid import Cells, Row, cited, listing, matches, matching
from tfbptt.data.tables.layout import Block, lay_out, to_block
from tfbptt.data.tables.options import (
    KEY_JOINT,
    MAX_LINE,
    ONE_COLUMN,
    SEPARATORS,
    Reading,
    Wanted,
    check_size,
)
from tfbptt.data.tables.sniffing import HEAD_ROWS, MARKS, find_separator, named_row
from tfbptt.data.tables.spellings import BLANKS, is_value, spelt

_UNSUPPORTED = {  # by how the file begins
    rb"\xd0\xcf\x11\xe0": "an old (xls) or password-protected workbook. Save it",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or save it",
    rb"MATLAB 7\.3|\x89HDF": "an HDF5 file. In MATLAB, save it with -v7. Elsewhere, save it",
    rb"\x93NUMPY[^\n]*'\|O'": "an array of objects, which can run code. Save it",
    rb"\x80[\x02-\x05]": "a pickle, which can run code. Save it",
    rb"%PDF": "a PDF. Save the table",
}
_TYPED = {
    rb"PAR1.{0,3}[\0-\x1f\x7f-\xff]": typed.read_parquet,
    rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy": typed.read_numpy,
    rb"MATLAB 5\.0 MAT": typed.read_matlab,
}
_PACKED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_LEGACY = (*(f"cp125{n}" for n in range(9)), "cp874", "cp932", "cp949", "gb18030", "big5")


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | int | float)


def read_cells(source: Any, options: Reading, wanted: Wanted, key: str = "data.path") -> Cells:
    # A saved model knows its series by one name, which may join several columns.
    groups = [name.split(KEY_JOINT) for name in wanted.keys if KEY_JOINT in name]
    keys = tuple(chain(*groups))
    wanted = wanted._replace(names=wanted.names + keys, keys=wanted.keys + keys)
    if source is None or is_path(source):
        file = existing_file(None if source is None else str(source), key)
        cells = _read_file(file, options, wanted)
    else:
        cells = typed.read_frame(source)
    if not len(cells) or not cells.names:
        raise UserError(f"{cells.origin} has no rows of data. Point {key} at a table with data.")
    for names in groups:
        if all(matches(name, cells.names) for name in names):
            series_column(cells, [cells.find(name, "data.group") for name in names])
    return cells


def _read_file(file: Path, options: Reading, wanted: Wanted) -> Cells:
    """The content tells the format, whatever the file's name says."""
    origin = printable(file.name, keep="")
    with file.open("rb") as stream:
        start = stream.read(4096)

    def look_up(formats: dict[bytes, Any]) -> Any:
        return next((formats[each] for each in formats if re.match(each, start, re.DOTALL)), None)

    if what := look_up(_UNSUPPORTED):
        raise UserError(f"{origin} is {what} as CSV, xlsx or Parquet.")
    try:
        if reader := look_up(_TYPED):
            return reader(file, origin)
        if start.startswith(b"PK\x03\x04"):
            # openpyxl warns of styles, which do not matter.
            with warnings.catch_warnings(action="ignore"), file.open("rb") as stream:
                return _read_workbook(stream, origin, options, wanted)
        opened = partial(getattr(look_up(_PACKED), "open", open), file)
        return _read_text(opened, origin, options, wanted)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # the libraries pass on whatever their parsers raise
        if isinstance(error, UnicodeError) and options.encoding:
            raise UserError(
                f"{origin} is not valid {options.encoding} text. Give its encoding with "
                "data.encoding, such as cp1252, or save it as UTF-8."
            ) from None
        raise UserError(
            f"{origin} is damaged ({cited(str(error), 100)}). Save it again, or as CSV."
        ) from None


def _read_text(opened: Callable[..., IO], origin: str, options: Reading, wanted: Wanted) -> Cells:
    with opened("rb") as stream:
        start, _ = stream.read(4096), stream.seek(0)
        size, sample = _scan(stream, origin)
    # UTF-16 and -32, which are full of zero bytes, do not survive being cut into lines.
    sample = start if start.rstrip(b"\0").count(0) > len(start) / 8 else sample
    found = chardet.detect(sample, compat_names=False, **_encodings_to_try(start, wanted))
    encoding = options.encoding or (found["encoding"] or "utf-8").removesuffix("-sig")
    errors = "strict" if options.encoding else "replace"
    text = start.decode(encoding, "ignore").lstrip("\ufeff")
    binary = len(re.findall(r"\0+|[\x01-\x08\x0e-\x19]", text.rstrip("\0"))) > len(text) / 50
    if binary or re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html)', text, re.IGNORECASE):
        what = "binary" if binary else "JSON or a web page"
        raise UserError(f"{origin} is not a table: it is {what}. Save it as CSV, xlsx or Parquet.")
    newline = "\n" if "\r\r\n" in text else None  # Python's csv module writes these on Windows
    with opened("rt", encoding=encoding, errors=errors, newline=newline) as stream:
        head = [*islice(stream, options.header or 0), *stream.readlines(MAX_LINE)] or [""]
        head[0] = head[0].lstrip("\ufeff")
        mark = options.separator_mark
        if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\r*\n', head[0], re.I):  # Excel's hint
            head[0], mark = "\n", mark or declared[1]
        if not mark:
            lines = head[max((options.header or 1) - 1, 0) :][:HEAD_ROWS]
            mark = find_separator({each: _try_split(lines, each) for each in MARKS}, origin, wanted)
        name = {mark: name for name, mark in SEPARATORS.items()}.get(mark, mark)
        cells = lay_out(_blocks(head, stream, mark, origin), origin, options, wanted, name, size)
    cells.dialect |= {"separator": name, "encoding": encoding}
    undecoded = sample and any(matching(column, "\ufffd").any() for column in cells.columns)
    if not options.encoding and (undecoded or not encoding.startswith("utf")):
        cause = "has unreadable characters" if undecoded else "is not UTF-8"
        cells.note(
            f"The file {cause} and was read as {encoding}. If names look wrong, set data.encoding."
        )
    return cells


def _encodings_to_try(start: bytes, wanted: Wanted) -> dict[str, Any]:
    """chardet's options. A few bytes cannot tell m³ from mł, but the user's column names can."""
    telling = [each for each in wanted.names if not each.isascii()]
    fits = [e for e in _LEGACY if telling and all(n in start.decode(e, "replace") for n in telling)]
    # With rare encodings allowed, chardet misreads Western files: it takes 'Größe,°C' for Big5.
    usual = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "exclude_encodings": ["big5"]}
    return {"include_encodings": fits, "no_match_encoding": fits[0]} if fits else usual


def _scan(stream: IO[bytes], origin: str) -> tuple[int, bytes]:
    """Counts the file's lines and takes a sample that shows its encoding, block by block."""
    size, sample = 0, b""
    while block := stream.read(MAX_LINE) + stream.readline(MAX_LINE):
        if re.match(rb"[^\r\n]{%d}" % MAX_LINE, block):
            raise UserError(
                f"{origin} has a line of more than {MAX_LINE:,} bytes, which is the limit. "
                "Save it with one row per step."
            )
        size += block.count(b"\n") or block.count(b"\r")
        check_size(origin, rows=size - 1, unpacked=stream.tell())
        if len(sample) < 100_000 and not block.isascii():
            # Only words outside ASCII tell encodings apart, and the numbers would drown them.
            lines = islice(filterfalse(bytes.isascii, block.splitlines(keepends=True)), 1000)
            words = (re.sub(rb"(?<![\x80-\xff])\d[-\d.,;:]*", b"", line) for line in lines)
            sample += b"".join(dict.fromkeys(words))
    return size, sample


def _blocks(batch: list[str], stream: IO[str], mark: str, origin: str) -> Iterator[Block]:
    """The rows of `batch` and then of the stream. Arrow splits them unless quotes need parsing."""
    done, char = 0, "\x1f" if mark == ONE_COLUMN else mark  # no table holds \x1f
    cell = rf'("[^"{re.escape(char)}\t]+"|[^"{re.escape(char)}]*)'
    while batch:
        lines, quoted = pa.array(batch, pa.string()), '"' in "".join(batch)
        if quoted and not matching(lines, rf"^{cell}({re.escape(char)}{cell})*\r*\n?$").all():
            yield to_block(rows := list(_split(batch, stream, done, mark, origin)))
            done = rows[-1][0] + "".join(rows[-1][1]).count("\n")
        else:
            lines = pc.replace_substring(lines, '"', "") if quoted else lines
            if mark == " ":
                cells = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
            else:
                cells = pc.split_pattern(lines, char)
            yield np.arange(done, done := done + len(batch)) + 1, cells
        batch = stream.readlines(MAX_LINE)


def _split(batch: list[str], rest: Iterable, done: int, mark: str, origin: str) -> Iterator[Row]:
    """The batch's rows, which follow `done` lines. The `rest` is read only to close a quote."""
    if mark == ONE_COLUMN:
        yield from enumerate(([text.strip().strip('"')] for text in batch), done + 1)
        return
    before, width = 0, 0
    lines = (  # A quote in a comment opens no cell, but a comment cannot begin inside one.
        text.replace('"', "") if text[:2] == "# " and number == before else text
        for number, text in enumerate(chain(batch, rest))
    )
    if mark == " ":
        lines = (text.replace("\t", " ").strip(" \r\n") + "\n" for text in lines)
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True)
    try:
        while (before := reader.line_num) < len(batch):
            cells = next(reader)
            if reader.line_num > before + 1:  # refuse a cell whose lines were meant to be rows
                inner = [text.split(mark) for c in cells for text in re.split("\r*\n", c)[1:4]]
                least = max(width or len(cells), 2)
                if any(len(row) >= least and any(map(is_value, row)) for row in inner):
                    raise csv.Error
            width = len(cells) or width
            yield done + before + 1, cells
    except csv.Error:
        raise UserError(
            f'{origin}, line {done + before + 1}: a quote (") opens a cell that runs on over other '
            f"rows, or a cell has more than {csv.field_size_limit():,} characters. Fix that line."
        ) from None


def _try_split(lines: list[str], mark: str) -> list[Row]:
    """The lines that are not empty, split at `mark`. After a broken quote, quotes are ignored."""
    rows: list[Row] = []
    try:
        rows.extend(_split(lines, (), 0, mark, ""))
    except UserError:
        rows += [(0, text.split(mark)) for text in lines[len(rows) :]]
    trimmed = ((line, [cell.strip(BLANKS) for cell in cells]) for line, cells in rows)
    return [row for row in trimmed if any(row[1])]


def _read_workbook(stream: IO[bytes], origin: str, options: Reading, wanted: Wanted) -> Cells:
    """Reads the stored values of one sheet. No formula is run."""
    import openpyxl

    # The stated sizes can be trusted, since zipfile reads no more of a member than it states.
    sizes = [(each.filename, each.file_size) for each in zipfile.ZipFile(stream).infolist()]
    if not any(name.endswith("workbook.xml") for name, _ in sizes):
        raise UserError(
            f"{origin} is a zip archive but not an xlsx workbook. Unpack it, or save the table as "
            "CSV, xlsx or Parquet."
        )
    check_size(origin, unpacked=sum(size for _, size in sizes))
    # openpyxl loads all but the sheets whole, as objects many times the size of their XML.
    loaded = (size for name, size in sizes if name.endswith(".xml") and "worksheets/" not in name)
    check_size(origin, unpacked=16 * sum(loaded))
    book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    sheet, others = _pick_sheet(book.worksheets, origin, options.sheet, wanted)
    for _, top in islice(_sheet_rows(sheet), 10):  # too wide a sheet is slow to fill a block
        check_size(origin, columns=len(top))
    rows = _sheet_rows(sheet)
    blocks = iter(lambda: list(islice(rows, (options.header or 0) + HEAD_ROWS)), [])
    cells = lay_out(map(to_block, blocks), origin, options, wanted, "", 0)
    cells.dialect["sheet"] = sheet.title
    if others:
        title = cited(sheet.title)
        cells.note(f"The sheet '{title}' was read. data.sheet picks another: {listing(others)}.")
    return cells


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # writers often state them wrongly
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [spelt(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        yield line, cells


def _pick_sheet(sheets: list[Any], origin: str, name: Any, wanted: Wanted) -> tuple[Any, list[str]]:
    """The sheet to read and, if the user named none, the others that hold anything."""
    titles = [sheet.title for sheet in sheets]
    if name is not None:
        name = str(name)
        for keys in (titles, [str(position + 1) for position in range(len(sheets))]):
            if found := matches(name, keys):
                return sheets[keys.index(found[0])], []
        raise UserError(
            f"{origin} has no sheet '{cited(name)}'. Set data.sheet to one of: {listing(titles)}."
        )
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    heads = {sheet.title: list(islice(_sheet_rows(sheet), 100)) for sheet in visible}

    def merit(sheet: Any) -> tuple[bool, int, int]:
        """First comes a sheet with enough data, and then one with the wanted names."""
        head = heads[sheet.title]
        rows = sum(any(map(is_value, cells[:20])) for _, cells in head)
        return rows >= 30 or bool(wanted.withheld), named_row(head, wanted.names)[1], min(rows, 30)

    best = max(visible, key=merit)
    return best, [title for title, head in heads.items() if head and title != best.title]
