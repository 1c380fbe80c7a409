"""Windows cut from a source's parts, the same for every model. It needs no Lightning."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tfbptt.core.batch import Batch
from tfbptt.core.options import DEFAULT_HORIZON
from tfbptt.core.records import Record, plain
from tfbptt.core.streams import Stream
from tfbptt.data.dataset import Dataset, Part
from tfbptt.data.folds import joined
from tfbptt.data.source import Source

# The most in a batch of whole series, unless a single series has more.
_GROUP_ROWS, _GROUP_VALUES = 2**16, 2**24
_OVERLAPS = 3  # in a full batch of a forecast, about this many windows score each row


def windows(part: Part, series: np.ndarray, offsets: np.ndarray, steps: int) -> Batch:
    """`steps` from each offset [B] into each series [B]. Steps outside a series are padding."""
    rows, mask = part.rows_at(series[:, None], offsets[:, None] + np.arange(steps))
    mask[:, : part.warmup] = False
    return Batch(*map(torch.from_numpy, (part.x.take(rows, 0), part.y_at(rows), mask)))


def like_lengths(part: Part, most: int = _GROUP_ROWS) -> Iterator[np.ndarray]:
    """The indices of the series, in batches of similar length. A batch has up to `most`."""
    order = np.argsort(-part.lengths, kind="stable")
    rows = min(_GROUP_ROWS, _GROUP_VALUES // (part.x.shape[1] + part.y.shape[1]))
    while len(order):
        series, order = np.split(order, [np.clip(rows // part.lengths[order[0]], 1, most)])
        yield series


def whole_series(part: Part) -> Iterator[tuple[np.ndarray, Batch]]:
    """Every series once and uncut, in batches; and their indices."""
    for series in like_lengths(part):
        yield series, windows(part, series, np.zeros_like(series), int(part.lengths[series[0]]))


class Windows:
    """A source's batches. Batch n depends on `seed` and n alone, so every model sees the same.

    `dataset` is the source's, where the caller has built it already. A `window` stands in for the
    source's length: the batch size changes to keep a batch's total of steps, and on data with
    inputs a quarter of the window is warm-up. The warm-up also covers `reach` lags.
    With `whole`, every batch is the same, and holds all rows.
    """

    def __init__(
        self,
        source: Source,
        seed: int = 0,
        dataset: Dataset | None = None,
        window: int = 0,
        reach: int = 0,
        whole: bool = False,
    ) -> None:
        self.source, self.seed, self.whole = source, seed, whole
        self.dataset = dataset or source.read()
        train = self.dataset.train
        self._wanted_length, longest = window or source.length, int(train.lengths.max())
        self.length = min(self._wanted_length, longest)
        self.warmup, self.batch_size = train.warmup, source.batch_size
        if window:
            rows = source.batch_size * min(source.length, longest)
            self.batch_size = max(round(rows / self.length), 1)
        # Data without a warm-up starts at rest, where its lags read true zeros, so it needs none.
        if train.warmup and (window or reach):
            # A window that starts inside a series needs some steps for the state to settle.
            starts_inside = not whole or self.length < longest
            settling = self.length // 4 if window and self.dataset.inputs and starts_inside else 0
            usual = min(train.warmup, self.length // 2)
            self.warmup = max(usual, settling, min(reach, 3 * self.length // 4))
        self.horizon = source.horizon or (None if self.dataset.inputs else DEFAULT_HORIZON)
        self._least_warmup = max(train.warmup, reach)
        if whole:
            self.batch_size = len(self._covering(train, self.length)[0])

    @property
    def spec(self) -> dict[str, Any]:
        """What a module must know of this data: `Hybrid(**data.spec)`."""
        return {
            "inputs": self.dataset.inputs,
            "outputs": self.dataset.outputs,
            "head": self.dataset.protocol.head,
            "warmup": self.warmup,
            "horizon": self.horizon or DEFAULT_HORIZON,
            **({"grid": list(self.dataset.grid)} if self.dataset.grid else {}),
        }

    @property
    def facts(self) -> Record:
        """What a saved model needs to work in the user's units, on the user's columns."""
        dataset = self.dataset
        scalers = {"x": vars(dataset.x_scaler), "y": vars(dataset.y_scaler)}
        if dataset.scales:
            scalers["series"] = asdict(dataset.scales)
        facts = {"schema": dataset.schema, "scalers": scalers, **self.spec}
        return plain(facts | {"warmup": dataset.train.warmup})

    @property
    def notes(self) -> list[str]:
        """What a reader of the scores should know, after the source's own notes."""
        dataset, notes = self.dataset, list(self.dataset.notes)
        for name, part in (("validation", dataset.validation), ("test", dataset.test)):
            if (steps := int(part.lengths.max()) - part.warmup) < (self.horizon or 0):
                notes.append(
                    f"The {name} part has {steps:,} steps, fewer than the horizon of "
                    f"{self.horizon:,}. So its free score comes from one free run of that length."
                )
        if dataset.train.has_blanks:
            notes.append(
                "A network reads its own output in place of a blank target, so such a batch runs "
                "step by step. Work and span are counted on a batch without blanks."
            )
        scale = dataset.error_scale
        if scale.max() > 3 * scale.min():
            largest = dataset.schema["targets"][scale.argmax() // math.prod(dataset.grid)]
            notes.append(
                f"The targets differ in size, so {largest} weighs most in the test scores. A run's "
                "accuracy.free_by_target scores each on its own. Validation weighs them equally."
            )
        return notes

    def _weighted(self, part: Part) -> tuple[Part, np.ndarray]:
        """Series are drawn by their length, so that a short one is not trained on more often."""
        part = replace(part, warmup=self.warmup)
        return part, np.cumsum(np.maximum(part.lengths, self.length))

    @cached_property
    def _training_rows(self) -> tuple[Part, np.ndarray]:
        return self._weighted(self.dataset.train)

    @cached_property
    def _refit_rows(self) -> tuple[Part, np.ndarray]:
        return self._weighted(self.dataset.refit or joined(self.dataset, self.dataset.validation))

    def _covering(self, part: Part, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The series [B] and offsets [B] of windows that score every row.

        A forecast's windows overlap, so that its free runs start from more origins.
        """
        stride = max((length - self.warmup) // (1 if self.dataset.inputs else _OVERLAPS), 1)
        # A long warm-up begins before the series, so that it costs none of the first rows.
        first = min(self._least_warmup - self.warmup, 0)
        counts = 1 + np.maximum(-((first + length - part.lengths) // stride), 0)
        offsets = np.concatenate([first + np.arange(each) * stride for each in counts])
        return np.repeat(np.arange(len(counts)), counts), offsets

    def batch(self, step: int, refit: bool = False) -> Batch:
        """The training batch of that step: [batch_size, length]. A refit's has validation rows."""
        return self.batches(range(step, step + 1), refit)[0]

    def batches(self, steps: range, refit: bool = False) -> list[Batch]:
        """The batch of each of those steps. Cut together, small ones cost less."""
        part, weights = self._refit_rows if refit else self._training_rows
        if self.whole:
            length = min(self._wanted_length, int(part.lengths.max()))
            return [windows(part, *self._covering(part, length), length)] * len(steps)
        series, offsets, size = [], [], self.batch_size
        for random in (Stream.BATCHES.at(self.seed, step) for step in steps):
            series += [weights.searchsorted(random.integers(weights[-1], size=size), "right")]
            offsets += [random.integers(np.maximum(part.lengths[series[-1]] - self.length, 0) + 1)]
        together = windows(part, np.concatenate(series), np.concatenate(offsets), self.length)
        return list(map(Batch, *(each.split(size) for each in together)))
