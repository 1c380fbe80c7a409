"""The Lightning data module, and its loaders."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from tfbptt.core.batch import Batch, held
from tfbptt.core.errors import UserError
from tfbptt.core.options import ModuleOptions
from tfbptt.core.records import Record
from tfbptt.data.dataset import Dataset, Part, Protocol, plain_schema
from tfbptt.data.scales import Scaler
from tfbptt.data.source import Source
from tfbptt.data.windows import Windows, like_lengths, whole_series

_AHEAD_BATCHES, _AHEAD_VALUES = 32, 2**16  # the most that are prepared together


class SequenceData(Windows, pl.LightningDataModule):
    """A source's batches for a Trainer. Batch n depends on `seed` and n alone."""

    def __init__(
        self, source: Source, seed: int = 0, dataset: Dataset | None = None, **window_keys: Any
    ) -> None:
        pl.LightningDataModule.__init__(self)
        Windows.__init__(self, source, seed, dataset, **window_keys)
        # An epoch is as many batches as hold the training part's rows.
        self.epoch = math.ceil(len(self.dataset.train.y) / self.length / self.batch_size)
        self.refitting = False  # whether training batches have validation rows too

    def train_dataloader(self) -> "TrainingBatches":
        options = getattr(self.trainer and self.trainer.lightning_module, "options", None)
        self.whole = getattr(options, "full_batch", self.whole)
        return TrainingBatches(self)

    def val_dataloader(self) -> "HeldOut":
        return HeldOut(self, self.dataset.validation)

    def test_dataloader(self) -> "HeldOut":
        return HeldOut(self, self.dataset.test)

    def predict_dataloader(self) -> "HeldOut":
        return self.test_dataloader()


@dataclass(eq=False)
class TrainingBatches:
    """An epoch's batches, from the Trainer's step on. Under DDP each process takes its share."""

    data: SequenceData

    def __len__(self) -> int:
        return self.data.epoch

    def __iter__(self) -> Iterator[Batch]:
        data, trainer = self.data, self.data.trainer
        rank, processes = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        data.source.check_shared_by(processes)
        first = trainer.global_step * trainer.accumulate_grad_batches if trainer else 0
        values = data.batch_size * data.length * (data.dataset.inputs + data.dataset.outputs)
        stop, ahead, ready = first + data.epoch, max(_AHEAD_VALUES // values, 1), {}
        for step in range(first, stop):
            if (key := (step, data.refitting)) not in ready:
                steps = range(step, min(step + min(ahead, _AHEAD_BATCHES), stop))
                keys = ((each, data.refitting) for each in steps)
                ready = dict(zip(keys, data.batches(steps, data.refitting), strict=True))
            batch = ready[key]
            yield batch if processes == 1 else Batch(*(each[rank::processes] for each in batch))


@dataclass(eq=False)
class HeldOut:
    """A part's whole series. Not a list, which Lightning would take for one loader a batch."""

    data: SequenceData
    part: Part

    def __len__(self) -> int:
        return len(list(like_lengths(self.part)))

    def __iter__(self) -> Iterator[Batch]:
        return (batch for _, batch in whole_series(self.part))

    def in_units(self, o: torch.Tensor, index: int) -> torch.Tensor:
        """The outputs [B, T, O] for the batch of that index, in the data's own units."""
        series = list(like_lengths(self.part))[index][:, None]
        scaled = o.double().cpu().numpy()
        return torch.from_numpy(self.data.dataset.in_units(self.part, scaled, series))

    @classmethod
    def of_batches(cls, batches: list[Batch], spec: ModuleOptions) -> "HeldOut":
        """A user's own batches as they are: each row is a series, up to its last target."""
        rows = [
            [each[: int(mask.nonzero().max()) + 1] for each in (x, y, mask)]
            for batch in batches
            for x, y, mask in zip(*batch.to("cpu"), strict=True)
            if mask.any()
        ]
        x, y, known = (torch.cat(each).numpy() for each in zip(*rows, strict=True))
        lengths = np.array([len(each) for each, _, _ in rows])
        part = Part(x, y, known, lengths, min(spec.warmup, int(lengths.max()) - 1), bridges=False)
        dataset = Dataset(
            train=part,
            validation=part,
            test=part,
            protocol=Protocol(
                head=spec.head,
                metric="rmse" if spec.head == "gaussian" else "accuracy",
                classes=spec.outputs if spec.head == "categorical" else 0,
            ),
            x_scaler=Scaler.identity(spec.inputs),
            y_scaler=Scaler.identity(y.shape[1]),
            schema=plain_schema(spec.inputs, y.shape[1]),
        )
        source = Source(horizon=None if spec.inputs else spec.horizon)
        return cls(SequenceData(source, dataset=dataset), part)


def facts_of(trainer: Any) -> Record | None:
    """The `facts` of the `SequenceData` that a Trainer was given, itself or as its loader."""
    loader = trainer.train_dataloader
    data = loader.data if isinstance(loader, TrainingBatches) else trainer.datamodule
    return data.facts if isinstance(data, SequenceData) else None


def as_batch(given: Any, spec: ModuleOptions) -> Batch:
    """From what a user's own loader gives: (x, y) or (x, y, mask), with a mask of any type.

    A step with a NaN in y carries no loss. A NaN in x repeats the last known input.
    """
    if isinstance(given, Batch):
        return given
    ranks = [getattr(each, "ndim", 0) for each in given] if isinstance(given, Sequence) else []
    if len(ranks) < 2 or min(ranks[:2]) < 3 or ranks[2:] not in ([], [2]):
        raise UserError(
            "A batch must be (x, y) or (x, y, mask), with x and y as [batch, steps, columns] and "
            "the mask as [batch, steps]. Change the DataLoader to give that."
        )
    x, y, rest = given[0].flatten(2), given[1].flatten(2), given[2:]  # a field's points too
    columns = spec.inputs, 1 if spec.head == "categorical" else spec.outputs
    if (x.shape[2], y.shape[2]) != columns or x.shape[:2] != y.shape[:2]:
        raise UserError(
            f"The module needs x and y as [batch, steps, columns], with {columns[0]} and "
            f"{columns[1]} columns. The DataLoader gave {list(x.shape)} and {list(y.shape)}."
        )
    known = y.isfinite().all(-1)
    mask = known & rest[0].bool() if rest else known
    if rest and not ((rest[0] == 0) | (rest[0] == 1)).all():
        raise UserError("A mask says which steps carry a loss, and is no weight. Give 0 or 1.")
    return Batch(held(x), y if spec.head == "gaussian" else held(y), mask)
