"""A forecast has the right times, in the file's own form and zone, or else a step number."""

import numpy as np
import pandas as pd
import pytest

import tfbptt
from tfbptt.commands import predict
from tfbptt.commands.request import Request
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.data import Table


def span(end, step, zone=None, rows=200):
    return pd.date_range(end=end, periods=rows, freq=step, tz=zone)


def shop(end):
    times = pd.date_range("2024-03-04", end, freq="30min")
    return times[(times.hour >= 9) & (times.hour < 16) & (times.day_of_week < 6)]


def without(times, drop):
    return times[~drop(times)]


def monthly_on(day):
    return [each.replace(day=min(day, each.day)) for each in span("2024-02-29", "ME")]


NEW_YORK = span("2023-11-07", "D", "America/New_York").tz_convert(None)
HOURS = span("2024-01-14 23:00", "h")
CASES = {
    "daily with an offset": (
        span("2024-01-31", "D", "Europe/Berlin", 300),
        "2024-02-01 00:00:00+01:00|2024-02-02 00:00:00+01:00",
    ),
    "monthly with an offset": (
        span("2024-02-01", "MS", "Europe/Berlin"),
        "2024-03-01 00:00:00+01:00|2024-04-01 00:00:00+02:00",
    ),
    "hourly into summer time": (
        span("2024-03-10 00:00", "h", "America/Chicago", 4000).strftime("%Y-%m-%dT%H:%M%z"),
        "2024-03-10T01:00-0600|2024-03-10T03:00-0500",
    ),
    "a fixed offset": (
        span("2024-01-31", "D", "Asia/Kolkata"),
        "2024-02-01 00:00:00+05:30|2024-02-02 00:00:00+05:30",
    ),
    "UTC": (HOURS.strftime("%Y-%m-%dT%H:%M:%SZ"), "2024-01-15T00:00:00Z|2024-01-15T01:00:00Z"),
    "year and week": (span("2021-12-13", "W-MON").strftime("%G%V"), "202151|202152|202201"),
    "a week 53": (span("2020-12-21", "W-MON").strftime("%G-W%V"), "2020-W53|2021-W01"),
    "year and month": (span("2021-11-01", "MS").strftime("%Y%m"), "202112|202201"),
    "quarters": (span("2021-07-01", "QS").to_period("Q"), "2021Q4|2022Q1"),
    "day first": (span("2024-01-31", "D").strftime("%d.%m.%Y"), "01.02.2024|02.02.2024"),
    "no zeros": (span("2024-01-31", "D").strftime("%-m/%-d/%Y"), "2/1/2024|2/2/2024"),
    "a clock alone": (span("2024-01-31 23:58", "min").strftime("%H:%M"), "23:59|00:00"),
    "three days a week": (
        without(span("2024-03-20", "D"), lambda t: ~t.day_of_week.isin([0, 2, 4])),
        "2024-03-22|2024-03-25",
    ),
    "digits": (span("2024-01-31", "D").strftime("%Y%m%d"), "20240201|20240202"),
    "Unix times": (1_700_000_000 + 60 * np.arange(100), "1700006000|1700006060"),
    "counts": (np.arange(100) * 5, "500|505"),
    "tenths": (np.arange(100) / 10, "10.0|10.1|10.2|10.3"),
    "opening hours": (
        shop("2024-04-01 14:30"),
        "2024-04-01 15:00:00|2024-04-01 15:30:00|2024-04-02 09:00:00",
    ),
    "over a Sunday": (shop("2024-03-30 15:30"), "2024-04-01 09:00:00|2024-04-01 09:30:00"),
    "the 30th": (monthly_on(30), "2024-03-30|2024-04-30"),
    "the 28th": (monthly_on(28), "2024-03-28|2024-04-28"),
    "months' ends": (monthly_on(31), "2024-03-31|2024-04-30"),
    "last working days": (span("2024-02-29", "BME"), "2024-03-29|2024-04-30"),
    "summers": (
        without(span("2023-08-01", "MS"), lambda t: (t.month < 5) | (t.month > 9)),
        "2023-09-01|2024-05-01",
    ),
    "no Saturdays": (
        without(span("2024-03-14", "D"), lambda t: t.day_of_week == 5),
        "2024-03-15|2024-03-17",
    ),
    "trading days with a holiday": (
        span("2024-01-04", "B").drop(["2023-12-25", "2024-01-01"]),
        "2024-01-05|2024-01-08",
    ),
    "midnight in New York": (NEW_YORK, "2023-11-08 05:00:00|2023-11-09 05:00:00"),
    "its first day of winter": (NEW_YORK[:-1], "2023-11-07 05:00:00|2023-11-08 05:00:00"),
    "a gap near the end": (HOURS.delete(-5), "2024-01-15 00:00:00|2024-01-15 01:00:00"),
    **{
        f"an event at {minute}": (
            [*HOURS, pd.Timestamp(f"2024-01-14 23:{minute}")],
            "2024-01-15 00:00:00|2024-01-15 01:00:00",
        )
        for minute in ("05", "41", "58")
    },
}


