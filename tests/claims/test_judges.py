"""Each judge on records that are made up to give each verdict that it can give."""

import copy

import pytest

from tfbptt.claims.book.backprop import Backprop
from tfbptt.claims.book.decoupling import Decoupling
from tfbptt.claims.book.exposure_bias import ExposureBias
from tfbptt.claims.book.expressiveness import Expressiveness
from tfbptt.claims.book.gradient_decay import GradientDecay
from tfbptt.claims.book.hybrid_needs_bptt import HybridNeedsBptt
from tfbptt.claims.book.linear_memory import LinearMemory
from tfbptt.claims.book.linear_time import LinearTime
from tfbptt.claims.book.sequential import Sequential
from tfbptt.claims.book.shared_weights import SharedWeights
from tfbptt.claims.setup import Setup
from tfbptt.claims.since.chaos import Chaos
from tfbptt.claims.since.feedback_gradient import FeedbackGradient
from tfbptt.claims.since.linear_scan import LinearScan
from tfbptt.claims.verdicts import Judgement, with_control

LENGTHS = [16, 64, 256]
SOLVED, CHANCE, SCATTERED = [1.0, 0.99, 1.0], [0.5, 0.49, 0.5], [0.5, 0.95, 0.7]


def power(p):
    return [10 * each**p for each in LENGTHS]


def rounds(*powers):
    return [[each**p for p in powers] for each in LENGTHS]


# For each judge, a case in which the claim holds.
HOLDS = {
    Backprop: {"autograd": [1e-16, 2e-16], "differences": [1e-10, 1e-10]},
    SharedWeights: {"errors": [1e-16, 0.0], "example_error": 0.0},
    GradientDecay: {
        "small": {"factor": [0.4, 0.41, 0.39], "errors": [1e-15]},
        "large": {"factor": [1.3, 1.31, 1.29], "errors": [1e-15]},
    },
    LinearTime: {
        "lengths": LENGTHS,
        "work": power(1),
        "timed_lengths": LENGTHS,
        "ms": rounds(0.97, 1, 1.02),
        "disturbed": None,
    },
    Sequential: {
        "lengths": LENGTHS,
        "span": power(1),
        "counter": {"span": power(0.2), "error": 1e-15},
    },
    LinearMemory: {
        "lengths": LENGTHS,
        "bytes": power(1),
        "counter": {"bytes": power(0.5), "error": 1e-7},
    },
    Decoupling: {"models": {"a": {"span_slope": 0, "shuffled_error": 0, "sharded_error": 1e-16}}},
    Expressiveness: {
        "ceiling": 0.51,
        "folding_error": 1e-16,
        "arms": [
            {"name": "output_recurrent", "forced": CHANCE},
            {"name": "output_recurrent", "forced": CHANCE},
            {"name": "hidden_recurrent", "forced": SOLVED},
        ],
    },
    HybridNeedsBptt: {"full": SOLVED, "cut": CHANCE, "errors": [0.2, 0.3, 0.1]},
    ExposureBias: {
        "mean_error": 2.5,
        "always": {"forced": [1.3, 1.3, 1.31], "free": [1.4, 1.41, 1.42]},
        "never": {"free": [1.05, 1.05, 1.06]},
    },
    LinearScan: {
        "lengths": LENGTHS,
        "span": power(0.2),
        "work": power(1),
        "error": 1e-15,
        "accuracy": SOLVED,
        "reference": SOLVED,
    },
    FeedbackGradient: {
        "mean_error": 2.5,
        "forced": [1.3, 1.3, 1.31],
        "always": [1.6, 1.61, 1.62],
        "detached": [1.3, 1.31, 1.3],
        "never": [1.05, 1.05, 1.06],
    },
    Chaos: {
        "mean_error": 8.0,
        "growth": [1.05, 1.04, 1.05],
        "free": {"always": [5, 5.1, 5], "blend": [4, 4.1, 4], "never": [7, 7.1, 7.2]},
    },
}

