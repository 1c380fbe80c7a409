"""Intervals hold their share of new values, one step ahead and many."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import run_fit

import tfbptt
from tfbptt import UserError
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.data import Table


def simulated(kind, rows=8000, seed=0):
    u, noise = np.random.default_rng(seed).normal(size=(2, rows))
    if kind == "plant":
        return pd.DataFrame({"u": u, "y": 50 + lfilter([1], [1, -0.8], np.tanh(u) + 0.2 * noise)})
    if kind == "walk":
        return pd.DataFrame({"y": noise.cumsum() - 1000})
    season = 3 * np.sin(np.arange(rows) * np.pi / 4)
    return pd.DataFrame({"y": season + lfilter([1], [1, -0.7], noise)})


def fitted(folder, kind, name, **keys):
    inputs = "u" if kind == "plant" else None
    source = Table(path=simulated(kind), inputs=inputs, targets="y", length=32, **keys)
    if name == "hybrid":
        return run_fit(folder, source, steps=60, lr=0.03), tfbptt.load(folder)
    return BaselineFit(folder, name, source, 1)(), tfbptt.load(folder)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:There are values outside")
@pytest.mark.parametrize("name", ["linear", "persistence", "hybrid"])
@pytest.mark.parametrize("kind", ["plant", "season"])
def test_coverage_on_the_test_part_and_on_new_data(tmp_path, kind, name):
    record, model = fitted(tmp_path, kind, name, horizon=8)
    new = simulated(kind, 1500, seed=1)
    for horizon, key in ((1, "first"), (8, "last")):
        assert 0.85 <= record["accuracy"]["coverage"][key] <= 0.95
        found = model.simulate(new, 50, horizon=horizon, level=90, keep_index=True)
        assert 0.85 <= new.y[50:].between(found.y_low, found.y_high).mean() <= 0.95


def test_one_long_run_is_covered(tmp_path):
    record, model = fitted(tmp_path, "plant", "linear")
    assert 0.85 <= record["accuracy"]["coverage"]["last"] <= 0.95
    new = simulated("plant", 5000, seed=1)
    found = model.simulate(new, 50, level=80, keep_index=True)
    assert 0.75 <= new.y[50:].between(found.y_low, found.y_high).mean() <= 0.85
    assert "extrapolated" in found.attrs["notes"][0]


def test_a_random_walks_interval_grows_with_the_root_of_the_steps(cli, tmp_path):
    fitted(tmp_path / "run", "walk", "persistence")
    simulated("walk")[:100].to_csv("a.csv", index=False)
    assert (
        cli("predict", "run=run", "data.path=a.csv", "steps=9", "level=90", "out=o.csv").code == 0
    )
    found = pd.read_csv("o.csv")
    assert list(found) == ["y", "y_low", "y_high"]
    for half in (found.y_high - found.y, found.y - found.y_low):
        assert half.tolist() == pytest.approx(1.645 * np.arange(1, 10) ** 0.5, rel=0.15)


def test_each_series_has_an_interval_of_its_own_size(tmp_path):
    y = simulated("season", 500).y + 20
    table = pd.concat(pd.DataFrame({"id": size, "y": y * size}) for size in (1, 1000))
    BaselineFit(tmp_path, "linear", Table(path=table, group="id"), 1)()
    found = tfbptt.load(tmp_path).forecast(table, 1, level=90)
    small, large = found.y_high - found.y_low
    assert large / small == pytest.approx(1000, rel=1e-3)


def test_refusals(tmp_path):
    with pytest.raises(UserError, match=r"level=0.9 is out of range.*from 50 to 99"):
        fitted(tmp_path, "walk", "mean")[1].forecast(simulated("walk"), 1, level=0.9)
    with pytest.raises(UserError, match="no record of its validation errors"):
        tfbptt.load(Path(__file__).parents[1] / "format1/run").simulate(None, level=90)
