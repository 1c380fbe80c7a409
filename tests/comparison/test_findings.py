"""The five findings: their error rate, verdicts and words, on made-up scores."""

import numpy as np
import pytest
from made_arms import made_arm

from tfbptt.comparison.choice import Choice
from tfbptt.comparison.findings import findings
from tfbptt.comparison.recommend import recommend


def finding(first, second):
    arms = [made_arm("hybrid", first), made_arm("output_recurrent", second)]
    found = findings([*arms, made_arm("linear", second[:1])], "rmse")
    return {each["id"]: each for each in found}["hidden_state"]


@pytest.mark.parametrize(("seeds", "blocks"), [(2, 20), (3, 3), (3, 20), (5, 9)])
@pytest.mark.parametrize(("by_seed", "by_block"), [(0.5, 0.05), (0.3, 0.5), (0.02, 0.6)])
def test_identical_arms_differ_no_more_often_than_one_time_in_twenty(
    seeds, blocks, by_seed, by_block
):
    random, runs, wrong = np.random.default_rng(0), 200, 0
    for _ in range(runs):
        errors = random.lognormal(0, 1, blocks) * random.lognormal(0, 0.1, (2, seeds, blocks))
        errors *= random.lognormal(0, by_seed, (2, seeds, 1))
        errors *= random.lognormal(0, by_block, (2, 1, blocks))
        wrong += finding(*errors)["verdict"] in ("helps", "hurts")
    assert wrong <= 0.05 * runs + 2 * np.sqrt(0.05 * runs)


@pytest.mark.parametrize(
    ("factors", "verdict", "words"),
    [
        ((0.5, 0.52, 0.51), "helps", "0.714 times"),
        ((2, 2.1, 2.05), "hurts", "1.43 times"),
        ((0.99, 1.0, 0.995), "no_difference", "0.997 times"),
        ((0.5, 1.0, 1.6), "cannot_tell", "seeds="),
    ],
)
def test_each_verdict(factors, verdict, words):
    shared = np.random.default_rng(0).lognormal(0, 1, (1, 20)).repeat(3, 0)
    found = finding(shared * np.array(factors)[:, None], shared)
    assert found["verdict"] == verdict
    assert words in found["text"]


def test_where_the_rows_disagree_it_asks_for_rows():
    errors = np.random.default_rng(0).lognormal(0, 1, (2, 1, 6)).repeat(3, 1)
    assert "validation rows" in finding(*errors)["text"]


def test_an_arm_with_several_times_the_error_is_no_tie_and_its_simplicity_buys_nothing():
    shared = np.ones((1, 20))
    arms = [made_arm("hybrid", shared * [[0.001], [0.1], [0.3]]), made_arm("linear", shared)]
    verdict = recommend(arms, "rmse")
    assert (verdict["arm"], verdict["tied"], verdict["undecided"]) == ("hybrid", [], ["linear"])
    assert "linear is well behind" in verdict["text"] and "as good" not in verdict["text"]


def test_a_lead_that_choosing_the_settings_may_have_given_does_not_count():
    shared = np.random.default_rng(0).lognormal(0, 1, (1, 20))
    arms = [made_arm("hybrid", shared * [[0.9], [0.905], [0.9]]), made_arm("linear", shared)]
    assert (recommend(arms, "rmse")["arm"], findings(arms, "rmse")[0]["verdict"]) == (
        "hybrid",
        "helps",
    )
    arms[0].choice = Choice(flattery=0.0, variance=0.05**2)
    assert findings(arms, "rmse")[0]["verdict"] == "cannot_tell"
    arms[0].choice = Choice(flattery=0.06, variance=0.0)
    assert recommend(arms, "rmse")["arm"] == "linear"


def test_a_finding_names_what_else_differs_between_its_arms():
    errors = np.random.default_rng(0).lognormal(0, 1, (3, 20))
    names = ("output_recurrent", "output_recurrent+never", "hybrid", "hidden_recurrent")
    arms = [made_arm(name, errors) for name in names] + [made_arm("linear", errors[:1])]
    for arm in arms:
        arm.settings.update(lr=0.1, depth=1)

    def texts(**facts):
        return {each["id"]: each["text"] for each in findings(arms, "rmse", **facts)}

    assert not any("own best" in text or "effort=" in text for text in texts().values())
    assert "Without inputs" in texts(has_inputs=False)["feedback"]
    arms[1].settings["depth"] = 2
    assert "Each has its own best depth." in texts()["own_outputs"]
    for run in arms[2].runs.values():
        run["converged"] = False
    assert "hybrid had not stopped improving, so effort=6" in texts(effort=2)["hidden_state"]
