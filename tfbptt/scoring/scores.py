"""The forced and the free score of any forecaster on a held-out part.

Shapes: N scored steps, O outputs, R rows of the part.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Forecaster
from tfbptt.core.machine import true_float32
from tfbptt.data.dataset import Dataset, Part
from tfbptt.network.heads import FEEDBACK_RULES, HEADS
from tfbptt.scoring.passes import TEST_ORIGINS, longest_run, passes

# An output this many training standard deviations out, or a logit this large, has run away.
RUNAWAY = 1e6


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
    free_by_target: np.ndarray  # [targets], if they are numbers; a field's targets are its channels
    diverged: bool
    loss: float  # the head's mean over the steps of the forced pass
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
    def validation_score(self) -> float | None:
        """What validation chooses by: the free score, or under NLL the forced one."""
        return self.forced if self.metric == "nll" and not self.diverged else self.free

    @property
    def error(self) -> float:
        """The score that validation chooses by, turned so that 0 is perfect in any metric."""
        return error_of(self.metric, self.validation_score)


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
        guess, truth = FEEDBACK_RULES[self.head.mode_rule](o), self.head.encode(y, o.dtype)
        if self.metric == "accuracy":
            return (guess == truth).all(-1).double().numpy()
        either = guess.maximum(truth).sum(-1)
        return torch.where(either > 0, (guess * truth).sum(-1) / either, 1).numpy()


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
    longest = longest_run(part, horizon)
    forced, free = (Tally(np.zeros((2, len(part.y))), np.zeros((2, n))) for n in (1, longest))
    measure = _Measure(dataset, part, targets_alike)
    chunks = passes(model, part, dataset.outputs, horizon, most_origins, dataset.few_origins)
    # The limit grows with the data's largest value, since repeating an outlier is no runaway.
    limit = RUNAWAY * part.largest
    diverged, loss, by_target = False, 0.0, np.zeros(dataset.outputs)
    for is_free, o, rows, ahead in chunks:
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
