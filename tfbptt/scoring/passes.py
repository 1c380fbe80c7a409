"""Runs a forecaster over a part, forced and free, in calls whose size bounds the memory.

An *origin* is a step at which a free run begins. Shapes: N runs or outputs, T steps, O outputs.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import (
    Forecaster,
    is_foldable,
    join_carries,
    map_carries,
    rows_at_once,
    tensor_of,
)
from tfbptt.data.dataset import Dataset, Part
from tfbptt.data.windows import like_lengths
from tfbptt.scoring.bridging import bridged

TEST_ORIGINS, VALIDATION_ORIGINS = 4096, 128  # the most in one series
_FREE_STEPS_PER_ORIGIN = 512  # with many series or a long horizon, there are fewer origins
_FIELD_VALUES_PER_ORIGIN = 2**14  # the same for a large field
_UNFOLDED_CALLS = 1024  # free steps of a model that is not foldable; on the test part, TEST_ORIGINS
_FOLDED_RUNS = 1024  # free runs in one batch
_CHUNK_ROWS = 2**14  # steps times series in one call
_CHUNK_VALUES = 2**21  # the same times the outputs, for a large alphabet
_CHUNK_POINTS = 2**18  # or times a field's points, at each of which a network holds some 100 values
_UNFOLDED_ROWS = 2**10  # for a model that is not foldable, as attention grows with their square
_CLOSE_IN_A_CALL = 256  # origins are close if one call could take the steps between this many
_GOLDEN = (math.sqrt(5) - 1) / 2


class Chunk(NamedTuple):
    """The outputs of one call, at the steps that are scored."""

    is_free: bool
    o: Tensor  # [N, O]
    rows: np.ndarray  # [N]: the rows of the part that they predict
    ahead: np.ndarray  # [N]: the steps since the free run's origin; 0 in the forced pass


def passes(
    model: Forecaster, part: Part, outputs: int, horizon: int | None, most: int, few: bool = False
) -> Iterator[Chunk]:
    """The forced pass over each series, and a free run from each of up to `most` origins in it.

    With `few`, a foldable model gets only the origins that any other would.
    """
    origins = _origins(part, horizon, most, few or not is_foldable(model))
    at_once = rows_in_a_call(part, outputs, model.start(1))
    if not is_foldable(model):
        at_once = min(at_once, _UNFOLDED_ROWS)
    for series in like_lengths(part, at_once):
        yield from _Passes(model, part, series, origins, longest_run(part, horizon), at_once)


def longest_run(part: Part, horizon: int | None) -> int:
    """The steps of the longest free run."""
    longest = int(part.lengths.max()) - part.warmup
    return min(horizon or longest, longest)


def rows_in_a_call(part: Part, outputs: int, carry: Any) -> int:
    """How many steps, over all series, one call of a forecaster may take."""
    by_size = _CHUNK_VALUES // outputs, _CHUNK_POINTS // math.prod(part.grid)
    return max(min(_CHUNK_ROWS, *by_size, rows_at_once(carry)), 1)


def has_few_origins(model: Forecaster, dataset: Dataset, horizon: int | None) -> bool:
    """Whether its validation or test score lacks origins that a foldable model's would have."""
    parts = (dataset.validation, VALIDATION_ORIGINS), (dataset.test, TEST_ORIGINS)
    return (dataset.few_origins or not is_foldable(model)) and any(
        len(_origins(part, horizon, most, True)) < len(_origins(part, horizon, most, False))
        for part, most in parts
    )


def _origins(part: Part, horizon: int | None, most: int, few: bool) -> np.ndarray:
    """Every step that leaves room for a whole horizon, or an even spread of up to `most`.

    `few` is for models whose free runs cannot share a batch, so that each costs calls of its own.
    """
    if horizon is None:
        return np.array([part.warmup])
    counts = np.maximum(part.lengths - part.warmup - horizon + 1, 1)
    free_steps: float = most * _FREE_STEPS_PER_ORIGIN
    if part.grid:
        free_steps = min(free_steps, most * _FIELD_VALUES_PER_ORIGIN / part.y.shape[1])
    allowed = min(most, max(most, _UNFOLDED_CALLS) / horizon) if few else most
    share = min(allowed / counts.max(), free_steps / counts.sum() / horizon)
    steps = np.arange(counts.max())
    # The golden ratio spreads them evenly but with no period, since a period could match a season.
    return part.warmup + steps[steps * _GOLDEN % 1 < share]


