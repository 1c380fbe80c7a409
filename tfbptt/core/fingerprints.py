"""Fingerprints of the user's own classes, by which a folder tells that one has been edited.

A fingerprint covers a class, its bases, and the user's functions, classes and values that their
code names. It is taken from the loaded objects, so it needs no source file, as in a notebook, and
it ignores comments, docstrings and layout.
"""

import bisect
import dis
import functools
import hashlib
import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tfbptt.core.classes import path_of
from tfbptt.core.errors import UserError
from tfbptt.core.records import digest, flatten

Fingerprints = dict[str, str]  # by the dotted path of each class

_LIBRARIES = {"tfbptt", "torch", "pytorch_lightning", "lightning", *sys.stdlib_module_names}
_PADDING = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}  # instructions that come and go with the layout
_JUMPS = re.compile("JUMP|^FOR_ITER|^SEND")
# Of a library's object: its name, and where a wrapper such as a property keeps its function.
_NAMING = ("__name__", "__wrapped__", "__func__", "fget", "fset", "func", "args", "keywords")
# Types whose state differs from one process or machine to the next, though nothing was edited.
_UNSTEADY = re.compile(r"random|\.Generator$|^torch\.device$")

_running: Fingerprints = {}
# Code may change its own values as it runs, such as a cache. That is no edit, so the fingerprint
# after a run stands for the one before it.
_before_run: dict[str, str] = {}


def classes_in(config: Mapping[str, Any]) -> dict[str, str]:
    """By config key, the paths of the classes that are neither tfbptt's nor its libraries'."""
    return {
        key: path
        for key, path in flatten(config).items()
        if (key.endswith("._target_") or key == "model.cell") and isinstance(path, str)
        if "." in path and path.partition(".")[0] not in _LIBRARIES
    }


def fingerprints(config: Mapping[str, Any], *loaded: type) -> Fingerprints:
    """Of the user's classes in a config. It imports them, so never call it on a stored run.

    `loaded` are classes at hand, which may have no path that can be imported.
    """
    classes = _located(classes_in(config).values(), loaded)
    return {path: _running.get(path) or _current(path, kind) for path, kind in classes.items()}


@contextmanager
def running(code: Fingerprints, *loaded: type) -> Iterator[None]:
    """While that code runs, its fingerprints stay as they are.

    A launcher's process imports the classes later than the one that took the fingerprints, so it
    checks them. Those of a script, a notebook or a function are sent to it whole.
    """
    added = {path: code[path] for path in code.keys() - _running.keys()}
    imported = _located([each for each in added if not each.startswith("__main__.")], ())
    if classes := edited(added, {path: _current(path, kind) for path, kind in imported.items()}):
        raise UserError(
            f"The code of {' and '.join(classes)} has changed since this run was planned. Submit "
            "it again. In a notebook, restart Python first."
        )
    _running.update(added)
    try:
        yield
    finally:
        for path in added:
            del _running[path]
        for path, kind in _located(added, loaded).items():
            _before_run[_fingerprint(path, kind)] = added[path]


def edited(old: Fingerprints, new: Fingerprints) -> list[str]:
    """The classes whose code differs. One that lacks a fingerprint on either side is not listed."""
    return [path for path in new if old.get(path, new[path]) != new[path]]


def edited_since(old: Fingerprints, loaded: Mapping[str, Any]) -> list[str]:
    """As `edited`, of classes at hand by their stored paths. It imports none of those."""
    return edited(old, {path: _current(path, loaded[path]) for path in old.keys() & loaded})


def _located(paths: Iterable[str], loaded: tuple[type, ...]) -> dict[str, Any]:
    at_hand, found = {path_of(each): each for each in loaded}, {}
    for path in paths:
        with suppress(Exception):  # the run that builds the class says why it cannot be imported
            found[path] = at_hand.get(path) or pkgutil.resolve_name(path)
    return found


def _current(path: str, kind: Any) -> str:
    now = _fingerprint(path, kind)
    return _before_run.get(now, now)


def _fingerprint(path: str, kind: Any) -> str:
    return digest([path, _Description(path.partition(".")[0]).whole(kind)])


@functools.cache
def _is_installed(package: str) -> bool:
    with suppress(ValueError):  # a script or a notebook has no spec
        spec = importlib.util.find_spec(package)
        places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
        return any({"site-packages", "dist-packages"} & {*Path(each).parts} for each in places)
    return False


