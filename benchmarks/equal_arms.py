"""How often `compare` calls two arms different, on simulated errors whose true ratio is known.

At a ratio of 1 the arms are equally good, so the share is the size, which should be 5%. At the
other ratios it is the power. Usage: python benchmarks/equal_arms.py [DRAWS [COMPARISONS]]
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from tfbptt.comparison.arms import Arm
from tfbptt.comparison.contrast import contrast
from tfbptt.comparison.findings import MARGIN, verdict_of
from tfbptt.scoring.accuracy import validation_record
from tfbptt.scoring.scores import Scores, Tally

RATIOS = 1, 0.95, 0.9, 0.7, 0.25


@dataclass(frozen=True)
class Case:
    """Two equally good arms. Each kind of luck is the standard deviation of a log RMSE."""

    rows: int
    correlation: float = 0  # of an error with the one before it
    shared: float = 0  # the share of an error's variance that both arms have in common
    by_seed: float = 0.1  # the share of the rest that is each seed's own
    noise: float = 0  # the standard deviation of white noise that both arms have on top
    horizon: int | None = None  # the error of a forecast sums those of the steps since its origin
    tails: float = 0  # the degrees of freedom of Student's errors, or 0 for normal ones
    events: float = 0  # the expected number of rows that hold nine tenths of an arm's error
    series: int = 1
    folds: int = 1
    seeds: int = 3
    baseline: bool = False  # whether the second arm is one run, without a seed's luck
    seed_luck: float = 0
    series_luck: float = 0
    fold_luck: float = 0  # common to an arm's seeds
    fit_luck: float = 0  # of one seed on one fold

    def errors(self, random: np.random.Generator, *shape: int) -> np.ndarray:
        """Stationary, and of variance 1: [*shape, rows]."""
        steps = random.normal(size=(*shape, self.series, self.rows // self.series))
        steps[..., 1:] *= np.sqrt(1 - self.correlation**2)
        return lfilter([1], [1, -self.correlation], steps).reshape(*shape, self.rows)

    def squared_errors(self, random: np.random.Generator) -> np.ndarray:
        """[2 arms, seeds, rows]."""
        rows, seeds, rest = self.rows, self.seeds, 1 - self.shared
        shares = {
            (): self.shared,
            (2, 1): rest * (1 - self.by_seed),
            (2, seeds): rest * self.by_seed,
        }
        errors = sum(np.sqrt(share) * self.errors(random, *at) for at, share in shares.items())
        errors += self.noise * random.normal(size=rows)
        aheads = range(1, (self.horizon or 1) + 1)
        squares = sum(lfilter(np.ones(ahead), 1, errors) ** 2 for ahead in aheads)
        if self.tails:
            squares /= random.chisquare(self.tails, (2, 1, rows))
        if self.events:
            chance = self.events / rows
            squares *= 1 + 9 / chance * (random.random((2, 1, rows)) < chance)
        for luck, shape in (
            (self.seed_luck, (2, seeds, 1)),
            (self.series_luck, (2, 1, self.series)),
            (self.fold_luck, (2, 1, self.folds)),
            (self.fit_luck, (2, seeds, self.folds)),
        ):
            factors = random.lognormal(-(luck**2) / 2, luck, shape)
            if self.baseline and shape[1] > 1:
                factors[1] = 1
            squares *= factors.repeat(rows // shape[2], 2) ** 2
        return squares


@dataclass(frozen=True)
class Latch(Case):
    """A latch shows at one step in twenty, where the second arm errs by about 1.

    The first arm's whole error comes from the few of those steps, its `events`, that it gets wrong.
    """

    def squared_errors(self, random: np.random.Generator) -> np.ndarray:
        shown = random.random(self.rows) < 0.05
        wrong = random.random(self.rows) < self.events / (0.05 * self.rows)
        misses = np.array([wrong * 0.05 * self.rows / self.events, np.ones(self.rows)])
        scatter = (1 + 0.3 * self.errors(random, 2, self.seeds)) ** 2
        return shown * misses[:, None] * scatter + (0.02 * random.normal(size=self.rows)) ** 2


SLOW = {0.94: 299, 0.98: 400, 0.997: 204}  # as on examples/plant.csv, a slower plant, the tanks
FOLDED = Case(1700, shared=0.9, folds=4, fold_luck=0.03, fit_luck=0.03)
CASES = {
    "independent errors": Case(600),
    "independent, 90% shared": Case(600, shared=0.9),
    "independent, 60 rows": Case(60),
    "horizon 24, 480 rows": Case(480, horizon=24),
    **{f"correlation {each}, {rows} rows": Case(rows, each) for each, rows in SLOW.items()},
    **{f"{each}, 90% shared": Case(rows, each, 0.9) for each, rows in SLOW.items()},
    "0.997, seeds alike": Case(204, 0.997, by_seed=0),
    "0.997, seeds unrelated": Case(204, 0.997, by_seed=1),
    "0.98 under white noise": Case(400, 0.98, noise=2),
    "heavy tails": Case(600, tails=3),
    "10 rare events": Case(600, events=10),
    "3 rare events": Case(600, events=3),
    "100 short series": Case(1200, 0.9, series=100, series_luck=0.3),
    "4 long series": Case(1200, 0.9, series=4, series_luck=0.2),
    "2 long series": Case(1200, 0.98, series=2),
    "seeds scatter by 10%": Case(600, shared=0.9, seed_luck=0.1),
    "seeds scatter by 70%": Case(600, shared=0.9, seed_luck=0.7),
    "two seeds, 10%": Case(600, shared=0.9, seed_luck=0.1, seeds=2),
    "one seed, 10%": Case(600, shared=0.9, seed_luck=0.1, seeds=1),
    "against a baseline, 10%": Case(600, shared=0.9, seed_luck=0.1, baseline=True),
    **{
        f"4 folds, {rows} rows, {each}": replace(FOLDED, rows=rows, correlation=each)
        for rows in (1700, 2552)
        for each in (0, *SLOW)
    },
    "4 folds, 816 rows, 0.997": replace(FOLDED, rows=816, correlation=0.997),
    "4 folds, 0.997, not shared": replace(FOLDED, correlation=0.997, shared=0),
    "4 folds, 0.997 under noise": replace(FOLDED, correlation=0.997, shared=0, noise=2),
    "4 folds, no luck, not shared": Case(1700, folds=4),
    "4 folds, folds' luck 10%": replace(FOLDED, fold_luck=0.1, fit_luck=0),
    "4 folds, fits' luck 10%": replace(FOLDED, fold_luck=0, fit_luck=0.1),
    "4 folds, folds' luck 30%": replace(FOLDED, fold_luck=0.3, fit_luck=0),
    "4 folds, against a baseline": replace(FOLDED, baseline=True),
    **{f"latch, {each} misses": Latch(3400, 0.96, events=each, folds=4) for each in (10, 3)},
}
# Here a sample often does not show how little it tells, so the size is above 7%.
BEYOND_REACH = {
    "0.997 under white noise": Case(204, 0.997, noise=1),
    "3 long series": Case(1200, 0.9, series=3, series_luck=0.2),
}


def arm_of(kind: str, squares: np.ndarray, case: Case) -> Arm:
    """From squared errors [seeds, rows]. Each run joins the blocks of its folds, in time order."""
    runs = {}
    for seed, rows in enumerate(squares):
        blocks: dict[str, list[float]] = {"total": [], "count": []}
        for fold in np.split(rows, case.folds):
            tally = Tally(np.array([fold, np.full(len(fold), case.horizon or 1)]), np.zeros((2, 1)))
            scores = Scores("rmse", tally, tally, np.zeros(1), False, 0, case.horizon)
            for key, values in validation_record(scores)["blocks"].items():
                blocks[key] += values
        runs[str(seed)] = {"validation": {"blocks": blocks}}
    return Arm(kind, kind, runs, {}, [])


def called_different(
    case: Case, draws: int, ratios: Sequence[float] = RATIOS, comparisons: int = 1
) -> np.ndarray:
    """[ratios]: the share of `helps` or `hurts` at a ratio of 1, and of `helps` at the others."""
    random, found = np.random.default_rng(0), np.zeros(len(ratios))
    for _ in range(draws):
        first, second = case.squared_errors(random)
        kind, runs = ("baseline", 1) if case.baseline else ("network", case.seeds)
        other = arm_of(kind, second[:runs], case)
        for at, ratio in enumerate(ratios):
            arm = arm_of("network", first * ratio**2, case)
            verdict = verdict_of(contrast(arm, other, "rmse", comparisons).ratio, MARGIN)
            found[at] += verdict == "helps" or (verdict == "hurts" and ratio == 1)
    return found / draws


def main(draws: int = 2000, comparisons: int = 1) -> None:
    print(f"{'true ratio':<32}", *(f"{each:>6}" for each in RATIOS))
    for name, case in (CASES | BEYOND_REACH).items():
        (size,) = called_different(case, draws, RATIOS[:1], comparisons)
        powers = called_different(case, draws // 10, RATIOS[1:], comparisons)
        print(f"{name:<32} {size:6.1%}", *(f"{each:6.0%}" for each in powers), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
