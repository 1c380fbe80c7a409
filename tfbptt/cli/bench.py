"""`tfbptt bench`."""

from collections.abc import Sequence
from pathlib import Path

from tfbptt.cli.app import Command
from tfbptt.cli.display import console, figure, print_table, say
from tfbptt.cli.schema import typed
from tfbptt.core.records import Record
from tfbptt.speed.bench import BENCH, Bench, run_bench

WRONG_RESULT = 1

_TITLES = {
    "tanh": "tanh cell",
    "gru": "GRU",
    "lstm": "LSTM",
    "mingru": "minGRU",
    "closed": "Output recurrence in closed loop",
    "forced": "Output recurrence, teacher-forced",
    "hybrid": "The hybrid's loss in closed loop",
    "threads": "One thread, and two (×2)",
    "step": "A whole training step",
    "truncated": "Full and truncated BPTT",
    "recompute": "Full and recomputed BPTT",
    "length": "One length, and ten times it (×10)",
    "probe": "The probe of work, span and memory",
    "start": "Commands, from start to end",
}


def main(arguments: list[str]) -> int:
    return Command("bench", bench).main(arguments)


def bench(keys: Record, folder: Path) -> int:
    screen = console(stderr=True)
    record = run_bench(typed(Bench, keys), folder, lambda name: screen.print(f"Timing {name}"))
    machine = record["hardware"]
    say(f"Least times in ms, forward and backward, in float32 on {machine['device_name']}.")
    for name, rows in record["tables"].items():
        if rows:
            say(f"\n{_TITLES[name]}")
            _print_times(rows)
    say("\nTargets")
    columns = ("what", "against", "target", "measured", "verdict")
    print_table(columns, ([each[key] for key in columns] for each in record["targets"]), 5)
    say(f"Record: {folder / BENCH}")
    wrong = any(row["wrong"] for rows in record["tables"].values() for row in rows)
    return WRONG_RESULT if wrong else 0


def _print_times(rows: Sequence[Record]) -> None:
    """A contender a line and a shape a column, then why any time is absent."""
    names = {
        name: None
        for row in rows
        for key in ("times", "not_measured", "wrong")
        for name in row[key]
    }
    shapes = [", ".join(map(str, row["shape"].values())) for row in rows]
    shapes = [
        f"{row.get('case', '')} {shape}".strip() for row, shape in zip(rows, shapes, strict=True)
    ]
    lines = []
    for name in names:
        label = f"{name} (auto)" if name == rows[0].get("engine") else name
        lines.append([label, *(figure(row["times"].get(name, {}).get("ms")) for row in rows)])
    print_table(["steps, batch, width", *shapes], lines)
    notes = {}
    for shape, row in zip(shapes, rows, strict=True):
        for name, why in row["not_measured"].items():
            notes[name] = f"{name} is not measured: {why}"
        for name, error in row["wrong"].items():
            notes[name + shape] = (
                f"{name} is WRONG at {shape}, by {figure(error)}, and is not timed."
            )
    for note in notes.values():
        say(note)
