"""What a comparison trains: its arms, and the settings of each at a trial's changes."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from tfbptt.cells import CELLS, Cell, Recurrent
from tfbptt.core.errors import UserError, check_choice, check_range
from tfbptt.core.fields import Options, option
from tfbptt.core.options import MAX_LAGS, STACK_ONLY, WIRINGS, Shape, model_options
from tfbptt.core.records import Record, digest
from tfbptt.data.windows import Windows
from tfbptt.network.forcing import RULES, Forcing
from tfbptt.optim.choice import NAMED
from tfbptt.training.settings import Settings
from tfbptt.training.sizing import Count, common_size, counter, nearest_width

Key = TypeVar("Key")

# What a trial can change: the types of its values, and the keys that fix it if the user sets one.
SUBJECTS: dict[str, tuple[tuple[type, ...], tuple[str, ...]]] = {
    "lr": ((float, int), ("lr",)),
    "lags": ((int,), ("model.output_lags", "model.input_lags")),
    "difference": ((int,), ("model.difference",)),
    "per_target": ((bool,), ("model.per_target",)),
    "optimizer": ((str,), ("optimizer",)),
    "weight_decay": ((float, int), ("optimizer.weight_decay",)),
    "dropout": ((float, int), ("model.dropout", "model.input_dropout", "model.recurrent_dropout")),
    "input_noise": ((float, int), ("model.input_noise",)),
    "depth": ((int,), ("model.depth",)),
    "cell": ((str,), ("model.cell", "engine")),
    "window": ((int,), ("window", "data.length", "data.warmup")),
    "condition": ((bool,), ("condition",)),
    "forced_first": ((float, int), ("forced_first",)),
    "precision": ((str,), ("device.precision", "engine")),
    "steps": ((int,), ("steps",)),
}
# At a `dropout` of 1, which suits a few hundred short pieces of music.
_DROPOUT = {"dropout": 0.3, "input_dropout": 0.1, "recurrent_dropout": 0.5}


@dataclass
class Plan(Options):
    """The config keys that `tfbptt compare` adds to a fit's."""

    arms: list[str] | None = None  # MODEL or MODEL+FORCING; None is all that suit the data
    seeds: int = option(3, 1, 1000)
    trials: int = option(1, 1, 1000)  # settings that each arm tries on validation
    tune: list[str] = field(default_factory=lambda: list(SUBJECTS))
    alternatives: list[dict[str, Any]] = field(default_factory=list)  # the trials after the first
    # `full` trains every trial to its end. `halving` drops poor ones early, and adapts to the data.
    search: str = option("full", among=("full", "halving"))
    effort: float = option(1.0, 0.001, 1000)  # multiplies the steps

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fixed: set[str] = set()  # the subjects that the user has set
        self._tune_as_given: list[str] | None = None
        for each in self.tune:
            check_choice("tune", each, SUBJECTS)
        for change in self.alternatives:
            for key, value in change.items():
                check_choice("alternatives", key, SUBJECTS)
                if type(value) not in SUBJECTS[key][0]:
                    raise UserError(
                        f"alternatives gives {key} the value {value!r}, which does not fit. Write "
                        "them as in [{lr:0.003},{lags:4,difference:1,per_target:true}]."
                    )
            check_range("lags in alternatives", change.get("lags", 1), 1, MAX_LAGS)
            check_choice("optimizer in alternatives", change.get("optimizer", "adam"), NAMED)
        if self.arms is not None and not self.arms:
            raise UserError("arms=[] leaves no network. Name one, as in arms=[hybrid].")
        for arm in self.arms or ():
            check_choice("arms", arm, _arms_on_offer())

    @property
    def adapts(self) -> bool:
        """Whether the trials follow from the data, and poor ones are dropped early."""
        return self.search == "halving"

    def leave_alone(self, given: list[str]) -> None:
        """Stops tuning what the `given` keys set."""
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
        """Stops tuning those subjects. If the user asked for one, its reason is the refusal."""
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
        for rule, keys in RULES.items():
            for key in base.forcing.keys() & keys:
                if not any(arm.endswith(f"+{rule}") for arm in arms):
                    raise UserError(
                        f"forcing.{key} is a key of forcing={rule}, which no arm has. Leave it "
                        f"out, or add one, as in arms=[hybrid,hybrid+{rule}]."
                    )
        if base.forced_first and "forced_first" in self.fixed and "+" not in "".join(arms):
            raise UserError(
                "forced_first is for arms that train on their own outputs. Set it to 0, or add "
                "one, as in arms=[hybrid,hybrid+never]."
            )


