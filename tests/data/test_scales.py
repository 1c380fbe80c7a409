"""Each series' own scale, the logarithm, MASE, and the further validation blocks of short data."""

import itertools
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from support import plant_table

import tfbptt
from tfbptt import UserError
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.data import Table
from tfbptt.data.folds import folds_of

SEASON = np.array([0.8, 1.1, 1.3, 0.8])


def shops(sizes=(5, 4000, 2e6), rows=(80, 80, 120)):
    random, frames = np.random.default_rng(0), []
    for size, count in zip(sizes, rows, strict=True):
        time = np.arange(count)
        y = size * np.exp(time / 60 + random.normal(0, 0.01, count)) * SEASON[time % 4]
        frames.append(pd.DataFrame({"id": f"shop {size}", "y": y}))
    return pd.concat(frames, ignore_index=True)


def source(table, **keys):
    return Table(path=table, group="id", targets=["y"], horizon=1, **keys)


def test_mase_is_the_mean_over_series_of_the_error_over_the_naive_one(tmp_path):
    table = shops()
    accuracy = BaselineFit(tmp_path, "persistence", source(table), 1)()["accuracy"]
    expected = {}
    for name, y in table.groupby("id", sort=False).y:
        cut = round(0.85 * len(y))
        expected[name] = y.diff().abs()[cut:].mean() / y[:cut].diff(4).abs().mean()
    assert accuracy["metric"] == "mase"
    assert accuracy["free_by_group"] == pytest.approx(expected, rel=1e-4)
    assert accuracy["free"] == pytest.approx(np.mean(list(expected.values())), rel=1e-4)


def test_small_and_new_series_are_forecast_as_well_as_large_ones(tmp_path):
    BaselineFit(tmp_path, "linear", source(shops()), 4)()
    model, whole = tfbptt.load(tmp_path), shops((5, 0.003, 2e6), (84, 84, 124))
    future = whole.groupby("id").tail(4)
    with pytest.warns(UserWarning, match="outside"):
        forecast = model.forecast(whole.drop(future.index), 4)
    found, expected = (each.sort_values("id", kind="stable").y for each in (forecast, future))
    np.testing.assert_allclose(found, expected, rtol=0.06)
    with pytest.raises(UserError, match=r"reset\(history\)"):
        model.step()


def test_no_held_out_row_reaches_a_scale():
    table = shops()
    late = table.groupby("id").cumcount() >= 0.7 * table.groupby("id").y.transform("size")
    first, second = (source(each).build() for each in (table, table.assign(y=table.y * (1 + late))))
    np.testing.assert_equal(asdict(first.scales), asdict(second.scales))
    np.testing.assert_array_equal(first.train.y, second.train.y)
    np.testing.assert_array_equal(first.validation.naive_errors, second.validation.naive_errors)


def test_records_of_one_plant_keep_one_scale():
    runs = [plant_table(200, seed).mul(size).assign(id=seed) for seed, size in enumerate((1, 30))]
    dataset = Table(path=pd.concat(runs), group="id", inputs=["valve"], targets=["level"]).build()
    assert (dataset.scales, dataset.protocol.metric) == (None, "rmse")
    assert any("data.scale=series" in note for note in dataset.notes)


@pytest.mark.parametrize(("kind", "taken"), [("growth", True), ("trend", False), ("signed", False)])
def test_a_logarithm_is_taken_where_changes_grow_with_the_size(kind, taken):
    growth = shops()[:80].y.to_numpy()
    noise = np.random.default_rng(0).normal(size=80)
    y = {"growth": growth, "trend": 10 + np.arange(80) + noise, "signed": growth - 6}[kind]
    dataset = Table(path=pd.DataFrame({"y": y})).build()
    assert (dataset.y_scaler.knee is not None) == taken
    np.testing.assert_allclose(dataset.y_scaler.unscale(dataset.train.y)[:, 0], y[:56], atol=1e-4)


def test_under_a_logarithm_the_score_is_still_in_the_files_units(tmp_path):
    y = shops()[:80].y
    scored = Table(path=y.to_frame(), horizon=1, logarithm="always")
    accuracy = BaselineFit(tmp_path, "persistence", scored, 1)()["accuracy"]
    assert accuracy["free"] == pytest.approx(np.sqrt((y.diff()[68:] ** 2).mean()), rel=1e-4)


@pytest.mark.parametrize("inputs", [[], ["u"]])
def test_a_fold_never_trains_on_its_block_nor_a_forecast_on_what_follows(inputs):
    table = pd.DataFrame({"y": np.arange(1000.0) - 500, "u": np.cos(np.arange(1000))})
    folds = folds_of(Table(path=table, targets=["y"], inputs=inputs).build())
    edges = [64, 276, 488, 700] if inputs else [385, 490, 595, 700]
    for fold, (start, stop) in zip(folds, itertools.pairwise(edges), strict=True):
        trained, held = (
            fold.y_scaler.unscale(p.y)[:, 0] + 500 for p in (fold.train, fold.validation)
        )
        expected = np.r_[:start, stop:850] if inputs else np.arange(start)
        np.testing.assert_allclose(trained, expected, atol=1e-3)
        np.testing.assert_allclose(
            held[fold.validation.warmup :], np.arange(start, stop), atol=1e-3
        )
        assert fold.y_scaler.mean[0] + 500 == pytest.approx(expected.mean(), abs=1e-3)


@pytest.mark.parametrize("logarithm", ["never", "always"])
def test_the_folds_of_series_on_their_own_scales_keep_the_logarithm_or_its_lack(logarithm):
    folds = folds_of(source(shops(), logarithm=logarithm).build())
    assert [fold.scales.logarithm for fold in folds] == [[logarithm == "always"]] * 3


@pytest.mark.parametrize("split_by", [None, "series"])
def test_of_several_runs_of_a_plant_whole_ones_are_held_out(split_by):
    run = np.repeat(np.arange(20), 100)
    table = pd.DataFrame(
        {"run": run, "u": np.cos(np.arange(2000)), "y": run + np.arange(2000) / 1e5}
    )
    keys = {"targets": ["y"], "inputs": ["u"], "group": "run", "scale": "shared"}
    dataset, held_out = Table(path=table, split_by=split_by, **keys).build(), []

    def runs(data, part):
        return set((data.y_scaler.unscale(part.y)[:, 0] + 0.1).astype(int))

    for fold in folds_of(dataset):
        held_out += runs(fold, fold.validation)
        assert not runs(fold, fold.train) & runs(fold, fold.validation)
        assert runs(fold, fold.train) >= runs(dataset, dataset.validation) - runs(
            fold, fold.validation
        )
        assert not split_by or not runs(fold, fold.train) & runs(dataset, dataset.test)
    assert sorted(held_out) == sorted(runs(dataset, dataset.train))


def test_long_data_has_no_folds():
    assert not folds_of(Table(path=pd.DataFrame({"y": torch.arange(6000.0).sin()})).build())
