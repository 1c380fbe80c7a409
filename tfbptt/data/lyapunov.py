"""How fast a system forgets where it started, from the training rows alone.

Shapes: R rows, N pairs of neighbours, O outputs.
"""

import math

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Dataset, Part

_MOST_ROWS, _QUERIES, _FEWEST_ROWS = 20_000, 400, 200
_LEAST_EXPONENT = 1e-3
_MOST_LAG, _DELAYS = 50, 4
_FOLLOWED = 24  # lags, for which two neighbours are followed
_UNRELATED = 0.3  # of the distance between two random rows; from there on, growth slows down


def decorrelation_lag(y: np.ndarray) -> int:
    """The first lag at which the autocorrelation of y [..., T, O] is under a half."""
    y = y - y.mean(-2, keepdims=True)
    lags = range(1, min(_MOST_LAG, y.shape[-2] // 8) + 1)
    low = (n for n in lags if np.mean(y[..., n:, :] * y[..., :-n, :]) < np.mean(y**2) / 2)
    return next(low, max(len(lags), 1))


def doubling_steps(dataset: Dataset) -> float:
    """ln 2 / λ, for the largest Lyapunov exponent λ per step."""
    if known := dataset.protocol.lyapunov_steps:
        return math.log(2) * known
    if dataset.inputs or dataset.protocol.head != "gaussian":
        raise UserError(
            "forcing.every=auto measures how fast small differences grow, which needs a series of "
            "numbers without inputs. For this data give a number, such as forcing.every=8."
        )
    if (exponent := _estimated_exponent(dataset.train)) < _LEAST_EXPONENT:
        raise UserError(
            "forcing.every=auto finds no steady growth of small differences in the training rows: "
            "they are not chaotic, or too noisy to tell. Give a number, such as forcing.every=8."
        )
    return math.log(2) / exponent


def _estimated_exponent(part: Part) -> float:
    """After Rosenstein et al. (1993): the slope of the mean log distance of nearest neighbours."""
    y = part.y[-_MOST_ROWS:].astype(float)
    lag = decorrelation_lag(y)
    back, ahead = lag * (_DELAYS - 1), lag * _FOLLOWED
    gaps = np.cumsum(~part.known_across(1)[-_MOST_ROWS:])
    rows = np.arange(back, len(y) - ahead)
    rows = rows[gaps[rows - back] == gaps[rows + ahead]]
    if len(rows) < _FEWEST_ROWS + 2 * ahead:
        raise UserError(
            f"forcing.every=auto needs {_FEWEST_ROWS + 2 * ahead:,} training rows within unbroken "
            f"stretches of {back + ahead + 1} steps, and there are {len(rows):,}. Give a number, "
            "such as forcing.every=8."
        )

    def states(at: np.ndarray) -> np.ndarray:
        return np.hstack([y[at - lag * each] for each in range(_DELAYS)])

    queries, every = rows[:: math.ceil(len(rows) / _QUERIES)], states(rows)
    # Squared distances [N, R], less each query's own square, which changes no nearest neighbour.
    squares = (every**2).sum(1) - 2 * states(queries) @ every.T
    squares[np.abs(queries[:, None] - rows) <= ahead] = np.inf  # these are close only in time
    nearest = rows[squares.argmin(1)]
    # The pairs were picked for being close in their last `back` rows, so the curve starts after.
    steps = np.arange(back + 1, ahead + 1)
    apart = [np.linalg.norm(states(queries + n) - states(nearest + n), axis=1) for n in steps]
    curve = np.log(np.maximum(apart, 1e-6)).mean(1)
    growing = np.cumprod(curve < math.log(_UNRELATED * math.sqrt(2 * every.var(0).sum()))) > 0
    return float(np.polyfit(steps[growing], curve[growing], 1)[0]) if growing.sum() > 2 else 0.0
