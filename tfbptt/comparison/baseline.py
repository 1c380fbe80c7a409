"""The job that makes a baseline's run, with a folder like a network's."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import torch

from tfbptt.baselines import Baseline, fit_baseline, recipes
from tfbptt.baselines.regression import dead_time
from tfbptt.comparison.arms import pooled_score
from tfbptt.comparison.choice import choose
from tfbptt.core.checkpoints import save_checkpoint
from tfbptt.core.fingerprints import Fingerprints
from tfbptt.core.machine import hardware, software
from tfbptt.core.records import BEST, RESULT, Record, digest, write_record
from tfbptt.core.schemas import Description, RunRecord, Validation
from tfbptt.data.dataset import Dataset
from tfbptt.data.folds import without_test_rows
from tfbptt.data.season import season_of
from tfbptt.data.source import Source
from tfbptt.data.windows import Windows
from tfbptt.execution.trials import OnStep, Trial
from tfbptt.scoring.accuracy import accuracy_record, spoilt, validate, validation_record
from tfbptt.scoring.intervals import calibrate
from tfbptt.training.settings import Settings, code_of, describe


@dataclass
class BaselineFit(Trial):
    """Tries up to `trials` recipes on validation, and scores the best on the test part.

    For a refit, `recipe` is the one that was chosen, and no other is tried.
    """

    name: str
    source: Source
    trials: int
    threads: int = 1
    dataset: Dataset | None = field(default=None, repr=False)
    folds: Sequence[Dataset] = field(default=(), repr=False)
    recipe: Record | None = None
    code: Fingerprints = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.code = code_of(self.source, Settings())

    @cached_property
    def _description(self) -> Description:
        return describe(self.source, Settings(), self.dataset)

    @cached_property
    def _dead_time(self) -> int:
        return dead_time(self.dataset) if self.dataset and self.name == "linear" else 0

    @property
    def identity(self) -> str:
        refit = bool(self.dataset and self.dataset.refit)
        folds = [{"folds": len(self.folds), "refit": refit}] if self.folds else []
        delay = [{"dead_time": self._dead_time}] if self._dead_time else []
        checksum = self._description["data"]["checksum"]
        return digest([checksum, self.name, self.trials, *folds, *delay])

    def about(self) -> Record:
        config = {"model": {"name": self.name}, "data": self._description["config"]["data"]}
        code = {"code": self.code} if self.code else {}
        return {**self._description, "identity": self.identity, "config": config, **code}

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
        blind = without_test_rows(dataset, self.source)
        least = min([blind, *self.folds], key=lambda each: (each.context, len(each.train.y)))
        offered = recipes(self.name, least, data.horizon, season_of(dataset))[: self.trials]
        for recipe in [self.recipe] if self.recipe else offered:
            baseline, seconds, validation = self._validated(recipe, blind)
            parts = [*(self._validated(recipe, each)[2] for each in self.folds), validation]
            tried.append((baseline, seconds, parts, pooled_score(metric, parts)))
        best, choice = choose(metric, [parts for _, _, parts, _ in tried], lead=0)
        baseline, seconds, (*folds, validation), _ = tried[best]
        intervals = calibrate(baseline.forecaster, data)
        if dataset.refit:
            again = fit_baseline(baseline.recipe, dataset, dataset.refit)
            if not spoilt(
                metric, validation["score"], validate(again.forecaster, data).validation_score
            ):
                baseline = again
        accuracy = accuracy_record(baseline.forecaster, data, intervals)
        diverged = validation["score"] is None
        saved = {"model": self.name, "baseline": baseline.saved(), "data": data.facts}
        save_checkpoint(self.folder / BEST, saved | {"intervals": intervals and vars(intervals)})
        record: RunRecord = {
            "status": "diverged" if diverged else "finished",
            "error": "The free run overflowed on the validation part." if diverged else None,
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
            "choice": list(choice),
            "hardware": hardware(torch.device("cpu"), "float64"),
            **software(),
            **cast(Description, self.about()),
        }
        return write_record(self.folder / RESULT, record)
