"""`tfbptt train`."""

from functools import partial
from pathlib import Path

from tfbptt.cli.app import run_command
from tfbptt.cli.display import figure, run_with_progress, say
from tfbptt.cli.launch import configured_launcher, run_as_configured
from tfbptt.cli.schema import settings_from, source_from
from tfbptt.cli.sweep import DIVERGED, sweep_fits
from tfbptt.core.records import RESULT, Record
from tfbptt.runner.launchers import Launcher
from tfbptt.runner.trials import Fit
from tfbptt.training.places import place_in


def main(arguments: list[str]) -> int:
    return run_command("train", train, arguments, partial(sweep_fits, fit_of))


def fit_of(keys: Record, folder: Path) -> Fit:
    settings = {key: value for key, value in keys.items() if key != "data"}
    return Fit(folder, source_from(keys["data"]), settings_from(settings))


def train(keys: Record, folder: Path) -> int:
    fit = fit_of(keys, folder)
    title = fit.settings.model["name"]
    if type(configured_launcher()) is not Launcher:
        [record] = run_as_configured(title, [fit])
    elif place_in(fit.settings.device).leads:
        [record] = run_with_progress(title, [fit])
    else:  # one of the other processes of a DDP run
        return DIVERGED if fit()["status"] == "diverged" else 0
    say(summary(record))
    say(f"Record: {folder / RESULT}")
    return DIVERGED if record["status"] == "diverged" else 0


def summary(record: Record) -> str:
    accuracy, time, parallelism = record["accuracy"], record["time"], record["parallelism"]
    unit = f" ({accuracy['unit']})" if accuracy["unit"] else ""
    free = f"free {figure(accuracy['free'])}"
    if run := accuracy.get("free_run"):
        free = f"free run's {run['metric'].replace('_', ' ')} {figure(run['value'])}"
    lines = [
        *(f"note: {each}" for each in record["notes"]),
        f"{record['model']} on {record['data']['name']}: {record['status']}. "
        + (record["error"] or ""),
        f"  test score   {accuracy['metric']}{unit}: forced {figure(accuracy['forced'])}, {free}",
        f"  wall time    {time['train_s']:.2f} s for {record['steps']:,} steps, "
        f"{figure(time['step_ms'])} ms each (engine {record['engine']})",
        f"  parallelism  span {parallelism['span']:,}, work {parallelism['work']:,}",
        f"  memory       {record['memory']['saved_bytes']:,} bytes saved for the backward pass; "
        f"{record['parameters']:,} parameters",
    ]
    if valid := accuracy.get("valid_time"):
        lines.append(
            f"  valid for    {valid['steps']} steps, {valid['lyapunov_times']:.1f} Lyapunov times"
        )
    return "\n".join(each.rstrip() for each in lines)
