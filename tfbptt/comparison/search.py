"""Successive halving: many settings get a few steps, and the best third goes on with more.

`search=full` is the case of one round, in which every trial gets all the steps.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfbptt.comparison.plan import Plan
from tfbptt.core.machine import software
from tfbptt.core.records import RESULT, Record, digest, write_record
from tfbptt.core.schemas import Description
from tfbptt.execution.ranks import rank_of
from tfbptt.scoring.scores import badness
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

if TYPE_CHECKING:
    from tfbptt.training.run import Run

_KEPT = 1 / 3
_TRIAL_VALIDATIONS = 3

ArmTrial = tuple[str, int]  # an arm, and the number of its trial


@dataclass
class ValidationFit(Fit):
    """A fit for its validation score alone. It saves no model, and never reads the test part.

    `block` says which rows its `dataset` validates on: 0 is the validation part itself.
    """

    block: int = 0
    keeps_files = False

    def __post_init__(self) -> None:
        super().__post_init__()
        count = min(self.settings.validations, _TRIAL_VALIDATIONS)
        self.settings = replace(self.settings, refit_steps=0, logger={}, validations=count)

    @cached_property
    def description(self) -> Description:
        usual = super().description
        return {**usual, "identity": digest([usual["identity"], "validation", self.block])}

    def about(self) -> Record:
        return {"identity": self.identity}

    def finish(self, run: "Run") -> Record:
        """Without the keys `config` and `accuracy`, so that no report takes it for a run."""
        state = run.state
        record = {
            "status": "finished",
            "identity": self.identity,
            **({"code": self.code} if self.code else {}),
            "steps": state.step,
            "validation": None if run.record["status"] == "diverged" else state.best_validation,
            **software(),
        }
        if not rank_of(self.settings.device).leads:
            return record
        return dict(write_record(self.folder / RESULT, record))


def rounds_of(plan: Plan, metric: str) -> list[float]:
    """Each round's share of a fit's steps. More effort leaves a first round as it is, to reuse it.

    Under NLL the trials differ most in their regularisation, which a short run cannot judge.
    """
    effort = plan.effort
    halving = [2 / 3 * effort] if metric == "nll" else [min(effort, 1) / 8, effort / 3]
    return halving if plan.adapts else [effort]


def cost_of_rounds(trials: int, shares: Sequence[float]) -> list[float]:
    """What each round costs an arm, in fits of the configured steps."""
    costs = []
    for share in shares:
        costs.append(trials * share if trials > 1 else 0)
        trials = math.ceil(trials * _KEPT)
    return costs


def halve(
    settings: Mapping[ArmTrial, Settings],
    shares: Sequence[float],
    metric: str,
    validate: Callable[[int, dict[ArmTrial, Settings]], dict[ArmTrial, float | None]],
) -> tuple[dict[str, int], dict[ArmTrial, Any]]:
    """Each arm's best trial; and each trial's last score, with the round that gave it."""
    alive: dict[str, list[int]] = {}
    for arm, trial in settings:
        alive.setdefault(arm, []).append(trial)
    last: dict[ArmTrial, Any] = {}
    for number in range(len(shares)):
        keys = [(arm, n) for arm, n in settings if n in alive[arm] and len(alive[arm]) > 1]
        if not keys:
            break
        scores = validate(number, {key: settings[key] for key in keys})
        last |= {key: {"validation": scores[key], "round": number + 1} for key in keys}
        for arm, trials in alive.items():
            ranked = sorted(trials, key=lambda trial: badness(metric, scores[arm, trial]))
            alive[arm] = ranked[: math.ceil(len(trials) * _KEPT)]
    return {arm: trials[0] for arm, trials in alive.items()}, last
