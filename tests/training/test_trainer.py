"""The keys `callbacks`, `logger` and `trainer`."""

import json
import time

import pandas as pd
import pytest
import torch
from running import SMALL, assert_same_run, record_in, records_under, small_fit, stop_at, weights_in

import tfbptt
from tfbptt.training.settings import validation_score

KEYS = [*SMALL, "steps=24", "validations=4"]
OWN = ["+callbacks.mine._target_=watching.Counter", "+callbacks.mine.out='{run_dir}/seen.json'"]
# No later validation gains this much on the first.
IMPATIENT = ["callbacks=early_stopping", "callbacks.early_stopping.min_delta=100"]
STOPPING = {
    "_target_": "pytorch_lightning.callbacks.EarlyStopping",
    "monitor": "validation/error",
    "min_delta": 100,
}


def logged(folder):
    return pd.concat(map(pd.read_csv, sorted(folder.glob("csv/*/metrics.csv"))))


def test_early_stopping_a_logger_and_an_own_callback_work_across_a_resume(cli, tmp_path):
    keys = [*SMALL, "steps=60", "validations=10", *IMPATIENT, "logger=csv", *OWN]
    whole = cli("train", *keys, "hydra.run.dir=whole")
    assert whole.code == 0, whole.err
    assert "early, at step 24 of 60" in whole.out
    keys += ["+callbacks.mine.signal_at=15", "hydra.run.dir=pieces"]
    assert cli("train", *keys).code == 143
    assert cli("train", *keys).code == 0
    assert_same_run(tmp_path / "pieces", tmp_path / "whole")
    record = record_in(tmp_path / "pieces")
    assert (record["resumed_from_step"], record["stopped_at"], record["steps"]) == (15, 24, 24)
    assert validation_score(record) == record["validation"]["score"]
    seen = json.loads((tmp_path / "pieces/seen.json").read_text())
    assert seen["steps"] == list(range(1, 25))
    assert seen["free"] == pytest.approx([point["free"] for point in record["curve"]])
    first, second = (logged(tmp_path / name) for name in ("whole", "pieces"))
    for tag in ("train/loss", "validation/forced", "validation/free"):
        points = [
            each.dropna(subset=tag)[["step", tag]].values.tolist() for each in (first, second)
        ]
        assert points[0] == points[1]
        assert [step for step, _ in points[0]] == [5, 11, 17, 23]  # Lightning counts from 0


def test_each_run_of_a_sweep_gets_its_own_callbacks_and_folder(cli, tmp_path):
    own = [OWN[0], "+callbacks.mine.out=${hydra:runtime.output_dir}/seen.json"]
    keys = [*SMALL, "steps=60", *IMPATIENT, "logger=csv", *own, "hydra.run.dir=sweep"]
    assert cli("train", "-m", *keys, "callbacks.early_stopping.patience=1,2").code == 0
    records = records_under(tmp_path)
    assert [each["steps"] for each in records.values()] == [12, 18]
    for name, record in records.items():
        seen = json.loads((tmp_path / "sweep" / name / "seen.json").read_text())
        assert (
            len(seen["steps"])
            == record["steps"]
            == logged(tmp_path / "sweep" / name).step.max() + 1
        )
    table = tfbptt.results("sweep")
    assert set(table["callbacks.early_stopping.patience"]) == {1, 2}


def test_early_stopping_seeks_a_higher_accuracy(cli, tmp_path):
    keys = ["data=delay", "steps=400", "validations=40", "callbacks=early_stopping"]
    assert cli("train", *keys, "hydra.run.dir=run").code == 0
    record = record_in(tmp_path / "run")
    assert record["accuracy"]["free"] > 0.99 > record["curve"][0]["free"]
    assert record["steps"] < 400


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "same"),
    [
        ("logger=csv trainer.log_every_n_steps=1", True),
        ("trainer=profiler +trainer.num_sanity_val_steps=1", True),
        ("callbacks.c._target_=pytorch_lightning.callbacks.ModelCheckpoint", True),
        ("callbacks.c._target_=pytorch_lightning.callbacks.TQDMProgressBar", True),
        (f"{' '.join(OWN)} callbacks.mine.changes_weights=false", True),
        ("trainer.gradient_clip_val=0.001", False),
        ("trainer.accumulate_grad_batches=2", False),
        (" ".join(IMPATIENT) + " callbacks.early_stopping.patience=1", False),
    ],
)
def test_only_what_changes_the_weights_is_part_of_the_identity(keys, same, cli, tmp_path):
    assert cli("train", *KEYS, "hydra.run.dir=plain").code == 0
    done = cli("train", *KEYS, *keys.split(), "hydra.run.dir=other")
    assert done.code == 0, done.err
    plain, other = (record_in(tmp_path / name) for name in ("plain", "other"))
    assert (plain["identity"] == other["identity"]) is same
    a, b = (weights_in(tmp_path / name) for name in ("plain", "other"))
    assert all(torch.equal(a[name], b[name]) for name in a) is same


