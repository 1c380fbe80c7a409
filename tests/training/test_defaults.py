"""The defaults that follow from the training rows are the same for `train` and `compare`."""

import json
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import yaml
from running import record_in
from support import plant_table

from tfbptt.commands.keywords import request_for
from tfbptt.commands.train import fit_of
from tfbptt.comparison.candidates import USUAL_TRIALS
from tfbptt.core.records import COMPARISON
from tfbptt.training.settings import Settings
from tfbptt.training.subjects import LBFGS_DECAY, changed

COLUMNS = {"inputs": ["valve"], "targets": ["level"]}


def settings_of(data, tmp_path, **keys):
    request = request_for("train", data, tmp_path, keys)
    return fit_of(request.keys, request.folder, {}).settings


def noisy(rows):
    table = plant_table(rows)
    return table.assign(level=table.level + np.random.default_rng(0).normal(0, 5, rows))


def test_a_short_noisy_record_gets_lbfgs_and_a_long_one_more_steps(tmp_path):
    short, middling, long = (
        settings_of(noisy(n), tmp_path, **COLUMNS) for n in (600, 7000, 50_000)
    )
    assert short.full_batch and (short.steps, short.condition) == (4, False)
    assert not middling.full_batch and middling.condition
    assert long.steps > 2 * middling.steps


def test_a_finely_sampled_record_gets_float64_and_the_linear_start(tmp_path):
    valve = np.random.default_rng(0).normal(size=4000)
    drive = pd.DataFrame({"valve": valve, "level": valve.cumsum().cumsum()})
    found = settings_of(drive, tmp_path, **COLUMNS)
    assert (found.device.precision, found.condition) == ("float64", True)
    assert settings_of(noisy(600), tmp_path, **COLUMNS).device.precision == "float32"


@pytest.mark.parametrize(
    "keys",
    [{"lr": 0.01}, {"steps": 9}, {"backprop": "full"}, {"engine": "auto"}, {"batch_size": 16}],
    ids=str,
)
def test_a_key_of_small_steps_keeps_their_optimiser_at_any_value(keys, tmp_path):
    found = settings_of(noisy(600), tmp_path, **COLUMNS, **keys)
    assert "SOAP" in found.optimizer["_target_"] and found.model["width"] == 32
    assert found.steps == keys.get("steps", 400)


def test_what_is_set_stays_and_adapt_turns_it_all_off(tmp_path):
    found = settings_of(noisy(600), tmp_path, width=5, length=40, **COLUMNS)
    assert (found.full_batch, found.model["width"], found.window) == (True, 5, 0)
    plain = settings_of(noisy(600), tmp_path, adapt=False, **COLUMNS)
    assert (plain.full_batch, plain.steps, plain.model["width"]) == (False, 1000, 32)


def test_a_value_from_a_config_file_stays(cli, tmp_path):
    noisy(300).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/mine.yaml").write_text(
        "defaults: [train, _self_]\nsteps: 3\nmodel: {width: 5}"
    )
    keys = "data=table", "data.path=a.csv", "data.inputs=[valve]", "data.targets=[level]"
    done = cli("train", "--config-dir", "conf", "--config-name", "mine", *keys, "hydra.run.dir=run")
    assert done.code == 0, done.err
    config = record_in(tmp_path / "run")["config"]
    assert (config["steps"], config["model"]["width"]) == (3, 5)


@pytest.mark.parametrize("kind", ["text", "pianoroll"])
def test_dropout_follows_the_passes_over_the_data(kind, tmp_path):
    def dropout(size):
        random, file = np.random.default_rng(0), tmp_path / f"{size}.json"
        pieces = random.integers(40, 60, (size // 100, 100, 1)).tolist()
        text = "".join(random.choice(list("abc "), size))
        file.write_text(text if kind == "text" else json.dumps(pieces))
        return settings_of(kind, tmp_path, path=str(file), steps=150).model["dropout"]

    assert dropout(1000) == 0.3 > 0.1 > dropout(100_000)


def test_train_has_the_settings_of_a_comparisons_first_trial(cli, tmp_path):
    noisy(300).to_csv(tmp_path / "a.csv", index=False)
    keys = "data=table", "data.path=a.csv", "data.inputs=[valve]", "data.targets=[level]"
    cli("train", *keys, "forcing=never", "hydra.run.dir=one")
    cli("compare", *keys, "arms=[hybrid+never]", "seeds=1", "trials=1", "hydra.run.dir=all")
    arm = json.loads((tmp_path / "all" / COMPARISON).read_text())["arms"][0]
    one, first = record_in(tmp_path / "one"), record_in(tmp_path / "all" / arm["best_run"])
    differing = {key for key, each in one["config"].items() if first["config"][key] != each}
    assert differing == {"keep", "refit_steps", "forcing"}  # the last is only spelt out
    assert [p["free"] for p in one["curve"]] == [p["free"] for p in first["curve"]]


def test_the_constants_that_repeat_a_config_file_agree_with_it():
    def config(name):
        return yaml.safe_load(files("tfbptt.conf").joinpath(name).read_text())

    assert config("optimizer/lbfgs.yaml")["weight_decay"] == LBFGS_DECAY
    assert config("data/_numbers.yaml")["suggested"]["trials"] == USUAL_TRIALS


def test_no_recurrent_weights_are_dropped_of_a_cell_without_them():
    def rate(cell):
        return changed(Settings(model={"cell": cell}), {"dropout": 1}).model["recurrent_dropout"]

    assert rate("mingru") == 0 < rate("lstm")
