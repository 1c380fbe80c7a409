"""A call from Python: its keywords become the overrides that the command line would have.

A keyword is a command's key, with or without its group: `steps=200`, `model="hybrid"`, `width=16`,
`targets=["level"]`. A dict sets several of a group: `forcing={"name": "sparse", "every": 8}`.
"""

import os
import pkgutil
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any

import hydra
import pandas as pd
from hydra.errors import HydraException

from tfbptt.commands.config import choices_of, composing, resolved, source_from, typed_keys
from tfbptt.commands.overrides import NAME_LISTS, completed, key_of, written
from tfbptt.commands.request import Request
from tfbptt.core.classes import path_of
from tfbptt.core.errors import UserError, check_choice, suggestion
from tfbptt.core.records import Record, flatten
from tfbptt.core.stored import OtherRun
from tfbptt.data import Arrays, Table
from tfbptt.data.array_files import holds_targets
from tfbptt.data.source import Source
from tfbptt.data.tables.typed import as_pandas
from tfbptt.network.forcing import RULES
from tfbptt.network.recipes import OBJECT, as_stored, recipe_of
from tfbptt.training.settings import LIGHTNING

# The groups whose keys are the arguments of a class, which no config can list.
_OPEN_GROUPS = ("callbacks.", "logger.", "trainer.", "optimizer.", "model.network.", "loss.")
Folder = str | os.PathLike[str] | None


def request_for(command: str, data: Any, folder: Folder, keywords: Record) -> Request:
    if folder is None:
        folder = f"runs/{command}/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    elif not isinstance(folder, str | os.PathLike):
        raise UserError(f"folder takes a path, not a value of type {type(folder).__name__}.")
    data, given = as_pandas(data), _with_recipes(flatten(keywords))
    with composing():
        picks = _picks(given)
        if command != "claims":
            picks.append(f"data={_data_choice(data, choices_of('data'), given)}")
        defaults = _composed(command, picks)
        known = _known_keys(command, defaults, data)
        given = {_in_full(key, known): value for key, value in given.items()}
        # DataFrames go past the config, which holds plain values alone.
        frames = {
            key.removeprefix("data."): given.pop(key)
            for key in ("data.path", "data.test_path")
            if isinstance(as_pandas(given.get(key)), pd.DataFrame)
        }
        if "test_path" in frames and "data.test_continues" in given:  # it is refused without one
            frames["test_continues"] = given.pop("data.test_continues")
        listed = flatten(defaults)
        overrides = picks + [
            f"{'++' * (key not in listed)}{key}={written(_plain(key, value))}"
            for key, value in given.items()
        ]
        keys = _composed(command, overrides) if given else defaults
    if isinstance(data, Source):
        changed = {key: each for key, each in keys["data"].items() if f"data.{key}" in given}
        keys["data"] = data.changed(**typed_keys(type(data), changed, "data."), **frames)
    elif "data" in keys:
        keys["data"] = source_from(keys["data"]).changed(**frames)
    return Request(keys, Path(folder).expanduser().absolute(), overrides=overrides)


def _with_recipes(given: Record) -> Record:
    """Turns the caller's own network or loss into keys: its class's path and its arguments."""
    short = {key: f"model.{key}" for key in given if key.partition(".")[0] == "network"}
    given = {short.get(key, key): each for key, each in given.items()}
    for key in ("model.network", "loss"):
        if not isinstance(given.get(key), str | None):
            recipe = as_stored(recipe_of(key.rpartition(".")[2], given.pop(key)), _importable)
            given |= flatten(recipe, f"{key}.")
    for key in (each for each in given if each.endswith(OBJECT)):
        raise UserError(
            f"{key.removesuffix(f'.{OBJECT}')} is a {given[key]}, which a record cannot hold. "
            "Give numbers, text, lists or a class, and let the constructor make the rest."
        )
    return given


def _importable(kind: Any) -> str:
    """A path that imports the class. One defined in a function is first added to its module."""
    for path in (path_of(kind), f"{kind.__module__}.{kind.__name__}"):
        with suppress(ImportError, AttributeError, ValueError):
            if pkgutil.resolve_name(path) is kind:
                return path
    name = re.sub(r"\W+", "_", kind.__qualname__) + "_" * (kind.__qualname__ == kind.__name__)
    setattr(sys.modules[kind.__module__], name, kind)
    return f"{kind.__module__}.{name}"


