"""Stored records are migrated and checked where they are read, and identities stay the same."""

import json
import pickle
from dataclasses import dataclass
from pathlib import Path

import pytest

from tfbptt import UserError
from tfbptt.core import migrations
from tfbptt.core.checkpoints import load_checkpoint
from tfbptt.core.migrations import Added, as_first_released, migrated_config
from tfbptt.core.records import COMPARISON, RESULT, SWEEP, read_record
from tfbptt.core.stored import OtherRun, read_comparison, read_run
from tfbptt.data import Plant
from tfbptt.training.settings import Settings, describe

TESTS = Path(__file__).parents[1]
FIRST, SECOND = TESTS / "format1", TESTS / "released/d835dd5"
SOAP = "tfbptt.optim.soap.SOAP"


def test_every_stored_record_is_accepted():
    assert len([read_run(each) for each in TESTS.rglob(RESULT)]) > 70
    assert len([read_comparison(each) for each in TESTS.rglob(COMPARISON)]) > 5


def test_an_old_record_is_read_in_todays_form():
    run = read_run(FIRST / "run" / RESULT)
    assert (run["stopped_at"], run["time"]["busy"], run["memory"]["peak_bytes"]) == (None,) * 3
    assert (run["config"]["condition"], run["config"]["data"]["scale"]) == (False, None)
    linear = read_run(FIRST / "comparison/linear" / RESULT)
    assert linear["folds"] == [] and "condition" not in linear["config"]
    comparison = read_comparison(FIRST / "comparison" / COMPARISON)
    assert (comparison["findings"], comparison["config"]["search"]) == ([], "full")
    planned = read_record(TESTS / "released/886e7c7/sweep" / SWEEP)["runs"].values()
    assert [each["config"]["window"] for each in planned] == [0] * 3


def test_a_moved_class_has_its_present_path_wherever_it_was_stored():
    for config in (
        read_run(SECOND / "run" / RESULT)["config"],
        read_comparison(SECOND / "full" / COMPARISON)["config"],
        load_checkpoint(SECOND / "run/best.ckpt")["hyper_parameters"],
    ):
        assert config["optimizer"]["_target_"] == SOAP


def test_an_old_checkpoint_gets_the_old_value_of_each_new_argument(monkeypatch):
    monkeypatch.setitem(migrations._ADDED, "model.cell", Added("tanh", ["hybrid"]))
    saved = load_checkpoint(FIRST / "comparison/output_recurrent/trial0-seed0/best.ckpt")
    arguments = saved["hyper_parameters"]
    assert (arguments["condition"], saved["intervals"]) == (False, None)
    assert not {"window", "steps", "model", "name", "cell"} & arguments.keys()


@pytest.mark.parametrize(
    "record",
    [
        {
            "status": "failed",
            "error": "no file",
            "identity": "a",
            "config": {"steps": 1, "data": 3},
        },
        {"status": "finished", "identity": "a", "steps": 3, "validation": None},
        {"status": "finished", "identity": "a", "accuracy": 0.9, "time": 2.0},
    ],
    ids=["refused", "tuning trial", "measurement"],
)
def test_a_trial_that_is_no_whole_fit_is_accepted(record, tmp_path):
    (tmp_path / RESULT).write_text(json.dumps({"format": 1, **record}))
    assert read_run(tmp_path / RESULT)["status"] == record["status"]


