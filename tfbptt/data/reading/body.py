"""Tells the rows of data below a header from units, comments, footers and empty rows."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from tfbptt.data.reading.cells import Cells, among, filled, flags
from tfbptt.data.reading.header import has_number, kinds_at, value_columns
from tfbptt.data.reading.names import counted, listing, matches, shown
from tfbptt.data.reading.options import Wanted
from tfbptt.data.reading.spellings import MISSING, is_value, kind_of

_MAX_UNIT_ROWS = 3
_MAX_FOOTER = 200
_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totaux|totale|sum|summe|somme|gesamt|average|avg|mean|mittelwert"
    r"|moyenne|median|min(imum)?|max(imum)?|std(dev)?|count|rows|records|合計|合计"
    r"|exported|generated|created|printed|source|notes?)\b.{0,40}",
    re.IGNORECASE,
)


class Body:
    """Whatever is skipped is noted. Blind columns have no say in it."""

    def __init__(
        self, cells: Cells, lengths: np.ndarray, codes: Collection[str], wanted: Wanted
    ) -> None:
        self.cells, self.lengths, self.wanted = cells, lengths, wanted
        self.codes = {code.lower() for code in codes}
        blind = wanted.blind_among(cells.names)
        self.seen = [index for index, name in enumerate(cells.names) if name not in blind]
        self.keep = np.ones(len(cells), bool)
        self.filled = np.zeros(len(cells), bool)
        for index in self.seen:
            self.filled |= filled(cells.columns[index])
        sample = [(0, self._texts(row)) for row in np.flatnonzero(self.filled)[:60]]
        self.valued = value_columns(sample)
        kinds = [kind_of(text) for text in sample[len(sample) // 2][1]] if sample else []
        self.dated = [index for index, kind in enumerate(kinds) if kind in ("date", "clock")]

    def data_rows(self, header: list[str]) -> np.ndarray:
        cells = self.cells
        # In a file of one column, an empty line is the only way to write an empty cell.
        has_cells = (self.lengths > 1) | (len(cells.names) == 1) | (cells.line_word == "row")
        if not self.seen:
            if self.wanted.first_row_known and len(cells):
                first = [column[0].as_py() for column in cells.columns]
                if all(kind_of(text) == "word" and not has_number(text) for text in first):
                    self._skip(np.array([0]), "as units")
            return self.keep & has_cells
        self._skip_repeats(header)
        self._skip_comments()
        self._skip_units()
        self._skip_footer()
        data = np.flatnonzero(self.keep & self.filled)
        self.keep &= self.filled | has_cells
        self.keep[data[-1] + 1 if len(data) else 0 :] = False
        empty = np.flatnonzero(self.keep & ~self.filled)
        placed = self.dated or any(matches(name, cells.names) for name in self.wanted.keys)
        if len(cells.names) == 1 and len(empty):
            cells.notes.append(
                f"{counted(len(empty), 'empty cell')} (first: {cells.line(empty[0])}) "
                "read as missing."
            )
        elif len(self.seen) == len(cells.names) or placed:
            # Otherwise the row may be a step that lacks its inputs, which only its target shows.
            self._skip(empty, "as empty")
        return self.keep

    def _texts(self, row: int) -> list[str]:
        texts = [""] * len(self.cells.names)
        for index in self.seen:
            text = self.cells.columns[index][int(row)].as_py()
            texts[index] = "" if text.lower() in self.codes else text
        return texts

    def _quoted(self, row: int) -> str:
        return f"'{shown(' '.join(filter(None, self._texts(row))), 40)}'"

    def _skip(self, rows: np.ndarray, what: str) -> None:
        if len(rows := rows[self.keep[rows]]):
            self.keep[rows] = False
            lines = listing(self.cells.lines[rows].tolist(), 5)
            self.cells.notes.append(f"Skipped {what}: {self.cells.line_word} {lines}.")

    def _is_category(self, index: int, text: str) -> bool:
        column = self.cells.columns[index]
        return index not in self.valued and pc.sum(pc.equal(column, text)).as_py() > 1

    def _skip_repeats(self, header: list[str]) -> None:
        named = [index for index in self.seen[:5] if header[index]]
        if self.valued and named and not any(map(is_value, header)):
            same = [flags(pc.equal(self.cells.columns[i], header[i])) for i in named]
            self._skip(np.flatnonzero(np.logical_and.reduce(same)), "as repeated column names")

    def _skip_comments(self) -> None:
        if self.seen[0] != 0:
            return
        first = self.cells.columns[0]
        marked = flags(pc.match_substring_regex(first, "^(#|//|```)"))
        marked &= ~among(first, MISSING - {"#"})
        if 0 not in self.valued:  # "#3" may be a label
            short = self.lengths < len(self.cells.names)
            marked &= short | flags(pc.starts_with(first, "# "))
        self._skip(np.flatnonzero(marked), "as comments")

    def _skip_units(self) -> None:
        for row in np.flatnonzero(self.keep & self.filled)[: _MAX_UNIT_ROWS * bool(self.valued)]:
            texts = self._texts(row)
            kinds = kinds_at(texts, self.valued)
            dashes = all(set(texts[i]) <= set("-=:") for i in self.seen) and len(self.seen) > 1
            if kinds["value"] or not (kinds["word"] or dashes):
                return
            if any(has_number(texts[index]) for index in self.valued):
                return
            if not dashes and any(self._is_category(i, texts[i]) for i in self.seen if texts[i]):
                return
            self._skip(np.array([row]), f"{self._quoted(row)} as units")

    def _skip_footer(self) -> None:
        footer: list[int] = []
        for row in np.flatnonzero(self.keep & self.filled)[:0:-1][:_MAX_FOOTER]:
            texts = self._texts(row)
            undated = self.dated[:1] == [0] and not texts[0] and not footer  # bare totals
            if not (undated or self._is_footer(texts)):
                break
            footer.insert(0, row)
        if footer:
            self._skip(np.array(footer), f"the footer {self._quoted(footer[0])}")

    def _is_footer(self, texts: list[str]) -> bool:
        """Whether a row at the table's end is a remark, or a summary of the table."""
        words = [index for index in self.seen if kind_of(texts[index]) == "word"]
        if not words or not self.valued:
            return False
        at, label = words[0], texts[words[0]]
        if self._is_category(at, label) or re.fullmatch(r"[^\s:]*\d[^\s]*", label):
            return False
        if _SUMMARY.fullmatch(label) and not any(map(is_value, texts[:at])):
            return True
        if at == 0 and 0 in self.dated and not re.search(r"\d", label):
            return True
        return not kinds_at(texts, self.valued)["value"]
