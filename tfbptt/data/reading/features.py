"""From input columns to the numbers that a model reads, alike in training and after it."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.reading.columns import Columns
from tfbptt.data.reading.limits import MAX_CATEGORIES, MAX_MAGNITUDE, check_size
from tfbptt.data.reading.names import listing, override, shown
from tfbptt.data.reading.timeline import Run

Categories = Mapping[str, Sequence[str]]


def find_categories(columns: Columns, name: str, rows: np.ndarray) -> list[str]:
    """The labels that these rows of a column hold, sorted."""
    labels, codes = columns.labels(name)
    found = sorted(labels[code] for code in np.unique(codes[rows]) if code >= 0)
    if len(found) > MAX_CATEGORIES:
        raise UserError(
            f"The input {shown(name)} is text with {len(found):,} categories (such as "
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
    columns: Columns, names: Sequence[str], categories: Categories, runs: Sequence[Run]
) -> list[np.ndarray]:
    """[steps, features] for each run. NaN is missing; an unknown category is all zeros."""
    width = len(feature_names(names, categories))
    origin = f"With its categories as columns, {columns.cells.origin}"
    check_size(origin, rows=sum(run.steps for run in runs), columns=width)
    blocks = [np.empty((run.steps, width), order="F") for run in runs]
    start = 0
    for name in names:
        known = categories.get(name)
        values = _numbers(columns, name) if known is None else _indices(columns, name, known)
        stop = start + (1 if known is None else len(known))
        for run, block in zip(runs, blocks, strict=True):
            own = run.take(values)[:, None]
            if known is not None:
                own = np.where(np.isnan(own), np.nan, own == np.arange(len(known)))
            block[:, start:stop] = own
        start = stop
    return blocks


def _numbers(columns: Columns, name: str) -> np.ndarray:
    values = columns.numbers(name)
    if (huge := np.abs(values) > MAX_MAGNITUDE).any():
        row = int(huge.argmax())
        raise UserError(
            f"{columns.cells.where(name, row)}: {values[row]:g} is too large to compute with. If "
            f"it means missing, set {override('data.missing', str(values[row]), several=True)}."
        )
    return values


def _indices(columns: Columns, name: str, known: Sequence[str]) -> np.ndarray:
    labels, codes = columns.labels(name)
    places = {each: index for index, each in enumerate(known)}
    if unknown := [each for each in labels if each not in places]:
        columns.cells.notes.append(
            f"{shown(name)} has categories that the training rows lack: {listing(unknown, 5)}. "
            "They are read as none of the known ones."
        )
    return np.array([places.get(each, -1) for each in labels] + [np.nan])[codes]
