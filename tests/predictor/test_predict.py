"""`tfbptt.load` and `tfbptt predict`."""

import json
import os
import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from support import MODEL_NAMES, plant_table, run_fit, strict_json, weekly_table

import tfbptt
from tfbptt import UserError
from tfbptt.cells import Tanh
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.run import run_comparison
from tfbptt.data import Plant, Table, Text
from tfbptt.training.settings import Settings

ARMS = [*MODEL_NAMES, "mean", "persistence", "linear"]


def compared(folder, source, trials=1, **options):
    model = {"width": 8, "cell": "lstm", "output_lags": 3, "input_lags": 2, "skip": True, **options}
    settings = Settings(model=model, steps=20, validations=1)
    run_comparison(source, settings, Plan(MODEL_NAMES, seeds=1, trials=trials, tune=[]), folder)
    return folder


def seasons(rows=240):
    months = np.arange(rows)
    sales = (
        100
        + 2 * months
        + 30 * np.sin(months * np.pi / 6)
        + np.random.default_rng(0).normal(size=rows)
    )
    return pd.DataFrame(
        {"month": pd.date_range("2000-01-01", periods=rows, freq="MS"), "sales": sales}
    )


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    source = Table(path=plant_table(), inputs=["valve"], targets=["level"], length=32)
    return compared(tmp_path_factory.mktemp("plant"), source)


@pytest.fixture(scope="module")
def sales(tmp_path_factory):
    source = Table(path=seasons(), horizon=12)
    return compared(tmp_path_factory.mktemp("sales"), source, trials=4, difference=12)


@pytest.mark.parametrize("arm", ARMS)
def test_a_loaded_arm_gives_its_recorded_score(plant, arm):
    table = plant_table()
    errors = (
        tfbptt.load(plant, arm).simulate(table, warmup=510)["level"] - table["level"][510:].values
    )
    [recorded] = [
        each for each in strict_json(plant / "compare.json")["arms"] if each["name"] == arm
    ]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(recorded["free"]["mean"], rel=1e-4)


def test_keys_for_sampling_text_get_a_note_on_a_table(cli, tmp_path, plant):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    done = cli("predict", f"run={plant}", "data.path=a.csv", "temperature=2")
    assert "temperature is not used" in done.out
    assert "seed" not in done.out


def test_a_forecast_can_have_its_times_as_its_index(sales):
    model = tfbptt.load(sales)
    found = model.forecast(seasons().set_index("month"), 2, keep_index=True)
    assert list(found.index) == [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-02-01")]
    assert found.to_dict("list") == {"sales": model.forecast(seasons(), 2)["sales"].tolist()}


def test_a_comparison_loads_as_its_recommended_arm(plant):
    assert tfbptt.load(plant).name == strict_json(plant / "compare.json")["recommendation"]["arm"]


@pytest.mark.parametrize("arm", ARMS)
def test_targets_after_the_warmup_change_nothing(cli, tmp_path, plant, arm):
    written = set()
    for late in (None, "", "-1e9", "unknown"):
        table = plant_table(80, seed=1).astype(str)
        if late is not None:
            table.loc[20:, "level"] = late
        table.to_csv(tmp_path / "new.csv", index=False)
        done = cli(
            "predict", f"run={plant}", f"arm={arm}", "data.path=new.csv", "warmup=20", "out=o.csv"
        )
        assert done.code == 0
        written.add((tmp_path / "o.csv").read_bytes())
    assert len(written) == 1
    frame = pd.read_csv(tmp_path / "o.csv")
    assert (list(frame.columns), len(frame)) == (["level"], 60)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e6, 1), (0, 1e-30), (0, 1e12)])
