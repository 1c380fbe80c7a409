"""The timing probe on a clock that is made up, and the measurements that have exact answers."""

import os

import pytest
import torch

from tfbptt.claims.book.backprop import Backprop
from tfbptt.claims.book.exposure_bias import oracle
from tfbptt.claims.book.expressiveness import ceiling, parity_by_hand
from tfbptt.claims.book.shared_weights import worked_example
from tfbptt.claims.plan import Setup
from tfbptt.claims.sharding import two_processes
from tfbptt.claims.untrained import batch_of, exact_model, gradient_of, matched_width, parameters_of
from tfbptt.core.options import Device
from tfbptt.data import Delay, Parity, Plant
from tfbptt.measure import timing
from tfbptt.measure.gradient import finite_differences, relative_error


@pytest.fixture
def timed(monkeypatch):
    """Times calls of the given costs, where the machine's free share follows `shares`."""

    def run(costs, shares):
        clock, shares = [0.0], iter(shares)
        monkeypatch.setattr(timing, "now", lambda _: clock[0])
        monkeypatch.setattr(timing, "free_share", lambda _: next(shares))

        def call(each):
            return lambda: clock.__setitem__(0, clock[0] + next(each))

        calls = {name: call(iter(each)) for name, each in costs.items()}
        return timing.time_in_turns(calls, torch.device("cpu"), rounds=4)

    return run


def test_warm_up_is_left_out_and_short_calls_are_repeated(timed):
    found = timed({"long": [9] + [1] * 4, "short": [0.1] + [0.003] * 99}, [1] * 5)
    assert found.seconds == {"long": pytest.approx([1] * 4), "short": pytest.approx([0.003] * 4)}
    assert found.disturbed is None


def test_rounds_beside_a_burst_of_load_are_taken_again(timed):
    found = timed({"a": [1, 1, 5, 5, 1, 1, 1]}, [1, 1, 0.5, 1, 1, 1, 1])
    assert found == ({"a": [1, 1, 1, 1]}, None)


def test_lasting_load_and_unsteady_speed_are_reported(timed):
    assert "left 50% of a core free" in timed({"a": [1] * 9}, [0.5] * 9).disturbed
    assert "unsteady" in timed({"a": [1, 1, 3, 1, 3]}, [1] * 9).disturbed


def test_more_threads_than_cores_cannot_all_be_free():
    assert timing.free_share(4 * os.cpu_count()) < 0.75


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
    own = parameters_of("output_recurrent", matched_width(width))
    assert own == pytest.approx(parameters_of("hidden_recurrent", width), rel=0.05)


@pytest.mark.slow
def test_two_processes_give_the_whole_gradient_only_without_a_hidden_state():
    setup = Setup(seed=0, seeds=1, steps=1, lengths=[16, 32], device=Device("cpu"))
    batch, errors = batch_of(setup, 2, 9), {}
    with two_processes() as pair:
        for name in ("output_recurrent", "hybrid"):
            module = exact_model(batch, name, width=4)
            pair.share(module, batch)
            errors[name] = relative_error(pair.gradient(), gradient_of(module, batch))
    assert errors["output_recurrent"] < 1e-12
    assert errors["hybrid"] > 1e-3


def test_a_subclass_of_a_claim_is_not_handed_its_parent_s_measurement():
    class Mine(Backprop):
        pass

    setup = Setup(seed=0, seeds=1, steps=1, lengths=[16, 32])
    first, again, mine = (
        kind(width=2, length=2).trials(setup)["gradients"].folder
        for kind in (Backprop, Backprop, Mine)
    )
    assert first == again != mine


def test_two_values_of_seed_share_no_fit():
    first, second = (Setup(seed=each, seeds=1000, steps=1, lengths=[16, 32]) for each in (0, 1))
    assert not set(first.each_seed) & set(second.each_seed)
