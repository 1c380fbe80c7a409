"""What a command says of its record, as text and tables for a terminal or a notebook."""

from collections.abc import Sequence
from typing import NamedTuple, Self

PAGE = "report.html"  # says at length what the summary says in short


class TextTable(NamedTuple):
    """The first `text_columns` are set to the left, and the numbers after them to the right.

    Without a header, it is pairs of a label and a text.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


class Prose(str):
    """Text that is wrapped to the terminal."""


class Best(str):
    """A table's cell that is the best of its column, or that ties with the best."""

    is_best = True


class Coloured(str):
    """A table's cell that names a line of the figures. A page puts the line's colour beside it."""

    colour: str

    def __new__(cls, text: str, colour: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.colour = colour
        return cell


Summary = list[TextTable | str]
