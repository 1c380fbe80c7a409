"""The modules and the fit's callbacks in a user's own Trainer."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.tuner import Tuner
from running import small_fit, weights_in
from support import plant_table, random_batch
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import tfbptt
from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent, SequenceData
from tfbptt.data import Plant, Table, Text
from tfbptt.scoring.accuracy import validate
from tfbptt.training.callbacks import AverageWeights, KeepBest, StepTimer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def trainer(tmp_path):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return lambda **keys: pl.Trainer(default_root_dir=tmp_path, **quiet, **keys)


def plant_data(table):
    return SequenceData(Table(path=table, inputs=["valve"], targets=["level"], length=32, warmup=8))


@pytest.mark.parametrize("kind", [OutputRecurrent, HiddenRecurrent, Hybrid])
def test_a_module_logs_its_loss_and_both_scores(kind, trainer):
    data = plant_data(plant_table())
    module, own = kind(**data.spec, width=8), trainer(max_epochs=3)
    own.fit(module, data)
    logged, scores = own.callback_metrics, validate(module.forecaster, data)
    assert logged["train/loss"] > 0
    assert logged["validation/forced"] == pytest.approx(scores.forced)
    assert logged["validation/free"] == logged["validation/error"] == pytest.approx(scores.free)
    [(x, y, mask)] = data.val_dataloader()
    expected = module.network.head.loss(module(x, y), y)[mask].mean().item()
    assert logged["validation/loss"] == pytest.approx(expected)
    [again] = own.validate(module, data, verbose=False)
    assert again["validation/free"] == pytest.approx(scores.free)


def test_early_stopping_watches_the_free_score(trainer):
    data = plant_data(plant_table())
    own = trainer(max_epochs=50, callbacks=[EarlyStopping("validation/free", min_delta=1e6)])
    own.fit(Hybrid(**data.spec), data)
    assert own.current_epoch == 4


def test_predictions_are_the_loaded_checkpoints_and_read_no_later_target(trainer):
    table = plant_table()
    data = plant_data(table)
    module, own = Hybrid(**data.spec, width=8), trainer(max_epochs=3)
    own.fit(module, data)
    [predicted] = own.predict(module, data)
    model = tfbptt.load(own.checkpoint_callback.best_model_path)
    assert (model.inputs, model.targets) == (["valve"], ["level"])
    simulated = model.simulate(table, warmup=510)["level"]
    assert predicted.flatten().tolist() == pytest.approx(simulated.tolist(), abs=1e-3)
    table.loc[510:, "level"] = 0.0
    assert torch.equal(own.predict(module, plant_data(table))[0], predicted)


def test_a_text_model_has_no_free_score_and_loads(trainer, tmp_path):
    (tmp_path / "a.txt").write_text("abc " * 200)
    data = SequenceData(Text(path=str(tmp_path / "a.txt"), length=16))
    own = trainer(max_steps=60, check_val_every_n_epoch=10)
    own.fit(Hybrid(**data.spec, lr=0.05), data.train_dataloader(), data.val_dataloader())
    assert own.callback_metrics["validation/error"] == own.callback_metrics["validation/forced"]
    assert "validation/free" not in own.callback_metrics
    own.save_checkpoint(tmp_path / "own.ckpt")
    assert tfbptt.load(tmp_path / "own.ckpt").continue_text("ab", 4, temperature=0) == "c ab"


@pytest.mark.parametrize("head", ["gaussian", "categorical", "bernoulli"])
def test_a_users_own_loader_is_scored_and_its_checkpoint_loads(head, trainer, tmp_path):
    x, y, mask = random_batch(rows=6, head=head)
    x, y = x.float(), y if head == "categorical" else y.float()
    loader = DataLoader(TensorDataset(x, y, mask), batch_size=4)
    module, own = Hybrid(inputs=2, outputs=2, head=head, width=4), trainer(max_epochs=1)
    own.fit(module, loader, loader)
    free = module.network.free(x, module.network.start(6))[0].detach()
    expected = {
        "gaussian": lambda: (free - y).square().mean().sqrt(),
        "categorical": lambda: (free.argmax(-1, keepdim=True) == y).float().mean(),
        "bernoulli": lambda: ((free > 0) == y).all(-1).float().mean(),
    }[head]()
    assert own.callback_metrics["validation/free"] == pytest.approx(expected.item())
    assert [len(each) for each in own.predict(module, loader)] == [4, 2]
    own.save_checkpoint(tmp_path / "own.ckpt")
    step = tfbptt.load(tmp_path / "own.ckpt").step(
        {"x1": x[0, 0, 0].item(), "x2": x[0, 0, 1].item()}
    )
    if head == "gaussian":
        assert list(step.values()) == pytest.approx(free[0, 0].tolist(), abs=1e-6)


def test_the_fits_callbacks_give_the_commands_weights_in_a_plain_trainer(trainer, tmp_path):
    record = small_fit(tmp_path / "run", average=0.3)()
    data, timer, best = SequenceData(Plant(length=8, batch_size=5)), StepTimer(), KeepBest()
    saver = ModelCheckpoint(monitor="validation/error")
    callbacks = [timer, AverageWeights(0.3), best, saver]
    own = trainer(max_steps=24, val_check_interval=6, callbacks=callbacks)
    own.fit(Hybrid(**data.spec, width=4, engine="loop"), data)
    assert_close(best.state.best_weights, weights_in(tmp_path / "run"), rtol=0, atol=0)
    saved = torch.load(saver.best_model_path, weights_only=True)
    assert_close(dict(saved["state_dict"]), best.state.best_weights, rtol=0, atol=0)
    assert best.state.best_step == record["best_step"]
    assert timer.state.step == 24
    assert timer.state.train_s == pytest.approx(np.sum(timer.state.step_seconds))


def test_the_habits_of_a_users_own_loader_train_as_the_clean_one_does(trainer):
    x, y, mask = (each[:, :, :1].float() if each.ndim == 3 else each for each in random_batch(8))

    def fitted(*tensors, loaders=1):
        loader = DataLoader(TensorDataset(*tensors), batch_size=4)
        module, own = Hybrid(inputs=1, outputs=1, width=4), trainer(max_epochs=2)
        own.fit(module, loader, [loader] * loaders)
        return module.state_dict(), own.callback_metrics

    clean, scores = fitted(x, y, mask)
    assert_close(fitted(x, y, mask.float())[0], clean)
    assert_close(fitted(x, y)[0], clean)
    both = fitted(x, y, mask, loaders=2)[1]
    assert both["validation/free"] == both["validation/free/dataloader_idx_1"]
    assert both["validation/free"] == scores["validation/free"]
    holed = y.clone()
    holed[0, 5], mask[0, 5] = torch.nan, False
    weights, scores = fitted(x, holed, mask)
    assert all(each.isfinite().all() for each in (*weights.values(), *scores.values()))
    with pytest.raises(tfbptt.UserError, match=r"with 1 and 1 columns.*\[4, 12, 2\]"):
        fitted(x, y.repeat(1, 1, 2))
    with pytest.raises(tfbptt.UserError, match="is no weight"):
        fitted(x, y, mask / 2)
    with pytest.raises(tfbptt.UserError, match=r"\[batch, steps, columns\]"):
        fitted(x, y[..., 0])


def test_lr_find_tries_its_rates_and_the_fit_takes_its_suggestion(trainer):
    data, rates = SequenceData(Plant(length=8)), []
    module = Hybrid(**data.spec, width=4, lr=1e-5, lr_schedule="constant")
    own = trainer(max_steps=3)
    module.on_before_optimizer_step = lambda given: rates.append(given.param_groups[0]["lr"])
    found = Tuner(own).lr_find(module, datamodule=data, num_training=30)
    assert max(rates) > 1e4 * min(rates)
    rates.clear()
    own.fit(module, data)
    assert set(rates) == {found.suggestion()}


def test_a_subclass_keeps_its_own_scheduler_and_every_group_is_clipped(trainer):
    class Mine(Hybrid):
        def configure_optimizers(self):
            first, *rest = self.parameters()
            optimizer = torch.optim.SGD([{"params": [first]}, {"params": rest}], lr=1.0)
            halving = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            return [optimizer], [{"scheduler": halving, "interval": "step"}]

    data = SequenceData(Plant(length=8))
    module = Mine(**data.spec, clip=1e-3)
    before = torch.nn.utils.parameters_to_vector(module.parameters()).detach()
    trainer(max_steps=3).fit(module, data)
    moved = torch.nn.utils.parameters_to_vector(module.parameters()) - before
    assert module.learning_rate == 0.25
    assert moved.norm() <= 1.75e-3 * 1.01


def test_a_checkpoint_of_a_compiled_network_loads(trainer, tmp_path):
    data, found = plant_data(table := plant_table()), []
    for wrap in (lambda network: network, lambda network: torch.compile(network, backend="eager")):
        module, own = Hybrid(**data.spec, width=4), trainer(max_steps=2, limit_val_batches=0)
        module.network = wrap(module.network)
        own.fit(module, data)
        own.save_checkpoint(tmp_path / "own.ckpt")
        found.append(tfbptt.load(tmp_path / "own.ckpt").simulate(table, 50))
    assert found[0].equals(found[1])


@pytest.mark.slow
def test_ddp_spawn_trains(trainer, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    data, found = SequenceData(Plant(length=8)), []
    for keys in ({}, {"devices": 2, "strategy": "ddp_spawn"}):
        module = Hybrid(**data.spec, width=4)
        trainer(max_steps=3, **keys).fit(module, data)
        found.append(module.state_dict())
    assert_close(*found)


def test_a_schedule_is_refused_where_the_count_of_steps_is_not_known(trainer):
    data = SequenceData(Plant(length=8))
    with pytest.raises(tfbptt.UserError, match="Give the Trainer max_steps"):
        trainer(max_epochs=-1).fit(Hybrid(**data.spec, forcing="scheduled"), data)
