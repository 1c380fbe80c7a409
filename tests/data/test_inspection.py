import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tfbptt.data.inspection import inspect_table
from tfbptt.data.table import Table


@pytest.mark.parametrize(
    ("name", "rows", "column", "mean", "missing", "first"),
    [
        ("AirQualityUCI.csv", 9357, "CO(GT)", 2.152750, 1683, "2004-03-10T18:00:00"),
        ("GLB.Ts+dSST.csv", 143, "D-N", 0.061056, 1, "1880-01-01T00:00:00"),
        ("stocks.csv", 560, "price", 100.734286, 0, "2000-01-01T00:00:00"),
        ("airline-passengers.csv", 144, "Passengers", 280.298611, 0, "1949-01-01T00:00:00"),
        ("daily-min-temperatures.csv", 3650, "Temp", 11.177753, 0, "1981-01-01T00:00:00"),
        ("monthly-sunspots.csv", 2820, "Sunspots", 51.265957, 0, "1749-01-01T00:00:00"),
        ("shampoo.csv", 36, "Sales", 312.6, 0, None),
    ],
)
def test_real_tables(shared_data, name, rows, column, mean, missing, first):
    report = inspect_table(Table(path=shared_data / "tables" / name, missing=[-200]))
    assert (report["rows"], report["errors"]) == (rows, [])
    assert report["columns"][column]["mean"] == pytest.approx(mean, abs=1e-6)
    assert report["columns"][column]["missing"] == missing
    assert (report["time"] and report["time"]["first"]) == first


def clean(rows=400):
    level = np.random.default_rng(0).normal(20, 2, rows)
    return pd.DataFrame({"date": pd.date_range("2020-01-01", periods=rows), "level": level})


@pytest.mark.parametrize(
    ("frame", "warning"),
    [
        (clean(), None),
        (clean().assign(rain=[0, 0, 0, 5.5] * 100, sign=[-1, 0, 1, 0] * 100), None),
        (clean().assign(setting=4), "setting is constant"),
        (clean().assign(spare=np.nan), "spare is empty"),
        (clean().drop([7, 8]), "1 gap in time, with 2 steps of 1 day"),
        (clean().replace(clean().level[[3, 9]].tolist(), -200), "data.missing=[-200]"),
        (clean().replace(clean().level[3], 9999), "data.missing=[9999]"),
        (clean(30), "Too little data"),
        (clean().assign(level=range(400)), "outside the training range"),
        (clean().iloc[[0, *range(400)]], "Training would stop here"),
    ],
)
def test_warnings(frame, warning):
    warnings = inspect_table(Table(path=frame))["warnings"]
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_what_several_columns_share_is_one_warning():
    level = clean().level
    coded = {name: level.mask(level.index < count, -200) for name, count in (("a{}", 2), ("b", 3))}
    frame = clean().assign(**coded, c=level.mask(level.index == 5, 9999), d=1, e=2)
    code, other_code, constant = inspect_table(Table(path=frame))["warnings"]
    assert "of a{} (2 rows, first: row 1), b (3 rows, first: row 1). If" in code
    assert other_code.startswith("c is 9999 in 1 of 400 rows")
    assert constant == "These columns are constant: d, e."
    notes = Table(path=frame, targets=list(coded)).build().notes
    assert [each for each in notes if "-200" in each] == [code]


def test_a_stray_word_is_an_error_only_in_a_column_that_may_be_used():
    frame = clean().assign(other=["oops", *map(str, range(399))])
    report = inspect_table(Table(path=frame))
    assert "'oops'" in report["errors"][0]
    assert report["columns"]["other"]["mean"] is None
    report = inspect_table(Table(path=frame, targets="level"))
    assert not report["errors"]
    assert "'oops'" in report["warnings"][0]


def run(folder, *arguments):
    # With torch made unimportable, since inspect must start without it.
    code = "import sys; sys.modules['torch'] = None; from tfbptt.cli.main import main; main()"
    command = [sys.executable, "-c", code, "inspect", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def test_the_command_prints_json_alone_and_writes_nothing(tmp_path):
    (tmp_path / "a (1).csv").write_text("date;CO(GT)\n01/02/2024;1,5\n02/02/2024;-200\n")
    done = run(tmp_path, "data=table", "data.path=a (1).csv", "json=true", "data.missing=[-200]")
    report = json.loads(done.stdout)
    assert (done.returncode, report["rows"], report["time"]) == (0, 2, None)
    assert report["columns"]["CO(GT)"].items() >= {"missing": 1, "mean": 1.5}.items()
    assert "data.date_format=day_first" in report["warnings"][0]
    assert [each.name for each in tmp_path.iterdir()] == ["a (1).csv"]


def test_users_text_stays_text_and_a_stray_word_fails_the_command(tmp_path):
    (tmp_path / "a.csv").write_text("[red]a[/red],b\x1b[2J\n1,1\n2,\x1b[31mx\n3,3\n4,4\n")
    done = run(tmp_path, "data.path=a.csv")
    assert "[red]a[/red]" in done.stdout
    assert "b\\x1b[2J" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert done.returncode == 2
    assert done.stderr.startswith("error: a.csv, line 3")


def test_a_name_with_an_unusual_space_is_listed_as_the_file_spells_it(cli, tmp_path):
    names = ["level\xa0m", "温度\u3000A"]
    (tmp_path / "a.csv").write_text(",".join(names) + "\n1,1\n2,2\n", encoding="utf-8")
    listed = cli("inspect", "data.path=a.csv").out
    assert all(each in listed for each in names)


def test_an_error_leaves_an_empty_working_folder_in_place(tmp_path):
    done = run(tmp_path, "data.path=absent.csv")
    assert "does not exist" in done.stderr
    assert tmp_path.is_dir()


def test_it_says_that_it_does_not_read_a_test_file():
    [warning] = inspect_table(Table(path=clean(), test_path=clean()))["warnings"]
    assert warning.startswith("data.test_path was not read")