CASES = [
    (Backprop, {}, "supported"),
    (Backprop, {"autograd.1": 1e-6}, "contradicted"),
    (Backprop, {"differences.0": 1e-3}, "contradicted"),
    (Backprop, {"autograd.1": None}, "inconclusive"),
    (SharedWeights, {}, "supported"),
    (SharedWeights, {"errors.1": 0.8}, "contradicted"),
    (SharedWeights, {"example_error": 0.1}, "contradicted"),
    (SharedWeights, {"errors.0": None}, "inconclusive"),
    (GradientDecay, {}, "supported"),
    (GradientDecay, {"small.factor": [1.0, 1.0, 1.0]}, "contradicted"),
    (GradientDecay, {"large.factor": [0.82, 0.81, 0.83]}, "contradicted"),
    (GradientDecay, {"large.errors": [1e-3]}, "contradicted"),
    (GradientDecay, {"large.factor": [0.9, 1.3, 1.2]}, "inconclusive"),
    (GradientDecay, {"large.factor": [1.3]}, "inconclusive"),
    (LinearTime, {}, "supported"),
    (LinearTime, {"work": power(0), "ms": rounds(0, 0.01, 0)}, "contradicted"),
    (LinearTime, {"work": power(2), "ms": rounds(2, 2.01, 2)}, "contradicted"),
    (LinearTime, {"disturbed": "busy"}, "inconclusive"),
    (LinearTime, {"ms": rounds(0.5, 1, 1.5)}, "inconclusive"),
    (LinearTime, {"ms": rounds(2, 2.01, 2)}, "inconclusive"),  # a clock alone flips nothing
    (Sequential, {}, "qualified"),
    (Sequential, {"counter": None}, "supported"),
    (Sequential, {"counter.error": 0.01}, "supported"),
    (Sequential, {"counter.span": power(0.7)}, "supported"),
    (Sequential, {"counter.span": [9000] * 3}, "supported"),
    (Sequential, {"span": power(0)}, "contradicted"),
    (LinearMemory, {}, "qualified"),
    (LinearMemory, {"counter.bytes": power(0.95)}, "supported"),
    (LinearMemory, {"counter.error": 0.1}, "supported"),
    (LinearMemory, {"bytes": power(0)}, "contradicted"),
    (LinearMemory, {"bytes": power(2)}, "contradicted"),
    (Decoupling, {}, "supported"),
    (Decoupling, {"models.a.span_slope": 0.95}, "contradicted"),
    (Decoupling, {"models.a.shuffled_error": 0.1}, "contradicted"),
    (Decoupling, {"models.a.sharded_error": 1e-4}, "contradicted"),
    (Decoupling, {"models.a.sharded_error": None}, "inconclusive"),
    (Expressiveness, {}, "supported"),
    (Expressiveness, {"arms.1.forced": SOLVED, "ceiling": 1.0}, "contradicted"),
    (Expressiveness, {"arms.1.forced": [0.6, 0.6, 0.6]}, "contradicted"),  # only a leak does that
    (Expressiveness, {"folding_error": 0.1}, "contradicted"),
    (Expressiveness, {"arms.2.forced": CHANCE}, "inconclusive"),
    (Expressiveness, {"arms.1.forced": SCATTERED, "ceiling": 1.0}, "inconclusive"),
    (Expressiveness, {"arms.0.forced": [0.5, None, 0.5]}, "inconclusive"),
    (HybridNeedsBptt, {}, "supported"),
    (HybridNeedsBptt, {"cut": SOLVED}, "contradicted"),
    (HybridNeedsBptt, {"errors": [1e-16] * 3}, "contradicted"),
    (HybridNeedsBptt, {"full": CHANCE}, "inconclusive"),
    (HybridNeedsBptt, {"cut": SCATTERED}, "inconclusive"),
    (HybridNeedsBptt, {"cut": [0.5, 0.5, None]}, "inconclusive"),
    (ExposureBias, {}, "supported"),
    (ExposureBias, {"always.free": [1.06, 1.05, 1.07]}, "contradicted"),
    (ExposureBias, {"always.free": [1.1, 1.5, 1.2]}, "inconclusive"),
    (ExposureBias, {"always.forced": [2.5] * 3, "always.free": [2.5] * 3}, "inconclusive"),
    (ExposureBias, {"never.free": [2.5] * 3}, "inconclusive"),
    (ExposureBias, {"always.free": [1.4, None, 1.4]}, "inconclusive"),
    (LinearScan, {}, "supported"),
    (LinearScan, {"span": power(1)}, "contradicted"),
    (LinearScan, {"work": power(1.5)}, "contradicted"),
    (LinearScan, {"error": 1e-3}, "contradicted"),
    (LinearScan, {"accuracy": CHANCE}, "contradicted"),
    (LinearScan, {"accuracy": CHANCE, "reference": CHANCE}, "inconclusive"),
    (FeedbackGradient, {}, "supported"),
    (FeedbackGradient, {"detached": [1.06, 1.06, 1.07]}, "contradicted"),
    (FeedbackGradient, {"detached": [1.6, 1.61, 1.63]}, "contradicted"),
    (FeedbackGradient, {"detached": [1.0, 1.3, 1.1]}, "inconclusive"),
    (FeedbackGradient, {"never": [2.5] * 3}, "inconclusive"),
    (Chaos, {}, "supported"),
    (Chaos, {"growth": [0.9, 0.91, 0.9]}, "contradicted"),
    (Chaos, {"free.always": [4, 4.1, 4.01]}, "contradicted"),
    (Chaos, {"free.never": [4, 4.1, 4.01]}, "contradicted"),
    (Chaos, {"free.blend": [8, 8.1, 8]}, "inconclusive"),
    (Chaos, {"growth.1": None}, "inconclusive"),
]


