"""`optimizer=lbfgs`: it finds the minimum, on all rows, in any Trainer, and it resumes."""

import signal

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from running import record_in, weights_in
from support import plant_table, random_batch, small

from tfbptt import Hybrid, OutputRecurrent, SequenceData, UserError
from tfbptt.data import Plant, Table
from tfbptt.data.windows import Windows
from tfbptt.optim.lbfgs import LBFGS, Problem
from tfbptt.optim.problem import _correlation_time

PLANT = ["data=plant", "optimizer=lbfgs", "model.width=4", "data.length=16"]


@pytest.mark.parametrize("whitened", [False, True])
def test_it_finds_the_ridge_solution_with_or_without_whitening(whitened):
    random = np.random.default_rng(0)
    u, y = random.normal(size=(50, 3)) @ random.normal(size=(3, 3)), random.normal(size=(50, 1))
    w = torch.nn.Parameter(torch.zeros(1, 3, dtype=torch.float64))
    optimizer = LBFGS([w], weight_decay=5.0)
    optimizer.problem = Problem(50, False, {w: np.diag([3.0, 1, 0.2])} if whitened else {})

    def closure():
        w.grad = None
        (loss := (torch.tensor(u) @ w.T - torch.tensor(y)).square().mean() / 2).backward()
        return loss

    assert optimizer.step(closure) == closure()
    expected = np.linalg.solve(u.T @ u + 5 * np.eye(3), u.T @ y)
    np.testing.assert_allclose(w.detach().T, expected, atol=1e-4)


def test_weights_that_overflow_are_shrunk_until_they_do_not():
    module = small(OutputRecurrent, skip=True, forcing="never", optimizer="lbfgs").float()
    module.network.stack.S.data[:, 2:] = 2 * torch.eye(2)
    batch = random_batch(steps=200)
    assert not module.loss(batch).isfinite()
    module.update(module.build_optimizer(), batch)
    assert module.loss(batch) < 2


def test_a_prepared_batch_gives_the_loss_of_the_weights_of_the_moment():
    keys = {"forcing": {"name": "never", "unroll": 3}, "recurrent_dropout": 0.3}
    module, batch = small(Hybrid, keys), random_batch()
    repeated = module._for_lbfgs(LBFGS(module.parameters()), batch, 2, 1.0)
    for _ in range(2):
        for each in module.parameters():
            each.data *= 0.7
        assert repeated.loss().item() == pytest.approx(module.loss(batch, 2, 1.0).item())


def test_a_step_prepares_its_batch_once_unless_a_subclass_changes_it(monkeypatch):
    class Flipped(Hybrid):
        def loss(self, batch, *when):
            return super().loss(batch._replace(y=-batch.y), *when)

    batch, calls, prepared = random_batch(), [], Hybrid._prepared
    monkeypatch.setattr(Hybrid, "_prepared", lambda *a, **k: calls.append(1) or prepared(*a, **k))
    plain, flipped = (small(each, optimizer="lbfgs") for each in (Hybrid, Flipped))
    plain.update(plain.build_optimizer(), batch)
    assert len(calls) == 1
    flipped.update(flipped.build_optimizer(), batch)
    assert flipped.loss(batch) < Hybrid.loss(flipped, batch)


@pytest.mark.parametrize(("pole", "steps"), [(0, 1), (0.9, 19)])
def test_the_errors_correlation_time(pole, steps):
    from scipy.signal import lfilter

    errors = lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=(4, 5000, 1)), axis=1)
    assert _correlation_time(torch.tensor(errors)) == pytest.approx(steps, rel=0.2)


@pytest.mark.parametrize("window", [0, 100, 4096])
def test_the_batch_scores_every_training_row_once(window):
    table = plant_table(600).assign(level=np.arange(600.0))
    data = Windows(
        Table(path=table, inputs=["valve"], targets=["level"], warmup=8), 0, None, window, 4, True
    )
    _, y, mask = data.batch(3)
    assert sorted(y[mask][:, 0].tolist()) == data.dataset.train.y[8:, 0].tolist()
    assert len(mask) == data.batch_size


def test_a_users_trainer_gets_all_rows_and_beats_as_many_steps_of_adam():
    def fitted(optimizer):
        data = SequenceData(Plant(length=16))
        module = Hybrid(**data.spec, width=4, optimizer=optimizer)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        pl.Trainer(max_steps=2, accelerator="cpu", limit_val_batches=0, **quiet).fit(module, data)
        return data.whole, module.loss(SequenceData(Plant(length=16)).batch(9)).item()

    (whole, converged), (_, begun) = fitted("lbfgs"), fitted("adam")
    assert whole and converged < begun / 2


@pytest.mark.filterwarnings("error:.*lr_scheduler.step")
def test_a_stopped_run_resumes_to_the_same_weights_without_a_warning(cli, tmp_path, monkeypatch):
    keys = [*PLANT, "forcing=never", "forced_first=0.25", "+optimizer.iterations=5"]
    assert cli("train", *keys, "hydra.run.dir=whole").code == 0
    step, calls = LBFGS.step, []

    def stopping(self, closure):
        calls.append(closure)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return step(self, closure)

    with monkeypatch.context() as patch:
        patch.setattr(LBFGS, "step", stopping)
        assert cli("train", *keys, "hydra.run.dir=stopped").code == 130
    assert cli("train", *keys, "hydra.run.dir=stopped").code == 0
    assert record_in(tmp_path / "stopped")["resumed_from_step"] == 2
    weights = (weights_in(tmp_path / name) for name in ("whole", "stopped"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    "key",
    [
        *("lr=0.1", "clip=5", "condition=true", "data.batch_size=3", "device.precision=bfloat16"),
        *("trainer.accumulate_grad_batches=2", "backprop=truncated"),
    ],
)
def test_a_key_that_it_would_ignore_or_cannot_serve_is_refused(key, cli):
    done = cli("train", *PLANT, key)
    assert done.code == 2 and "optimizer=lbfgs" in done.err and "optimizer=soap" in done.err


def test_a_module_refuses_a_learning_rate():
    with pytest.raises(UserError, match="lr means nothing"):
        small(Hybrid, optimizer="lbfgs", lr=0.1)
