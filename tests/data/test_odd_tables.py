"""Tables whose order, series or columns are easily mistaken."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tfbptt
from tfbptt.commands.keywords import request_for
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.core.errors import UserError
from tfbptt.data import Lorenz, Parity, Plant, Table
from tfbptt.data.inspection import inspect_table
from tfbptt.data.windows import Windows

WEEK = np.array([0.8, 1.0, 1.05, 0.9, 0.7, 0.6, 0.65])


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def said(table, **keys):
    return " ".join(Table(path=table, **keys).build().notes)


def values(part, data):
    return data.in_units(part, part.y, part.series)[:, 0]


def saved(folder, text):
    (folder / "a.txt").write_text(text)
    return folder / "a.txt"


def sales(label, size, rows=280):
    sold = size * WEEK[np.arange(rows) % 7] * (1 + 0.03 * noise(rows, size))
    return pd.DataFrame({"date": pd.date_range("2022", periods=rows), "item": label, "sold": sold})


@pytest.mark.filterwarnings("ignore::tfbptt.predictor.predictor.PredictionWarning")
@pytest.mark.parametrize(("launch", "before"), [(210, 0), (193, 0), (210, 5), (210, np.nan)])
def test_a_late_launch_spoils_neither_the_score_nor_its_own_forecast(tmp_path, launch, before):
    old, new = pd.concat([sales("a", 20), sales("b", 300)]), sales("new", 100)
    new.loc[: launch - 1, "sold"] = before
    keys = {"targets": "sold", "group": "item", "horizon": 7}
    source = Table(path=pd.concat([old, new]), **keys)
    record = BaselineFit(tmp_path / "all", "linear", source, 1)()
    alone = BaselineFit(tmp_path / "old", "linear", Table(path=old, **keys), 1)()
    forecast = tfbptt.load(tmp_path / "all").forecast(new, 3)
    np.testing.assert_allclose(forecast.sold, [80, 100, 105], rtol=0.1)
    assert record["accuracy"]["free"] == pytest.approx(alone["accuracy"]["free"], rel=0.2)
    if launch > 196 or before != before:
        assert "its scale: new." in " ".join(source.build().notes)


@pytest.mark.parametrize(
    ("names", "form"),
    [
        ("#YY MM DD hh mm", "%Y %m %d %H %M"),
        ("YY MM DD hh", "%y %m %d %H"),
        ("yyyy mo dd hr", "%Y %m %d %H"),
    ],
)
def test_short_names_of_a_calendar_put_the_newest_row_last(tmp_path, names, form):
    times = pd.date_range("1999-12-28", periods=240, freq="h")
    rows = [f"{time:{form}} {step / 50}\n" for step, time in enumerate(times)]
    data = Table(path=saved(tmp_path, f"{names} water\n" + "".join(rows[::-1]))).build()
    np.testing.assert_allclose(values(data.train, data), np.arange(168) / 50, atol=1e-5)
    assert data.schema["period"] == 24


def test_rain_in_mm_is_no_minute():
    times = pd.date_range("2024", periods=100, freq="h")
    table = pd.DataFrame({name: getattr(times, name) for name in ("year", "month", "day", "hour")})
    data = Table(path=table.assign(mm=np.arange(100) % 5, y=noise(100)), targets="y").build()
    assert data.schema["time"] == ["year", "month", "day", "hour"]


def test_rows_that_count_down_in_unknown_columns_are_not_read_backwards_in_silence():
    days = pd.date_range("2023-10-01", periods=200)[::-1]
    table = pd.DataFrame({"an": days.year, "doy": days.day_of_year, "y": noise(200)})
    with pytest.raises(UserError, match="newest to oldest, by an, doy"):
        said(table, targets="y")
    assert "newest" not in said(table, targets="y", time="none") + said(table[::-1], targets="y")
    assert "newest to oldest, by left" in said(
        pd.DataFrame({"left": range(200, 0, -1), "y": noise(200)}), targets="y"
    )


def stacked(lengths=(120, 120, 120, 120)):
    return pd.concat(
        pd.DataFrame(
            {"run": run, "k": range(rows), "y": 4 * 0.9 ** np.arange(rows) + noise(rows) / 50}
        )
        for run, rows in enumerate(lengths)
    )


@pytest.mark.parametrize("counter", ["k", "step", "t"])
@pytest.mark.parametrize("lengths", [(120, 120, 120, 120), (90, 131, 75)])
def test_stacked_runs_are_refused_with_the_key_that_parts_them(counter, lengths):
    table = stacked(lengths).rename(columns={"k": counter})
    with pytest.raises(UserError, match=r"set data\.group=run\."):
        said(table, targets="y")
    assert "data.group=run" in str(inspect_table(Table(path=table, targets="y"))["warnings"])
    assert len(Table(path=table, targets="y", group="run").build().train.lengths) == len(lengths)
    assert "data.group" not in said(table, targets="y", time="none")


def test_weaker_signs_of_stacked_runs_are_noted_and_a_calendar_is_none():
    runs = stacked().reset_index(drop=True)
    assert "set data.group=run" in said(runs.drop(columns="k"), targets="y")
    assert "k starts anew on row 121" in said(runs.drop(columns="run"), targets="y")
    named = pd.DataFrame({"shop": np.repeat(["a", "b", "c"], 100), "y": noise(300)})
    assert "set data.group=shop" in said(named)
    steps = np.arange(480)
    calendar = pd.DataFrame({"day": steps // 24, "slot": steps % 24, "y": np.sin(steps / 9)})
    assert "data.group" not in said(calendar, targets="y")


@pytest.mark.parametrize(("turn", "low"), [(360, 0), (360, -180), (2 * np.pi, -np.pi)])
def test_an_angle_that_wraps_is_warned_of_with_the_mend(turn, low):
    angle = (np.sin(np.arange(400) / 9) + noise(400) / 9) * turn / 12
    assert "wrap around" not in said(pd.DataFrame({"y": angle + low + turn / 2}))
    assert "sine and cosine" in said(pd.DataFrame({"y": angle % turn + low}))


@pytest.mark.parametrize("parquet", [False, True])
def test_a_categorical_of_numbers_is_read_as_categories(tmp_path, parquet):
    table = pd.DataFrame({"recipe": pd.Categorical([10, 20, 30] * 40), "y": noise(120)})
    table.to_parquet(tmp_path / "a.parquet")
    data = Table(path=tmp_path / "a.parquet" if parquet else table, inputs="recipe").build()
    assert data.schema["features"] == ["recipe=10", "recipe=20", "recipe=30"]


@pytest.mark.parametrize("parquet", [False, True])
@pytest.mark.parametrize(
    "index",
    [
        pd.to_timedelta(np.arange(300), unit="s"),
        pd.to_timedelta(40_000 + np.arange(300), unit="s").rename("lap"),
        pd.period_range("2000-01", periods=300, freq="M"),
        pd.Index(pd.date_range("2024", periods=300).date),
    ],
    ids=["durations", "named", "periods", "days"],
)
def test_an_index_of_times_is_the_time_whatever_its_name(tmp_path, index, parquet):
    table = pd.DataFrame({"y": noise(300)}, index).drop(index[100:110])[::-1]
    table.to_parquet(tmp_path / "a.parquet")
    data = Table(path=tmp_path / "a.parquet" if parquet else table).build()
    assert np.flatnonzero(~data.train.known).tolist() == list(range(100, 110))


def test_a_table_of_another_library_is_read_through_arrow(tmp_path):
    table = pd.DataFrame({"recipe": pd.Categorical([10, 20, 30] * 40), "y": noise(120)})

    class Foreign:
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table(table).__arrow_c_stream__(requested_schema)

    source = request_for("train", Foreign(), tmp_path, {"inputs": "recipe"}).keys["data"]
    pd.testing.assert_frame_equal(source.path, table)


def shops():
    keys = [(store, item) for store in ("north", "south") for item in ("jam", "tea")]
    return pd.concat(
        sales(item, 10 * (n + 1), 70).assign(store=store) for n, (store, item) in enumerate(keys)
    )


def test_several_columns_tell_series_apart_in_training_and_prediction(tmp_path):
    shops().to_csv(file := tmp_path / "a.csv", index=False)
    with pytest.raises(UserError, match=r"set data\.group=\[item,store\]"):
        said(file)
    source = request_for("train", file, tmp_path, {"group": ["store", "item"]}).keys["data"]
    train = source.build().train
    assert train.labels == ["north/jam", "north/tea", "south/jam", "south/tea"]
    assert train.lengths.tolist() == [49] * 4
    report = inspect_table(source)
    assert (report["series"], len(report["columns"])) == (4, 4)
    BaselineFit(tmp_path / "run", "persistence", source, 1)()
    for table in (file, shops()):
        forecast = tfbptt.load(tmp_path / "run").forecast(table, 1)
        np.testing.assert_allclose(forecast.sold, shops().sold[69], rtol=1e-5)


def test_keys_that_hold_the_joint_stay_apart():
    table = pd.concat([sales("b/c", 5).assign(store="a"), sales("c", 5).assign(store="a/b")])
    assert len(Table(path=table, group=["store", "item"]).build().train.labels) == 2


@pytest.mark.parametrize("names", ["year month day rain flow", "year\tmonth\tday\train\tflow"])
def test_spaces_and_tabs_may_both_separate_the_cells(tmp_path, names):
    days = pd.date_range("2020", periods=90)
    rows = "".join(f"{day:%Y %m %d}\t{n % 7}.5\t{n}.25\n" for n, day in enumerate(days))
    report = inspect_table(Table(path=saved(tmp_path, f"{names}\n{rows}")))
    assert (report["rows"], list(report["columns"])) == (90, names.split())


def test_hour_24_ends_its_day_under_a_pattern(tmp_path):
    rows = "".join(f" 06/{14 + n // 24}  {n % 24 + 1:02}:00:00,{n}.5\n" for n in range(96))
    source = Table(path=saved(tmp_path, f"Date/Time,room\n{rows}"), date_format="%m/%d %H:%M:%S")
    report = inspect_table(source)
    assert (report["rows"], report["step"]) == (96, "1 hour")
    assert report["time"]["last"].endswith("06-18T00:00:00")
    assert "gap" not in str(report["warnings"])


def test_a_long_table_is_refused_with_its_column_of_tags(tmp_path):
    rows = "".join(f"{n},valve,{n}.5\n{n},level,2\n" for n in range(50))
    table = saved(tmp_path, f"time,tag,value\n{rows}")
    with pytest.raises(UserError, match=r"'valve'.* a value of its column tag\. Pivot"):
        said(table, inputs="valve")


def test_targets_that_share_no_row_are_refused_as_such():
    table = pd.DataFrame({"ph": noise(300), "oxygen": noise(300, 1)})
    table.loc[::2, "ph"] = table.loc[1::2, "oxygen"] = np.nan
    with pytest.raises(UserError, match=r"No training row has all the targets \(ph, oxygen\)"):
        said(table, targets=["ph", "oxygen"])


def test_the_window_follows_the_horizon_unless_a_length_is_given(tmp_path):
    table = pd.DataFrame({"u": noise(900), "y": noise(900, 1)})
    source = Table(path=table, inputs="u")
    assert [source.length, Plant().length, Lorenz(horizon=32).length] == [128, 64, 64]
    assert [Plant(horizon=200).length, Parity(horizon=20).length] == [400, 24]
    assert Windows(source.changed(horizon=200)).length == 400
    assert Windows(source.changed(horizon=900)).length == 630
    assert Table(length=128).changed(horizon=200).length == 128
    for data in (source, table):
        assert request_for("train", data, tmp_path, {"horizon": 200}).keys["data"].length == 400


def test_durations_are_the_time_only_as_the_index_or_if_the_rows_are_in_their_order():
    waits = pd.to_timedelta(np.random.default_rng(0).permutation(200), unit="s")
    table = pd.DataFrame({"wait": waits, "y": np.arange(200.0)})
    data = Table(path=table, targets="y").build()
    np.testing.assert_allclose(values(data.train, data), np.arange(140), atol=1e-4)
    for timed in (table.sort_values("wait", ascending=False), table.set_index("wait")):
        assert Table(path=timed, targets="y").build().schema["time"] == ["wait"]


def test_an_index_that_starts_anew_is_refused_only_where_the_target_jumps():
    runs = [each[["y"]] for _, each in stacked().groupby("run")]
    with pytest.raises(UserError, match=r"index starts anew on row 121.*data\.time=none"):
        said(pd.concat(runs))
    assert "anew" not in said(pd.concat(runs), time="none")
    with pytest.raises(UserError, match=r"set data\.group=level_0\."):
        said(keyed := pd.concat(runs, keys=list("abcd")))
    assert Table(path=keyed, group="level_0").build().train.lengths.tolist() == [84] * 4
    pieces = [pd.DataFrame({"y": each}) for each in np.split(np.sin(np.arange(400) / 9), 4)]
    assert Table(path=pd.concat(pieces)).build().train.lengths.tolist() == [280]


def test_an_index_of_dates_as_text_puts_the_newest_row_last():
    days = pd.date_range("2020", periods=200).strftime("%Y-%m-%d")
    data = Table(path=pd.DataFrame({"y": np.arange(200.0)}, days)[::-1]).build()
    np.testing.assert_allclose(values(data.train, data), np.arange(140), atol=1e-4)


@pytest.mark.parametrize(("name", "period"), [("wk", 7), ("FY", 12), ("FY", 52), ("d", 96)])
def test_a_calendar_with_a_peak_at_its_end_is_one_series(name, period):
    cycle, place = np.divmod(np.arange(600), period)
    table = pd.DataFrame(
        {name: cycle, "place": place, "y": 60 * (place == period - 1) + noise(600)}
    )
    assert Table(path=table, targets="y").build().train.lengths.tolist() == [420]


def test_a_countdown_is_no_year():
    table = pd.DataFrame({"left": 2100 - np.arange(200), "y": noise(200)})
    assert Table(path=table, targets="y").build().train.lengths.tolist() == [140]
    with pytest.raises(UserError, match="newest to oldest"):
        said(table.rename(columns={"left": "yr"}), targets="y")


def test_bins_are_categories_and_no_unused_column_fails():
    table = pd.DataFrame({"y": noise(120), "bin": pd.cut([0.5, 1.5, 9] * 40, [0, 1, 2])})
    odd = {
        "dates": pd.cut(pd.date_range("2020", periods=120), 3),
        "spans": pd.interval_range(0, 120),
        "pairs": pd.Categorical([(1, 2), (3, 4)] * 60),
        "bytes": pd.Categorical([b"\xff", b"a"] * 60),
        "records": [{"a": [1]}] * 120,
        "complex": 1j,
    }
    data = Table(path=table.assign(**odd), inputs="bin", targets="y").build()
    assert data.schema["features"] == ["bin=(0, 1]", "bin=(1, 2]"]
