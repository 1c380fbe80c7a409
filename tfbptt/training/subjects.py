"""The subjects: what a default from the data, or a comparison's trial, can change in a run."""

from collections.abc import Collection
from dataclasses import replace

from tfbptt.core.options import LBFGS, OPTIMIZERS, model_options
from tfbptt.core.records import Record
from tfbptt.training.settings import Settings

# The types of each subject's values, and the keys that fix it if the user sets one.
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
    "width": ((int,), ("model.width", "model.network")),
}
# The rates at a `dropout` strength of 1, which suits a few hundred short pieces of music.
_DROPOUT = {"dropout": 0.3, "input_dropout": 0.1, "recurrent_dropout": 0.5}
_WITH_W = ("tanh", "gru", "lstm")  # the cells whose recurrent weights dropout can thin out
LBFGS_DECAY = 10.0  # as in conf/optimizer/lbfgs.yaml; a test holds them equal
# What L-BFGS takes in place of a data set's suggestions, which are for many small steps.
_FOR_LBFGS: Record = {"steps": 4, "lr": Settings.lr, "condition": False, "average": 0.0}


def for_optimizer(settings: Settings, given: Collection[str]) -> Settings:
    """With the values that L-BFGS needs, if that is the optimiser. The `given` keys stay."""
    if not settings.full_batch:
        return settings
    refit_steps = min(settings.refit_steps, _FOR_LBFGS["steps"] // 2)
    values: Record = _FOR_LBFGS | {"refit_steps": refit_steps}
    if settings.forcing.get("name") == "detached":
        # A detached gradient is not the loss's true one, so the line search soon stops. Teacher
        # forcing must therefore do most of the work.
        values["forced_first"] = 0.7
    return replace(settings, **{key: values[key] for key in values.keys() - {*given}})


def subjects_set_by(keys: Collection[str]) -> set[str]:
    """Those that these keys fix. Any `optimizer.*` but the weight decay fixes the optimiser."""
    if any(key.startswith("optimizer.") and key != "optimizer.weight_decay" for key in keys):
        keys = [*keys, "optimizer"]
    return {each for each, (_, fixing) in SUBJECTS.items() if {*fixing} & {*keys}}


def changed(base: Settings, change: Record) -> Settings:
    """`base` with the `change`, which has values for some of the SUBJECTS.

    A model gets only the options that it has. A comparison's `base` is a hybrid, and has all.
    """
    model, optimizer = dict(base.model), dict(base.optimizer)
    if "lags" in change:
        model |= {"output_lags": change["lags"], "input_lags": change["lags"]}
    if "dropout" in change:
        model |= {key: round(rate * change["dropout"], 3) for key, rate in _DROPOUT.items()}
    model |= {key: change[key] for key in change.keys() & model_options("hybrid") - {"dropout"}}
    if "dropout" in change and model.get("cell") not in _WITH_W:
        model["recurrent_dropout"] = base.model.get("recurrent_dropout", 0.0)
    own = {"name", *model_options(model.get("name", "hybrid"))}
    model = {key: value for key, value in model.items() if key in own or key in base.model}
    target = OPTIMIZERS[change["optimizer"]] if "optimizer" in change else None
    if target and target != optimizer["_target_"]:
        # The weight decay of L-BFGS has another scale than that of the other optimisers.
        decay = 0.0 if base.full_batch else optimizer.get("weight_decay", 0.0)
        optimizer = {"_target_": target, "weight_decay": LBFGS_DECAY if target == LBFGS else decay}
    optimizer |= {key: change[key] for key in change.keys() & {"weight_decay"}}
    keys = change.keys() & {"lr", "window", "condition", "forced_first", "steps"}
    device = replace(base.device, precision=change.get("precision", base.device.precision))
    return replace(
        base, model=model, optimizer=optimizer, device=device, **{k: change[k] for k in keys}
    )
