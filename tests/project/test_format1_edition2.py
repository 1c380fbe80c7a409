"""What the second edition of the defaults stores opens, predicts and resumes in this version."""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from running import record_in

import tfbptt

STORED = Path(__file__).parents[1] / "format1_edition2"
FORECASTS = pd.read_csv(STORED / "forecasts.csv").fillna("").groupby(["run", "arm"])
SALES = ["data=table", "data.path=sales.csv", "data.targets=[sales]", "data.group=shop"]
SALES += ["data.horizon=3", "data.logarithm=always", "model.width=4"]


@pytest.fixture
def stored(tmp_path):
    """A copy, and the bytes of each record in it."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    return {each: each.read_bytes() for each in tmp_path.rglob("result.json")}


@pytest.mark.filterwarnings("ignore:.*training range")
@pytest.mark.parametrize(("run", "arm"), list(FORECASTS.groups))
def test_a_model_forecasts_what_it_did(run, arm):
    found = tfbptt.load(STORED / run, arm or None).forecast(STORED / "sales.csv", 3, level=90)
    for column in ("sales", "sales_low", "sales_high"):
        expected = FORECASTS.get_group((run, arm))[column].tolist()
        assert found[column].tolist() == pytest.approx(expected, rel=1e-4)


def test_a_stopped_run_resumes(stored, cli, tmp_path):
    keys = ["model.cell=mingru", "forcing=blend", "forcing.alpha=auto", "callbacks=early_stopping"]
    refused = cli("train", *SALES, *keys, "steps=60", "validations=3", "hydra.run.dir=stopped")
    # Its defaults did not follow from the data, so it takes the command that the refusal gives.
    done = cli(*shlex.split(refused.err.strip().splitlines()[-1])[1:])
    assert done.code == 0, done.err
    resumed, whole = (record_in(tmp_path / name) for name in ("stopped", "run"))
    assert resumed["resumed_from_step"] == 40
    assert [p["free"] for p in resumed["curve"][:2]] == [p["free"] for p in whole["curve"][:2]]
    # The release closed a forecast's loop over the window's end alone, so the last third differs.
    assert resumed["curve"][-1]["free"] == pytest.approx(whole["curve"][-1]["free"], rel=0.02)


def test_a_comparison_and_a_search_go_on_and_change_no_stored_fit(stored, cli, tmp_path):
    keys = ["arms=[output_recurrent+never,hybrid]", "seeds=1", "trials=2", "steps=24", "refit=true"]
    done = cli("compare", *SALES, *keys, "validations=2", "hydra.run.dir=comparison")
    assert done.code == 0, done.err
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "lr=interval(0.001,0.1)"]
    keys = ["data=plant", "data.length=8", "model.width=4", "steps=4", "validations=1"]
    assert cli("train", *search, *keys, "hydra.run.dir=search").code == 0
    now = {each: each.read_bytes() for each in tmp_path.rglob("result.json")}
    assert stored.items() <= now.items()
    assert all("comparison" in each.parts for each in now.keys() - stored.keys())
