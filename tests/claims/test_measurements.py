"""The measurements that have exact answers, and the lengths that are timed."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from tfbptt.claims.book import linear_time
from tfbptt.claims.book.backprop import Backprop
from tfbptt.claims.book.exposure_bias import oracle
from tfbptt.claims.book.expressiveness import ceiling, parity_by_hand
from tfbptt.claims.book.shared_weights import worked_example
from tfbptt.claims.setup import Setup
from tfbptt.claims.sharding import TwoProcesses
from tfbptt.claims.untrained import SCALAR, Rig, matched_width
from tfbptt.core.options import Device
from tfbptt.data import Delay, Parity, Plant
from tfbptt.measure import timing
from tfbptt.measure.gradient import finite_differences, relative_error
from tfbptt.training.sizing import counter


def test_finite_differences_match_a_closed_form_and_restore_the_weights():
    w = torch.tensor([0.5, -2.0], dtype=torch.float64, requires_grad=True)
    assert finite_differences(lambda: (w**3).sum(), [w]).tolist() == pytest.approx([0.75, 12])
    assert w.tolist() == [0.5, -2.0]


def test_the_worked_example_is_the_one_on_paper():
    found = worked_example()
    assert found["h"].tolist() == [1, 2.5, 4.25]
    assert found["grad_h"].tolist() == [0.25, 0.5, 1]
    assert found["w_parts"].tolist() == [0, 0.5, 2.5]
    assert found["tied"].tolist() == [3, 4.25]


def test_the_ceiling_is_chance_on_delay_and_perfect_on_parity():
    assert 0.5 <= ceiling(Delay()) < 0.52
    assert ceiling(Parity()) == 1
    assert parity_by_hand(Parity()) == 1


def test_a_linear_fit_finds_the_pole_that_theory_gives():
    sensor = oracle(Plant(length=1024))["pole"]
    assert sensor["theory"] == pytest.approx(0.756, abs=1e-3)
    assert sensor["fitted"] == pytest.approx(0.756, abs=5e-3)
    assert oracle(Plant(noise="process"))["pole"]["fitted"] == pytest.approx(0.9, abs=5e-3)


@pytest.mark.parametrize("width", [4, 32, 64])
def test_parameters_are_matched(width):
    own = counter("output_recurrent", SCALAR)(matched_width(width))
    assert own == pytest.approx(counter("hidden_recurrent", SCALAR)(width), rel=0.05)


@pytest.mark.slow
def test_two_processes_give_the_whole_gradient_only_without_a_hidden_state():
    setup = Setup(seed=0, seeds=1, steps=1, lengths=[16, 32], device=Device("cpu"))
    rig, errors = Rig(setup, 4, 2, 9), {}
    with closing(TwoProcesses()) as pair:
        for name in ("output_recurrent", "hybrid"):
            net = rig.exact(name)
            pair.hand_out(*net)
            errors[name] = relative_error(pair.gradient(), net.gradient())
        # The kernel that is timed must see the weights that it is sent.
        pair.hand_out(*(net := rig.exact("output_recurrent", "fused")))
        for _ in range(2):
            assert relative_error(pair.gradient(), net.gradient()) < 1e-9
            net.module.network.stack.V.detach().mul_(2)
    assert errors["output_recurrent"] < 1e-12
    assert errors["hybrid"] > 1e-3


def test_a_subclass_of_a_claim_is_not_handed_its_parent_s_measurement():
    class Mine(Backprop):
        pass

    setup = Setup(seed=0, seeds=1, steps=1, lengths=[16, 32])
    first, again, mine = (
        kind(width=2, length=2).trials(setup)["measured"].folder
        for kind in (Backprop, Backprop, Mine)
    )
    assert first == again != mine


def test_two_values_of_seed_share_no_fit():
    first, second = (Setup(seed=each, seeds=1000, steps=1, lengths=[16, 32]) for each in (0, 1))
    assert not set(first.each_seed) & set(second.each_seed)


@pytest.mark.parametrize(
    ("fixed_s", "given", "shortest", "verdict"),
    [
        (1e-4, None, 256, "supported"),
        (3e-3, None, 8192, "supported"),
        (1.0, None, 16_384, "inconclusive"),  # the limit ends the growth, and the margin stays
        (3e-3, [1024, 2048, 4096, 8192], 1024, "inconclusive"),
    ],
)
def test_timed_lengths_outgrow_a_steps_fixed_cost(monkeypatch, fixed_s, given, shortest, verdict):
    clock = [0.0]

    def step(length):
        clock[0] += fixed_s + 1e-6 * length

    def rig(_setup, _width, _rows, length):
        net = SimpleNamespace(engine="made up", step=lambda: partial(step, length))
        return SimpleNamespace(model=lambda _: net)

    monkeypatch.setattr(timing, "now", lambda _: clock[0])
    monkeypatch.setattr(timing, "free_share", lambda _: 1.0)
    monkeypatch.setattr(linear_time, "Rig", rig)
    claim = linear_time.LinearTime(width=32, timed_lengths=given)
    timed = claim.time(Setup(seed=0, seeds=1, steps=1, lengths=[16, 32], device=Device("cpu")))
    assert timed["evidence"]["timed_lengths"] == [shortest * each for each in (1, 2, 4, 8)]
    work = {"lengths": [16, 32], "work": [16, 32]}
    assert claim.judge(work | timed["evidence"]).verdict == verdict
    assert claim.judge(work | timed["control"]).verdict == "inconclusive"


def test_a_measurement_may_use_a_key_that_a_fits_record_has(tmp_path):
    class Mine(Backprop):
        def measure(self, _setup):
            return {"error": 0.5, "data": [2]}

    setup = Setup(seed=0, seeds=1, steps=1, lengths=[16, 32])
    trial = replace(Mine(width=2, length=2).trials(setup)["measured"], folder=tmp_path)
    assert trial() == trial.result()
    assert trial.result()["error"] == 0.5
