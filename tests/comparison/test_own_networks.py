"""Comparisons of a user's own network, and comparisons on fields and mapped arrays."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from networks import LSTM, Stepper, Transformer
from running import records_under
from support import plant_table
from torch import nn

import tfbptt
from tfbptt.commands.compare import _is_local
from tfbptt.comparison import run
from tfbptt.comparison.candidates import Candidates
from tfbptt.comparison.plan import Plan
from tfbptt.core.errors import UserError
from tfbptt.data import Arrays, Table
from tfbptt.data.windows import Windows
from tfbptt.training.defaults import Defaults
from tfbptt.training.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLANT = {"inputs": "valve", "targets": "level", "length": 16}
RULES = ("never", "scheduled", "detached")


class Fixed(LSTM):
    def __init__(self, channels=2):
        super().__init__(channels, 1, 4)


class Leaky(LSTM):
    def forward(self, u, state):
        return super().forward(u.flip(1), state)


def waves(sequences=10, steps=30):
    places = np.arange(8) - np.arange(steps)[:, None] + np.arange(sequences)[:, None, None]
    return np.sin(places * np.pi / 4)[:, :, None]


@pytest.fixture
def stages(tmp_path):
    def planned(network, source=None, arguments=None, **plan):
        recipe = {"_target_": f"{network.__module__}.{network.__name__}", **(arguments or {})}
        settings = Settings(model={"network": recipe}, loss="mae")
        source = source or Table(path=plant_table(), **PLANT)
        return run.Stages(source, settings, Plan(**plan), tmp_path, None)

    return planned


def test_the_arms_are_the_models_that_the_module_fits(stages):
    field = stages(Stepper, Arrays(None, waves()))
    assert field.names == ["output_recurrent", *(f"output_recurrent+{each}" for each in RULES)]
    assert stages(LSTM).names == ["hidden_recurrent", "hybrid", *(f"hybrid+{e}" for e in RULES)]
    fixed = stages(Fixed)
    assert fixed.names == ["hybrid", *(f"hybrid+{each}" for each in RULES)]
    assert "hidden_recurrent is left out. Fixed got u as [2, 3, 1]" in fixed.notes[-1]


@pytest.mark.parametrize(
    ("network", "keys", "cause"),
    [
        (Leaky, {}, "sees the future"),
        (Fixed, {"arms": ["hybrid", "hidden_recurrent"]}, "Fixed got u as"),
        (Fixed, {"arguments": {"channels": 7}}, "fits no model"),
        (LSTM, {"alternatives": [{"depth": 2}]}, "depth is a key of the built-in network"),
        (Fixed, {"alternatives": [{"lags": 2}]}, "lags needs a constructor"),
    ],
)
def test_what_is_refused_before_any_fit(stages, network, keys, cause):
    with pytest.raises(UserError, match=cause):
        stages(network, **keys)


@pytest.mark.parametrize(("network", "lags_vary"), [(LSTM, True), (Fixed, False)])
def test_trials_vary_only_what_the_module_has(stages, network, lags_vary):
    planned, trials = stages(network, arms=["hybrid"], search="halving", trials=6), []

    def validate(_title, asked, *_):
        trials.extend(asked.values())
        return dict.fromkeys(asked, (None,))

    planned.validate = validate
    planned.tune({})
    assert len(set(map(str, trials))) >= (6 if lags_vary else 5)  # without lags, the values run out
    assert (len({each.model.get("output_lags") for each in trials}) > 1) == lags_vary
    for each in trials:
        assert each.model.keys() <= {"name", "network", "output_lags", "input_lags", "input_noise"}
        assert each.loss == {"name": "mae"}


def test_a_growing_state_gives_every_fit_fold_and_baseline_few_origins(stages):
    for network, few in ((Transformer, True), (LSTM, False)):
        planned = stages(network, arms=["hybrid"], search="halving")
        fit = planned._fit(Path("arm"), planned._settings("hybrid", {}), 0)
        for baseline in planned._baseline_fits().values():
            assert [each.few_origins for each in (baseline.dataset, *baseline.folds)] == [few] * 4
        assert [e.few_origins for e in (fit.dataset, *planned.validate.folds)] == [few] * 5


@pytest.mark.parametrize("search", ["full", "halving"])
def test_a_fields_trials_need_no_regression(search):
    data, plan = Windows(Arrays(None, waves())), Plan(search=search, trials=11)
    defaults = Defaults(Settings(), data, adapts=plan.adapts)
    first, stages = defaults.settings({}), Candidates(defaults, plan, {}, 0).stages("hybrid")
    changes = [each for stage in stages for each in stage(first)]
    assert len(changes) > 9 and first.device.precision == "float32"
    assert not any(e.get(key) for e in changes for key in ("difference", "per_target"))


@pytest.mark.parametrize(("limit", "cause"), [("LOADED", "in pieces"), ("VALIDATED", "only some")])
def test_a_refit_that_would_lack_rows_is_refused_before_any_fit(
    tmp_path, monkeypatch, limit, cause
):
    monkeypatch.setattr(f"tfbptt.data.fields.MOST_{limit}", 100)
    with pytest.raises(UserError, match=cause):
        tfbptt.compare(Arrays(None, waves(20, 400)), refit=True, folder=tmp_path)
    assert not records_under(tmp_path)


def test_only_a_class_that_another_process_can_import_is_sent_there():
    def local(path):
        return _is_local(Settings(loss={"_target_": path}))

    assert not any(map(local, ["networks.LSTM", "torch.nn.L1Loss"]))
    assert all(map(local, ["__main__.Mine", "networks.make_locals_Mine", "in_memory.Mine"]))


@pytest.mark.slow
def test_a_local_stepper_is_compared_on_a_field_refitted_loaded_and_resumed(tmp_path):
    class Mine(Stepper):
        pass

    y, network = waves(), partial(Mine, channels=4)
    keys = {"network": network, "loss": nn.L1Loss, "steps": 30, "seeds": 1, "refit": True}
    result = tfbptt.compare(Arrays(None, y), folder=tmp_path, **keys)
    record, runs = result.record, records_under(tmp_path / "output_recurrent+never")
    assert [arm["engine"] for arm in record["arms"]] == ["module", *["loop"] * 3, None, None]
    assert [each["answer"] == "Not asked" for each in record["findings"]] == [0, 1, 1, 0, 0]
    assert runs["trial0-seed0"]["config"]["loss"]["_target_"].endswith("L1Loss")
    assert "no linear or seasonal baseline for a field" in " ".join(record["notes"])
    assert record["refit"]["rows"] == 300
    future = tfbptt.load(tmp_path, network=Mine).forecast(y[:2, :5], steps=3)
    np.testing.assert_array_equal(result.model.forecast(y[:2, :5], steps=3), future)
    assert "your module, step by step" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures/field.svg").read_text().count("<image") >= 5
    tfbptt.compare(Arrays(None, y), folder=tmp_path, **keys)
    assert records_under(tmp_path / "output_recurrent+never") == runs


@pytest.mark.slow
def test_a_transformer_and_the_baselines_are_scored_on_the_same_steps(tmp_path):
    table = plant_table(1000)[["level"]]
    network = partial(Transformer, width=4, layers=1)
    keys = {"arms": ["hybrid"], "steps": 2, "validations": 1, "seeds": 1, "trials": 1}
    keys |= {"targets": "level", "horizon": 48, "search": "full"}
    record = tfbptt.compare(table, network=network, folder=tmp_path, **keys).record
    runs = records_under(tmp_path).values()
    assert len(runs) >= 4 and all(each["accuracy"]["few_origins"] for each in runs)
    assert len({str(each["validation"]["blocks"]["count"]) for each in runs}) == 1
    assert "same origins" in " ".join(record["notes"])


@pytest.mark.slow
def test_mapped_arrays_are_compared_without_a_regression(tmp_path, monkeypatch):
    for module in ("array_files", "arrays", "fields", "sequences"):
        monkeypatch.setattr(f"tfbptt.data.{module}.MOST_LOADED", 100)
    np.save(tmp_path / "y.npy", waves()[:, :, 0])
    keys = {"arms": ["output_recurrent"], "search": "halving", "trials": 2, "seeds": 1, "steps": 8}
    record = tfbptt.compare(tmp_path / "y.npy", folder=tmp_path / "run", **keys).record
    assert [each["name"] for each in record["arms"]] == ["output_recurrent", "mean", "persistence"]
    assert "no linear or seasonal baseline for arrays" in " ".join(record["notes"])


def test_loading_with_an_edited_class_warns(tmp_path):
    class Mine(Stepper):
        gain = 1

    keys = {"model": "output_recurrent", "network": Mine, "steps": 2}
    run = tfbptt.train(Arrays(None, waves()), folder=tmp_path, **keys)
    assert not tfbptt.load(run.folder, network=Mine).notes
    Mine.gain = 2
    with pytest.warns(UserWarning, match="Mine has been edited since training"):
        tfbptt.load(run.folder, network=partial(Mine))
