"""The report's table in long form: one row for each group and measure."""

import warnings
from pathlib import Path

import pandas as pd

from tfbptt.report.runs.collect import STATUSES, collect
from tfbptt.report.runs.groups import Section, sections
from tfbptt.report.runs.measures import MEASURES, SCORES

_WHAT = ("measure", "metric", "unit", "hardware", "timed_engine")
_POINT = ("mean", "low", "high")


def results(*folders: str | Path) -> pd.DataFrame:
    """The table of `tfbptt report FOLDER...`, as in its report.csv.

    A row holds a measure's `mean` over `n` finished seeds, with the 95% interval `low` to `high`.
    A timing has one row for each `hardware` and engine (`timed_engine`), and a busy machine is a
    hardware of its own. A damaged record is skipped with a warning.
    """
    found = collect(folders or ["runs"])
    for message in found.damaged:
        warnings.warn(message, stacklevel=2)
    return tidy(sections(found.runs))


def tidy(parts: list[Section]) -> pd.DataFrame:
    factors = list(dict.fromkeys(key for section in parts for key in section.factors))
    rows = []
    for section in parts:
        for group in section.groups:
            checksum = group.runs[0].record["data"]["checksum"]
            head = [section.title, checksum, *map(group.level, factors)]
            statuses = [group.statuses[each] for each in STATUSES] + [group.overflowed]
            pools = [((None, None), group.estimates), *group.timings.items()]
            for (hardware, engine), estimates in pools:
                for name, (n, point) in estimates.items():
                    measure, scale = MEASURES[name], (section.metric, section.unit)
                    metric, unit = scale if measure in SCORES else (None, measure.unit)
                    what = [name, metric, unit or None, hardware, engine or None]
                    rows.append([*head, *what, n, *point.values(), *statuses])
    columns = ["data", "checksum", *factors, *_WHAT, "n", *_POINT, *STATUSES, "overflowed"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(_POINT, float))
