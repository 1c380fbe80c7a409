"""From a composed config to typed values. The dataclasses that do the work are the schema."""

import dataclasses
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import tfbptt.data
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, suggestion
from tfbptt.core.migrations import moved
from tfbptt.core.options import (
    STACK_ONLY,
    Architecture,
    Backprop,
    Device,
    HiddenState,
    OutputFeedback,
    Shape,
    stack_only,
)
from tfbptt.core.records import Record, flatten, replaced
from tfbptt.data.array_files import holds_columns
from tfbptt.data.source import Source
from tfbptt.network.forcing import RULES, Forcing
from tfbptt.training.settings import LIGHTNING, RUN_DIR, Settings

Schema = TypeVar("Schema")

CONFIGS = "tfbptt.conf"
GIVEN = "_given"  # in a run's resolved keys: those that were set, and not left to the data
# The groups whose keys are a dataclass's fields. Each choice from a group has only some of them.
_GROUPS: dict[str, Any] = {"model": Architecture, "forcing": Forcing, "backprop": Backprop}


def is_an_options_key(key: str) -> bool:
    """Whether some model, forcing rule or way to backpropagate has it, though not all do."""
    group, _, name = key.partition(".")
    return group in _GROUPS and name in {each.name for each in dataclasses.fields(_GROUPS[group])}


def register_configs() -> None:
    """Give Hydra the parts of conf/ that follow from dataclasses, such as `/source/Delay`."""
    store = ConfigStore.instance().store
    for name in tfbptt.data.__all__:
        kind = getattr(tfbptt.data, name)
        if issubclass(kind, Source):
            keys = cast(Record, OmegaConf.to_container(OmegaConf.structured(kind)))
            # The arrays x and y come from Python alone.
            keys = {key: value for key, value in keys.items() if key not in ("x", "y")}
            store(name, {"_target_": f"tfbptt.data.{name}", **keys}, "source")
    OmegaConf.register_new_resolver("suggested_for_arrays", _suggested_for_arrays, replace=True)
    store("_settings", _defaults(Settings))
    store("_processes", _defaults(Device), "device")
    for name, part in (("_shape", Shape), ("_cell", HiddenState), ("_feedback", OutputFeedback)):
        store(name, _defaults(part), "model")
    for rule, names in RULES.items():
        store(f"_{rule}", _defaults(Forcing, names), "forcing")


def _suggested_for_arrays(key: str, *, _root_: DictConfig) -> Any:
    """Columns of numbers get a table's suggestions. All other arrays get those of `_fields`."""
    path, classes = _root_.data.path, _root_.data.classes
    name = "_fields" if classes or (path and not holds_columns(path)) else "_numbers"
    return OmegaConf.create((files(CONFIGS) / "data" / f"{name}.yaml").read_text()).suggested[key]


def _defaults(options: Any, names: Collection[str] | None = None) -> Record:
    """The keys of a dataclass's options, or of those that `names` lists."""
    keys = {}
    for each in dataclasses.fields(options):
        if each.metadata and each.name != "name" and (names is None or each.name in names):
            written = json.dumps(each.default).strip('"')
            suggested = f"${{oc.select:data.suggested.{each.name},{written}}}"
            keys[each.name] = suggested if each.metadata["by_data"] else each.default
    return keys


