"""`tfbptt train`: its record, its accuracy, and its answers to bad input."""

import subprocess
import sys
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
from support import MODEL_NAMES, plant_table, run_fit, strict_json, weights
from torch.testing import assert_close

from tfbptt import Hybrid
from tfbptt.core.options import Device
from tfbptt.core.records import flatten
from tfbptt.data import Plant, Table

QUICK = ["steps=4", "validations=2", "hydra.run.dir=run"]


def test_the_record_has_the_contracts_keys(cli, tmp_path):
    done = cli("train", "data=plant", "data.length=16", "seed=3", "device=cpu", *QUICK)
    assert done.code == 0
    assert "result.json" in done.out.splitlines()[-1]
    record = flatten(strict_json(tmp_path / "run/result.json"))
    expected = {"format": 1, "status": "finished", "model": "hybrid", "engine": "fused", "seed": 3}
    expected |= {"steps": 4, "resumed_from_step": 0, "accuracy.metric": "rmse"}
    expected |= {"parameters": 32 * (2 + 32 + 1) + 33, "config.data.length": 16}
    expected |= {"hardware.threads": 1, "hardware.precision": "float32"}
    assert {key: record[key] for key in expected} == expected
    for key in (
        *("accuracy.forced", "accuracy.free", "time.train_s", "time.step_ms"),
        *("parallelism.work", "parallelism.span", "memory.saved_bytes"),
    ):
        assert record[key] > 0
    assert {"accuracy.unit", "versions.torch", "commit", "hardware.device_name"} <= record.keys()
    module = Hybrid.load_from_checkpoint(tmp_path / "run/best.ckpt", weights_only=True)
    assert_close(module.state_dict(), weights(tmp_path / "run"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "low", "high"),
    [
        ("output_recurrent", "delay", 0.45, 0.55),
        ("hidden_recurrent", "delay", 0.99, 1),
        ("hybrid", "delay", 0.99, 1),
        ("output_recurrent", "parity", 0.99, 1),
    ],
)
def test_free_accuracy_with_default_settings(cli, tmp_path, model, data, low, high):
    assert cli("train", f"model={model}", f"data={data}", "hydra.run.dir=run").code == 0
    assert low <= strict_json(tmp_path / "run/result.json")["accuracy"]["free"] <= high


@pytest.mark.slow
def test_the_hybrid_on_the_chorales(cli, tmp_path, shared_data):
    path = shared_data / "jsb-chorales-quarter.json"
    assert cli("train", "data=jsb", f"data.path={path}", "hydra.run.dir=run").code == 0
    accuracy = strict_json(tmp_path / "run/result.json")["accuracy"]
    assert accuracy["forced"] < 8.9
    assert accuracy["free"] is None


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_the_same_seed_gives_the_same_result(tmp_path, model):
    settings = {} if model == "hidden_recurrent" else {"forcing": {"name": "scheduled"}}
    first, again, other = (
        run_fit(tmp_path / name, Plant(length=8), model, {"dropout": 0.2}, seed=seed, **settings)
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert first["accuracy"] == again["accuracy"] != other["accuracy"]
    assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), rtol=0, atol=0)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_the_test_rows_reach_neither_scaler_nor_weights(tmp_path, model):
    table, records = plant_table(), []
    for name, factor in (("a", 1), ("b", 1000)):
        scaled = table.mul(np.where(table.index < 510, 1, factor), axis=0)
        source = Table(path=scaled, inputs=["valve"], targets=["level"], length=32)
        records.append(run_fit(tmp_path / name, source, model))
    a, b = (torch.load(tmp_path / name / "best.ckpt", weights_only=True) for name in "ab")
    assert a["data"] == b["data"]
    assert_close(a["state_dict"], b["state_dict"], rtol=0, atol=0)
    assert records[0]["validation"] == records[1]["validation"]
    assert records[1]["accuracy"]["free"] > 1000 * records[0]["accuracy"]["free"]


