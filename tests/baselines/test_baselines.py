from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from tfbptt import SequenceData
from tfbptt.baselines import fit_baseline
from tfbptt.baselines.forms import Direct, Linear
from tfbptt.data import Delay, Lorenz, Plant, Table
from tfbptt.data.season import season_of
from tfbptt.data.windows import whole_series
from tfbptt.scoring.accuracy import validate

ARX = {"form": "arx", "output_lags": 1, "input_lags": 0}


@pytest.mark.parametrize(("noise", "pole"), [("process", 0.9), ("sensor", 0.756)])
def test_a_one_step_fit_finds_the_pole_that_theory_gives(noise, pole):
    dataset = Plant(noise=noise, length=4096).build()
    assert fit_baseline(ARX, dataset, dataset.train).form.weight[1, 0] == pytest.approx(
        pole, abs=0.005
    )


def test_the_order_is_found_on_the_training_part():
    dataset = Plant(noise="process").build()
    assert fit_baseline({"form": "arx"}, dataset, dataset.train).recipe["output_lags"] == 1
    data = SequenceData(Delay(delay=3))
    baseline = fit_baseline({"form": "arx"}, data.dataset, data.dataset.train)
    assert baseline.recipe["input_lags"] == 3
    assert validate(baseline.forecaster, data).free == 1


@pytest.mark.parametrize(
    "recipe",
    [
        {"form": "persistence"},
        {"form": "arx"},
        {"form": "arx", "difference": 3},
        {"form": "direct", "output_lags": 9, "horizon": 5},
    ],
    ids=str,
)
def test_a_baseline_keeps_the_forecasters_contract(recipe):
    dataset = Lorenz(rows=1000).build()
    model = fit_baseline(recipe, dataset, dataset.train).forecaster
    [(_, (x, y, _))] = whole_series(dataset.test)
    forced, _ = model.forced(x, y, model.start(1))
    _, carry = model.forced(x[:, :100], y[:, :100], model.start(1))
    whole, steps = model.free(x[:, :12], carry)[0], []
    assert_close(whole[:, 0], forced[:, 100])
    for _ in range(12):
        o, carry = model.free(x[:, :1], carry)
        steps.append(o)
    assert_close(torch.cat(steps, 1), whole)


@pytest.mark.parametrize(
    "recipe", [ARX, {"form": "direct", "output_lags": 2, "horizon": 3}], ids=str
)
def test_a_missing_target_is_not_fitted(recipe):
    dataset = Lorenz(rows=1000).build()
    known, y = dataset.train.known.copy(), dataset.train.y.copy()
    known[-1], y[-1] = False, 1e3
    clean, garbage = (replace(dataset.train, known=known, y=each) for each in (dataset.train.y, y))
    assert_close(*(fit_baseline(recipe, dataset, each).form.weight for each in (clean, garbage)))


@pytest.mark.parametrize(("size", "season"), [(5, 14), (0, 0)])
def test_a_season_is_found_without_a_calendar(size, season):
    steps = np.arange(2000)
    walk = np.random.default_rng(0).normal(size=2000).cumsum()
    table = pd.DataFrame({"y": walk + size * np.sin(2 * np.pi * steps / 14)})
    assert season_of(Table(path=table).build()) == season


@pytest.mark.parametrize(("lags", "horizon"), [(5, 3), (2, 4), (3, 1)])
def test_a_direct_forecast_goes_on_wherever_a_call_ends(lags, horizon):
    random = torch.Generator().manual_seed(0)
    weight, bias, y = (
        torch.randn(size, generator=random).double()
        for size in ((lags, horizon), (horizon,), (2, 6, 3))
    )
    model, x, expected = Direct(3, weight, bias, 0), torch.zeros(2, 11, 0), y
    while expected.shape[1] < 18:
        forecast = weight.T @ expected[:, -lags:].flip(1) + bias[:, None]
        expected = torch.cat([expected, forecast], 1)
    carry, found = model.forced(x[:, :6], y, model.start(2))[1], []
    for piece in x.split([1, 5, 2, 3], 1):
        o, carry = model.free(piece, carry)
        found.append(o)
    assert_close(torch.cat(found, 1), expected[:, 6:17])
    # A forced step drops what is left of the forecast, and reads the last outputs as its lags.
    assert_close(
        model.forced(x[:, :1], y[:, :1], carry)[0][:, 0],
        weight[:, 0] @ expected[:, 17 - lags : 17].flip(1) + bias[0],
    )


def stepwise(model, x, carry):
    outputs = []
    for now in x.split(1, 1):
        o, carry = model.free(now, carry)
        outputs.append(o)
    return torch.cat(outputs, 1), carry


@pytest.mark.parametrize(("outputs", "lags"), [(1, 1), (1, 300), (3, 5)])
def test_a_long_free_run_is_that_of_single_steps(outputs, lags):
    torch.manual_seed(0)
    weight = torch.randn(4 + lags * outputs, outputs).double() / (2 * lags * outputs)
    model = Linear("gaussian", 2, 1, lags, weight, torch.randn(outputs).double(), 0)
    x = torch.randn(2, 600, 2)
    _, carry = model.forced(x, torch.randn(2, 600, outputs), model.start(2))
    assert_close(model.free(x, carry), stepwise(model, x, carry), rtol=0, atol=1e-12)


def test_an_unstable_free_run_overflows_at_the_same_step_as_single_steps_do():
    weight, bias = torch.tensor([[7.0], [-1.0]]).double(), torch.ones(1).double()
    model, x = Linear("gaussian", 0, 0, 2, weight, bias, 0), torch.zeros(1, 600, 0)
    whole, steps = model.free(x, model.start(1))[0], stepwise(model, x, model.start(1))[0]
    finite = steps.isfinite()
    assert torch.equal(whole.isfinite(), finite)
    assert 300 < finite.sum() < 400
    assert_close(whole[finite], steps[finite])