def subjects_set_by(keys: Collection[str]) -> set[str]:
    """An optimiser's option fixes the optimiser too, unless it is the weight decay."""
    if any(key.startswith("optimizer.") and key != "optimizer.weight_decay" for key in keys):
        keys = [*keys, "optimizer"]
    return {each for each, (_, fixing) in SUBJECTS.items() if {*fixing} & {*keys}}


def _arms_on_offer() -> list[str]:
    with_feedback = [name for name in WIRINGS if "forcing" in model_options(name)]
    return [*WIRINGS, *(f"{name}+{rule}" for name in with_feedback for rule in list(RULES)[1:])]


def changed(base: Settings, change: Record, inputs: int) -> Settings:
    """With a trial's values for some of the SUBJECTS, on data with that many inputs."""
    model, optimizer = dict(base.model), dict(base.optimizer)
    if "lags" in change:
        model |= {"output_lags": change["lags"], "input_lags": change["lags"]}
    if not inputs:
        # The hidden-recurrent model reads y(t-1) as its input, and gets as much past as the rest.
        model["input_lags"] = model.get("output_lags", 1) - 1
    if "dropout" in change:
        model |= {key: round(rate * change["dropout"], 3) for key, rate in _DROPOUT.items()}
    model |= {key: change[key] for key in change.keys() & model_options("hybrid") - {"dropout"}}
    if "dropout" in change and not issubclass(CELLS.get(model.get("cell", ""), Recurrent), Cell):
        model["recurrent_dropout"] = base.model.get("recurrent_dropout", 0.0)  # it may have no W
    if "optimizer" in change:
        decay = optimizer.get("weight_decay", 0.0)
        optimizer = {"_target_": NAMED[change["optimizer"]], "weight_decay": decay}
    optimizer |= {key: change[key] for key in change.keys() & {"weight_decay"}}
    own = change.keys() & {"lr", "window", "condition", "forced_first", "steps"}
    device = replace(base.device, precision=change.get("precision", base.device.precision))
    return replace(
        base, model=model, optimizer=optimizer, device=device, **{k: change[k] for k in own}
    )


def arm_settings(base: Settings, arm: str, change: Record, data: Windows) -> Settings:
    """The settings of one arm's trial, with the model options that mean something for it."""
    name, _, forcing = arm.partition("+")
    settings = changed(base, change, data.dataset.inputs)
    model = {key: value for key, value in settings.model.items() if key in model_options(name)}
    # With its options spelt out, so that the record and the identity have them.
    keys = {key: value for key, value in base.forcing.items() if key in RULES.get(forcing, ())}
    rule = asdict(Forcing(forcing, **keys)) if forcing else {"name": "always"}
    if "unroll" not in RULES[rule["name"]]:
        rule.pop("unroll", None)
    first = settings.forced_first if forcing else 0.0
    return replace(settings, model={"name": name, **model}, forcing=rule, forced_first=first)


def matched(
    trials: Mapping[Key, Settings], base: Settings, data: Windows, together: bool = True
) -> dict[Key, Settings]:
    """Each at the width that gives about as many parameters as the configured hybrid has.

    If they are to match `together`, that count moves to the nearest at which all of them do. A
    user's own network has no width, and stays as it is.
    """
    if base.model.get("network"):
        return dict(trials)
    counters: dict[str, Count] = {}

    def count_of(settings: Settings) -> Count:
        """Trials of one shape share a counter, which remembers the networks that it built."""
        options: Record = settings.model | {"difference": 0, "width": 0}
        name = options.pop("name")
        return counters.setdefault(digest([name, options]), counter(name, data.spec | options))

    counts = {key: count_of(each) for key, each in trials.items()}
    size = count_of(arm_settings(base, "hybrid", {}, data))(base.model.get("width", Shape.width))
    target = common_size(list(counts.values()), size) if together else size
    return {
        key: replace(each, model=each.model | {"width": nearest_width(counts[key], target)})
        for key, each in trials.items()
    }


def scaled(settings: Settings, factor: float) -> Settings:
    """With that many times the steps."""
    steps, refit = (
        max(round(factor * n), min(n, 1)) for n in (settings.steps, settings.refit_steps)
    )
    return replace(settings, steps=steps, refit_steps=refit)


def tuned_values(settings: Settings) -> Record:
    """What tuning may have chosen, for the record."""
    name = str(settings.optimizer["_target_"]).rpartition(".")[2]
    keys = {
        key: getattr(settings, key)
        for key in ("lr", "steps", "window", "condition", "forced_first")
    }
    keys |= {"optimizer": name, "weight_decay": settings.optimizer.get("weight_decay")}
    model = {key: value for key, value in settings.model.items() if key != "name"}
    values = model | keys | {"precision": settings.device.precision}
    absent = ["network", *STACK_ONLY] if model.get("network") else []
    return {key: value for key, value in values.items() if key not in absent}