def test_the_checkpoint_that_validation_likes_best_is_scored(tmp_path):
    settings = {"lr": 3.0, "lr_schedule": "constant", "validations": 20, "steps": 20}
    record = run_fit(tmp_path / "long", Plant(length=8), **settings)
    best = min(record["curve"], key=lambda point: point["free"])
    assert record["best_step"] == best["step"] < 20
    settings |= {"steps": best["step"], "validations": 1}
    assert (
        run_fit(tmp_path / "short", Plant(length=8), **settings)["accuracy"] == record["accuracy"]
    )


@pytest.mark.parametrize(("clip", "moved"), [(0.001, 0.001), (0, None)])
def test_clipping_bounds_the_update(tmp_path, clip, moved):
    sgd = {"optimizer": {"_target_": "torch.optim.SGD"}, "steps": 1, "clip": clip}
    for name, lr in (("still", 0.0), ("moved", 1.0)):
        run_fit(tmp_path / name, Plant(length=8), lr=lr, **sgd)
    a, b = (
        torch.cat([w.flatten() for w in weights(tmp_path / n).values()]) for n in ("still", "moved")
    )
    assert (a - b).norm() == pytest.approx(moved, rel=0.01) if moved else (a - b).norm() > 0.1


def test_a_run_that_diverges_says_so(cli, tmp_path):
    done = cli("train", "data=plant", "optimizer=sgd", "lr=1e6", "clip=0", "hydra.run.dir=run")
    record = strict_json(tmp_path / "run/result.json")
    assert (done.code, record["status"], record["accuracy"]["free"]) == (3, "diverged", None)
    assert "diverged" in done.out


def options(group):
    names = [each.name for each in (files("tfbptt.conf") / group).iterdir()]
    return [f"{group}={name[:-5]}" for name in sorted(names) if not name.startswith("_")]


@pytest.mark.parametrize("choice", [*options("data"), *options("device")])
@pytest.mark.parametrize("command", ["train", "compare"])
def test_every_config_composes(cli, command, choice):
    done = cli(command, choice, "--cfg", "job", "--resolve")
    assert done.code == 0
    assert "_target_: tfbptt.data." in done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice",
    [
        *(
            each
            for group in ("model", "optimizer", "forcing", "backprop")
            for each in options(group)
        ),
        *(f"data={name}" for name in ("adding", "lorenz")),
        *(f"engine={name}" for name in ("loop", "native", "book", "parallel")),
        "optimizer._target_=torch.optim.RMSprop",
        "model.feedback=sample",
    ],
)
def test_every_choice_trains(cli, tmp_path, choice):
    assert cli("train", choice, "data.length=10", "model.width=4", *QUICK).code == 0
    assert strict_json(tmp_path / "run/result.json")["accuracy"]["free"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lrr=1", "Did you mean lr?"),
        ("+lrr=1", "There is no key lrr"),
        ("+model.widht=4", "Did you mean model.width?"),
        ("data.lenght=4", "Did you mean data.length?"),
        ("lr=abc", "lr has a value that does not fit"),
        ("lr=nan", "out of range"),
        ("steps=0", "steps=0 is out of range"),
        ("steps=1.5", "steps has a value that does not fit"),
        ("model.width=wide", "model.width has a value that does not fit"),
        ("model.width=100000", "from 1 to 8,192"),
        ("model=hibrid", "Did you mean hybrid?"),
        ("model.cell=rnn", "tanh, gru, lstm"),
        ("model=output_recurrent model.cell=gru", "has no key model.cell"),
        ("model=output_recurrent +model.cell=gru", "has no option cell"),
        ("model=hidden_recurrent forcing=never", "feeds nothing back"),
        ("engine=fast", "Choose one of: auto"),
        ("engine=native forcing=never", "Use engine=fused"),
        ("forcing=blend forcing.alpha=2", "forcing.alpha=2"),
        ("optimizer._target_=os.system", "not a subclass of torch.optim"),
        ("+optimizer.speed=1", "AdamW refuses its options"),
        ("data.delay=30", "raise data.length"),
        ("data=plant model.feedback=sample", "model.feedback=mean"),
        ("data=table", "data.path=FILE"),
        ("data=table data.path=absent.csv", "absent.csv does not exist"),
        ("data=table data.path=a.csv data.targets=[levle]", "level"),
        ("data=table data.path=a.csv data.targets=[level] data.inputs=[level]", "both an input"),
        ("data=silverbox data.path=a.csv", "checksum"),
        ("seed=0,1", "Add -m"),
        ("a.csv", "KEY=VALUE"),
        ("lr=(", "Cannot read"),
    ],
)
def test_bad_input_gets_one_message(cli, tmp_path, arguments, message):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    done = cli("train", *arguments.split())
    assert done.code == 2
    assert message in done.err
    assert len(done.err.strip().splitlines()) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_is_not_there_is_an_error(cli):
    done = cli("train", "device=gpu")
    assert done.code == 2
    assert "Use device=cpu" in done.err


