"""Checkpoints hold tensors and plain values alone, so that loading one executes nothing."""

import io
from pathlib import Path
from typing import Any

import torch

from tfbptt.core.errors import UserError
from tfbptt.core.records import FORMAT, Record, plain, write_atomically
from tfbptt.data.module import SequenceData

BEST = "best.ckpt"  # the model that validation chose, and that the record scores
LAST = "last.ckpt"  # where an unfinished run resumes


def save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **content}, buffer)
    write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch raises many kinds for a damaged file, and for a refused pickle
        content = None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise UserError(
            f"{path} is missing, damaged, or no checkpoint of tfbptt. Restore it, or remove it "
            "and train again."
        )
    if content["format"] > FORMAT:
        raise UserError(f"{path} has format {content['format']}. Upgrade tfbptt to load it.")
    return content


def data_facts(data: SequenceData) -> Record:
    """What a saved model needs to work in the user's units, on the user's columns."""
    dataset = data.dataset
    scalers = {
        name: {"mean": scaler.mean, "std": scaler.std}
        for name, scaler in (("x", dataset.x_scaler), ("y", dataset.y_scaler))
    }
    return plain({"schema": dataset.schema, "scalers": scalers, **data.spec})
