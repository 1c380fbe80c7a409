"""Reads a column's cells as numbers or as labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.data.tables import spellings
from tfbptt.data.tables.grid import Cells, among, cited, matches, matching, override
from tfbptt.data.tables.options import (
    DECIMAL_NAMES,
    DECIMALS,
    KEY_JOINT,
    MAX_SERIES,
    Reading,
    listed,
)
from tfbptt.data.tables.spellings import FALSE, INFINITE, MISSING, MISSING_TEXT, TRUE, kind_of

_SAMPLE = 400


def series_column(cells: Cells, keys: Sequence[str]) -> str:
    """The column that names each row's series. Several keys get a new one, with 'north/tea'."""
    if (name := KEY_JOINT.join(keys)) not in cells.names:
        pieces = []
        for coded in (cells[key].combine_chunks().dictionary_encode() for key in keys):
            texts = map(spellings.label, coded.dictionary.to_pylist())
            # The escape keeps a/b and c apart from a and b/c. An empty key leaves no label.
            labels = [re.sub(r"([/\\])", r"\\\1", each) or None for each in texts]
            pieces.append(pa.array(labels, pa.string()).take(coded.indices))
        cells.names.append(name)
        cells.columns.append(
            pa.chunked_array([pc.binary_join_element_wise(*pieces, "/").fill_null("")])
        )
    return name


