"""`tfbptt scale`: where teacher forcing is faster."""

from tfbptt.commands.config import typed
from tfbptt.commands.request import Reply, Request
from tfbptt.core.machine import pick_device
from tfbptt.execution.ranks import check_alone
from tfbptt.execution.terminal import note


def run(request: Request) -> Reply:
    from tfbptt.speed.scale.sizes import Scale  # loads torch, which --help does without

    check_alone()
    plan, folder = typed(Scale, request.keys), request.folder
    device = pick_device(plan.device.name)
    sweeps = plan.sweeps(device)
    from tfbptt.report.scale import scale_summary, write_scale_page
    from tfbptt.speed.scale.findings import SCALE
    from tfbptt.speed.scale.run import run_scale

    note(f"Timing every network at every size, in {plan.rounds} rounds.")
    record = run_scale(plan, sweeps, device, folder)
    files = [("Record", folder / SCALE), ("Report", write_scale_page(folder))]
    return Reply(scale_summary(record), record, files)
