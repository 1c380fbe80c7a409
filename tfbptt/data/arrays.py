"""Arrays as a data set, from Python or from a file. Shapes: N sequences, T steps, C channels."""

import math
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfbptt.core.errors import UserError
from tfbptt.core.fields import option
from tfbptt.data.array_files import ArrayFile, are_small_columns
from tfbptt.data.dataset import Dataset, Protocol, Series, Split, assemble, plain_schema
from tfbptt.data.fields import assemble_fields
from tfbptt.data.sequences import MOST_LOADED, Sequences, check_finite, mapping_of
from tfbptt.data.source import (
    SHARES,
    Source,
    check_shares,
    cut_in_time,
    cuts_between_series,
    cuts_by_share,
    readable_file,
)
from tfbptt.data.table import Table

MAX_STEPS = 2**25  # of all sequences together; a few numbers are kept for each
MAX_SEQUENCES = 2**20
MAX_STEP_VALUES = 2**21  # of x or of y, in one step
MAX_CLASSES = 2**12
_AS_A_TABLE = {"batch_size": Table.batch_size, "warmup": Table.warmup}
_FIELD_WINDOW, _FIELD_BATCH, _FIELD_HORIZON = 20, 4, 20
_LARGE_GRID, _LARGE_GRID_WINDOW = 2**14, 10  # in points, and in steps
_BATCH_POINTS = 2**18  # a field's batch has fewer windows where they would hold more points
_CLASS_WINDOW = 1024
_SHAPES = "[steps, channels], [sequences, steps, channels, *grid] or a list of sequences"


