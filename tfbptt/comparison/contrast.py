"""One arm's validation error over another's, with an interval over rows, seeds and settings.

The rows count as four long groups, as in the few-group t-test of Ibragimov and Müller (2010). Where
errors change slowly, even those are correlated, so an AR(1) model of the blocks widens the interval
(Andrews and Monahan, 1992). benchmarks/equal_arms.py measures how often the test errs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import stdtrit

from tfbptt.comparison.arms import Arm
from tfbptt.core.stats import CONFIDENCE
from tfbptt.scoring.scores import from_mean

# Keeps the ratio of two error rates finite, and near 1 where both are about zero.
_ERROR_RATE_FLOOR = 0.005
# All rows of a fold share the luck of its model, so there can be no more groups than folds.
_GROUPS = 4
# A sample of n blocks understates a slow error's correlation by up to this number over n. It was
# set by simulation.
_UNDERSTATED = 20
_MOST_CORRELATION = 0.97


class Ratio(NamedTuple):
    mean: float
    low: float
    high: float


class Variance(NamedTuple):
    """What one source of chance adds to the variance of the ratio's logarithm."""

    value: float
    freedom: float  # the estimate's degrees of freedom


class Contrast(NamedTuple):
    ratio: Ratio
    # What the seeds, and what the rows with the choice that rests on them, add to the
    # variance of the ratio's logarithm.
    by_seeds: float
    by_rows: float

    @property
    def single_seed(self) -> bool:
        """Whether a network has one run. Its luck is then unknown, and the ratio has no bounds."""
        return math.isinf(self.by_seeds)


class _Errors(NamedTuple):
    mean: float  # over the seeds
    by_seed: np.ndarray  # [seeds]: each seed's error over that mean
    by_block: np.ndarray  # [seeds, blocks]: each block's influence on the mean's logarithm
    totals: np.ndarray  # [blocks]


def _errors(arm: Arm, metric: str) -> _Errors:
    totals, counts = arm.blocks
    if metric == "accuracy":
        totals = (1 + _ERROR_RATE_FLOOR) * counts - totals
    totals = np.maximum(totals, 1e-30 * counts)
    total, count = totals.sum(1, keepdims=True), counts.sum(1, keepdims=True)
    scores = from_mean(metric, total / count)
    by_seed = scores / scores.mean()
    # A root halves every relative change.
    by_block = (0.5 if metric == "rmse" else 1) * by_seed * (totals / total - counts / count)
    return _Errors(scores.mean(), by_seed[:, 0], by_block, totals.mean(0))


def _seen_correlation(values: np.ndarray, group: np.ndarray) -> float:
    """Of neighbours within a group, by von Neumann's ratio. Both arrays are [blocks]."""
    deviations = values - (np.bincount(group, values) / np.bincount(group))[group]
    steps = np.diff(values)[np.diff(group) == 0]
    return float(1 - steps @ steps / (2 * deviations @ deviations)) if deviations.any() else 0


def _correlation(values: np.ndarray, group: np.ndarray) -> float:
    """A cautious estimate of how strongly each block is correlated with the next."""
    allowance = _UNDERSTATED / len(values)
    overall = _seen_correlation(values, np.zeros_like(group)) * (1 + allowance)
    # Folds that differ in their luck look like one slow error, but not from inside a fold.
    inside = _seen_correlation(values, group) + allowance
    return max(min(overall, inside, _MOST_CORRELATION), 0)


def _over_rows(influence: np.ndarray, totals: np.ndarray) -> Variance:
    """From each block's influence on the log ratio and both arms' error in it, in time order."""
    blocks, elsewhere = len(totals), 1 - totals / totals.sum()
    if not elsewhere.all():
        return Variance(math.inf, 1)  # one block holds the whole error
    # A block with much of the error pulls the ratio towards its own, which hides its scatter.
    influence = influence / elsewhere
    groups = min(_GROUPS, blocks)
    group = np.arange(blocks) * groups // blocks
    members = group == np.arange(groups)[:, None]
    centred = members - members.mean(1, keepdims=True)  # [groups, blocks]
    # The groups' scatter is scaled to the variance of the sum that this correlation implies.
    covariance = toeplitz(_correlation(influence, group) ** np.arange(blocks))
    scale = covariance.sum() / np.trace(centred @ covariance @ centred.T)
    return Variance(float(scale * np.square(centred @ influence).sum()), groups - 1)


def _over_seeds(first: np.ndarray, second: np.ndarray) -> Variance:
    """From each arm's errors over their mean: [seeds], or [1] for a baseline."""
    # Near 1, twice the root changes as the logarithm does, but a nearly perfect seed is no outlier.
    differences = 2 * (np.sqrt(first) - np.sqrt(second))
    if (seeds := len(differences)) == 1:
        return Variance(0, 1)
    return Variance(float(differences.var(ddof=1)) / seeds, seeds - 1)


def _interval(centre: float, parts: Sequence[Variance], comparisons: int) -> Ratio:
    """Student's interval around a log ratio, whose variance is the sum of independent parts."""
    values, freedoms = np.array(parts).T
    level, half = 1 - (1 - CONFIDENCE) / 2 / comparisons, math.sqrt(values.sum())
    if 0 < half < math.inf:
        # Welch and Satterthwaite's degrees of freedom. Each part weighs by the squared width that
        # it would give alone, since its variance alone gives too short an interval on two seeds.
        weights = values * stdtrit(freedoms, level) ** 2
        half *= stdtrit(1 / ((weights / weights.sum()) ** 2 / freedoms).sum(), level)
    # JSON has no infinity, so an interval without bounds ends near the limits of a float.
    return Ratio(*np.exp(np.clip(centre + np.array([0, -half, half]), -700, 700)).tolist())


def contrast(arm: Arm, other: Arm, metric: str, comparisons: int = 1) -> Contrast:
    """With an interval that holds at the stated confidence for all `comparisons` together.

    The arms are paired block by block and seed by seed. A baseline's one run stands for every seed.
    """
    first, second = _errors(arm, metric), _errors(other, metric)
    rows = _over_rows((first.by_block - second.by_block).mean(0), first.totals + second.totals)
    seeds = _over_seeds(first.by_seed, second.by_seed)
    if any(len(each.records) == 1 and each.kind == "network" for each in (arm, other)):
        seeds = Variance(math.inf, 1)
    centre, chosen = math.log(first.mean / second.mean), Variance(0, _GROUPS - 1)
    if arm.choice is not other.choice:
        centre += arm.choice.flattery - other.choice.flattery
        chosen = Variance(arm.choice.variance + other.choice.variance, _GROUPS - 1)
    ratio = _interval(centre, [rows, seeds, chosen], comparisons)
    return Contrast(ratio, by_seeds=seeds.value, by_rows=rows.value + chosen.value)
