"""The commands as functions, with the same defaults, folders and results.

A keyword is a command's key, with or without its group: `steps=200`, `model="hybrid"`, `width=16`,
`targets=["level"]`. A dict sets several of a group: `forcing={"name": "sparse", "every": 8}`.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from tfbptt.cli import claims as claims_command
from tfbptt.cli import compare as compare_command
from tfbptt.cli import train as train_command
from tfbptt.cli.display import run_with_progress
from tfbptt.cli.schema import settings_from
from tfbptt.commands.config import configured
from tfbptt.commands.results import Result, Trained
from tfbptt.core.errors import UserError
from tfbptt.core.memory import within_memory
from tfbptt.execution.signals import Interrupted
from tfbptt.training.fit import Fit

Folder = str | os.PathLike[str] | None


def train(data: Any, *, folder: Folder = None, **keys: Any) -> Trained:
    """`tfbptt train`. `data` is a DataFrame, a file's path, a data set's name or a source."""
    config = configured("train", data, keys)
    with _working_in("train", folder) as place:
        fit = Fit(place, config.source, settings_from(config.keys, place))
        record: Any = run_with_progress(fit.settings.model["name"], [fit])[0]
    for note in filter(None, [*record["notes"], record["error"]]):
        warnings.warn(note, stacklevel=2)
    return Trained(record, place, train_command.summary(record), config.cell)


def compare(data: Any, *, folder: Folder = None, **keys: Any) -> Trained:
    """`tfbptt compare`, on the same kinds of `data`. The result's model is the recommended one."""
    config = configured("compare", data, keys)
    with _working_in("compare", folder) as place:
        record = compare_command.compare(config.source, config.keys, config.given, place)
    for note in record["notes"]:
        warnings.warn(note, stacklevel=2)
    return Trained(record, place, compare_command.summary(record), config.cell)


def check_claims(*, folder: Folder = None, **keys: Any) -> Result:
    """`tfbptt claims`."""
    config = configured("claims", None, keys)
    with _working_in("claims", folder) as place:
        record = claims_command.check(config.keys, [], config.overrides, place, run_with_progress)
    return Result(record, place, claims_command.summary(record))


@contextmanager
def _working_in(command: str, folder: Folder) -> Iterator[Path]:
    """Messages name `folder=` in place of the commands' key, and torch keeps its threads."""
    if folder is None:
        folder = f"runs/{command}/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    elif not isinstance(folder, str | os.PathLike):
        raise UserError(f"folder takes a path, not a value of type {type(folder).__name__}.")
    place, threads = Path(folder).expanduser().absolute(), torch.get_num_threads()
    try:
        with within_memory():
            yield place
    except UserError as error:
        raise UserError(str(error).replace("hydra.run.dir=", "folder=")) from None
    except Interrupted as stop:
        advice = f"To go on, repeat the call with folder={str(place)!r}"
        raise Interrupted(stop.signal_number, advice=advice) from None
    finally:
        torch.set_num_threads(threads)
