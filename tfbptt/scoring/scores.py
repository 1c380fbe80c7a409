"""The forced and the free score of any forecaster on a held-out part.

Shapes: B series, T steps, O outputs, R rows of the part.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Forecaster, map_carries, rows_at_once, tensor_of
from tfbptt.core.machine import true_float32
from tfbptt.data.dataset import Dataset, Part
from tfbptt.data.windows import like_lengths
from tfbptt.network.heads import HEADS, RULES
from tfbptt.scoring.bridging import bridged

# An output this many training standard deviations out, or a logit this large, has run away.
RUNAWAY = 1e6
# At most this many origins of free runs in a series, spread over it.
TEST_ORIGINS = 4096
VALIDATION_ORIGINS = 128
_FREE_STEPS_PER_ORIGIN = 512  # with many series or a long horizon, there are fewer origins
_FIELD_VALUES_PER_ORIGIN = 2**14  # the same for a large field
_UNFOLDED_CALLS = 1024  # free steps of a model that is not foldable; on the test part, TEST_ORIGINS
_FOLDED_RUNS = 1024  # free runs in one batch
_CHUNK_ROWS = 2**14  # steps times series in one call, which bounds memory
_CHUNK_VALUES = 2**21  # the same times the outputs, for a large alphabet
_CHUNK_POINTS = 2**18  # or times a field's points, at each of which a network holds some 100 values
_UNFOLDED_ROWS = 2**10  # for a model that is not foldable, as attention grows with their square
_CLOSE_IN_A_CALL = 256  # origins are close if one call could take the steps between this many
_GOLDEN = (math.sqrt(5) - 1) / 2

# Scored outputs: whether they ran free, o [N, O], their rows of the part [N] and steps ahead [N].
_Chunk = tuple[bool, Tensor, np.ndarray, np.ndarray]


def from_mean(metric: str, mean: np.ndarray) -> np.ndarray:
    """The metric from the mean of its steps' values."""
    return np.sqrt(mean) if metric == "rmse" else mean


def badness(metric: str, score: float | None) -> float:
    """Lower is better; no score is worst."""
    if score is None:
        return math.inf
    return -score if metric == "accuracy" else score


def error_of(metric: str, score: float | None) -> float:
    """As `badness`, but 0 is perfect: an accuracy becomes the error rate."""
    return badness(metric, score) + (metric == "accuracy")


@dataclass
class Tally:
    """Steps' values and counts, summed by the row that they predict and by the steps ahead."""

    by_row: np.ndarray  # [2, R]
    by_ahead: np.ndarray  # [2, steps of a free run]

    def add(self, values: np.ndarray, rows: np.ndarray, ahead: np.ndarray) -> None:
        for table, index in ((self.by_row, rows), (self.by_ahead, ahead)):
            np.add.at(table[0], index, values)
            np.add.at(table[1], index, 1.0)  # with a whole number, numpy takes a far slower path

    def score(self, metric: str) -> float | None:
        total, count = self.by_row.sum(1)
        return float(from_mean(metric, total / count)) if count else None


@dataclass(frozen=True)
class Scores:
    metric: str
    forced_steps: Tally
    free_steps: Tally
    free_by_target: np.ndarray  # [targets], of numbers alone; a field's targets are its channels
    diverged: bool
    loss: float  # the head's, for each step of the forced pass
    horizon: int | None

    @property
    def forced(self) -> float | None:
        return self.forced_steps.score(self.metric)

    @property
    def free_run(self) -> float | None:
        """The free run's measure. Under NLL it is the share of symbols or notes that match."""
        return None if self.diverged else self.free_steps.score(self.metric)

    @property
    def free(self) -> float | None:
        """A free run has no likelihood, so under NLL there is none."""
        return None if self.metric == "nll" else self.free_run

    @property
    def deciding(self) -> float | None:
        """What validation chooses by: the free score, or under NLL the forced one."""
        return self.forced if self.metric == "nll" and not self.diverged else self.free

    @property
    def error(self) -> float:
        """The deciding score such that lower is better whatever the metric."""
        return error_of(self.metric, self.deciding)


