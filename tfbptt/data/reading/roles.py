"""Which of a table's columns are its inputs and its targets."""

from typing import Any

from tfbptt.core.errors import UserError
from tfbptt.data.reading.columns import Columns
from tfbptt.data.reading.names import listing, override, resolve, shown
from tfbptt.data.reading.options import listed


def choose_columns(columns: Columns, inputs: Any, targets: Any) -> tuple[list[str], list[str]]:
    """The inputs and the targets as the file spells them, if they can serve as such."""
    cells = columns.cells
    xs, ys, _ = (
        [resolve(name, cells.names, key, cells.origin) for name in listed(names)]
        for key, names in (
            ("data.inputs", inputs),
            ("data.targets", targets),
            ("data.categories", columns.options.categories),
        )
    )
    for name in xs + ys:
        kind = columns.kind(name)
        if name in xs and name in ys:
            raise UserError(
                f"{shown(name)} is both an input and a target, which would give the answer away. "
                "Remove it from data.inputs: the models see a target's past anyway."
            )
        if (xs + ys).count(name) > 1:
            key = "data.inputs" if name in xs else "data.targets"
            raise UserError(f"{key} names {shown(name)} twice. Name it once.")
        if kind in ("date", "clock"):
            raise UserError(
                f"{shown(name)} holds times, so it can be neither input nor target. To order the "
                f"rows by it, set {override('data.time', name)}."
            )
        if name in ys and (kind == "text" or name == columns.group()):
            words = columns.labels(name)[0]
            raise UserError(
                f"The target {shown(name)} holds text or categories ({listing(words, 3)}), and a "
                "table's targets must be numbers. Choose another, or list the words that mean "
                "missing in data.missing."
            )
    return xs, ys


def only_target(columns: Columns, taken: list[str]) -> str:
    """The target where none is named: the one column of numbers that is not `taken`."""
    cells = columns.cells
    numeric = [n for n in columns.of_kind("number") if n not in (*taken, columns.group())]
    if len(numeric) == 1:
        return numeric[0]
    if not numeric:
        raise UserError(
            f"{cells.origin} has no column of numbers to be the target. Its columns: "
            f"{listing(cells.names)}. `tfbptt inspect` shows how it was read."
        )
    raise UserError(
        f"Say which columns to predict, as in {override('data.targets', numeric[-1], several=True)}"
        f". {cells.origin} has these columns of numbers: {listing(numeric)}."
    )
