import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfbptt.core.errors import UserError
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.files import read_cells
from tfbptt.data.tables.options import Reading, Wanted
from tfbptt.data.tables.timeline import lay_timeline
from tfbptt.data.tables.times import read_times


def timeline(table, **keys):
    options = Reading(**keys)
    columns = Columns(read_cells(pd.DataFrame(table), options, Wanted()), options)
    return lay_timeline(columns, read_times(columns, set()))


DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"]
DAYS += ["%d %b %Y", "%d-%b-%y", "%b %d %Y", "%B %d, %Y", "%a, %d %B %Y", "%Y年%m月%d日"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%H.%M.%S", "%I:%M %p", "%I:%M:%S%p", "%H:%M:%S.%f"]


@given(
    start=st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2035").date()),
    day=st.sampled_from(DAYS),
    clock=st.sampled_from(CLOCKS),
    apart=st.booleans(),
    order=st.sampled_from(["oldest first", "newest first", "shuffled"]),
)
def test_dates_read_back_in_order(start, day, clock, apart, order):
    times = pd.date_range(start, periods=90, freq="510min")
    rows = {
        "oldest first": np.arange(90),
        "newest first": np.arange(90)[::-1],
        "shuffled": np.random.default_rng(0).permutation(90),
    }[order]
    table = {"Date": times[rows].strftime(day), "Time": times[rows].strftime(clock)}
    found = timeline(table if apart else {"when": table["Date"] + " " + table["Time"]})
    np.testing.assert_array_equal(found.times.values[found.tracks[0].rows], times.to_numpy())


@pytest.mark.parametrize(
    ("table", "first", "last"),
    [
        ({"m": ["Dec-68", "Jan-69"]}, "1968-12-01", "1969-01-01"),
        ({"m": ["12/1999", "01/2000"]}, "1999-12-01", "2000-01-01"),
        ({"m": ["1999M12", "2000M01"]}, "1999-12-01", "2000-01-01"),
        ({"q": ["1999 Q4", "2000 Q1"]}, "1999-10-01", "2000-01-01"),
        ({"w": ["2024-W01", "2024-W02"]}, "2024-01-01", "2024-01-08"),
        ({"d": ["1. März 2024", "2. März 2024"]}, "2024-03-01", "2024-03-02"),
        ({"d": ["March 1st, 2024", "March 2nd, 2024"]}, "2024-03-01", "2024-03-02"),
        ({"d": ["31.01.24", "01.02.24"]}, "2024-01-31", "2024-02-01"),
        ({"d": ["01.02.2024", "02.02.2024"]}, "2024-02-01", "2024-02-02"),
        ({"d": ["1/13/2024 23:00", "1/13/2024 24:00"]}, "2024-01-13T23", "2024-01-14"),
        ({"d": ["1/13/2024", "1/13/2024 1:00"]}, "2024-01-13", "2024-01-13T01"),
        ({"d": ["2024-03-31T01:00+01:00", "2024-03-31T03:00+0200"]}, "2024-03-31", "2024-03-31T01"),
        (
            {"d": ["13 Jan 2024 05:30 +05:30", "13 Jan 2024 01:00 GMT"]},
            "2024-01-13",
            "2024-01-13T01",
        ),
        ({"d": ["20240113T010000Z", "20240113T020000Z"]}, "2024-01-13T01", "2024-01-13T02"),
        (
            {"d": pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo")},
            "2023-12-31T15",
            "2024-01-01T15",
        ),
        ({"date": [20240131, 20240201]}, "2024-01-31", "2024-02-01"),
        ({"date": [202401312330, 202402010000]}, "2024-01-31T23:30", "2024-02-01"),
        ({"date": "2024-01-05", "time": [30, 100]}, "2024-01-05T00:30", "2024-01-05T01"),
        (
            {"d": ["Mon Jan  1 00:00:00 2024", "Tue Jan  2 00:00:00 2024"]},
            "2024-01-01",
            "2024-01-02",
        ),
        ({"date": [202053, 202101]}, "2020-12-28", "2021-01-04"),
        ({"week": [202101, 202102]}, "2021-01-04", "2021-01-11"),
        (
            {"t": ["13.01.2024 23:00 - 14.01.2024 00:00", "14.01.2024 00:00 - 14.01.2024 01:00"]},
            "2024-01-13T23",
            "2024-01-14",
        ),
        ({"d": ["2024-01-01/2024-01-07", "2024-01-08/2024-01-14"]}, "2024-01-01", "2024-01-08"),
        (
            {"d": "2024-01-05", "time": ["0:00 - 1:00", "1:00 - 2:00"]},
            "2024-01-05",
            "2024-01-05T01",
        ),
        ({"month": [202312, 202401]}, "2023-12-01", "2024-01-01"),
        ({"date": [45292, 45292.5]}, "2024-01-01", "2024-01-01T12"),
        ({"timestamp": [1704067200, 1704070800]}, "2024-01-01", "2024-01-01T01"),
        ({"time": [1704067200000, 1704070800000]}, "2024-01-01", "2024-01-01T01"),
        ({"year": [2023, 2024], "month": ["Dec", "Jan"]}, "2023-12-01", "2024-01-01"),
        ({"year": 2024, "month": 1, "day": 5, "hour": [0, 1]}, "2024-01-05", "2024-01-05T01"),
        ({"date": "2024-01-05", "hour": [0, 1]}, "2024-01-05", "2024-01-05T01"),
        ({"exported": "2030-01-01", "d": ["2024-01-01", "2024-01-02"]}, "2024-01-01", "2024-01-02"),
    ],
)
def test_spellings_of_time(table, first, last):
    expected = np.array([first, last], "datetime64[us]")
    np.testing.assert_array_equal(timeline(table).times.values, expected)


@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.astype(str), lambda t: t.astype(int)])
def test_steps_of_nanoseconds(form):
    times = pd.date_range("2024-01-01", periods=50, freq="100ns")
    found = timeline({"time": form(times)})
    np.testing.assert_array_equal(found.times.values, times.to_numpy())
    assert (found.step, found.warnings) == ("1e-07 seconds", ())