class _Measure:
    """The value of each step: its error, whether it is right, or its NLL."""

    def __init__(self, dataset: Dataset, part: Part, targets_alike: bool) -> None:
        self.dataset, self.part, self.metric = dataset, part, dataset.protocol.metric
        self.head = HEADS[dataset.protocol.head](dataset.outputs)
        self.power = 1 if self.metric in ("mae", "mase") else 2
        weights = dataset.error_scale**self.power
        self.weights = np.full_like(weights, weights.mean()) if targets_alike else weights

    def errors(self, o: Tensor, y: Tensor, rows: np.ndarray) -> np.ndarray:
        """[N, O]: squared or absolute, and in standard deviations or, for MASE, in naive errors."""
        dataset, part = self.dataset, self.part
        guess, truth = o.double().numpy(), y.numpy()
        if part.naive_errors is None and dataset.y_scaler.knee is None:
            return np.asarray(np.abs(guess - truth) ** self.power)
        series = part.series[rows]
        error = dataset.in_units(part, guess, series) - dataset.in_units(part, truth, series)
        unit = dataset.spread if part.naive_errors is None else part.naive_errors[series]
        return np.asarray(np.abs(error / unit) ** self.power)

    @np.errstate(over="ignore", invalid="ignore")  # `score` reports a runaway as diverged
    def __call__(self, o: Tensor, y: Tensor, rows: np.ndarray, free: bool) -> np.ndarray:
        """The outputs o [N, O] and the truth y of those rows of the part give [N]."""
        o = o.double()
        if self.dataset.protocol.head == "gaussian":
            return np.asarray((self.errors(o, y, rows) * self.weights).mean(-1))
        if self.metric == "nll" and not free:
            return self.head.loss(o, y).numpy()
        guess, truth = RULES[self.head.mode_rule](o), self.head.encode(y, o.dtype)
        if self.metric == "accuracy":
            return (guess == truth).all(-1).double().numpy()
        either = guess.maximum(truth).sum(-1)
        return torch.where(either > 0, (guess * truth).sum(-1) / either, 1).numpy()


def _reach(part: Part, horizon: int | None) -> int:
    """The steps of the longest free run."""
    longest = int(part.lengths.max()) - part.warmup
    return min(horizon or longest, longest)


def _foldable(model: Forecaster) -> bool:
    """Whether its carries from several steps can be joined into one batch."""
    return getattr(model, "foldable", True)


def _origins(part: Part, horizon: int | None, most: int, few: bool) -> np.ndarray:
    """The steps at which free runs begin: every one that leaves a whole horizon, up to `most`.

    There are `few` where each origin needs calls of its own.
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
    # The golden ratio spreads them evenly with no period, which could fall in with a season.
    return part.warmup + steps[steps * _GOLDEN % 1 < share]


def has_few_origins(model: Forecaster, dataset: Dataset, horizon: int | None) -> bool:
    """Whether its validation or test score lacks origins that a foldable model's would have."""
    parts = (dataset.validation, VALIDATION_ORIGINS), (dataset.test, TEST_ORIGINS)
    return (dataset.few_origins or not _foldable(model)) and any(
        len(_origins(part, horizon, most, True)) < len(_origins(part, horizon, most, False))
        for part, most in parts
    )


