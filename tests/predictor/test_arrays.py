"""Forecasts of arrays, and a predictor around any forecaster."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import run_fit

import tfbptt
from tfbptt import UserError
from tfbptt.data import Arrays
from tfbptt.data.dataset import plain_schema
from tfbptt.predictor import Predictor
from tfbptt.predictor.export import to_onnx


class Growing:
    """o(t) = x(t) + the mean of all earlier targets. It appends them to its carry, in place."""

    foldable = False

    def start(self, batch):
        return {"past": [], "unused": None}

    def forced(self, x, y, carry):
        outputs = []
        for t in range(x.shape[1]):
            mean = torch.stack(carry["past"]).mean(0) if carry["past"] else 0
            outputs.append(x[:, t] + mean)
            carry["past"].append(outputs[-1] if y is None else y[:, t])
        return torch.stack(outputs, 1), carry

    def free(self, x, carry):
        return self.forced(x, None, carry)


class Cycling:
    """The class after the last one, of three."""

    def start(self, batch):
        return torch.zeros(batch, 1, 1)

    def forced(self, x, y, carry):
        return torch.eye(3)[(torch.cat([carry, y[:, :-1]], 1)[..., 0].long() + 1) % 3], y[:, -1:]

    def free(self, x, carry):
        return self.forced(x, (carry + torch.arange(1, x.shape[1] + 1)[:, None]) % 3, carry)


def predictor(model, inputs, targets, mean=0, **facts):
    sizes = {"x": (inputs, 0), "y": (targets, mean)}
    scalers = {k: {"mean": m + np.zeros(n), "std": np.ones(n)} for k, (n, m) in sizes.items()}
    facts = {"head": "gaussian", "outputs": targets, "warmup": 0, "scalers": scalers} | facts
    facts["schema"] = plain_schema(inputs, targets)
    return Predictor({"model": "own", "data": facts, "hyper_parameters": {}}, lambda **_: model)


def test_a_field_keeps_its_axes_and_each_sequence_its_own_gaps():
    model = predictor(Growing(), 24, 24, np.arange(24), grid=[3, 4])
    y = np.random.default_rng(0).normal(size=(5, 4, 2, 3, 4))
    y[1, 3], y[3, 3, 0, 1] = np.nan, np.nan
    x = np.zeros((5, 7, 2, 3, 4))
    x[:, -1, 1] = 10
    expected = np.nanmean(y, 1, keepdims=True) + x[:, 4:]
    np.testing.assert_allclose(model.forecast(y, 3, x=x), expected, atol=1e-4)
    masked = np.ma.array(np.nan_to_num(y, nan=-999), mask=np.isnan(y))
    np.testing.assert_allclose(model.forecast(masked, 3, x=torch.tensor(x)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("y", "keys", "message"),
    [
        ((5, 4, 8), {"x": (5, 7, 1, 8)}, r"\(5, 4, 8\), .* \(sequences, steps, 2, 8\)"),
        ((4,), {}, r"\(4,\), .* \(sequences, steps, 2, 8\)"),
        ((5, 4, 2, 8), {"x": (5, 3, 1, 8)}, r"\(5, 3, 1, 8\), .* \(5, 7, 1, 8\)"),
        ((5, 4, 2, 8), {}, "needs its inputs"),
        ((5, 4, 2, 8), {"level": 1}, "only steps and x"),
    ],
)
def test_a_wrong_shape_is_shown_beside_the_right_one(y, keys, message):
    model = predictor(Growing(), 8, 16, grid=[8])
    with pytest.raises(UserError, match=message):
        model.forecast(np.zeros(y), 3, **{key: np.zeros(each) for key, each in keys.items()})
    with pytest.raises(UserError, match="predicts a field"):
        model.simulate(pd.DataFrame())


def test_classes_come_back_as_indices():
    model = predictor(Cycling(), 0, 1, head="categorical", outputs=3)
    found = model.forecast(np.array([[[0], [1]], [[1], [2]]]), 3)
    assert (found.dtype.kind, found[..., 0].tolist()) == ("i", [[2, 0, 1], [0, 1, 2]])
    assert model.forecast(np.array([[0, 1]]), 2).tolist() == [[2, 0]]
    with pytest.raises(UserError, match=r"holds 3. Give classes from 0 to 2"):
        model.forecast(np.full((1, 2, 1), 3), 1)


@pytest.mark.filterwarnings("error")
def test_a_table_is_predicted_with_a_carry_that_cannot_be_folded():
    model = predictor(Growing(), 2, 2)
    y = np.random.default_rng(0).normal(size=(12, 2))
    table = pd.DataFrame(y, columns=model.targets).assign(x1=0.0, x2=0.0)
    table.loc[5, "y1"] = np.nan
    filled = table.fillna(table[:5].mean())[model.targets]
    for horizon in (1, 3):
        expected = filled.expanding().mean().shift(horizon)[4:]
        np.testing.assert_allclose(model.simulate(table, 2, horizon=horizon)[2:], expected, 1e-4)
    model.reset(table[:11])
    row = table.iloc[11].to_dict()
    assert model.step(row, row) == pytest.approx(filled[:11].mean().to_dict(), rel=1e-4)
    for refused in (lambda: model.jacobians(row), lambda: to_onnx(model)):
        with pytest.raises(UserError, match="state of a fixed size"):
            refused()


@pytest.mark.slow
def test_a_network_that_cannot_be_traced_is_refused(capsys):
    class Branching(Cycling):
        def free(self, x, carry):
            return carry + (1 if carry.sum() > 0 else 2), carry

    with pytest.raises(UserError, match="cannot trace"):
        to_onnx(predictor(Branching(), 0, 1))
    assert not capsys.readouterr().err


def test_an_array_is_forecast_as_a_table_is(tmp_path):
    x, y = np.random.default_rng(0).normal(50, 10, size=(2, 10, 40, 2))
    run_fit(tmp_path, Arrays(x, y, warmup=4), steps=2, validations=1)
    model = tfbptt.load(tmp_path)
    found = model.forecast(y[:3, :30], 10, x=x[:3])
    table = pd.DataFrame(np.hstack([x[2], y[2]]), columns=model.inputs + model.targets)
    np.testing.assert_allclose(found[2], model.simulate(table, 30), rtol=1e-5)
