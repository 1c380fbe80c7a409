"""The arms' step times, taken in turns on a machine that the fits have left."""

from collections.abc import Callable, Mapping, Sequence

import torch

from tfbptt.core.machine import hardware, pick_device
from tfbptt.core.schemas import Race, RunRecord
from tfbptt.measure.timing import time_in_turns
from tfbptt.training.build import build_module, windows_for
from tfbptt.training.fit import Fit

_ROUNDS = 5
# Moments of a training, since a step may be forced early on and in closed loop later.
_MOMENTS = (0.25, 0.75)


def race_arms(fits: Mapping[str, Fit], records: Sequence[RunRecord]) -> Race | None:
    """For fits whose own times mislead: they shared the machine, or changed their kind of step.

    None for other fits, and for those that this process cannot repeat on like hardware.
    """
    settings, ran_on = next(iter(fits.values())).settings, records[0]["hardware"]
    shared = any(each["hardware"].get("shared") or each["time"].get("busy") for each in records)
    uneven = any(each.settings.forced_first for each in fits.values())
    if not (shared or uneven) or settings.device.processes > 1 or settings.device.mixed:
        return None
    device = pick_device("auto" if ran_on["device"] == "gpu" else "cpu")
    torch.set_num_threads(settings.threads)
    here = hardware(device, settings.device.precision)
    if here["device_name"] != ran_on["device_name"]:
        return None
    calls = {name: _steps(fit, device) for name, fit in fits.items()}
    seconds, disturbed = time_in_turns(calls, device, _ROUNDS, settings.threads)
    step_ms = {name: 1000 * min(each) / len(_MOMENTS) for name, each in seconds.items()}
    return {"step_ms": step_ms, "disturbed": disturbed, "hardware": here}


def _steps(fit: Fit, device: torch.device) -> Callable[[], None]:
    """Forward, backward and update. The weights hardly move, so that none can run away."""
    data = windows_for(fit.source, fit.settings, fit.dataset)
    module = build_module(fit.settings, data).to(device)
    optimizer, batch = module.configure_optimizers(), data.batch(0).to(device)
    optimizer.param_groups[0]["lr"] = 1e-9

    def run() -> None:
        for progress in _MOMENTS:
            module.differentiate(batch, 0, progress)
            module.on_before_optimizer_step(optimizer)
            optimizer.step()

    return run