@dataclass(eq=False)
class Arrays(Source):
    """Inputs x, or None for a plain forecast, and targets y. NaN or a mask marks a missing value.

    [T] or [T, C] is one series, which is split in time as a table is. [N, T, C, *grid], or a list
    of N arrays [T, C, *grid], is N sequences: the first train, the next validate and the last test.
    With `classes`, y holds one index from 0 for each step, and may be [N, T].
    """

    usual_length = Table.usual_length

    x: Any = field(default=None, repr=False)
    y: Any = field(default=None, repr=False)
    _: KW_ONLY
    path: str | None = None  # in place of x and y: an npz file with those names, or y as npy
    classes: int | None = option(None, 2, MAX_CLASSES)
    split: list[float] = field(default_factory=lambda: list(SHARES))
    # If these two, `length` or `horizon` are None, the data's shape sets them.
    batch_size: int | None = None  # type: ignore[assignment]
    warmup: int | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        given, defaults = self.x is not None or self.y is not None, _AS_A_TABLE
        if given and self.path is not None:
            raise UserError("Arrays takes x and y, or a path. Leave one of them out.")
        self.is_tabular = not self.classes  # then it gets the defaults that a table suggests
        if given or self.path is not None:
            x, y = self._arrays()
            self.x, self.y, self.path = (x, y, None) if given else (None, None, str(self.path))
            self.is_tabular &= not _needs_pieces(x, y)
            defaults = self._defaults(_as_sequences(x), _as_sequences(y))
        for key, value in defaults.items():
            if getattr(self, key) is None:
                setattr(self, key, value)
        super().__post_init__()
        check_shares(self.split)

    def files(self) -> list[Path]:
        if self.x is not None or self.y is not None:
            return []
        if not self.path:
            raise UserError("No arrays are given. Give data.path=FILE.npz, or Arrays(x, y).")
        return [readable_file(self.path)]

    def _arrays(self) -> tuple[Any, Any]:
        """x and y. Columns that fit in memory are arrays of float64, and all else `Sequences`."""
        x, y = self.x, self.y
        for file in self.files():
            x, y = ArrayFile(file).read()
        y = _numbers("y", y)
        x = None if x is None else _numbers("x", x)
        if self.classes and isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] > 1:
            y = y[..., None]
            x = x[..., None] if isinstance(x, np.ndarray) and x.ndim == 2 else x
        if x is None and isinstance(y, np.ndarray):
            x = np.empty((*y.shape[: 1 if y.ndim == 2 else 2], 0))
        elif x is None:
            x = Sequences([np.empty((steps, 0)) for steps in y.lengths])
        _check_shapes(x, y, self.classes)
        if all(map(self._is_loaded, (x, y))):
            return _loaded("x", x), _loaded("y", y)
        return _as_sequences(x), _as_sequences(y)

    def _is_loaded(self, values: np.ndarray | Sequences) -> bool:
        if isinstance(values, Sequences):
            return False
        in_memory = self.path is None and mapping_of(values) is None
        return values.ndim <= 3 if in_memory else are_small_columns(values.shape)

    def _defaults(self, x: Sequences, y: Sequences) -> dict[str, int]:
        longest = int(y.lengths.max())
        if self.classes and len(y.lengths) > 1:
            # Such sequences start at rest, so a window is a whole one and every step is scored.
            length = int(np.clip(longest, 2, _CLASS_WINDOW))
            return {"length": length, "batch_size": 32, "warmup": 0 if x.channels else 1}
        if not y.grid:
            return _AS_A_TABLE
        points = math.prod(y.grid)
        length = _FIELD_WINDOW if points <= _LARGE_GRID else _LARGE_GRID_WINDOW
        warmup = max(min(length, longest) // 5, 1)
        batch_size = int(np.clip(_BATCH_POINTS // (length * points), 1, _FIELD_BATCH))
        found = {"length": length, "batch_size": batch_size, "warmup": warmup}
        ahead = max(min(_FIELD_HORIZON, longest - warmup), 1)
        return found if x.channels else found | {"horizon": ahead}

    def build(self) -> Dataset:
        x, y = self._arrays() if self.files() else (self.x, self.y)
        notes = [
            f"Only x and y are read from the file, and not {', '.join(others[:8])}."
            for file in self.files()
            if (others := ArrayFile(file).others)
        ]
        if isinstance(y, np.ndarray) and y.ndim == 2 and not self.classes:
            dataset = self._table(x, y).build()
            return replace(dataset, notes=(*notes, *dataset.notes))
        # NaN at a sequence's end is padding, except in an array of columns from Python.
        padded = bool(self.path or self.classes or isinstance(y, Sequences))
        in_pieces = _needs_pieces(x, y)
        x, y = _as_sequences(x), _as_sequences(y)
        series = list(map(Series, x.arrays, y.arrays))
        parts = self._split(list(map(_unpadded, series)) if padded else series, notes)
        schema, protocol = plain_schema(x.channels, y.channels), Protocol()
        if self.classes:
            _check_classes(y, self.classes)
            protocol = Protocol(head="categorical", metric="accuracy", classes=self.classes)
        if in_pieces:
            return assemble_fields(*parts, protocol, schema, notes)
        train, validation, test = map(_loaded_split, parts)
        return assemble(train, validation, test, protocol, schema, notes=notes)

    def _table(self, x: np.ndarray, y: np.ndarray) -> Table:
        schema = plain_schema(x.shape[1], y.shape[1])
        inputs, targets = schema["inputs"], schema["targets"]
        frame = pd.DataFrame(np.hstack([x, y]), columns=[*inputs, *targets])
        keys = {each.name: getattr(self, each.name) for each in fields(Source)}
        return Table(path=frame, inputs=inputs, targets=targets, split=self.split, **keys)

    def _split(self, series: list[Series], notes: list[str]) -> tuple[Split, Split, Split]:
        """Whole sequences are held out. A single one is split in time."""
        if len(series) == 1:
            cuts = cuts_by_share(len(series[0].y), self.split)
            return cut_in_time(series, [cuts], self.window_warmup(cuts[0]))
        warmup = self.window_warmup(int(np.median([len(each.y) for each in series])))
        kept = [each for each in series if len(each.y) > warmup]
        if len(kept) < len(series):
            notes.append(
                f"{len(series) - len(kept):,} of the sequences are left out, as they end within "
                f"the warm-up of {warmup} steps. A lower data.warmup keeps more."
            )
        if len(kept) < 3:
            raise UserError(
                f"{len(kept)} sequences are too few for training, validation and test. Give at "
                "least three, or one long one, which is split in time."
            )
        first, second = cuts_between_series(len(kept), self.split)
        train, validation, test = kept[:first], kept[first:second], kept[second:]
        return Split(train, warmup), Split(validation, warmup), Split(test, warmup)


def _numbers(name: str, given: Any) -> np.ndarray | Sequences:
    """An array of at least two axes, or else sequences that are mapped or of unequal length."""
    if isinstance(given, Sequences):
        return given
    if isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1:
        given = list(given)
    if isinstance(given, list | tuple) and given and np.iterable(given[0]):
        arrays = [_array(name, each) for each in given]
        mapped = any(mapping_of(each) is not None for each in arrays)
        # A list of rows is one series, which has more steps than channels.
        are_rows = len({each.shape for each in arrays}) == 1 and len(arrays) >= len(arrays[0])
        if mapped or not are_rows:
            arrays = [each[:, None] if each.ndim == 1 else each for each in arrays]
        if mapped or len({each.shape for each in arrays}) > 1:
            if len(shapes := sorted({each.shape[1:] for each in arrays})) > 1:
                raise UserError(
                    f"The steps of {name} have the shape {shapes[0]} in one sequence and "
                    f"{shapes[1]} in another. Only the number of steps, the first axis, may differ."
                )
            return Sequences(arrays)
        given = np.stack(arrays)
    values = _array(name, given)
    return values[:, None] if values.ndim == 1 else values


def _array(name: str, given: Any) -> np.ndarray:
    try:
        if hasattr(given, "detach"):  # a tensor, perhaps on a GPU; NumPy has no bfloat16
            given = given.detach().cpu()
            given = (given.float() if given.element_size() == 2 else given).numpy()
        values = np.asarray(given)
        if values.dtype.kind not in "biufc":
            values = values.astype(float)
        if np.ma.is_masked(given):
            values = np.where(np.ma.getmaskarray(given), np.nan, values)
        if values.ndim and values.dtype.kind != "c":
            return values
    except (TypeError, ValueError, RuntimeError):
        pass
    raise UserError(
        f"{name} is not an array of real numbers. Give Arrays(x, y), each as {_SHAPES}, with "
        "x=None if there are no inputs."
    )


def _as_sequences(values: np.ndarray | Sequences) -> Sequences:
    if isinstance(values, Sequences):
        return values
    return Sequences(values[None] if values.ndim == 2 else values)


def _check_shapes(given_x: Any, given_y: Any, classes: int | None) -> None:
    shapes = [getattr(each, "shape", "of a list of sequences") for each in (given_x, given_y)]
    x, y = _as_sequences(given_x), _as_sequences(given_y)
    if len(y.arrays) > MAX_SEQUENCES or y.lengths.sum() > MAX_STEPS:
        raise UserError(
            f"y has more than {MAX_SEQUENCES:,} sequences or {MAX_STEPS:,} steps in all, which are "
            f"the limits. Give less data, and check that it is {_SHAPES}."
        )
    if not (len(y.arrays) and y.size and np.array_equal(x.lengths, y.lengths)):
        raise UserError(
            f"x has the shape {shapes[0]} and y {shapes[1]}. Give both the same steps, as "
            f"{_SHAPES}, and at least one target."
        )
    if x.grid not in ((), y.grid):
        raise UserError(
            f"x has the grid {x.grid} and y {y.grid}. Give x the grid of y, or no axes of space: "
            "[sequences, steps, channels]."
        )
    if (values := max(x.channels, y.channels) * math.prod(y.grid)) > MAX_STEP_VALUES:
        raise UserError(
            f"One step has {values:,} values; the limit is {MAX_STEP_VALUES:,}. Coarsen the grid."
        )
    if classes and (y.channels > 1 or y.grid):
        raise UserError(
            f"With classes, y holds one index for each step, but it has the shape {shapes[1]}. "
            "Give [sequences, steps]; for one-hot targets, that is y.argmax(-1)."
        )


def _check_classes(y: Sequences, classes: int) -> None:
    for piece in y.read():
        wrong = piece[~np.isin(piece, np.arange(classes)) & ~np.isnan(piece)]
        if wrong.size:
            raise UserError(
                f"y holds {wrong[0]:g}, and with classes={classes} a target is a whole number from "
                f"0 to {classes - 1}. Write NaN for a step that has no target."
            )


def _needs_pieces(x: Any, y: Any) -> bool:
    """Whether they are a field, or too large to load."""
    return isinstance(y, Sequences) and bool(y.grid or max(x.size, y.size) > MOST_LOADED)


def _loaded(name: str, values: np.ndarray) -> np.ndarray:
    check_finite(name, values)
    return np.array(values, float)


def _loaded_split(split: Split) -> Split:
    return Split([Series(_loaded("x", x), _loaded("y", y)) for x, y in split.series], split.warmup)


def _unpadded(series: Series) -> Series:
    """Without the steps at its end that have no target at all."""
    stop = len(series.y)
    while stop and np.isnan(series.y[stop - 1]).all():
        stop -= 1
    return series.cut(0, stop)
