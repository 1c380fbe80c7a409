"""Simulated plants for the benchmarks. Each gives a record of `u` and `y` for a seed."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def _held(random: np.random.Generator, rows: int, shortest: int, longest: int) -> np.ndarray:
    """Random levels from -1 to 1, each held for a random count of steps."""
    counts = random.integers(shortest, longest + 1, rows // shortest + 1)
    return random.uniform(-1, 1, len(counts)).repeat(counts)[:rows]


def _drift(random: np.random.Generator, rows: int, pole: float) -> np.ndarray:
    """Noise of unit spread with that correlation from step to step."""
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], random.normal(size=rows))


def heater(seed: int, rows: int = 3000) -> pd.DataFrame:
    """Slow and saturating, with a drifting disturbance and a noisy sensor."""
    random = np.random.default_rng([1, seed])
    u = _held(random, rows, 10, 60)
    power = np.tanh(2.5 * u) + 0.15 * _drift(random, rows, 0.99)
    y = lfilter([0.2], [1, -0.8], lfilter([0.04], [1, -0.96], power))
    return pd.DataFrame({"u": u, "y": y + 0.05 * random.normal(size=rows)})


def spring(seed: int, rows: int = 3000) -> pd.DataFrame:
    """A stiffening spring that is shaken by an unmeasured force too. Its sensor is good."""
    random = np.random.default_rng([2, seed])
    u, shocks = 2 * _held(random, rows, 2, 12), 0.4 * random.normal(size=rows)
    y, speed = np.zeros(rows), 0.0
    for t in range(1, rows):
        speed += 0.25 * (u[t - 1] + shocks[t] - 0.5 * speed - y[t - 1] - 0.6 * y[t - 1] ** 3)
        y[t] = y[t - 1] + 0.25 * speed
    return pd.DataFrame({"u": u, "y": y + 0.003 * random.normal(size=rows)})


def two_tanks(seed: int, rows: int = 1500) -> pd.DataFrame:
    """A pump fills one tank, which drains into a second. Only that one's level is measured."""
    random = np.random.default_rng([3, seed])
    u, y, upper = 0.55 + 0.45 * _held(random, rows, 15, 50), np.full(rows, 0.5), 0.5
    for t in range(1, rows):
        y[t] = np.clip(y[t - 1] + 0.05 * np.sqrt(upper) - 0.055 * np.sqrt(y[t - 1]), 0, 0.75)
        upper = np.clip(upper + 0.06 * u[t - 1] - 0.045 * np.sqrt(upper), 0, 1)
    return pd.DataFrame({"u": u, "y": y + 0.01 * random.normal(size=rows)})


PLANTS: dict[str, Callable[..., pd.DataFrame]] = {
    each.__name__: each for each in (heater, spring, two_tanks)
}
