"""Signs that the rows of a table without a time column are not one series, oldest first."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.checks import Column, Issue
from tfbptt.data.splitting import Cuts
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.grid import cited, folded, listing
from tfbptt.data.tables.times import named_like_time

_LOOKED_AT = 30  # columns
_JUMP = 3  # a target jumps if it changes by this many times its mean change
_YEARS = "year|jahr|yr|yy|^(fy|an|ann[eé]e|a[nñ]n?o)$"  # in a column's name
_SERIES = "run|batch|exp|trial|test|series|episode|unit|id$"  # in a column's name
# A calendar's counter, such as a weekday, starts anew within 53 rows, or after a long cycle.
_WEEKS, _LONG_CYCLES = 53, (96, 144, 168, 288, 365, 366, 1440)
_AS_IT_IS = "If the rows are one series in the right order, set data.time=none."


def order_issues(
    columns: Columns, inputs: Sequence[str], targets: Sequence[Column], cuts: Cuts
) -> list[Issue]:
    """Looks for those signs in the columns that are not in use, and never in a test row."""
    if columns.options.timeless:
        return []
    track, used = targets[0].tracks[0], {*inputs, *columns.group_keys(), *(t.name for t in targets)}
    rows = track.rows[: cuts[0][1]]
    free = [name for name in columns.cells.names[:_LOOKED_AT] if name not in used]
    if len(rows) < 20:
        return []
    numbers = {}
    for name in free:
        if columns.kind(name) == "number":
            with suppress(UserError):  # an unused column must not cause an error
                numbers[name] = columns.numbers(name)[rows]
    ys = np.column_stack([each.series[0][: len(rows)] for each in targets])
    # A DataFrame's index may count up while its columns count down, so it is checked apart.
    index = {name: values for name, values in numbers.items() if name in columns.cells.unnamed}
    others = {name: values for name, values in numbers.items() if name not in index}
    backwards = [*_newest_first(others), *_newest_first(index)]
    return [*backwards, *_stacked(columns, free, index | others, rows, ys)]


def _newest_first(numbers: dict[str, np.ndarray]) -> Iterator[Issue]:
    """Finds first columns that count down together, as a year and a day of the year would."""
    names, steps = [], np.zeros(1)
    for name, values in list(numbers.items())[:6]:
        names.append(name)
        steps = np.where(steps == 0, np.diff(values), steps)  # the first column that changes
        if (steps < 0).all():
            years = numbers[names[0]]
            # One column may be a countdown, unless its name or its fractions are those of years.
            fractions = np.isclose(-1 / steps.mean(), (4, 12, 52, 365), rtol=0.02).any()
            dated = len(names) > 1 or fractions or re.search(_YEARS, folded(name))
            yield Issue(
                f"The rows seem to run from newest to oldest, by {listing(names)}, which is not "
                "read as the time. Name the time with data.time, or sort the rows oldest first. "
                + _AS_IT_IS,
                stops=bool(dated and 1800 < years.min() <= years.max() < 2200),
            )
        if steps.all() or (values % 1).any():
            return


def _stacked(
    columns: Columns,
    free: list[str],
    numbers: dict[str, np.ndarray],
    rows: np.ndarray,
    ys: np.ndarray,
) -> Iterator[Issue]:
    """Finds stacked series, by a counter that starts anew or by labels in blocks.

    Training stops if the targets `ys` [T, O] jump where the counter starts anew. It goes on if the
    counter may be a calendar's, since sales also jump on a Monday.
    """
    changes = np.nan_to_num(np.abs(np.diff(ys, axis=0)))

    def jumps(ends: np.ndarray) -> bool:
        return bool((np.median(changes[ends], 0) > _JUMP * changes[~ends].mean(0)).any())

    blocks = {}  # for each column whose every label stands in one block, where the blocks end
    for name in free:
        labels = columns.cells[name].take(rows).combine_chunks()
        codes = np.array(labels.dictionary_encode().indices)
        ends = np.diff(codes) != 0
        if 0 < ends.sum() == codes.max() < len(rows) / 4 and not named_like_time(name):
            blocks[name] = ends

    def advice(name: str) -> str:
        return f"{columns.group_advice(name)} {_AS_IT_IS}"

    for counter, values in numbers.items():
        steps = np.diff(values)
        ends = steps < 0
        if not 0 < ends.sum() < len(rows) / 4 or not steps.all():
            continue
        joined = counter in columns.cells.unnamed  # as pd.concat leaves an index
        if joined or np.allclose(steps[~ends], np.median(steps), rtol=0.1):
            longest = np.diff(np.flatnonzero(np.r_[True, ends, True])).max()
            calendar = not joined and (longest <= _WEEKS or longest in _LONG_CYCLES)
            found = f"{cited(counter)} starts anew on {columns.cells.line(rows[ends.argmax() + 1])}"
            for name in (name for name, own in blocks.items() if (own == ends).all()):
                stops = jumps(ends) and bool(not calendar or re.search(_SERIES, folded(name)))
                yield Issue(f"{found}, where {cited(name)} changes. {advice(name)}", stops=stops)
                return
            if jumps(ends):
                yield Issue(
                    f"{found}, and the target jumps there. If the rows are several series, add a "
                    f"column that names them, and give it as data.group. {_AS_IT_IS}",
                    stops=joined,
                )
                return
    for name in [n for n, ends in blocks.items() if columns.kind(n) == "text" or jumps(ends)][:1]:
        yield Issue(f"The rows stand in blocks, one for each {cited(name)}. {advice(name)}")
