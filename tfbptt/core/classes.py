"""Classes by their dotted path, which is how a config names a user's own."""

import pkgutil
from typing import TypeVar

from tfbptt.core.errors import UserError

Base = TypeVar("Base")


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def locate(key: str, path: object, base: type[Base]) -> type[Base]:
    """Import the subclass of `base` that the config key names. Never call it on a stored run."""
    if path is None:
        raise UserError(f"{key} is not set. Name the class there, as in {key}=package.Class.")
    try:
        found = pkgutil.resolve_name(str(path))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}={path} cannot be imported: {error}. Check its spelling, and that its package "
            "is installed or on PYTHONPATH."
        ) from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key}={path} is not a subclass of {path_of(base)}. Name one that is.")
    return found
