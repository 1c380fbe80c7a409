"""From a function's arguments to the config that the command would have composed."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, NamedTuple

import hydra
import pandas as pd
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from tfbptt.cells import Recurrent
from tfbptt.cli.arguments import NAME_LISTS, completed, implied
from tfbptt.cli.help import choosable
from tfbptt.cli.schema import CONFIGS, escaped, fitted, register_configs, resolved, source_from
from tfbptt.core.classes import locate, path_of
from tfbptt.core.errors import UserError, check_choice, suggestion
from tfbptt.core.records import Record, flatten
from tfbptt.data import Arrays
from tfbptt.data.source import Source
from tfbptt.network.forcing import RULES
from tfbptt.training.settings import LIGHTNING


class Config(NamedTuple):
    keys: Record  # resolved, and without `data`
    source: Any
    given: list[str]  # the keys that the caller has set, in full
    overrides: list[str]  # the same, as the command line has them
    cell: type[Recurrent] | None  # the caller's own


def configured(command: str, data: Any, arguments: Record) -> Config:
    given = flatten(arguments)
    with _composing() as choices_of:
        picks = _picks(given, choices_of)
        if command != "claims":
            picks.append(f"data={_data_choice(data, choices_of('data'), given)}")
        config = hydra.compose(command, completed(command, picks))
    known = _known_keys(command, resolved(config), data)
    given = {_in_full(key, known): value for key, value in given.items()}
    frames = {
        key.removeprefix("data."): given.pop(key)
        for key in ("data.path", "data.test_path")
        if isinstance(given.get(key), pd.DataFrame)
    }
    values = {key: _plain(key, each) for key, each in given.items()} | implied(given)
    for key, value in values.items():
        OmegaConf.update(config, key, escaped(value), merge=False, force_add=True)
    keys = resolved(config)
    source = _source(data, keys.pop("data"), values, frames) if "data" in keys else None
    cell = str(keys.get("model", {}).get("cell"))
    own_cell = locate("model.cell", cell, Recurrent) if "." in cell else None
    overrides = picks + [f"{key}={_written(value)}" for key, value in values.items()]
    picked = [each.partition("=")[0] for each in picks]
    return Config(keys, source, [*given, *picked], overrides, own_cell)


def _picks(given: Record, choices_of: Callable[[str], list[str]]) -> list[str]:
    """Takes the choices from groups, such as model="hybrid", out of `given`, as overrides."""
    picks = []
    for key in list(given):
        group = key.removesuffix(".name")
        if choices_of(group) and (picked := _plain(key, given.pop(key))) is not None:
            several = group in LIGHTNING and isinstance(picked, list)
            for choice in picked if several else [picked]:
                check_choice(group, choice, choices_of(group))
            picks.append(f"{group}={_written(picked)}")
    return picks


def _known_keys(command: str, keys: Record, data: Any) -> list[str]:
    if isinstance(data, Source):
        keys["data"] = dict.fromkeys(each.name for each in fields(data))
    if command == "compare":  # each reaches the arms that have it
        keys["forcing"] = dict.fromkeys(key for names in RULES.values() for key in names)
    return list(flatten(keys))


@contextmanager
def _composing() -> Iterator[Callable[[str], list[str]]]:
    """Gives a group's choices by its name. The caller may be a Hydra application itself."""
    register_configs()
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module(CONFIGS, version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
            yield lambda group: choosable(loader.get_group_options(group))
    except HydraException as error:
        raise UserError(f"{str(error).splitlines()[0]} Leave it out of this call.") from None
    finally:
        GlobalHydra.instance().hydra = outer


def _data_choice(data: Any, names: list[str], given: Record) -> str:
    """The choice of `data=` that has the defaults for it. A table's path is added to `given`."""
    if isinstance(data, Source):
        by_class = {name.replace("_", ""): name for name in names}
        kinds = [each.__name__.lower() for each in type(data).__mro__]
        # A task of the user's own gets no suggestions, and `delay` makes none.
        fallback = "table" if isinstance(data, Arrays) else "delay"
        return next((by_class[each] for each in kinds if each in by_class), fallback)
    if isinstance(data, str) and data in names and not os.path.isfile(data):
        return data
    if isinstance(data, str | os.PathLike | pd.DataFrame):
        if isinstance(data, str) and data.isalnum() and not os.path.exists(data):
            check_choice("data", data, names)
        given["data.path"] = data
        return "table"
    raise UserError(
        f"data cannot be of type {type(data).__name__}. Give a DataFrame, a file's path, a data "
        "set's name, a task such as tfbptt.data.Delay(), or tfbptt.data.Arrays(x, y)."
    )


def _in_full(key: str, known: list[str]) -> str:
    """`width` as model.width. A key that stands alone at the top, such as `seed`, is that one."""
    if key in known or key.startswith(("callbacks.", "logger.", "trainer.", "optimizer.")):
        return key
    found = [each for each in known if each.count(".") == 1 and each.endswith(f".{key}")]
    if len(found) > 1:
        raise UserError(f"{key} may be {' or '.join(found)}. Put it in its group, as a dict.")
    if not found:
        names = [*known, *(each.rpartition(".")[2] for each in known)]
        raise UserError(f"{key} is no key of this call, model or data.{suggestion(key, names)}")
    return found[0]


def _plain(key: str, value: Any) -> Any:
    """As a config holds it. A class stands as its path."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(f"{key}.{name}", each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(f"{key}[]", each) for each in value]
    if isinstance(value, type | os.PathLike):
        return path_of(value) if isinstance(value, type) else os.fspath(value)
    if not isinstance(value, str | int | float | None):
        raise UserError(
            f"{key.removesuffix('[]')} cannot take a value of type {type(value).__name__}. Give "
            "numbers, text or lists, and a callback or logger by name or as "
            '{"NAME": {"_target_": TheClass, ...}}.'
        )
    return [value] if key in NAME_LISTS and isinstance(value, str) else value


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _source(data: Any, keys: Record, values: Record, frames: Record) -> Source:
    """DataFrames go past the config, which holds plain values alone."""
    if not isinstance(data, Source):
        return replace(source_from(keys), **frames)
    changed = {key[5:]: value for key, value in values.items() if key.startswith("data.")}
    return replace(data, **fitted(type(data), changed, "data."), **frames)
