"""`tfbptt train`."""

from pathlib import Path

from tfbptt.cli.app import run_command
from tfbptt.cli.display import figure, run_with_progress, say
from tfbptt.cli.schema import settings_from, source_from
from tfbptt.records import RESULT, Record
from tfbptt.trials import Fit

DIVERGED = 3


def main(arguments: list[str]) -> int:
    return run_command("train", train, arguments)


def train(keys: Record, folder: Path) -> int:
    source = source_from(keys.pop("data"))
    settings = settings_from(keys)
    [record] = run_with_progress(settings.model["name"], [Fit(folder, source, settings)])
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
