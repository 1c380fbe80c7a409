"""`tfbptt scale`."""

from pathlib import Path

from tfbptt.cli.app import Command
from tfbptt.cli.display import note, say, show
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
    from tfbptt.report.scale import scale_summary, write_scale_page
    from tfbptt.speed.scale.findings import SCALE
    from tfbptt.speed.scale.race import run_scale

    note(f"Timing every network at every size, in {plan.rounds} rounds.")
    show(scale_summary(run_scale(plan, sweeps, device, folder)))
    say(f"Record: {folder / SCALE}")
    say(f"Report: {write_scale_page(folder)}")
    return 0