def with_resume_keywords(error: OtherRun, request: Request) -> str:
    """The refusal, followed by the keywords with which the call resumes the folder's run."""
    known = [*_known_keys("", request.keys, request.keys.get("data")), "data._target_"]
    keywords = {_shortest(key, known): value for key, value in error.stored.items()}
    from_file = {"data=table", "data=arrays"} & {*request.overrides}
    if from_file and "data.path" in map(key_of, request.overrides):
        keywords = {"data" if key == "path" else key: value for key, value in keywords.items()}
    words = [f"{key}={value!r}" for key, value in keywords.items() if key.isidentifier()]
    if dotted := {key: value for key, value in keywords.items() if not key.isidentifier()}:
        words.append(f"**{dotted!r}")
    changes = [f"without {', '.join(error.absent)}"] * bool(error.absent)
    changes += [f"with these keywords:\n{', '.join(words)}"] * bool(words)
    advice = f" To resume it with its stored settings, repeat the call {' and '.join(changes)}"
    return str(error) + advice * bool(changes)


def _shortest(key: str, known: list[str]) -> str:
    """model.width as `width`, unless that would be another key."""
    with suppress(UserError):
        if _in_full(short := key.rpartition(".")[2], known) == key:
            return short
    return key


def _composed(command: str, overrides: list[str]) -> Record:
    try:
        return resolved(hydra.compose(command, completed(command, overrides)))
    except HydraException as error:
        raise UserError(f"{str(error).splitlines()[0]} Leave it out of this call.") from None


def _picks(given: Record) -> list[str]:
    """Takes the choices from groups, such as model="hybrid", out of `given`, as overrides."""
    picks = []
    for key in list(given):
        group = key.removesuffix(".name")
        if choices_of(group) and (picked := _plain(key, given.pop(key))) is not None:
            several = group in LIGHTNING and isinstance(picked, list)
            for choice in picked if several else [picked]:
                check_choice(group, choice, choices_of(group))
            picks.append(f"{group}={written(picked)}")
    return picks


def _known_keys(command: str, defaults: Record, data: Any) -> list[str]:
    keys = dict(defaults)
    if isinstance(data, Source):
        keys["data"] = dict.fromkeys(each.name for each in fields(data))
    if command == "compare":  # each reaches the arms that have it
        keys["forcing"] = dict.fromkeys(key for names in RULES.values() for key in names)
    return list(flatten(keys))


def _data_choice(data: Any, names: list[str], given: Record) -> str:
    """The choice of `data=` whose defaults suit this data. A table's path is added to `given`."""
    if isinstance(data, Arrays) and not data.is_tabular:
        return "_fields"
    if isinstance(data, Source):
        by_class = {name.replace("_", ""): name for name in names}
        kinds = [each.__name__.lower() for each in type(data).__mro__]
        # A user's own task gets the plain defaults, which `delay` leaves as they are.
        return next((by_class[each] for each in kinds if each in by_class), "delay")
    if isinstance(data, str) and data in names and not os.path.isfile(data):
        return data
    if isinstance(data, str | os.PathLike | pd.DataFrame):
        if isinstance(data, str) and data.isalnum() and not os.path.exists(data):
            check_choice("data", data, names)
        given["data.path"] = data
        tables_own = {each.name for each in fields(Table)} - {each.name for each in fields(Arrays)}
        as_table = tables_own & {key.removeprefix("data.") for key in given}
        is_path = isinstance(data, str | os.PathLike)
        return "arrays" if is_path and not as_table and holds_targets(data) else "table"
    raise UserError(
        f"data cannot be of type {type(data).__name__}. Give a DataFrame, a file's path, a data "
        "set's name, a task such as tfbptt.data.Delay(), or tfbptt.data.Arrays(x, y)."
    )


def _in_full(key: str, known: list[str]) -> str:
    """`width` as model.width. A key that stands alone at the top, such as `seed`, is that one."""
    if key in known or key.startswith(_OPEN_GROUPS):
        return key
    found = [each for each in known if each.count(".") == 1 and each.endswith(f".{key}")]
    if len(found) > 1:
        raise UserError(f"{key} may be {' or '.join(found)}. Put it in its group, as a dict.")
    if not found:
        names = [*known, *(each.rpartition(".")[2] for each in known)]
        close = suggestion(key, names)
        raise UserError(f"There is no key {key} for this call, model or data.{close}")
    return found[0]


def _plain(key: str, value: Any) -> Any:
    """The value in a form that a config can hold. A class becomes its dotted path."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(f"{key}.{name}", each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(f"{key}[]", each) for each in value]
    if isinstance(value, type | os.PathLike):
        return _importable(value) if isinstance(value, type) else os.fspath(value)
    if not isinstance(value, str | int | float | None):
        raise UserError(
            f"{key.removesuffix('[]')} cannot take a value of type {type(value).__name__}. Give "
            "numbers, text or lists, and a callback or logger by name or as "
            '{"NAME": {"_target_": TheClass, ...}}.'
        )
    return [value] if key in NAME_LISTS and isinstance(value, str) else value
