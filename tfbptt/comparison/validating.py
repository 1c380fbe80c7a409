"""Runs that are needed only for their validation scores. One file holds the scores of them all."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from tfbptt.core.fingerprints import running
from tfbptt.core.records import RESULT, TRIALS, Record, digest, write_record
from tfbptt.core.schemas import Validation
from tfbptt.core.stored import read_trials
from tfbptt.data.dataset import Dataset
from tfbptt.data.source import Source
from tfbptt.execution.ranks import rank_of
from tfbptt.execution.trials import OnStep, Runner
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

Key = TypeVar("Key")

_VALIDATIONS = 3  # the most in a trial that keeps its best weights; else there is one


@dataclass
class FoldFits(Fit):
    """The same settings on each of some folds. It saves no model, and never reads the test part."""

    folds: Mapping[str, Dataset] = field(default_factory=dict, repr=False)  # by each run's identity
    keeps_files = False

    @property
    def identity(self) -> str:
        return digest(list(self.folds))

    @property
    def steps(self) -> int:
        return super().steps * len(self.folds)

    def about(self) -> Record:
        return {"identity": self.identity}

    def work(self, on_step: OnStep) -> Record:
        """Its record has neither `config` nor `accuracy`, so that no report takes it for a run."""
        scores: dict[str, Validation | None] = {}
        each_steps = self.steps // len(self.folds)
        with running(self.code, type(self.source)):
            for name, fold in self.folds.items():
                run = self.trained_on(fold, lambda step: on_step(len(scores) * each_steps + step))
                diverged = run.record["status"] == "diverged"
                scores[name] = None if diverged else run.state.best_validation
        record = {"status": "finished", "identity": self.identity, "scores": scores}
        if not rank_of(self.settings.device).leads:
            return record
        return dict(write_record(self.folder / RESULT, record))


class Validator:
    """Scores settings on `folds`, of which the last is the data itself. No run is made twice."""

    def __init__(
        self, folder: Path, source: Source, folds: Sequence[Dataset], runner: Runner
    ) -> None:
        self.folder, self.source, self.folds, self.runner = folder, source, folds, runner
        self._scores = read_trials(folder / TRIALS)

    def __call__(
        self, title: str, asked: Mapping[Key, Settings], count: int, steps_to_come: float = 0
    ) -> dict[Key, list[Validation | None]]:
        """Each one's scores on the first `count` folds."""
        names: dict[Key, list[str]] = {}
        waiting: dict[str, FoldFits] = {}
        for key, settings in asked.items():
            validations = 1 if settings.keep == "last" else min(settings.validations, _VALIDATIONS)
            settings = replace(settings, refit_steps=0, logger={}, validations=validations)
            fits = FoldFits(self.folder, self.source, settings, self.folds[-1])
            usual = fits.description["identity"], fits.code, self.folds[-1].few_origins
            names[key] = [digest([usual, n, len(self.folds)]) for n in range(count)]
            pairs = zip(names[key], self.folds, strict=False)
            fits.folds = {name: fold for name, fold in pairs if name not in self._scores}
            if fits.folds:
                fits.folder = self.folder / ".trials" / fits.identity
                waiting[fits.identity] = fits
        if waiting:
            for record in self.runner(title, list(waiting.values()), round(steps_to_come)):
                self._scores |= record["scores"]
            write_record(self.folder / TRIALS, {"scores": self._scores})
            shutil.rmtree(self.folder / ".trials", ignore_errors=True)
        return {key: [self._scores[name] for name in names[key]] for key in asked}
