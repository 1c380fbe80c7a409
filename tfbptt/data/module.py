"""The Lightning data module: windows cut from a source's parts, the same for every model."""

import math
from collections.abc import Iterator, Sized
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from tfbptt.core.batch import Batch
from tfbptt.core.errors import UserError
from tfbptt.core.streams import Stream
from tfbptt.data.dataset import Dataset, Part
from tfbptt.data.source import DEFAULT_HORIZON, Source

_GROUP_ROWS = 2**16


def windows(part: Part, series: np.ndarray, offsets: np.ndarray, steps: int) -> Batch:
    """`steps` from each offset [B] into each series [B]; past a series' end lies padding."""
    step = offsets[:, None] + np.arange(steps)
    length = part.lengths[series, None]
    rows = part.starts[series, None] + np.minimum(step, length - 1)
    mask = part.known[rows] & (step < length)
    mask[:, : part.warmup] = False
    x, y = (torch.from_numpy(values.take(rows, 0)) for values in (part.x, part.y))
    return Batch(x, y, torch.from_numpy(mask))


def whole_series(part: Part) -> Iterator[tuple[np.ndarray, Batch]]:
    """Every series once and uncut, batched with others of a like length; and their indices."""
    order = np.argsort(-part.lengths, kind="stable")
    while len(order):
        longest = int(part.lengths[order[0]])
        series, order = np.split(order, [max(_GROUP_ROWS // longest, 1)])
        yield series, windows(part, series, np.zeros_like(series), longest)


class SequenceData(pl.LightningDataModule):
    """A source's batches. Batch n depends on `seed` and n alone, so every model sees the same.

    `dataset` is the source's, where the caller has built it already.
    """

    def __init__(self, source: Source, seed: int = 0, dataset: Dataset | None = None) -> None:
        super().__init__()
        self.source, self.seed = source, seed
        self.dataset = dataset or source.build()
        train = self.dataset.train
        self.length = min(source.length, int(train.lengths.max()))
        self.horizon = source.horizon or (None if self.dataset.inputs else DEFAULT_HORIZON)

    @property
    def spec(self) -> dict[str, Any]:
        """What a module must know of this data: `Hybrid(**data.spec)`."""
        return {
            "inputs": self.dataset.inputs,
            "outputs": self.dataset.outputs,
            "head": self.dataset.protocol.head,
            "warmup": self.dataset.train.warmup,
            "horizon": self.horizon or DEFAULT_HORIZON,
        }

    @property
    def notes(self) -> list[str]:
        """What a reader of the scores should know, after the source's own notes."""
        dataset, notes = self.dataset, list(self.dataset.notes)
        for name, part in (("validation", dataset.validation), ("test", dataset.test)):
            if (steps := int(part.lengths.max()) - part.warmup) < (self.horizon or 0):
                notes.append(
                    f"The {name} part has {steps:,} steps, so its free score is that of one run of "
                    f"that length, short of the horizon of {self.horizon:,}."
                )
        scale = dataset.error_scale
        if scale.max() > 3 * scale.min():
            notes.append(
                f"The targets differ in size, and {dataset.schema['targets'][scale.argmax()]} "
                "weighs most in the test scores; a run's accuracy.free_by_target has each. "
                "Validation weighs them alike."
            )
        return notes

    def _weighted(self, part: Part) -> tuple[Part, np.ndarray]:
        """Series are drawn by their length, so that a short one is not trained on more often."""
        return part, np.cumsum(np.maximum(part.lengths, self.length))

    @cached_property
    def _training_rows(self) -> tuple[Part, np.ndarray]:
        return self._weighted(self.dataset.train)

    @cached_property
    def _refit_rows(self) -> tuple[Part, np.ndarray]:
        assert self.dataset.refit
        return self._weighted(replace(self.dataset.refit, warmup=self.dataset.train.warmup))

    def batch(self, step: int, refit: bool = False) -> Batch:
        """The training batch of that step: [batch_size, length]. A refit's has validation rows."""
        part, weights = self._refit_rows if refit else self._training_rows
        random, size = Stream.BATCHES.at(self.seed, step), self.source.batch_size
        series = np.searchsorted(weights, random.integers(weights[-1], size=size), side="right")
        offsets = random.integers(np.maximum(part.lengths[series] - self.length, 0) + 1)
        return windows(part, series, offsets, self.length)

    def train_dataloader(self) -> "TrainingBatches":
        """An epoch is as many batches as hold the training part's rows."""
        rows = len(self.dataset.train.y)
        return TrainingBatches(self, math.ceil(rows / self.length / self.source.batch_size))

    def val_dataloader(self) -> "_WholeSeries":
        return _WholeSeries(self.dataset.validation)

    def test_dataloader(self) -> "_WholeSeries":
        return _WholeSeries(self.dataset.test)


class TrainingBatches(Sized):
    """`count` batches an epoch, from where the Trainer stands. DDP shares out each batch's rows."""

    def __init__(
        self, data: SequenceData, count: int, steps_before: int = 0, refit_from: float = math.inf
    ) -> None:
        self.data, self.count = data, count
        self.steps_before, self.refit_from = steps_before, refit_from

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.data.trainer
        rank, processes = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        if self.data.source.batch_size < processes:
            raise UserError(
                f"{processes} processes need a data.batch_size of at least {processes}."
            )
        first = self.steps_before
        if trainer:
            first += trainer.global_step * trainer.accumulate_grad_batches
        for step in range(first, first + self.count):
            batch = self.data.batch(step, refit=step >= self.refit_from)
            yield batch if processes == 1 else Batch(*(each[rank::processes] for each in batch))


class _WholeSeries(Sized):
    """Not a list, which Lightning would take for one loader a batch."""

    def __init__(self, part: Part) -> None:
        self.batches = [batch for _, batch in whole_series(part)]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)
