"""A run's TensorBoard events: the same tags for every model."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from tfbptt.records import Record, flatten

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
    def __init__(self, folder: Path, config: Record, curve: list[Record]) -> None:
        """An earlier attempt's events give way to its saved `curve`, so no point stands twice."""
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._writer = SummaryWriter(str(folder))
        columns = {
            key.removesuffix(".name"): value if isinstance(value, int | float) else str(value)
            for key, value in flatten(config).items()
            if value is not None
        }
        # The session's start alone: given an experiment summary, TensorBoard would take the
        # table's columns from one arbitrary run.
        self._writer._get_file_writer().add_summary(hparams(columns, {})[1])
        for point in curve:
            self.add_point(point)

    def add_point(self, point: Record) -> None:
        step, milliseconds = point["step"], round(1000 * point["train_s"])
        self._scalar("train/loss", point["loss"], step)
        self._scalar("train/forcing", point["forcing"], step)
        for kind in ("forced", "free"):
            self._scalar(f"validation/{kind}", point[kind], step)
            self._scalar(f"validation_by_train_ms/{kind}", point[kind], milliseconds)
        self._writer.flush()

    def add_result(self, record: Record) -> None:
        flat = flatten(record)
        for key in _MEASURES:
            self._scalar(key.replace(".", "/"), flat[key], record["steps"])

    def close(self) -> None:
        self._writer.close()

    def _scalar(self, tag: str, value: float | None, step: int) -> None:
        if value is not None:
            self._writer.add_scalar(tag, value, step)