def altered(file, folder, changes):
    """A copy with a new value, or none for `...`, at each dotted key."""
    record = json.loads(file.read_text())
    for key, value in changes.items():
        *groups, last = (int(each) if each.isdigit() else each for each in key.split("."))
        part = record
        for each in groups:
            part = part[each]
        part.pop(last) if value is ... else part.__setitem__(last, value)
    (folder / file.name).write_text(json.dumps(record))
    return folder / file.name


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("status", "done"),
        ("accuracy", ...),
        ("config", ...),
        ("config.model", 3),
        ("time", []),
        ("data.files", None),
        ("accuracy.free", "low"),
        ("accuracy.free", 1e200),
        ("accuracy.forced", float("nan")),
        ("accuracy.long_run", {"kl": "far"}),
        ("parameters", 10**400),
        ("time.step_ms", 10**400),
        ("curve.0.free", -1e200),
    ],
)
def test_a_damaged_run_is_refused(key, value, tmp_path):
    with pytest.raises(UserError, match=r"result\.json is damaged: .* Restore"):
        read_run(altered(SECOND / "run" / RESULT, tmp_path, {key: value}))


def test_a_run_that_diverged_may_hold_any_number(tmp_path):
    changes = {
        "status": "diverged",
        "accuracy.forced": 1e200,
        "accuracy.free_by_group": {"a": None},
    }
    assert read_run(altered(SECOND / "run" / RESULT, tmp_path, changes))["status"] == "diverged"


@pytest.mark.parametrize(("key", "value"), [("arms", 3), ("arms.0.free", ...), ("metric", None)])
def test_a_damaged_comparison_is_refused(key, value, tmp_path):
    with pytest.raises(UserError, match=r"compare\.json is damaged"):
        read_comparison(altered(SECOND / "full" / COMPARISON, tmp_path, {key: value}))


@pytest.mark.parametrize(("before", "now"), [(True, False), (0, 4), ("all", None), (None, 0)])
@pytest.mark.parametrize("group", ["", "model", "forcing", "device", "data"])
def test_a_new_option_may_have_any_default(group, before, now, monkeypatch):
    old = read_run(SECOND / "run" / RESULT)["config"]
    hashed = as_first_released(old)
    monkeypatch.setitem(migrations._ADDED, f"{group}.new".lstrip("."), Added(before))
    config = migrated_config(old)
    keys = config[group] if group else config
    assert keys["new"] == before
    assert as_first_released(config) == hashed
    keys["new"] = now
    assert as_first_released(config) != hashed


def test_a_new_option_of_one_data_class_leaves_the_others_alone(monkeypatch):
    @dataclass(kw_only=True)
    class Mine(Plant):
        pass

    def identities():
        return [describe(each, Settings())["identity"] for each in (Plant(), Mine())]

    before = identities()
    monkeypatch.setitem(migrations._ADDED, "data.seed", Added(0, ["Table"]))
    assert identities() == before
    monkeypatch.setitem(migrations._ADDED, "data.seed", Added(0, ["Plant"]))
    assert not {*identities()} & {*before}, "a subclass has its base's options"


def test_another_run_is_refused_with_the_keys_that_go_on_with_it():
    stored = {"lr": 0.1, "model": {"name": "output_recurrent"}, "data": {"path": "a.csv"}}
    asked = {"lr": 0.2, "model": {"name": "hybrid", "cell": "gru"}, "data": {"path": "b.csv"}}
    error = pickle.loads(pickle.dumps(OtherRun(Path("run"), stored, asked, same_files=True)))
    assert (error.stored, error.absent) == (
        {"lr": 0.1, "model": "output_recurrent"},
        ["model.cell"],
    )
    assert "lr is 0.1 there, not 0.2" in str(error)
    assert OtherRun(Path("run"), stored, asked).stored["data.path"] == "a.csv"


@pytest.mark.parametrize(
    ("stored", "asked", "cause"),
    [
        ({"path": "a.csv"}, {"path": "a.csv"}, "the data's file a.csv has changed"),
        ({"path": "DataFrame 1"}, {"path": "DataFrame 2"}, "passed from Python"),
        ({"_target_": "A"}, {"_target_": "B"}, "its data is A, not B"),
    ],
)
def test_no_keys_lead_to_a_run_on_other_data(stored, asked, cause):
    error = OtherRun(Path("run"), {"data": stored}, {"data": asked})
    assert cause in str(error) and not error.stored
