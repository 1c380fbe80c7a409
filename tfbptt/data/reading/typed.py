"""Tables that carry their own types: Parquet files and DataFrames."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.data.reading.cells import Cells
from tfbptt.data.reading.limits import check_size, check_unpacked
from tfbptt.data.reading.names import distinct_names, shown
from tfbptt.data.reading.spellings import BLANKS, spelt

FRAME = "the DataFrame"


def read_parquet(file: Path, origin: str) -> Cells:
    import pyarrow.parquet as pq

    try:
        with file.open("rb") as stream:
            about = pq.read_metadata(stream)
            groups = [about.row_group(index) for index in range(about.num_row_groups)]
            rows = max(about.num_rows, sum(group.num_rows for group in groups))
            check_size(origin, rows=rows, columns=about.num_columns)
            check_unpacked(origin, sum(group.total_byte_size for group in groups))
            leaves = [about.schema.column(index) for index in range(about.num_columns)]
            check_unpacked(origin, rows * sum(max(leaf.length, 0) for leaf in leaves))
            fields = list(about.schema.to_arrow_schema())
            flat = [field.name for field in fields if not pa.types.is_nested(field.type)]
            # Text stays packed until its unpacked size is known.
            texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
            table = pq.ParquetFile(stream, read_dictionary=texts).read(list(dict.fromkeys(flat)))
            check_unpacked(origin, sum(map(_text_bytes, table.columns)))
            columns = [_column(column) for column in table.columns]
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{origin} is damaged ({shown(str(error), 100)}). Save it again, as Parquet or CSV."
        ) from None
    cells = Cells(origin, distinct_names(table.column_names), columns, np.arange(len(table)) + 1)
    if len(flat) < len(fields):
        cells.notes.append("Columns of lists or records are left out.")
    return cells


def read_frame(frame: Any) -> Cells:
    import pandas as pd

    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"data.path is a {type(frame).__name__}. Give a file or a DataFrame.")
    check_size(FRAME, rows=len(frame), columns=frame.shape[1])
    names, series = [], []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        dated = isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)
        if (name is not None or dated) and (name or "index") not in frame.columns:
            names.append(str(name or "index"))
            series.append(pd.Series(values))
    for index, name in enumerate(frame.columns):
        names.append(" ".join(map(str, name)) if isinstance(name, tuple) else str(name))
        series.append(frame.iloc[:, index])
    columns = []
    for each in series:
        if isinstance(each.dtype, pd.PeriodDtype):
            each = each.dt.to_timestamp()
        try:
            column = _column(pa.chunked_array(pa.Table.from_pandas(each.to_frame("a"))["a"]))
        except (pa.ArrowException, TypeError, ValueError, OverflowError):  # of mixed types
            column = _column(pa.chunked_array([[spelt(value) for value in each]], pa.string()))
        columns.append(column)
    return Cells(FRAME, distinct_names(names), columns, np.arange(len(frame)) + 1)


def _text_bytes(column: pa.ChunkedArray) -> int:
    kind = getattr(column.type, "value_type", pa.null())
    if kind not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return 0
    sizes = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(each).as_py() or 0 for each in sizes)


def _column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Fractions stay numbers; the rest becomes text, to be read as a CSV's cells are."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64()).fill_null(np.nan)
    if pa.types.is_duration(kind):
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, per_second).fill_null(np.nan)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "pandas.period":
        return _column(pa.chunked_array([pa.array(column.to_pandas().dt.to_timestamp())]))
    if pa.types.is_timestamp(kind):
        text = column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.binary_join_element_wise(text, "Z" if kind.tz else "", "").fill_null("")
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        text = pa.chunked_array([[spelt(value) for value in column.to_pylist()]], pa.string())
    return pc.utf8_trim(text, BLANKS).fill_null("")
