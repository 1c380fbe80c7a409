"""No fault in the data is silent, in inspecting, training or predicting."""

import numpy as np
import pandas as pd
import pytest
from support import plant_table, scored

import tfbptt
from tfbptt import UserError
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.data import Table
from tfbptt.data.inspection import inspect_table
from tfbptt.predictor.predictor import PredictionWarning

PLANT = {"inputs": "valve", "targets": "level"}


def hourly(rows=1000):
    y = (
        20
        + 3 * np.sin(np.arange(rows) * np.pi / 12)
        + np.random.default_rng(0).normal(0, 0.3, rows)
    )
    return pd.DataFrame({"time": pd.date_range("2024", periods=rows, freq="h"), "y": y.round(3)})


def changed(table, rows, column, value):
    table.loc[rows, column] = value
    return table


def fit(folder, name, table, **keys):
    return BaselineFit(folder, name, Table(path=table, **keys), 1)(), tfbptt.load(folder)


def said_by_all(folder, table, **keys):
    """What inspecting, training and predicting say, each as one text."""
    table.to_csv(file := folder / "a.csv", index=False)
    _, model = fit(folder, "mean", file, **keys)
    with pytest.warns(PredictionWarning):
        predicted = model.simulate(file, len(table) - 1).attrs["notes"]
    source = Table(path=file, **keys)
    return map(" ".join, (inspect_table(source)["warnings"], source.build().notes, predicted))


@pytest.mark.parametrize("value", [4294967295, 1e12, -3.4e38, 65000, 250])
@pytest.mark.parametrize("row", [300, 780, 950])
def test_a_wild_target_is_named_with_its_line_and_the_mend(tmp_path, value, row):
    for said in said_by_all(tmp_path, changed(hourly(), row, "y", value)):
        assert f"line {row + 2}" in said
        mend = said.partition("data.missing=[")[2].partition("]")[0]
        assert float(mend) == value


@pytest.mark.filterwarnings("ignore:y is")
@pytest.mark.parametrize("value", [4294967295, 1e12])
def test_a_ruinous_value_costs_the_others_no_digits(tmp_path, value):
    table = changed(hourly(), 300, "y", value)
    record, model = fit(tmp_path, "persistence", table)
    assert record["accuracy"]["forced"] == pytest.approx((table.y.diff()[850:] ** 2).mean() ** 0.5)
    assert model.rounded(model.forecast(table, 2)).y.tolist() == [table.y[999]] * 2


def test_a_wild_input_is_named_and_the_advised_key_mends_it(tmp_path):
    table = changed(plant_table(), 300, "valve", 65000)
    for said in said_by_all(tmp_path, table, **PLANT):
        assert "valve is 65000 in 1 of 600 rows (first: line 302)" in said
        assert "data.missing=[65000]" in said
    record, _ = fit(tmp_path / "mended", "linear", table, missing=[65000], **PLANT)
    assert record["accuracy"]["free"] < 0.1 * table.level.std()


def test_a_value_is_wild_by_its_own_series():
    table = pd.concat(
        [hourly().assign(id="big", y=lambda t: t.y * 1e4), hourly().assign(id="small")]
    )
    assert "far from" not in str(Table(path=table, group="id").build().notes)
    table.iloc[1300, 1] = 2e5
    assert "y is 200000 in 1 of 2,000 rows" in Table(path=table, group="id").build().notes[0]


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(0, 1.5, 1000),
        lambda random: random.exponential(5, 1000) * (random.random(1000) < 0.05),
        lambda random: 100.0 * (random.random(1000) < 0.1) + random.normal(0, 0.01, 1000),
        lambda random: 1.0 * (random.random(1000) < 0.01),
    ],
    ids=["long tail", "rain", "on and off", "rare flag"],
)
def test_skewed_data_has_no_wild_values(draw):
    for seed in range(5):
        table = hourly().assign(y=draw(np.random.default_rng(seed)))
        assert "far from" not in " ".join(inspect_table(Table(path=table))["warnings"])


