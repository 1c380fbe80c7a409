"""Each arm's search for its settings, one subject at a time.

A stage tries other values of one subject on the best settings so far. Where runs are long, these
trials get only a share of the steps, and the best third of them is then tried again with more.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfbptt.comparison.arm_settings import tuned_values
from tfbptt.comparison.arms import pooled_score
from tfbptt.comparison.candidates import Candidates, Stage
from tfbptt.comparison.choice import NO_CHOICE, Choice, Scored, choose
from tfbptt.comparison.plan import Plan
from tfbptt.core.options import Shape
from tfbptt.core.records import Record, digest
from tfbptt.scoring.scores import error_of
from tfbptt.training.settings import Settings

_KEPT = 1 / 3
_WORTH_ANOTHER_WIDTH = 0.99  # it wins if the median arm then has less than this share of its error

ArmTrial = tuple[str, int]  # an arm, and the number of its trial
Trials = dict[ArmTrial, Settings]
# Gives each trial's scores on all folds, after that share of its steps.
Validate = Callable[[Trials, float], Mapping[ArmTrial, Scored]]


@dataclass
class _Trial:
    change: Record
    settings: Settings
    scores: Scored = ()
    round: int = 1
    competing: bool = True


class Winner(NamedTuple):
    number: int
    change: Record
    scores: Scored  # empty if it had no rival
    choice: Choice
    tuning: list[Record]  # every trial's entry in the record


def shares_of(plan: Plan, metric: str, converges: bool) -> list[float]:
    """Each round's share of a run's steps. Under NLL there is one long round.

    There the trials differ most in their regularisation, which a short run cannot judge. Elsewhere,
    an effort above 1 leaves the first round as it is, so that a rerun can reuse it.
    """
    effort = plan.effort
    if converges or not plan.adapts:
        return [effort]
    return [2 / 3 * effort] if metric == "nll" else [min(effort, 1) / 8, effort / 3]


@dataclass
class Search:
    """`settings_of` gives an arm's settings with a trial's change."""

    arms: Sequence[str]
    candidates: Candidates
    settings_of: Callable[[str, Record], Settings]
    validate: Validate
    metric: str
    shares: Sequence[float]
    _tried: dict[str, list[_Trial]] = field(default_factory=dict)

    def first_trials(self) -> Trials:
        """The default settings, followed by the user's alternatives, or else by another width."""
        plan, defaults = self.candidates.plan, self.candidates.defaults
        changes = [{}, *plan.alternatives]
        if plan.adapts and self.candidates.numbers and not plan.alternatives:
            width = defaults.settings({}).model.get("width", Shape.width)
            changes.append(
                {"width": 5 * width // 3 if defaults.starts_with_lbfgs else -(-width // 2)}
            )
        self._tried = {arm: [] for arm in self.arms}
        return self._of_all_arms(lambda arm: self._add(arm, changes))

    def _of_all_arms(self, trials_of: Callable[[str], Trials]) -> Trials:
        return {key: each for arm in self.arms for key, each in trials_of(arm).items()}

    def winners(self) -> dict[str, Winner]:
        asked = self.first_trials()
        if self.candidates.plan.trials > 1:
            self._score(asked, 1)
            self._settle_width()
            stages = {arm: self.candidates.stages(arm) for arm in self.arms}
            while asked := self._of_all_arms(lambda arm: self._next(arm, stages[arm])):
                self._score(asked, 1)
            for number in range(2, len(self.shares) + 1):
                self._score(self._of_all_arms(self._halve), number)
        found = {arm: self._winner(arm) for arm in self.arms}
        # Searches of one size flatter about alike, and each one's own estimate is mostly noise.
        flattery = statistics.median(each.choice.flattery for each in found.values())
        return {
            arm: each._replace(choice=Choice(flattery, each.choice.variance))
            for arm, each in found.items()
        }

    def _add(self, arm: str, changes: list[Record], best: _Trial | None = None) -> Trials:
        """Makes a trial of each change to the `best` that is new, while the arm has trials left."""
        plan, tried, added = self.candidates.plan, self._tried[arm], {}
        known = {digest(each.settings.config()) for each in tried}
        for change in changes:
            if len(tried) == plan.trials:
                break
            change = {key: value for key, value in change.items() if key in plan.tune}
            if best:
                # What was chosen for L-BFGS says nothing of the other optimisers, nor the reverse.
                other = change.get("optimizer")
                crosses = other and best.settings.full_batch != (other == "lbfgs")
                stale = ("lr", "weight_decay", "condition") if crosses else ()
                change = {k: v for k, v in best.change.items() if k not in stale} | change
            settings = self.settings_of(arm, change)
            if (name := digest(settings.config())) not in known:
                known.add(name)
                added[arm, len(tried)] = settings
                tried.append(_Trial(change, settings))
        return added

    def _next(self, arm: str, stages: Iterator[Stage]) -> Trials:
        best = self._tried[arm][self._best(arm)[0]]
        proposals = (self._add(arm, stage(best.settings), best) for stage in stages)
        return next(filter(None, proposals), {})

    def _score(self, asked: Trials, number: int) -> None:
        for (arm, trial), scores in self.validate(asked, self.shares[number - 1]).items():
            self._tried[arm][trial].scores, self._tried[arm][trial].round = scores, number

    def _settle_width(self) -> None:
        """Chooses between the two widths for all arms together, so that their sizes still match."""
        tried = self._tried.values()
        pairs = [(each[0], each[-1]) for each in tried if "width" in each[-1].change]
        errors = [[self._error(trial) for trial in pair] for pair in pairs]
        logs = [math.log(other / first) for first, other in errors if first + other < math.inf]
        if logs and statistics.median(logs) < math.log(_WORTH_ANOTHER_WIDTH):
            for trial in (trial for each in tried for trial in each[:-1]):
                trial.competing = False
        else:
            for _, other in pairs:
                other.competing = False

    def _error(self, trial: _Trial) -> float:
        return max(error_of(self.metric, pooled_score(self.metric, trial.scores)), 1e-30)

    def _halve(self, arm: str) -> Trials:
        alive = {n: each for n, each in enumerate(self._tried[arm]) if each.competing}
        # Trials that are still at the same linear start have equal errors, and count as one.
        firsts = {self._error(each): n for n, each in reversed(alive.items())}
        kept = [firsts[error] for error in sorted(firsts)][: math.ceil(len(alive) * _KEPT)]
        for number in alive.keys() - kept:
            alive[number].competing = False
        return {(arm, n): alive[n].settings for n in sorted(kept) if len(kept) > 1}

    def _best(self, arm: str) -> tuple[int, Choice]:
        alive = [n for n, each in enumerate(self._tried[arm]) if each.competing]
        if len(alive) == 1:
            return alive[0], NO_CHOICE
        place, choice = choose(self.metric, [self._tried[arm][n].scores for n in alive])
        return alive[place], choice

    def _winner(self, arm: str) -> Winner:
        number, choice = self._best(arm)
        tuning = [
            {
                "settings": tuned_values(each.settings),
                "validation": pooled_score(self.metric, each.scores),
                "round": each.round,
            }
            for each in self._tried[arm]
            if each.scores
        ]
        best = self._tried[arm][number]
        return Winner(number, best.change, best.scores, choice, tuning)
