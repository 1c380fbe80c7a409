"""Halving, effort, and what a comparison's folder reuses."""

import numpy as np
import pandas as pd
import pytest
from support import plant_table, strict_json

from tfbptt import UserError
from tfbptt.comparison.candidates import candidates
from tfbptt.comparison.plan import Plan, changed
from tfbptt.comparison.run import run_comparison
from tfbptt.comparison.search import halve
from tfbptt.data import Table
from tfbptt.data.windows import Windows
from tfbptt.training.settings import Settings

BASE = {"model": {"width": 8, "skip": True}, "steps": 20, "validations": 1, "condition": True}


def plant(rows):
    return Table(path=plant_table(rows), inputs=["valve"], targets=["level"], length=16)


def test_poor_trials_are_dropped_early_and_every_arm_spends_alike():
    asked = []

    def validate(number, alive):
        asked.append(sorted(alive))
        # The later round reverses the order, and a trial that ran away has no score.
        return {
            (a, n): None if n == 0 else (-n if number else n + 9 * (a == "b" and n < 4))
            for a, n in alive
        }

    trials = {(arm, trial): None for trial in range(9) for arm in "ab"}
    chosen, last = halve(trials, [0.1, 0.3], "rmse", validate)
    assert asked[1] == [("a", 1), ("a", 2), ("a", 3), ("b", 4), ("b", 5), ("b", 6)]
    assert chosen == {"a": 3, "b": 6}
    assert (last["a", 3]["round"], last["a", 4]["round"]) == (2, 1)


def test_more_trials_only_add_to_the_list_and_what_is_fixed_stays():
    data, base = Windows(plant(600)), Settings(**BASE)
    few, many = (candidates(base, data, Plan(trials=n, search="halving")) for n in (5, 30))
    assert many[:5] == few and len(many) == 30
    plan = Plan(trials=30, search="halving")
    plan.leave_alone(["optimizer.momentum", "data.length", "steps"])
    varied = {key for change in candidates(base, data, plan) for key in change}
    assert "lags" in varied and not varied & {"optimizer", "window", "steps"}


def test_a_fixed_window_holds_whatever_a_trial_reads():
    steps = np.arange(3000)
    wave = np.sin(steps * np.pi / 12) + np.random.default_rng(0).normal(0, 0.1, len(steps))
    data = Windows(Table(path=pd.DataFrame({"y": wave}), targets=["y"], horizon=4))

    def furthest(*given):
        plan = Plan(trials=30, search="halving")
        plan.leave_alone(list(given))
        tried = candidates(Settings(**BASE, window=20), data, plan)
        return max(each.get("difference", 0) for each in tried)

    assert furthest("window") <= 10 < furthest()


def test_a_trial_drops_no_recurrent_weights_of_a_cell_without_them():
    def rate(cell):
        return changed(Settings(model={"cell": cell}), {"dropout": 1}, 0).model["recurrent_dropout"]

    assert rate("mingru") == 0 < rate("lstm")


def test_steps_and_precision_follow_from_the_rows():
    def first(table):
        data = Windows(Table(path=table, inputs=["valve"], targets=["level"]))
        return candidates(Settings(), data, Plan(search="halving"))[0]

    valve = np.random.default_rng(0).normal(size=20_000)
    drive = first(pd.DataFrame({"valve": valve, "level": valve.cumsum().cumsum()}))
    assert drive["precision"] == "float64" and "precision" not in first(plant_table())
    assert drive["steps"] > 2 * first(plant_table())["steps"]


@pytest.mark.slow
def test_raising_seeds_trials_or_effort_repeats_no_fit(tmp_path):
    source, before = plant(3000), {}
    for keys in ({}, {"seeds": 2}, {"seeds": 2, "trials": 5}, {"effort": 2.0}):
        plan = Plan(**{"arms": ["hybrid"], "seeds": 1, "trials": 4, "search": "halving"} | keys)
        record = run_comparison(source, Settings(**BASE), plan, tmp_path)
        now = {each: each.read_bytes() for each in tmp_path.rglob("result.json")}
        assert before.items() < now.items()
        before = now
    assert len(list(tmp_path.glob("search/hybrid/trial*-steps1-*"))) == 5  # the first round
    assert strict_json(tmp_path / record["arms"][0]["best_run"] / "result.json")["steps"] == 18
    with pytest.raises(UserError, match="other settings or data"):
        run_comparison(source, Settings(**BASE, lr=0.5), plan, tmp_path)


@pytest.mark.parametrize("effort", [0.5, 1.0])
def test_short_fits_get_a_note_on_their_findings(tmp_path, effort):
    plan = Plan(["hybrid"], seeds=1, effort=effort)
    notes = run_comparison(plant(600), Settings(**BASE), plan, tmp_path)["notes"]
    assert any("learns sooner" in each for each in notes) == (effort < 1)


def test_halving_on_several_blocks_reads_no_test_row(tmp_path):
    table, records = plant_table(), []
    for name, factor in (("a", 1), ("b", -3)):
        changed = table.mul(np.where(table.index < 510, 1, factor), axis=0)
        source = Table(path=changed, inputs=["valve"], targets=["level"], length=16)
        plan = Plan(["hybrid+never"], 1, 2, search="halving")
        records.append(run_comparison(source, Settings(**BASE), plan, tmp_path / name))
    first, second = ([(a["tuning"], a["validation"]) for a in r["arms"]] for r in records)
    assert first == second
    assert records[0]["validation_blocks"] == 3
    assert records[0]["race"]["step_ms"]["hybrid+never"] == records[0]["arms"][0]["step_ms"]
