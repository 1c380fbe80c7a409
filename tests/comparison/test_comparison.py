"""`tfbptt compare`: its fairness, its statistics, and the cases whose answer is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from made_arms import made_arm
from support import MODEL_NAMES, plant_table, strict_json, weekly_table

from tfbptt import SequenceData, UserError
from tfbptt.comparison.arm_settings import Sizes, arm_settings
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.recommend import recommend
from tfbptt.comparison.run import run_comparison
from tfbptt.data import Plant, Table
from tfbptt.training.build import build_module
from tfbptt.training.settings import Settings
from tfbptt.training.subjects import changed

THREE = f"arms=[{','.join(MODEL_NAMES)}]"
PLANT = ["data=table", "data.path=a.csv", "data.inputs=[valve]", "data.targets=[level]"]


def arms_of(record):
    return {each["name"]: each for each in record["arms"]}


def winners(record):
    return [record["recommendation"]["arm"], *record["recommendation"]["tied"]]


@pytest.mark.parametrize(("shares", "alike"), [((1.0, 1.0), True), ((1.0, 0.4), False)])
def test_scores_at_equal_time_pool_no_busy_fit_with_an_idle_one(cli, monkeypatch, shares, alike):
    def free_share(_cores):
        return shares[bool(list(Path("run").glob("hybrid/*seed1")))]

    monkeypatch.setattr("tfbptt.training.callbacks.free_share", free_share)
    quick = "steps=3", "validations=1", "seeds=2", "trials=1", "model.width=4", "data.length=8"
    done = cli("compare", "data=plant", "arms=[hybrid]", *quick, "hydra.run.dir=run")
    assert done.code == 0, done.err
    record = strict_json(Path("run/compare.json"))
    runs = [strict_json(Path("run", each, "result.json")) for each in record["arms"][0]["runs"]]
    assert [bool(each["time"]["busy"]) for each in runs] == [False, not alike]
    assert bool(record["pace"]) == alike
    assert bool(record["race"]) != alike
    assert ("The score at equal time is left out" in Path("run/report.html").read_text()) != alike


def test_every_arm_gets_the_same_trials_seeds_and_size(cli, tmp_path):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    quick = (
        "steps=3",
        "validations=1",
        "data.length=16",
        "seeds=2",
        "trials=2",
        "seed=5",
        "search=full",
    )
    done = cli("compare", *PLANT, *quick, "hydra.run.dir=run")
    assert done.code == 0
    record = strict_json(tmp_path / "run/compare.json")
    arms = arms_of(record)
    assert list(arms)[:4] == [*MODEL_NAMES, "output_recurrent+never"]
    assert list(arms)[-3:] == ["mean", "persistence", "linear"]
    assert all(name in done.out for name in arms)
    networks = [each for each in arms.values() if each["kind"] == "network"]
    sizes = [each["parameters"] for each in networks]
    assert max(sizes) <= 1.05 * min(sizes)
    for arm in networks:
        runs = [strict_json(tmp_path / "run" / each / "result.json") for each in arm["runs"]]
        assert [(each["seed"], each["steps"]) for each in runs] == [(5, 3), (6, 3)]
        assert arm["settings"] | {"width": 0} in [
            t["settings"] | {"width": 0} for t in arm["tuning"]
        ]
        assert arm["validation"] == pytest.approx(np.mean([r["validation"]["score"] for r in runs]))
        a, b = (each["accuracy"]["free"] for each in runs)
        half = 12.7062 * abs(a - b) / 2
        assert list(arm["free"].values()) == pytest.approx(
            (a + b) / 2 + np.array([0, -half, half]), rel=1e-4
        )
    assert {len(each["tuning"]) for each in [*networks, arms["linear"]]} == {2}
    assert arms["output_recurrent"]["span"] < arms["output_recurrent+never"]["span"]
    assert record["recommendation"]["arm"] in record["recommendation"]["ranking"][:4]
    assert done.out.startswith("Use ") and len(done.out.splitlines()) <= 35


def test_what_the_user_sets_is_not_tuned(cli, tmp_path):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    quick = "steps=1", "data.length=16", "seeds=1", "arms=[hybrid]", "trials=3", "hydra.run.dir=run"
    assert cli("compare", *PLANT, *quick, "model.output_lags=3").code == 0
    tried = [
        each["settings"] for each in strict_json(tmp_path / "run/compare.json")["arms"][0]["tuning"]
    ]
    assert {each["output_lags"] for each in tried} == {3}
    assert {each["steps"] for each in tried} == {1}
    assert len(set(map(str, tried))) == len(tried) > 1


@pytest.mark.parametrize("cell", ["tanh", "gru", "lstm"])
@pytest.mark.parametrize("width", [16, 32, 100])
def test_parameter_counts_match_within_five_percent(cell, width):
    data, base = SequenceData(Plant(length=48)), Settings(model={"width": width, "cell": cell})
    changes = [changed(base, each) for each in ({}, {"lags": 16})]
    trials = [arm_settings(each, name, data) for name in MODEL_NAMES for each in changes]
    sized = Sizes(base, data).matched(dict(enumerate(trials))).values()
    sizes = [sum(p.numel() for p in build_module(each, data).parameters()) for each in sized]
    assert max(sizes) <= 1.05 * min(sizes)


@pytest.mark.parametrize("change", [{"width": 3}, {"lags": "many"}, {"lr": True}, {"lags": 1.5}])
def test_a_bad_alternative_is_refused(change):
    with pytest.raises(UserError, match="alternatives"):
        Plan(alternatives=[change])


def test_the_test_part_decides_nothing(tmp_path):
    table, records = plant_table(), []
    for name, factor in (("a", 1), ("b", -3)):
        changed = table.mul(np.where(table.index < 510, 1, factor), axis=0)
        source = Table(path=changed, inputs=["valve"], targets=["level"], length=16)
        settings = Settings(model={"width": 8}, steps=5, validations=1)
        records.append(run_comparison(source, settings, Plan(["hybrid"], 2, 3), tmp_path / name))
    for key in ("arm", "tied", "error_ratios"):
        assert records[0]["recommendation"][key] == records[1]["recommendation"][key]
    assert [a["tuning"] for a in records[0]["arms"]] == [a["tuning"] for a in records[1]["arms"]]


def test_a_fine_one_step_fit_whose_simulation_overflows_is_ranked_last(tmp_path, monkeypatch):
    def unstable(settings, data):
        """y(t) = 2.1 y(t-1) - 1.1 y(t-2) fits a smooth series well, and has a pole at 1.1."""
        module = build_module(settings, data)
        if settings.model["name"] == "output_recurrent" and settings.seed == 1:
            with torch.no_grad():
                module.network.stack.V.zero_()
                module.network.stack.S.copy_(torch.tensor([[0, 2.1, -1.1]]))
        return module

    monkeypatch.setattr("tfbptt.training.build.build_module", unstable)
    steps = np.arange(3000)
    table = pd.DataFrame({"x": np.cos(steps), "y": np.sin(steps / 20)})
    source = Table(path=table, inputs=["x"], targets=["y"], length=16)
    settings = Settings(model={"width": 8, "output_lags": 2, "skip": True}, steps=1, lr=0.0)
    record = run_comparison(source, settings, Plan(MODEL_NAMES, seeds=2), tmp_path)
    arm = arms_of(record)["output_recurrent"]
    run = strict_json(tmp_path / arm["runs"][1] / "result.json")
    assert (run["status"], run["accuracy"]["free"]) == ("diverged", None)
    assert run["accuracy"]["forced"] < 0.01
    assert (arm["diverged"], arm["validation"], arm["free"]["mean"]) == (1, None, None)
    assert record["recommendation"]["ranking"][-1] == "output_recurrent"
    assert "output_recurrent" not in winners(record)


@pytest.mark.parametrize("blocks", [5, 20])
def test_a_network_no_better_than_the_baseline_seldom_wins(blocks):
    random, wins = np.random.default_rng(0), 0
    for _ in range(100):
        shared = random.lognormal(0, 1, blocks)
        own = shared * random.lognormal(0, 0.3, (2, 1, blocks))
        arms = [
            made_arm("linear", own[0]),
            made_arm("hybrid", own[1] * random.lognormal(0, 0.02, (3, 1))),
        ]
        verdict = recommend(arms, "rmse")
        wins += verdict["arm"] == "hybrid" and not verdict["tied"] + verdict["undecided"]
    assert wins <= 5


@pytest.mark.parametrize(
    ("factors", "arm", "tied"),
    [
        ((0.9, 0.9, 0.9), "hybrid", []),  # small beside the blocks' spread, and clear when paired
        ((0.992, 0.992, 0.992), "linear", ["hybrid"]),
        ((0.7, 0.9, 1.2), "hybrid", ["linear"]),  # no sure lead, and the lesser error to expect
        ((0.3, 0.5, 1.2), "hybrid", []),  # far ahead on average, though not surely
        ((1.2, 1.2, 1.2), "linear", []),
    ],
)
def test_the_least_error_is_recommended_unless_a_simpler_arm_is_as_good(factors, arm, tied):
    shared = np.random.default_rng(0).lognormal(0, 1, (1, 20))
    arms = [made_arm("hybrid", shared * np.array(factors)[:, None]), made_arm("linear", shared)]
    verdict = recommend(arms, "rmse")
    assert (verdict["arm"], verdict["tied"]) == (arm, tied)


@pytest.mark.parametrize(("nats", "arm"), [(0.005, "output_recurrent"), (0.05, "hybrid")])
def test_likelihoods_tie_by_their_difference_whatever_their_size(nats, arm):
    shared = np.random.default_rng(0).normal(8, 1, (1, 20)).repeat(3, 0)
    arms = [made_arm("hybrid", shared, float), made_arm("output_recurrent", shared + nats, float)]
    assert recommend(arms, "nll")["arm"] == arm


@pytest.mark.slow
def test_on_a_random_walk_no_skill_over_persistence_is_reported(cli, tmp_path):
    walk = np.random.default_rng(0).normal(size=3000).cumsum()
    pd.DataFrame({"y": walk}).to_csv(tmp_path / "a.csv", index=False)
    quick = THREE, "seeds=2", "steps=100", "validations=2", "trials=2", "hydra.run.dir=run"
    assert cli("compare", "data=table", "data.path=a.csv", *quick).code == 0
    record = strict_json(tmp_path / "run/compare.json")
    assert "persistence" in winners(record)
    # A forecast that is only the delayed truth would score about 1 at every horizon.
    assert min(arm["free"]["mean"] for arm in record["arms"]) > 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=hybrid", "arms=[hybrid"),
        ("arms=[hybird]", "Did you mean hybrid?"),
        ("arms=[hidden_recurrent+never]", "Choose one of"),
        ("seeds=0", "seeds=0 is out of range"),
        ("tune=[height]", "lr, lags, difference"),
        ("engine=native", "Use engine=fused"),
        ("model.width=0", "model.width=0 is out of range"),
    ],
)
def test_bad_input_is_refused_before_anything_trains(cli, tmp_path, arguments, message):
    done = cli("compare", *arguments.split())
    assert done.code == 2
    assert message in done.err
    assert not list(tmp_path.rglob("result.json"))


def quick_compare(folder, table, trials=1, arms=("hybrid",), model=None, **source):
    settings = Settings(model={"width": 24, **(model or {})}, steps=2, validations=1)
    return run_comparison(
        Table(path=table, **source), settings, Plan(list(arms), 1, trials), folder
    )


def test_a_wild_value_in_the_test_part_is_named_and_decides_nothing(tmp_path):
    table = plant_table()
    table.loc[560, "valve"] = 1e9
    record = quick_compare(tmp_path, table, inputs=["valve"], targets=["level"])
    assert record["recommendation"]["arm"] == "linear"
    assert not any(arm["diverged"] for arm in record["arms"])
    assert any("valve" in note and "1000000000" in note for note in record["notes"])


def test_a_target_in_small_units_does_not_decide_alone(tmp_path):
    table = plant_table().assign(pascal=np.random.default_rng(1).normal(0, 1e5, 600))
    record = quick_compare(tmp_path, table, inputs=["valve"], targets=["level", "pascal"])
    assert record["recommendation"]["arm"] == "linear"
    each = strict_json(tmp_path / "linear/result.json")["accuracy"]["free_by_target"]
    assert each["level"] < 1
    pooled = np.sqrt(np.mean(np.square(list(each.values()))))
    assert arms_of(record)["linear"]["free"]["mean"] == pytest.approx(pooled)


def test_the_networks_are_offered_a_long_season_too(tmp_path):
    record = quick_compare(tmp_path, weekly_table(), trials=2)
    for name in ("hybrid", "linear"):
        assert arms_of(record)[name]["settings"]["difference"] == 52


def test_no_model_reads_further_back_than_a_test_file_allows(tmp_path):
    table = weekly_table()
    record = quick_compare(
        tmp_path, table[:700], trials=4, test_path=table[700:], test_continues=False
    )
    for arm in (arms_of(record)[name] for name in ("hybrid", "linear")):
        for tried in (each["settings"] for each in arm["tuning"]):
            assert max(tried.get("output_lags", 1), tried.get("difference", 0)) <= 32


def test_without_inputs_all_models_read_equally_far_back():
    data, base = SequenceData(Table(path=weekly_table())), Settings(model={"output_lags": 24})
    modules = [build_module(arm_settings(base, name, data), data) for name in MODEL_NAMES]
    assert [each.network.past_y[0] for each in modules] == [24] * 3


def test_changes_that_were_never_observed_are_not_tried(tmp_path):
    table = pd.DataFrame({"t": np.arange(600), "y": np.sin(np.arange(600) / 5)})
    table.loc[1::2, "y"] = np.nan
    record = quick_compare(tmp_path, table, trials=3, targets=["y"], horizon=200)
    tried = [each["settings"] for arm in record["arms"] for each in arm["tuning"]]
    assert 1 not in [each.get("difference") for each in tried]
    assert any("90 steps" in note and "horizon of 200" in note for note in record["notes"])