class _Passes:
    """The passes over one batch of series. The forced pass keeps its carry at the origins. Free
    runs from many origins then go as one batch, or one by one if the model is not foldable."""

    def __init__(
        self,
        model: Forecaster,
        part: Part,
        series: np.ndarray,
        origins: np.ndarray,
        run_steps: int,
        at_once: int,
    ) -> None:
        self.model, self.part, self.series = model, part, series
        self.run_steps, self.at_once = run_steps, at_once
        self.longest = int(part.lengths[series].max())
        self.origins = origins[origins <= self._last_origin(series).max()]
        self.is_origin = np.bincount(self.origins) > 0  # by step
        self.first_carry = model.start(len(series))
        self.device = tensor_of(self.first_carry).device

    def __iter__(self) -> Iterator[Chunk]:
        size, carry = len(self.series), self.first_carry
        most_runs = min(self.at_once, _FOLDED_RUNS) if is_foldable(self.model) else 1
        together = math.ceil(most_runs / size)  # origins in one batch
        stride = self._stride(together)
        groups = {
            int(self.origins[first]): self.origins[first : first + stride]
            for first in range(0, len(self.origins), stride)
        }
        waiting: list[tuple[np.ndarray, Any]] = []
        for start in range(0, self.longest, length := max(self.at_once // size, 1)):
            stop, outputs = min(start + length, self.longest), []
            rows, scored = self._rows(self.series, np.arange(start, stop))
            x, y = self._read(rows)
            for step, end in pairwise([start, *(e for e in groups if start < e < stop), stop]):
                if step in groups:
                    # A copy, since a view would hold its whole chunk, and a model may change its
                    # state in place.
                    waiting.append((groups[step], map_carries(Tensor.clone, carry)))
                piece = slice(step - start, end - start)
                o, carry = bridged(self.model, x[:, piece], y[:, piece], carry)
                outputs.append(o)
                if waiting and (len(waiting) * stride >= together or end == self.longest):
                    yield from self._free_runs(*self._batch_of(waiting))
                    waiting = []
            at = np.nonzero(scored)
            yield Chunk(False, torch.cat(outputs, 1).cpu()[at], rows[at], np.zeros_like(at[1]))

    def _stride(self, together: int) -> int:
        """How many origins share one stop of the forced pass.

        Between close origins, a call costs more than its few steps. So the pass stops at the first
        origin of each group alone, and all groups then go on to their others as one batch. That
        takes about origins / stride + 2 * stride calls.
        """
        gap = np.diff(self.origins).max(initial=0) * len(self.series)
        if self.part.has_blanks or gap * _CLOSE_IN_A_CALL > self.at_once:
            return 1
        return max(math.isqrt(min(len(self.origins), together) // 2), 1)

    def _batch_of(
        self, waiting: list[tuple[np.ndarray, Any]]
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """Each free run's series [N] and origin [N], and their carry.

        `waiting` holds groups of origins, each with the carry at its first.
        """
        groups, carries = zip(*waiting, strict=True)
        series = np.tile(self.series, len(groups))
        first, last = (np.repeat([each[n] for each in groups], len(self.series)) for n in (0, -1))
        if not is_foldable(self.model):
            return series, first, carries[0]
        carry, last = join_carries(carries), np.minimum(last, self._last_origin(series))
        offsets = np.unique(np.concatenate([each - each[0] for each in groups]))
        found = []
        for before, offset in pairwise([0, *offsets]):
            if offset:
                rows, _ = self._rows(series, first[:, None] + np.arange(before, offset))
                _, carry = self.model.forced(*self._read(rows), carry)
            origin = first + offset
            (here,) = np.nonzero(self.is_origin[origin.clip(max=last)] & (origin <= last))
            found.append((series[here], origin[here], map_carries(itemgetter(here), carry)))
        all_series, origins, carries = zip(*found, strict=True)
        series, origin = np.concatenate(all_series), np.concatenate(origins)
        order = origin.argsort(kind="stable")
        return series[order], origin[order], map_carries(itemgetter(order), join_carries(carries))

    def _free_runs(self, series: np.ndarray, origin: np.ndarray, carry: Any) -> Iterator[Chunk]:
        steps = min(self.run_steps, self.longest - int(origin.min()))
        has_room = origin <= self._last_origin(series)
        for start in range(0, steps, length := max(self.at_once // len(series), 1)):
            ahead = np.arange(start, min(start + length, steps))
            rows, scored = self._rows(series, origin[:, None] + ahead)
            x = torch.from_numpy(self.part.x.take(rows, 0)).to(self.device)
            o, carry = self.model.free(x, carry)
            at = np.nonzero(scored & has_room[:, None])
            yield Chunk(True, o.cpu()[at], rows[at], ahead[at[1]])

    def _last_origin(self, series: np.ndarray) -> np.ndarray:
        """[N]: the last step that leaves room for a whole run, or in a short series the first."""
        return np.maximum(self.part.lengths[series] - self.run_steps, self.part.warmup)

    def _rows(self, series: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows [N, T] of series [N] at those steps, and which of them are scored."""
        rows, known = self.part.rows_at(series[:, None], steps)
        return rows, known & (steps >= self.part.warmup)

    def _read(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        x, y = map(torch.from_numpy, (self.part.x.take(rows, 0), self.part.y_at(rows)))
        return x.to(self.device), y.to(self.device)
