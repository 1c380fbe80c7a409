"""What users stored in format 1 opens, whole, in this version."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from running import record_in, weights_in

import tfbptt
from tfbptt.core.records import COMPARISON, RESULT, flatten
from tfbptt.core.stored import read_comparison, read_run
from tfbptt.report.compare import write_compare_page

STORED = Path(__file__).parents[1] / "format1"
PREDICTIONS = pd.read_csv(STORED / "predictions.csv")


def overrides(config):
    """The command's keys, spelt out, since a data set's suggestions may change."""
    flat = flatten(config)
    groups = [f"{key[:-5]}={value}" for key, value in flat.items() if key.endswith(".name")]
    return ["data=table", *groups] + [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in flat.items()
        if not key.endswith((".name", "data._target_"))
    ]


@pytest.fixture
def stored(cli, tmp_path):
    """A copy, in the folder where `cli` runs."""
    return shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("model", PREDICTIONS)
def test_a_model_predicts_what_it_did(model, stored, cli):
    where = ["run=run"] if model == "run" else ["run=comparison", f"arm={model}"]
    assert cli("predict", *where, "data.path=table.csv", "warmup=20", "out=out.csv").code == 0
    found = pd.read_csv("out.csv")["level"][:10].tolist()
    assert found == pytest.approx(PREDICTIONS[model].tolist(), abs=2e-3)


def test_a_text_model_writes_what_it_did():
    model = tfbptt.load(STORED / "text")
    assert model.continue_text("3 plus", steps=20, temperature=0) == " 2 is 1 is 1 is 1 is"


def test_lightning_loads_the_checkpoint():
    module = tfbptt.Hybrid.load_from_checkpoint(STORED / "run/best.ckpt", "cpu", weights_only=True)
    torch.testing.assert_close(dict(module.state_dict()), weights_in(STORED / "run"))


def test_the_records_are_reported(stored, cli):
    assert cli("report", ".", "hydra.run.dir=report").code == 0
    free = tfbptt.results("run").query("measure == 'free'")["mean"].item()
    assert free == record_in(stored / "run")["accuracy"]["free"]
    assert "hidden_recurrent" in write_compare_page(stored / "comparison").read_text()


def test_a_stopped_run_resumes_and_its_record_keeps_every_key(stored, cli):
    whole = record_in(stored / "run")
    keys = overrides(read_run(stored / "run" / RESULT)["config"])
    done = cli("train", *keys, "hydra.run.dir=stopped")
    assert done.code == 0, done.err
    resumed = record_in(stored / "stopped")
    assert (resumed["status"], resumed["resumed_from_step"]) == ("finished", 40)
    assert resumed["accuracy"]["free"] == pytest.approx(whole["accuracy"]["free"], rel=1e-3)
    assert flatten(whole).keys() <= flatten(resumed).keys()


def test_a_comparison_repeats_no_fit_and_keeps_every_key(stored, cli):
    path = stored / "comparison" / COMPARISON
    before = json.loads(path.read_text())
    keys = [k for k in overrides(read_comparison(path)["config"]) if not k.startswith("model=")]
    done = cli("compare", *keys, "hydra.run.dir=comparison")
    assert done.code == 0, done.err
    after = json.loads(path.read_text())
    assert flatten(before).keys() <= flatten(after).keys()
    for old, new in zip(before["arms"], after["arms"], strict=True):
        assert old.keys() <= new.keys()
        assert old["train_s"] == new["train_s"]
