"""One arm's validation error over another's, with an interval over seeds and blocks of rows."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tfbptt.comparison.arms import Arm
from tfbptt.core.stats import CONFIDENCE
from tfbptt.scoring.scores import from_mean

# Keeps the ratio of two error rates finite, and near 1 where both are about zero.
_ERROR_RATE_FLOOR = 0.005


class Ratio(NamedTuple):
    mean: float
    low: float
    high: float


class Contrast(NamedTuple):
    ratio: Ratio
    # What the seeds, and what the rows, add to the variance of the ratio's logarithm.
    by_seeds: float
    by_rows: float


def _log_errors(arm: Arm, metric: str, blocks: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """[N], on N samples that are given as the blocks [N, blocks] and seeds [N, seeds] they keep."""
    totals, counts = arm.blocks
    scores = from_mean(metric, (blocks @ totals.T) / np.maximum(blocks @ counts.T, 1e-30))
    mean = (scores * seeds).sum(1) / seeds.sum(1)  # a baseline's one score stands for every seed
    return np.log(1 - mean + _ERROR_RATE_FLOOR if metric == "accuracy" else np.maximum(mean, 1e-30))


def _effective_blocks(*arms: Arm) -> float:
    """Kish's effective number: where a few blocks hold most of the error, the rest tell little."""
    totals = [arm.blocks[0].sum(0) for arm in arms]
    shares = np.mean(
        [each / each.sum() if each.any() else each + 1 / len(each) for each in totals], 0
    )
    return float(1 / np.square(shares).sum())


def contrast(arm: Arm, other: Arm, metric: str, comparisons: int = 1) -> Contrast:
    """With an interval that holds at the stated confidence for all `comparisons` together.

    A jackknife leaves out one block, or one seed, of both arms at once: that is the pairing.
    """
    sizes = arm.blocks[1].shape[1], max(len(arm.records), len(other.records))

    def log_ratio(blocks: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        first, second = (_log_errors(each, metric, blocks, seeds) for each in (arm, other))
        return np.asarray(first - second)

    def variance(side: int) -> float:
        if (count := sizes[side]) < 2:
            return 0.0
        kept = [1 - np.eye(n) if at == side else np.ones((count, n)) for at, n in enumerate(sizes)]
        return float((count - 1) * log_ratio(*kept).var())

    centre, parts = log_ratio(*(np.ones((1, n)) for n in sizes))[0], [variance(0), variance(1)]
    half = 0.0
    if total := sum(parts):
        # Welch and Satterthwaite's degrees of freedom for a sum of two estimated variances.
        counts = _effective_blocks(arm, other), sizes[1]
        pairs = zip(parts, counts, strict=True)
        freedom = 1 / sum((part / total) ** 2 / max(count - 1, 1) for part, count in pairs)
        half = stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / comparisons) * math.sqrt(total)
    ratio = Ratio(*np.exp(np.clip(centre + np.array([0, -half, half]), -700, 700)).tolist())
    return Contrast(ratio, by_seeds=parts[1], by_rows=parts[0])
