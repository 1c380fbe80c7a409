"""`tfbptt report`."""

import os
import re
from pathlib import Path

from tfbptt.cli.app import Command
from tfbptt.cli.arguments import from_first_folder
from tfbptt.cli.display import show
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record, digest

_LONGEST_NAME = 40


def main(arguments: list[str]) -> int:
    # A word after a flag is the flag's value, unless it is a folder.
    folders = [
        each
        for before, each in zip(["", *arguments], arguments, strict=False)
        if os.path.isdir(each) or not (before.startswith("--") or each[:1] == "-" or "=" in each)
    ]

    def task(keys: Record, folder: Path) -> int:
        name = keys.pop("name", None)
        if keys:
            raise UserError(
                f"{next(iter(keys))} is no key: report takes folders, name and hydra.run.dir."
            )
        if name is not None and not re.fullmatch(r"[A-Za-z0-9-]+", str(name)):
            raise UserError(f"name={name} is no fit for a LaTeX label. Use letters, digits and -.")
        if not folders:
            raise UserError("No folder is given. Write `tfbptt report DIR...`.")
        paths = [from_first_folder({"run": each})["run"] for each in folders]
        return report(paths, folder, _name(folders) if name is None else str(name))

    return Command("report", task).main([each for each in arguments if each not in folders])


def _name(folders: list[str]) -> str:
    """After the folders as they were typed: runs/length gives `length`."""
    paths = sorted(os.path.normpath(each).removeprefix(f"runs{os.sep}") for each in folders)
    name = "-".join(re.findall("[a-z0-9]+", " ".join(paths).lower()))
    whole = 0 < len(name) <= _LONGEST_NAME and "".join(paths).isascii()
    return name if whole else f"{name[-_LONGEST_NAME:]}-{digest(paths)[:6]}".lstrip("-")


def report(folders: list[str], out: Path, name: str) -> int:
    from tfbptt.report.sweep import report_runs  # loads pandas and matplotlib, unlike --help

    show(report_runs(folders, out, name))
    return 0
