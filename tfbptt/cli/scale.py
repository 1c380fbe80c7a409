"""`tfbptt scale`."""

from pathlib import Path

from tfbptt.cli.app import Command
from tfbptt.cli.display import Prose, Summary, TextTable, note, say, show
from tfbptt.cli.schema import typed
from tfbptt.core.machine import pick_device
from tfbptt.core.records import Record
from tfbptt.execution.ranks import check_alone


def main(arguments: list[str]) -> int:
    return Command("scale", scale).main(arguments)


def scale(keys: Record, folder: Path) -> int:
    from tfbptt.speed.scale.plan import Scale  # loads torch, which --help does without

    check_alone()
    plan = typed(Scale, keys)
    device = pick_device(plan.device.name)
    sweeps = plan.sweeps(device)
    from tfbptt.speed.scale.findings import SCALE
    from tfbptt.speed.scale.page import write_scale_page
    from tfbptt.speed.scale.race import run_scale

    note(f"Timing every network at every size, in {plan.rounds} rounds.")
    show(_summary(run_scale(plan, sweeps, device, folder)))
    say(f"Record: {folder / SCALE}")
    say(f"Report: {write_scale_page(folder)}")
    return 0


def _summary(record: Record) -> Summary:
    from tfbptt.speed.scale.page import COLUMNS, heading, middle_rows, middle_text

    parts: Summary = [
        f"\nOne training step on {record['hardware']['device_name']}, at {middle_text(record)}\n",
        TextTable([each.lower() for each in COLUMNS], middle_rows(record), text_columns=2),
    ]
    for sweep in record["sweeps"]:
        parts += [f"\n{heading(record, sweep)}", *(Prose(f["text"]) for f in sweep["findings"])]
    notes = (Prose(f"note: {each}") for each in record["notes"])
    return [*parts, "\nOver all sizes", *map(Prose, record["summary"]), *notes, ""]
