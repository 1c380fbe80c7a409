"""How large a table may be. Sizes are checked before the memory for them is taken."""

from tfbptt.core.errors import UserError
from tfbptt.data.source import MAX_FILE_BYTES

MAX_ROWS = 10_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000
MAX_CATEGORIES = 256
MAX_SERIES = 20_000
MAX_LINE = 2**21  # characters
MAX_UNPACKED_BYTES = MAX_FILE_BYTES
MAX_MAGNITUDE = 1e150  # the square of a larger number overflows


def check_size(origin: str, *, rows: int = 0, columns: int = 0) -> None:
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise UserError(
                f"{origin} has {count:,} {what} or more; the limit is {limit:,}. Use a part of it."
            )


def check_unpacked(origin: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise UserError(
            f"{origin} unpacks to {size:,} bytes or more; the limit is {MAX_UNPACKED_BYTES:,}. "
            "Use a part of it."
        )
