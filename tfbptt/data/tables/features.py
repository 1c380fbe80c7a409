"""From a table's columns to a model's inputs and targets, alike in training and after it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.grid import cited, listing, override
from tfbptt.data.tables.options import MAX_CATEGORIES, check_size, listed
from tfbptt.data.tables.timeline import Track

MAX_MAGNITUDE = 1e150  # the square of a larger number overflows
Categories = Mapping[str, Sequence[str]]


def choose_columns(columns: Columns, inputs: Any, targets: Any) -> tuple[list[str], list[str]]:
    """The inputs and the targets as the file spells them, if they can serve as such."""
    xs = [columns.cells.find(name, "data.inputs") for name in listed(inputs)]
    ys = [columns.cells.find(name, "data.targets") for name in listed(targets)]
    for name in listed(columns.options.categories):
        columns.cells.find(name, "data.categories")
    for name in xs + ys:
        kind = columns.kind(name)
        if name in xs and name in ys:
            raise UserError(
                f"{cited(name)} is both an input and a target, which would give the answer away. "
                "Remove it from data.inputs: the models see a target's past anyway."
            )
        if (xs + ys).count(name) > 1:
            key = "data.inputs" if name in xs else "data.targets"
            raise UserError(f"{key} names {cited(name)} twice. Name it once.")
        if kind in ("date", "clock"):
            raise UserError(
                f"{cited(name)} holds times, so it can be neither input nor target. To order the "
                f"rows by it, set {override('data.time', name)}."
            )
        if name in ys and (kind == "text" or name in columns.group_keys()):
            words = columns.labels(name)[0]
            raise UserError(
                f"The target {cited(name)} holds text or categories ({listing(words, 3)}), and a "
                "table's targets must be numbers. Choose another, or list the words that mean "
                "missing in data.missing."
            )
    return xs, ys


def only_target(columns: Columns, taken: list[str]) -> str:
    """If the user names no target, it is the one column of numbers that is not `taken`."""
    cells = columns.cells
    numeric = [n for n in columns.of_kind("number") if n not in (*taken, *columns.group_keys())]
    numeric = [name for name in numeric if name not in cells.unnamed]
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


def find_categories(columns: Columns, name: str, rows: np.ndarray) -> list[str]:
    """The labels that these rows of a column hold, sorted."""
    labels, codes = columns.labels(name)
    found = sorted(labels[code] for code in np.unique(codes[rows]) if code >= 0)
    if len(found) > MAX_CATEGORIES:
        raise UserError(
            f"The input {cited(name)} is text with {len(found):,} categories (such as "
            f"{listing(found[:3])}); the limit is {MAX_CATEGORIES}. Leave it out of data.inputs, "
            "or merge some."
        )
    return found


def feature_names(inputs: Sequence[str], categories: Categories) -> list[str]:
    return [
        feature
        for name in inputs
        for feature in ([f"{name}={c}" for c in categories[name]] if name in categories else [name])
    ]


def encode(
    columns: Columns, names: Sequence[str], categories: Categories, tracks: Sequence[Track]
) -> list[np.ndarray]:
    """[steps, features] for each track. NaN is missing; an unknown category is all zeros."""
    width = len(feature_names(names, categories))
    starts = np.cumsum([0, *(track.steps for track in tracks)])
    origin = f"With its categories as columns, {columns.cells.origin}"
    check_size(origin, rows=starts[-1], columns=width)
    rows = np.concatenate([track.rows for track in tracks])
    places = np.concatenate([t.places + start for t, start in zip(tracks, starts, strict=False)])
    block = np.full((starts[-1], width), np.nan, order="F")
    features = (each for name in names for each in features_of(columns, name, categories.get(name)))
    for index, values in enumerate(features):
        block[places, index] = values[rows]
    return np.split(block, starts[1:-1])


def features_of(columns: Columns, name: str, known: Sequence[str] | None) -> Iterable[np.ndarray]:
    """A column's numbers. With `known` categories, a column of 0 and 1 for each of those."""
    if known is None:
        return [bounded_numbers(columns, name)]
    labels, codes = columns.labels(name)
    if unknown := [each for each in labels if each not in known]:
        columns.cells.note(
            f"{cited(name)} has categories that the training rows lack: {listing(unknown, 5)}. "
            "They are read as none of the known ones."
        )
    return (np.array([*(each == one for each in labels), np.nan])[codes] for one in known)


def bounded_numbers(columns: Columns, name: str) -> np.ndarray:
    values = columns.numbers(name)
    if (huge := np.abs(values) > MAX_MAGNITUDE).any():
        row = int(huge.argmax())
        raise UserError(
            f"{columns.cells.where(name, row)}: {values[row]:g} is too large to compute with. If "
            f"it means missing, set {override('data.missing', str(values[row]), several=True)}."
        )
    return values
