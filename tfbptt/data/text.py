"""UTF-8 text, one character a step."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Dataset, Protocol, Series, Split, assemble
from tfbptt.data.source import SymbolFile, cut_in_time, cuts_by_share

MAX_TEXT_BYTES = 20_000_000
MAX_SYMBOLS = 8192
MIN_CHARACTERS = 200
# Stands for every character that the training part lacks.
UNKNOWN = "\N{REPLACEMENT CHARACTER}"


def read_text(file: Path) -> str:
    """The file's text, with no byte-order mark and every line ending as a newline."""
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise UserError(
            f"{file} is past the limit of {MAX_TEXT_BYTES:,} bytes. Give a shorter file."
        )
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 (byte {error.start:,}). Save it as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{file} has NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
    return composed(text)


def composed(text: str) -> str:
    """An accented letter as one character, however it was typed."""
    return unicodedata.normalize("NFC", text)


def encode(text: str, alphabet: str) -> Series:
    """Indices into the alphabet. Any other character is UNKNOWN, or NaN if it lacks that too."""
    index = {symbol: float(place) for place, symbol in enumerate(alphabet)}
    unknown = index.get(UNKNOWN, np.nan)
    codes = np.fromiter((index.get(each, unknown) for each in text), np.float32, len(text))
    return Series(np.empty((len(text), 0)), codes[:, None])


def text_dataset(
    text: str, alphabet: str, cuts: tuple[int, int], warmup: int, refit: bool = False
) -> Dataset:
    series = encode(text, alphabet)
    return assemble(
        *cut_in_time([series], [cuts], warmup),
        Protocol(head="categorical", metric="nll", unit="nats", classes=len(alphabet)),
        {"kind": "text", "inputs": [], "targets": ["text"], "alphabet": alphabet},
        refit=Split([series.cut(0, cuts[1])], warmup) if refit else None,
    )


@dataclass(kw_only=True)
class Text(SymbolFile):
    def build(self) -> Dataset:
        text = read_text(*self.files())
        if len(text) < MIN_CHARACTERS:
            raise UserError(
                f"{self.path} has {len(text)} characters, too few to train, validate and test "
                f"on. Give at least {MIN_CHARACTERS}."
            )
        cuts = cuts_by_share(len(text), self.split)
        alphabet = "".join(sorted({*text[: cuts[0]], UNKNOWN}))
        if len(alphabet) > MAX_SYMBOLS:
            raise UserError(
                f"{self.path} has {len(alphabet):,} distinct characters; the limit is "
                f"{MAX_SYMBOLS:,}. Replace the rarest."
            )
        return text_dataset(text, alphabet, cuts, self.window_warmup(cuts[0]))
