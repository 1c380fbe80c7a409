"""`tfbptt export`."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from tfbptt.cli.app import Command
from tfbptt.cli.display import say
from tfbptt.cli.schema import typed
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record


@dataclass
class _ExportKeys:
    run: str | None = None
    arm: str | None = None
    series: str | None = None
    out: str | None = None


def main(arguments: list[str]) -> int:
    return Command("export", export).main(arguments)


def export(config: Record, folder: Path) -> int:
    keys = typed(_ExportKeys, config)
    if keys.run is None:
        raise UserError("No model is given. Name the folder of a run or comparison with run=DIR.")
    out = Path(keys.out).expanduser() if keys.out else folder / "model.onnx"
    from tfbptt.predictor import PredictionWarning, load
    from tfbptt.predictor.export import write_onnx  # loads torch, which --help does without

    with warnings.catch_warnings(action="ignore", category=PredictionWarning):  # they are notes
        model = load(keys.run, keys.arm)
    write_onnx(model, out, keys.series)
    for note in model.notes:
        say(f"note: {note}")
    say(f"One step of {model.name}: {out}")
    if model.features:
        say(f"  inputs    {', '.join(model.features)}")
    say(f"  observed  {', '.join(model.targets)} as measured, or NaN to go on from the model's own")
    settling = f"; {model.warmup:,} observed steps settle it" if model.warmup else ""
    say(f"  state     zeros, and then each next_state{settling}")
    return 0
