"""Dropout, noise, shared weights across targets and the first bias."""

import numpy as np
import pytest
import torch
from support import REGULARISED, WIRINGS, loss_and_gradient, random_batch, small, wiring_id
from torch.testing import assert_close

from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent, SequenceData, UserError
from tfbptt.core.batch import Batch
from tfbptt.data import PianoRoll, Text
from tfbptt.network.draws import Sampler, Shard
from tfbptt.network.forcing import Forcing
from tfbptt.training.build import build_module
from tfbptt.training.settings import Settings


def draws_of(module, step=0, steps=slice(None)):
    alive = torch.ones(30, 200, dtype=torch.bool)
    sampler = Sampler(module.network, module.options, step, alive, Shard(len(alive)))
    return sampler.during(steps, sampler.draws(Forcing(), 0.0))


@pytest.mark.parametrize("key", REGULARISED)
@pytest.mark.parametrize("forcing", ["always", "scheduled"])
def test_each_acts_in_training_alone(key, forcing):
    batch, options = random_batch(), {"cell": "gru", "forcing": forcing}
    plain, module = small(Hybrid, options), small(Hybrid, options | {key: 0.5})
    assert module.loss(batch) != plain.loss(batch)
    assert_close(module(batch.x, batch.y), plain(batch.x, batch.y))
    assert_close(module.eval().loss(batch), plain.loss(batch))


def test_masks_have_their_rate_keep_the_mean_and_change_with_every_step():
    module = Hybrid(inputs=3, outputs=2, width=50, depth=2, cell="lstm", **REGULARISED)
    draws, later = draws_of(module), draws_of(module, step=1)
    masks = {"dropout": "keep", "input_dropout": "keep_read", "recurrent_dropout": "keep_W"}
    for key, field in masks.items():
        mask = getattr(draws, field)
        assert (mask == 0).float().mean() == pytest.approx(REGULARISED[key], abs=0.015)
        assert mask.mean() == pytest.approx(1, abs=0.02)
        assert not torch.equal(mask[0], mask[1])
        assert not torch.equal(mask[:, 0], mask[:, 1])
        assert not torch.equal(mask, getattr(later, field))
    assert draws.jitter.std() == pytest.approx(REGULARISED["input_noise"], rel=0.03)
    assert_close(draws_of(module, steps=slice(7, 19)).keep, draws.keep[:, 7:19])


def test_a_dropped_recurrent_weight_gets_no_gradient_and_keeps_its_value():
    module = small(HiddenRecurrent, {"recurrent_dropout": 0.5, "depth": 2})
    before = {name: each.clone() for name, each in module.state_dict().items()}
    loss_and_gradient(module, random_batch())
    for layer, keep in zip(module.network.stack.layers, draws_of(module).keep_W, strict=True):
        assert torch.equal(layer.W.grad == 0, keep == 0)
    assert_close(module.state_dict(), before)


def test_noise_reaches_what_is_read_and_never_the_target():
    batch, module = random_batch(), small(OutputRecurrent, {"input_noise": 3.0})
    with torch.no_grad():
        module.network.stack.V.zero_()
    assert_close(module.loss(batch), batch.y.square().sum(-1).mean() / 2)


@pytest.mark.parametrize(("kind", "options"), WIRINGS, ids=wiring_id)
def test_per_target_is_a_network_of_one_output_run_on_each(kind, options):
    shared = small(kind, options, inputs=0, outputs=3, per_target=True, difference=2)
    single = small(kind, options, inputs=0, outputs=1, difference=2)
    x, y, _ = random_batch(inputs=0, outputs=3)

    def forecast(model, y):
        forced, carry = model.forced(x[:, :8], y[:, :8], model.start(len(y)))
        assert all(len(each) == len(y) for each in carry)
        return torch.cat([forced, model.free(x[:, 8:], carry)[0]], 1)

    each = [forecast(single.forecaster, y[..., n, None]) for n in range(3)]
    assert_close(forecast(shared.forecaster, y), torch.cat(each, -1))


def test_per_target_trains_on_every_target_alike():
    module = small(OutputRecurrent, inputs=0, outputs=3, per_target=True)
    with torch.no_grad():
        module.network.stack.V.zero_()
    x, y, mask = random_batch(rows=3000, steps=2, inputs=0, outputs=3)
    y = torch.tensor([1.0, 2.0, 4.0]).to(y).expand_as(y)
    assert module.loss(Batch(x, y, mask)).item() == pytest.approx(7 / 2, rel=0.05)


@pytest.mark.parametrize("data", [{"inputs": 1}, {"inputs": 0, "head": "bernoulli"}])
def test_per_target_is_refused_where_targets_cannot_share_weights(data):
    with pytest.raises(UserError, match=r"Set model\.per_target=false"):
        Hybrid(outputs=2, per_target=True, **data)


@pytest.mark.parametrize("cell", ["gru", "lstm", "mingru"])
def test_a_gate_bias_makes_the_state_last(cell):
    def memory(bias):
        module = small(HiddenRecurrent, {"cell": cell, "gate_bias": bias})
        x, y, _ = random_batch(steps=20)
        module(x.requires_grad_(), y)[:, -1].sum().backward()
        return x.grad[:, 0].norm() / x.grad[:, -1].norm()

    assert memory(3.0) > 5 * memory(0.0)


def test_a_likelihood_starts_from_the_training_parts_frequencies(tmp_path):
    def first_bias(source):
        return build_module(Settings(), SequenceData(source)).network.stack.c.detach().numpy()

    (tmp_path / "text").write_text("aaab" * 175 + "b" * 300)
    odds = np.exp(first_bias(Text(path=str(tmp_path / "text"))))
    assert odds / odds.sum() == pytest.approx(np.array([526, 176, 1]) / 703)

    (tmp_path / "roll").write_text(str([[[21], [21], [22], []]] * 7 + [[[22]] * 4] * 3))
    odds = np.exp(first_bias(PianoRoll(path=str(tmp_path / "roll"))))
    assert (odds / (1 + odds))[:3] == pytest.approx(np.array([15, 8, 1]) / 30)