def test_written_values_have_the_digits_that_carry_information(cli, tmp_path, offset, scale):
    y = offset + scale * np.resize([0.5, -1.5, 2.0, 0.25], 200)
    table = pd.DataFrame({"t": np.arange(200) / 10, "y": y})
    table.to_csv(tmp_path / "a.csv", index=False)
    source = Table(path=tmp_path / "a.csv", time="t", length=16, horizon=4)
    run_fit(tmp_path / "run", source, steps=1, validations=1, engine="loop")
    assert cli("predict", "run=run", "data.path=a.csv", "steps=24", "out=o.csv").code == 0
    written = pd.read_csv(tmp_path / "o.csv", dtype=str)
    assert list(written.columns) == ["y", "t"]
    assert written["t"].tolist() == [str(each / 10) for each in range(200, 224)]
    exact = tfbptt.load(tmp_path / "run").forecast(table, 24)["y"].to_numpy()
    assert np.abs(written["y"].map(float) - exact).max() < 1e-6 * y.std()
    digits = [len(Decimal(each).normalize().as_tuple().digits) for each in written["y"]]
    assert max(digits) <= (14 if offset else 8)


@pytest.mark.filterwarnings("ignore::tfbptt.predictor.PredictionWarning")
@pytest.mark.parametrize("arm", ARMS)
def test_stepping_equals_simulating(plant, arm):
    model, table = tfbptt.load(plant, arm), plant_table(60, seed=1)
    table.loc[[5, 20, 31], "valve"], table.loc[[9, 10, 19], "level"] = np.nan, np.nan
    rows, whole = table.to_dict("records"), model.simulate(table, warmup=20)["level"]
    for row in rows[:20]:
        model.step(row, observed=row)
    assert [model.step(row)["level"] for row in rows[20:]] == pytest.approx(whole, rel=1e-6)
    model.reset(table[:20])
    assert [model.step(row)["level"] for row in rows[20:]] == pytest.approx(whole, rel=1e-6)


@pytest.mark.parametrize("arm", ARMS)
def test_a_forecast_equals_stepping_and_simulating(sales, arm):
    model, table = tfbptt.load(sales, arm), seasons()
    forecast = model.forecast(table[:200], 40)
    assert forecast["month"].tolist() == table["month"][200:].tolist()
    assert forecast["sales"].tolist() == model.simulate(table, 200)["sales"].tolist()
    model.reset(table[:200])
    assert [model.step()["sales"] for _ in range(40)] == pytest.approx(forecast["sales"], rel=1e-5)


def test_a_forecast_follows_trend_and_season_past_the_files_end(cli, tmp_path, sales):
    seasons().to_csv(tmp_path / "sales.csv", index=False)
    assert cli("predict", f"run={sales}", "data.path=sales.csv", "steps=12", "out=o.csv").code == 0
    expected = seasons(252)["sales"][240:]
    assert pd.read_csv(tmp_path / "o.csv")["sales"].tolist() == pytest.approx(expected, abs=6)


@pytest.mark.slow
@pytest.mark.parametrize("arm", [*MODEL_NAMES, "linear"])
def test_a_text_is_continued(cli, tmp_path, arm):
    (tmp_path / "a.txt").write_text("abcdé " * 100, encoding="utf-8")
    settings = Settings(model={"width": 8}, steps=60, lr=0.05, validations=1)
    plan = Plan([arm] if arm in MODEL_NAMES else MODEL_NAMES[:1], seeds=1)
    run_comparison(Text(path="a.txt", length=12, horizon=2), settings, plan, tmp_path / "run")
    done = cli("predict", "run=run", f"arm={arm}", "prompt=dé ab", "steps=7", "temperature=0")
    assert done.out.startswith("dé abcdé abc\n")
    assert "is not used" not in done.out
    unused = cli("predict", "run=run", "prompt=a", "data.encoding=cp1250")
    assert "data.encoding is not used" in unused.out
    model = tfbptt.load("run", arm)
    first, again, other = (model.continue_text("?", 40, 5, seed) for seed in (0, 0, 1))
    assert first == again != other


