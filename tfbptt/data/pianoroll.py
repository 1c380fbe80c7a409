"""Piano rolls in JSON: pieces, then frames, then the MIDI pitches that sound."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Dataset, Protocol, Series, Split, assemble
from tfbptt.data.source import SHARES, SymbolFile, cuts_by_share
from tfbptt.data.text import read_text

PITCHES = range(21, 109)
MAX_FRAMES = 1_000_000
_LAYOUT = (
    'Give {"train": [...], "valid": [...], "test": [...]} or one list of pieces, where a piece is '
    "a list of frames and a frame a list of MIDI pitches."
)


def _roll(piece: Any, where: str) -> Series:
    if not isinstance(piece, list) or not all(isinstance(frame, list) for frame in piece):
        raise UserError(f"{where} is not a list of frames. {_LAYOUT}")
    keys = np.zeros((len(piece), len(PITCHES)), np.float32)
    for step, frame in enumerate(piece):
        for pitch in frame:
            if not isinstance(pitch, int | float) or pitch not in PITCHES:
                raise UserError(
                    f"{where}, frame {step + 1}: {pitch!r:.40} is not a piano key. Give whole "
                    f"MIDI pitches from {PITCHES[0]} to {PITCHES[-1]}."
                )
            keys[step, int(pitch) - PITCHES[0]] = 1
    return Series(np.empty((len(piece), 0)), keys)


def piano_dataset(file: Path, shares: list[float], warmup: int) -> Dataset:
    """`shares` split a plain list of pieces; a file with parts of its own keeps them."""
    text = read_text(file)
    if text.count("[") > MAX_FRAMES:
        raise UserError(f"{file} is past the limit of {MAX_FRAMES:,} frames. Give fewer pieces.")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}. {_LAYOUT}") from None
    parts: dict[str, Any] = {}
    notes = []
    if isinstance(content, list):
        first, second = cuts_by_share(len(content), shares)
        parts = {"train": content[:first], "valid": content[first:second], "test": content[second:]}
    elif isinstance(content, dict):
        parts = {"valid": content.get("validation"), **content}
        if shares and tuple(shares) != SHARES:
            notes.append("The file has parts of its own, so data.split is not used.")

    def split(name: str) -> Split:
        if not isinstance(parts.get(name), list) or not parts[name]:
            raise UserError(f"{file} has no pieces for the {name} part. {_LAYOUT}")
        rolls = [_roll(each, f"{file}, {name} piece {n + 1}") for n, each in enumerate(parts[name])]
        return Split(rolls, warmup)

    protocol = Protocol(head="bernoulli", metric="nll", unit="nats")
    schema = {"kind": "pianoroll", "inputs": [], "targets": [str(pitch) for pitch in PITCHES]}
    return assemble(split("train"), split("valid"), split("test"), protocol, schema, notes=notes)


@dataclass(kw_only=True)
class PianoRoll(SymbolFile):
    batch_size: int = 16

    def build(self) -> Dataset:
        return piano_dataset(self.files()[0], self.split, self.window_warmup())
