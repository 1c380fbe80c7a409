"""How a table is read: the user's keys, the columns that the caller expects, and the limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.fields import Options, option
from tfbptt.data.source import MAX_FILE_BYTES
from tfbptt.data.tables.grid import matches

MAX_ROWS = 10_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000
MAX_CATEGORIES = 256
MAX_SERIES = 20_000
MAX_LINE = 2**21  # bytes

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
KEY_JOINT = " & "  # data.group=[store,item] makes the column 'store & item'
ONE_COLUMN = "none"  # in place of a separator
DECIMALS = {"point": ".", "comma": ","}
DECIMAL_NAMES = {mark: name for name, mark in DECIMALS.items()}
DATE_ORDERS = {"day_first": "dmy", "month_first": "mdy", "year_first": "ymd"}


@dataclass(kw_only=True)
class Reading(Options):
    """Keys that take several values take a single one too, which is why their type is Any."""

    key_prefix = "data."

    time: Any = None  # a column, or several such as [Date,Time]; `none` keeps the file's order
    group: Any = None  # the column that tells series apart, or several such as [store,item]
    missing: Any = None  # values that mean "missing", beside the usual spellings
    categories: Any = None  # columns to read as categories though they hold numbers
    duplicates: str = option("refuse", among=("refuse", "first", "last", "keep"))  # equal times
    date_format: str | None = None  # day_first, month_first, year_first, or such as %d/%m/%Y
    separator: str | None = None  # comma, semicolon, tab, pipe, space, none, or one character
    decimal: str | None = None  # point or comma
    encoding: str | None = None
    header: int | None = option(None, 0, 100_000)  # the line of the names, from 1; 0 for none
    sheet: str | None = None  # of a workbook: a name, or a position from 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.date_format is not None and "%" not in str(self.date_format):
            check_choice("data.date_format", self.date_format, DATE_ORDERS)
        if self.decimal not in (None, *DECIMALS.values()):
            check_choice("data.decimal", self.decimal, DECIMALS)
        mark = self.separator_mark
        if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
            check_choice("data.separator", self.separator, [*SEPARATORS, ONE_COLUMN])
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, ValueError):
                raise UserError(
                    f"data.encoding={self.encoding} is not known. Give one such as utf-8, "
                    "utf-16, cp1252 or shift_jis."
                ) from None

    @property
    def separator_mark(self) -> str | None:
        named = {**SEPARATORS, "\\t": "\t"}
        return None if self.separator is None else named.get(self.separator, self.separator)

    @property
    def timeless(self) -> bool:
        """Whether the user says that no column is the time."""
        words = [word.lower() for word in listed(self.time)]
        return self.time is not None and words in ([], ["none"], ["false"])


class Wanted(NamedTuple):
    """What the caller knows of the columns beforehand."""

    names: tuple[str, ...] = ()  # they help to find the header
    keys: tuple[str, ...] = ()  # time and group columns, which no row of data leaves empty
    # Targets that are to be predicted. So that no answer leaks into its prediction, their cells
    # must not affect the dialect, or which lines count as rows.
    withheld: tuple[str, ...] = ()
    first_row_known: bool = False  # the first row is a warm-up step, so its targets may be read

    def withheld_among(self, names: Sequence[str]) -> frozenset[str]:
        """The withheld columns, as a file with these `names` spells them."""
        return frozenset(name for each in self.withheld for name in matches(each, names))


def listed(value: Any) -> list[str]:
    """None, one value or several, as a list of text."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(each) for each in (value if several else [value]) if each is not None]


def check_size(origin: str, *, rows: int = 0, columns: int = 0, unpacked: int = 0) -> None:
    """Call it before the memory for a table of this size is taken."""
    for count, limit, size in (
        (rows, MAX_ROWS, "has {:,} rows"),
        (columns, MAX_COLUMNS, "has {:,} columns"),
        (rows * columns, MAX_CELLS, "has {:,} cells"),
        (unpacked, MAX_FILE_BYTES, "unpacks to {:,} bytes"),
    ):
        if count > limit:
            raise UserError(
                f"{origin} {size.format(count)} or more; the limit is {limit:,}. Make it smaller."
            )