@torch.no_grad()
@true_float32()
def score(
    model: Forecaster,
    dataset: Dataset,
    part: Part,
    horizon: int | None,
    most_origins: int = TEST_ORIGINS,
    targets_alike: bool = False,
) -> Scores:
    """Forced: one step ahead with everything before as context. Free: `horizon` steps from each
    origin, or with None one run from the warm-up's end to the series' end.

    With `targets_alike`, each target's error counts against its own spread, whatever its unit.
    """
    reach = _reach(part, horizon)
    forced, free = (Tally(np.zeros((2, len(part.y))), np.zeros((2, n))) for n in (1, reach))
    measure = _Measure(dataset, part, targets_alike)
    origins = _origins(part, horizon, most_origins, dataset.few_origins or not _foldable(model))
    # The limit grows with the data's largest value, since repeating an outlier is no runaway.
    limit = RUNAWAY * part.largest
    diverged, loss, by_target = False, 0.0, np.zeros(dataset.outputs)
    for is_free, o, rows, ahead in _passes(model, part, origins, reach, dataset.outputs):
        diverged |= not bool((o.double().abs() < limit).all())
        y = torch.from_numpy(part.truth[rows])
        (free if is_free else forced).add(measure(o, y, rows, is_free), rows, ahead)
        if not is_free:
            loss += float(measure.head.loss(o, y).sum())
        elif dataset.protocol.head == "gaussian" and not diverged:
            by_target += measure.errors(o, y, rows).sum(0)
    loss /= max(forced.by_row[1].sum(), 1)
    if dataset.inputs:
        # Each row counts as often as free runs predict it, so without feedback both scores agree.
        forced.by_row *= free.by_row[1]
    by_target *= dataset.error_scale**measure.power / max(free.by_row[1].sum(), 1)
    by_target = from_mean(measure.metric, by_target.reshape(-1, math.prod(part.grid)).mean(1))
    if measure.metric == "mase":  # the mean over series, however long each is
        for tally in (forced, free):
            tally.by_row /= np.bincount(part.series, tally.by_row[1]).clip(min=1)[part.series]
    return Scores(measure.metric, forced, free, by_target, diverged, loss, horizon)


@torch.no_grad()
@true_float32()
def errors_ahead(model: Forecaster, part: Part, horizon: int | None, most: int) -> list[np.ndarray]:
    """Scaled errors [N, O] from `most` origins, their steps ahead [N] from 0, and series [N]."""
    origins, found = _origins(part, horizon, most, not _foldable(model)), []
    passes = _passes(model, part, origins, _reach(part, horizon), part.y.shape[1])
    for is_free, o, rows, ahead in passes:
        kept = ahead >= is_free  # the forced pass gives the first step
        found.append(((o.numpy() - part.y[rows])[kept], ahead[kept], part.series[rows[kept]]))
    return list(map(np.concatenate, zip(*found, strict=True)))


def rows_in_a_call(part: Part, outputs: int, carry: Any) -> int:
    """How many steps, over all series, one call of a forecaster may take."""
    by_size = _CHUNK_VALUES // outputs, _CHUNK_POINTS // math.prod(part.grid)
    return max(min(_CHUNK_ROWS, *by_size, rows_at_once(carry)), 1)


def _passes(
    model: Forecaster, part: Part, origins: np.ndarray, reach: int, outputs: int
) -> Iterator[_Chunk]:
    """The forced pass over each series, and a free run of `reach` steps from each origin."""
    at_once = rows_in_a_call(part, outputs, model.start(1))
    if not _foldable(model):
        at_once = min(at_once, _UNFOLDED_ROWS)
    for series in like_lengths(part, at_once):
        yield from _Passes(model, part, series, origins, reach, at_once).chunks()


