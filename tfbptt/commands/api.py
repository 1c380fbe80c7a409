"""The commands as functions, with the same defaults, folders and results."""

import warnings
from typing import Any

import torch

from tfbptt.cells import Recurrent
from tfbptt.commands import command_named
from tfbptt.commands.keywords import Folder, request_for, with_resume_keywords
from tfbptt.commands.request import Reply, Request, resumable
from tfbptt.commands.results import Result, Trained
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError
from tfbptt.core.memory import within_memory
from tfbptt.core.stored import OtherRun


def train(data: Any, *, folder: Folder = None, **keys: Any) -> Trained:
    """`tfbptt train`. `data` is a DataFrame, a file's path, a data set's name or a source."""
    return _trained("train", request_for("train", data, folder, keys))


def compare(data: Any, *, folder: Folder = None, **keys: Any) -> Trained:
    """`tfbptt compare`, on the same kinds of `data`. The result's model is the recommended one."""
    return _trained("compare", request_for("compare", data, folder, keys))


def check_claims(*, folder: Folder = None, **keys: Any) -> Result:
    """`tfbptt claims`."""
    request = request_for("claims", None, folder, keys)
    reply = _run("claims", request)
    return Result(reply.record, request.folder, reply.summary)


def _trained(command: str, request: Request) -> Trained:
    cell = str(request.keys["model"].get("cell"))
    own_cell = locate("model.cell", cell, Recurrent) if "." in cell else None
    reply = _run(command, request)
    if network := request.keys["model"].get("network"):
        network = network | {"_target_": locate("network", network["_target_"], torch.nn.Module)}
    for note in filter(
        None, [*reply.record["notes"], *map(reply.record.get, ("error", "overflow"))]
    ):
        warnings.warn(note, stacklevel=3)
    return Trained(reply.record, request.folder, reply.summary, own_cell, network)


def _run(command: str, request: Request) -> Reply:
    """Runs the command, and then restores the caller's number of torch threads."""
    threads = torch.get_num_threads()
    try:
        with resumable(f"repeat the call with folder={str(request.folder)!r}"), within_memory():
            return command_named(command)(request)
    except OtherRun as error:
        raise UserError(with_resume_keywords(error, request)) from None
    finally:
        torch.set_num_threads(threads)
