"""Which weights a fit ends with: their running mean, and a refit on the validation rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from flipping import Flipping
from running import assert_same_run, record_in, small_fit, stop_at, weights_in
from torch.testing import assert_close

import tfbptt
from tfbptt import SequenceData, UserError
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.run import run_comparison
from tfbptt.core.options import Device
from tfbptt.data import Arrays, Table
from tfbptt.data.windows import Windows
from tfbptt.models import SequenceModule
from tfbptt.training.callbacks import StepTimer
from tfbptt.training.settings import Settings, validation_score


def refitted(folder, source=None, **keys):
    fit = small_fit(folder, **{"refit_steps": 8, "lr": 0.1, **keys})
    return replace(fit, source=source or Flipping(length=8, batch_size=6))


@pytest.fixture
def trail(monkeypatch):
    """For each step: the weights before and after it, and its learning rate."""
    steps, end, clip = [], StepTimer.on_train_batch_end, SequenceModule.on_before_optimizer_step

    def flat(module):
        return torch.cat([each.flatten() for each in module.state_dict().values()])

    def on_start(module, optimizer):
        steps.append({"before": flat(module)})
        clip(module, optimizer)

    def on_end(self, trainer, module, *given):
        steps[-1] |= {"after": flat(module), "lr": module.learning_rate}
        end(self, trainer, module, *given)

    monkeypatch.setattr(SequenceModule, "on_before_optimizer_step", on_start)
    monkeypatch.setattr(StepTimer, "on_train_batch_end", on_end)
    return steps


def kept(folder):
    return torch.cat([each.flatten() for each in weights_in(folder).values()])


def test_the_running_mean_is_what_is_kept_and_it_leaves_training_alone(tmp_path, trail):
    plain = small_fit(tmp_path / "plain", validations=1)()
    trail.clear()
    record = small_fit(tmp_path / "mean", validations=1, average=0.25)()
    mean = torch.stack([each["after"] for each in trail[:6]]).mean(0)
    for each in trail[6:]:
        mean = mean + (each["after"] - mean) / 6
    assert_close(kept(tmp_path / "mean"), mean)
    assert_close(trail[-1]["after"], kept(tmp_path / "plain"))
    assert record["validation"]["score"] != plain["validation"]["score"]


def test_a_refit_goes_on_from_what_validation_chose_and_leaves_its_score(tmp_path, trail):
    held_out = refitted(tmp_path / "held out", refit_steps=0)()
    assert held_out["best_step"] < 24
    trail.clear()
    record = refitted(tmp_path / "refit")()
    assert record["validation"] == held_out["validation"]
    assert (record["steps"], record["best_step"], len(record["curve"])) == (32, 32, 4)
    assert_close(trail[24]["before"], kept(tmp_path / "held out"))
    assert_close(trail[-1]["after"], kept(tmp_path / "refit"))
    assert [trail[n]["lr"] for n in (0, 23, 24, 31)] == pytest.approx([0.1, 0.001] * 2)


def test_a_refit_that_spoils_the_model_is_not_kept(tmp_path, monkeypatch):
    held_out = refitted(tmp_path / "held out", refit_steps=0)()
    end = StepTimer.on_train_batch_end

    @torch.no_grad()
    def spoil(self, trainer, module, *given):
        if trainer.global_step > 24:
            for each in module.parameters():
                each.fill_(1.0)
        end(self, trainer, module, *given)

    monkeypatch.setattr(StepTimer, "on_train_batch_end", spoil)
    record = refitted(tmp_path / "spoilt")()
    assert_close(kept(tmp_path / "spoilt"), kept(tmp_path / "held out"))
    assert record["accuracy"]["free"] == held_out["accuracy"]["free"]
    assert "The refit did far worse" in record["notes"][-1]


def test_intervals_come_from_before_a_refit_saw_the_validation_rows(tmp_path):
    for steps in (0, 8):
        refitted(tmp_path / str(steps), refit_steps=steps)()
    before, after = (torch.load(tmp_path / n / "best.ckpt", weights_only=True) for n in "08")
    assert not torch.equal(kept(tmp_path / "0"), kept(tmp_path / "8"))
    assert before["intervals"] and str(before["intervals"]) == str(after["intervals"])


def test_a_refit_reads_the_validation_rows_and_never_the_test_rows(tmp_path, trail):
    ends = []
    for name, change in enumerate([{}, {"sign": 2.0}, {"test_factor": 50.0}]):
        trail.clear()
        source = Flipping(length=8, batch_size=6, **change)
        refitted(tmp_path / str(name), source, validations=1)()
        ends.append((trail[23]["after"], kept(tmp_path / str(name))))
    assert torch.equal(ends[0][0], ends[1][0])
    assert not torch.equal(ends[0][1], ends[1][1])
    assert torch.equal(ends[0][1], ends[2][1])
    batch = SequenceData(source).batch(0, refit=True)
    assert batch.mask.all(0).tolist() == [False] * 2 + [True] * 6


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_refit_resumes_exactly(processes, tmp_path):
    keys = {"average": 0.5, "device": Device("cpu", count=processes)}
    whole, pieces = (refitted(tmp_path / name, **keys) for name in ("whole", "pieces"))
    whole()
    for step in (23, 27, 31) if processes == 1 else (27,):
        stop_at(pieces, step)
    pieces()
    assert record_in(pieces.folder)["resumed_from_step"] > 24
    assert_same_run(pieces.folder, whole.folder)


def test_a_table_is_refitted_on_its_training_and_validation_rows_and_on_no_test_row():
    table = pd.DataFrame({"u": np.cos(np.arange(200)), "y": np.arange(200.0)})
    data = Windows(Table(path=table, inputs=["u"], targets=["y"], length=8))
    for refit, last in ((False, 139), (True, 169)):
        y = torch.cat([each.y for each in data.batches(range(100), refit)]).numpy()
        assert data.dataset.y_scaler.unscale(y).max() == pytest.approx(last)


def test_a_field_is_not_refitted(tmp_path):
    with pytest.raises(UserError, match="Set refit_steps=0"):
        tfbptt.train(Arrays(None, np.ones((9, 8, 1, 4))), refit_steps=1, folder=tmp_path)


def test_a_comparison_says_that_it_refits_and_races_up_to_the_last_validation(tmp_path):
    settings = Settings(model={"width": 4}, steps=6, refit_steps=6, validations=2)
    plan = Plan(["hybrid+scheduled"], seeds=1, alternatives=[{"lr": 0.1}])
    record = run_comparison(Flipping(length=8), settings, plan, tmp_path)
    run = record_in(tmp_path / record["arms"][0]["best_run"])
    assert record["pace"]["seconds"] == run["curve"][-1]["train_s"] < run["time"]["train_s"]
    assert record["arms"][0]["longest_fit_s"] == run["time"]["wall_s"]
    assert "After validation and before the test" in record["notes"][0]
    assert "Set trials=2" in record["notes"][1]
    assert run["config"]["forcing"]["until"] == 0.6
    assert validation_score(run) is not None
    assert validation_score(run | {"steps": 9, "status": "diverged"}) is None, (
        "it diverged in its refit"
    )


def test_an_early_stop_ends_the_choosing_and_the_refit_still_follows(tmp_path, trail):
    stop = {"_target_": "pytorch_lightning.callbacks.EarlyStopping", "monitor": "validation/error"}
    keys = {"callbacks": {"stop": stop | {"patience": 1, "min_delta": 100}}}
    whole, pieces = (refitted(tmp_path / name, **keys) for name in ("whole", "pieces"))
    record = whole()
    assert (record["stopped_at"], record["steps"], record["best_step"]) == (12, 20, 20)
    assert len(record["curve"]) == 2
    assert [trail[n]["lr"] for n in (12, 19)] == pytest.approx([0.1, 0.001])
    for step in (11, 14):
        stop_at(pieces, step)
    pieces()
    assert_same_run(pieces.folder, whole.folder)
