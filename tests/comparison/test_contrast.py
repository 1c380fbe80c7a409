"""The interval of a ratio: how often it errs, what it finds, and its edge cases."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from made_arms import made_arm

from tfbptt.comparison.contrast import contrast
from tfbptt.comparison.findings import MARGIN, verdict_of

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/equal_arms.py"))
CASES, called_different = BENCHMARK["CASES"], BENCHMARK["called_different"]


def verdict(arm, other, metric="rmse"):
    return verdict_of(contrast(arm, other, metric).ratio, MARGIN)


def scattered(*shape):
    return np.random.default_rng(0).lognormal(0, 0.3, shape)


@pytest.mark.parametrize(
    "name",
    [
        "horizon 24, 480 rows",
        "correlation 0.94, 299 rows",
        "correlation 0.98, 400 rows",
        "correlation 0.997, 204 rows",
        "4 folds, 1700 rows, 0.997",
        "4 folds, folds' luck 10%",
    ],
)
def test_equal_arms_are_seldom_called_different(name):
    assert called_different(CASES[name], 300, [1]) <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_equal_arms_are_seldom_called_different_in_any_case(name):
    assert called_different(CASES[name], 1000, [1]) <= 0.07


@pytest.mark.parametrize(
    ("name", "ratio"),
    [
        ("independent errors", 0.7),
        ("4 folds, 1700 rows, 0.94", 0.7),
        ("4 folds, folds' luck 30%", 0.25),
        ("latch, 3 misses", 0.25),
    ],
)
def test_a_clear_lead_is_found(name, ratio):
    assert called_different(CASES[name], 40, [ratio]) >= 0.9


def test_one_seed_of_a_network_gives_no_verdict_but_a_baselines_one_run_does():
    errors = scattered(1, 20)
    better, worse = made_arm("linear", errors / 100), made_arm("mean", errors)
    exact = contrast(better, worse, "rmse")
    assert exact.ratio == pytest.approx([0.1] * 3) and not exact.single_seed
    better.kind = "network"
    found = contrast(better, worse, "rmse")
    assert found.single_seed and found.ratio.mean == pytest.approx(0.1)
    assert verdict(better, worse) == verdict(worse, better) == "cannot_tell"
    json.dumps(found.ratio, allow_nan=False)


@pytest.mark.parametrize("blocks", [3, 4, 7, 20, 60])
def test_any_count_of_blocks_gives_the_same_interval_both_ways(blocks):
    arm, other = made_arm("hybrid", scattered(3, blocks)), made_arm("linear", np.ones((1, blocks)))
    mean, low, high = contrast(arm, other, "rmse").ratio
    assert 1e-3 < low < mean < high < 1e3
    assert contrast(other, arm, "rmse").ratio == pytest.approx([1 / mean, 1 / high, 1 / low])
    assert contrast(arm, other, "rmse", comparisons=5).ratio.high > high
    assert contrast(arm, arm, "rmse").ratio == (1, 1, 1)


def test_an_rmse_has_the_root_of_the_interval_of_its_mean_square():
    first, second = (made_arm("linear", each) for each in scattered(2, 1, 20))
    squared = contrast(first, second, "mse").ratio
    assert contrast(first, second, "rmse").ratio == pytest.approx(np.sqrt(squared))


@pytest.mark.parametrize(("metric", "perfect", "poor"), [("rmse", 0, 1), ("accuracy", 1, 0.5)])
def test_a_perfect_arm_ties_with_another_and_beats_a_poor_one(metric, perfect, poor):
    best = made_arm("hybrid", np.full((3, 20), float(perfect)))
    assert verdict(best, best, metric) == "no_difference"
    assert verdict(best, made_arm("mean", poor * scattered(1, 20) ** 0.3), metric) == "helps"


@pytest.mark.parametrize("rest", [0, 1e-4])
def test_one_wild_block_decides_nothing(rest):
    first, second = np.full((2, 1, 20), rest, float)
    first[0, 7], second[0, 7] = 1, 2
    assert verdict(made_arm("linear", first), made_arm("mean", second)) == "cannot_tell"
