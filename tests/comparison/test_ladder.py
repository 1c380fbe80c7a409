"""The ladder of unroll lengths: one network, its advice, and the findings that are read off it."""

import numpy as np
import pytest
from made_arms import made_arm
from running import record_in
from support import plant_table, strict_json

import tfbptt
from tfbptt.comparison.findings import findings
from tfbptt.comparison.ladder import Ladder, unroll_lengths
from tfbptt.comparison.recommend import recommend

MODEL, NEVER = "output_recurrent", "output_recurrent+never"
SHARED = np.random.default_rng(0).lognormal(0, 0.3, (1, 20))


def arm_at(name, error, luck=(1, 1.002, 0.998)):
    return made_arm(name, SHARED * np.square(error * np.array(luck))[:, None])


def judged(errors, others=(), own_ends=None):
    """The advice and the finding on own outputs, for rungs at 1, 2, 4 and so on."""
    rungs = {1 << n: arm_at(NEVER if n else MODEL, each) for n, each in enumerate(errors)}
    ladder = Ladder(MODEL, rungs, "rmse")
    arms = [*(own_ends or (rungs[1], rungs[ladder.top])), *others, made_arm("linear", 9 * SHARED)]
    found = {each["id"]: each for each in findings(arms, "rmse", ladder=ladder)}
    return recommend(arms, "rmse", ladder), found["own_outputs"]


def test_the_lengths_double_up_to_the_longest():
    assert [unroll_lengths(n) for n in (2, 8, 24)] == [[1, 2], [1, 2, 4, 8], [1, 2, 4, 8, 16, 24]]


@pytest.mark.parametrize(
    ("errors", "arm", "unroll", "verdict"),
    [
        ((1, 0.9, 0.7, 0.702, 0.699), NEVER, 4, "helps"),
        ((1, 1.1, 1.2, 1.3, 1.3), MODEL, 1, "hurts"),
        ((1, 1, 0.999, 1, 0.998), MODEL, 1, "no_difference"),
    ],
)
def test_the_advice_is_the_shortest_length_that_is_as_good_as_the_best(
    errors, arm, unroll, verdict
):
    advice, finding = judged(errors)
    assert (advice["arm"], advice["unroll"], finding["verdict"]) == (arm, unroll, verdict)
    assert "advi" not in finding["text"] and not finding["beside_advice"]
    assert ("0.70 times the validation error of teacher forcing" in advice["text"]) == (unroll > 1)


def test_a_best_length_between_the_ends_is_advised_and_the_finding_says_why_it_differs():
    advice, finding = judged((1, 0.9, 0.8, 1.1, 1.3), [arm_at("hybrid", 0.9)])
    assert (advice["arm"], advice["unroll"], finding["verdict"]) == (NEVER, 4, "hurts")
    assert "That is at unroll length 16. The advised 4" in finding["text"]


def test_advice_on_another_model_than_the_recommended_one_says_so():
    advice, _ = judged((1, 0.8), [arm_at("hybrid", 0.5)])
    assert advice["arm"] == "hybrid" and f"If you use {MODEL} instead" in advice["text"]


def test_a_recommended_arm_off_the_ladder_says_how_far_it_unrolls():
    other = arm_at("hybrid+never", 0.5)
    other.records[0]["forcing"] = {"name": "never", "unroll": 24}
    text = judged((1, 1.2), [other])[0]["text"]
    assert f"It unrolls 24 steps. If you use {MODEL} instead, do not unroll it" in text


def test_settings_that_suit_one_end_alone_decide_no_verdict():
    _, finding = judged((1, 0.7), own_ends=(arm_at(MODEL, 0.7), arm_at(NEVER, 0.7)))
    assert finding["ratio"]["mean"] == pytest.approx(0.7)
    assert finding["verdict"] == "cannot_tell" and "own best settings" in finding["text"]


def test_one_seed_gives_no_verdict():
    one = [made_arm(name, SHARED * error) for name, error in ((MODEL, 1), (NEVER, 0.1))]
    for arm in one:
        arm.kind = "network"
    arms = [*one, made_arm("linear", SHARED)]
    assert {each["verdict"] for each in findings(arms, "rmse")} == {"cannot_tell"}
    assert "may be luck" in recommend(arms, "rmse")["text"]


@pytest.mark.filterwarnings("ignore")
def test_a_comparison_climbs_with_one_network_and_loads_the_advised_rung(cli, tmp_path):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    keys = ["data=table", "data.path=a.csv", "data.inputs=[valve]", "data.targets=[level]"]
    keys += ["data.length=12", "steps=4", "validations=1", "seeds=2", "trials=3", "search=full"]
    done = cli("compare", *keys, f"arms=[{MODEL},{NEVER},{MODEL}+detached]", "hydra.run.dir=run")
    record = strict_json(tmp_path / "run/compare.json")
    ladder = record["ladder"]
    assert [each["unroll"] for each in ladder] == [1, 2, 4, 6]
    runs = [record_in(tmp_path / "run" / each["runs"][0]) for each in ladder]
    assert [each["forcing"].get("unroll") for each in runs] == [None, 2, 4, 6]
    runs.append(record_in(tmp_path / "run" / record["arms"][2]["runs"][0]))
    held = [{k: v for k, v in each["config"].items() if "forc" not in k} for each in runs]
    assert all(each == held[0] for each in held)
    assert ladder[0]["span"] < ladder[1]["span"] < ladder[2]["span"] < ladder[3]["span"]
    assert all(each["step_ms"] and each["saved_bytes"] and each["free"]["high"] for each in ladder)
    found = {each["id"]: each["ratio"]["mean"] for each in record["findings"]}
    assert found["own_outputs"] == pytest.approx(ladder[-1]["validation"] / ladder[0]["validation"])
    detached = record["arms"][2]["validation"]
    assert found["feedback_gradient"] == pytest.approx(ladder[-1]["validation"] / detached)
    assert done.out.startswith("Use ")
    advised = record_in(tmp_path / "run" / record["recommendation"]["run"])
    assert tfbptt.load(tmp_path / "run").record["identity"] == advised["identity"]
