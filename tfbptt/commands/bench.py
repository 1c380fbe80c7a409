"""`tfbptt bench`: the engines, timed beside their peers."""

from collections.abc import Sequence

from tfbptt.commands.config import typed
from tfbptt.commands.request import FAILED, Reply, Request
from tfbptt.core.records import Record
from tfbptt.execution.terminal import note
from tfbptt.report.numbers import four_digits
from tfbptt.report.summary import Summary, TextTable
from tfbptt.speed.bench import BENCH, run_bench
from tfbptt.speed.bench.tables import TABLES, Bench


def run(request: Request) -> Reply:
    """Exits with 1 if a contender gave a wrong result."""
    bench = typed(Bench, request.keys)
    record = run_bench(bench, request.folder, lambda name: note(f"Timing {name}"))
    machine = record["hardware"]["device_name"]
    summary: Summary = [f"Median times in ms, forward and backward, in float32 on {machine}."]
    for name, rows in record["tables"].items():
        if rows:
            summary += [f"\n{TABLES[name][0]}", *_times(rows)]
    columns = ("what", "against", "target", "measured", "verdict")
    targets = [[each[key] for key in columns] for each in record["targets"]]
    summary += ["\nTargets", TextTable(columns, targets, text_columns=5)]
    wrong = any(row["wrong"] for rows in record["tables"].values() for row in rows)
    return Reply(summary, record, [("Record", request.folder / BENCH)], FAILED if wrong else 0)


def _times(rows: Sequence[Record]) -> Summary:
    """A table with a line for each contender and a column for each shape, and notes on its gaps."""
    names = [name for row in rows for name in (*row["times"], *row["not_measured"], *row["wrong"])]
    shapes = [
        f"{row.get('case', '')} {', '.join(map(str, row['shape'].values()))}".strip()
        for row in rows
    ]
    lines = []
    for name in dict.fromkeys(names):
        label = f"{name} (auto)" if name == rows[0].get("engine") else name
        lines.append([label, *(four_digits(row["times"].get(name, {}).get("ms")) for row in rows)])
    notes = {}
    for shape, row in zip(shapes, rows, strict=True):
        if row["disturbed"]:
            notes["disturbed"] = f"Do not trust these times: {row['disturbed']}."
        for name, why in row["not_measured"].items():
            notes[name] = f"{name} is not measured: {why}"
        for name, error in row["wrong"].items():
            notes[name + shape] = (
                f"{name} is WRONG at {shape}, by {four_digits(error)}, and is not timed."
            )
    return [TextTable(["steps, batch, width", *shapes], lines), *notes.values()]
