"""What a release wrote loads, reports and predicts the same, and the same command goes on in it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from running import SMALL, record_in, records_under, weights_in

import tfbptt
from tfbptt.core.records import COMPARISON, RESULT, flatten
from tfbptt.core.stored import read_comparison
from tfbptt.report.compare import write_compare_page

RELEASED = Path(__file__).parents[1] / "released"
PREDICTIONS = pd.read_csv(RELEASED / "d835dd5/predictions.csv")
TABLE = ["data=table", "data.path=plant.csv", "data.inputs=[valve]", "data.targets=[level]"]
TABLE += ["data.length=16", "data.batch_size=4", "model.width=4", "engine=loop"]
RUN = [*TABLE, "steps=24", "validations=4", "average=0.3", "forcing=never", "forced_first=0.25"]
REFIT = ["data=delay", "data._target_=flipping.Flipping", "~data.seed", "~data.delay"]
REFIT += ["+data.sign=1", *SMALL[1:], "steps=12", "refit_steps=12", "validations=2", "average=0.3"]
COMPARISONS = {
    "halving": ["arms=[output_recurrent+never,hybrid]", "trials=2", "seeds=1", "steps=24"],
    "full": ["arms=[hybrid]", "trials=3", "steps=8", "search=full", "seeds=2", "refit=true"],
}


def records_as_bytes(folder):
    return {each: each.read_bytes() for each in folder.rglob(RESULT)}


@pytest.fixture
def release():
    return "d835dd5"


@pytest.fixture
def stored(release, tmp_path):
    """A copy, and the bytes of each record in it."""
    shutil.copytree(RELEASED / release, tmp_path, dirs_exist_ok=True)
    return records_as_bytes(tmp_path)


def again(folder):
    return ["--config-path", f"{folder}/.hydra", "--config-name", "config"]


@pytest.mark.parametrize("model", PREDICTIONS)
def test_a_model_predicts_what_it_did(model):
    run, _, arm = model.partition(" ")
    loaded = tfbptt.load(RELEASED / "d835dd5" / run, arm or None)
    found = loaded.simulate(RELEASED / "d835dd5/plant.csv", 20)["level"][:10].tolist()
    assert found == pytest.approx(PREDICTIONS[model].tolist(), abs=1e-5)


def test_the_records_are_reported(stored, cli, tmp_path):
    done = cli("report", ".", "hydra.run.dir=report")
    assert done.code == 0 and "damaged" not in done.out + done.err
    free = tfbptt.results("run").query("measure == 'free'")["mean"].item()
    assert free == record_in(tmp_path / "run")["accuracy"]["free"]


@pytest.mark.parametrize("by_config", [False, True])
@pytest.mark.parametrize(
    ("stopped", "whole", "keys", "step"),
    [("stopped", "run", RUN, 15), ("stopped_in_refit", "refitted", REFIT, 17)],
    ids=["soap", "refit"],
)
def test_a_stopped_run_resumes(stopped, whole, keys, step, by_config, stored, cli, tmp_path):
    done = cli("train", *(again(stopped) if by_config else keys), f"hydra.run.dir={stopped}")
    assert done.code == 0, done.err
    resumed, expected = record_in(tmp_path / stopped), record_in(tmp_path / whole)
    assert (resumed["resumed_from_step"], resumed["identity"]) == (step, expected["identity"])
    assert flatten(expected).keys() - {"edition"} <= flatten(resumed).keys()
    # Another processor may round otherwise, and SOAP's eigenvectors magnify that.
    weights = weights_in(tmp_path / stopped), weights_in(tmp_path / whole)
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("by_config", [False, True])
@pytest.mark.parametrize("name", COMPARISONS)
def test_a_comparison_opens_and_goes_on_beside_its_fits(name, by_config, stored, cli, tmp_path):
    """Its search is made anew, so it may add fits."""
    before = read_comparison(tmp_path / name / COMPARISON)
    assert (before["ladder"], before["recommendation"]["unroll"]) == ([], None)
    assert write_compare_page(tmp_path / name).exists()
    keys = again(name) if by_config else [*TABLE, "validations=2", *COMPARISONS[name]]
    done = cli("compare", *keys, f"hydra.run.dir={name}")
    assert done.code == 0, done.err
    assert stored.items() <= records_as_bytes(tmp_path).items()
    after = read_comparison(tmp_path / name / COMPARISON)
    assert after["config"] == before["config"]
    assert [each["name"] for each in after["arms"]] == [each["name"] for each in before["arms"]]
    assert after["arms"][-2]["free"] == pytest.approx(before["arms"][-2]["free"])


@pytest.mark.parametrize(("release", "more"), [("886e7c7", ["average=0.3"]), ("d835dd5", [])])
def test_a_half_done_sweep_goes_on(more, stored, cli, tmp_path):
    keys = [*SMALL, "steps=24", "validations=4", "forcing=scheduled", *more, "seed=0,1,2"]
    events = set(tmp_path.rglob("events.*"))
    done = cli("train", "-m", *keys, "hydra.run.dir=sweep")
    assert "3 runs: 3 finished (1 from before)" in done.out, done.err
    records = records_under(tmp_path / "sweep")
    assert [each["resumed_from_step"] for each in records.values()] == [0, 15, 0]
    first, second, _ = (tmp_path / "sweep" / name for name in records)
    assert (first / "result.json").read_bytes() == stored[first / "result.json"]
    expected = torch.load(tmp_path / "unstopped.ckpt", weights_only=True)["state_dict"]
    # Another processor may round otherwise.
    torch.testing.assert_close(weights_in(second), expected)
    assert events < set(tmp_path.rglob("events.*")), "a watching TensorBoard needs the same file"


@pytest.mark.parametrize("release", ["886e7c7"])
def test_a_sweep_of_comparisons_repeats_no_fit(stored, cli, tmp_path):
    keys = [*SMALL, "steps=4", "validations=1", "seeds=1", "arms=[hybrid+blend]", "lr=0.01,0.03"]
    assert cli("compare", "-m", *keys, "hydra.run.dir=comparisons").code == 0
    assert records_as_bytes(tmp_path) == stored
    assert len(list(tmp_path.glob("comparisons/*/report.html"))) == 2