@contextmanager
def composing() -> Iterator[None]:
    """Within it, `hydra.compose` reads conf/. The caller may be a Hydra application itself."""
    register_configs()
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module(CONFIGS, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer


def choices_of(group: str) -> list[str]:
    """While Hydra is at work. Empty if the key is no group."""
    return choosable(GlobalHydra.instance().config_loader().get_group_options(group))


def choosable(options: Iterable[str]) -> list[str]:
    """A file whose name starts with _ is only a part of others."""
    return sorted(each for each in options if not each.startswith("_"))


def resolved(config: DictConfig) -> Record:
    try:
        keys = cast(Record, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} has no value: {_first_line(error)}. Set it.") from None
    if isinstance(keys.get("model"), dict) and keys["model"].get("network"):
        _drop_stack_keys(config, keys)
    if "optimizer" in keys and "data" in keys:
        keys[GIVEN] = _given_keys(config, keys)
    return keys


def _given_keys(config: DictConfig, keys: Record) -> list[str]:
    """Of the keys whose default a data set may suggest, those that were set to a value."""
    suggested = ["optimizer._target_", "optimizer.weight_decay"]
    for options, prefix in ((Settings, ""), (Architecture, "model."), (Device, "device.")):
        suggested += [
            prefix + f.name for f in dataclasses.fields(options) if f.metadata.get("by_data")
        ]
    written = flatten(cast(Record, OmegaConf.to_container(OmegaConf.masked_copy(config, [*keys]))))
    given = [key for key in suggested if not str(written.get(key, "${")).startswith("${")]
    return given + [key for key in written if key.startswith("optimizer.") and key not in suggested]


def _drop_stack_keys(config: DictConfig, keys: Record) -> None:
    """With a user's network, drops the built-in one's keys, or refuses one that the user set."""
    for key in keys["model"].keys() & STACK_ONLY:
        if not OmegaConf.is_interpolation(config.model, key):
            raise stack_only(f"model.{key}")
        del keys["model"][key]
    if "condition" in keys and OmegaConf.is_interpolation(config, "condition"):
        keys["condition"] = False


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]


def escaped(value: Any) -> Any:
    """Escapes `${` in a resolved value, so that OmegaConf does not interpolate it again."""
    return replaced(value, "${", "\\${")


def typed(schema: type[Schema], values: Any, prefix: str = "") -> Schema:
    """Build the dataclass. Unlike Hydra's own check, this also sees keys added with `+`."""
    return cast(Schema, OmegaConf.to_object(_merged(schema, values, prefix)))


def typed_keys(schema: type, values: Record, prefix: str) -> Record:
    """Converts each value to the type of the dataclass's field of that name."""
    every = cast(Record, OmegaConf.to_container(_merged(schema, values, prefix), resolve=True))
    return {key: every[key] for key in values}


def _merged(schema: type, values: Any, prefix: str) -> DictConfig:
    if not isinstance(values, Mapping):
        raise UserError(f"{prefix[:-1]}={values} must be a group of keys. Remove it, or set those.")
    known = [each.name for each in dataclasses.fields(cast(Any, schema))]
    for key in values:
        if key not in known:
            close = suggestion(f"{prefix}{key}", [prefix + each for each in known])
            raise UserError(f"There is no key {prefix}{key}.{close} --help lists the keys.")
    node = OmegaConf.structured(schema)
    OmegaConf.set_readonly(node, False)
    for key, value in values.items():
        try:
            node.merge_with({key: escaped(value)})
        except (OmegaConfBaseException, TypeError) as error:
            where = getattr(error, "full_key", None) or key
            raise UserError(
                f"{prefix}{where} has a value that does not fit: {_first_line(error)}. "
                "--help shows the keys with their defaults."
            ) from None
    return cast(DictConfig, node)


def source_from(data: Record | Source) -> Source:
    if isinstance(data, Source):
        return data
    keys = {key: value for key, value in data.items() if key not in ("_target_", "suggested")}
    return typed(locate("data._target_", data.get("_target_"), Source), keys, "data.")


def settings_from(keys: Record, folder: Path) -> Settings:
    """From all keys but `data`. Each run puts its own folder where `folder` stands in them."""
    own = {key: replaced(keys[key], str(folder), RUN_DIR) for key in LIGHTNING if key in keys}
    others = {key: value for key, value in keys.items() if key not in ("data", GIVEN)}
    settings = typed(Settings, moved(others | own))
    for group, schema in _GROUPS.items():
        given = getattr(settings, group)
        if isinstance(given, dict) and group == "model":  # its name picks a class, and is no option
            given = {key: value for key, value in given.items() if key != "name"}
        getattr(settings, group).update(typed_keys(schema, given, f"{group}."))
    return settings
