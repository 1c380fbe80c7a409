"""A user's network or loss as a recipe: its class under `_target_`, and its arguments beside it.

A recipe whose class is only a path came from a file, and is never built.
"""

import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfbptt.core.classes import path_of
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record, plain

OBJECT = "_object_"  # the type of an argument that plain values cannot hold
_PLAIN = (str, int, float, type(None))


def _of_partial(given: partial[Any]) -> Record:
    positional = {"_args_": list(given.args)} if given.args else {}
    return {"_target_": given.func, **given.keywords, **positional}


def recipe_of(key: str, given: Any) -> Record:
    """From a class, a `functools.partial` of one, or a recipe."""
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given.func if isinstance(given, partial) else given, type):
        return _of_partial(partial(given))
    raise UserError(
        f"{key} takes a class or a functools.partial of one, and not a {type(given).__name__}: "
        "each seed builds its own. Write partial(TheClass, ARG=VALUE)."
    )


def as_stored(value: Any, name_of: Callable[[Any], str] = path_of) -> Any:
    """The value as plain data. A class or a function is stored by its path, in Hydra's form. Of
    any other object, only its type is stored."""
    if isinstance(value, Mapping):
        return {
            key: name_of(each) if key == "_target_" and callable(each) else as_stored(each, name_of)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [as_stored(each, name_of) for each in value]
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, partial) or hasattr(value, "__qualname__"):
        return as_stored(_of_partial(partial(value)) | {"_partial_": True}, name_of)
    if isinstance(value, np.generic | Path):
        return plain(value)
    return {"_target_": None, OBJECT: path_of(type(value))}


def names_code(value: Any) -> bool:
    """Whether building that stored argument would import something."""
    if isinstance(value, Mapping):
        return "_target_" in value or any(map(names_code, value.values()))
    return isinstance(value, list) and any(map(names_code, value))


def _loaded(value: Any) -> Any:
    """Imports the code that an argument names and, as Hydra does, calls it unless `_partial_`."""
    if not names_code(value):
        return value
    if isinstance(value, list):
        return list(map(_loaded, value))
    arguments = {name: _loaded(each) for name, each in value.items()}
    if (target := arguments.pop("_target_", None)) is None:
        return arguments
    target = pkgutil.resolve_name(target) if isinstance(target, str) else target
    as_partial, given = arguments.pop("_partial_", False), arguments.pop("_args_", ())
    bound = partial(target, *given, **arguments) if given or arguments else target
    return bound if as_partial else bound()


def built(key: str, recipe: Record, base: type, **more: Any) -> Any:
    """An instance of the recipe's class. `more` are arguments that tfbptt sets itself."""
    arguments = dict(recipe)
    kind = arguments.pop("_target_")
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{key} is {kind}, which is not a subclass of {path_of(base)}. Give one.")
    if clash := [name for name, each in more.items() if arguments.get(name, each) != each]:
        raise UserError(
            f"{key}.{clash[0]} must be {more[clash[0]]} here, and tfbptt sets it. Leave it out."
        )
    try:
        arguments = {name: _loaded(each) for name, each in arguments.items()}
        return kind(*arguments.pop("_args_", ()), **arguments | more)
    except Exception as error:  # the user's constructor may raise anything
        cause = error.__cause__ or error
        raise UserError(f"{kind.__name__} cannot be built: {cause}. Mend {key}.*") from error
