"""Conditioning, SOAP, float64 and the ways from teacher forcing to the closed loop."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from running import assert_same_run, small_fit, stop_at, weights_in
from support import MODEL_NAMES, loss_and_gradient, plant_table, random_batch, small

import tfbptt
from tfbptt import Hybrid, OutputRecurrent, UserError
from tfbptt.baselines import fit_baseline
from tfbptt.core.options import Device
from tfbptt.data import Table
from tfbptt.optim.soap import SOAP
from tfbptt.scoring.accuracy import validate
from tfbptt.training.build import build_module, windows_for
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings
from tfbptt.training.state import FitState

FLOAT64 = Device(precision="float64")
LAGS = {"skip": True, "input_lags": 2, "output_lags": 3, "width": 5}


def conditioned(table=None, name="hybrid", model=LAGS, **keys):
    table = plant_table() if table is None else table
    source = Table(path=table, inputs=["valve"], targets=["level"])
    if name == "hidden_recurrent":
        model = {key: value for key, value in model.items() if key != "output_lags"}
    settings = Settings(model={"name": name, **model}, condition=True, device=FLOAT64, **keys)
    data = windows_for(source, settings, None)
    return build_module(settings, data), data


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_conditioned_network_starts_as_the_linear_fit(name):
    module, data = conditioned(name=name)
    recipe = {"form": "arx", "input_lags": 2, "output_lags": 3 * module.network.feeds_back}
    linear = fit_baseline(recipe, data.dataset, data.dataset.train).forecaster
    assert validate(module.forecaster, data).free == pytest.approx(validate(linear, data).free)


@pytest.mark.parametrize(("cell", "depth"), [("tanh", 1), ("gru", 2)])
def test_a_step_is_one_of_plain_descent_on_the_primed_weights(cell, depth):
    """The reference writes U = U' P, S = S₀ + σ S' P and V = σ V' under autograd."""
    model = LAGS | {"cell": cell, "depth": depth}
    module, data = conditioned(model=model, optimizer="sgd", lr=1e-3, clip=0.0)
    with torch.no_grad():
        module.network.stack.V.normal_()
    whitening, _, sigma = module.conditioning
    weights = {name: each.detach().clone() for name, each in module.network.named_parameters()}
    primed = {name: torch.zeros_like(each, requires_grad=True) for name, each in weights.items()}

    def moved():
        changes = dict(primed)
        for matrix, bias, scale in (("_layers.0.U", "_layers.0.b", 1), ("S", "c", sigma)):
            names = f"stack.{matrix}", f"stack.{bias}"
            both = scale * torch.column_stack([primed[each] for each in names]) @ whitening
            changes |= dict(zip(names, (both[:, :-1], both[:, -1]), strict=True))
        changes["stack.V"] = sigma * primed["stack.V"]
        return {name: weights[name] + changes[name] for name in weights}

    now = moved()
    module.differentiate(data.batch(0))
    slopes = {name: each.grad / sigma**2 for name, each in module.network.named_parameters()}
    sum((now[name] * slopes[name]).sum() for name in now).backward()
    for each in primed.values():
        each.data -= 1e-3 * each.grad
    optimizer = module.build_optimizer()
    module.on_before_optimizer_step(optimizer)
    optimizer.step()
    torch.testing.assert_close(dict(module.network.named_parameters()), moved())


def test_the_decay_is_applied_once_in_a_process_that_has_built_a_plain_adam():
    torch.optim.AdamW([torch.zeros(1)]), torch.optim.Adam([torch.zeros(1)])
    adam = {"_target_": "torch.optim.AdamW", "weight_decay": 0.5}
    module, _ = conditioned(optimizer=adam, lr=0.2)
    W, optimizer = module.network.stack.layers[0].W, module.build_optimizer()
    for _ in range(2):  # torch takes the first step, and its operator is called for the second
        before = W.detach().clone()
        module.on_before_optimizer_step(optimizer)  # with no gradient, the decay alone acts
        optimizer.step()
        torch.testing.assert_close(W.detach(), 0.9 * before)


def test_whitening_gives_collinear_lags_unit_variance():
    time = np.arange(4000) / 30
    valve = np.sin(time) + np.sin(2.3 * time)
    noise = np.random.default_rng(0).normal(0, 1e-4, len(time))
    table = pd.DataFrame({"valve": valve, "level": np.cos(time) + noise})
    module, data = conditioned(table, model=LAGS | {"input_lags": 1, "output_lags": 2})
    part = data.dataset.train
    reads = np.c_[part.x[2:], part.x[1:-1], part.y[1:-1], part.y[:-2], np.ones(len(part.y) - 2)]
    assert np.linalg.cond(np.cov(reads[:, :-1].T)) > 1e3
    white = (reads @ module.conditioning.whitening.numpy().T)[:, :-1]
    np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=0.05)
    np.testing.assert_allclose(white.mean(0), 0, atol=1e-6)


def test_no_held_out_row_reaches_the_conditioning():
    table = plant_table()
    other = table.mul(np.where(table.index < 420, 1, -7), axis=0)
    first, second = (conditioned(each)[0] for each in (table, other))
    torch.testing.assert_close(first.conditioning, second.conditioning, rtol=0, atol=0)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("stop", [4, 15])
