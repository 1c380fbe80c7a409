"""Sequences that stay where they are, in memory or in a mapped file, and are read in pieces.

Shapes: T steps, C channels, R rows. A row is one step, flat: its channels times its grid's points.
"""

import hashlib
import math
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.core.records import digest
from tfbptt.data.scales import Scaler

MOST_LOADED = 2**26  # values; a larger array is not copied, and each batch is read from it
_PIECE = 2**20  # values that a pass over the data holds at once


def pieces(rows: int, width: int, values: int | None = None) -> Iterator[slice]:
    """Cuts that many rows of `width` values into slices of about `values` values each."""
    step = max((values or _PIECE) // max(width, 1), 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def check_finite(name: str, values: np.ndarray) -> None:
    if np.isinf(values).any():
        raise UserError(f"{name} holds an infinite value. Write NaN for a missing value.")


@dataclass(frozen=True, eq=False)
class Sequences:
    """Each of `arrays` is [T, C, *grid] in the data's own units, with NaN for a missing value."""

    arrays: Sequence[np.ndarray] | np.ndarray

    @property
    def channels(self) -> int:
        return int(self.arrays[0].shape[1])

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.arrays[0].shape[2:])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(each) for each in self.arrays])

    @property
    def size(self) -> int:
        return int(self.lengths.sum()) * self.channels * math.prod(self.grid)

    def read(self) -> Iterator[np.ndarray]:
        """All steps in order, a few at a time: [steps, C, *grid]."""
        width = self.channels * math.prod(self.grid)
        return (each[piece] for each in self.arrays for piece in pieces(len(each), width))

    def tolist(self) -> str:
        """A checksum. A config is stored by `plain`, which calls this, so it holds no values."""
        return self._checksum

    @cached_property
    def _checksum(self) -> str:
        found = hashlib.sha256(self.lengths.tobytes())
        for piece in self.read():
            found.update(piece.dtype.str.encode() + piece.tobytes())
        return f"array {digest([self.channels, self.grid, found.hexdigest()])}"

    @np.errstate(invalid="ignore")  # `Rows.checked` refuses an infinite value
    def scaler(self) -> Scaler:
        """For each channel [C], over all steps and points. A constant channel keeps its scale."""
        count, mean, squares = np.zeros((3, self.channels))
        low, high = np.full(self.channels, np.inf), np.full(self.channels, -np.inf)
        for piece in self.read() if self.channels else ():
            values = np.moveaxis(piece, 1, 0).astype(float, order="C").reshape(self.channels, -1)
            low = np.fmin(low, np.fmin.reduce(values, 1))
            high = np.fmax(high, np.fmax.reduce(values, 1))
            # Chan's rule joins the pieces' variances, and stays exact under a large offset.
            added = (~np.isnan(values)).sum(1)
            piece_mean = np.nansum(values, 1) / added.clip(min=1)
            piece_squares = np.nansum((values - piece_mean[:, None]) ** 2, 1)
            share, shift = added / (count + added).clip(min=1), piece_mean - mean
            squares += piece_squares + shift**2 * count * share
            count, mean = count + added, mean + shift * share
        return Scaler(mean, np.where(low < high, np.sqrt(squares / count.clip(min=1)), 1.0))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process maps the same files, and gets no copy of their values."""
        whole = isinstance(self.arrays, np.ndarray)
        files: dict[int, _MappedFile] = {}
        views = [_view(each, files) for each in ([self.arrays] if whole else self.arrays)]
        return _reopened, (views, whole)


@dataclass(eq=False)
class _MappedFile:
    path: str
    offset: int

    @cached_property
    def content(self) -> np.ndarray:
        return np.memmap(self.path, mode="r", offset=self.offset)


def mapping_of(array: Any) -> np.memmap | None:
    """The memmap that the array views, unless it is copy-on-write and may differ from its file."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array if isinstance(array, np.memmap) and array.filename and array.mode != "c" else None


