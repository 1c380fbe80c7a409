"""`tfbptt.train`, `compare` and `check_claims`."""

import shutil
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping
from running import assert_same_run, record_in
from support import plant_table, strict_json

import tfbptt
from tfbptt import UserError
from tfbptt.cells import Tanh
from tfbptt.commands.keywords import request_for
from tfbptt.data import Arrays, Plant

COLUMNS = {"targets": ["level"], "inputs": ["valve"]}
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Own(Tanh):
    pass


@pytest.mark.slow
def test_a_comparison_of_a_frame_has_the_commands_scores(cli, tmp_path, capsys):
    plant_table().to_csv("a.csv", index=False)
    frame = pd.read_csv("a.csv", float_precision="round_trip")
    arms = ["hybrid", "output_recurrent+blend"]
    result = tfbptt.compare(
        frame, **COLUMNS, steps=6, seeds=2, trials=2, arms=arms, lr=0.03, alpha=0.2
    )
    assert "Training: 100%" in capsys.readouterr().err
    keys = "data=table data.path=a.csv data.targets=[level] data.inputs=[valve] steps=6 seeds=2"
    keys += f" trials=2 arms=[{','.join(arms)}] lr=0.03 forcing.alpha=0.2 hydra.run.dir=c"
    assert cli("compare", *keys.split()).code == 0
    expected = strict_json(tmp_path / "c/compare.json")
    for ours, theirs in zip(result.record["arms"], expected["arms"], strict=True):
        for key in ("name", "validation", "forced", "free", "tuning"):
            assert ours[key] == theirs[key]
    assert result.record == strict_json(result.folder / "compare.json")
    assert (result.folder / "report.html").exists()
    simulated = result.model.simulate(frame, warmup=50)
    pd.testing.assert_frame_equal(simulated, tfbptt.load("c").simulate(frame, warmup=50))
    assert result._repr_html_().count("<table") == 1
    assert result.record["recommendation"]["text"][:20] in repr(result)


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (
            "plant",
            {"length": 8, "model": "output_recurrent", "width": 4, "forcing": "sparse", "every": 3},
        ),
        (
            Plant(length=8),
            {
                "model": {"name": "output_recurrent", "width": 4},
                "forcing": "sparse",
                "forcing.every": 3,
            },
        ),
    ],
)
def test_every_spelling_gives_the_commands_run(data, keys, cli, tmp_path):
    line = "data=plant data.length=8 model=output_recurrent model.width=4 forcing=sparse"
    line += " forcing.every=3"
    assert cli("train", *line.split(), "steps=5", "hydra.run.dir=command").code == 0
    result = tfbptt.train(data, steps=np.int64(5), folder=tmp_path / "call", **keys)
    assert result.record["identity"] == record_in(tmp_path / "command")["identity"]
    assert_same_run(tmp_path / "call", tmp_path / "command")
    assert "<td>test score</td>" in result._repr_html_()


@pytest.mark.parametrize(
    "name",
    [each.stem for each in sorted(ROOT.glob("tfbptt/conf/data/[a-z]*.yaml"))],
)
def test_a_source_gets_the_defaults_of_its_name(name):
    by_name = request_for("compare", name, None, {}).keys
    assert request_for("compare", by_name["data"], None, {}).keys == by_name


def test_a_path_a_frame_and_arrays_give_one_result(tmp_path):
    plant_table().to_csv("a.csv", index=False)
    frame = pd.read_csv("a.csv", float_precision="round_trip")
    first, *others = (
        tfbptt.train(Path("a.csv"), **COLUMNS, steps=5),
        tfbptt.train(frame, targets="level", inputs="valve", steps=5),
        tfbptt.train(Arrays(frame.valve, torch.tensor(frame.level.tolist(), dtype=float)), steps=5),
    )
    assert [each.record["accuracy"]["free"] for each in others] == [
        first.record["accuracy"]["free"]
    ] * 2
    assert others[1].model.inputs == ["x"]


def test_sequences_are_split_whole_and_their_values_are_the_identity():
    x = np.random.default_rng(0).normal(size=(20, 10, 2))
    y = x.sum(2, keepdims=True)
    changed = np.concatenate([y[:17], 100 * y[17:]])
    first, second = (
        tfbptt.train(Arrays(x, each, warmup=0), steps=5).record for each in (y, changed)
    )
    assert first["validation"] == second["validation"]
    assert first["accuracy"]["free"] < second["accuracy"]["free"]
    assert first["identity"] != second["identity"]


def test_a_call_into_its_folder_repeats_nothing_and_another_is_refused():
    keys = {"length": 8, "steps": 3, "folder": "run"}
    assert tfbptt.train("plant", **keys).record == tfbptt.train("plant", **keys).record
    with pytest.raises(UserError, match="seed is 0 there, not 1"):
        tfbptt.train("plant", seed=1, **keys)


