"""The callback that times each step, validates, keeps the best weights and saves."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from tfbptt.checkpoints import BEST, LAST, data_facts, load_checkpoint, save_checkpoint
from tfbptt.data.module import SequenceData
from tfbptt.evaluation import validate, validation_record
from tfbptt.modules.base import SequenceModule
from tfbptt.probes.clock import now
from tfbptt.records import plain
from tfbptt.scoring import RUNAWAY, badness
from tfbptt.settings import Settings
from tfbptt.training.board import Board
from tfbptt.training.state import FitState
from tfbptt.training.stopping import SignalReceived

_SAVE_EVERY_S = 60


class Diverged(Exception):
    """The loss ran away, or the free run did."""


class Supervisor(pl.Callback):
    """On being built, it takes up the folder's unfinished run, if there is one."""

    board: Board
    signals: list[int]

    def __init__(
        self,
        module: SequenceModule,
        data: SequenceData,
        settings: Settings,
        folder: Path,
        on_step: Callable[[int], None],
    ) -> None:
        self.module, self.data, self.settings = module, data, settings
        self.folder, self.on_step = folder, on_step
        self.fit = FitState()
        self._optimizer_state = None
        if (folder / LAST).exists():
            saved = load_checkpoint(folder / LAST)
            self.fit = FitState(**saved["fit"])
            self._optimizer_state = saved["optimizer"]
            module.load_state_dict(saved["state_dict"])
            module.steps_before = self.fit.step
        steps, count = settings.steps, settings.validations
        self._validation_steps = {-(-steps * each // count) for each in range(1, count + 1)}

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._optimizer_state:
            trainer.optimizers[0].load_state_dict(self._optimizer_state)
        self._saved_at = time.monotonic()

    def on_train_batch_start(self, *_: Any) -> None:
        self._began = now(self.module.device)

    def on_train_batch_end(self, trainer: pl.Trainer, _module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs["loss"].item()
        self.fit.count_step(now(self.module.device) - self._began, loss)
        if not loss < RUNAWAY**2:
            raise Diverged(f"The loss was {loss:.3g} at step {self.fit.step}. Lower lr.")
        validating = self.fit.step in self._validation_steps
        if validating:
            self._validate()
        signal = self.signals[0] if self.signals else None
        if validating or signal or time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self._save(trainer)
        self.on_step(self.fit.step)
        if signal:
            raise SignalReceived

    def _validate(self) -> None:
        fit, module = self.fit, self.module
        scores = validate(module.forecaster, self.data)
        point = {
            "step": fit.step,
            "train_s": fit.train_s,
            "loss": statistics.fmean(fit.losses),
            "forcing": module.forcing.level(module.progress),
            "forced": scores.forced,
            "free": scores.free,
        }
        fit.losses.clear()
        fit.curve.append(plain(point))
        self.board.add_point(fit.curve[-1])
        best = fit.best_validation["score"] if fit.best_validation else None
        if badness(scores.metric, scores.deciding) <= badness(scores.metric, best):
            fit.best_step = fit.step
            fit.best_validation = plain(validation_record(scores, self.data))
            weights = module.state_dict().items()
            fit.best_weights = {name: each.to("cpu", copy=True) for name, each in weights}

    def _save(self, trainer: pl.Trainer) -> None:
        if self.fit.best_step == self.fit.step:
            self.save_best()
        last = {
            "state_dict": self.module.state_dict(),
            "optimizer": trainer.optimizers[0].state_dict(),
            "fit": vars(self.fit),
        }
        save_checkpoint(self.folder / LAST, last)
        self._saved_at = time.monotonic()

    def save_best(self) -> None:
        """Under the keys that Lightning's `load_from_checkpoint` reads, and with the data's."""
        best = {
            "model": self.settings.model["name"],
            "state_dict": self.fit.best_weights,
            "hyper_parameters": self.module.options,
            "global_step": self.fit.best_step,
            "pytorch-lightning_version": pl.__version__,
            "data": data_facts(self.data),
        }
        save_checkpoint(self.folder / BEST, best)