def test_a_column_is_advised_as_the_time_only_if_it_can_be_read_so():
    for cells, advised in (([5, 1, 4, 2], True), (["dawn", "noon", "dusk"], False)):
        columns = Columns(read_cells(pd.DataFrame({"Time": cells}), Reading(), Wanted()), Reading())
        assert read_times(columns, set()) is None
        assert ("data.time=Time" in columns.cells.notes[0]) == advised


def test_a_clock_alone_passes_midnight():
    found = timeline({"time": ["23:59:58", "23:59:59", "00:00:00", "00:00:01"]})
    assert found.tracks[0].rows.tolist() == [0, 1, 2, 3]


def test_a_number_is_the_time_only_if_it_is_named_so_and_runs_steadily():
    assert timeline({"Time (s)": [0.2, 0.1, 0.0]}).tracks[0].rows.tolist() == [2, 1, 0]
    assert timeline({"time": [5, 1, 4, 2]}).times is None
    assert timeline({"time": [3, 1, 4, 2]}).tracks[0].rows.tolist() == [1, 3, 0, 2]
    assert timeline({"hour": [*range(24)] * 3}).times is None
    assert timeline({"T": [3, 2, 1], "level": [3, 2, 1]}).times is None
    assert timeline({"time": [3, 2, 1]}, time="none").times is None
    assert timeline({"n": [5, 1, 4]}, time="N").tracks[0].rows.tolist() == [1, 2, 0]


def test_day_or_month_first_is_never_guessed():
    table = {"date": ["01/01/2024", "01/02/2024", "01/03/2024"]}
    message = (
        r"row 2, column date: '01/02/2024'.*day_first for 2024-02-01.*month_first for 2024-01-02"
    )
    with pytest.raises(UserError, match=message):
        timeline(table)
    assert timeline(table, date_format="day_first").step == "1 month"
    assert timeline(table, date_format="month_first").step == "1 day"
    assert timeline(table, date_format="%d/%m/%Y").step == "1 month"
    with pytest.raises(UserError, match="year_first for 2024-01-13"):
        timeline({"date": ["24-01-13", "24-01-14", "24-01-15"]})


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("2024-02-30", "row 3, column date: '2024-02-30' is not a time"),
        ("9999-12-31 24:00", "row 3, column date: .* is not a time"),
        ("soon", "row 3, column date: 'soon' is not a time"),
        ("2024-01-03 25:00", "row 3, column date: .* is not a time"),
        ("", r"row 3, column date: the time is missing.*data\.time=none"),
        ("2024-01-02", r"row 3: duplicate time.*on row 2 too.*data\.duplicates=first"),
    ],
)
def test_a_bad_time_is_refused_with_its_row(cell, message):
    with pytest.raises(UserError, match=message):
        timeline({"date": ["2024-01-01", "2024-01-02", cell, "2024-01-04"]})


@pytest.mark.parametrize(
    ("duplicates", "rows"), [("first", [0, 1, 3]), ("last", [0, 2, 3]), ("keep", [0, 1, 2, 3])]
)
def test_duplicates(duplicates, rows):
    found = timeline({"n": [1, 2, 2, 3]}, time="n", duplicates=duplicates)
    assert found.tracks[0].rows.tolist() == rows


def test_the_hour_that_repeats_in_autumn_keeps_its_order():
    local = pd.date_range("2024-10-26", periods=200, freq="15min", tz="Europe/Berlin")
    found = timeline({"time": local.tz_localize(None)}, duplicates="keep")
    assert found.tracks[0].rows.tolist() == list(range(200))


def test_jitter_is_no_gap_but_uneven_steps_are_reported():
    rng = np.random.default_rng(0)
    assert not timeline({"t": np.arange(100) + rng.uniform(-0.05, 0.05, 100)}).warnings
    uneven = timeline({"t": rng.exponential(size=100).cumsum()})
    assert "uneven" in uneven.warnings[0]
    assert uneven.tracks[0].steps == 100


def test_series_with_a_numeric_time_are_put_in_order():
    table = {"site": [*"ababab"], "step": [3, 3, 2, 2, 1, 1]}
    assert [track.rows.tolist() for track in timeline(table, group="site").tracks] == [
        [4, 2, 0],
        [5, 3, 1],
    ]
    with pytest.raises(UserError, match=r"data\.group=site"):
        timeline({"site": [*"aaaabbbb"], "step": [1, 2, 3, 4] * 2}, time="step")
