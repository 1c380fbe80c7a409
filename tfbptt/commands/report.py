"""`tfbptt report`: tables and figures from the runs under some folders."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from tfbptt.commands.request import Reply, Request
from tfbptt.core.errors import UserError
from tfbptt.core.records import digest

if TYPE_CHECKING:
    from tfbptt.commands.results import Result

_LONGEST_NAME = 40


def run(request: Request) -> Reply:
    """The key `folders` has the path of each folder, under the name that was typed."""
    keys = dict(request.keys)
    folders, name, labels = keys.pop("folders"), keys.pop("name", None), keys.pop("labels", None)
    if keys:
        raise UserError(
            f"{next(iter(keys))} is no key: report takes folders, name, labels and hydra.run.dir."
        )
    if name is not None and not re.fullmatch(r"[A-Za-z0-9-]+", str(name)):
        raise UserError(f"name={name} cannot stand in a LaTeX label. Use letters, digits and -.")
    if not folders:
        raise UserError("No folder is given. Write `tfbptt report DIR...`.")
    labels = _checked(labels)
    from tfbptt.report.sweep import report_runs  # loads matplotlib, which --help does without

    name = _name(list(folders)) if name is None else str(name)
    return Reply(report_runs(folders.values(), request.folder, name, labels))


def write_report(
    *folders: str | Path,
    folder: str | Path | None = None,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> "Result":
    """`tfbptt report FOLDER...`, into `folder`. The result has no record, and shows the summary."""
    from tfbptt.commands.results import Result  # loads pandas, which --help does without

    out = Path(folder or f"runs/report/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}").expanduser()
    keys = {"folders": {str(each): each for each in folders}, "name": name, "labels": labels}
    return Result({}, out.absolute(), run(Request(keys, out)).summary)


def _checked(labels: object) -> dict[str, str]:
    """Hydra reads `8` and `true` as a number and a truth value, and here they are text."""
    labels = {} if labels is None else labels
    if not isinstance(labels, Mapping) or not all(
        isinstance(each, str | int | float) and str(each).strip() for each in labels.values()
    ):
        raise UserError(
            f"labels={labels} must map values to names. Write, for instance, "
            "'labels={always: Teacher forcing, never: BPTT}'."
        )
    return {
        str(key).lower() if isinstance(key, bool) else str(key): str(each)
        for key, each in labels.items()
    }


def _name(folders: list[str]) -> str:
    """Names the report after the folders as they were typed: runs/length gives `length`."""
    paths = sorted(os.path.normpath(each).removeprefix(f"runs{os.sep}") for each in folders)
    name = "-".join(re.findall("[a-z0-9]+", " ".join(paths).lower()))
    whole = 0 < len(name) <= _LONGEST_NAME and "".join(paths).isascii()
    return name if whole else f"{name[-_LONGEST_NAME:]}-{digest(paths)[:6]}".lstrip("-")
