"""What a comparison is asked to do: its arms, seeds and search. It needs no torch."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfbptt.core.errors import UserError, check_choice, check_range
from tfbptt.core.fields import Options, option
from tfbptt.core.options import MAX_LAGS, OPTIMIZERS, WIRINGS, model_options
from tfbptt.network.forcing import RULES
from tfbptt.training.settings import Settings
from tfbptt.training.subjects import SUBJECTS, subjects_set_by


@dataclass
class Plan(Options):
    """The config keys that `tfbptt compare` adds to those of a run."""

    arms: list[str] | None = None  # MODEL or MODEL+FORCING; None is all that suit the data
    seeds: int = option(3, 1, 1000)
    trials: int = option(1, 1, 1000)  # settings that each arm tries on validation
    tune: list[str] = field(default_factory=lambda: list(SUBJECTS))
    alternatives: list[dict[str, Any]] = field(default_factory=list)  # the trials after the first
    # `full` trains every trial to its end. `halving` adapts to the data; see search.py.
    search: str = option("full", among=("full", "halving"))
    effort: float = option(1.0, 0.001, 1000)  # multiplies the steps

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fixed: set[str] = set()  # the subjects that the user has set
        self.given: list[str] = []  # the keys for which the data suggests no default
        self._tune_as_given: list[str] | None = None
        for each in self.tune:
            check_choice("tune", each, SUBJECTS)
        for change in self.alternatives:
            for key, value in change.items():
                check_choice("alternatives", key, SUBJECTS.keys() - {"width"})  # arms must match
                if type(value) not in SUBJECTS[key][0]:
                    raise UserError(
                        f"alternatives gives {key} the value {value!r}, which does not fit. Write "
                        "them as in [{lr:0.003},{lags:4,difference:1,per_target:true}]."
                    )
            check_range("lags in alternatives", change.get("lags", 1), 1, MAX_LAGS)
            check_choice("optimizer in alternatives", change.get("optimizer", "adam"), OPTIMIZERS)
        if self.arms is not None and not self.arms:
            raise UserError("arms=[] leaves no network. Name one, as in arms=[hybrid].")
        for arm in self.arms or ():
            check_choice("arms", arm, _arms_on_offer())

    @property
    def adapts(self) -> bool:
        """Whether the defaults and the trials follow from the data."""
        return self.search == "halving"

    def leave_alone(self, given: list[str], preset: Collection[str] = ()) -> None:
        """No trial varies a `given` key. The trials start from a `preset` key's own value."""
        self.given = [*given, *preset]
        self.fixed = subjects_set_by(given)
        self._tune_as_given = self.tune if "tune" in given else None
        self.tune = [each for each in self.tune if each not in self.fixed]

    def go_on_with(self, stored_tune: list[str] | None) -> None:
        """A command that repeats a folder's own `tune` goes on tuning all of that.

        Such a command may set `lr`, say, only to restore the value that the trials began from.
        """
        if stored_tune is not None and self._tune_as_given == stored_tune:
            self.tune, self.fixed = stored_tune, self.fixed - {*stored_tune}

    def rule_out(self, subjects: Mapping[str, str]) -> None:
        """Stops tuning the `subjects`, each with a reason. Refuses one that the user asked for."""
        asked = {
            "alternatives": [key for each in self.alternatives for key in each],
            "tune": self._tune_as_given or [],
        }
        for where, keys in asked.items():
            for key in subjects.keys() & keys:
                raise UserError(f"{key} {subjects[key]}. Take it out of {where}.")
        self.tune = [each for each in self.tune if each not in subjects]

    def arm_names(self, metric: str, models: Collection[str] = tuple(WIRINGS)) -> list[str]:
        """Closed-loop training gives up the likelihood, so under NLL it is left out by default."""
        fed_back = [each for each in models if "forcing" in model_options(each) and metric != "nll"]
        variants = [f"{each}+{rule}" for each in fed_back for rule in ("never", "scheduled")]
        variants += [f"{each}+detached" for each in fed_back[:1]]
        return list(dict.fromkeys(self.arms or [*models, *variants]))

    def check_forcing_keys(self, base: Settings, arms: list[str]) -> None:
        """Each `forcing.*` key reaches the arms whose rule has it, of which there must be one."""
        read = {key for arm in arms for key in RULES.get(arm.partition("+")[2], ())}
        for rule, keys in RULES.items():
            for key in (base.forcing.keys() & keys) - read:
                raise UserError(
                    f"forcing.{key} is a key of forcing={rule}, which no arm has. Leave it out, or "
                    f"add one, as in arms=[hybrid,hybrid+{rule}]."
                )
        if base.forced_first and "forced_first" in self.fixed and "+" not in "".join(arms):
            raise UserError(
                "forced_first is for arms that train on their own outputs. Set it to 0, or add "
                "one, as in arms=[hybrid,hybrid+never]."
            )


def _arms_on_offer() -> list[str]:
    with_feedback = [name for name in WIRINGS if "forcing" in model_options(name)]
    return [*WIRINGS, *(f"{name}+{rule}" for name in with_feedback for rule in list(RULES)[1:])]
