"""To be deleted once tests/predictor/test_times.py calls tfbptt.commands.predict.run."""

from pathlib import Path

from tfbptt.commands.predict import run
from tfbptt.commands.request import Request
from tfbptt.core.records import Record


def predict(keys: Record, folder: Path) -> None:
    run(Request(keys, folder))
