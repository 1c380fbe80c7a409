"""Chooses among trials by their validation errors, and measures how much of that choice is luck.

The choice is repeated on resampled rows, and scored on the rows that were left out. This is the
bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018).
Shapes: N trials, G groups of neighbouring rows, R samples.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbptt.core.schemas import Validation
from tfbptt.scoring.scores import from_mean

_GROUPS, _SAMPLES = 8, 200
# In standard errors. A later trial wins only with this lead, so that a tie keeps the first.
_LEAD = 0.7

Scored = Sequence[Validation | None]  # one trial's scores on each fold


class Choice(NamedTuple):
    """The luck in a choice, on the scale of the error's logarithm."""

    flattery: float  # by how much the winner's validation error understates that on new data
    variance: float  # of the error, between the winners that other rows would have given


NO_CHOICE = Choice(0.0, 0.0)


def totals_and_counts(parts: Sequence[Any]) -> np.ndarray:
    """The totals and the counts of all their blocks: [2, blocks]."""
    return np.hstack([[each["blocks"]["total"], each["blocks"]["count"]] for each in parts])


def choose(metric: str, trials: Sequence[Scored], lead: float = _LEAD) -> tuple[int, Choice]:
    """The winner's place among the `trials`. One that diverged wins only if all did."""
    ended = [n for n, parts in enumerate(trials) if parts and all(e and e["blocks"] for e in parts)]
    if len(ended) < 2:
        return min(ended, default=0), NO_CHOICE
    blocks = np.array([totals_and_counts(trials[n]) for n in ended])
    groups = np.array_split(blocks, min(_GROUPS, blocks.shape[2]), 2)
    totals, counts = np.stack([each.sum(2) for each in groups], 2).swapaxes(0, 1)
    errors, size = counts - totals if metric == "accuracy" else totals, len(groups)
    errors = errors + 1e-12 * counts
    [winner] = _winners(errors, np.ones((1, size)), lead)
    drawn = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _SAMPLES)
    drawn = drawn[(drawn == 0).any(1)]
    if not len(drawn):
        return ended[winner], NO_CHOICE
    picked = errors[_winners(errors, drawn, lead)]

    def log_ratios(rows: np.ndarray) -> np.ndarray:
        """Of each sample's pick over the winner, on those rows [R, G]."""
        ratios = (picked * rows).sum(1) / (errors[winner] * rows).sum(1)
        return np.log(from_mean(metric, ratios))

    # The clipping keeps one pick that fails badly, and that was never really made, from swamping
    # the mean.
    unseen, seen = (log_ratios(rows).clip(-0.5, 0.5) for rows in (drawn == 0, drawn >= 0))
    return ended[winner], Choice(max(float(unseen.mean()), 0), float(seen.var()))


def _winners(errors: np.ndarray, weights: np.ndarray, lead: float) -> np.ndarray:
    """[R], from the trials' errors [N, G] and how often each group counts in a sample [R, G]."""
    best = np.zeros(len(weights), int)
    for number in range(1, len(errors)):
        gains = errors[best] - errors[number]
        gain = (weights * gains).sum(1)
        scatter = (weights * np.square(gains - (gain / weights.sum(1))[:, None])).sum(1)
        best[gain > lead * np.sqrt(scatter)] = number
    return best
