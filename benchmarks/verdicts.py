"""Usage: verdicts.py [records|equal|chen] [PLANT ...]. How far `compare` says the same again.

records: eight records of each simulated plant, and the finding on own outputs for each.
equal: two arms that are one method, so that every `helps` or `hurts` is a false one.
chen: the test scores on five records of Chen's system, beside those of Ribeiro and Aguirre (2018).
Every setting but the arms is the default.
"""

import statistics
import sys
import tempfile
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from plants import PLANTS

import tfbptt
from tfbptt.data.dynamics import chen

ENDS = ["output_recurrent", "output_recurrent+never"]


def compared(table: pd.DataFrame, arms: list[str], **keys: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return tfbptt.compare(
            table, inputs="u", targets="y", arms=arms, folder=folder, **keys
        ).record


def finding(record: dict[str, Any], name: str) -> dict[str, Any]:
    return next(each for each in record["findings"] if each["id"] == name)


def records(plants: list[str]) -> None:
    for name in plants:
        found = []
        for seed in range(8):
            record = compared(PLANTS[name](seed), ENDS)
            found.append(own := finding(record, "own_outputs"))
            ratio = "{:.3f} ({:.2f} to {:.2f})".format(
                *(v or np.nan for v in own["ratio"].values())
            )
            advice = record["recommendation"]["unroll"]
            print(f"{name} {seed}: {own['verdict']}, {ratio}, unroll {advice}", flush=True)
        ratios = [each["ratio"]["mean"] or np.inf for each in found]
        verdicts = dict(Counter(each["verdict"] for each in found))
        print(f"{name}: {verdicts}; largest ratio over smallest {max(ratios) / min(ratios):.2f}")


def equal(plants: list[str], count: int = 5) -> None:
    """The same arm, searched and trained from other seeds, goes through the same contrast."""
    from tfbptt.comparison import run
    from tfbptt.comparison.contrast import contrast
    from tfbptt.comparison.findings import MARGIN, verdict_of

    arms, judge, verdicts = [], run.findings, Counter[str]()

    def noting(found: list[Any], *rest: Any) -> Any:
        arms.append(found[0])
        return judge(found, *rest)

    run.findings = noting
    for name in plants:
        for seed in range(count):
            for first in (0, 100):
                compared(PLANTS[name](seed), [ENDS[seed % 2]], seed=first)
            verdicts[verdict_of(contrast(*arms[-2:], "rmse").ratio, MARGIN)] += 1
        print(f"up to {name}: {dict(verdicts)}", flush=True)


def chen_table(random: np.random.Generator, sensor: float, process: float) -> pd.DataFrame:
    u, noise = random.standard_normal(200).repeat(5), random.standard_normal(1000)
    return pd.DataFrame({"u": u, "y": chen(u, process * noise) + sensor * noise})


def chens(_plants: list[str]) -> None:
    for name, noise in {"sensor": (1, 0), "process": (0, 1)}.items():
        scores = []
        for seed in range(5):
            random = np.random.default_rng([4, seed])
            table, clean = chen_table(random, *noise), chen_table(random, 0, 0)
            record = compared(table, ENDS, test_path=clean, test_continues=False)
            scores.append([arm["free"]["mean"] ** 2 for arm in record["arms"][:2]])
            ladder = " ".join(f"{rung['free']['mean'] ** 2:.2f}" for rung in record["ladder"])
            print(f"{name} {seed}: test MSE on the ladder {ladder}", flush=True)
        forced, own = map(statistics.median, zip(*scores, strict=True))
        print(f"{name} noise, median test MSE: forced {forced:.3f}, own outputs {own:.3f}")


if __name__ == "__main__":
    PARTS = {"records": records, "equal": equal, "chen": chens}
    for part in sys.argv[1:2] or PARTS:
        PARTS[part](sys.argv[2:] or list(PLANTS))