def test_a_run_on_a_gpu_says_so(cli, tmp_path, gpu):
    assert cli("train", "device=gpu", "hydra.run.dir=run").code == 0
    record = strict_json(tmp_path / "run/result.json")
    assert (record["hardware"]["device"], record["engine"]) == ("gpu", "native")
    assert record["free_engine"] == "triton"
    assert record["accuracy"]["free"] > 0.99


def test_awkward_paths_and_names_need_no_quotes(cli, tmp_path):
    name = "mésure (v=2), ~${x}.csv"
    table = plant_table().rename(columns={"valve": "no", "level": "CO(GT) [mg]"})
    pd.concat([table, table["no"].rename("1") ** 2], axis=1).to_csv(tmp_path / name, index=False)
    columns = "data.inputs=[no, 1]", "data.targets=[CO(GT) [mg]]"
    assert cli("train", "data=table", f"data.path={name}", *columns, *QUICK).code == 0
    data = strict_json(tmp_path / "run/result.json")["config"]["data"]
    assert (data["path"], data["inputs"], data["targets"]) == (name, ["no", "1"], ["CO(GT) [mg]"])


def test_another_run_is_never_overwritten(cli, tmp_path):
    cli("train", *QUICK)
    before = (tmp_path / "run/result.json").read_bytes()
    done = cli("train", "seed=1", *QUICK)
    assert done.code == 2
    assert "other settings" in done.err
    assert (tmp_path / "run/result.json").read_bytes() == before


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tfbptt", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compare" in done.stdout
    assert not [name for name in ("torch", "numpy", "hydra") if name in done.stderr]


@pytest.mark.parametrize(
    ("keys", "decay"),
    [
        ([], 0.3),
        (["optimizer=sgd"], 0.0),
        (["optimizer._target_=torch.optim.RMSprop"], 0.0),
        (["optimizer._target_=torch.optim.RMSprop", "optimizer.weight_decay=0.01"], 0.01),
    ],
)
def test_a_suggested_weight_decay_reaches_no_other_optimiser(keys, decay, cli):
    done = cli("train", "data=etth1", *keys, "--cfg", "job", "--resolve", "-p", "optimizer")
    assert f"weight_decay: {decay}\n" in done.out


@pytest.mark.parametrize("cell", ["tanh", "gru", "lstm"])
def test_every_cell_trains_in_mixed_precision(cell, tmp_path):
    device = Device("cpu", precision="bfloat16")
    record = run_fit(tmp_path, Plant(length=8), options={"cell": cell}, device=device)
    assert (record["status"], record["engine"]) == ("finished", "native")
    assert record["free_engine"] == "fused"  # scores are in float32


@pytest.mark.parametrize("key", ["experiment=jsb", "+experiment=jsb"])
def test_an_experiment_is_sent_to_compare(key, cli):
    done = cli("train", key)
    assert done.code == 2
    assert "tfbptt compare experiment=" in done.err
