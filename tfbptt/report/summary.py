"""What a command says of its record, as text and tables for a terminal or a notebook."""

from collections.abc import Sequence
from typing import NamedTuple


class TextTable(NamedTuple):
    """The first `text_columns` are set to the left, and the figures after them to the right.

    Without a header, it is pairs of a label and a text.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1


class Prose(str):
    """Text that is wrapped to the terminal."""


Summary = list[TextTable | str]
