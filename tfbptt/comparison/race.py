"""The arms' step times, taken in turns on a machine that the fits have left."""

from collections.abc import Mapping, Sequence

from tfbptt.core.machine import hardware, pick_device
from tfbptt.core.schemas import Race, RunRecord
from tfbptt.measure.timing import time_in_turns, using_threads
from tfbptt.training.build import build_module, windows_for
from tfbptt.training.fit import Fit

_ROUNDS = 5


def race_arms(fits: Mapping[str, Fit], records: Sequence[RunRecord]) -> Race | None:
    """For fits whose own times mislead: they shared the machine, or changed their kind of step.

    None for other fits, and for those that this process cannot repeat on like hardware.
    """
    settings, ran_on = next(iter(fits.values())).settings, records[0]["hardware"]
    shared = any(each["hardware"].get("shared") or each["time"]["busy"] for each in records)
    uneven = any(each.settings.forced_first for each in fits.values())
    if not (shared or uneven) or settings.device.processes > 1 or settings.device.mixed:
        return None
    device = pick_device("auto" if ran_on["device"] == "gpu" else "cpu")
    with using_threads(settings.threads):
        here = hardware(device, settings.device.precision)
    if here["device_name"] != ran_on["device_name"]:
        return None
    from tfbptt.measure.step import training_step  # loads Lightning, which a refusal does without

    steps, phases = {}, {name: _phases(fit.settings.forced_first) for name, fit in fits.items()}
    for name, fit in fits.items():
        data = windows_for(fit.source, fit.settings, fit.dataset)
        for progress in phases[name]:
            module = build_module(fit.settings, data).to(device)
            steps[name, progress] = training_step(module, data.batch(0).to(device), progress)
    timings = time_in_turns(steps, device, _ROUNDS, dict.fromkeys(steps, settings.threads))
    step_ms = {
        name: sum(share * timings.median((name, progress)) for progress, share in shares.items())
        for name, shares in phases.items()
    }
    return {"step_ms": step_ms, "disturbed": timings.disturbed, "hardware": here}


def _phases(forced_first: float) -> dict[float, float]:
    """The progress in the middle of each phase of a training, with the phase's share of the steps.

    The first phase is teacher-forced, and the second follows the arm's forcing rule.
    """
    shares = {forced_first / 2: forced_first, (1 + forced_first) / 2: 1 - forced_first}
    return {progress: share for progress, share in shares.items() if share}
