"""How often 90% intervals hold the truth, by the steps since the last measurement.

Each model is fitted on 2,000 rows, and then follows 30 futures of its series through two outages.
Usage: python benchmarks/interval_coverage.py [FIRST_SEED [SEEDS [MODEL ...]]]
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter

import tfbptt
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.data import Table
from tfbptt.predictor import Predictor

ROWS, HISTORY, FUTURES = 2000, 200, 30
# The steps since the last measurement, for each step of a future. 1 follows a measured step.
AGES = np.r_[np.ones(60, int), 1:31, np.ones(60, int), 1:601]
BANDS = {"1": (1, 1), "2-30": (2, 30), "31-150": (31, 150), "151-600": (151, 600)}


def lag(values: np.ndarray, pole: float) -> np.ndarray:
    return lfilter([1], [1, -pole], values)


def season(like: np.ndarray) -> np.ndarray:
    return 4 * np.sin(np.arange(len(like)) * np.pi / 6)


# The target, from an input u, a disturbance d and a sensor's noise n. A plant's model gets u.
KINDS: dict[str, Callable[..., np.ndarray]] = {
    "plant": lambda u, d, n: lag(np.tanh(u) + 0.2 * d, 0.8),
    "noisy plant": lambda u, d, n: lag(u, 0.9) + 0.5 * n,
    "slow plant": lambda u, d, n: lag(u + 0.3 * d, 0.98) + 0.1 * n,
    "integrating plant": lambda u, d, n: lag(u + 0.3 * d, 1),
    "walk": lambda u, d, n: lag(d, 1),
    "noisy walk": lambda u, d, n: lag(d, 1) + 2 * n,
    "drifting walk": lambda u, d, n: lag(d + 0.2, 1),
    "season": lambda u, d, n: season(d) + lag(d, 0.7),
    "trend and season": lambda u, d, n: 0.02 * np.arange(len(d)) + season(d) + lag(d, 0.5),
}


def simulated(kind: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to fit on; and their futures, each of which starts with the last of those rows."""
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    past, tables = random.normal(size=(3, ROWS)), []
    for future in range(FUTURES):
        u, d, n = np.hstack([past, random.normal(size=(3, len(AGES)))])
        tables.append(pd.DataFrame({"u": u, "y": KINDS[kind](u, d, n), "future": future}))
    futures = pd.concat((each[ROWS - HISTORY :] for each in tables), ignore_index=True)
    return tables[0][:ROWS], futures


def fitted(folder: Path, name: str, kind: str, table: pd.DataFrame, seed: int) -> Predictor:
    keys = {"inputs": "u" if "plant" in kind else None, "targets": "y"}
    if name in ("linear", "persistence"):
        BaselineFit(folder, name, Table(path=table, **keys), 5)()
        return tfbptt.load(folder)
    # A comparison would find by itself that these series are best read as changes.
    difference = int("walk" in kind or "trend" in kind)
    settings = {"steps": 200, "seed": seed, "difference": difference}
    return tfbptt.train(table, folder=folder, model=name, **settings, **keys).model


def coverage(model: Predictor, futures: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """For each band: the share inside, of the steps that have an interval; and their share."""
    measured = np.tile(np.r_[np.ones(HISTORY, bool), AGES[1:] == 1, False], FUTURES)
    gappy = futures.assign(y=futures.y.where(measured))
    found = model.simulate(gappy, HISTORY, horizon=1, level=90, group="future").sort_index()
    inside = futures.y[found.index].between(found.y_low, found.y_high)
    ages, given = np.tile(AGES, FUTURES), found.y_low.notna()
    bands = {name: (low <= ages) & (ages <= high) for name, (low, high) in BANDS.items()}
    return {name: (inside[band & given].mean(), given[band].mean()) for name, band in bands.items()}


def summary(shares: np.ndarray) -> str:
    """Of the seeds' pairs [seeds, 2] for one band."""
    inside, given = shares[shares[:, 1] > 0].T
    if not len(inside):
        return "withheld"
    mean = np.average(inside, weights=given)
    return f"{mean:.0%} ({inside.min():.0%}-{inside.max():.0%}) of {shares[:, 1].mean():.0%}"


def main(first: str = "100", seeds: str = "20", *names: str) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print("Inside (lowest and highest seed), of the share of steps that got an interval.")
    print(f"{'steps since a measurement':<30}", *(f"{band:<24}" for band in BANDS))
    for name in names or ("linear", "hybrid"):
        for kind in KINDS:
            found = []
            for seed in range(int(first), int(first) + int(seeds)):
                table, futures = simulated(kind, seed)
                with tempfile.TemporaryDirectory() as folder:
                    found.append(coverage(fitted(Path(folder), name, kind, table, seed), futures))
            cells = (summary(np.array([each[band] for each in found])) for band in BANDS)
            print(f"{f'{name}, {kind}':<30}", *(f"{each:<24}" for each in cells), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