class _Passes:
    """The passes over one batch of series. The forced pass keeps its carry at the origins. Free
    runs from many origins then go as one batch, or one by one if the model is not foldable."""

    def __init__(
        self,
        model: Forecaster,
        part: Part,
        series: np.ndarray,
        origins: np.ndarray,
        reach: int,
        at_once: int,
    ) -> None:
        self.model, self.part, self.reach, self.at_once = model, part, reach, at_once
        self.starts, self.lengths = part.starts[series], part.lengths[series]
        self.members = np.arange(len(series))
        self.last_origin = np.maximum(self.lengths - reach, part.warmup)
        self.origins = origins[origins <= self.last_origin.max()]
        self.is_origin = np.bincount(self.origins) > 0  # by step
        self.rest = model.start(len(series))
        self.device = tensor_of(self.rest).device

    def chunks(self) -> Iterator[_Chunk]:
        size, steps, carry = len(self.members), int(self.lengths.max()), self.rest
        most_runs = min(self.at_once, _FOLDED_RUNS) if _foldable(self.model) else 1
        together = math.ceil(most_runs / size)  # origins in one batch
        stride = self._stride(together)
        groups = {
            int(self.origins[first]): self.origins[first : first + stride]
            for first in range(0, len(self.origins), stride)
        }
        waiting: list[tuple[np.ndarray, Any]] = []
        for start in range(0, steps, length := max(self.at_once // size, 1)):
            stop, outputs = min(start + length, steps), []
            rows, scored = self._rows(self.members, np.arange(start, stop))
            x, y = self._read(rows)
            for step, end in pairwise([start, *(e for e in groups if start < e < stop), stop]):
                if step in groups:
                    # Copies, since a view would hold its whole chunk, and a model may change its
                    # state in place.
                    waiting.append((groups[step], map_carries(Tensor.clone, carry)))
                piece = slice(step - start, end - start)
                o, carry = bridged(self.model, x[:, piece], y[:, piece], carry)
                outputs.append(o)
                if waiting and (len(waiting) * stride >= together or end == steps):
                    yield from self._free_runs(*self._batch_of(waiting))
                    waiting = []
            member, column = np.nonzero(scored)
            o = torch.cat(outputs, 1).cpu()
            yield False, o[member, column], rows[member, column], 0 * column

    def _stride(self, together: int) -> int:
        """How many origins share one stop of the forced pass.

        Between close origins, a call costs more than its few steps. So the pass stops at the first
        origin of each group alone, and all groups then go on to their others as one batch. That
        takes about origins / stride + 2 * stride calls.
        """
        gap = np.diff(self.origins).max(initial=0) * len(self.members)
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
        member = np.tile(self.members, len(groups))
        first, last = (np.repeat([each[n] for each in groups], len(self.members)) for n in (0, -1))
        if not _foldable(self.model):
            return member, first, carries[0]
        carry, last = _joined(carries), np.minimum(last, self.last_origin[member])
        offsets = np.unique(np.concatenate([each - each[0] for each in groups]))
        found = []
        for before, offset in pairwise([0, *offsets]):
            if offset:
                rows, _ = self._rows(member, first[:, None] + np.arange(before, offset))
                _, carry = self.model.forced(*self._read(rows), carry)
            origin = first + offset
            (here,) = np.nonzero(self.is_origin[origin.clip(max=last)] & (origin <= last))
            found.append((member[here], origin[here], map_carries(itemgetter(here), carry)))
        members, origins, carries = zip(*found, strict=True)
        member, origin = np.concatenate(members), np.concatenate(origins)
        order = origin.argsort(kind="stable")
        return member[order], origin[order], map_carries(itemgetter(order), _joined(carries))

    def _free_runs(self, member: np.ndarray, origin: np.ndarray, carry: Any) -> Iterator[_Chunk]:
        steps = min(self.reach, int(self.lengths.max() - origin.min()))
        fits = origin <= self.last_origin[member]
        for start in range(0, steps, length := max(self.at_once // len(member), 1)):
            ahead = np.arange(start, min(start + length, steps))
            rows, scored = self._rows(member, origin[:, None] + ahead)
            x = torch.from_numpy(self.part.x.take(rows, 0)).to(self.device)
            o, carry = self.model.free(x, carry)
            run, column = np.nonzero(scored & fits[:, None])
            yield True, o.cpu()[run, column], rows[run, column], ahead[column]

    def _rows(self, member: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows [N, T] of series [N] at those steps, and which of them are scored."""
        length = self.lengths[member, None]
        rows = self.starts[member, None] + np.minimum(step, length - 1)
        return rows, self.part.known[rows] & (step < length) & (step >= self.part.warmup)

    def _read(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        x, y = map(torch.from_numpy, (self.part.x.take(rows, 0), self.part.y_at(rows)))
        return x.to(self.device), y.to(self.device)


def _joined(carries: Sequence[Any]) -> Any:
    return map_carries(lambda *each: torch.cat(each), *carries)
