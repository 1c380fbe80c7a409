"""What earlier releases stored, in today's form. No other module knows of an older form.

To add an option, list it in `_ADDED` with the value that gives the old behaviour, whatever its
default. To move a class that configs name, list its old path in `_MOVED`. To add a key to a record,
give its value for older records below. `read_record` and `load_checkpoint` apply all of this.
"""

import re
from collections.abc import Collection
from dataclasses import fields
from typing import Any, NamedTuple

from tfbptt.core.options import ModuleOptions
from tfbptt.core.schemas import is_of_fit

Keys = dict[str, Any]


class Added(NamedTuple):
    before: Any  # the value that every run had before the option existed
    choices: Collection[str] = ()  # the models, rules or data classes that have it, if not all do


_MOVED = {"tfbptt.soap.SOAP": "tfbptt.optim.soap.SOAP"}
_ADDED = {
    "condition": Added(False),
    "forced_first": Added(0.0),
    "window": Added(0),
    "keep": Added("best"),
    "loss": Added({"name": "mse"}),
    "model.network": Added(None),
    "forcing.unroll": Added(None, ["never", "detached"]),
    **{
        f"data.{key}": Added(None, ["Table"])
        for key in ("test_continues", "scale", "logarithm", "split_by")
    },
    **{f"data.{key}": Added(None, ["Lorenz"]) for key in ("noise_std", "dt", "observed")},
    **{f"data.{key}": Added(None, ["Arrays"]) for key in ("path", "classes")},
}
_ADDED_TO_PLAN = {"search": "full", "effort": 1.0}  # the same for a comparison's own keys
_FIRST_TUNE = ["lr", "lags", "difference", "per_target"]  # what 886e7c7 tuned by default


def _renamed(value: Any, paths: dict[str, str]) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: paths.get(str(each), each) if key == "_target_" else _renamed(each, paths)
        for key, each in value.items()
    }


def moved(keys: Keys) -> Keys:
    """A copy, with each class at its present path."""
    return dict(_renamed(keys, _MOVED))


def _added_to(config: Keys, data_classes: Collection[str] = ()) -> list[tuple[Keys, str, Any]]:
    """The added options that apply to the config: each one's group, its name and its old value."""
    found = []
    for key, added in _ADDED.items():
        name, _, option = key.rpartition(".")
        group = config.get(name) if name else config
        # A baseline's config has its data and its name alone.
        if isinstance(group, dict) and (name == "data" or "steps" in config):
            # The `model` of a comparison has no name, and all the hybrid's options.
            choice = str(group.get("_target_") or group.get("name", "hybrid")).rpartition(".")[2]
            if not added.choices or {choice, *data_classes} & {*added.choices}:
                found.append((group, option, added.before))
    return found


def migrated_config(config: Keys) -> Keys:
    """The stored config of a run or a comparison, as this version writes it for the same run."""
    config = moved(config)
    for group, option, before in _added_to(config):
        group.setdefault(option, before)
    return _ADDED_TO_PLAN | config if "arms" in config else config


def as_first_released(config: Keys, data_classes: Collection[str] = ()) -> Keys:
    """The config in the oldest form that means the same run. An identity is this form's hash.

    `data_classes` names the source's base classes, whose added options it has too.
    """
    config = dict(_renamed(config, {new: old for old, new in _MOVED.items()}))
    for group, option, before in _added_to(config, data_classes):
        if option in group and group[option] == before:
            del group[option]
    # The first release hashed no key that was off, and no data key that was None.
    model = {k: v for k, v in config["model"].items() if v or f"model.{k}" in _ADDED}
    data = {k: v for k, v in config["data"].items() if v is not None or _has_value(k, data_classes)}
    return {k: v for k, v in config.items() if v or k in _ADDED} | {"model": model, "data": data}


def _has_value(option: str, data_classes: Collection[str]) -> bool:
    """Whether the option was added to one of these data classes, so that None is a new value."""
    added = _ADDED.get(f"data.{option}")
    return added is not None and (not added.choices or bool({*data_classes} & {*added.choices}))