class _Description:
    """Plain values that describe an object. A library's code stands by its name alone.

    The user's own is the `package` of the class, and whatever was not installed with pip.
    """

    def __init__(self, package: str) -> None:
        self.package = package
        self.objects: list[tuple[Any, tuple[str, ...]]] = []  # in the order in which they were met
        self.places: dict[object, int] = {}  # in that list

    def whole(self, root: Any) -> list[Any]:
        """The root, and then each object that it leads to. The list grows as it is read."""
        self.entry(root)
        return [self._content(value, names) for value, names in self.objects]

    def is_own(self, module: object) -> bool:
        package = str(module).partition(".")[0]
        return package == self.package or not (package in _LIBRARIES or _is_installed(package))

    def entry(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """A constant, or else the object's place. Of a module, only the `names` will count."""
        if value is None or isinstance(value, str | bytes | int | float | complex | range | slice):
            return repr(value)
        if isinstance(value, tuple):
            return [self.entry(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.entry(each)) for each in sorted(value, key=repr))
        if isinstance(value, CodeType):
            steps = [(name, self.entry(arg)) for name, arg in _operations(value)]
            return [value.co_argcount, steps]
        if (key := (id(value), names if isinstance(value, ModuleType) else ())) not in self.places:
            self.places[key] = len(self.objects)
            self.objects.append((value, names))
        return self.places[key]

    def _content(self, value: Any, names: tuple[str, ...]) -> Any:
        if isinstance(value, list | dict):
            return self.entry(tuple(value.items() if isinstance(value, dict) else value))
        if isinstance(value, ModuleType):
            scope = vars(value) if self.is_own(value.__name__) else {}
            used = [self.entry(scope[each], names) for each in names if each in scope]
            return [value.__name__, used]
        if isinstance(value, type):
            own = self.is_own(value.__module__)
            return [value.__name__, own and [self.entry(value.__bases__), self._attributes(value)]]
        if isinstance(value, FunctionType) and self.is_own(value.__globals__.get("__name__")):
            return self._function(value)
        return self._object(value)

    def _attributes(self, owner: Any) -> list[Any]:
        """Without those that Python adds, such as __doc__ and the methods of a dataclass."""
        found = []
        for name, value in sorted(vars(owner).items()):
            code = value.__code__ if isinstance(value, FunctionType) else None
            written = code and not code.co_qualname.startswith(("__create_fn__", "_recursive"))
            if written or not name.startswith("__"):
                found.append([name, self.entry(value)])
        return found

    def _function(self, function: FunctionType) -> list[Any]:
        """Its code, and what that reads from around it."""
        code, closure = function.__code__, []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                closure.append(cell.cell_contents)
        names, imported = _names(code), []
        for module in _names(code, "IMPORT_NAME"):
            with suppress(Exception):  # as in `_located`
                imported += [importlib.import_module(module)] if self.is_own(module) else []
        used = [function.__globals__.get(each) for each in _names(code, "LOAD_GLOBAL")]
        given = function.__defaults__, function.__kwdefaults__
        return [self.entry(each, names) for each in (code, *given, *closure, *used, *imported)]

    def _object(self, value: Any) -> list[Any]:
        kind = type(value)
        if hasattr(kind, "__array__"):  # an array, a tensor or a table
            with suppress(TypeError):  # NumPy lacks its type, such as bfloat16
                array = np.asarray(value.detach().cpu() if hasattr(kind, "detach") else value)
                content = (
                    repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
                )
                return [array.shape, hashlib.sha256(content).hexdigest()]
        if (self.is_own(kind.__module__) or is_dataclass(kind)) and hasattr(value, "__dict__"):
            return [self.entry(kind), self._attributes(value)]
        # Only those that it lists, since some objects make up any attribute that is asked for.
        parts = [getattr(value, name, None) for name in _NAMING if name in dir(value)]
        if not (_UNSTEADY.search(path_of(kind)) or hasattr(kind, "__array__")):
            with suppress(Exception):  # it has no state that a copy could take, as an open file
                parts.append(value.__reduce_ex__(4))
        return [kind.__name__, self.entry(tuple(parts))]


@functools.cache
def _names(code: CodeType, instruction: str = "") -> tuple[str, ...]:
    """Those in the code and its inner functions, or only those that one instruction takes."""
    names: list[str] = []
    for name, argument in _operations(code):
        if isinstance(argument, CodeType):
            names += _names(argument, instruction)
        elif isinstance(argument, str) and instruction in ("", name):
            names.append(argument)
    return tuple(each for each in dict.fromkeys(names) if not each.startswith("__"))


@functools.cache
def _operations(code: CodeType) -> list[tuple[str, Any]]:
    """The code's instructions and their arguments, without what depends on its line breaks."""
    listed: list[tuple[int, str, Any]] = []
    for each in dis.get_instructions(code):
        # Python merges some neighbours within a line, as in STORE_FAST_LOAD_FAST.
        if len(merged := re.findall(r"[A-Z]+_FAST", each.opname)) > 1:
            listed += zip([each.offset] * 2, merged, each.argval, strict=True)
        elif each.opname not in _PADDING:
            listed.append((each.offset, re.sub("_FORWARD|_BACKWARD", "", each.opname), each.argval))

    def landing(offset: int, hops: int = 9) -> int:
        """The place in the list where a jump ends. Within a line, Python skips further jumps."""
        place = bisect.bisect_left(listed, offset, key=lambda each: each[0])
        _, name, target = listed[place]
        return landing(target, hops - 1) if name == "JUMP" and hops else place

    return [(name, landing(each) if _JUMPS.search(name) else each) for _, name, each in listed]
