"""Reads a column's cells as numbers or as labels."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.data.reading import numerals
from tfbptt.data.reading.cells import Cells, among, flags
from tfbptt.data.reading.limits import MAX_SERIES
from tfbptt.data.reading.names import counted, matches, override, resolve, shown
from tfbptt.data.reading.options import DECIMAL_NAMES, Reading, listed
from tfbptt.data.reading.spellings import FALSE, INFINITE, MISSING, MISSING_TEXT, TRUE, kind_of

_SAMPLE = 400


@dataclass
class Columns:
    """Each column is read when it is asked for, so one that is not used can fail nothing."""

    cells: Cells
    options: Reading
    blind: frozenset[str] = frozenset()  # columns that are no evidence of the decimal mark
    usual_decimal: str | None = None  # for a file that does not show its own
    _kinds: dict[str, str] = field(default_factory=dict)
    _marks: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._codes = {code.strip().lower() for code in listed(self.options.missing)}
        self._no_values = MISSING | INFINITE | self._codes
        named = listed(self.options.categories)
        self._kinds |= {name: "text" for each in named for name in matches(each, self.cells.names)}

    def kind(self, name: str) -> str:
        """number, boolean, date, clock, text or empty, by what most of its cells are."""
        if name not in self._kinds:
            self._kinds[name] = self._find_kind(name)
        return self._kinds[name]

    def _find_kind(self, name: str) -> str:
        column = self.cells[name]
        if column.type != pa.string():
            return "empty" if np.isnan(column.to_numpy()).all() else "number"
        sample = self.sample(name)
        if not sample:
            return "empty"
        truths = sum(cell.lower() in TRUE | FALSE for cell in sample)
        kinds = Counter(map(kind_of, sample))
        distinct = Counter(map(kind_of, set(sample)))
        if truths and truths == kinds["word"] > len(sample) / 2:
            words = pc.unique(pc.utf8_lower(column)).to_pylist()
            if set(words) <= TRUE | FALSE | MISSING | self._codes | {"0", "1"}:
                return "boolean"
        if 2 * (kinds["date"] + kinds["clock"]) > len(sample):
            # 10.03.04 may be either, but a clock's minutes do not stay within 1 to 12.
            dotted = all(re.fullmatch(r"\d+\.(0[1-9]|1[012])\.\d+", cell) for cell in sample)
            return "date" if kinds["date"] or dotted else "clock"
        many = 2 * kinds["number"] > len(sample) or distinct["number"] > 2 * distinct["word"]
        return "number" if many else "text"

    def sample(self, name: str) -> list[str]:
        """Cells from all over a column of text, none of them missing."""
        column = self.cells[name]

        def spread(rows: np.ndarray) -> list[str]:
            # A step that is no round number keeps a periodic column from fooling the sample.
            places = np.arange(_SAMPLE) * 0.6180339887 % 1 * len(rows)
            picked = rows if len(rows) <= _SAMPLE else rows[np.unique(places.astype(int))]
            return [column[int(row)].as_py() for row in picked]

        found = [c for c in spread(np.arange(len(column))) if c.lower() not in self._no_values]
        return found if 2 * len(found) > _SAMPLE else spread(np.flatnonzero(~self.absent(name)))

    def absent(self, name: str) -> np.ndarray:
        """Where a column of numbers or times has one of the spellings of "missing"."""
        column = self.cells[name]
        if column.type != pa.string():
            return np.isnan(column.to_numpy())
        return among(column, self._no_values)

    def numbers(self, name: str) -> np.ndarray:
        """float64 with NaN for what is missing. A cell that is neither is refused."""
        values, problem = self.try_numbers(name)
        if problem:
            raise UserError(problem)
        return values

    def try_numbers(self, name: str) -> tuple[np.ndarray, str | None]:
        """The numbers that can be read, and what is wrong with the others."""
        column, problem = self.cells[name], None
        if column.type != pa.string():
            values = column.to_numpy().copy()
        elif self.kind(name) == "boolean":
            true = among(column, TRUE | {"1"})
            values = np.where(self.absent(name), np.nan, true)
        else:
            mark, problem = self._decimal(name)
            if problem:
                return np.full(len(column), np.nan), problem
            values = numerals.plain_numbers(column, mark)
            if values is None or self._codes:
                values, problem = self._untidy_numbers(name, mark)
        for code in self._codes:
            if re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", code):
                number = float(code.replace(",", "."))
                with np.errstate(over="ignore"):  # a code stored in 32 bits is rounded
                    values[(values == number) | (values == float(np.float32(number)))] = np.nan
        if (infinite := np.isinf(values)).any():
            values[infinite] = np.nan
            self._note(
                f"{shown(name)} has {counted(int(infinite.sum()), 'infinite value')} (first: "
                f"{self.cells.line(int(infinite.argmax()))}), read as missing."
            )
        return values, problem

    def _untidy_numbers(self, name: str, mark: str) -> tuple[np.ndarray, str | None]:
        column, absent = self.cells[name], self.absent(name)
        present = column.filter(~absent)
        numbers = numerals.plain_numbers(present, mark)
        if numbers is None:
            unit = numerals.unit_of(self.sample(name))
            numbers = numerals.dressed_numbers(present, mark, unit)
            if unit:
                self._note(f"{shown(name)} is read without its unit '{shown(unit.strip())}'.")
        values = np.full(len(column), np.nan)
        values[~absent] = numbers
        stray = np.flatnonzero(np.isnan(values) & ~absent)
        infinite = among(column.filter(absent), INFINITE - self._codes)
        values[np.flatnonzero(absent)[infinite]] = np.inf
        return values, self._stray_message(name, stray, mark) if len(stray) else None

    def _stray_message(self, name: str, rows: np.ndarray, mark: str) -> str:
        text = self.cells[name][int(rows[0])].as_py()
        start = f"{self.cells.where(name, rows[0])}: '{shown(text)}' is not a number"
        others = f" (nor are {len(rows) - 1:,} more cells)" if len(rows) > 1 else ""
        other = "," if mark == "." else "."
        if numerals.shown_mark(pa.chunked_array([[text]])) == other:
            return (
                f"{start} with a decimal {DECIMAL_NAMES[mark]}{others}. Give the whole column one "
                f"decimal mark, or set data.decimal={DECIMAL_NAMES[other]}."
            )
        return (
            f"{start}{others}. Mend the cell, or read it as missing with "
            f"{override('data.missing', text, several=True)}. If the column holds categories, "
            f"set {override('data.categories', name, several=True)}."
        )

    def _own_mark(self, name: str) -> str | None:
        if name not in self._marks:
            column = self.cells[name]
            numeric = column.type == pa.string() and self.kind(name) in ("number", "text")
            self._marks[name] = numerals.shown_mark(column) if numeric else None
        return self._marks[name]

    def file_decimal(self) -> str | None:
        """The decimal mark, if the user gave it or the file's columns agree on it."""
        if self.options.decimal_mark:
            return self.options.decimal_mark
        names = [name for name in self.cells.names if name not in self.blind]
        marks = {self._own_mark(name) for name in names if self.kind(name) == "number"} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _decimal(self, name: str) -> tuple[str, str | None]:
        """The column's decimal mark, or why it cannot be told: 1,234 alone may be either."""
        if mark := self.options.decimal_mark or self._own_mark(name):
            return mark, None
        column = self.cells[name]
        marked = flags(pc.match_substring_regex(column, r"\d[.,]\d{3}"))
        if not marked.any():
            return ".", None
        row = int(marked.argmax())
        text = self.cells.text(name, row)
        written = "," if "," in text else "."
        separator = self.cells.dialect.get("separator")
        # Fixed decimals put the mark in every cell; thousands leave it out of small numbers.
        mixed = bool((~marked & flags(pc.match_substring_regex(column, "^-?[1-9]"))).any())
        mark = self.file_decimal() or self.usual_decimal
        if not mark and written == ".":
            if separator == "comma" or not (mixed or separator == "semicolon"):
                return ".", None
        elif not mark:
            mark = {("comma", True): ".", ("semicolon", False): ","}.get((str(separator), mixed))
        if not mark:
            return ".", (
                f"{self.cells.where(name, row)}: in '{text}' the {DECIMAL_NAMES[written]} may mark "
                "decimals or thousands, and no other cell shows which. Set data.decimal=point or "
                "data.decimal=comma."
            )
        if "," in (mark, written):
            self._note(
                f"In {shown(name)}, '{text}' is read with a decimal {DECIMAL_NAMES[mark]}. If that "
                "is wrong, set data.decimal."
            )
        return mark, None

    def labels(
        self, name: str, *, only_empty_is_missing: bool = False
    ) -> tuple[list[str], np.ndarray]:
        """The column's distinct labels in order of appearance, and each row's (-1 if missing)."""
        column = self.cells[name].combine_chunks().dictionary_encode()
        absent = {""} if only_empty_is_missing else MISSING_TEXT | self._codes
        found: dict[str, int] = {}
        numbers = [
            -1 if each.lower() in absent else found.setdefault(each, len(found))
            for each in map(label, column.dictionary.to_pylist())
        ]
        return list(found), np.array(numbers, int)[column.indices.to_numpy()]

    def count_labels(self, name: str, only_empty_is_missing: bool) -> tuple[int, int]:
        """How many labels there are, and how many cells are missing. Quick for free text too."""
        column = self.cells[name].cast(pa.string())
        if (distinct := pc.count_distinct(column).as_py()) > MAX_SERIES:
            absent = among(column, MISSING_TEXT | self._codes)
            return distinct - len(pc.unique(column.filter(absent))), int(absent.sum())
        labels, codes = self.labels(name, only_empty_is_missing=only_empty_is_missing)
        return len(labels), int((codes < 0).sum())

    def group(self) -> str | None:
        """The column that `data.group` names, as the file spells it."""
        cells, name = self.cells, self.options.group
        return None if name is None else resolve(str(name), cells.names, "data.group", cells.origin)

    def of_kind(self, *kinds: str) -> list[str]:
        return [n for n in self.cells.names if n not in self.blind and self.kind(n) in kinds]

    def _note(self, note: str) -> None:
        if note not in self.cells.notes:
            self.cells.notes.append(note)


def label(value: object) -> str:
    """One spelling for a category, whichever format it came through: 2.0 is 2, TRUE is true."""
    text = unicodedata.normalize("NFC", str(value)).strip().replace("’", "'")
    if isinstance(value, float) and np.isnan(value):
        return ""
    if re.fullmatch(r"-?\d+(\.0+|e-\d+)", text):
        return repr(float(text)).removesuffix(".0")
    return text.lower() if text.lower() in ("true", "false") else text
