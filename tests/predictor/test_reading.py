"""New data is read as the training data was, and targets after the warm-up are never read."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfbptt.core.errors import UserError
from tfbptt.data.table import Table
from tfbptt.predictor.reading import read_for_model, read_step

ROWS = 60
FRAME = pd.DataFrame(
    {
        "date": pd.date_range("2024-01-01", periods=ROWS).strftime("%d/%m/%Y"),
        "valve": [None if row == 30 else f"{row + 1}.125" for row in range(ROWS)],
        "mode": ["auto", "manual", "auto"] * (ROWS // 3),
        "level": [f"{row + 1}.250" for row in range(ROWS)],
        "flow": [f"{row}.5" for row in range(ROWS)],
    }
)
JUNK = [
    "",
    "",
    "NA",
    "Total",
    "level",
    "later",
    "1,5",
    "1.234,5",
    "7",
    "a;b c",
    "# no",
    "2024-01-01",
]


def schema_of(frame, **keys):
    return Table(path=frame, **keys).build().schema


@pytest.mark.parametrize(
    ("names", "inputs", "targets"),
    [
        (["level"], [], ["level"]),
        (["level", "flow"], [], ["level", "flow"]),
        (["date", "level"], [], ["level"]),
        (["valve", "level"], ["valve"], ["level"]),
        (["level", "valve"], ["valve"], ["level"]),
        (["level", "mode"], ["mode"], ["level"]),
        (["date", "valve", "mode", "level"], ["valve", "mode"], ["level"]),
    ],
)
@settings(max_examples=12)
@given(
    junk=st.lists(st.sampled_from(JUNK), min_size=1, max_size=3),
    warmup=st.sampled_from([0, 1, 5]),
    separator=st.sampled_from(",\t"),
)
def test_targets_after_the_warmup_change_nothing(
    tmp_path_factory, names, inputs, targets, junk, warmup, separator
):
    schema = {"inputs": inputs, "targets": targets, "categories": {"mode": ["auto", "manual"]}}
    frame, file = FRAME[names].copy(), tmp_path_factory.getbasetemp() / "future.csv"
    for name in targets:
        frame.loc[warmup:, name] = (junk * ROWS)[warmup:ROWS]
    frame.to_csv(file, index=False, sep=separator)
    file.write_text(file.read_text().replace('""', ""))
    [read] = read_for_model(file, schema, warmup)
    [clean] = read_for_model(FRAME[names], schema, None)
    assert len(read.x) == ROWS
    np.testing.assert_array_equal(read.x, clean.x)
    np.testing.assert_array_equal(read.y, FRAME[targets][:warmup].astype(float))
    np.testing.assert_array_equal(read.time, clean.time)


def test_each_series_has_its_own_warmup_at_its_oldest_rows(tmp_path):
    frame = pd.concat([FRAME.assign(site="b"), FRAME[:40].assign(site="a")])
    schema = schema_of(frame, targets="level", inputs="valve", group="site")
    frame.loc[frame.index >= 2, "level"] = "unknown"
    frame[::-1].rename(columns=str.upper).to_excel(tmp_path / "new.xlsx", index=False)
    series = read_for_model(tmp_path / "new.xlsx", schema, 2)
    assert [(each.track.label, len(each.x)) for each in series] == [("a", 40), ("b", 60)]
    for each in series:
        assert each.y.tolist() == [[1.25], [2.25]]
        assert each.x[0] == 1.125
        assert each.time[0] == np.datetime64("2024-01-01")
    with pytest.raises(UserError, match="column LEVEL: 'unknown'"):
        read_for_model(tmp_path / "new.xlsx", schema, 3)


def test_an_empty_row_between_dated_ones_is_no_step(tmp_path):
    (file := tmp_path / "new.csv").write_text("date,level\n2024-01-01,1\n,\n2024-01-02,\n,\n")
    [read] = read_for_model(file, schema_of(FRAME, targets="level"), 1)
    assert len(read.x) == 2


def test_without_a_warmup_the_targets_may_be_absent(tmp_path):
    schema = schema_of(FRAME, targets="level", inputs="valve")
    (file := tmp_path / "plan.csv").write_text("valve\n1\n\n3\n")
    [read] = read_for_model(file, schema, 0)
    np.testing.assert_array_equal(read.x[:, 0], [1, np.nan, 3])
    assert read.y.shape == (0, 1)
    with pytest.raises(UserError, match="no column 'level'"):
        read_for_model(file, schema, 1)


def test_a_short_file_follows_the_training_files_date_order_and_keeps_its_gaps():
    schema = schema_of(FRAME, targets="level")
    [read] = read_for_model(FRAME[:12].drop(5), schema, 100)
    assert read.time[1] == np.datetime64("2024-01-02")
    assert (read.x.shape, read.y.shape) == ((11, 0), (11, 1))


def test_the_training_files_decimal_mark_applies_only_to_a_file_like_it(tmp_path):
    file = tmp_path / "any.csv"
    FRAME.astype({"flow": float}).to_csv(file, sep=";", decimal=",", columns=["mode", "flow"])
    schema = schema_of(file, targets="flow")
    for separator, expected in ((";", 1234), (",", 1.234)):
        file.write_text(f"mode{separator}flow\nauto{separator}1.234\n")
        assert read_for_model(file, schema, 1)[0].y.tolist() == [[expected]]


def test_one_step_is_encoded_as_a_file_is():
    frame = FRAME.assign(gear=[1, 2, 3] * 20, on=[True, False] * 30)
    inputs = ["valve", "mode", "gear", "on"]
    schema = schema_of(frame, targets="level", inputs=inputs, categories="gear", missing=[-200])
    new = pd.DataFrame(
        {
            "VALVE": [0.1, -200, None, 2.5],
            "mode": ["manual", "never seen", None, "auto"],
            "gear": [2.0, 1.0, np.nan, 3.0],
            "on": [True, False, False, True],
        }
    )
    [read] = read_for_model(new, schema, 0)
    assert read.x[0].tolist() == [0.1, 0, 1, 0, 1, 0, 1]
    np.testing.assert_array_equal(read.x[1], [np.nan, 0, 0, 1, 0, 0, 0])
    stepped = [read_step(row, inputs, schema, [])[0] for row in new.to_dict("records")]
    np.testing.assert_array_equal(stepped, read.x)
    with pytest.raises(UserError, match="no column 'mode'"):
        read_step({"valve": 1}, inputs, schema, [])
    with pytest.raises(UserError, match="valve is 'open'"):
        read_step({"valve": "open"}, inputs, schema, [])
    with pytest.raises(UserError, match="a dict with a value for each of: valve, mode"):
        read_step([0.1, "auto", 1, True], inputs, schema, [])
