"""The test part only reports: an overflow there is recorded, and changes no run's status."""

from tfbptt.core.batch import Forecaster
from tfbptt.core.schemas import Accuracy
from tfbptt.data.windows import Windows
from tfbptt.scoring.accuracy import accuracy_record
from tfbptt.scoring.intervals import Intervals


def scored_on_test(model: Forecaster, data: Windows, intervals: Intervals | None) -> Accuracy:
    accuracy, overflowed = accuracy_record(model, data, intervals)
    return {**accuracy, "overflowed": True} if overflowed else accuracy


def overflow_notes(accuracy: Accuracy) -> list[str]:
    note = (
        "The free run overflowed on the test part, though not on the validation part. The model "
        "may be unstable over long runs, or the test rows may hold a wild value."
    )
    return [note] if accuracy.get("overflowed") else []