def test_names_and_labels_stay_text_in_a_spreadsheet(cli, tmp_path):
    table = pd.concat([plant_table(100, n).assign(site=s) for n, s in enumerate(("@a", "+b"))])
    table.rename(columns={"level": "=1+1"}).to_csv(tmp_path / "a.csv", index=False)
    source = Table(path="a.csv", inputs=["valve"], targets=["=1+1"], group="site", length=16)
    run_fit(tmp_path / "run", source)
    assert cli("predict", "run=run", "data.path=a.csv", "warmup=10", "out=o.csv").code == 0
    frame = pd.read_csv(tmp_path / "o.csv")
    assert list(frame.columns) == ["'=1+1", "site"]
    assert frame["site"].value_counts().to_dict() == {"'@a": 90, "'+b": 90}


class Payload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_loading_executes_nothing(cli, tmp_path):
    (tmp_path / "run").mkdir()
    torch.save({"format": 1, "model": Payload()}, tmp_path / "run/best.ckpt")
    with pytest.raises(UserError, match="not a checkpoint of tfbptt"):
        tfbptt.load("run")
    assert not (tmp_path / "executed").exists()


class Leaky(Tanh):
    def step(self, drive, state):
        h = (state[0] + super().step(drive, state)[0]) / 2
        return h, (h,)


def test_a_cell_of_ones_own_loads_only_if_it_is_passed(tmp_path):
    record = run_fit(tmp_path, Plant(length=8), options={"cell": f"{__name__}.Leaky"})
    assert record["engine"] == "loop"
    with pytest.raises(UserError, match="cell=TheCell"):
        tfbptt.load(tmp_path)
    assert np.isfinite(tfbptt.load(tmp_path, cell=Leaky).step({"x": 1.0})["y"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda record: record | {"format": 99}, "Upgrade tfbptt"),
        (lambda record: {"format": 1}, "is damaged"),
        (
            lambda record: record | {"arms": [a | {"best_run": "../x"} for a in record["arms"]]},
            "points outside",
        ),
    ],
)
def test_a_damaged_comparison_is_named(tmp_path, plant, damage, message):
    shutil.copytree(plant, tmp_path / "copy")
    (tmp_path / "copy/compare.json").write_text(
        json.dumps(damage(strict_json(plant / "compare.json")))
    )
    with pytest.raises(UserError, match=message):
        tfbptt.load(tmp_path / "copy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data.path=a.csv run=nowhere", "holds no trained model"),
        ("data.path=a.csv arm=best", "Choose one of"),
        ("", "data.path=FILE"),
        ("data.path=a.csv warmup=600", "leaves none of the 600 rows"),
        ("data.path=a.csv warmup=-1", "out of range"),
        ("data.path=a.csv warmup=all", "a number of rows, or known"),
        ("data.path=a.csv warmup=known", "the last one has a target"),
        ("data.path=a.csv horizon=0", "out of range"),
        ("data.path=a.csv steps=5", "needs its inputs (valve)"),
        ("data.path=a.csv out=a.csv", "would overwrite your data"),
        ("data.path=a.csv out=.", "not a plain file"),
        ("data.path=other.csv", "valve"),
        ("prompt=abc", "not trained on text"),
    ],
)
def test_bad_input_gets_one_message(cli, tmp_path, plant, arguments, message):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    seasons().to_csv(tmp_path / "other.csv", index=False)
    done = cli("predict", f"run={plant}", *arguments.split())
    assert done.code == 2
    assert message in done.err