def migrated_run(record: Keys) -> Keys:
    """A result.json, or the part of one that a sweep's plan has for each run."""
    if isinstance(record.get("config"), dict):
        record["config"] = migrated_config(record["config"])
    if isinstance(record.get("sharded"), dict):  # a measurement of the claim `decoupling`
        record["sharded"].setdefault("engine", "fused")
    if is_of_fit(record):
        record = {"converged": None, "stopped_at": None} | record
        times = record["time"]
        record["time"] = {"pass_ms": None, "wall_s": times["train_s"], "busy": None} | times
        record["memory"].setdefault("peak_bytes", None)
        if record["hardware"]["device"] == "cpu":  # it was the whole process's
            record["memory"]["peak_bytes"] = None
        if record.get("kind") == "baseline":
            record.setdefault("folds", [])
        # A run that overflowed on the test part alone once counted as diverged.
        overflowed = str(record.get("error")).startswith("The free run overflowed.")
        if overflowed and (record["validation"] or {}).get("score") is not None:
            record |= {"status": "finished", "error": None}
            record["accuracy"]["overflowed"] = True
    return record


def migrated_sweep(record: Keys) -> Keys:
    return record | {"runs": {name: migrated_run(each) for name, each in record["runs"].items()}}


def migrated_comparison(record: Keys) -> Keys:
    config = migrated_config(record["config"])
    if "findings" not in record and config["arms"] is None:  # the default arms were fewer then
        config["arms"] = [arm["name"] for arm in record["arms"] if arm["kind"] == "network"]
    arms = [{"converged": True, "coverage": None} | arm for arm in record["arms"]]
    # Before the ladder, a full search kept each trial as a run.
    for arm in arms if config["search"] == "full" and "ladder" not in record else ():
        for number, trial in enumerate(arm["tuning"] if arm["kind"] == "network" else ()):
            trial.setdefault("run", f"{arm['name']}/trial{number}-seed{record['seeds'][0]}")
    record["recommendation"].setdefault("undecided", [])
    record["recommendation"].setdefault("unroll", None)
    added: Keys = {"findings": [], "ladder": [], "race": None, "validation_blocks": 1}
    return added | record | {"config": config, "arms": arms}


def migrated_setup(setup: Keys, result: Keys) -> Keys:
    """What a comparison was begun with, from its .comparison.json and its compare.json.

    Either may be missing, and so empty. d835dd5 noted only the identity at the start, and 886e7c7
    nothing. Where they left no result either, `data` is None and `config` is incomplete.
    """
    if "config" in setup:
        return setup | {"config": migrated_config(setup["config"])}
    config = result.get("config") or ({} if setup else _ADDED_TO_PLAN | {"tune": _FIRST_TUNE})
    return {"identity": setup.get("identity"), "config": config, "data": result.get("data")}


def migrated_checkpoint(content: Keys) -> Keys:
    """A saved model. A module's arguments are its run's keys and its `model` keys, side by side."""
    if isinstance(arguments := content.get("hyper_parameters"), dict):
        config = migrated_config({"steps": 0, "model": {"name": content.get("model")}, **arguments})
        known = {each.name for each in fields(ModuleOptions)} | arguments.keys()
        merged = config["model"] | config
        content["hyper_parameters"] = {key: each for key, each in merged.items() if key in known}
    return {"intervals": None} | content


def migrated_last(saved: Keys, batches_in_update: int) -> Keys:
    """A `last.ckpt`, as Lightning's checkpoint. Its step is all that the loops need to know."""
    if "loops" in saved:
        return saved
    steps = saved["fit"]["step"]
    if saved["fit"]["hardware"][-1]["device"] == "cpu":  # there it was the whole process's
        saved["fit"]["peak_bytes"] = None

    def counted(count: int, *stages: str) -> Keys:
        counts = dict.fromkeys(("ready", "completed", *stages), count)
        return {"total": counts, "current": counts}

    batches = counted(steps * batches_in_update, "started", "processed")
    updates = {"step": counted(steps), "zero_grad": counted(steps, "started")}
    loop = {
        "epoch_loop.state_dict": {"_batches_that_stepped": steps},
        "epoch_loop.batch_progress": batches | {"is_last_batch": False},
        "epoch_loop.automatic_optimization.optim_progress": {"optimizer": updates},
        "epoch_loop.manual_optimization.optim_step_progress": counted(steps),
    }
    return saved | {
        "pytorch-lightning_version": "2.6.0",
        "epoch": 0,
        "global_step": steps,
        "loops": {"fit_loop": loop},
        "optimizer_states": [saved["optimizer"]],
        "lr_schedulers": [{"lr_lambdas": [], "_step_count": steps + 1}],
    }


def migrated_overrides(overrides: list[str]) -> list[str]:
    """Those in a .hydra/ folder. d835dd5 wrote data=_1_table where it kept older defaults."""
    return [re.sub(r"^(data|experiment)=_1_", r"\1=", each) for each in overrides]
