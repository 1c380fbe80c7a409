"""`tfbptt report`: tables and figures from the runs under some folders."""

import os
import re

from tfbptt.commands.request import Reply, Request
from tfbptt.core.errors import UserError
from tfbptt.core.records import digest

_LONGEST_NAME = 40


def run(request: Request) -> Reply:
    """The key `folders` has the path of each folder, under the name that was typed."""
    keys = dict(request.keys)
    folders, name = keys.pop("folders"), keys.pop("name", None)
    if keys:
        raise UserError(
            f"{next(iter(keys))} is no key: report takes folders, name and hydra.run.dir."
        )
    if name is not None and not re.fullmatch(r"[A-Za-z0-9-]+", str(name)):
        raise UserError(f"name={name} is no fit for a LaTeX label. Use letters, digits and -.")
    if not folders:
        raise UserError("No folder is given. Write `tfbptt report DIR...`.")
    from tfbptt.report.sweep import report_runs  # loads matplotlib, which --help does without

    name = _name(list(folders)) if name is None else str(name)
    return Reply(report_runs(folders.values(), request.folder, name))


def _name(folders: list[str]) -> str:
    """After the folders as they were typed: runs/length gives `length`."""
    paths = sorted(os.path.normpath(each).removeprefix(f"runs{os.sep}") for each in folders)
    name = "-".join(re.findall("[a-z0-9]+", " ".join(paths).lower()))
    whole = 0 < len(name) <= _LONGEST_NAME and "".join(paths).isascii()
    return name if whole else f"{name[-_LONGEST_NAME:]}-{digest(paths)[:6]}".lstrip("-")
