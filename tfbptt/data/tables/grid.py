"""A table's cells under their column names: how a column is found, and cited in a message."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbptt.core.errors import UserError
from tfbptt.core.text import printable

Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass
class Cells:
    origin: str  # the file's name, for messages
    names: list[str]
    columns: list[pa.ChunkedArray]  # trimmed text, or float64 where the source has types
    lines: np.ndarray  # where each row stands in the file
    line_word: str = "row"
    dialect: dict[str, str | int] = field(default_factory=dict)  # such as the separator, by key
    notes: list[str] = field(default_factory=list)
    zones: dict[str, str | None] = field(default_factory=dict)  # of the columns of type timestamp
    durations: frozenset[str] = frozenset()  # the columns of type duration, which now hold seconds
    categorical: frozenset[str] = frozenset()  # the columns of that type, even if they hold numbers
    index: frozenset[str] = frozenset()  # the columns that were a DataFrame's index
    unnamed: frozenset[str] = frozenset()  # those of them that had no name

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.columns[self.names.index(name)]

    def text(self, name: str, row: int) -> str:
        return cited(str(self[name][int(row)].as_py()))

    def line(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]}"

    def where(self, name: str, row: int) -> str:
        return f"{self.origin}, {self.line(row)}, column {cited(name)}"

    def tally(self, mask: np.ndarray, noun: str) -> str:
        """How many rows the mask holds and where the first is: '2 short rows (first: line 7)'."""
        return f"{counted(int(mask.sum()), noun)} (first: {self.line(int(mask.argmax()))})"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def find(self, name: str, key: str) -> str:
        """The file's spelling of the column that the user, or a saved model, names under `key`."""
        found = matches(name, self.names)
        if len(found) == 1:
            return found[0]
        found = found or [n for n in self.names if folded(re.sub(r"\.\d+$", "", n)) == folded(name)]
        if len(found) > 1:
            raise UserError(
                f"'{cited(name)}' ({key}) matches {len(found)} columns of {self.origin}. "
                f"Name one of: {listing(found)}."
            )
        for other, column in zip(self.names[:50], self.columns, strict=False):
            if column.type == pa.string() and among(column, {name.lower()}).sum() > 2:
                raise UserError(
                    f"'{cited(name)}' ({key}) is not a column of {self.origin}, but a value of its "
                    f"column {cited(other)}. Pivot the table, as pandas' pivot does, so that it "
                    f"has a row for each step and a column for each value of {cited(other)}."
                )
        names = {folded(each): each for each in self.names}
        close = difflib.get_close_matches(folded(name), names, n=1)
        close = close or [each for each in names if each.startswith(folded(name))]  # level (m)
        hint = f" Did you mean {cited(names[close[0]])}?" if close else ""
        raise UserError(
            f"{self.origin} has no column '{cited(name)}' ({key}).{hint} "
            f"Its columns: {listing(self.names)}."
        )


def filled(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.array(pc.not_equal(column, ""))


def matching(column: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(column, pattern))


def among(column: pa.ChunkedArray, words: Set[str]) -> np.ndarray:
    """Which cells are one of these lower-case words, in any letter case."""
    return np.array(pc.is_in(pc.utf8_lower(column), pa.array(list(words), pa.string())))


def cited(text: str, limit: int = 60) -> str:
    """The user's text as a message may show it: short, and with no control characters."""
    return printable(text[:limit], keep="") + ("…" if len(text) > limit else "")


def listing(items: Sequence[object], limit: int = 30, width: int = 60) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(cited(str(each), width) for each in items[:limit]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def override(key: str, *values: str, several: bool = False) -> str:
    """`key=value` as it is typed in a shell."""
    texts = [cited(each, 200) for each in values]
    bare = all(re.fullmatch(r"[\w.+-]+", each, re.ASCII) for each in texts)
    value = ",".join(each if bare else "'" + each.replace("'", "\\'") + "'" for each in texts)
    text = f"{key}=[{value}]" if several else f"{key}={value}"
    return text if bare else '"' + re.sub(r'(["$`])', r"\\\1", text) + '"'


def folded(name: str) -> str:
    """What is left of a name without its letter case, spaces and underscores."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("’", "'").replace("–", "-")
    return re.sub(r"[\s_]+", "", name)


def distinct_names(header: Sequence[str]) -> list[str]:
    """Unnamed columns become column1, column2...; two columns named a become a.1 and a.2."""
    names = [name.strip() or f"column{index + 1}" for index, name in enumerate(header)]
    counts, taken = Counter(names), set(names)
    for index, name in enumerate(names):
        if counts[name] > 1:
            number = next(n for n in range(1, 2 * len(names) + 1) if f"{name}.{n}" not in taken)
            names[index] = f"{name}.{number}"
            taken.add(names[index])
    return names


def matches(name: str, names: Sequence[str]) -> list[str]:
    """The columns that `name` may mean. An exact spelling beats one in another letter case."""
    for form in (str.strip, lambda text: text.strip().casefold(), folded):
        if found := [each for each in names if form(each) == form(name)]:
            return found
    return []