def test_a_conditioned_soap_fit_resumes_exactly(tmp_path, stop):
    keys = {
        "condition": True,
        "optimizer": {"_target_": "tfbptt.optim.soap.SOAP", "weight_decay": 0.1},
    }
    keys |= {"forcing": {"name": "never"}, "forced_first": 0.4, "average": 0.2, "device": FLOAT64}
    whole, parts = (small_fit(tmp_path / n, options={"skip": True}, **keys) for n in "ab")
    whole()
    stop_at(parts, stop)
    assert parts()["resumed_from_step"] == stop + 1
    assert_same_run(parts.folder, whole.folder)


def test_training_that_only_harms_leaves_the_linear_fit(tmp_path):
    record = small_fit(tmp_path, options={"skip": True}, condition=True, lr=30.0)()
    assert record["best_step"] == 0
    assert not weights_in(tmp_path)["network.stack.V"].any()


def test_a_float64_model_is_stored_and_predicts_in_float64(tmp_path):
    table = plant_table()
    source = Table(path=table, inputs=["valve"], targets=["level"], length=16)
    record = Fit(tmp_path, source, Settings(steps=2, validations=1, device=FLOAT64))()
    assert record["accuracy"]["precision"] == record["hardware"]["precision"] == "float64"
    module = Hybrid.load_from_checkpoint(tmp_path / "best.ckpt", weights_only=True)
    assert module.network.stack.V.dtype == torch.float64
    assert tfbptt.load(tmp_path)._model.stack.V.dtype == torch.float64


def test_soap_takes_the_steps_of_the_librarys():
    library = pytest.importorskip("pytorch_optimizer")
    torch.manual_seed(0)
    ours = [torch.randn(size, dtype=torch.float64) for size in ((6, 6), (1, 1), (4, 4))]
    theirs, keys = copy.deepcopy(ours), {"lr": 0.01, "betas": (0.95, 0.99), "weight_decay": 0.1}
    optimizers = SOAP(ours, **keys), library.SOAP(theirs, **keys)
    for _ in range(35):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for each in optimizers:
            each.step()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)  # its QR is in float32


def test_soap_goes_on_from_gradients_of_low_rank_and_of_none():
    weight = torch.ones(40, 9)
    optimizer = SOAP([weight], every=2)
    for size in (0, 0, 1, 1, 0, 1):
        weight.grad = size * torch.ones(40, 1) * torch.arange(9.0)
        optimizer.step()
    assert weight.isfinite().all() and weight[:, -1].max() < 1


@pytest.mark.parametrize("contiguous", [True, False])
def test_soap_moves_a_complex_weight_as_its_real_and_imaginary_parts(contiguous):
    torch.manual_seed(0)
    weight = torch.randn(4, 3, dtype=torch.cdouble)
    weight = weight if contiguous else weight.T.contiguous().T
    first, parts = weight.clone(), torch.view_as_real(weight).reshape(4, 6).clone()
    optimizers = SOAP([weight], every=2), SOAP([parts], every=2)
    for _ in range(6):
        weight.grad = torch.randn(4, 3, dtype=torch.cdouble).conj()  # as autograd may leave it
        parts.grad = torch.view_as_real(weight.grad.resolve_conj()).reshape(4, 6)
        for each in optimizers:
            each.step()
    assert (weight.real != first.real).all() and (weight.imag != first.imag).all()
    torch.testing.assert_close(torch.view_as_real(weight).reshape(4, 6), parts)


def test_detached_feedback_has_the_closed_loops_loss_and_another_gradient():
    batch = random_batch()
    never, detached = (small(OutputRecurrent, forcing=each) for each in ("never", "detached"))
    (loss, through), (same, cut) = (loss_and_gradient(each, batch) for each in (never, detached))
    assert same == loss and not torch.allclose(through, cut)
    # It is the forced gradient, if the truth that is read is the model's own free run.
    network = detached.network
    own = network.free(batch.x, network.start(len(batch.x)))[0].detach()
    o, _ = network.forced(batch.x, own, network.start(len(batch.x)))
    value = network.head.loss(o, batch.y)[batch.mask].mean()
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(value, detached.parameters())])
    torch.testing.assert_close(cut, expected)
    detached.differentiate(batch)
    torch.testing.assert_close(torch.cat([p.grad.flatten() for p in detached.parameters()]), cut)


def test_a_closed_loop_arm_keeps_no_weights_from_its_forced_steps(tmp_path, monkeypatch):
    rising = iter(range(100))
    monkeypatch.setattr(
        "tfbptt.scoring.scores.Scores.validation_score", property(lambda _: next(rising))
    )
    record = small_fit(tmp_path, forcing={"name": "never"}, forced_first=0.5)()
    assert record["best_step"] == 18
    assert (
        record["parallelism"]
        == small_fit(tmp_path / "b", forcing={"name": "never"})()["parallelism"]
    )


@pytest.mark.parametrize(
    ("errors", "improving"),
    [([9, 5, 4, 3, 2.5, 2], True), ([9, 3, 2.1, 2.05, 2, 2], False), ([2, 3, 4, 5, 6, 7], False)],
)
def test_a_fit_that_was_still_improving_is_told_from_one_that_was_not(errors, improving):
    state = FitState(curve=[{"free": each} for each in errors], best_step=1)
    assert state.still_improving("rmse") == improving


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"forced_first": 0.5}, "such as forcing=never"),
        ({"condition": True, "head": "bernoulli"}, "condition=false"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        Hybrid(inputs=1, outputs=1, **keys)
