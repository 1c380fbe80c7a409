"""`tfbptt export`: one step of a trained model, as ONNX."""

from dataclasses import dataclass
from pathlib import Path

from tfbptt.commands.config import typed
from tfbptt.commands.predict import ModelKeys
from tfbptt.commands.request import Reply, Request
from tfbptt.report.summary import Summary


@dataclass
class _ExportKeys(ModelKeys):
    series: str | None = None


def run(request: Request) -> Reply:
    keys = typed(_ExportKeys, request.keys)
    out = Path(keys.out).expanduser() if keys.out else request.folder / "model.onnx"
    with keys.loaded() as model:
        from tfbptt.predictor.export import write_onnx

        write_onnx(model, out, keys.series)
    settling = f"; warm up with {model.warmup:,} observed steps" if model.warmup else ""
    targets = ", ".join(model.targets)
    summary: Summary = [
        *(f"note: {note}" for note in model.notes),
        f"One step of {model.name}: {out}",
        *([f"  inputs    {', '.join(model.features)}"] if model.features else []),
        f"  observed  {targets} as measured, or NaN to use the model's own prediction",
        f"  state     zeros at first, and then the last next_state{settling}",
    ]
    return Reply(summary)
