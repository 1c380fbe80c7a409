"""A missing target is never read as a value: the model bridges it on its own outputs."""

import numpy as np
import pandas as pd
import pytest
from support import plant_table, run_fit

import tfbptt
from tfbptt import UserError
from tfbptt.comparison import baseline
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.data import Table
from tfbptt.predictor import PredictionWarning


def hourly(rows=1464):
    noise = np.random.default_rng(0).normal(0, 0.05, rows)
    y = 10 + 5 * np.sin(np.arange(rows) * np.pi / 12) + noise
    return pd.DataFrame({"t": pd.date_range("2020-01-01", periods=rows, freq="h"), "y": y})


def shops(rows=120):
    random = np.random.default_rng(0)
    shape = 3 + np.sin(np.arange(rows) * np.pi / 6)
    return pd.concat(
        pd.DataFrame({"shop": f"s{n}", "y": 10**n * (shape + random.normal(0, 0.1, rows))})
        for n in range(4)
    ).rename_axis("t")


def fitted(folder, table, name="linear", **keys):
    BaselineFit(folder, name, Table(path=table, **keys), 1)()
    return tfbptt.load(folder)


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module", params=["linear", "hybrid"])
def two_targets(request, tmp_path_factory):
    table, folder = (
        plant_table().assign(flow=lambda t: t.level.diff()),
        tmp_path_factory.mktemp("a"),
    )
    keys = {"inputs": "valve", "targets": ["level", "flow"], "length": 32}
    if request.param == "linear":
        return table[1:], fitted(folder, table[1:], **keys)
    run_fit(folder, Table(path=table[1:], **keys), options={"output_lags": 2})
    return table[1:], tfbptt.load(folder)


def test_an_outage_is_a_free_run(two_targets):
    table, model = two_targets
    gappy = table.copy()
    gappy.loc[101:150, model.targets] = np.nan
    free = model.simulate(table[:151], 100)
    for horizon in (1, 7):
        found = model.simulate(gappy, 50, horizon=horizon).loc[100 + horizon : 151]
        np.testing.assert_allclose(found, free[horizon - 1 :], atol=1e-3)
    np.testing.assert_allclose(model.simulate(gappy[:151], 120), free[20:], atol=1e-3)


def test_a_missing_target_is_as_if_the_model_had_been_right(two_targets):
    table, model = two_targets
    gappy = table[:80].copy()
    gappy.loc[[60, 61, 62, 70], "level"], gappy.loc[[62, 63, 69], "flow"] = np.nan, np.nan
    found = model.simulate(gappy, 50, horizon=1)
    np.testing.assert_allclose(model.simulate(gappy.fillna(found), 50, horizon=1), found, atol=1e-3)
    model.reset(gappy[:50])
    stepped = [model.step(row, row) for row in gappy[50:].to_dict("records")]
    np.testing.assert_allclose(pd.DataFrame(stepped), found, atol=1e-3)
    gappy.loc[71:, model.targets] = np.nan
    known = model.simulate(gappy, "known")
    np.testing.assert_allclose(known.loc[71], found.loc[71], atol=1e-3)


def test_the_command_follows_a_plant_through_an_outage(cli, tmp_path):
    table = plant_table()
    fitted(tmp_path / "run", table, inputs="valve", targets="level")
    table.assign(level=table.level.where(table.index < 500)).to_csv("a.csv", index=False)
    cli("predict", "run=run", "data.path=a.csv", "horizon=1", "level=90", "out=o.csv")
    found, truth = pd.read_csv("o.csv")[-100:], table.level[-100:].to_numpy()
    assert rmse(found.level - truth) < 0.7
    assert 0.85 <= ((found.level_low <= truth) & (truth <= found.level_high)).mean() <= 0.95


@pytest.mark.parametrize(
    "recipe",
    [
        {"form": "arx"},
        {"form": "arx", "difference": 24},
        {"form": "direct", "output_lags": 48, "horizon": 24},
    ],
)
def test_a_hole_before_a_forecast_does_no_harm(tmp_path, monkeypatch, recipe):
    monkeypatch.setattr(baseline, "recipes", lambda *_: [recipe])
    table, truth = hourly()[:1440], hourly().y[1440:].to_numpy()
    model, hole = fitted(tmp_path, table), range(1426, 1439)
    blank = table.assign(y=table.y.drop(hole))
    for past in (blank, table.drop(hole), table.drop(hole)[-100:]):
        assert rmse(model.forecast(past, 24).y - truth) < 0.1


def test_a_series_in_other_units_is_named(tmp_path):
    table = shops().reset_index()
    model = fitted(tmp_path, table, group="shop", horizon=12)
    assert not model.forecast(table, 1).attrs["notes"]
    for shop, factor in (("s3", 1e-3), ("s0", 100)):
        changed = table.assign(y=table.y.mask(table.shop == shop, table.y * factor))
        with pytest.warns(PredictionWarning, match=f"own training range in y .series {shop}"):
            model.forecast(changed, 1)


def test_a_late_launch_is_forecast_on_its_own_scale(tmp_path):
    table = shops().reset_index()
    table.loc[(table.shop == "s2") & (table.t < 90), "y"] = 0
    model = fitted(tmp_path, table, group="shop", horizon=3)
    found = model.forecast(table, 3, level=90).query("shop == 's2'")
    assert found.y.tolist() == pytest.approx([300, 350, 387], rel=0.15)
    assert (found.y_high - found.y_low).max() < 200


def test_series_are_not_joined_for_want_of_their_column(tmp_path):
    timed = shops().reset_index()
    in_turn = timed.assign(t=timed.t + 125 * np.repeat(range(4), 120))
    for name, table in enumerate((timed.drop(columns="t"), timed, in_turn)):
        model = fitted(tmp_path / str(name), table, "mean", group="shop")
        renamed = table.rename(columns={"shop": "store"})
        with pytest.raises(UserError, match="lacks the column shop"):
            model.forecast(renamed, 1)
        assert len(model.forecast(renamed, 1, group="store")) == 4
    assert len(model.forecast(timed[:120].drop(columns="shop"), 1)) == 1