@pytest.mark.parametrize(
    ("rows", "part"), [(slice(420, None), "validation"), (slice(512, None), "test")]
)
def test_an_input_that_a_held_out_part_lacks_is_refused(rows, part):
    source = Table(path=changed(plant_table(), rows, "valve", np.nan), **PLANT)
    with pytest.raises(UserError, match=rf"valve is missing in \d+% of the {part} rows") as error:
        source.build()
    assert f"Training would stop here. {error.value}" in inspect_table(source)["warnings"]


def test_an_input_that_is_logged_only_when_it_changes_is_not_refused():
    table = changed(plant_table(), np.arange(600) % 100 > 0, "valve", np.nan)
    assert "filled with the last known" in " ".join(Table(path=table, **PLANT).build().notes)


@pytest.mark.parametrize(
    ("blank", "steps"),
    [(slice(705, 844), [125, 150]), (slice(840, 999), [126, 126]), (slice(0, 799), [30, 30])],
)
def test_each_part_gets_its_share_of_the_rows_with_targets(blank, steps):
    source = Table(path=changed(hourly(), blank, "y", np.nan))
    data = source.build()
    assert [scored(part).sum() for part in (data.validation, data.test)] == steps
    assert "applied to the steps that have them" in data.notes[0]


def test_a_missing_future_input_is_named_with_its_rows(tmp_path):
    _, model = fit(tmp_path, "linear", plant_table(), **PLANT)
    future = changed(plant_table(63), slice(60, None), ["valve", "level"], np.nan).assign(
        t=range(63)
    )
    with pytest.warns(PredictionWarning, match=r"valve \(3 rows: row 61, 62, 63\)"):
        model.simulate(future, 60)


@pytest.mark.filterwarnings("error")
def test_another_time_step_or_range_is_warned_of(tmp_path):
    table = hourly()
    _, model = fit(tmp_path, "linear", table)
    assert not model.forecast(table, 2).attrs["notes"]
    with pytest.warns(PredictionWarning, match="step is 1 day, .* steps of 1 hour"):
        model.forecast(table[::24], 2)
    with pytest.warns(PredictionWarning, match="training range of y .*100 rows, first: row 901"):
        model.forecast(changed(table, slice(900, None), "y", table.y + 50), 2)


@pytest.mark.parametrize("names", [[f"V{n}" for n in range(30)], list(map(str, range(1990, 2020)))])
def test_a_series_in_each_row_is_recognised(names):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 30)), columns=names)
    source = Table(path=wide.set_index(pd.Index([f"S{n}" for n in range(60)], name="id")))
    [warning] = inspect_table(source)["warnings"]
    assert "looks like a series" in warning
    with pytest.raises(UserError, match=r"looks like a series.*melt"):
        source.build()
    assert "looks like" not in str(inspect_table(Table(path=pd.concat([wide] * 9)))["warnings"])


def test_a_test_file_that_continues_the_series_needs_no_warmup(tmp_path):
    table = pd.concat([hourly(300).assign(id="a"), hourly(208).assign(id="b", y=lambda t: t.y + 1)])
    later = table.groupby("id").cumcount(ascending=False) < 8
    keys = {"group": "id", "horizon": 8, "targets": "y"}
    record, _ = fit(tmp_path, "persistence", table[~later], test_path=table[later], **keys)
    errors = table[later].y - table[later].id.map(table[~later].groupby("id").y.last())
    assert record["accuracy"]["free"] == pytest.approx((errors**2).mean() ** 0.5)

    def test_steps(first, second, **more):
        return scored(Table(path=first, test_path=second, **keys, **more).build().test).sum()

    assert test_steps(table[~later], table[later], test_continues=False) == 8
    assert (
        test_steps(table[~later], table[later].assign(time=lambda t: t.time + pd.Timedelta("2h")))
        == 8
    )
    assert test_steps(table[~later], table[later], time="none") == 8
    assert test_steps(table[~later], table[later], time="none", test_continues=True) == 16
