import errno
import json
import os
import signal
import sys
from dataclasses import replace

import pytest
import torch
from running import (
    HELPERS,
    SMALL,
    assert_same_run,
    ending,
    record_in,
    small_fit,
    started,
    stop_at,
    until,
    weights_in,
)
from support import REGULARISED
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tfbptt.core.checkpoints import load_checkpoint
from tfbptt.core.errors import UserError
from tfbptt.core.machine import SHARED
from tfbptt.core.options import Device
from tfbptt.core.records import LAST
from tfbptt.data import Text
from tfbptt.training import resuming
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings


def logged_steps(folder):
    """As TensorBoard shows them."""
    return [
        each.step
        for each in EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0})
        .Reload()
        .Tensors("validation/free")
    ]


class Crash(BaseException):
    """Leaves a run without its own last save, as SIGKILL does."""


def crash_at(fit, step):
    def on_step(done):
        if done == step:
            raise Crash

    with pytest.raises(Crash):
        fit(on_step)


CASES = {
    "scheduled, dropout": {"forcing": {"name": "scheduled"}, "options": REGULARISED},
    "a mean of the weights": {"average": 0.3},
    "closed loop, momentum": {
        "model": "output_recurrent",
        "forcing": {"name": "never"},
        "optimizer": {"_target_": "torch.optim.SGD", "momentum": 0.9},
    },
    "truncated, fused": {
        "model": "hidden_recurrent",
        "backprop": {"name": "truncated", "window": 3},
        "engine": "auto",
    },
    "mixed precision": {"device": Device("cpu", precision="bfloat16")},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_run_that_is_stopped_again_and_again_ends_as_one_that_was_not(case, tmp_path):
    whole, pieces = (small_fit(tmp_path / name, **CASES[case]) for name in ("whole", "pieces"))
    assert whole()["resumed_from_step"] == 0
    # Between validations, on one, and on the last step.
    for step, number in ((2, signal.SIGINT), (11, signal.SIGTERM), (23, signal.SIGTERM)):
        record = stop_at(pieces, step, number)
        assert (record["status"], record["steps"]) == ("interrupted", step + 1)
    record = pieces()
    assert (record["resumed_from_step"], record["attempts"]) == (24, 4)
    assert_same_run(pieces.folder, whole.folder)
    assert not (pieces.folder / LAST).exists()


def test_wall_time_adds_up_and_no_point_is_logged_twice(tmp_path):
    fit = small_fit(tmp_path)
    before = stop_at(fit, 21)["time"]
    saved = load_checkpoint(tmp_path / LAST)["fit"]["step_seconds"]
    stop_at(fit, 23)
    state = load_checkpoint(tmp_path / LAST)["fit"]
    assert state["step_seconds"][:22] == saved
    after = fit()["time"]
    assert after["train_s"] == pytest.approx(before["train_s"] + sum(state["step_seconds"][22:]))
    assert after["wall_s"] > state["wall_s"] > after["train_s"]
    assert logged_steps(tmp_path) == [6, 12, 18, 24]


@pytest.mark.parametrize("harm", ["a torn event", "a torn header", "no checkpoint"])
def test_the_events_are_whole_whatever_an_earlier_attempt_left(harm, tmp_path):
    crash_at(small_fit(tmp_path), 14)
    [events] = tmp_path.glob("events.*")
    if harm == "no checkpoint":
        (tmp_path / LAST).unlink()
    else:
        events.write_bytes(events.read_bytes()[: 50 if harm == "a torn header" else -150])
    small_fit(tmp_path)()
    assert logged_steps(tmp_path) == [6, 12, 18, 24]


def test_a_long_run_saves_between_validations(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "_SAVE_EVERY_S", 0)
    crash_at(small_fit(tmp_path), 4)
    assert small_fit(tmp_path)()["resumed_from_step"] == 4


def test_a_signal_while_scoring_is_not_lost(tmp_path):
    fit = small_fit(tmp_path)
    assert stop_at(fit, 24)["status"] == "finished"
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_run_that_moves_to_other_hardware_says_so(tmp_path, monkeypatch):
    stop_at(small_fit(tmp_path), 5)
    monkeypatch.setenv(SHARED, "1")
    hardware = small_fit(tmp_path)()["hardware"]
    assert hardware["shared"]
    assert [each["shared"] for each in hardware["earlier"]] == [False]


def test_a_full_disk_is_an_error_that_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    whole, fit = small_fit(tmp_path / "whole"), small_fit(tmp_path / "full")
    whole()

    def no_space(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        fit(lambda step: step == 8 and patch.setattr(os, "fsync", no_space))
    assert not list(fit.folder.glob("*.partial"))
    assert fit()["resumed_from_step"] == 6
    assert_same_run(fit.folder, whole.folder)


def test_an_unwritable_folder_is_refused(tmp_path, cli):
    (tmp_path / "file").touch()
    for flags in ([], ["-m"]):
        run = cli("train", *flags, *SMALL, "hydra.run.dir=file/run")
        assert run.code == 2
        assert "file/run" in run.err


def test_two_jobs_never_write_one_folder(tmp_path):
    seen = []
    record = small_fit(tmp_path)(
        lambda step: step == 3 and seen.append((small_fit(tmp_path).attempt(), record_in(tmp_path)))
    )
    [(second, on_disk)] = seen
    assert "Another job is writing" in second["error"]
    assert (on_disk["status"], record["status"]) == ("running", "finished")


def test_a_folder_or_checkpoint_of_another_run_is_left_alone(tmp_path):
    before = stop_at(small_fit(tmp_path), 3)
    other = small_fit(tmp_path, lr=0.5)
    assert "lr is 0.01 there, not 0.5" in other.attempt()["error"]
    assert record_in(tmp_path) == before
    (tmp_path / "result.json").unlink()
    with pytest.raises(UserError, match=r"last\.ckpt belongs to a run with other settings"):
        other()


def test_a_damaged_checkpoint_is_named_and_never_a_quiet_new_start(tmp_path):
    stop_at(small_fit(tmp_path), 3)
    (tmp_path / LAST).write_bytes((tmp_path / LAST).read_bytes()[:200])
    with pytest.raises(UserError, match=r"last\.ckpt is missing, damaged"):
        small_fit(tmp_path)()


def test_identity_follows_the_data_and_not_its_place(tmp_path):
    def fit_on(name, text):
        (tmp_path / name).write_text(text * 2000)
        return Fit(tmp_path / "run", Text(path=str(tmp_path / name)), Settings(steps=1))

    planned = fit_on("a.txt", "abc ")
    assert planned.identity == fit_on("b.txt", "abc ").identity
    assert planned.identity != replace(planned, settings=Settings(steps=2)).identity
    assert planned.identity != fit_on("a.txt", "abd ").identity
    with pytest.raises(UserError, match="changed since this run was planned"):
        planned()


@pytest.mark.parametrize("backprop", ["full", "recompute", "truncated"])
def test_mixed_precision_rounds_but_trains_the_same_model(backprop, tmp_path):
    keys = {"steps": 2, "lr": 1.0, "validations": 1, "engine": "auto"}
    keys |= {"optimizer": {"_target_": "torch.optim.SGD"}, "backprop": {"name": backprop}}
    for precision in ("float32", "bfloat16"):
        fit = small_fit(tmp_path / precision, device=Device("cpu", precision=precision), **keys)
        assert fit()["hardware"]["precision"].startswith(precision)
    exact, rounded = weights_in(tmp_path / "float32"), weights_in(tmp_path / "bfloat16")
    torch.testing.assert_close(rounded, exact, rtol=0, atol=0.02)
    assert not all(torch.equal(rounded[name], exact[name]) for name in exact)


def test_a_run_on_a_gpu_resumes(gpu, tmp_path):
    whole, pieces = (small_fit(tmp_path / name, device=Device("gpu")) for name in "ab")
    whole()
    stop_at(pieces, 8)
    assert pieces()["hardware"]["device"] == "gpu"
    torch.testing.assert_close(weights_in(pieces.folder), weights_in(whole.folder))


@pytest.mark.slow
def test_a_run_killed_at_twenty_random_moments_always_resumes_to_the_same_result(tmp_path):
    script = [sys.executable, str(HELPERS / "kill_at_random.py")]
    with started(tmp_path, 20, command=script) as process:
        code, output = ending(process)
    assert code == 0, output
    killed = [tmp_path / name for name in json.loads(output.splitlines()[-1])]
    assert len(killed) == 20
    for folder in killed:
        assert_same_run(folder, tmp_path / "reference")
        assert logged_steps(folder) == list(range(4, 41, 4))
    assert len({record_in(folder)["resumed_from_step"] for folder in killed}) >= 3


@pytest.mark.slow
def test_sigterm_ends_a_sweep_with_143_and_starts_no_further_run(tmp_path):
    keys = [*SMALL, "steps=100000", "seed=0,1", f"hydra.run.dir={tmp_path}"]
    with started("train", "-m", *keys) as process:
        [record] = until(lambda: list(tmp_path.glob("*/result.json")))
        process.terminate()
        code, output = ending(process)
    assert code == 143
    assert f"repeat the command with hydra.run.dir={tmp_path}\n" in output
    assert "Traceback" not in output
    assert list(tmp_path.glob("*/result.json")) == [record]
    assert record_in(record.parent)["status"] == "interrupted"
    assert (record.parent / LAST).exists()
