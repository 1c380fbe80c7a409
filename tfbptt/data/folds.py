"""The data as a comparison's choices see it: without its test rows, and with more blocks."""

from dataclasses import replace

import numpy as np

from tfbptt.data.dataset import Dataset, Series, Split, assemble
from tfbptt.data.source import CONTEXT, Source
from tfbptt.data.table import Table

SHORT = 400  # validation steps, below which one block tells too little
_MORE_BLOCKS = 2
_LARGEST_SHARE = 0.22  # of the training rows, in one block
_FEWEST_ROWS = 4  # of a series, before a block


def without_test_rows(dataset: Dataset, source: Source) -> Dataset:
    """With the validation rows in their place, so that they cannot limit how far a model reads.

    A test file's warm-up follows from its length and its times. What counts here is the keys.
    """
    warmup = dataset.test.warmup
    if isinstance(source, Table):
        warmup = source.warmup if source.test_continues is False else dataset.validation.warmup
    return replace(dataset, test=replace(dataset.validation, warmup=warmup), other_tests={})


def folds_of(dataset: Dataset) -> list[Dataset]:
    """Each validates on an earlier block, and is scaled by its own training rows alone.

    A forecast trains on the rows before its block. A model with inputs has those after it too.
    """
    if not dataset.is_tabular:
        return []
    train, validation = dataset.train, dataset.validation
    scored = int((validation.known & (validation.steps >= validation.warmup)).sum())
    if scored >= SHORT or dataset.protocol.head != "gaussian" or not validation.warmup:
        return []
    x, y = dataset.x_scaler.unscale(train.x), dataset.in_units(train, train.y, train.series)
    y[~train.known] = np.nan
    series = list(map(Series, *(np.split(each, train.starts[1:]) for each in (x, y))))
    sizes = (train.lengths * min(scored / len(y), _LARGEST_SHARE)).astype(int)
    folds = []
    for count in range(1, _MORE_BLOCKS + 1):
        starts = train.lengths - count * sizes
        blocks = list(zip(series, starts, starts + sizes, strict=True))
        known = sum(int((~np.isnan(each.y[a:b]).any(1)).sum()) for each, a, b in blocks)
        before = [each.cut(0, start) for each, start, _ in blocks]
        warmup = min(train.warmup, int(starts.min()) // 2)
        learnt = any((~np.isnan(each.y[warmup:]).any(1)).any() for each in before)
        if starts.min() < _FEWEST_ROWS or known < scored / 4 or not learnt:
            break
        context = min(CONTEXT, int(starts.min()))
        held_out = Split([s.cut(a - context, b) for s, a, b in blocks], context, train.labels)
        training = Split(before, warmup, train.labels)
        if dataset.inputs and not dataset.scales:
            training = Split(before + [s.cut(stop, len(s.y)) for s, _, stop in blocks], warmup)
        knee, scales = dataset.y_scaler.knee, dataset.scales
        logarithm = [] if knee is None else (knee > 0).tolist()
        parts = training, held_out, held_out  # nothing is tested on a fold
        fold = assemble(
            *parts, dataset.protocol, dataset.schema, logarithm=logarithm, own_scales=bool(scales)
        )
        folds.append(replace(fold, checksums=dataset.checksums))
    return folds
