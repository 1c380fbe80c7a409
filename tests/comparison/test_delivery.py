"""`refit=true` delivers a model of all rows, and changes no score."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import plant_table, run_fit

import tfbptt
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.comparison.refit import on_all_rows, refit
from tfbptt.core.stored import read_comparison
from tfbptt.data import Plant, Table
from tfbptt.execution.launchers import IN_PROCESS

STORED = Path(__file__).parents[1] / "released/d835dd5/halving/compare.json"
PLANT = {"inputs": "valve", "targets": "level", "length": 16}


def test_every_row_trains_once_and_in_order():
    a, b = plant_table(900), plant_table(200, seed=1)
    a.loc[[118, 700], "level"] = np.nan
    both = pd.concat([a.assign(id="a"), b.assign(id="b")])
    for source in (Table(path=both, group="id", **PLANT), Table(path=a, test_path=b, **PLANT)):
        data = on_all_rows(source.build())
        assert data.train.lengths.tolist() == [900, 200]
        values = np.where(data.train.known, data.y_scaler.unscale(data.train.y)[:, 0], np.nan)
        np.testing.assert_allclose(values, both.level, rtol=1e-6)
    task = Plant(length=8).build()
    parts = task.train, task.validation, task.test
    assert on_all_rows(task).train.lengths.tolist() == [n for p in parts for n in p.lengths]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("arm", ["mean", "hidden_recurrent"])
def test_the_delivered_model_knows_the_newest_rows(tmp_path, arm):
    table = plant_table().assign(valve=lambda t: t.valve.where(t.index < 420, t.valve + 200))
    table["level"] = np.where(table.index < 420, table.level, 1000.0)
    source = Table(path=table, **PLANT)
    if arm == "mean":
        scored = BaselineFit(tmp_path / arm, arm, source, 1)()
    else:
        scored = run_fit(tmp_path / arm, source, arm, steps=80, validations=1, lr=0.03)
    record = read_comparison(STORED)
    record["recommendation"] |= {"arm": arm, "run": arm}
    record |= {"arms": [record["arms"][0] | {"name": arm, "best_run": arm}], "data": scored["data"]}
    assert refit(record, source, tmp_path, IN_PROCESS)["refit"] == {"arm": arm, "rows": 600}
    after = tfbptt.load(tmp_path).simulate(table, 500, level=90).level
    with pytest.warns(UserWarning, match="outside the training range"):
        before = tfbptt.load(tmp_path, arm).simulate(table, 500).level
    if arm == "mean":
        assert (before.iloc[0], after.iloc[0]) == pytest.approx(
            (table.level[:420].mean(), table.level.mean())
        )
    else:
        assert abs(after - 1000).mean() < 0.2 * abs(before - 1000).mean()
    assert [each.parent.name for each in tmp_path.rglob("result.json")] == [arm]
    refit(record, source, tmp_path, lambda *_: pytest.fail("It was trained again."))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_scores_stay_those_from_before(tmp_path):
    keys = {"folder": tmp_path, "arms": ["hybrid"], "steps": 5, "seeds": 1, "trials": 1, **PLANT}
    table = plant_table()
    before = tfbptt.compare(table, **keys)
    scored = before.model.simulate(table).level
    after = tfbptt.compare(table, refit=True, **keys)
    for old, new in zip(before.record["arms"], after.record["arms"], strict=True):
        assert (old["free"], old["coverage"]) == (new["free"], new["coverage"])
    assert not after.model.simulate(table).level.equals(scored)
    assert tfbptt.load(tmp_path, after.record["refit"]["arm"]).simulate(table).level.equals(scored)
    assert "inside the 90% intervals" in (tmp_path / "report.html").read_text()


def test_a_baseline_that_a_wild_test_value_spoils_is_not_delivered(tmp_path):
    table = plant_table()
    table.loc[560, "level"] = 9999.0
    source = Table(path=table, **PLANT)
    scored = BaselineFit(tmp_path / "linear", "linear", source, 1)()
    record = read_comparison(STORED)
    record["recommendation"] |= {"arm": "linear", "run": "linear"}
    arm = record["arms"][0] | {"name": "linear", "best_run": "linear"}
    record |= {"arms": [arm], "data": scored["data"]}
    with pytest.raises(tfbptt.UserError, match="far worse on the validation rows"):
        refit(record, source, tmp_path, IN_PROCESS)
    assert not (tmp_path / "refit.ckpt").exists()
