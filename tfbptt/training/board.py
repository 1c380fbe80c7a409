"""A run's TensorBoard events: the same tags for every model."""

import io
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tfbptt.errors import UserError
from tfbptt.records import Record, flatten

_PREFIX = "events.out.tfevents."
_MEASURES = (
    "accuracy.forced",
    "accuracy.free",
    "time.train_s",
    "time.step_ms",
    "parallelism.work",
    "parallelism.span",
    "memory.saved_bytes",
    "parameters",
)


class Board:
    """Writes in the caller's thread: a writer's own would disturb timings and hide a full disk."""

    def __init__(self, folder: Path, config: Record, curve: list[Record]) -> None:
        """An earlier attempt's events give way to its saved `curve`, so no point stands twice."""
        for stale in folder.glob(f"{_PREFIX}*"):
            stale.unlink()
        self._file = folder / f"{_PREFIX}{time.time():.6f}"
        # Events are stamped as if nothing but training took time, for TensorBoard's relative axis.
        self._origin = time.time() - (curve[-1]["train_s"] if curve else 0)
        columns = {
            key.removesuffix(".name"): value if isinstance(value, int | float) else str(value)
            for key, value in flatten(config).items()
            if value is not None
        }
        self._write(
            0,
            {"file_version": "brain.Event:2"},
            # A TensorBoard that is watching then forgets the earlier attempt too.
            {"session_log": SessionLog(status=SessionLog.START)},
            # The session's start alone: given an experiment summary, TensorBoard would take the
            # table's columns from one arbitrary run. Without an id, a row bears the run's name.
            {"summary": hparams_pb(columns, trial_id="")},
        )
        for point in curve:
            self.add_point(point)

    def add_point(self, point: Record) -> None:
        kinds = ("forced", "free")
        by_step = {"train/loss": point["loss"], "train/forcing": point["forcing"]}
        by_step |= {f"validation/{kind}": point[kind] for kind in kinds}
        by_time = {f"validation_by_train_ms/{kind}": point[kind] for kind in kinds}
        self._write(
            point["train_s"],
            _scalars(by_step, point["step"]),
            _scalars(by_time, round(1000 * point["train_s"])),
        )

    def add_result(self, record: Record) -> None:
        flat = flatten(record)
        values = {key.replace(".", "/"): flat[key] for key in _MEASURES}
        self._write(flat["time.train_s"], _scalars(values, record["steps"]))

    def _write(self, train_s: float, *events: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        for each in events:
            event = Event(wall_time=self._origin + train_s, **each)
            RecordWriter(buffer).write(event.SerializeToString())
        try:
            with self._file.open("ab") as stream:
                stream.write(buffer.getvalue())
        except OSError as error:
            raise UserError(
                f"Cannot write {self._file}: {error.strerror}. Free some space or choose a folder "
                "that you can write to. The last checkpoint is unchanged."
            ) from None


def _scalars(values: dict[str, float | None], step: int) -> dict[str, Any]:
    known = [{"tag": tag, "simple_value": each} for tag, each in values.items() if each is not None]
    return {"step": step, "summary": Summary(value=known)}
