"""Reads the sources whose columns have types: Parquet, NumPy's and MATLAB's files, DataFrames."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.data.tables.grid import Cells, cited, distinct_names, listing
from tfbptt.data.tables.options import check_size
from tfbptt.data.tables.spellings import spelt, spelt_column

_TIME_INDEXES = ("date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64")


def _cells(origin: str, names: Sequence[str], columns: list[pa.ChunkedArray], rows: int) -> Cells:
    names = distinct_names(names)
    types = {name: each.type for name, each in zip(names, columns, strict=True)}
    cells = Cells(origin, names, list(map(spelt_column, columns)), np.arange(rows) + 1)
    cells.zones = {name: each.tz for name, each in types.items() if hasattr(each, "tz")}
    cells.durations = frozenset(n for n, each in types.items() if pa.types.is_duration(each))
    cells.categorical = frozenset(n for n, each in types.items() if pa.types.is_dictionary(each))
    return cells


def read_parquet(file: Path, origin: str) -> Cells:
    import pandas.core.arrays.arrow.extension_types  # noqa: F401  (or periods read as integers)
    import pyarrow.parquet as pq

    about = pq.read_metadata(file)
    groups = [about.row_group(index) for index in range(about.num_row_groups)]
    rows = max(about.num_rows, sum(group.num_rows for group in groups))
    size = sum(group.total_byte_size for group in groups)
    check_size(origin, rows=rows, columns=about.num_columns, unpacked=size)
    check_size(origin, unpacked=rows * sum(max(leaf.length, 0) for leaf in about.schema))
    fields = about.schema.to_arrow_schema()
    flat = [field.name for field in fields if not pa.types.is_nested(field.type)]
    # Text stays packed until its unpacked size is known.
    texts = [leaf.path for leaf in about.schema if leaf.physical_type == "BYTE_ARRAY"]
    table = pq.ParquetFile(file, read_dictionary=texts).read(list(dict.fromkeys(flat)))
    kinds = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    packed = [each for each in table.columns if getattr(each.type, "value_type", None) in kinds]
    sizes = (pc.binary_length(c.dictionary).take(c.indices) for each in packed for c in each.chunks)
    check_size(origin, unpacked=sum(pc.sum(each).as_py() or 0 for each in sizes))
    cells = _cells(origin, table.column_names, table.columns, len(table))
    # Arrow's types say that all text and no numbers are categories. pandas' metadata knows better.
    written = fields.pandas_metadata or {}
    cells.index = frozenset(map(str, written.get("index_columns", [])))
    cells.unnamed = frozenset(name for name in cells.index if name.startswith("__index_level_"))
    saved = written.get("columns", [])
    cells.categorical = frozenset(c["name"] for c in saved if c["pandas_type"] == "categorical")
    if len(flat) < len(fields):
        cells.note("Columns whose cells hold lists or several fields are left out.")
    return cells


def read_numpy(file: Path, origin: str) -> Cells:
    if zipfile.is_zipfile(file):
        check_size(origin, unpacked=sum(each.file_size for each in zipfile.ZipFile(file).filelist))
    stored = np.load(file, mmap_mode="r", allow_pickle=False)
    return _side_by_side({"column": stored} if hasattr(stored, "shape") else dict(stored), origin)


def read_matlab(file: Path, origin: str) -> Cells:
    from scipy.io import loadmat, whosmat

    # The size of a struct or a cell array is not known before it is unpacked.
    found = {n: shape for n, shape, kind in whosmat(file) if kind not in ("struct", "cell")}
    check_size(origin, unpacked=8 * sum(map(prod, found.values())))
    stored = loadmat(file, variable_names=list(found))
    return _side_by_side({n: np.asarray(stored.get(n)) for n, *_ in whosmat(file)}, origin)


def _side_by_side(arrays: Mapping[str, np.ndarray], origin: str) -> Cells:
    """The longest vectors and matrices as columns. A matrix u gives u1, u2 and so on."""
    arrays = {f or n: a[f] if f else a for n, a in arrays.items() for f in a.dtype.names or [""]}
    plain = {n: a.squeeze() for n, a in arrays.items() if a.dtype.kind in "biufMUS"}
    plain = {name: each for name, each in plain.items() if each.ndim in (1, 2)}
    if not (rows := max(map(len, plain.values()), default=0)):
        raise UserError(f"{origin} holds no vector or matrix. Save each column as a vector.")
    plain = {name: each.reshape(rows, -1) for name, each in plain.items() if len(each) == rows}
    check_size(origin, rows=rows, columns=sum(each.shape[1] for each in plain.values()))
    names, columns = [], []
    for name, each in plain.items():
        numbered = each.shape[1] > 1 or name == "column"
        names += [name + str(n + 1) * numbered for n in range(each.shape[1])]
        columns += [pa.chunked_array([c.astype(c.dtype.newbyteorder("="))]) for c in each.T]
    cells = _cells(origin, names, columns, rows)
    if others := [name for name in arrays if name not in plain]:
        cells.note(f"Left out, as they are not columns of {rows:,} rows: {listing(others, 8)}.")
    return cells


def as_pandas(table: Any) -> Any:
    """A table of polars, Arrow or the like as a DataFrame of pandas. Anything else is kept."""
    if not hasattr(table, "__arrow_c_stream__") or hasattr(table, "iloc"):
        return table
    try:
        return pa.table(table).to_pandas()
    except pa.ArrowException as error:
        raise UserError(
            f"The {type(table).__name__} cannot be read as a table ({cited(str(error), 100)}). "
            "Give a file, or a DataFrame of pandas."
        ) from None


def read_frame(frame: Any) -> Cells:
    import pandas as pd

    if not isinstance(frame := as_pandas(frame), pd.DataFrame | pd.Series):
        raise UserError(f"data.path is a {type(frame).__name__}. Give a file or a DataFrame.")
    frame, origin = pd.DataFrame(frame), "the DataFrame"
    check_size(origin, rows=len(frame), columns=frame.shape[1])
    index = list(_index_columns(frame))
    names, columns = [], []
    for name, each in (*((name, pd.Series(level)) for name, level in index), *frame.items()):
        names.append(" ".join(map(str, name)) if isinstance(name, tuple) else str(name))
        try:
            columns.append(pa.Table.from_pandas(each.to_frame("a"))["a"])
        except (pa.ArrowException, TypeError, ValueError, OverflowError):  # of mixed types
            columns.append(pa.chunked_array([list(map(spelt, each))], pa.string()))
    cells = _cells(origin, names, columns, len(frame))
    levels = dict(zip(cells.names, (level for _, level in index), strict=False))
    cells.index = frozenset(levels)
    cells.unnamed = frozenset(name for name, level in levels.items() if level.name is None)
    return cells


def _index_columns(frame: Any) -> Iterator[tuple[Any, Any]]:
    """The index's levels by name. Unnamed ones are called as pandas' reset_index calls them."""
    for number in range(frame.index.nlevels):
        level = frame.index.get_level_values(number)
        if (name := level.name) is None:
            counts = level.inferred_type == "integer" and not level.hasnans and level.is_unique
            if counts and (level.is_monotonic_increasing or level.min() < len(level)):
                continue  # row numbers, which only show how the rows once stood
            alone = frame.index.nlevels == 1 or level.inferred_type in _TIME_INDEXES
            name = "index" if alone and "index" not in frame.columns else f"level_{number}"
        if name not in frame.columns:
            yield name, level
