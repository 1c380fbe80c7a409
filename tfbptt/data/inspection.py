"""Says how a table is read, and what to look out for before training on it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.core.records import FORMAT
from tfbptt.data import checks
from tfbptt.data.checks import Issue
from tfbptt.data.ordering import order_issues
from tfbptt.data.splitting import MIN_ROWS, cuts_with_targets
from tfbptt.data.table import Table
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.grid import cited, counted
from tfbptt.data.tables.options import DECIMAL_NAMES, MAX_CATEGORIES, listed
from tfbptt.data.tables.timeline import Timeline, at_steps, lay_timeline
from tfbptt.data.tables.times import RowTimes, named_like_time, read_times

FEW_ROWS = 300  # below this, the scores of different models can rarely be told apart
_TEST_FILE_UNREAD = (
    "data.test_path was not read, and all parts are cut from data.path here. "
    "To look at the test file, give it as data.path."
)


def inspect_table(table: Table) -> dict[str, Any]:
    """A plain JSON record. `errors` lists the cells that keep a column from being read.

    Once targets are named, only the columns in use can have errors; others get warnings.
    """
    unread, table = table.test_path is not None, table.changed(test_path=None, test_continues=None)
    columns, inputs, targets = table.open(table.path, "data.path", table.targets)
    cells, groups = columns.cells, columns.group_keys()
    own_names = list(cells.names)  # several group keys will add a column
    warnings: list[Issue] = []
    times, timeline = _timeline(table, columns, {*inputs, *targets}, warnings)
    timing = times.names if times else []
    extent = None
    if times and times.dated:
        first, last = times.values.argmin(), times.values.argmax()
        extent = {"first": times.text(first), "last": times.text(last)}
    wide = None if times else checks.advice_if_wide(columns)
    warnings += map(Issue, [wide] if wide else _too_little(len(cells)))

    errors: list[str] = []
    described, found = {}, {}
    cuts = table.cuts(timeline.tracks)
    for name in own_names:
        about, numbers, problem = _describe(columns, name, name in groups)
        coded_dates = extent and timing == [name] and about.get("max", 0) > 9999
        described[name] = {"kind": "date", "missing": 0, "mean": None} if coded_dates else about
        named = name in (*inputs, *targets)
        unused = not named and bool(targets or name in (*timing, *groups))
        # A column that is mostly empty may be an instrument's settings, beside the table.
        unlikely = not named and (named_like_time(name) or about["missing"] > len(cells) / 2)
        if problem and (unused or unlikely):
            warnings.append(Issue(problem))
        elif problem:
            errors.append(problem)
        elif not unused:
            warnings += _column_warnings(name, about, len(cells))
            if numbers is not None and (named or about.get("min") != about.get("max")):
                series = [at_steps(numbers[each.rows], each.places) for each in timeline.tracks]
                column = checks.Column(name, series, timeline.tracks)
                if named:
                    found[name] = column
                elif not wide and name not in cells.unnamed:
                    warnings += [*checks.outliers(column), *checks.across_parts(column, cuts, None)]
    x, y = ([found[name] for name in names if name in found] for names in (inputs, targets))
    if y and not times:
        warnings += order_issues(columns, inputs, y, cuts)
    if y and not table.split_by:
        ys = list(map(np.column_stack, zip(*(each.series for each in y), strict=True)))
        moved: list[str] = []
        cuts = cuts_with_targets(ys, cuts, table.split, moved)
        warnings += map(Issue, moved)
    warnings += checks.for_training(x, y, cuts)
    if unread:
        warnings.append(Issue(_TEST_FILE_UNREAD))
    return {
        "format": FORMAT,
        "file": cells.origin,
        "dialect": {
            **cells.dialect,
            "decimal": DECIMAL_NAMES.get(columns.file_decimal() or ""),
            "date_format": times.order if times else None,
        },
        "rows": len(cells),
        "time": extent,
        "time_columns": timing,
        "step": timeline.step,
        "period": timeline.period,
        "series": len(timeline.tracks),
        "columns": described,
        "notes": list(cells.notes),
        "warnings": [*timeline.warnings, *checks.merged(warnings, refusing=False)],
        "errors": errors,
    }


def _timeline(
    table: Table, columns: Columns, used: set[str], warnings: list[Issue]
) -> tuple[RowTimes | None, Timeline]:
    """What training would refuse in the time column becomes a warning."""
    for name in [] if columns.options.timeless else listed(columns.options.time):
        columns.cells.find(name, "data.time")  # but an absent column is a mistake in the command
    times = None
    try:
        times = read_times(columns, used)
        return times, lay_timeline(columns, times, table.training_rows)
    except UserError as error:
        warnings.append(Issue(str(error), stops=True))
        return times, lay_timeline(columns, None)


def _too_little(rows: int) -> Iterator[str]:
    if rows < MIN_ROWS:
        yield f"Too little data: {counted(rows, 'row')}, and training takes at least {MIN_ROWS}."
    elif rows < FEW_ROWS:
        yield (
            f"Little data: with {rows} rows, scores are uncertain and a network will rarely beat "
            "the linear model."
        )


def _describe(
    columns: Columns, name: str, is_group: bool
) -> tuple[dict[str, Any], np.ndarray | None, str | None]:
    """The column's entry in the record, its numbers, and what keeps them from being read."""
    kind = "text" if is_group else columns.kind(name)
    about: dict[str, Any] = {"kind": kind, "missing": 0, "mean": None}
    if kind == "text":
        about["categories"], about["missing"] = columns.count_labels(name, is_group)
        return about, None, None
    about["missing"] = int(columns.absent(name).sum())
    if kind not in ("number", "boolean"):
        return about, None, None
    try:
        numbers = columns.numbers(name)
    except UserError as error:
        return about, None, str(error)
    known = numbers[~np.isnan(numbers)]
    about["missing"] = len(numbers) - len(known)
    if len(known):
        mean = float((known / len(known)).sum() if abs(known).max() > 1e290 else known.mean())
        about |= {"mean": mean, "min": float(known.min()), "max": float(known.max())}
    return about, numbers, None


def _column_warnings(name: str, about: dict[str, Any], rows: int) -> Iterator[Issue]:
    if about["missing"] == rows:
        alone = f"{cited(name)} is empty: every value is missing."
        yield Issue("These columns are empty: {}.", name, alone=alone)
        return
    if about["missing"] > rows / 2:
        yield Issue("Most rows are missing in {}.", name, f"{about['missing'] / rows:.0%}")
    if about.get("categories") == 1 or about.get("min", 0) == about.get("max", 1):
        yield Issue("These columns are constant: {}.", name, alone=f"{cited(name)} is constant.")
    elif about.get("categories", 0) > MAX_CATEGORIES:
        text = f"An input may have at most {MAX_CATEGORIES} categories, and there are more in {{}}."
        yield Issue(text, name, f"{about['categories']:,}")