def test_a_refusal_gives_the_keywords_that_go_on():
    keys = {"length": 8, "steps": 3, "folder": "run"}
    first = tfbptt.train("plant", **keys, width=4, forcing="sparse", optimizer="sgd")
    with pytest.raises(UserError) as refusal:
        tfbptt.train("plant", **keys)
    keywords = str(refusal.value).splitlines()[-1]
    assert "forcing='sparse', width=4" in keywords
    assert tfbptt.train("plant", **keys, **eval(f"dict({keywords})")).record == first.record


def test_awkward_values_reach_the_run_as_they_are():
    names = ["it's \\", "${x}", "null", "a,b\n[1]", "1e3", "ü"]
    keys = request_for("train", plant_table(), None, {"inputs": names, "targets": "y"}).keys
    assert keys["data"].inputs == names


def test_classes_and_groups_are_taken_and_the_caller_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(Own, "__module__", "support")
    monkeypatch.setattr("support.Own", Own, raising=False)
    stop = {"_target_": EarlyStopping, "monitor": "validation/free", "min_delta": 9, "patience": 1}
    with hydra.initialize_config_module("tfbptt.conf", version_base="1.3"):
        result = tfbptt.train(
            Plant(length=8), cell=Own, steps=20, threads=2, logger="csv", callbacks={"stop": stop}
        )
        assert hydra.compose("predict").steps is None
    assert (result.record["steps"], torch.get_num_threads()) == (4, 1)
    assert list(result.folder.glob("csv/*/metrics.csv"))
    assert result.model.step({"x": 1.0}).keys() == {"y"}


def test_a_call_warns_as_the_command_does():
    frame = plant_table().assign(copy=lambda table: table.level)
    with pytest.warns(UserWarning, match="copy"):
        tfbptt.train(frame, targets="level", inputs=["valve", "copy"], steps=1)
    with pytest.warns(UserWarning, match="Lower lr"):
        assert tfbptt.train("plant", lr=1e30, steps=3).record["status"] == "diverged"


def test_users_text_stays_text_in_a_notebook():
    frame = plant_table().assign(**{"<b>": lambda table: table.level})
    with pytest.warns(UserWarning):
        shown = tfbptt.train(frame, targets="level", inputs=["valve", "<b>"], steps=1)._repr_html_()
    assert "&lt;b&gt;" in shown
    assert "<b>" not in shown


def test_claims_are_the_commands(cli, tmp_path):
    result = tfbptt.check_claims(only="backprop", backprop={"width": 3})
    assert cli("claims", "only=backprop", "backprop.width=3", "hydra.run.dir=c").code == 0
    assert result.record["claims"] == strict_json(tmp_path / "c/claims.json")["claims"]
    assert "<td>supported</td>" in result._repr_html_()


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (np.zeros((100, 2)), {}, "Arrays"),
        (None, {}, "DataFrame"),
        (Plant, {}, "a task such as"),
        ("plnt", {}, "Did you mean plant?"),
        ("absent.csv", {}, "does not exist"),
        ("plant", {"steps": "many"}, "steps has a value that does not fit"),
        ("plant", {"steps": 1.5}, "steps has a value that does not fit"),
        (Plant(), {"length": "long"}, "data.length has a value that does not fit"),
        ("plant", {"widht": 4}, "Did you mean width?"),
        ("plant", {"targets": ["y"]}, "There is no key targets"),
        ("plant", {"model": "hibrid"}, "Did you mean hybrid?"),
        ("plant", {"model": tfbptt.Hybrid}, "Choose one of"),
        ("plant", {"model": ["hybrid", "hybrid"]}, "Choose one of"),
        ("plant", {"model": "output_recurrent", "cell": "gru"}, "There is no key cell"),
        ("plant", {"callbacks": [EarlyStopping("a")]}, "_target_"),
        ("plant", {"lr": plant_table()}, "cannot take a value of type DataFrame"),
        ("plant", {"claim": "backprop"}, "Leave it out"),
        ("plant", {"folder": 3}, "folder takes a path"),
        (plant_table(), {"targets": 3.5}, "3.5"),
        (plant_table(), {"targets": {"level"}}, "type set"),
    ],
)
def test_a_wrong_argument_gets_a_clear_error(data, keys, message, tmp_path):
    with pytest.raises(UserError, match=message.replace("?", r"\?")):
        tfbptt.train(data, **keys)
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros(5), np.zeros(6), "same steps"),
        (None, ["a", "b"], "y is not an array"),
        (np.zeros(5), None, "y is not an array"),
        ([[1], [1, 2]], [1, 2], "same steps"),
        ([np.inf], [1], "finite"),
    ],
)
def test_arrays_that_cannot_be_data_are_refused(x, y, message):
    with pytest.raises(UserError, match=message):
        Arrays(x, y)


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path):
    nbclient = pytest.importorskip("nbclient", reason="needs nbclient and ipykernel")
    import nbformat

    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    notebook = nbformat.read(tmp_path / "plant.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", [])]
    assert any("test, free" in each.get("data", {}).get("text/html", "") for each in outputs)
    graph = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "tank.onnx")
    assert [each.name for each in graph.get_outputs()] == ["targets", "next_state"]
