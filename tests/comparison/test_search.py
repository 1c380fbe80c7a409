"""The search, the choice among its trials, and what a comparison's folder reuses."""

import numpy as np
import pandas as pd
import pytest
from support import plant_table, strict_json

from tfbptt import UserError
from tfbptt.comparison.arm_settings import arm_settings
from tfbptt.comparison.candidates import Candidates
from tfbptt.comparison.choice import NO_CHOICE, choose
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.run import run_comparison
from tfbptt.comparison.search import Search
from tfbptt.data import Table
from tfbptt.data.windows import Windows
from tfbptt.execution.launchers import IN_PROCESS
from tfbptt.training.defaults import Defaults
from tfbptt.training.settings import Settings

BASE = {"model": {"width": 8, "skip": True}, "steps": 20, "validations": 1, "condition": True}


def noisy(rows):
    table = plant_table(rows)
    return table.assign(level=table.level + np.random.default_rng(0).normal(0, 5, rows))


def plant(rows):
    return Table(path=noisy(rows), inputs=["valve"], targets=["level"], length=16)


def halving(*arguments, given=("steps",), **keys):
    plan = Plan(*arguments, search="halving", **keys)
    plan.leave_alone(list(given))
    return plan


def scored(errors):
    return [{"blocks": {"total": list(errors), "count": [1] * len(errors)}}]


def searched(plan, error, data=None, base=None, shares=(1,), arms=("hybrid",)):
    """With `error(arm, settings, share)` in place of the fits. Gives the winners and the rounds."""
    data, rounds = data or Windows(plant(600)), []
    defaults = Defaults(base or Settings(**BASE), data, plan.given, plan.tune, plan.adapts)

    def validate(asked, share):
        rounds.append((share, asked))
        return {key: scored([error(key[0], each, share)] * 8) for key, each in asked.items()}

    def settings_of(arm, change):
        return arm_settings(defaults.settings(change), arm, data)

    search = Search(arms, Candidates(defaults, plan, {}, 512), settings_of, validate, "mse", shares)
    return search.winners(), rounds


def tried(rounds):
    return [each for _, asked in rounds for each in asked.values()]


def test_each_stage_starts_from_the_best_so_far():
    def error(_arm, each, _share):
        model = each.model
        return 4 - (model.get("output_lags") == 2) - (model.get("cell") == "gru")

    winners, _ = searched(halving(trials=10, given=()), error)
    assert winners["hybrid"].change == {"cell": "gru", "lags": 2}


def test_validation_chooses_the_optimiser_and_one_width_for_all_arms():
    def error(arm, each, _share):
        wide = each.model["width"] > 12
        return 4 - ("SOAP" in each.optimizer["_target_"]) + wide * (0.2 if "+" in arm else -1)

    arms = "hybrid", "output_recurrent", "hybrid+never"
    winners, rounds = searched(halving(trials=10, given=()), error, arms=arms)
    assert {(w.change["optimizer"], w.change["width"]) for w in winners.values()} == {("soap", 20)}
    names = {each.optimizer["_target_"].rpartition(".")[2] for each in tried(rounds)}
    assert names == {"LBFGS", "SOAP", "AdamW"}
    assert all(each.full_batch or each.optimizer["weight_decay"] < 1 for each in tried(rounds))


def test_the_best_third_is_tried_again_with_more_steps():
    def error(_arm, each, share):
        lags = each.model.get("output_lags", 1)
        return {2: 1, 8: 2}.get(lags, 3) if share < 1 else {8: 1}.get(lags, 2)

    plan = halving(trials=11, tune=["lags"])  # past the usual count, further values are tried
    winners, rounds = searched(plan, error, Windows(plant(9000)), shares=(0.1, 1))
    assert sorted(each.model["output_lags"] for each in rounds[-1][1].values()) == [2, 8]
    assert winners["hybrid"].change == {"lags": 8}
    assert {each["round"] for each in winners["hybrid"].tuning} == {1, 2}


def test_more_trials_only_add_to_the_list_and_what_is_fixed_stays():
    few, many = (tried(searched(halving(trials=n), lambda *_: 1)[1]) for n in (5, 15))
    assert many[:5] == few and len(many) == 15
    plan = halving(trials=30, given=["optimizer.momentum", "data.length", "steps", "model.width"])
    every = tried(searched(plan, lambda *_: 1)[1])
    assert len({each.model.get("output_lags") for each in every}) > 3
    kept = {(e.optimizer["_target_"], e.window, e.steps, e.model["width"]) for e in every}
    assert kept == {("torch.optim.Adam", 0, 20, 8)}


def test_alternatives_follow_the_first_trial_unless_their_key_is_fixed():
    def changes(**keys):
        plan = Plan(alternatives=[{"lr": 0.5, "lags": 3}, {"lags": 7}], **keys)
        return [(e.lr, e.model.get("output_lags")) for e in tried(searched(plan, lambda *_: 1)[1])]

    assert changes(trials=3) == [(0.01, None), (0.5, 3), (0.01, 7)]
    assert changes(trials=2, tune=["lags"]) == [(0.01, None), (0.01, 3)]


