"""What every command takes and gives, and how it tells the user to resume stopped work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tfbptt.core.errors import UserError
from tfbptt.core.records import Record
from tfbptt.execution.launchers import Launcher, Unfinished
from tfbptt.execution.signals import Interrupted
from tfbptt.report.summary import Summary

# Exit codes.
FAILED = 1
DIVERGED = 3


class Request(NamedTuple):
    keys: Record  # the resolved config. From Python, `data` is a source and not its keys
    folder: Path
    launcher: Launcher | None = None  # if the user has chosen one
    overrides: Sequence[str] = ()  # those that gave the keys, as a command line has them
    config_dirs: Sequence[str] = ()  # the folders of the user's own configs


class Reply(NamedTuple):
    summary: Summary
    record: Mapping[str, Any] = {}
    files: Sequence[tuple[str, Path]] = ()  # with their labels, for the terminal's last lines
    exit_code: int = 0


@contextmanager
def resumable(how: str) -> Iterator[None]:
    """If the work stops early, the error says `how` to resume, as in "repeat the command"."""
    try:
        yield
    except Unfinished as error:
        raise UserError(f"{error}\nTo run only what is missing, {how}") from None
    except KeyboardInterrupt as stop:
        known = stop if isinstance(stop, Interrupted) else Interrupted(2)
        advice = f"{known.advice} To resume, {how}".lstrip()
        raise Interrupted(known.signal_number, advice=advice) from None
