"""The callback of every process: it resumes, times each step and decides when to stop."""

from typing import Any

import pytorch_lightning as pl

from tfbptt.core.records import Record
from tfbptt.data.module import SequenceData
from tfbptt.modules.base import SequenceModule
from tfbptt.probes.clock import now
from tfbptt.scoring.scores import RUNAWAY
from tfbptt.training.settings import Settings
from tfbptt.training.state import FitState
from tfbptt.training.stopping import SignalReceived, received
from tfbptt.training.team import Team


class Diverged(Exception):
    """The loss ran away, or the free run did."""


class Supervisor(pl.Callback):
    """`saved` is the checkpoint of an earlier attempt, which it takes up."""

    def __init__(
        self,
        module: SequenceModule,
        data: SequenceData,
        settings: Settings,
        team: Team,
        saved: Record | None,
    ) -> None:
        self.module, self.data, self.settings, self.team = module, data, settings, team
        self.signal = 0  # the one that the processes have agreed to stop on
        self.fit = FitState(**saved["fit"]) if saved else FitState()
        self._optimizer_state = saved["optimizer"] if saved else None
        if saved:
            module.load_state_dict(saved["state_dict"])
            module.steps_before = self.fit.step

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if self._optimizer_state:
            trainer.optimizers[0].load_state_dict(self._optimizer_state)

    def on_train_batch_start(self, *_: Any) -> None:
        if self.fit.step == self.settings.steps:  # a refit goes on from what validation chose
            self.module.load_state_dict(self.team.share(self.fit.best_weights))
        self._began = now(self.module.device)

    def on_train_batch_end(self, trainer: pl.Trainer, _module: Any, outputs: Any, *_: Any) -> None:
        seconds = now(self.module.device) - self._began
        loss, self.signal = self.team.agree(outputs["loss"].item(), received[0] if received else 0)
        self.fit.count_step(seconds, loss)
        if not loss < RUNAWAY**2:
            raise Diverged(f"The loss was {loss:.3g} at step {self.fit.step}. Lower lr.")
        self.after_step(trainer)
        if self.signal:
            raise SignalReceived

    def after_step(self, trainer: pl.Trainer) -> None:
        pass
