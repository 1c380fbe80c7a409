"""The leading process's callback: it also validates, keeps the best weights and saves."""

import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import pytorch_lightning as pl
import torch

from tfbptt.core.errors import UserError
from tfbptt.core.records import Record, plain
from tfbptt.data.module import SequenceData
from tfbptt.modules.base import SequenceModule
from tfbptt.scoring.accuracy import validate, validation_record
from tfbptt.scoring.scores import badness
from tfbptt.training.board import Board
from tfbptt.training.checkpoints import BEST, LAST, data_facts, load_checkpoint, save_checkpoint
from tfbptt.training.settings import Settings
from tfbptt.training.state import FitState
from tfbptt.training.supervisor import Supervisor
from tfbptt.training.team import Team

_SAVE_EVERY_S = 60


def saved_attempt(folder: Path, identity: str) -> Record | None:
    """The checkpoint of the folder's unfinished run, if there is one."""
    if not (folder / LAST).exists():
        return None
    saved = load_checkpoint(folder / LAST)
    if saved.get("identity") != identity:
        raise UserError(
            f"{folder / LAST} belongs to a run with other settings or data. Remove it, or choose "
            "another folder with hydra.run.dir=DIR."
        )
    return saved


class Keeper(Supervisor):
    board: Board

    def __init__(
        self,
        module: SequenceModule,
        data: SequenceData,
        settings: Settings,
        team: Team,
        saved: Record | None,
        folder: Path,
        identity: str,
        on_step: Callable[[int], None],
    ) -> None:
        super().__init__(module, data, settings, team, saved)
        self.folder, self.identity, self.on_step = folder, identity, on_step
        steps, count = settings.steps, settings.validations
        self._validation_steps = {-(-steps * each // count) for each in range(1, count + 1)}
        self._saved_at = self._counted_at = time.monotonic()
        # What is validated and kept: the module, or a copy with the running mean of its weights.
        self._candidate = copy.deepcopy(module) if settings.average else module
        if self.fit.mean_weights:
            self._candidate.load_state_dict(self.fit.mean_weights)

    def progress(self) -> FitState:
        """The state, with its wall time brought up to now."""
        now = time.monotonic()
        self.fit.wall_s += now - self._counted_at
        self._counted_at = now
        return self.fit

    def after_step(self, trainer: pl.Trainer) -> None:
        if self.settings.average:
            self._average()
        validating = self.fit.step in self._validation_steps
        if validating:
            self._validate()
        elif self.fit.step == self.settings.all_steps:  # a refit has no rows left to choose by
            self._keep()
        if validating or self.signal or time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self._save(trainer)
        if validating:
            self.board.add_point(self.fit.curve[-1])
        self.on_step(self.fit.step)

    @torch.no_grad()
    def _average(self) -> None:
        """A plain mean until it has as many steps as it remembers. A refit starts it anew."""
        settings, step = self.settings, self.fit.step
        seen, steps = step, settings.steps
        if step > steps:
            seen, steps = step - steps, settings.refit_steps
        share = 1 / max(min(seen, settings.average * steps), 1)
        for mean, now in zip(self._candidate.parameters(), self.module.parameters(), strict=True):
            mean.lerp_(now, share)

    def _keep(self) -> None:
        weights = self._candidate.state_dict().items()
        self.fit.best_step = self.fit.step
        self.fit.best_weights = {name: each.to("cpu", copy=True) for name, each in weights}

    def _validate(self) -> None:
        fit, module = self.fit, self.module
        scores = validate(self._candidate.forecaster, self.data)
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
        best = fit.best_validation["score"] if fit.best_validation else None
        if badness(scores.metric, scores.deciding) <= badness(scores.metric, best):
            fit.best_validation = plain(validation_record(scores, self.data))
            self._keep()

    def _save(self, trainer: pl.Trainer) -> None:
        if self.fit.best_step == self.fit.step:
            self.save_best()
        if self.settings.average:
            self.fit.mean_weights = dict(self._candidate.state_dict())
        last = {
            "identity": self.identity,
            "state_dict": self.module.state_dict(),
            "optimizer": trainer.optimizers[0].state_dict(),
            "fit": vars(self.progress()),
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