def test_an_own_callback_counts_as_changing_the_weights_unless_it_says_not(tmp_path):
    own = {"mine": {"_target_": "watching.Counter", "out": "a"}}
    assert small_fit(tmp_path, callbacks=own).identity != small_fit(tmp_path).identity


def test_the_profiler_writes_its_report_and_marks_the_timing(cli, tmp_path):
    done = cli("train", *KEYS, "trainer=profiler", "hydra.run.dir=run")
    assert "fit-profile.txt" in done.out
    assert "training_step" in (tmp_path / "run/fit-profile.txt").read_text()
    assert record_in(tmp_path / "run")["hardware"]["profiled"]


@pytest.mark.parametrize(
    "keys",
    [
        {"trainer": {"accumulate_grad_batches": 3}, "average": 0.3},
        {"callbacks": {"stop": STOPPING | {"patience": 2}}, "average": 0.3},
    ],
)
def test_a_run_with_trainer_keys_resumes_exactly(keys, tmp_path):
    whole, pieces = (small_fit(tmp_path / name, **keys) for name in ("whole", "pieces"))
    steps = whole()["steps"]
    for step in (3, 11, steps - 1):
        stop_at(pieces, step)
    assert pieces()["resumed_from_step"] == steps
    assert_same_run(pieces.folder, whole.folder)


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_resumes_exactly_when_a_watching_callback_comes_or_goes(order, tmp_path):
    watching = {"summary": {"_target_": "pytorch_lightning.callbacks.ModelSummary"}}
    first, second = [small_fit(tmp_path / "pieces", callbacks=each) for each in ({}, watching)][
        ::order
    ]
    stop_at(first, 9)
    second()
    small_fit(tmp_path / "whole")()
    assert_same_run(tmp_path / "pieces", tmp_path / "whole")


def test_a_time_limit_ends_with_a_validation_and_a_score(tmp_path):
    fit = small_fit(tmp_path, trainer={"max_time": {"seconds": 1}})
    record = fit(lambda step: time.sleep(1))
    assert (record["status"], record["stopped_at"]) == ("finished", record["best_step"])
    assert record["best_step"] <= 2
    assert record["accuracy"]["free"] > 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("trainer.max_steps=5", "follows from the key steps"),
        ("+trainer.devices=2", "follows from the key device"),
        ("trainer.log_every_n_step=5", "Did you mean trainer.log_every_n_steps?"),
        ("trainer.log_every_n_steps=often", "whole number"),
        ("trainer.gradient_clip_val=big", "Lightning refuses"),
        ("trainer.max_time=00:00:00:00", "before its first step"),
        ("trainer.profiler=fast", "simple, advanced, pytorch"),
        ("callbacks=early_stoping", "Did you mean early_stopping?"),
        ("callbacks.early_stopping.patience=1", "callbacks=NAME"),
        ("callbacks=early_stopping callbacks.early_stopping.patiense=1", "patiense"),
        ("callbacks=early_stopping callbacks.early_stopping.monitor=val_loss", "validation/free"),
        ("callbacks.x._target_=absent.Callback", "cannot be imported"),
        ("callbacks.x._target_=pathlib.Path", "not a subclass"),
        ("logger.x._target_=pytorch_lightning.loggers.CSVLogger", "save_dir"),
        ("callbacks.x._target_=watching.Unloadable", "plain values"),
    ],
)
def test_bad_keys_get_one_message(keys, message, cli):
    done = cli("train", *KEYS, *keys.split())
    errors = [line for line in done.err.splitlines() if not line.endswith("%")]
    assert (done.code, len(errors)) == (2, 1), done.err
    assert message in done.err
