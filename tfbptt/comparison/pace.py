"""Accuracy at equal wall time, and time to a target, from the networks' validation curves."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from tfbptt.comparison.arms import Arm
from tfbptt.core.schemas import Pace, RunRecord
from tfbptt.core.timings import on_like_hardware
from tfbptt.scoring.scores import badness
from tfbptt.training.settings import validation_score

# The target is the best network's validation score, eased by this share of it.
_SLACK = {"rmse": 0.1, "mse": 0.1, "mae": 0.1, "mase": 0.05, "nll": 0.02, "accuracy": -0.01}


def pace(networks: Sequence[Arm], metric: str) -> Pace | None:
    """Medians over seeds. None where no network finished, or their timings are not comparable."""
    finished = [arm for arm in networks if not arm.diverged]
    if not finished or not on_like_hardware([each for arm in finished for each in arm.records]):
        return None
    kind: Literal["forced", "free"] = "forced" if metric == "nll" else "free"
    # The time counts up to the last validation, since the curves end there, before any refit.
    seconds = min(
        statistics.median(each["curve"][-1]["train_s"] for each in arm.records) for arm in finished
    )
    # An arm's own score may pool several folds, while the curves are of the validation part alone.
    scores = (statistics.fmean(validation_score(r) or 0 for r in arm.records) for arm in finished)
    best = min(scores, key=lambda score: badness(metric, score))
    target = best * (1 + _SLACK[metric])

    def score_in_time(record: RunRecord) -> float:
        early = [point[kind] for point in record["curve"] if point["train_s"] <= seconds]
        return min((badness(metric, each) for each in early), default=math.inf)

    def time_to_target(record: RunRecord) -> float:
        there = (p for p in record["curve"] if badness(metric, p[kind]) <= badness(metric, target))
        return next((float(point["train_s"]) for point in there), math.inf)

    arms = {
        arm.name: {
            "score_in_time": abs(statistics.median(map(score_in_time, arm.records))),
            "seconds_to_target": statistics.median(map(time_to_target, arm.records)),
        }
        for arm in finished
    }
    return {"seconds": seconds, "target": target, "arms": arms}
