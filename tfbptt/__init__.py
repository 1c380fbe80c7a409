"""Teacher forcing, BPTT or both: measured on your data and your hardware."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfbptt.commands.api import check_claims, compare, train
    from tfbptt.commands.report import write_report
    from tfbptt.core.errors import UserError
    from tfbptt.data.module import SequenceData
    from tfbptt.models import HiddenRecurrent, Hybrid, OutputRecurrent
    from tfbptt.predictor import load
    from tfbptt.report.runs.tidy import results

__all__ = [
    "HiddenRecurrent",
    "Hybrid",
    "OutputRecurrent",
    "SequenceData",
    "UserError",
    "check_claims",
    "compare",
    "load",
    "results",
    "train",
    "write_report",
]

# Imported on first use: torch takes seconds, and `tfbptt --help` needs none of it.
_HOMES = {
    **dict.fromkeys(("HiddenRecurrent", "Hybrid", "OutputRecurrent"), "models"),
    **dict.fromkeys(("check_claims", "compare", "train"), "commands.api"),
    "SequenceData": "data.module",
    "UserError": "core.errors",
    "load": "predictor",
    "results": "report.runs.tidy",
    "write_report": "commands.report",
}


def __getattr__(name: str) -> Any:
    if name == "data":
        return import_module("tfbptt.data")
    if name not in _HOMES:
        raise AttributeError(f"module 'tfbptt' has no attribute {name!r}")
    return getattr(import_module(f"tfbptt.{_HOMES[name]}"), name)
