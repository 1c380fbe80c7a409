"""What a module gives any Trainer besides its loss: logs, scores, predictions and a checkpoint.

Shapes: B series, T steps, O outputs.
"""

import math
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from torch import Tensor

from tfbptt.core.batch import Batch, Forecaster
from tfbptt.core.options import ModuleOptions
from tfbptt.core.records import FORMAT
from tfbptt.data.module import HeldOut, SequenceData, TrainingBatches
from tfbptt.data.windows import like_lengths
from tfbptt.network.heads import HEADS, RULES
from tfbptt.scoring.accuracy import validate
from tfbptt.scoring.scores import Scores, score


class LoggedModule(pl.LightningModule):
    """A free run crosses batches' edges, so a held-out part is scored whole, at the loop's end."""

    name: ClassVar[str]
    options: ModuleOptions

    def __init__(self) -> None:
        super().__init__()
        self.scores: Scores | None = None  # of the latest validation
        self._own_batches: list[Batch] = []  # those of a loader that is not a SequenceData's

    @property
    def forecaster(self) -> Forecaster:
        raise NotImplementedError

    def on_train_batch_end(self, outputs: Any, _batch: Batch, index: int) -> None:
        # One call of `log` costs as much as a small model's pass, so it is made only now and then.
        trainer: Any = self.trainer
        every = trainer.log_every_n_steps
        if every and (self.global_step % every == 0 or index == 0 or trainer.is_last_batch):
            loss = outputs["loss"] * trainer.accumulate_grad_batches
            self.log("train/loss", loss, prog_bar=True, batch_size=1)

    def validation_step(self, batch: Batch, _index: int) -> None:
        self._collect(batch, self.trainer.val_dataloaders)

    def test_step(self, batch: Batch, _index: int) -> None:
        self._collect(batch, self.trainer.test_dataloaders)

    def on_validation_epoch_end(self) -> None:
        held_out = self._held_out(self.trainer.val_dataloaders)
        self.scores = validate(self.forecaster, held_out.data, held_out.part)
        self._log_scores("validation", self.scores)

    def on_test_epoch_end(self) -> None:
        held_out = self._held_out(self.trainer.test_dataloaders)
        data = held_out.data
        self._log_scores("test", score(self.forecaster, data.dataset, held_out.part, data.horizon))

    def _collect(self, batch: Batch, loader: Any) -> None:
        if not isinstance(loader, HeldOut):
            self._own_batches.append(Batch(*batch).to("cpu"))

    def _held_out(self, loader: Any) -> HeldOut:
        batches, self._own_batches = self._own_batches, []
        return HeldOut.of_batches(batches, self.options) if batches else loader

    def _log_scores(self, stage: str, scores: Scores) -> None:
        values = {"loss": scores.loss, "forced": scores.forced, "error": scores.error}
        if scores.metric != "nll":  # a free run has no likelihood
            values["free"] = scores.free
        logged = {f"{stage}/{key}": math.nan if v is None else v for key, v in values.items()}
        self.log_dict(logged, sync_dist=True)

    def predict_step(self, batch: Batch, index: int) -> Tensor:
        """A free run after the warm-up, whose targets alone are read: [B, T - warm-up, O].

        Numbers are in the data's own units, and symbols and bits are probabilities.
        """
        (x, y, _), model, loader = batch, self.forecaster, self.trainer.predict_dataloaders
        warmup = loader.part.warmup if isinstance(loader, HeldOut) else self.options.warmup
        carry = model.start(len(x))
        if warmup:
            _, carry = model.forced(x[:, :warmup], y[:, :warmup], carry)
        o = RULES[HEADS[self.options.head].mean_rule](model.free(x[:, warmup:], carry)[0])
        if isinstance(loader, HeldOut):
            series = list(like_lengths(loader.part))[index][:, None]
            values = loader.data.dataset.in_units(loader.part, o.double().cpu().numpy(), series)
            return torch.from_numpy(values)
        return o

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Adds what `tfbptt.load` needs to work in the user's units, on the user's columns."""
        loader = self.trainer.train_dataloader
        data = loader.data if isinstance(loader, TrainingBatches) else self.trainer.datamodule  # type: ignore[attr-defined]
        facts = data.facts if isinstance(data, SequenceData) else None
        checkpoint.update(format=FORMAT, model=self.name, data=facts)
