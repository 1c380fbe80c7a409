"""What a record says of a finished model's accuracy, for networks and baselines alike."""

from dataclasses import replace

import numpy as np

from tfbptt.core.batch import Forecaster, tensor_of
from tfbptt.core.records import Record, plain
from tfbptt.core.schemas import Accuracy, Validation
from tfbptt.data.dataset import Part
from tfbptt.data.windows import Windows
from tfbptt.scoring.intervals import Intervals, coverage
from tfbptt.scoring.long_run import long_run
from tfbptt.scoring.passes import VALIDATION_ORIGINS, has_few_origins
from tfbptt.scoring.samples import field_sample, samples
from tfbptt.scoring.scores import Scores, error_of, from_mean, score

_CURVE_POINTS = 64
_MOST_GROUPS = 2000
_MOST_BLOCKS = 20
_FREE_RUN_MEASURES = {"categorical": "symbol_accuracy", "bernoulli": "note_overlap"}
# A chaotic forecast is valid while its RMSE stays under this share of the data's spread.
_VALID_ERROR = 0.4
_SPOILT = 1.5  # a refit has spoilt a model if the error grew by this factor


def validate(model: Forecaster, data: Windows, part: Part | None = None) -> Scores:
    """The scores that choose a model. Each target counts against its own spread."""
    dataset = data.dataset
    part = part or dataset.validation
    return score(model, dataset, part, data.horizon, VALIDATION_ORIGINS, targets_alike=True)


def spoilt(metric: str, before: float | None, after: float | None) -> bool:
    """Whether training on the validation rows too has left a model far worse on those very rows."""
    slack = 0.01 if metric == "accuracy" else 0  # an error rate may have been 0
    return error_of(metric, after) > _SPOILT * error_of(metric, before) + slack


def validation_record(scores: Scores) -> Validation:
    """With the score's sum and count in each block of rows, which a comparison resamples."""
    tally = scores.forced_steps if scores.metric == "nll" else scores.free_steps
    steps = tally.by_row[:, tally.by_row[1] > 0]
    # Errors within a horizon of each other share their origins, so no block is shorter.
    count = np.clip(steps.shape[1] // (scores.horizon or 10), 3, _MOST_BLOCKS)
    totals, counts = np.array([each.sum(1) for each in np.array_split(steps, count, 1)]).T
    return {
        "score": plain(scores.validation_score),
        "forced": plain(scores.forced),
        "free": plain(scores.free),
        "blocks": None if scores.diverged else plain({"total": totals, "count": counts}),
    }


def unscored(data: Windows) -> Accuracy:
    protocol = data.dataset.protocol
    return {"metric": protocol.metric, "unit": protocol.unit, "forced": None, "free": None}


def accuracy_record(
    model: Forecaster, data: Windows, intervals: Intervals | None = None
) -> Accuracy:
    """The test part's scores."""
    dataset, protocol = data.dataset, data.dataset.protocol
    scores = score(model, dataset, dataset.test, data.horizon)
    record: Accuracy = {
        **unscored(data),
        "forced": scores.forced,
        "free": scores.free,
        "horizon": data.horizon,
        "ceiling": protocol.ceiling,
        "precision": str(tensor_of(model.start(1)).dtype).removeprefix("torch."),
    }
    if has_few_origins(model, dataset, data.horizon):
        record["few_origins"] = True
    if scores.diverged:
        record["overflowed"] = True
        return record
    if intervals:
        record["coverage"] = coverage(model, data, intervals)
    record["by_horizon"] = _by_horizon(scores)
    if protocol.metric == "nll":
        record["free_run"] = {"metric": _FREE_RUN_MEASURES[protocol.head], "value": scores.free_run}
    else:
        record["sample"], *others = samples(model, data)
        if others:
            record["other_samples"] = others
    if dataset.grid:
        record["field_sample"], record["sample"]["field"] = field_sample(model, data)
    if protocol.metric == "accuracy" and len(dataset.test.lengths) > 1:
        record["sequence_accuracy"] = _sequence_accuracy(model, data, scores)
    if 1 < len(labels := dataset.test.labels) <= _MOST_GROUPS:
        total, count = (np.bincount(dataset.test.series, row) for row in scores.free_steps.by_row)
        means = from_mean(scores.metric, total / np.where(count > 0, count, np.nan))
        record["free_by_group"] = dict(zip(labels, means, strict=True))
    if protocol.head == "gaussian" and len(scores.free_by_target) > 1:
        names = dataset.schema["targets"]
        record["free_by_target"] = dict(zip(names, scores.free_by_target, strict=True))
    if protocol.lyapunov_steps:
        record["valid_time"] = _valid_time(model, data, protocol.lyapunov_steps)
    if dataset.true_runs is not None:
        record["long_run"] = long_run(model, dataset)
    for name, part in dataset.other_tests.items():
        other = score(model, dataset, part, data.horizon)
        record.setdefault("other_tests", {})[name] = {"forced": other.forced, "free": other.free}
    return record


def _by_horizon(scores: Scores) -> Record:
    """The free run's measure against the steps ahead; a long run is pooled into stretches."""
    table = scores.free_steps.by_ahead
    stretches = np.array_split(np.arange(table.shape[1]), min(table.shape[1], _CURVE_POINTS))
    stretches = [each for each in stretches if table[1, each].any()]
    means = np.array([table[0, each].sum() / table[1, each].sum() for each in stretches])
    return {"steps": [each[-1] + 1 for each in stretches], "free": from_mean(scores.metric, means)}


def _sequence_accuracy(model: Forecaster, data: Windows, scores: Scores) -> dict[str, float]:
    """The share of the test sequences whose every scored step is right. Each runs to its end."""
    part, shares = data.dataset.test, {}
    if data.horizon:
        scores = score(model, data.dataset, part, None)
    for name, tally in (("forced", scores.forced_steps), ("free", scores.free_steps)):
        right, count = (np.bincount(part.series, row) for row in tally.by_row)
        shares[name] = float((right == count)[count > 0].mean())
    return shares


def _valid_time(model: Forecaster, data: Windows, lyapunov_steps: float) -> Record:
    dataset = replace(data.dataset, protocol=replace(data.dataset.protocol, metric="mse"))
    scores = score(model, dataset, dataset.test, round(10 * lyapunov_steps), VALIDATION_ORIGINS)
    total, count = scores.free_steps.by_ahead
    valid = np.sqrt(total / count) < _VALID_ERROR * np.sqrt(np.mean(dataset.error_scale**2))
    steps = int(np.cumprod(valid).sum())
    return {"steps": steps, "lyapunov_times": steps / lyapunov_steps}
