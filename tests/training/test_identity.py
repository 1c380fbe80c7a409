"""What makes two runs the same: the data's values, and the code of the user's own classes."""

import importlib
import json
import sys

import pandas as pd
import pytest
from pandas.util import hash_pandas_object
from running import SMALL, ending, record_in, records_under, started, stop_at
from support import plant_table

import tfbptt
from tfbptt.commands.config import source_from
from tfbptt.core.records import digest
from tfbptt.data import Table
from tfbptt.training import settings
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings, data_config

OWN = """
import torch
from tfbptt.cells import Cell
from tfbptt.data import Protocol, Task

class Doubling(Task):
    def draw(self, count, random):
        x = random.normal(0, 1, (count, self.length, 1))
        return x, 2 * x

    def protocol(self):
        return Protocol()

class Plain(Cell):
    def step(self, drive, state):
        h = torch.tanh(drive + state[0] @ self.W.T)
        return h, (h,)
"""
QUICK = ["data.length=4", "model.width=4", "engine=loop", "steps=1", "validations=1"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the module `mine`, which the next command imports anew."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text=OWN):
        (tmp_path / "mine.py").write_text(text)
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("mine", None)


def own_task():
    return source_from({"_target_": "mine.Doubling", "length": 4})


def test_a_comparison_refuses_an_edited_task_and_not_a_new_comment(write, tmp_path):
    keys = {"arms": ["hybrid"], "steps": 1, "validations": 1, "width": 4, "engine": "loop"}
    write()
    tfbptt.compare(own_task(), folder=tmp_path / "run", seeds=1, **keys)
    write(OWN.replace("2 * x", "100 * x"))
    with pytest.raises(tfbptt.UserError, match=r"mine\.Doubling has changed"):
        tfbptt.compare(own_task(), folder=tmp_path / "run", seeds=2, **keys)
    write(OWN.replace("2 * x", "2*x  # doubled").replace("torch.tanh", "torch.sin"))
    again = tfbptt.compare(own_task(), folder=tmp_path / "run", seeds=2, **keys)
    assert again.record["seeds"] == [0, 1]


@pytest.mark.slow
def test_a_sweep_refuses_an_edited_cell_and_a_report_keeps_it_apart(write, cli, tmp_path):
    keys = "train", "-m", "data=plant", *QUICK, "model.cell=mine.Plain"
    write(OWN.replace("torch.tanh", "torch.typo"))
    assert cli(*keys, "seed=0", "hydra.run.dir=runs/a").code == 1
    write()
    assert cli(*keys, "seed=0", "hydra.run.dir=runs/a").code == 0, "a class can be mended"
    write(OWN.replace("torch.tanh", "torch.sin"))
    refused = cli(*keys, "seed=1", "hydra.run.dir=runs/a")
    assert refused.code == 2 and "mine.Plain has changed" in refused.err
    assert cli(*keys, "seed=0,1", "hydra.run.dir=runs/b").code == 0
    table = tfbptt.results(tmp_path / "runs").query("measure == 'free'")
    assert sorted(table.n) == [1, 2]


def test_a_run_without_a_fingerprint_is_resumed_and_skipped(write, tmp_path):
    def fit():
        model = {"name": "hybrid", "width": 4}
        return Fit(tmp_path / "run", own_task(), Settings(model=model, steps=6, engine="loop"))

    def forget():
        record = record_in(tmp_path / "run")
        assert record.pop("code")
        (tmp_path / "run/result.json").write_text(json.dumps(record))

    write()
    stop_at(fit(), 2)
    write(OWN.replace("2 * x", "100 * x"))
    with pytest.raises(tfbptt.UserError, match=r"mine\.Doubling has changed"):
        fit()()
    write()
    forget()
    assert fit()()["resumed_from_step"] == 3
    forget()
    assert "code" not in fit()()


@pytest.mark.slow
def test_a_launchers_processes_agree_on_the_fingerprint(write, tmp_path):
    write()
    keys = ["train", "-m", *SMALL, "steps=1", "model.cell=mine.Plain", "hydra.run.dir=s"]
    for more in (["seed=0,1", "hydra/launcher=joblib"], ["seed=0,1,2"]):
        with started(*keys, *more, cwd=tmp_path) as process:
            code, output = ending(process)
        assert code == 0, output
    assert "3 finished (2 from before)" in output
    assert len({each["code"]["mine.Plain"] for each in records_under(tmp_path).values()}) == 1


def dated(unit):
    times = pd.date_range("2024-01-01", periods=200, freq="h").as_unit(unit)
    return plant_table(200).assign(time=times)


@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.set_index("time"),
        lambda table: table.assign(id="a").set_index(["id", "time"]),
        lambda table: table.assign(time=table.time.dt.tz_localize("Europe/Paris")),
        lambda table: table.assign(time=table.time - table.time[0]),
    ],
)
def test_a_dataframes_checksum_ignores_the_unit_of_its_times(form):
    found = {data_config(Table(path=form(dated(unit))))["path"] for unit in ("s", "us", "ns")}
    frame = form(dated("us"))
    as_released = digest([list(frame.columns), hash_pandas_object(frame).values.tobytes().hex()])
    assert found == {f"DataFrame {as_released}"}


def test_nanoseconds_still_tell_two_dataframes_apart():
    later = dated("ns").assign(time=lambda table: table.time + pd.Timedelta(1, "ns"))
    assert data_config(Table(path=later)) != data_config(Table(path=dated("ns")))


@pytest.mark.filterwarnings("ignore")
def test_a_run_that_hashed_nanoseconds_is_still_skipped(tmp_path, monkeypatch):
    keys = {"folder": tmp_path, "targets": "level", "steps": 1, "width": 4, "engine": "loop"}
    checksum = settings._checksum
    with monkeypatch.context() as patch:
        patch.setattr(settings, "_checksum", lambda frame, _: checksum(frame, None))
        stored = tfbptt.train(dated("ns"), **keys).record
    for unit in ("ns", "us"):
        assert tfbptt.train(dated(unit), **keys).record == stored
