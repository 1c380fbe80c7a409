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
    new = simulated(kind, 6000, seed=1)
    for horizon, key in ((1, "first"), (8, "last")):
        assert 0.85 <= record["accuracy"]["coverage"][key] <= 0.95
        found = model.simulate(new, 50, horizon=horizon, level=90)
        assert 0.85 <= new.y[50:].between(found.y_low, found.y_high).mean() <= 0.95


def test_one_long_run_is_covered(tmp_path):
    record, model = fitted(tmp_path, "plant", "linear")
    assert 0.85 <= record["accuracy"]["coverage"]["last"] <= 0.95
    new = simulated("plant", 5000, seed=1)
    found = model.simulate(new, 50, level=80)
    assert 0.75 <= new.y[50:].between(found.y_low, found.y_high).mean() <= 0.85
    assert not found.attrs["notes"]


@pytest.mark.filterwarnings("ignore:There are values outside")
@pytest.mark.parametrize("name", ["linear", pytest.param("hybrid", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["plant", "walk"])
def test_coverage_through_outages_and_past_the_validated_horizon(tmp_path, kind, name):
    """A plant's errors settle, so its intervals go on. A walk's never do, so they are withheld."""
    if (kind, name) == ("walk", "hybrid"):
        run_fit(tmp_path, Table(path=simulated(kind), horizon=8), options={"difference": 1})
        model = tfbptt.load(tmp_path)
    else:
        model = fitted(tmp_path, kind, name if kind == "plant" else "persistence", horizon=8)[1]
    new = simulated(kind, 30_000, seed=1)
    # Outages of 20 steps, and from row 20,000 on one that is far longer than the validation part.
    rows = np.arange(len(new))
    measured = (rows % 60 < 40) & (rows < 20_000)
    found = model.simulate(new.assign(y=new.y.where(measured)), 40, horizon=1, level=90)
    inside = new.y[40:].between(found.y_low, found.y_high)
    for steps in (measured, ~measured & (rows < 20_000)):
        assert 0.85 <= inside[steps[40:]].mean() <= 0.95
    if kind == "plant":
        assert 0.85 <= inside.loc[22_000:].mean() <= 0.95
    else:
        assert found.loc[20_150:, ["y_low", "y_high"]].isna().all(axis=None)
        assert "intervals are left empty" in found.attrs["notes"][0]


@pytest.mark.filterwarnings("ignore:There are values outside")
@pytest.mark.parametrize("seed", range(4))
def test_a_short_walk_has_no_interval_far_ahead(cli, tmp_path, seed):
    simulated("walk", 2000, seed).to_csv("a.csv", index=False)
    BaselineFit(tmp_path / "run", "persistence", Table(path="a.csv"), 1)()
    done = cli("predict", "run=run", "data.path=a.csv", "steps=2000", "level=90", "out=o.csv")
    found = pd.read_csv("o.csv")
    assert found.y.notna().all()
    assert found.y_high.notna().tolist() == [True] * 24 + [False] * 1976
    assert "only up to 24 steps" in done.out


@pytest.mark.filterwarnings("ignore:There are values outside")
def test_each_target_has_its_own_reach_and_its_own_last_measurement(tmp_path):
    table = simulated("plant", 3000).assign(z=simulated("walk", 3000, 1).y)
    source = Table(path=table, inputs="u", targets=["y", "z"])
    for name in ("mean", "persistence"):
        BaselineFit(tmp_path / name, name, source, 1)()
    model = tfbptt.load(tmp_path / "persistence")
    far = tfbptt.load(tmp_path / "mean").simulate(table, 100, level=90).iloc[-1]
    assert (np.isnan(far.y_low), np.isnan(far.z_low)) == (False, True)
    table.loc[200:208, "z"] = np.nan
    found = model.simulate(table[:220], 100, horizon=1, level=90)
    y, z = (found[f"{name}_high"] - found[name] for name in "yz")
    assert y.max() == pytest.approx(y.min())
    assert (z[[200, 203, 208, 210]] / z[100]).tolist() == pytest.approx([1, 2, 3, 1], rel=0.2)


@pytest.mark.filterwarnings("ignore:There are values outside")
def test_a_stale_past_counts_as_steps_ahead(tmp_path):
    model, table = fitted(tmp_path, "walk", "persistence")[1], simulated("walk")[:100]
    stale = table.assign(y=table.y.where(table.index < 95))
    expected = model.forecast(table[:95], 8, level=90)[5:].to_numpy()
    np.testing.assert_allclose(model.forecast(stale, 3, level=90), expected)
    with pytest.warns(UserWarning, match="no value of y"):
        found = model.forecast(table.assign(t=range(100), y=np.nan), 3, level=90)
    assert found.y_low.isna().all()


@pytest.mark.filterwarnings("ignore:.*training range")
def test_a_stored_model_keeps_the_intervals_that_it_measured():
    stored = Path(__file__).parents[1] / "format1_edition2"
    found = tfbptt.load(stored / "run").forecast(stored / "sales.csv", 500, level=90)
    assert found.sales_low[:3].notna().all()
    assert found.sales_low[100:500].isna().all()


def test_an_interval_takes_no_targets_name(tmp_path):
    y = simulated("season", 400).y
    table = pd.DataFrame({"price": y, "price_low": y[::-1].to_numpy() - 5})
    BaselineFit(tmp_path, "mean", Table(path=table, targets=list(table)), 1)()
    found = tfbptt.load(tmp_path).forecast(table, 2, level=90)
    ends = ["price__low", "price__high", "price_low__low", "price_low__high"]
    assert list(found) == ["price", "price_low", *ends]
    assert "price__low" in found.attrs["notes"][0]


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
    with pytest.raises(UserError, match="not stored its validation errors"):
        tfbptt.load(Path(__file__).parents[1] / "format1/run").simulate(None, level=90)


@pytest.mark.filterwarnings("ignore:There are values outside")
def test_a_noisier_series_has_wider_intervals_of_its_own(tmp_path):
    def plants(seed):
        u, noise = np.random.default_rng(seed).normal(size=(2, 4, 2000))
        y = lfilter([1], [1, -0.8], u) + noise * [[0.1], [0.1], [0.1], [0.6]]
        return pd.DataFrame({"g": np.repeat(range(4), 2000), "u": u.ravel(), "y": y.ravel()})

    source = Table(path=plants(0), inputs="u", targets="y", group="g", length=32)
    record = BaselineFit(tmp_path, "linear", source, 1)()
    assert 0.85 <= record["accuracy"]["coverage"]["last"] <= 0.95
    model, new = tfbptt.load(tmp_path), plants(1)
    for horizon, level in ((1, 90), (None, 90), (None, 60)):
        found = model.simulate(new, 50, horizon=horizon, level=level)
        inside = new.y[found.index].between(found.y_low, found.y_high).groupby(found.g).mean()
        np.testing.assert_allclose(inside, level / 100, atol=0.05 if level == 90 else 0.08)
    unknown = model.simulate(new.assign(g=new.g + 10), 50, level=90)
    assert 0.85 <= new.y[unknown.index].between(unknown.y_low, unknown.y_high).mean() <= 0.95
