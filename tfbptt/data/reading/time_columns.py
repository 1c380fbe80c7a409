"""Finds the column, or columns, that hold the time."""

import re

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.reading.columns import Columns
from tfbptt.data.reading.names import folded, override, resolve, shown
from tfbptt.data.reading.options import listed
from tfbptt.data.reading.times import CALENDAR, Times, times_in

_UNIT = r"(m?s|sec|min|h|utc)?([\[(/].*)?"
_TIME_WORDS = "ts|ds|time|zeit|temps|tiempo|date|datum|fecha|datetime|timestamp|unixtime|epoch"
_PLAIN_TIME = re.compile(rf"(t|{_TIME_WORDS}){_UNIT}")
_TIME_NAME = re.compile(
    rf"({_TIME_WORDS}|elapsed|year|jahr|month|week|day|hour|step|sample|seconds){_UNIT}"
)


def time_names(columns: Columns) -> list[str]:
    """The columns that `data.time` names, as the file spells them."""
    cells, options = columns.cells, columns.options
    given = [] if options.timeless else listed(options.time)
    return [resolve(name, cells.names, "data.time", cells.origin) for name in given]


def read_times(columns: Columns, used: set[str], usual_order: str | None = None) -> Times | None:
    """The time that `data.time` names, or else the likeliest among the columns not `used`."""
    options = columns.options
    if options.timeless:
        return None
    if names := time_names(columns):
        return times_in(columns, names, usual_order)
    errors: dict[str, UserError] = {}
    unordered = []
    for names, sure in _candidates(columns, used):
        try:
            times = times_in(columns, names, usual_order)
        except UserError as error:
            if sure:
                errors.setdefault(names[0], error)
            continue
        steps = _steps(columns, times)
        # An hour of the day also rises in most steps, but it is no time to sort by.
        plain = sure or bool(_PLAIN_TIME.fullmatch(folded(names[0])))
        one_way = max((steps > 0).sum(), (steps < 0).sum())
        if errors and (names[0] in errors or not sure):
            continue
        if one_way >= (0.9 if plain else 1) * len(steps):
            return times
        if steps.any() and not errors and (sure or (plain and _on_a_grid(times))):
            unordered.append(times)
    if errors and not unordered:
        raise next(iter(errors.values()))
    if not unordered:
        columns.cells.notes += _not_a_time(columns, used)[:1]
    return next(iter(unordered), None)


def named_like_time(name: str) -> bool:
    if re.fullmatch(r"t( ?[\[(].*)?", name):  # a capital T is a temperature
        return True
    return bool(_TIME_NAME.fullmatch(folded(name)))


def _steps(columns: Columns, times: Times) -> np.ndarray:
    """From each row's time to that of the next row of its series."""
    numbers, group = times.as_numbers(), columns.group()
    if group is None:
        return np.diff(numbers)
    codes = columns.labels(group, only_empty_is_missing=True)[1]
    order = np.argsort(codes, kind="stable")
    return np.diff(numbers[order])[np.diff(codes[order]) == 0]


def _on_a_grid(times: Times) -> bool:
    """Whether shuffled or stacked rows hold evenly spaced times, each about equally often."""
    moments, counts = np.unique(times.as_numbers(), return_counts=True)
    steps = np.diff(moments)
    even = np.isclose(steps, np.median(steps), rtol=0.01).mean() >= 0.9
    return bool(even and len(moments) > 3 and (counts == np.median(counts)).mean() >= 0.9)


def _not_a_time(columns: Columns, used: set[str]) -> list[str]:
    return [
        f"{shown(name)} is not read as the time, so the rows keep the file's order. If it is the "
        f"time, set {override('data.time', name)}."
        for name in columns.cells.names
        if named_like_time(name) and name not in used and name not in columns.blind
    ]


def _candidates(columns: Columns, used: set[str]) -> list[tuple[list[str], bool]]:
    """Each with whether it is surely a time. A mere number must also run steadily to count."""

    def free(kind: str) -> list[str]:
        names = [name for name in columns.of_kind(kind) if name not in used]
        if kind in ("date", "clock"):
            names = [name for name in names if columns.absent(name).mean() < 0.5]
        return sorted(names, key=lambda name: not named_like_time(name))

    def called(pattern: str, names: list[str]) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, folded(name))][:1]

    clocks, numbers = free("clock"), free("number")
    found: list[tuple[list[str], bool]] = []
    for name in free("date"):
        if not any(":" in cell for cell in columns.sample(name)):
            found += [
                ([name, clock], named_like_time(clock) or len(clocks) == 1) for clock in clocks
            ]
            found += [([name, hour], False) for hour in called(f"{CALENDAR[3]}|time", numbers)]
        found.append(([name], True))
    if "%" in (columns.options.date_format or ""):
        found += [([name], True) for name in free("text") + numbers if named_like_time(name)]
    parts: list[str] = []
    for pattern in CALENDAR:
        if not (part := called(pattern, numbers + free("text"))):
            break
        parts += part
    found += [(parts, False)] * (len(parts) > 1)
    timely = [name for name in numbers if named_like_time(name)]
    found += [([name, clock], False) for name in timely for clock in clocks]
    return found + [([name], False) for name in timely + clocks]
