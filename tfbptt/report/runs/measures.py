"""The numbers that are taken from each run's record, and how tables and figures show them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfbptt.core.stats import NON_NEGATIVE, SHARE, Limits


class Measure(NamedTuple):
    key: str  # its name in report.csv
    path: str  # its key in result.json
    column: str = ""  # the title of its column, if it has one
    panel: str = ""  # the title of its panel, if it is drawn
    axis: str = ""
    unit: str = ""  # in the record and in report.csv
    divisor: int = 1  # from that unit to the one that is shown
    optional: bool = False  # whether it is left out where no run has it
    limits: Limits = NON_NEGATIVE

    def read(self, record: Mapping[str, Any]) -> Any:
        value: Any = record
        for key in self.path.split("."):
            value = value.get(key) if value else None
        return value

    def scaled(self, value: float | None) -> float | None:
        """From the record's unit to the one that tables and figures use."""
        return value / self.divisor if value and self.divisor > 1 else value


# These are in the data's own metric, which gives them their axis, their limits and their title.
SCORES = [
    Measure("validation", "validation.score", "validation"),
    Measure("forced", "accuracy.forced", "test, forced", "Forced"),
    Measure("free", "accuracy.free", "test, free", "Free"),
]
_VALID, _LONG, _WHOLE = "accuracy.valid_time", "accuracy.long_run", "accuracy.sequence_accuracy"
_ON_CHAOS = [
    Measure("valid_steps", f"{_VALID}.steps", unit="steps"),
    Measure(
        "valid_time",
        f"{_VALID}.lyapunov_times",
        "valid time",
        "Valid time",
        axis="Lyapunov times",
        unit="Lyapunov times",
    ),
    Measure(
        "long_run_kl",
        f"{_LONG}.kl",
        "long-run KL",
        "Long run: states",
        "KL divergence, nats",
        "nats",
    ),
    Measure(
        "long_run_hellinger",
        f"{_LONG}.hellinger",
        "Hellinger",
        "Long run: spectrum",
        axis="Hellinger distance",
        limits=SHARE,
    ),
]
_SEQUENCES = [
    Measure(f"sequences_{kind}", f"{_WHOLE}.{kind}", f"sequences, {kind}", limits=SHARE)
    for kind in ("forced", "free")
]
SCORED = [*SCORES, *(each._replace(optional=True) for each in (*_SEQUENCES, *_ON_CHAOS))]
OF_FREE_RUN = [each for each in SCORED[2:] if each.key != "sequences_forced"]  # on the test part
COUNTED = [
    Measure("parameters", "parameters", "parameters"),
    Measure("span", "parallelism.span", "span", "Span", "dependent operations"),
    Measure("work", "parallelism.work", "work MFLOP", "Work", "MFLOP a pass", divisor=10**6),
    Measure(
        "saved_bytes",
        "memory.saved_bytes",
        "memory KiB",
        "Memory",
        axis="KiB kept for backward",
        unit="bytes",
        divisor=2**10,
    ),
]
# These are pooled by machine and engine.
TIMED = [
    Measure("step_ms", "time.step_ms", "step ms", "Step time", axis="ms", unit="ms"),
    Measure("pass_ms", "time.pass_ms", "pass ms", unit="ms", optional=True),
    Measure("train_s", "time.train_s", "train s", axis="seconds of training", unit="s"),
    Measure("peak_bytes", "memory.peak_bytes", "peak MiB", "", "", "bytes", 2**20, optional=True),
]
MEASURES = {each.key: each for each in (*SCORED, *TIMED, *COUNTED)}
VALIDATION, FORCED, FREE = SCORES
SPAN, STEP_TIME, TRAIN_TIME = MEASURES["span"], MEASURES["step_ms"], MEASURES["train_s"]
LADDER_COSTS = STEP_TIME, SPAN, MEASURES["saved_bytes"]  # they stand beside the ladder's error
