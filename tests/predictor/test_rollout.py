"""The quick ways to predict give what the plain loops give."""

import numpy as np
import pytest
import torch
from support import MODEL_NAMES

from tfbptt.baselines.forms import Direct, NGram
from tfbptt.core.options import ModuleOptions
from tfbptt.core.streams import Stream
from tfbptt.data.scales import Scaler
from tfbptt.network.build import build_network
from tfbptt.network.heads import HEADS
from tfbptt.network.transforms import transformed
from tfbptt.predictor.rollout import Rollout
from tfbptt.predictor.text import sample_text

OUTPUTS = 3


def network(name, inputs=0, head="gaussian", **keys):
    options = ModuleOptions(inputs=inputs, outputs=OUTPUTS, head=head, width=8, **keys)
    return transformed(build_network(name, options).eval().requires_grad_(False), options)


def weights(*shape):
    return torch.from_numpy(np.random.default_rng(0).normal(size=shape))


def ngram():
    return NGram(2, weights(OUTPUTS**2, OUTPUTS), 0)


def rollout(model, inputs=0, head="gaussian"):
    scalers = map(Scaler.identity, (inputs, 1 if head == "categorical" else OUTPUTS))
    return Rollout(model, *scalers, HEADS[head](OUTPUTS))


MODELS = {
    "inputs": (lambda: network("hybrid", 2, output_lags=2, input_lags=1), 2, "gaussian"),
    "no feedback": (lambda: network("hidden_recurrent", cell="lstm"), 0, "gaussian"),
    "transforms": (lambda: network("hybrid", difference=4, per_target=True), 0, "gaussian"),
    "direct": (lambda: Direct(OUTPUTS, weights(6, 3) / 4, weights(3), 0), 0, "gaussian"),
    "bits": (lambda: network("hybrid", 2, "bernoulli"), 2, "bernoulli"),
    "classes": (lambda: network("hybrid", 2, "categorical"), 2, "categorical"),
    "n-gram": (ngram, 0, "categorical"),
}


@pytest.mark.parametrize("case", MODELS)
@pytest.mark.parametrize("horizon", [2, 5, 59])
def test_lanes_give_a_free_run_from_each_origin_whatever_is_blank(case, horizon):
    build, inputs, head = MODELS[case]
    model, random = build(), np.random.default_rng(0)
    x = random.normal(size=(60, inputs))
    y = random.integers(2, size=(60, 1 if head == "categorical" else OUTPUTS)).astype(float)
    x[random.random(x.shape) < 0.1] = y[random.random(y.shape) < 0.1] = y[20:29] = np.nan
    expected = []
    for step in range(60):
        plain, origin = rollout(model, inputs, head), max(step + 1 - horizon, 0)
        plain.advance(x[:origin], y[:origin])
        expected.append(plain.advance(x[origin : step + 1])[-1])
    found = rollout(model, inputs, head).ahead(x, y, horizon)
    np.testing.assert_allclose(found, torch.stack(expected), atol=1e-5)


def counting(model, monkeypatch):
    calls, forced = [], model.forced
    monkeypatch.setattr(model, "forced", lambda *given: calls.append(1) or forced(*given))
    return calls


def test_the_calls_grow_with_the_root_of_the_origins(monkeypatch):
    calls = counting(model := network("hybrid"), monkeypatch)
    rollout(model).ahead(np.empty((10_000, 0)), np.zeros((10_000, OUTPUTS)), 4)
    assert len(calls) < 300


@pytest.mark.parametrize("name", [*MODEL_NAMES, "n-gram"])
def test_a_text_is_drawn_as_if_each_step_were_taken_anew(monkeypatch, name):
    lags = {"input_lags": 1} if name == "hidden_recurrent" else {"output_lags": 2}
    model = ngram() if name == "n-gram" else network(name, head="categorical", **lags)
    symbols, random = [2, 1], Stream.SAMPLING.at(7)
    for _ in range(40):
        y = np.array([*symbols, 0], float)[:, None]
        logits = rollout(model, head="categorical").advance(y[:, :0], y)[-1].numpy()
        symbols.append(int((logits + 0.2 * random.gumbel(size=OUTPUTS)).argmax()))
    calls = counting(model, monkeypatch)
    text = sample_text(rollout(model, head="categorical"), "abc", "cb", 40, 0.2, 7)
    assert text == "".join("abc"[each] for each in symbols[2:])
    assert len(set(text)) > 1
    assert len(calls) == 1 + 40 * (2 if name == "n-gram" else 1)
