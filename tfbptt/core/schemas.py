"""The keys of result.json and compare.json. docs/records.md says what each of them holds.

`stored` checks a record against these types when it reads one. A number that may overflow may be
None, since strict JSON has no infinity.
"""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict


class Interval(TypedDict):
    mean: float | None
    low: float | None
    high: float | None


class Hardware(TypedDict):
    device: str
    device_name: str
    cores: int
    threads: int
    precision: str
    processes: int
    nodes: int
    shared: bool
    profiled: NotRequired[bool]
    earlier: NotRequired[list["Hardware"]]


class Times(TypedDict):
    train_s: float
    step_ms: float | None
    pass_ms: float | None
    wall_s: float
    busy: str | None


class Parallelism(TypedDict):
    work: int | None
    span: int | None
    reason: NotRequired[str | None]  # why a network's counts are None
    measured_on: NotRequired[str | None]


class Memory(TypedDict):
    saved_bytes: int | None
    peak_bytes: int | None


class CurvePoint(TypedDict):
    step: int
    train_s: float
    loss: float | None
    forcing: float
    forced: float | None
    free: float | None


class Blocks(TypedDict):
    total: list[float]
    count: list[float]


class Validation(TypedDict):
    score: float | None
    forced: float | None
    free: float | None
    blocks: Blocks | None


class Accuracy(TypedDict):
    metric: str
    unit: str
    forced: float | None
    free: float | None
    overflowed: NotRequired[bool]  # the test part's free run overflowed, and so has no score
    few_origins: NotRequired[bool]  # fewer free runs were scored than usual, as the state grows
    horizon: NotRequired[int | None]
    ceiling: NotRequired[dict[str, float | None] | None]
    precision: NotRequired[str]
    coverage: NotRequired[Mapping[str, float | None]]
    by_horizon: NotRequired[dict[str, Any]]
    free_run: NotRequired[dict[str, Any]]
    sample: NotRequired[dict[str, Any]]
    field_sample: NotRequired[dict[str, Any]]
    sequence_accuracy: NotRequired[dict[str, float]]
    other_samples: NotRequired[list[dict[str, Any]]]
    free_by_group: NotRequired[Mapping[str, float | None]]
    free_by_target: NotRequired[Mapping[str, float | None]]
    valid_time: NotRequired[dict[str, float]]
    long_run: NotRequired[dict[str, Any]]
    other_tests: NotRequired[dict[str, dict[str, float | None]]]


class DataRecord(TypedDict):
    name: str
    checksum: str
    files: list[str]  # their checksums
    # In a comparison's record alone:
    inputs: NotRequired[list[str]]
    targets: NotRequired[list[str]]


class Description(TypedDict):
    """What is known of a run before it starts."""

    identity: str
    config: dict[str, Any]
    data: DataRecord
    code: NotRequired[dict[str, str]]  # a fingerprint of each of the user's own classes


class Setup(TypedDict):
    """What a comparison was begun with. `migrated_setup` says when a part is unknown."""

    identity: str | None  # of the data, and of the keys that a comparison shares with its runs
    config: dict[str, Any]  # those keys, and the plan's
    data: DataRecord | None


class Software(TypedDict):
    versions: dict[str, str]
    commit: str | None


class Outcome(TypedDict):
    """What the record of every trial has, also of one that failed before it began."""

    status: Literal["running", "finished", "diverged", "failed", "interrupted"]
    identity: NotRequired[str]
    error: NotRequired[str | None]
    config: NotRequired[dict[str, Any]]
    data: NotRequired[DataRecord]
    code: NotRequired[dict[str, str]]


class RunRecord(Description, Software):
    """The record of a run that has started, of a network or of a baseline."""

    status: str
    error: NotRequired[str | None]
    model: str
    engine: str | None
    seed: int | None
    parameters: int
    steps: int
    resumed_from_step: int
    converged: bool | None  # None for a baseline, and where it was not judged
    stopped_at: int | None
    accuracy: Accuracy
    validation: Validation | None
    time: Times
    parallelism: Parallelism
    memory: Memory
    hardware: Hardware
    # A network's alone:
    best_step: NotRequired[int]
    attempts: NotRequired[int]
    forcing: NotRequired[dict[str, Any]]
    curve: NotRequired[list[CurvePoint]]
    gradient_by_lag: NotRequired[dict[str, Any]]
    free_engine: NotRequired[str]
    engine_facts: NotRequired[Mapping[str, float | None]]
    notes: NotRequired[list[str]]
    # A baseline's alone:
    kind: NotRequired[str]
    folds: NotRequired[list[Validation]]
    choice: NotRequired[list[float]]  # what choosing among the recipes adds; see `Choice`
    recipe: NotRequired[dict[str, Any]]
    tuning: NotRequired[list[dict[str, Any]]]


def is_of_fit(record: Mapping[str, Any]) -> bool:
    """Whether a trial's record is a `RunRecord`."""
    ended = record.get("status") in ("finished", "diverged")
    return {"accuracy", "parallelism"} <= record.keys() or (ended and "config" in record)


class ArmRecord(TypedDict):
    name: str
    kind: str
    parameters: int
    diverged: int
    overflowed: NotRequired[int]  # how many of its runs overflowed on the test part
    converged: bool
    step_ms: float | None
    train_s: float | None
    longest_fit_s: float
    span: int | None
    work: int | None
    saved_bytes: int | None
    engine: str | None
    validation: float | None
    forced: Interval
    free: Interval
    coverage: Mapping[str, float | None] | None
    other_tests: dict[str, dict[str, Interval]]
    settings: dict[str, Any]
    tuning: list[dict[str, Any]]
    runs: list[str]
    best_run: str


class Recommendation(TypedDict):
    arm: str | None
    tied: list[str]
    undecided: list[str]
    ranking: list[str]
    error_ratios: dict[str, dict[str, float]]
    unroll: int | None  # the ladder's advice
    run: NotRequired[str | None]  # the folder of the advised model
    text: str


class Rung(TypedDict):
    """The ladder's network at one unroll length."""

    unroll: int
    model: str
    validation: float | None
    ratio: Interval  # its validation error over that of the first rung, which is teacher forcing
    free: Interval  # on the test part
    step_ms: float | None
    span: int | None
    saved_bytes: int | None
    runs: list[str]


class Finding(TypedDict):
    id: str
    question: str
    verdict: str  # helps, hurts, no_difference or cannot_tell
    answer: str  # the same, as an answer to the question
    arms: list[str]
    ratio: Interval  # the first arm's validation error over the second's
    margin: float
    time_ratio: float | None
    beside_advice: NotRequired[str]  # why it differs from the ladder's advice; part of `text` too
    text: str


class Race(TypedDict):
    step_ms: dict[str, float]
    disturbed: str | None
    hardware: Hardware


class Pace(TypedDict):
    seconds: float
    target: float | None
    arms: Mapping[str, Mapping[str, float | None]]


class ComparisonRecord(Software):
    metric: str
    unit: str
    horizon: int | None
    ceiling: dict[str, float | None] | None
    seeds: list[int]
    trials: int
    validation_blocks: int
    findings: list[Finding]
    ladder: list[Rung]
    race: Race | None
    arms: list[ArmRecord]
    recommendation: Recommendation
    overflow: NotRequired[str]  # a warning that names the arms that overflowed on the test part
    pace: Pace | None
    refit: NotRequired[dict[str, Any]]
    notes: list[str]
    data: DataRecord
    config: dict[str, Any]
    hardware: Hardware
