"""A blank target is never read as a value: not in training, in a score or by a regression."""

import numpy as np
import pytest
import torch
from support import plant_table, random_batch, small
from torch.testing import assert_close

import tfbptt
from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent, SequenceData
from tfbptt.baselines.regression import Arx
from tfbptt.core.batch import Batch
from tfbptt.data import Delay, Table
from tfbptt.scoring.bridging import bridged

pytestmark = pytest.mark.filterwarnings("ignore")


def holed(rows=1500):
    table = plant_table(rows)
    table.loc[np.random.default_rng(0).random(rows) < 0.1, "level"] = np.nan
    return table


@pytest.mark.parametrize("engine", ["loop", "fused", "native"])
@pytest.mark.parametrize("kind", [OutputRecurrent, Hybrid])
def test_teacher_forcing_reads_the_networks_own_output_for_a_blank(kind, engine):
    module, (x, y, mask) = small(kind, output_lags=3, engine=engine), random_batch()
    y[0, 4:7], y[1, 2], y[2, 5] = torch.nan, torch.nan, torch.nan
    known, filled = y.isfinite().all(-1), y.clone()
    for step in range(y.shape[1]):
        own = module(x, filled.nan_to_num())[:, step].detach()
        filled[:, step] = filled[:, step].where(known[:, step, None], own)
    expected = module.loss(Batch(x, filled, known))
    gradients = torch.autograd.grad(expected, list(module.parameters()))
    assert_close(module.differentiate(Batch(x, y, mask)), expected)
    assert_close([each.grad for each in module.parameters()], list(gradients))
    network = module.network
    assert_close(bridged(network, x, y, network.start(3))[0], module(x, filled))


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (HiddenRecurrent, {}),
        (Hybrid, {"difference": 2, "per_target": True}),
        (Hybrid, {"forcing": "sparse", "condition": True, "output_lags": 3}),
    ],
)
def test_a_forecast_with_blanks_has_a_finite_gradient(kind, keys):
    module, batch = small(kind, inputs=0, **keys), random_batch(inputs=0)
    batch.y[:, [0, 5]] = torch.nan
    assert module.differentiate(batch).isfinite()
    assert all(each.grad.isfinite().all() for each in module.parameters())


def test_the_recorded_forced_score_is_that_of_the_predictions(tmp_path):
    table = holed()
    run = tfbptt.train(table, inputs="valve", targets="level", steps=20, folder=tmp_path)
    errors = (run.model.simulate(table, 50, horizon=1).level - table.level)[1275:]
    assert run.record["accuracy"]["forced"] == pytest.approx(errors.pow(2).mean() ** 0.5, rel=0.01)
    assert run.record["accuracy"]["forced"] < 0.75, "the sensor's noise is 0.5"


def test_a_regression_finds_the_plant_despite_its_blanks():
    dataset = Table(path=holed(), inputs=["valve"], targets=["level"]).read()
    pole = Arx(dataset, dataset.train, 1, 0).model(1, 0).weight[-1].item()
    assert pole == pytest.approx(0.8, abs=0.003)


def test_a_tasks_step_without_a_target_is_no_blank():
    batch = SequenceData(Delay()).batch(0)
    assert batch.y.isfinite().all() and not batch.mask.all()