@pytest.fixture(scope="module")
def weekly(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weekly")
    BaselineFit(folder, "linear", Table(path=weekly_table()), trials=3)()
    return tfbptt.load(folder)


def test_the_default_warmup_fills_every_lag(weekly):
    table = weekly_table()
    assert weekly.warmup > 52
    errors = weekly.simulate(table)["y"][:24] - table["y"][weekly.warmup :][:24].values
    assert np.abs(errors).max() < 3
    with pytest.warns(UserWarning, match="steps back but is given 40"):
        weekly.forecast(table[:40], 1)
    with pytest.warns(UserWarning, match="steps back but is given 40"):
        weekly.simulate(table, 40, horizon=2)


def test_absent_steps_are_put_back_as_in_training(weekly):
    table = weekly_table()
    gappy = table.drop([790, 791, 805])
    whole = weekly.simulate(table, 800).drop(805)
    assert weekly.simulate(gappy, 798)["y"][:20].tolist() == pytest.approx(whole["y"][:20], abs=3)
    assert weekly.forecast(gappy[:798], 5)["y"].tolist() == pytest.approx(whole["y"][:5], abs=3)


def test_a_past_with_no_target_is_noted(plant):
    table = plant_table().assign(level=np.nan)
    with pytest.warns(UserWarning, match="no value of level"):
        assert "no value of level" in tfbptt.load(plant).simulate(table).attrs["notes"][-1]


def test_rows_keep_their_own_index(plant):
    table = plant_table(80).assign(t=range(80)).set_axis(range(500, 580))[::-1]
    model = tfbptt.load(plant, "linear")
    assert model.simulate(table, 50, keep_index=False).index.tolist() == list(range(30))
    errors = (table.level - model.simulate(table, 50).level).dropna()
    assert (errors.index.tolist(), errors.abs().max() < 3) == (list(range(550, 580)), True)


@pytest.mark.filterwarnings("error")
def test_a_step_says_what_it_cannot_use(plant):
    model, both = tfbptt.load(plant, "hybrid"), {"valve": 50, "level": 1100}
    model.step(both, both)
    with pytest.warns(UserWarning, match="lacks valve"):
        model.step({"valve": np.nan})
    model.step(both, {"level": np.nan})
    with pytest.warns(UserWarning, match="`observed` changes nothing"):
        tfbptt.load(plant, "hidden_recurrent").step(both, both)


def test_each_series_is_read_up_to_its_last_known_target(cli, tmp_path):
    parts = {"new": plant_table(120, 1), "old": plant_table(300)}
    table = pd.concat(each.assign(id=name) for name, each in parts.items())
    source = Table(path=table, inputs="valve", targets="level", group="id")
    BaselineFit(tmp_path / "run", "linear", source, 1)()
    model = tfbptt.load(tmp_path / "run")
    alone = [model.simulate(each, len(each) - 2).level for each in parts.values()]
    table.loc[(table.groupby("id").cumcount(ascending=False) < 2).values, "level"] = np.nan
    table.to_csv("a.csv", index=False)
    assert cli("predict", "run=run", "data.path=a.csv", "warmup=known", "out=o.csv").code == 0
    written = pd.read_csv("o.csv")
    assert written.id.tolist() == ["new", "new", "old", "old"]
    assert written.level.tolist() == pytest.approx(np.concatenate(alone))


@pytest.mark.parametrize("arm", [*MODEL_NAMES, "linear"])
@pytest.mark.parametrize("horizon", [1, 5, 1000])
def test_a_horizon_is_a_free_run_from_that_many_steps_back(plant, sales, arm, horizon):
    for folder, table in ((plant, plant_table(70, 1)), (sales, seasons(70))):
        model = tfbptt.load(folder, arm)
        found = model.simulate(table, 50, horizon=horizon).iloc[:, 0]
        assert len(found) == 20
        for row in (50, 52, 54, 55, 69):
            run = model.simulate(table[: row + 1], max(row + 1 - horizon, 50))
            assert found[row] == pytest.approx(run.iloc[-1, 0], rel=1e-5)


def test_a_horizon_holds_across_batches_of_origins(plant):
    table = plant_table(700)
    found = tfbptt.load(plant, "persistence").simulate(table, 1, horizon=100)
    assert found.level[99:].tolist() == pytest.approx(table.level[:-100])
