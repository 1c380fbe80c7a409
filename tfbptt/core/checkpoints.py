"""Checkpoints hold tensors and plain values alone, so that loading one executes nothing."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from tfbptt.core.errors import UserError
from tfbptt.core.migrations import migrated_checkpoint
from tfbptt.core.records import BEST, FORMAT, LAST, write_atomically


def to_bytes(content: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def from_bytes(content: bytes) -> Any:
    return torch.load(io.BytesIO(content), "cpu", weights_only=True)


def is_plain(content: Any) -> bool:
    """Whether a checkpoint that held it could be loaded again."""
    try:
        from_bytes(to_bytes(content))
    except (pickle.PickleError, TypeError, AttributeError):
        return False
    return True


def save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, to_bytes({"format": FORMAT, **content}))


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch raises many kinds for a damaged file, and for a refused pickle
        content = None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        # While its record stands, a run counts as done and is not trained again.
        what = f"the whole folder {path.parent}" if path.name == BEST else "it"
        raise UserError(
            f"{path} is missing, damaged, or not a checkpoint of tfbptt. Restore it, or remove "
            f"{what} and repeat the command that made it."
        )
    if content["format"] > FORMAT:
        raise UserError(f"{path} has format {content['format']}. Upgrade tfbptt to load it.")
    return content if path.name == LAST else migrated_checkpoint(content)