def _view(array: Any, files: dict[int, _MappedFile]) -> Any:
    """Where in its file a mapped array lies. Any other array is returned as it is."""
    if (mapping := mapping_of(array)) is None or not array.size:
        return array
    file = files.setdefault(id(mapping), _MappedFile(str(mapping.filename), mapping.offset))
    return file, array.shape, array.dtype, array.ctypes.data - mapping.ctypes.data, array.strides


def _reopened(views: list[Any], whole: bool) -> Sequences:
    def array(file: _MappedFile, shape: Any, dtype: Any, offset: int, strides: Any) -> np.ndarray:
        return np.ndarray(shape, dtype, file.content, offset, strides)

    arrays = [array(*each) if isinstance(each, tuple) else each for each in views]
    return Sequences(arrays[0] if whole else arrays)


@dataclass(frozen=True, eq=False)
class Rows:
    """Stands in for a part's array [R, columns], and scales the rows that are asked for.

    Channels without axes of space are spread over the `grid`. A missing value takes that of the
    last complete step, and before the first of those, the training mean.
    """

    sequences: Sequences
    scaler: Scaler  # of each channel
    grid: tuple[int, ...]
    complete: np.ndarray  # [R] bool: the step has no missing value
    largest: float  # the largest absolute value, after scaling
    dtype = np.dtype(np.float32)

    @classmethod
    def checked(
        cls, name: str, sequences: Sequences, scaler: Scaler, grid: tuple[int, ...]
    ) -> "Rows":
        """It reads every value once, and refuses an infinite one."""
        complete, largest = [], 0.0
        for piece in sequences.read():
            values = piece.reshape(len(piece), sequences.channels, math.prod(sequences.grid))
            complete.append(~np.isnan(values).any((1, 2)))
            ends = [each.reduce(values, (0, 2)) for each in (np.fmin, np.fmax)]
            check_finite(name, np.array(ends))
            largest = np.fmax.reduce(np.abs(scaler.scale(np.array(ends))), None, initial=largest)
        return cls(sequences, scaler, grid, np.concatenate(complete), float(largest))

    def __len__(self) -> int:
        return len(self.complete)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.sequences.channels * math.prod(self.grid)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.sequences.lengths) - self.sequences.lengths

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The incomplete rows, and for each the last complete one before it, or -1."""
        gaps = np.flatnonzero(~self.complete)
        begins = np.diff(gaps, prepend=-2) > 1
        return gaps, np.maximum.accumulate(np.where(begins, gaps - 1, -1))

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        """[*rows.shape, columns] in float32."""
        flat = rows.ravel()
        values = self._scaled(flat)
        if (holed := np.flatnonzero(~self.complete[flat])).size:
            gaps, before = self._gaps
            earlier = before[gaps.searchsorted(flat[holed])]
            own = earlier >= self._starts[self._starts.searchsorted(flat[holed], "right") - 1]
            held = np.where(own[:, None], self._scaled(earlier.clip(min=0)), 0)
            values[holed] = np.where(np.isnan(values[holed]), held, values[holed])
        return values.reshape(*rows.shape, self.shape[1])

    def __getitem__(self, rows: Any) -> np.ndarray:
        by_number = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
        return self.take(rows) if by_number else np.asarray(self)[rows]

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        channels = self.sequences.channels
        values = np.empty((len(rows), channels, math.prod(self.grid)), np.float32)
        scaler = self.scaler.map(lambda each: each[:, None])
        for piece in pieces(len(rows) if channels else 0, self.shape[1]):
            series = self._starts.searchsorted(rows[piece], "right") - 1
            steps, order = rows[piece] - self._starts[series], series.argsort(kind="stable")
            for same in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
                read = self.sequences.arrays[series[same[0]]][steps[same]]
                values[piece][same] = scaler.scale(read.reshape(len(same), channels, -1))
        return values.reshape(len(rows), self.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if math.prod(self.shape) > MOST_LOADED:
            raise UserError(
                "Each of model.difference, condition and forcing.every=auto needs all of the data "
                f"in memory, but arrays of over {MOST_LOADED:,} values are read in pieces. Leave "
                "those keys out, or give less data."
            )
        return self.take(np.arange(len(self)))
