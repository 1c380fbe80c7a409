"""`tfbptt scale`: where teacher forcing is faster."""

from tfbptt.commands.config import typed
from tfbptt.commands.request import Reply, Request
from tfbptt.core.machine import pick_device
from tfbptt.execution.ranks import check_alone
from tfbptt.execution.terminal import note
from tfbptt.report.scale import scale_summary, write_scale_page
from tfbptt.speed.scale.findings import SCALE
from tfbptt.speed.scale.run import run_scale
from tfbptt.speed.scale.sizes import Scale


def run(request: Request) -> Reply:
    check_alone()
    scale, folder = typed(Scale, request.keys), request.folder
    device = pick_device(scale.device.name)
    sweeps = scale.sweeps(device)
    note(f"Timing every network at every size, in {scale.rounds} rounds.")
    record = run_scale(scale, sweeps, device, folder)
    files = [("Record", folder / SCALE), ("Report", write_scale_page(folder))]
    return Reply(scale_summary(record), record, files)