@dataclass
class Columns:
    """A column is read only when it is asked for, so an unused one cannot cause an error."""

    cells: Cells
    options: Reading
    withheld: frozenset[str] = frozenset()  # targets to predict, which show no time or decimal mark
    usual_decimal: str | None = None  # the training file's, for a file that does not show its own

    def __post_init__(self) -> None:
        self._codes = {code.strip().lower() for code in listed(self.options.missing)}
        named = listed(self.options.categories)
        self._categories = {name for each in named for name in matches(each, self.cells.names)}
        self._kinds = dict.fromkeys(self._categories, "text")
        self._given_mark = DECIMALS.get(self.options.decimal or "", self.options.decimal)
        self._marks: dict[str, str | None] = {}
        self._absent: dict[str, np.ndarray] = {}

    def kind(self, name: str) -> str:
        """number, boolean, date, clock, text or empty, by what most of its cells are."""
        if name not in self._kinds:
            self._kinds[name] = self._find_kind(name)
        return self._kinds[name]

    def holds_categories(self, name: str, rows: np.ndarray) -> bool:
        """Only these rows decide. From now on, the whole column is read as their kind."""
        cells = replace(self.cells, names=[name], columns=[self.cells[name].take(rows)])
        kind = Columns(cells, self.options)._find_kind(name)
        if kind != "empty" and name not in self._categories:
            self.read_as(name, kind)
        return self.kind(name) == "text" or (kind == "number" and name in cells.categorical)

    def read_as(self, name: str, kind: str) -> None:
        self._kinds[name] = kind

    def of_kind(self, kind: str) -> list[str]:
        return [n for n in self.cells.names if n not in self.withheld and self.kind(n) == kind]

    def _find_kind(self, name: str) -> str:
        column = self.cells[name]
        if column.type != pa.string():
            return "empty" if self.absent(name).all() else "number"
        if not (sample := self.sample(name)):
            return "empty"
        truths = sum(cell.lower() in TRUE | FALSE for cell in sample)
        kinds = Counter(map(kind_of, sample))
        if truths and truths == kinds["word"] > len(sample) / 2:
            words = pc.unique(pc.utf8_lower(column)).to_pylist()
            if set(words) <= TRUE | FALSE | MISSING | self._codes | {"0", "1"}:
                return "boolean"
        if 2 * (kinds["date"] + kinds["clock"]) > len(sample):
            # 10.03.04 may be a date or a clock, but minutes do not stay within 1 to 12.
            dotted = all(re.fullmatch(r"\d+\.(0[1-9]|1[012])\.\d+", cell) for cell in sample)
            return "date" if kinds["date"] or dotted else "clock"
        # Many different numbers beside one frequent word are numbers with a code for missing.
        distinct = Counter(map(kind_of, set(sample)))
        many = 2 * kinds["number"] > len(sample) or distinct["number"] > 2 * distinct["word"]
        return "number" if many else "text"

    def sample(self, name: str) -> list[str]:
        """Cells from all over a column of text, none of them missing."""
        column, rows = self.cells[name], np.flatnonzero(~self.absent(name))
        if len(rows) > _SAMPLE:
            # Evenly spaced rows could all meet one phase of a season. The golden ratio's cannot.
            rows = rows[np.unique((np.arange(_SAMPLE) * 0.6180339887 % 1 * len(rows)).astype(int))]
        return [column[int(row)].as_py() for row in rows]

    def absent(self, name: str) -> np.ndarray:
        """Where a column of numbers or times has one of the spellings of "missing"."""
        if (column := self.cells[name]).type != pa.string():
            return np.isnan(column.to_numpy())
        if name not in self._absent:
            self._absent[name] = among(column, MISSING | INFINITE | self._codes)
        return self._absent[name]

    def numbers(self, name: str) -> np.ndarray:
        """float64, with NaN where a value is missing. Any other word is refused."""
        column = self.cells[name]
        if column.type != pa.string():
            values = column.to_numpy().copy()
        elif self.kind(name) == "boolean":
            true, false = among(column, TRUE | {"1"}), among(column, FALSE | {"0"})
            values = np.where((true | false) & ~self.absent(name), true, np.nan)
            if (others := np.isnan(values) & ~self.absent(name)).any():
                count = self.cells.tally(others, "cell")
                self.cells.note(
                    f"{cited(name)} is neither true nor false in {count}, read as missing."
                )
        else:
            values = self._parse(name, self._decimal(name))
        for code in self._codes:
            if re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", code):
                number = float(code.replace(",", "."))
                with np.errstate(over="ignore"):  # a code stored in 32 bits is rounded
                    values[(values == number) | (values == float(np.float32(number)))] = np.nan
        if (infinite := np.isinf(values)).any():
            values[infinite] = np.nan
            count = self.cells.tally(infinite, "infinite value")
            self.cells.note(f"{cited(name)} has {count}, read as missing.")
        return values

    def _parse(self, name: str, mark: str) -> np.ndarray:
        column, absent = self.cells[name], self.absent(name)
        present = column.filter(~absent) if absent.any() else column
        numbers = spellings.plain_numbers(present, mark)
        if numbers is None:
            unit = spellings.unit_of(self.sample(name))
            numbers = spellings.formatted_numbers(present, mark, unit)
            if unit:
                self.cells.note(f"{cited(name)} is read without its unit '{cited(unit.strip())}'.")
            if len(strays := np.flatnonzero(~absent)[np.isnan(numbers)]):
                raise UserError(self._stray_message(name, strays, mark))
        values = np.empty(len(column))
        values[~absent] = numbers
        infinite = among(column.filter(absent), INFINITE - self._codes)
        values[absent] = np.where(infinite, np.inf, np.nan)
        return values

    def _stray_message(self, name: str, rows: np.ndarray, mark: str) -> str:
        text = self.cells[name][int(rows[0])].as_py()
        start = f"{self.cells.where(name, rows[0])}: '{cited(text)}' is not a number"
        others = f" (nor are {len(rows) - 1:,} more cells)" if len(rows) > 1 else ""
        other = "," if mark == "." else "."
        if spellings.decimal_mark(pa.chunked_array([[text]])) == other:
            return (
                f"{start} with a decimal {DECIMAL_NAMES[mark]}{others}. Give the whole column one "
                f"decimal mark, or set data.decimal={DECIMAL_NAMES[other]}."
            )
        return (
            f"{start}{others}. Fix the cell, or read it as missing with "
            f"{override('data.missing', text, several=True)}. If the column holds categories, "
            f"set {override('data.categories', name, several=True)}."
        )

    def _own_mark(self, name: str) -> str | None:
        if not self._given_mark and name not in self._marks:
            written = self.cells[name].type == pa.string()
            self._marks[name] = spellings.decimal_mark(self.cells[name]) if written else None
        return self._given_mark or self._marks[name]

    def file_decimal(self) -> str | None:
        """The decimal mark, if the user gave it or the file's columns agree on it."""
        marks = {self._own_mark(name) for name in self.of_kind("number")} - {None}
        return marks.pop() if len(marks) == 1 else self._given_mark

    def _decimal(self, name: str) -> str:
        """The column's decimal mark. 1,234 may have either, so it needs other evidence."""
        if mark := self._own_mark(name):
            return mark
        marked = matching(self.cells[name], r"\d[.,]\d{3}")
        if not marked.any():
            return "."
        row = int(marked.argmax())
        text = self.cells.text(name, row)
        written = "," if "," in text else "."
        separator = str(self.cells.dialect.get("separator"))
        # If the mark stands for decimals, every cell has it. If for thousands, small ones lack it.
        mixed = bool((~marked & matching(self.cells[name], "^-?[1-9]")).any())
        if written == ".":
            likely = None if separator == "semicolon" or (mixed and separator != "comma") else "."
        else:
            likely = {("comma", True): ".", ("semicolon", False): ","}.get((separator, mixed))
        mark = self.file_decimal() or self.usual_decimal or likely
        if not mark:
            raise UserError(
                f"{self.cells.where(name, row)}: in '{text}' the {DECIMAL_NAMES[written]} may mark "
                "decimals or thousands, and no other cell shows which. Set data.decimal=point or "
                "data.decimal=comma."
            )
        if "," in (mark, written):
            self.cells.note(
                f"In {cited(name)}, '{text}' is read with a decimal {DECIMAL_NAMES[mark]}. If that "
                "is wrong, set data.decimal."
            )
        return mark

    def labels(self, name: str, *, of_series: bool = False) -> tuple[list[str], np.ndarray]:
        """The column's distinct labels in order of appearance, and each row's (-1 if missing).

        A series may well be called NA, so with `of_series` only an empty cell is missing.
        """
        column = self.cells[name].combine_chunks().dictionary_encode()
        absent = {""} if of_series else MISSING_TEXT | self._codes
        found: dict[str, int] = {}
        numbers = [
            -1 if each.lower() in absent else found.setdefault(each, len(found))
            for each in map(spellings.label, column.dictionary.to_pylist())
        ]
        return list(found), np.array(numbers, int)[column.indices.to_numpy()]

    def count_labels(self, name: str, of_series: bool) -> tuple[int, int]:
        """How many labels there are, and how many cells are missing. Quick for free text too."""
        column = self.cells[name].cast(pa.string())
        if (distinct := pc.count_distinct(column).as_py()) > MAX_SERIES:
            absent = among(column, MISSING_TEXT | self._codes)
            return distinct - len(pc.unique(column.filter(absent))), int(absent.sum())
        labels, codes = self.labels(name, of_series=of_series)
        return len(labels), int((codes < 0).sum())

    def group_keys(self) -> list[str]:
        """The columns that `data.group` names, as the file spells them."""
        return [self.cells.find(name, "data.group") for name in listed(self.options.group)]

    def group(self) -> str | None:
        """The column that holds each row's series."""
        return series_column(self.cells, keys) if (keys := self.group_keys()) else None

    def group_advice(self, *names: str) -> str:
        """Suggests adding these columns to `data.group`."""
        keys = [*self.group_keys(), *names]
        key = override("data.group", *keys, several=len(keys) > 1)
        return f"If {' with '.join(map(cited, names))} tells several series apart, set {key}."

    def series(self) -> list[tuple[str | None, np.ndarray]]:
        """The label and the rows of each series that `data.group` tells apart."""
        if (name := self.group()) is None:
            return [(None, np.arange(len(self.cells)))]
        labels, codes = self.labels(name, of_series=True)
        if (codes < 0).any():
            raise UserError(
                f"{self.cells.where(name, int(codes.argmin()))} is empty, so the row belongs to no "
                "series. Fill the column of data.group in every row."
            )
        if len(labels) > MAX_SERIES:
            raise UserError(
                f"data.group={cited(name)} gives {len(labels):,} series; the limit is "
                f"{MAX_SERIES:,}. Check the column, or give fewer series."
            )
        rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        # By label, so that the order of the file's rows changes nothing.
        return sorted(zip(labels, rows, strict=True), key=lambda each: str(each[0]))