def changed(case, changes):
    case = copy.deepcopy(case)
    for path, value in changes.items():
        *parents, last = (int(each) if each.isdigit() else each for each in path.split("."))
        node = case
        for key in parents:
            node = node[key]
        node[last] = value
    return case


@pytest.mark.parametrize(("claim", "changes", "verdict"), CASES)
def test_the_verdict_follows_from_the_record(claim, changes, verdict):
    case = changed(HOLDS[claim], changes)
    judgement = claim.judge(case)
    assert judgement.verdict == verdict
    assert bool(judgement.reason) == (verdict in ("contradicted", "inconclusive"))
    assert case == changed(HOLDS[claim], changes)


def test_a_reason_names_its_cause():
    assert "busy" in LinearTime.judge(changed(HOLDS[LinearTime], {"disturbed": "busy"})).reason
    lost = changed(HOLDS[HybridNeedsBptt], {"cut.0": None})
    assert "1 of 3 runs diverged" in HybridNeedsBptt.judge(lost).reason


def test_the_deciding_figure_of_expressiveness_is_the_one_that_was_judged():
    accuracies = {"output_recurrent": CHANCE, "hidden_recurrent": CHANCE, "hybrid": SOLVED}
    arms = [
        {"name": name, "width": 2, "parameters": 9, "forced": each, "free": each}
        for name, each in accuracies.items()
    ]
    case = HOLDS[Expressiveness] | {"arms": arms, "by_hand": 1.0}
    claim = Expressiveness(width=2, delay=4, length=24)
    assert claim.judge(case).verdict == "supported"
    account = claim.account(Setup(seed=0, seeds=3, steps=1, lengths=LENGTHS), case, case)
    assert account.figure.endswith("0.50, against 1.00 with a hidden state")


@pytest.mark.parametrize("verdict", ["supported", "qualified", "contradicted"])
def test_a_control_that_passes_makes_the_claim_inconclusive(verdict):
    def given(control):
        return with_control(Judgement(verdict, None, []), Judgement(control, None, [])).verdict

    assert given("supported") == given("qualified") == "inconclusive"
    assert given("contradicted") == given("inconclusive") == verdict
