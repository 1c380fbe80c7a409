"""The test rows decide nothing, and whole series can be held out."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from support import scored

from tfbptt.core.errors import UserError
from tfbptt.data import Table
from tfbptt.data.folds import folds_of
from tfbptt.data.season import season_of
from tfbptt.data.windows import Windows

HOUR = pd.Timedelta("1h")


def series(random, label, rows=200, size=1.0):
    steps = np.arange(rows)
    y = size * np.exp(steps / 150 + np.sin(steps * np.pi / 12) / 4 + random.normal(0, 0.02, rows))
    return pd.DataFrame(
        {
            "id": label,
            "time": pd.date_range("2024", periods=rows, freq="h"),
            "y": y,
            "u": random.normal(size=rows),
            "mode": random.choice(["a", "b"], rows),
            "open": random.choice(["yes", "no"], rows),
        }
    )


def spoilt(test, random):
    """The same number of rows, each of them later than before or as late, with some faults."""
    test, rows = test.copy(), len(test)

    def some():
        return random.random(rows) < random.choice([0, 0, 0.05, 0.7])

    test["y"] *= np.where(some(), random.choice([-1, 0, 1e3, 1e9], rows), 1)
    test["u"] *= np.where(some(), 1e7, 1)
    test.loc[some() & (np.arange(rows) != rows - 2), ["y", "u"]] = np.nan
    test.loc[some(), ["mode", "open"]] = "new"
    delays = some() * random.choice([0.4, 1, 48, 5000]) * HOUR
    test["time"] += pd.Series(delays, test.index).groupby(test.id).cumsum()
    return test


def decided(source):
    """All that training and the choices may depend on."""
    data = source.build()
    parts = [data.train, data.validation, *(fold.train for fold in folds_of(data))]
    windows = Windows(source, 0, data)
    return {
        "parts": list(map(asdict, parts)),
        "facts": windows.facts,
        "protocol": asdict(data.protocol),
        "sizes": (windows.length, windows.batch_size, season_of(data)),
        "context": data.context if source.test_path is None else None,
    }


@pytest.mark.parametrize("held_out", ["in time", "by series", "in a file"])
@pytest.mark.parametrize("inputs", [[], ["u", "mode", "open"]], ids=["forecast", "plant"])
def test_nothing_about_the_test_rows_changes_what_is_trained_or_chosen(held_out, inputs):
    for seed in range(8):
        random = np.random.default_rng(seed)
        labels = "abcd" if held_out == "by series" else "ab"[: 1 + seed % 2]
        table = pd.concat([series(random, n, size=9.0**i) for i, n in enumerate(labels)])
        if seed % 4 > 1:  # the training rows have a gap, blanks and a ruinous value of their own
            table = table.drop([40, 41, 42])
            table.loc[[60, 61, 62], "y"], table.loc[80, "u"] = np.nan, 1e12
        keys = {"targets": "y", "inputs": inputs, "group": "id"}
        keys["split_by"] = "series" if held_out == "by series" else None
        late = table.id == "d" if held_out == "by series" else table.index >= 170
        known, test = table[~late], table[late].reset_index(drop=True)
        found = []
        for rows in (test, spoilt(test, random), spoilt(test, random)):
            if held_out != "in time" and found:  # here their number and their series are free too
                rows = pd.concat([rows, series(random, rows.id[0], 300)[-random.integers(1, 90) :]])
                rows = rows.drop_duplicates(["id", "time"])
            if held_out == "in a file":
                rows = pd.concat([rows, series(random, "new", 70)]) if len(found) == 2 else rows
                found.append(decided(Table(path=known, test_path=rows, **keys)))
            else:
                found.append(decided(Table(path=pd.concat([known, rows]), **keys)))
        for each in found[1:]:
            np.testing.assert_equal(each, found[0], f"seed {seed}")


def hourly(rows=1440):
    return series(np.random.default_rng(0), "a", rows)[["time", "y"]]


def test_the_training_rows_decide_how_gaps_are_treated():
    table = hourly().drop(range(300, 382)).reset_index(drop=True)
    table.loc[len(table) - 20 :, "time"] += 240 * HOUR
    data = Table(path=table).build()
    assert np.flatnonzero(~data.train.known).tolist() == list(range(300, 382))
    assert (data.train.lengths[0], (~data.test.known[data.test.warmup :]).sum()) == (1008, 240)


def test_a_test_file_follows_the_calendar_of_the_training_file():
    days = hourly(210).assign(time=pd.bdate_range("2024-01-01", periods=210))
    assert Table(path=days[:200], test_path=days[200:]).build().test.known.all()


def test_one_long_outage_is_no_calendar_and_leaves_each_part_its_rows():
    data = Table(path=hourly(700).drop(range(100, 400))).build()
    assert np.flatnonzero(~data.train.known).tolist() == list(range(100, 400))
    assert [scored(part).sum() for part in (data.validation, data.test)] == [66, 66]


def test_a_mistyped_year_takes_no_memory():
    table = hourly(200)
    table.loc[199, "time"] += pd.DateOffset(years=200)
    assert len(Table(path=table).build().test.y) == 200 + 512


def runs(count=12):
    random = np.random.default_rng(0)
    return pd.concat(series(random, f"run{n}", 100, 3.0**n) for n in range(1, count + 1))


def test_whole_series_are_held_out_in_the_order_of_their_labels():
    table = runs().sample(frac=1, random_state=0)
    data = Table(path=table, targets="y", inputs="u", group="id", split_by="series").build()
    assert data.train.labels == [f"run{n}" for n in range(1, 9)]
    assert (data.validation.labels, data.test.labels) == (["run10", "run9"], ["run11", "run12"])
    assert data.train.lengths.tolist() == [100] * 8
    assert scored(data.validation).sum() == scored(data.test).sum() == 2 * (100 - 32)
    assert data.y_scaler.mean[0] == pytest.approx(runs(8).y.mean())


def test_each_part_gets_a_whole_series_however_small_its_share():
    keys = {"group": "id", "split_by": "series", "split": [0.1, 0.1, 0.8]}
    data = Table(path=runs(5), targets="y", inputs="u", **keys).build()
    assert [len(each.lengths) for each in (data.train, data.validation, data.test)] == [1, 1, 3]


def test_a_held_out_series_takes_its_scale_from_its_warmup_alone():
    table = runs()
    changed = table.assign(y=table.y * (1 + (table.index >= 32) * (table.id >= "run9")))
    first, second = (
        Table(path=each, targets="y", group="id", split_by="series").build().validation
        for each in (table, changed)
    )
    assert not np.array_equal(first.y, second.y)
    np.testing.assert_equal(vars(first.scalers), vars(second.scalers))
    np.testing.assert_array_equal(first.naive_errors, second.naive_errors)


@pytest.mark.parametrize(("count", "group"), [(2, "id"), (1, None)])
def test_too_few_series_to_hold_out_are_refused(count, group):
    with pytest.raises(UserError, match="at least one series for each part"):
        Table(path=runs(count), targets="y", group=group, split_by="series").build()
