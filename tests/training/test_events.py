"""What a fit logs for TensorBoard, read back by TensorBoard's own reader."""

import io
import time

import pytest
import torch
from PIL import Image
from running import small_fit, stop_at
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfbptt
from tfbptt.core.batch import Batch
from tfbptt.measure.gradient_by_lag import gradient_by_lag
from tfbptt.training import callbacks
from tfbptt.training.tensorboard import RunEvents


def events_in(folder):
    return EventAccumulator(str(folder)).Reload()


def scalars(events, tag):
    return [(each.step, each.value) for each in events.Scalars(tag)]


def test_a_fit_logs_dense_curves_a_picture_its_config_and_its_error_as_one(tmp_path):
    record = small_fit(tmp_path, lr=0.02, lr_schedule="constant")()
    events = events_in(tmp_path)
    losses = [value for _, value in scalars(events, "train/batch_loss")]
    assert sum(losses[:6]) / 6 == pytest.approx(record["curve"][0]["loss"])
    assert scalars(events, "train/lr") == [(step, pytest.approx(0.02)) for step in range(1, 25)]
    assert len({value for _, value in scalars(events, "train/gradient_norm")}) == 24
    assert [lag for lag, _ in scalars(events, "gradient_by_lag/norm")] == [1, 2, 3, 4, 6]
    for tag in ("Test/free_error", "accuracy/free"):
        assert scalars(events, tag) == [(24, pytest.approx(record["accuracy"]["free"]))]
    best = scalars(events, "Overview/best_validation_error")
    assert best[-1] == (24, pytest.approx(record["validation"]["score"]))
    [picture] = events.Images("free_run/test")
    assert Image.open(io.BytesIO(picture.encoded_image_string)).size == (330, 160)
    assert b"    model.width: 4\n" in events.Tensors("config")[0].tensor_proto.string_val[0]


def test_a_resume_after_a_torn_write_logs_each_step_once(tmp_path):
    fit = small_fit(tmp_path)
    stop_at(fit, 9)
    [file] = tmp_path.glob("events.*")
    file.write_bytes(file.read_bytes() + b"\x40\0\0")
    fit()
    assert file.exists(), "a watching TensorBoard would lose the run"
    assert [step for step, _ in scalars(events_in(tmp_path), "train/lr")] == list(range(1, 25))


def test_logging_is_outside_the_timing(tmp_path, monkeypatch):
    written, add = [], RunEvents.flush
    monkeypatch.setattr(RunEvents, "flush", lambda *given: written.append(add(*given)))
    # On this clock every write takes an hour.
    monkeypatch.setattr(callbacks, "now", lambda _: time.perf_counter() + 3600 * len(written))
    assert small_fit(tmp_path)()["time"]["train_s"] < 3600 < 3600 * len(written)


def test_the_gradient_by_lag_is_a_power_of_the_recurrent_weight():
    module = tfbptt.HiddenRecurrent(inputs=1, outputs=1, width=1)
    stack = module.network.stack
    with torch.no_grad():
        stack.layers[0].W.fill_(0.5)
        stack.layers[0].b.zero_()
        stack.V.fill_(3)
    batch = Batch(torch.zeros(2, 7, 1), torch.zeros(2, 7, 1), torch.ones(2, 7, dtype=torch.bool))
    assert gradient_by_lag(module, batch) == {lag: 3 * 0.5**lag for lag in (1, 2, 3, 4, 6)}
    for forcing, reaches in (("always", False), ("never", True)):
        module = tfbptt.OutputRecurrent(inputs=1, outputs=1, width=4, forcing=forcing)
        assert {norm > 0 for norm in gradient_by_lag(module, batch).values()} == {reaches}
