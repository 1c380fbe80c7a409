"""Matches a sweep's points with those of an earlier sweep in the same folder.

A default may have changed since then, in a new release or in the user's own config. The same
overrides then describe other runs. Such a sweep is refused, since it would start a second set of
runs beside the first.
"""

import re
from contextlib import suppress
from pathlib import Path

from omegaconf import OmegaConf

from tfbptt.cli.arguments import as_meant, overrides_in
from tfbptt.cli.jobs import Point, in_standard_form
from tfbptt.commands.compare import differences
from tfbptt.commands.overrides import sets
from tfbptt.core.errors import UserError
from tfbptt.core.migrations import migrated_overrides
from tfbptt.core.records import Record, digest, flatten
from tfbptt.core.stored import OtherRun
from tfbptt.execution.plans import run_name


def overrides_of(folder: Path) -> list[str]:
    """The overrides that a point's folder was last run with. Empty if they are not known."""
    return in_standard_form(migrated_overrides(overrides_in(folder / ".hydra")))


def _by_defaults_alone(error: OtherRun, point: Point) -> bool:
    """Whether the point's overrides set none of the keys that differ."""
    return not any(sets(point.overrides, key) for key in (*error.stored, *error.absent))


def refuse_other_defaults(
    folder: Path, plan: dict[str, Record], asked: list[tuple[Point, Record]]
) -> None:
    """For a sweep of `train`. `asked` has each point with the entry it would get in the `plan`."""
    wanted = {entry["identity"] for _, entry in asked}
    planned = {entry.get("identity") for entry in plan.values()}
    unclaimed = {
        name: entry
        for name, entry in plan.items()
        if entry.get("identity") not in wanted and {"config", "data"} <= entry.keys()
    }
    clashes = []
    for point, new in (each for each in asked if each[1]["identity"] not in planned):
        for name, old in unclaimed.items():
            if old["overrides"] in ([], new["overrides"]):
                same_files = old["data"]["files"] == new["data"]["files"]
                error = OtherRun(folder / name, old["config"], new["config"], same_files)
                if (error.stored or error.absent) and _by_defaults_alone(error, point):
                    clashes.append((point, error))
    if clashes:
        raise _one_refusal(clashes)


def _one_refusal(clashes: list[tuple[Point, OtherRun]]) -> OtherRun:
    """The first point's refusal, with keys that resume all points on the same data set.

    A data set's default is restored as data.suggested.cell=lstm, say. Unlike model.cell=lstm, that
    also works in a sweep where some models have no cell.
    """
    first, refusal = clashes[0]
    stored = {key: first.varied[key] for key in first.varied.keys() & {"data"}}
    for point, error in clashes:
        if point.varied.get("data") == stored.get("data"):
            unresolved = flatten(OmegaConf.to_container(point.job.config))  # type: ignore[arg-type]
            for key, value in error.stored.items():
                suggested = re.search(r"data\.suggested\.\w+", str(unresolved.get(key)))
                stored[suggested[0] if suggested else key] = value
    refusal.stored = stored
    return refusal


def folder_of(command: str, sweep: Path, point: Point) -> Path:
    """For a sweep of any other command: the folder that holds the point, or else a new one."""
    named = sweep / (point.subfolder or run_name(point.swept, digest(point.overrides)))
    if point.subfolder or named.exists():
        return named
    alike = sorted(sweep.glob(f"{named.name.rpartition('_')[0]}_{'?' * 8}"))
    return next((each for each in alike if _holds(command, each, point)), named)


def _holds(command: str, folder: Path, point: Point) -> bool:
    """Whether an earlier sweep made the folder for this point, perhaps with other defaults."""
    earlier = overrides_of(folder)
    if command != "compare":
        return earlier in ([], point.overrides)
    # The command that resumes a folder keeps the overrides that named the folder, and adds more.
    if folder.name.endswith(digest(earlier)[:8]) and not {*earlier} <= {*point.overrides}:
        return False
    with suppress(UserError):
        error = differences(as_meant(point.keys), folder)
        return error is not None and _by_defaults_alone(error, point)
    return False
