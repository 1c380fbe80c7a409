"""What a run shows in TensorBoard: the same tags for every model.

TensorBoard opens on the tags that sort first, and its HParams table ticks the first five. Capitals
sort before small letters, so those are the three of `Overview/` and the two of `Test/`.
"""

import json
import logging
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar.metadata import CONFIG_SUMMARY_TAG, create_summary_metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from tfbptt.core.records import Record, digest, flatten
from tfbptt.core.schemas import CurvePoint, RunRecord
from tfbptt.core.text import printable
from tfbptt.training.callbacks import FitCallback
from tfbptt.training.events import EventFile
from tfbptt.training.sketch import SIZE, sketch, sketch_attractor
from tfbptt.training.state import FitState

log = logging.getLogger(__name__)

_MEASURES = (
    "accuracy.forced",
    "accuracy.free",
    "accuracy.valid_time.lyapunov_times",
    "accuracy.long_run.kl",
    "accuracy.long_run.hellinger",
    "time.train_s",
    "time.step_ms",
    "time.pass_ms",
    "parallelism.work",
    "parallelism.span",
    "memory.saved_bytes",
    "memory.peak_bytes",
    "parameters",
)
# The custom layout: each chart's title, and the tags that it overlays for all runs.
_CHARTS = {
    "Which model is fastest, most parallel and most accurate?": {
        "ms for a step: lower is faster": "Overview/step_ms",
        "Span: lower is more parallel": "Overview/span",
        "Best validation score so far": "Overview/best_validation_",
    },
    "Why": {
        "Free validation score by ms of training": "validation_by_train_ms/free",
        "Training loss": "train/batch_loss",
        "Gradient by steps back": "gradient_by_lag/norm",
    },
}


class RunEvents:
    """Turns what a run knows into events."""

    def __init__(self, folder: Path, record: RunRecord, state: FitState) -> None:
        self.folder, self.state, self._config = folder, state, record["config"]
        self._span = record["parallelism"]["span"]
        self._score = "accuracy" if record["accuracy"]["metric"] == "accuracy" else "error"

    def open(self) -> None:
        """The file gets what it lacks of the curve that an earlier attempt saved."""
        state = self.state
        self.file = EventFile(self.folder, digest(self._config), resumed=state.step > 0)
        # A validation after the checkpoint will be repeated, at another time, so the curves over
        # time would show it twice.
        self.file.keep_within("train/forcing", {point["step"] for point in state.curve})
        self.file.add(0, 0, [*_described(self._config), _layout()])
        for point in state.curve:
            self.add_point(point)

    def add_point(self, point: CurvePoint) -> None:
        """Call it only once a checkpoint holds the point."""
        scores = {"forced": point["forced"], "free": point["free"]}
        by_step = {"train/loss": point["loss"], "train/forcing": point["forcing"]}
        by_step |= {f"validation/{kind}": score for kind, score in scores.items()}
        by_time = {f"validation_by_train_ms/{kind}": score for kind, score in scores.items()}
        step, seconds = point["step"], point["train_s"]
        self.file.add_scalars(step, seconds, by_step)
        self.file.add_scalars(round(1000 * seconds), seconds, by_time)

    def add_overview(self) -> None:
        """The best score, span and step time so far. Their last points are the record's."""
        state = self.state
        best = state.best_validation["score"] if state.best_validation else None
        values = {
            f"Overview/best_validation_{self._score}": best,
            "Overview/span": self._span,
            "Overview/step_ms": state.times["step_ms"],
        }
        self.file.add_scalars(state.step, state.train_s, values)

    def add_result(self, record: RunRecord) -> None:
        flat, step, seconds = flatten(record), record["steps"], record["time"]["train_s"]
        values = {key.replace(".", "/"): flat.get(key) for key in _MEASURES}
        for kind in ("forced", "free"):
            values[f"Test/{kind}_{self._score}"] = flat[f"accuracy.{kind}"]
        self.add_overview()
        self.file.add_scalars(step, seconds, values)
        accuracy, pictures = record["accuracy"], {}
        if "sample" in accuracy:
            pictures["free_run/test"] = sketch(accuracy["sample"])
        if "long_run" in accuracy:
            pictures["free_run/attractor"] = sketch_attractor(accuracy["long_run"]["attractor"])
        for tag, png in pictures.items():
            image = Summary.Image(width=SIZE[0], height=SIZE[1], encoded_image_string=png)
            self.file.add(step, seconds, [Summary.Value(tag=tag, image=image)])
        if by_lag := record.get("gradient_by_lag"):
            for lag, norm in zip(by_lag["lags"], by_lag["norms"], strict=True):
                self.file.add_scalars(int(lag), seconds, {"gradient_by_lag/norm": norm})


class WriteEvents(FitCallback):
    """It follows the callback that stops the clock, and the one that saves the state's curve."""

    def __init__(self, events: RunEvents, steps: int) -> None:
        super().__init__(events.state)
        self.events, self._written = events, len(self.state.curve)
        # 100 points cost a short fit little, and TensorBoard shows no more than 1,000.
        self._every = max(min(math.ceil(steps / 100), 10), math.ceil(steps / 1000))

    def after_step(self, trainer: Any, module: Any) -> None:
        state, norm = self.state, module.gradient_norm
        if state.step % self._every == 0:
            values = {
                "train/batch_loss": state.losses[-1],
                "train/gradient_norm": None if norm is None else float(norm),
                "train/lr": module.learning_rate,
            }
            self.events.file.add_scalars(state.step, state.train_s, values)

    def between_steps(self, trainer: Any, module: Any) -> None:
        for point in self.state.curve[self._written :]:
            self.events.add_point(point)
            self.events.add_overview()
            log.info("validation at step %(step)d: forced %(forced)s, free %(free)s", point)
            self._written += 1


def _described(config: Record) -> Iterator[Any]:
    """The config as a row of the HParams table, and as text."""
    keys = {key.removesuffix(".name"): value for key, value in flatten(config).items()}
    columns = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in keys.items()
        if value is not None
    }
    # The session's start alone: given an experiment summary, TensorBoard would take the table's
    # columns from one arbitrary run, and no longer put those first that differ between runs.
    # Without an id, a row bears the run's name.
    yield from hparams_pb(columns, trial_id="").value
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
    # Markdown leaves an indented block as it is, and no user's text can start a line of its own.
    yield from text_pb("config", "\n".join(f"    {printable(s, keep='')}" for s in lines)).value


@cache
def _layout() -> Any:
    layout = layout_pb2.Layout()
    for heading, charts in _CHARTS.items():
        category = layout.category.add(title=heading)
        for title, tag in charts.items():
            category.chart.add(title=title).multiline.tag.append(tag)
    tensor = make_tensor_proto(layout.SerializeToString())
    return Summary.Value(tag=CONFIG_SUMMARY_TAG, metadata=create_summary_metadata(), tensor=tensor)
