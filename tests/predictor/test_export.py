"""An exported step repeats `simulate` in a process without torch."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import plant_table, run_fit, weekly_table

import tfbptt
from tfbptt.cells import CELLS
from tfbptt.comparison import baseline
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.data import Parity, Table

WARMUP = 120
RUNNER = """
import json, sys
sys.modules["torch"] = None
import numpy as np, onnxruntime

session, given = onnxruntime.InferenceSession("a.onnx"), np.load("given.npz")
about = session.get_modelmeta().custom_metadata_map
state, found = np.zeros(session.get_inputs()[0].shape), []
for x, y in zip(given["x"], given["y"]):
    inputs = {"inputs": x} if json.loads(about["inputs"]) else {}
    targets, state = session.run(None, {"state": state, "observed": y, **inputs})
    found.append(targets)
np.save("found.npy", found)
"""


def plant():
    table = plant_table(WARMUP + 1000).assign(mode=["a", "b"] * 560, far=lambda t: 1e7 - t.level)
    table.loc[[5, 500], "valve"], table.loc[100:118, "far"] = np.nan, np.nan
    table.loc[110:114, "level"] = np.nan
    return Table(path=table, inputs=["valve", "mode"], targets=["level", "far"], length=32)


def weekly():
    table = weekly_table(WARMUP + 1000)
    table.loc[110:116, "y"] = np.nan
    return Table(path=table)


def shops():
    table = weekly_table(WARMUP + 1000).assign(z=lambda t: t.y[::-1].values)
    table.loc[112:117, "z"], table.loc[116:118, "y"] = np.nan, np.nan
    both = pd.concat([table.assign(id="a"), table.assign(id="b", y=table.y * 1e4)])
    return Table(path=both, targets=["y", "z"], group="id", length=32, logarithm="always")


def check(cli, source, *keys):
    done = cli("export", "run=run", "out=a.onnx", *keys)
    assert done.code == 0, done.err
    model = tfbptt.load("run")
    table = source.path[-WARMUP - 1000 :]
    x = pd.get_dummies(table, prefix_sep="=")[model.features].to_numpy(float)
    y = table[model.targets].to_numpy(copy=True)
    y[WARMUP:] = np.nan
    np.savez("given.npz", x=x, y=y)
    subprocess.run([sys.executable, "-c", RUNNER], check=True)
    error = np.load("found.npy")[WARMUP:] - model.simulate(table, WARMUP)[model.targets]
    assert (error.abs().max() < 1e-4 * table[model.targets].std()).all()


LAGS = {"output_lags": 3, "input_lags": 2, "skip": True}
NETWORKS = [
    (plant, "output_recurrent", LAGS),
    *((plant, "hybrid", LAGS | {"cell": cell}) for cell in CELLS),
    (plant, "hidden_recurrent", {"cell": "lstm", "depth": 2}),
    (shops, "hidden_recurrent", {"cell": "gru", "per_target": True}),
    (shops, "hybrid", {"difference": 4}),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tfbptt.predictor.PredictionWarning")
@pytest.mark.parametrize(("data", "model", "options"), NETWORKS)
def test_a_network(cli, tmp_path, data, model, options):
    run_fit(tmp_path / "run", source := data(), model, options)
    check(cli, source, *["series=b"] * (data is shops))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tfbptt.predictor.PredictionWarning")
@pytest.mark.parametrize(
    ("data", "recipe"),
    [
        (plant, {"form": "arx"}),
        (weekly, {"form": "mean"}),
        (shops, {"form": "arx", "difference": 52}),
        (weekly, {"form": "direct", "output_lags": 60, "horizon": 24}),
    ],
)
def test_a_baseline(cli, tmp_path, monkeypatch, data, recipe):
    monkeypatch.setattr(baseline, "recipes", lambda *_: [recipe])
    BaselineFit(tmp_path / "run", "linear", source := data(), 1)()
    check(cli, source, *["series=b"] * (data is shops))


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (plant, ["out=a.csv"], "ends in .onnx"),
        (plant, ["series=a"], "share one scale"),
        (shops, [], "series=NAME: a, b"),
        (Parity, [], "models of numbers"),
    ],
)
def test_refusals(cli, tmp_path, data, keys, message):
    BaselineFit(tmp_path / "run", "mean", data(), 1)()
    done = cli("export", "run=run", *keys)
    assert (done.code, message in done.err) == (2, True)
