"""Each command's work and its summary. The command line and api.py, for Python, both call these.

A command is a module here whose `run` takes a `Request` and gives a `Reply`. Its keys are in
conf/NAME.yaml.
"""

from collections.abc import Callable
from importlib import import_module

from tfbptt.commands.request import Reply, Request


def command_named(name: str) -> Callable[[Request], Reply]:
    """Imported only now, so that no command waits for another's libraries."""
    return import_module(f"{__name__}.{name}").run