def test_a_fixed_window_holds_whatever_a_trial_reads():
    steps = np.arange(3000)
    wave = np.sin(steps * np.pi / 12) + np.random.default_rng(0).normal(0, 0.1, len(steps))
    data = Windows(Table(path=pd.DataFrame({"y": wave}), targets=["y"], horizon=4))

    def furthest(*given):
        plan, base = halving(trials=30, given=given), Settings(**BASE, window=20)
        every = tried(searched(plan, lambda *_: 1, data, base)[1])
        return max(each.model.get("difference", 0) for each in every)

    assert furthest("window") <= 10 < furthest()


def test_a_tie_keeps_the_first_trial_and_one_that_diverged_never_wins():
    errors = np.random.default_rng(0).lognormal(0, 1, 16)
    level = errors + 0.3 * (-1) ** (np.arange(16) // 2) - 0.01
    assert choose("mse", [scored(errors + 1), scored(level + 1)])[0] == 0
    assert choose("mse", [scored(errors), scored(0.9 * errors)]) == (1, NO_CHOICE)
    assert choose("mse", [[None], scored(errors)])[0] == 1
    assert choose("accuracy", [scored([0.5] * 8), scored([0.9] * 8)])[0] == 1


def test_the_luck_of_a_choice_among_equal_trials_is_measured():
    random, flattered, measured = np.random.default_rng(0), [], []
    for _ in range(100):
        errors = 1 + 0.2 * random.normal(size=(10, 16))
        winner, choice = choose("mse", list(map(scored, errors)))
        flattered.append(-np.log(errors[winner].mean()))
        measured.append(choice.flattery)
    assert np.mean(flattered) > 0.04
    assert np.mean(measured) == pytest.approx(np.mean(flattered), rel=0.35)


def kept_in(folder):
    return strict_json(folder / "trials.json")["scores"]


@pytest.mark.slow
def test_raising_seeds_trials_or_effort_repeats_no_fit(tmp_path):
    source, before, scores = plant(7000), {}, {}
    for keys in ({}, {"seeds": 2}, {"seeds": 2, "trials": 5}, {"effort": 2.0}):
        plan = halving(**{"arms": ["hybrid"], "seeds": 1, "trials": 4} | keys)
        record = run_comparison(source, Settings(**BASE), plan, tmp_path)
        now = {each: each.read_bytes() for each in tmp_path.rglob("result.json")}
        assert before.items() < now.items()
        assert all(kept_in(tmp_path)[name] == each for name, each in scores.items())
        before, scores = now, kept_in(tmp_path)
    assert len(scores) <= 5 + 2 + 2  # the first round, and the second at two efforts
    assert strict_json(tmp_path / record["arms"][0]["best_run"] / "result.json")["steps"] == 40
    with pytest.raises(UserError, match="other settings or data"):
        run_comparison(source, Settings(**BASE, lr=0.5), plan, tmp_path)


def test_a_ranked_trial_leaves_no_file_and_a_killed_comparison_repeats_none(tmp_path):
    worked, allowed = [], [3]

    def counting(title, trials, _steps_to_come=0):
        for trial in (each for each in trials if "Tuning" in title and not each.result()):
            if len(worked) == allowed[0]:
                raise KeyboardInterrupt
            worked.append(trial()["identity"])
        return IN_PROCESS(title, trials)

    given = plant(600), Settings(**BASE | {"steps": 2})
    plan = halving(["hybrid"], 1, 4, given=["steps"])
    with pytest.raises(KeyboardInterrupt):
        run_comparison(*given, plan, tmp_path, counting)
    allowed[0] = None
    record = run_comparison(*given, plan, tmp_path, counting)
    assert len(worked) == len(set(worked)) >= 4 == len(record["arms"][0]["tuning"])
    assert len(list(tmp_path.rglob("result.json"))) == len(record["arms"])


@pytest.mark.parametrize("effort", [0.5, 1.0])
def test_short_fits_get_a_note_on_their_findings(tmp_path, effort):
    plan = Plan(["hybrid"], seeds=1, effort=effort)
    notes = run_comparison(plant(600), Settings(**BASE), plan, tmp_path)["notes"]
    assert any("learns sooner" in each for each in notes) == (effort < 1)


@pytest.mark.parametrize("given", [["steps"], []], ids=["soap", "lbfgs"])
def test_cross_validation_reads_no_test_row_and_the_model_has_all_others(given, tmp_path):
    table, records = noisy(300), {}
    rows = {"plain": slice(0), "test": slice(255, None)}
    for name, changed in rows.items():
        tampered = table.copy()
        tampered.iloc[changed] *= 1.01
        source = Table(path=tampered, inputs=["valve"], targets=["level"], length=16)
        plan = halving(["hybrid+never"], 1, 2, given=given)
        base = Settings(**BASE | {"steps": 4})
        records[name] = run_comparison(source, base, plan, tmp_path / name)
    plain, test = ([(a["tuning"], a["validation"]) for a in records[n]["arms"]] for n in rows)
    assert plain == test
    record = records["plain"]
    assert record["validation_blocks"] == 4
    assert record["race"]["step_ms"]["hybrid+never"] == record["arms"][0]["step_ms"]
    run = strict_json(tmp_path / "plain" / record["arms"][0]["best_run"] / "result.json")
    assert (run["config"]["keep"], run["steps"], run["best_step"]) == ("last", 6, 6)
