"""A baseline as a trial, with a run folder like a network's."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import torch

from tfbptt.baselines import Baseline, fit_baseline, recipes
from tfbptt.comparison.arms import pooled_score
from tfbptt.core.checkpoints import save_checkpoint
from tfbptt.core.machine import hardware, software
from tfbptt.core.records import BEST, RESULT, Record, digest, write_record
from tfbptt.core.schemas import Description, RunRecord, Validation
from tfbptt.data.dataset import Dataset
from tfbptt.data.season import season_of
from tfbptt.data.source import Source
from tfbptt.data.windows import Windows
from tfbptt.execution.trials import OnStep, Trial
from tfbptt.scoring.accuracy import accuracy_record, validate, validation_record
from tfbptt.scoring.intervals import calibrate
from tfbptt.scoring.scores import badness
from tfbptt.training.settings import Settings, describe


@dataclass
class BaselineFit(Trial):
    """Tries up to `trials` recipes on validation, and scores the best on the test part."""

    name: str
    source: Source
    trials: int
    threads: int = 1
    dataset: Dataset | None = field(default=None, repr=False)
    folds: Sequence[Dataset] = field(default=(), repr=False)

    @cached_property
    def _description(self) -> Description:
        return describe(self.source, Settings(), self.dataset)

    @property
    def identity(self) -> str:
        folds = [len(self.folds)] if self.folds else []
        return digest([self._description["data"]["checksum"], self.name, self.trials, *folds])

    def about(self) -> Record:
        config = {"model": {"name": self.name}, "data": self._description["config"]["data"]}
        return {**self._description, "identity": self.identity, "config": config}

    def _validated(self, recipe: Record, dataset: Dataset) -> tuple[Baseline, float, Validation]:
        """The recipe fitted to the training part, the seconds that took, and its score."""
        began = time.perf_counter()
        baseline = fit_baseline(recipe, dataset, dataset.train)
        seconds = time.perf_counter() - began
        scores = validate(baseline.forecaster, Windows(self.source, dataset=dataset))
        return baseline, seconds, validation_record(scores)

    def work(self, on_step: OnStep) -> Record:
        torch.set_num_threads(self.threads)
        data = Windows(self.source, dataset=self.dataset)
        dataset, metric, tried = data.dataset, data.dataset.protocol.metric, []
        # The fold with the fewest rows and the shortest context decides what can be fitted.
        least = [dataset, *self.folds][-1]
        for recipe in recipes(self.name, least, data.horizon, season_of(dataset))[: self.trials]:
            baseline, seconds, validation = self._validated(recipe, dataset)
            parts = [validation, *(self._validated(recipe, each)[2] for each in self.folds)]
            tried.append((baseline, seconds, parts, pooled_score(metric, parts)))
        baseline, seconds, (validation, *folds), _ = min(tried, key=lambda t: badness(metric, t[3]))
        intervals = calibrate(baseline.forecaster, data)
        if dataset.refit:
            baseline = fit_baseline(baseline.recipe, dataset, dataset.refit)
        accuracy, ran_away = accuracy_record(baseline.forecaster, data, intervals)
        diverged = ran_away or validation["score"] is None
        saved = {"model": self.name, "baseline": baseline.saved(), "data": data.facts}
        save_checkpoint(self.folder / BEST, saved | {"intervals": intervals and vars(intervals)})
        record: RunRecord = {
            "status": "diverged" if diverged else "finished",
            "error": "The free run overflowed." if diverged else None,
            "kind": "baseline",
            "model": self.name,
            "engine": None,
            "seed": None,
            "parameters": baseline.form.parameters,
            "steps": 0,
            "resumed_from_step": 0,
            "converged": None,
            "stopped_at": None,
            "accuracy": accuracy,
            "validation": validation,
            "time": {
                "train_s": seconds,
                "wall_s": seconds,
                "step_ms": None,
                "pass_ms": None,
                "busy": None,
            },
            "parallelism": {"work": None, "span": None},
            "memory": {"saved_bytes": None, "peak_bytes": None},
            "recipe": baseline.recipe,
            "tuning": [{"settings": b.recipe, "validation": score} for b, *_, score in tried],
            "folds": folds,
            "hardware": hardware(torch.device("cpu"), "float64"),
            **software(),
            **cast(Description, self.about()),
        }
        return write_record(self.folder / RESULT, record)
