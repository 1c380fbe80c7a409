"""What the functions give back: the record, the model, and the command's summary as its display."""

import html
import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.text import Text

from tfbptt.commands.display import show
from tfbptt.report.summary import Summary, TextTable

if TYPE_CHECKING:  # it loads torch, which a report does without
    from tfbptt.predictor import Predictor


@dataclass(repr=False)
class Result:
    record: Mapping[str, Any]  # as the folder's JSON file holds it
    folder: Path
    _summary: Summary

    def __repr__(self) -> str:
        with redirect_stdout(io.StringIO()) as text:
            show(self._summary)
        return Text.from_ansi(text.getvalue()).plain.strip("\n")  # a notebook forces colours on

    def _repr_html_(self) -> str:
        return "\n".join(_html(part) for part in self._summary if part)


def _html(part: TextTable | str) -> str:
    if isinstance(part, str):
        return f"<p>{html.escape(part.strip())}</p>"
    table = pd.DataFrame(part.rows, columns=part.header or None)
    return str(table.to_html(index=False, header=bool(part.header), border=0))


@dataclass(repr=False)
class Trained(Result):
    # The caller's own classes, since loading imports none.
    _cell: Any = None
    _network: Any = None

    @cached_property
    def model(self) -> "Predictor":
        return self._load(None)

    def _load(self, arm: str | None) -> "Predictor":
        from tfbptt.predictor import load

        return load(self.folder, arm, self._cell, network=self._network)

    def export(self, out: str | Path, *, arm: str | None = None, series: str | None = None) -> None:
        """Writes one step of `model`, or of another arm, as `tfbptt export` does."""
        from tfbptt.predictor.export import write_onnx

        write_onnx(self._load(arm) if arm else self.model, Path(out).expanduser(), series)
