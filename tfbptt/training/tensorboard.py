"""What a run shows in TensorBoard: the same tags for every model.

TensorBoard opens on the tags that sort first, and its HParams table ticks the first five. Capitals
sort before small letters, so those are the three of `Overview/` and the two of `Test/`.
"""

import io
import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from torch.utils.tensorboard import SummaryWriter

from tfbptt.core.errors import UserError
from tfbptt.core.records import Record, flatten
from tfbptt.core.schemas import CurvePoint, RunRecord
from tfbptt.core.text import printable
from tfbptt.training import pictures
from tfbptt.training.callbacks import FitCallback
from tfbptt.training.state import FitState

log = logging.getLogger(__name__)

_FLUSH_EVERY_S = 2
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
    """Turns what a run knows into events. The state keeps the scalars, and each attempt begins
    a file that replaces all earlier events, so no point shows twice however a run was killed."""

    def __init__(self, folder: Path, record: RunRecord, state: FitState) -> None:
        self.folder, self.state, self._config = folder, state, record["config"]
        self._span = record["parallelism"]["span"]
        self._metric = record["accuracy"]["metric"]
        self._score = "accuracy" if self._metric == "accuracy" else "error"
        self._written = 0  # of the state's scalars

    @contextmanager
    def opened(self) -> Iterator[None]:
        # Earlier files stay, since a TensorBoard that is watching loses a run whose file is gone.
        with self._writing():
            writer: Any = SummaryWriter(self.folder, purge_step=0, max_queue=10_000)
        self._writer = writer
        try:
            for summary in _described(self._config):
                writer.file_writer.add_summary(summary, 0, self.state.began)
            writer.add_custom_scalars(
                {
                    heading: {title: ["Multiline", [tag]] for title, tag in charts.items()}
                    for heading, charts in _CHARTS.items()
                }
            )
            self.flush()
            yield
        finally:
            with suppress(OSError):  # a flush has reported it
                writer.close()

    def add(self, step: int, train_s: float, values: dict[str, float | None]) -> None:
        self.state.scalars += [(k, v, step, train_s) for k, v in values.items() if v is not None]

    def flush(self) -> None:
        """It waits for the writer's thread, which would else disturb a step's timing."""
        with self._writing():
            for tag, value, step, train_s in self.state.scalars[self._written :]:
                # Stamped as if nothing but training took time, for TensorBoard's relative axis.
                self._writer.add_scalar(tag, value, step, self.state.began + train_s)
            self._writer.flush()
        self._written = len(self.state.scalars)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"Cannot write the events in {self.folder}: {error.strerror}. Free some space or "
                "choose a folder that you can write to. The last checkpoint is unchanged."
            ) from None

    def add_point(self, point: CurvePoint) -> None:
        scores = {"forced": point["forced"], "free": point["free"]}
        if self._metric != "nll":  # NLL has no free score. Elsewhere, a missing one overflowed
            scores = {kind: math.nan if each is None else each for kind, each in scores.items()}
        by_step = {"train/loss": point["loss"], "train/forcing": point["forcing"]}
        by_step |= {f"validation/{kind}": score for kind, score in scores.items()}
        by_time = {f"validation_by_train_ms/{kind}": score for kind, score in scores.items()}
        step, seconds = point["step"], point["train_s"]
        self.add(step, seconds, by_step)
        self.add(round(1000 * seconds), seconds, by_time)

    def add_overview(self) -> None:
        """The best score, span and step time so far. Their last points are the record's."""
        state = self.state
        best = state.best_validation["score"] if state.best_validation else None
        values = {
            f"Overview/best_validation_{self._score}": best,
            "Overview/span": self._span,
            "Overview/step_ms": state.times["step_ms"],
        }
        self.add(state.step, state.train_s, values)

    def add_result(self, record: RunRecord) -> None:
        flat, step, seconds = flatten(record), record["steps"], record["time"]["train_s"]
        values = {key.replace(".", "/"): flat.get(key) for key in _MEASURES}
        for kind in ("forced", "free"):
            values[f"Test/{kind}_{self._score}"] = flat[f"accuracy.{kind}"]
        self.add_overview()
        self.add(step, seconds, values)
        if by_lag := record.get("gradient_by_lag"):
            for lag, norm in zip(by_lag["lags"], by_lag["norms"], strict=True):
                self.add(int(lag), seconds, {"gradient_by_lag/norm": norm})
        accuracy, figures = record["accuracy"], {}
        if "sample" in accuracy:
            figures["free_run/test"] = pictures.free_run(accuracy["sample"])
        if "long_run" in accuracy:
            figures["free_run/attractor"] = pictures.attractors(accuracy["long_run"]["attractor"])
        for tag, figure in figures.items():
            png = io.BytesIO()
            figure.savefig(png, format="png")
            image = Summary.Image(encoded_image_string=png.getvalue())
            summary = Summary(value=[Summary.Value(tag=tag, image=image)])
            self._writer.file_writer.add_summary(summary, step, self.state.began + seconds)
        self.flush()


class WriteEvents(FitCallback):
    """It follows the callback that stops the clock, and precedes the one that saves the state."""

    def __init__(self, events: RunEvents, steps: int) -> None:
        super().__init__(events.state)
        self.events, self._written, self._due = events, len(self.state.curve), 0.0
        # 100 points cost a short run little, and TensorBoard shows no more than 1,000.
        self._every = max(min(math.ceil(steps / 100), 10), math.ceil(steps / 1000))

    def after_step(self, trainer: Any, module: Any) -> None:
        state, norm = self.state, module.gradient_norm
        if state.step % self._every == 0:
            values = {
                "train/batch_loss": state.losses[-1],
                "train/gradient_norm": None if norm is None else float(norm),
                "train/lr": module.learning_rate,
            }
            self.events.add(state.step, state.train_s, values)

    def between_steps(self, trainer: Any, module: Any) -> None:
        for point in self.state.curve[self._written :]:
            self.events.add_point(point)
            self.events.add_overview()
            log.info("validation at step %(step)d: forced %(forced)s, free %(free)s", point)
            self._written, self._due = self._written + 1, 0.0
        if time.monotonic() >= self._due:
            self.events.flush()
            self._due = time.monotonic() + _FLUSH_EVERY_S


def _described(config: Record) -> Iterator[Any]:
    """The config as a row of the HParams table, and as text."""
    keys = {key.removesuffix(".name"): value for key, value in flatten(config).items()}
    columns = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in keys.items()
        if value is not None
    }
    # No experiment summary is written. With one, TensorBoard would take the table's columns from
    # one arbitrary run, and no longer put those first that differ between runs.
    # With an empty id, the row gets the run's name.
    yield hparams_pb(columns, trial_id="")
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
    # Markdown leaves an indented block as it is, and no user's text can start a line of its own.
    yield text_pb("config", "\n".join(f"    {printable(s, keep='')}" for s in lines))
