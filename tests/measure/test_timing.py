"""The one timer on a clock that is made up, and the step that it is given."""

import copy
import os
from dataclasses import replace
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from support import random_batch, small

from tfbptt import Hybrid
from tfbptt.comparison.arms import Arm
from tfbptt.comparison.race import race_arms
from tfbptt.core.machine import hardware
from tfbptt.core.options import Device
from tfbptt.data import Plant
from tfbptt.measure import step, timing
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

CPU = torch.device("cpu")


@pytest.fixture
def spend(monkeypatch):
    """Moves the timer's clock on by that many seconds."""
    clock = [0.0]
    monkeypatch.setattr(timing, "now", lambda _: clock[0])
    monkeypatch.setattr(timing, "free_share", lambda _: 1.0)
    return lambda seconds: clock.__setitem__(0, clock[0] + seconds)


@pytest.fixture
def timed(monkeypatch, spend):
    """Times calls of the given seconds, where the machine's free share follows `shares`."""

    def run(costs, shares, rounds=4):
        shares = iter(shares)
        monkeypatch.setattr(timing, "free_share", lambda _: next(shares))
        costs = {name: iter(each) for name, each in costs.items()}
        calls = {name: lambda each=each: spend(next(each)) for name, each in costs.items()}
        return timing.time_in_turns(calls, CPU, rounds)

    return run


def test_warm_up_is_left_out_and_a_short_call_is_repeated_for_its_median(timed):
    found = timed({"long": [9] + [1] * 4, "short": [0.1] + [0.003, 0.003, 0.016] * 33}, [1] * 5)
    assert found.ms == {"long": pytest.approx([1000] * 4), "short": pytest.approx([3] * 4)}
    assert found.disturbed is None


def test_rounds_beside_a_burst_of_load_are_taken_again(timed):
    found = timed({"a": [1, 1, 5, 5, 1, 1, 1]}, [1, 1, 0.5, 1, 1, 1, 1])
    assert found == ({"a": [1000] * 4}, None)


def test_lasting_load_and_unsteady_speed_are_reported(timed):
    assert "left 50% of a core free" in timed({"a": [1] * 9}, [0.5] * 9).disturbed
    assert "unsteady" in timed({"a": [1, 1, 3, 1, 3]}, [1] * 9).disturbed


def test_one_slow_turn_changes_no_median_and_raises_no_alarm(timed):
    found = timed({"a": [1, 1, 5, 1], "b": [1] * 4}, [1] * 4, rounds=3)
    assert (found.median("a"), found.disturbed) == (1000, None)


def test_more_threads_than_cores_cannot_all_be_free():
    assert timing.free_share(4 * os.cpu_count()) < 0.75


def test_each_call_has_its_own_threads(spend):
    before = torch.get_num_threads()
    calls = dict.fromkeys("ab", lambda: spend(torch.get_num_threads()))
    assert timing.time_in_turns(calls, CPU, 1, {"b": 2}).ms == {"a": [1000], "b": [2000]}
    assert torch.get_num_threads() == before


@pytest.mark.filterwarnings("ignore")
def test_the_step_that_is_timed_is_a_trainers_step(monkeypatch):
    module, batch = small(Hybrid, lr_schedule="constant", clip=0.1), random_batch()
    monkeypatch.setattr(step, "_RATE", module.options.lr)
    trained, take = copy.deepcopy(module), step.training_step(module, batch)
    for _ in range(3):
        take()
    trainer = pl.Trainer(accelerator="cpu", max_steps=3, barebones=True, precision="64-true")
    trainer.fit(trained, torch.utils.data.DataLoader([batch] * 3, None))
    torch.testing.assert_close(module.state_dict(), trained.state_dict())


def test_an_arm_is_timed_at_its_own_share_of_forced_steps(monkeypatch, spend):
    def update(module, _optimizer, _batch, _step, progress):
        spend(11 if module.own_outputs and module.options.rule_progress(progress) >= 0 else 1)

    monkeypatch.setattr(Hybrid, "update", update)
    base = Settings(model={"name": "hybrid"}, forcing={"name": "never"}, device=Device("cpu"))
    runs = {"": {"hardware": hardware(CPU), "time": {"busy": None}}}
    arms = [
        (
            Arm(str(n), "network", runs, {}, []),
            Fit(Path(), Plant(length=8), replace(base, forced_first=n)),
        )
        for n in (0.0, 0.1, 0.9)
    ]
    assert race_arms(arms)["step_ms"] == pytest.approx({"0.0": 11_000, "0.1": 10_000, "0.9": 2000})
    assert [arm.last_step_ms for arm, _ in arms] == pytest.approx([11_000] * 3)