def fitted(folder, table, **keys):
    BaselineFit(folder / "run", "persistence", Table(path=table, targets="y", **keys), 1)()
    return tfbptt.load(folder / "run")


def table_of(times):
    return pd.DataFrame({"date": times, "y": np.sin(np.arange(len(times)))})


def forecast_file(folder, times, steps):
    table_of(times).to_csv(file := folder / "a.csv", index=False)
    fitted(folder, file, time="date")
    keys = {"run": str(folder / "run"), "steps": steps, "data": {"path": str(file)}}
    reply = predict.run(Request(keys, folder))
    return pd.read_csv(folder / "predictions.csv", dtype=str), "\n".join(reply.summary)


@pytest.mark.parametrize("case", CASES)
def test_the_next_times(tmp_path, case):
    times, expected = CASES[case][0], CASES[case][1].split("|")
    assert forecast_file(tmp_path, times, len(expected))[0]["date"].tolist() == expected


def test_a_last_row_between_the_steps_is_no_step(tmp_path):
    table = table_of([*HOURS, pd.Timestamp("2024-01-14 23:41")])
    table.loc[200, "y"] = np.nan
    forecast = fitted(tmp_path, table).forecast(table, 1)
    assert forecast.attrs["notes"] == [
        "From row 201 on, the rows are left out, as they lie between the time steps."
    ]


@pytest.mark.parametrize(
    "times",
    [
        pd.Timestamp("2024")
        + pd.to_timedelta(np.random.default_rng(0).exponential(size=99).cumsum(), "h"),
        span("2024-02-15", "SMS"),
        HOURS[np.random.default_rng(0).random(200) < 0.7],
    ],
    ids=["uneven", "twice a month", "random gaps"],
)
def test_times_that_cannot_be_known_become_a_step_number(tmp_path, times):
    written, said = forecast_file(tmp_path, times, 2)
    assert (list(written), written["step"].tolist()) == (["y", "step"], ["1", "2"])
    assert "the column step counts" in said


@pytest.mark.parametrize(
    "times",
    [
        # Times come back in microseconds where that loses nothing; pandas 2 would give nanoseconds.
        span("2024-03-30", "D", "Europe/Oslo").as_unit("us"),
        np.arange(200),
        np.arange(200.0),
        span("2024", "100ns"),
    ],
    ids=["zone", "integers", "floats", "nanoseconds"],
)
@pytest.mark.parametrize("groups", [[7, 10], ["007", "010"], pd.Categorical(["a", "b"])])
def test_times_and_groups_keep_their_type(tmp_path, times, groups):
    table = pd.concat([table_of(times)] * 2).assign(site=pd.Series(groups).repeat(200).array)
    model = fitted(tmp_path, table, time="date", group="site")
    known = pd.concat([table[:198], table[200:398]])
    expected = pd.concat([table[198:200], table[398:]])[["date", "site"]].reset_index(drop=True)
    for found in (model.forecast(known, 2), model.simulate(table, 198)):
        found = found.sort_values(["site", "date"], ignore_index=True)
        pd.testing.assert_frame_equal(found[["date", "site"]], expected)
