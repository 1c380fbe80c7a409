"""The arms' step times, taken in turns once all runs have ended."""

from collections.abc import Sequence
from dataclasses import replace

from tfbptt.comparison.arms import Arm
from tfbptt.core.machine import hardware, pick_device
from tfbptt.core.records import digest
from tfbptt.core.schemas import Race
from tfbptt.measure.timing import time_in_turns, using_threads
from tfbptt.training.build import build_module, windows_for
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

_ROUNDS, _TURN_S = 3, 0.004


def race_arms(arms: Sequence[tuple[Arm, Fit]]) -> Race | None:
    """Times the arms again if their runs shared the machine, or began with teacher-forced steps.

    The runs' own times would then mislead. It stores the new ones in each arm. It gives None if
    there is no need, or if this process does not have the hardware that the runs had.
    """
    records = [each for arm, _ in arms for each in arm.records]
    settings, ran_on = arms[0][1].settings, records[0]["hardware"]
    shared = any(each["hardware"].get("shared") or each["time"]["busy"] for each in records)
    uneven = any(fit.settings.forced_first for _, fit in arms)
    if not (shared or uneven) or settings.device.processes > 1 or settings.device.mixed:
        return None
    device = pick_device("auto" if ran_on["device"] == "gpu" else "cpu")
    with using_threads(settings.threads):
        here = hardware(device, settings.device.precision)
    if here["device_name"] != ran_on["device_name"]:
        return None
    from tfbptt.measure.step import training_step  # late, so that no refusal waits for Lightning

    steps = {}

    def entered(fit: Fit, settings: Settings) -> str:
        """Adds the step to those that are timed, and gives its name. Equal steps are timed once."""
        if (name := digest(settings.config())) not in steps:
            data = windows_for(fit.source, settings, fit.dataset)
            module = build_module(settings, data).to(device)
            steps[name] = training_step(module, data.batch(0).to(device), progress=1.0)
        return name

    names = [(entered(fit, _forced(fit.settings)), entered(fit, fit.settings)) for _, fit in arms]
    threads = dict.fromkeys(steps, settings.threads)
    timings = time_in_turns(steps, device, _ROUNDS, threads, turn_s=_TURN_S)
    step_ms: dict[str, float] = {}
    for (arm, fit), pair in zip(arms, names, strict=True):
        (forced, last), share = map(timings.median, pair), fit.settings.forced_first
        arm.raced_ms, arm.raced_last_ms = share * forced + (1 - share) * last, last
        step_ms.setdefault(arm.name, arm.raced_ms)  # rungs come last, and repeat their arm's name
    return {"step_ms": step_ms, "disturbed": timings.disturbed, "hardware": here}


def _forced(settings: Settings) -> Settings:
    """The settings that hold during the `forced_first` steps."""
    if not settings.forced_first:
        return settings
    return replace(settings, forcing={"name": "always"}, forced_first=0.0)
