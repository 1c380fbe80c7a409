"""`tfbptt inspect`: how a table is read."""

import json
from dataclasses import dataclass, field
from typing import Any

from tfbptt.commands.config import source_from, typed
from tfbptt.commands.display import show
from tfbptt.commands.request import Reply, Request
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record
from tfbptt.core.text import printable
from tfbptt.data.inspection import inspect_table
from tfbptt.data.table import Table
from tfbptt.data.tables.grid import counted, listing
from tfbptt.report.summary import Summary, TextTable

_ERRORS_SHOWN = 5


@dataclass
class _InspectKeys:
    data: dict[str, Any] = field(default_factory=dict)
    json: bool = False


def run(request: Request) -> Reply:
    as_json = typed(_InspectKeys, {**request.keys, "data": {}}).json
    table = source_from(request.keys["data"])
    if not isinstance(table, Table):
        raise UserError("inspect reads only tables. Leave data= out, and give data.path=FILE.")
    report = inspect_table(table)
    said: Summary = [json.dumps(report, indent=2, allow_nan=False)] if as_json else summary(report)
    if report["errors"]:
        show(said)
        raise UserError("\n".join(report["errors"][:_ERRORS_SHOWN]))
    return Reply(said, report)


def summary(report: Record) -> Summary:
    columns, time = report["columns"], report["time"]
    series = f" in {report['series']:,} series" if report["series"] > 1 else ""
    size = f"{counted(report['rows'], 'row')}{series}, {counted(len(columns), 'column')}"
    lines: Summary = [f"{report['file']}: {size}"]
    found = [f"{key}={value}" for key, value in report["dialect"].items() if value is not None]
    if found:
        lines.append(printable(f"read with  {', '.join(found)}", keep=""))
    about = [
        listing(report["time_columns"]) or "none, so the rows keep the file's order",
        time and f"from {time['first']} to {time['last']}",
        report["step"] and f"in steps of {report['step']}",
    ]
    lines.append(f"time       {', '.join(filter(None, about))}\n")
    rows = [
        [
            printable(name, keep=""),
            f"text ({column['categories']:,} values)" if "categories" in column else column["kind"],
            f"{column['missing']:,}",
            *(
                "-" if column.get(key) is None else f"{column[key]:.7g}"
                for key in ("mean", "min", "max")
            ),
        ]
        for name, column in columns.items()
    ]
    lines.append(TextTable(["column", "kind", "missing", "mean", "min", "max"], rows, 2))
    remarks = [f"{kind}: {text}" for kind in ("note", "warning") for text in report[f"{kind}s"]]
    return [*lines, "", *remarks] if remarks else lines
