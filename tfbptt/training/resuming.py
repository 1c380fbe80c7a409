"""Saves a run in Lightning's own checkpoint as it trains, and hands that to a new Trainer.

Lightning's ModelCheckpoint cannot do it: it stages a file in the temp folder, so its write is not
atomic, and with a monitored score its `last.ckpt` moves only when that improves.
"""

import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.io import TorchCheckpointIO

from tfbptt.core.checkpoints import is_plain, save_checkpoint
from tfbptt.core.errors import UserError
from tfbptt.core.records import LAST, Record
from tfbptt.execution.signals import SignalReceived
from tfbptt.training.callbacks import FitCallback
from tfbptt.training.run import Run

_SAVE_EVERY_S = 60


class SaveLast(FitCallback):
    """After each validation, every minute, and when a signal stops the run."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.state)
        self.run, self._points, self._saved_at = run, len(run.state.curve), time.monotonic()

    def between_steps(self, trainer: pl.Trainer, module: Any) -> None:
        overdue = time.monotonic() - self._saved_at > _SAVE_EVERY_S
        # All processes of DDP must save together, whatever their clocks say.
        due = trainer.strategy.reduce_boolean_decision(overdue, all=False)
        if due or len(self.state.curve) > self._points:
            self._save(trainer)

    def on_exception(self, trainer: pl.Trainer, module: Any, exception: BaseException) -> None:
        if isinstance(exception, SignalReceived):
            self._save(trainer)

    def _save(self, trainer: pl.Trainer) -> None:
        if self.run.writes and self.state.best_step == self.state.step > 0:
            self.run.save_best()
        self.run.count_time()
        trainer.save_checkpoint(self.run.folder / LAST, weights_only=False)  # with the optimiser
        self._points, self._saved_at = len(self.state.curve), time.monotonic()

    def on_save_checkpoint(self, trainer: pl.Trainer, module: Any, checkpoint: Record) -> None:
        checkpoint.update(identity=self.run.record["identity"], fit=vars(self.state))


class LastCheckpoint(TorchCheckpointIO):
    """Writes a run's `last.ckpt` atomically. It reads no file, since the processes on other nodes
    may not see the run's folder, and were sent its content."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def save_checkpoint(self, checkpoint: Record, path: Any, storage_options: Any = None) -> None:
        if Path(path) != self.run.folder / LAST:  # that of a user's ModelCheckpoint
            del checkpoint["identity"], checkpoint["fit"]
            return super().save_checkpoint(checkpoint, path, storage_options)
        ours = {"state_dict", "optimizer_states", "loops", "fit", "data"}
        if self.run.settings.callbacks and not is_plain(
            [each for key, each in checkpoint.items() if key not in ours]
        ):
            raise UserError(
                "A callback's state holds more than tensors and plain values, so the run could "
                "not resume. Let its state_dict give numbers, text, lists, dicts and tensors alone."
            )
        loop = checkpoint["loops"]["fit_loop"]
        # Lightning has already fetched the next step's batch, and on resuming would skip it.
        batches = loop["epoch_loop.batch_progress"]
        batches["is_last_batch"] = False
        for counts in (batches["total"], batches["current"]):
            counts["ready"] = counts["completed"]
        # Lightning counts automatic and manual updates apart, and a resumed run may use either.
        automatic = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
        for updates in (automatic, loop["epoch_loop.manual_optimization.optim_step_progress"]):
            for counts in updates.values():
                counts.update(dict.fromkeys(counts, checkpoint["global_step"]))
        save_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, *_: Any, **_options: Any) -> Record:
        return self.run.saved or {}
