"""The data on which a comparison chooses: without its test rows, and cut into folds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tfbptt.data.dataset import Dataset, Part, Series, Split, assemble
from tfbptt.data.source import CONTEXT, Source
from tfbptt.data.table import Table

FEW_ROWS = 5000  # outside the test part; with more, one validation part is enough
_MORE_FOLDS = 3  # beside the validation part
_LARGEST_SHARE = 0.15  # of the training rows, in one fold of a forecast
_FEWEST_ROWS = 4  # of a series, before or in a fold
_FIRST_CONTEXT = 64  # a series' first rows, which no fold scores


def without_test_rows(dataset: Dataset, source: Source) -> Dataset:
    """Puts the validation rows in place of the test rows, so that those decide nothing.

    The test part's warm-up limits how far back a model may read. In a test file it depends on the
    file's length and times, so for a table it is taken from the user's keys instead.
    """
    warmup = dataset.test.warmup
    if isinstance(source, Table):
        warmup = source.warmup if source.test_continues is False else dataset.validation.warmup
    return replace(dataset, test=replace(dataset.validation, warmup=warmup), other_tests={})


def _scored_rows(part: Part) -> int:
    return int(part.known_from(part.warmup).sum())


def has_few_rows(dataset: Dataset) -> bool:
    """Whether it is a table of numbers that is short enough to be cross-validated."""
    numbers = dataset.is_tabular and dataset.protocol.head == "gaussian"
    return numbers and len(dataset.train.y) + _scored_rows(dataset.validation) <= FEW_ROWS


def joined(dataset: Dataset, *held_out: Part) -> Part:
    """The training part with those parts' rows. A series rejoins the one that it continues.

    The training part's series come first, in their order.
    """
    parts = dataset.train, *held_out
    x, y, known = (np.concatenate([getattr(p, key) for p in parts]) for key in ("x", "y", "known"))
    series: list[np.ndarray] = []  # of rows among those of all parts
    sources: list[tuple[Part, int]] = []
    latest: dict[object, int] = {}  # by label, or else by place
    for offset, part in zip(np.cumsum([0, *(len(p.y) for p in parts)]), parts, strict=False):
        for number, (start, length) in enumerate(zip(part.starts, part.lengths, strict=True)):
            rows = offset + start + np.arange(length)
            key = part.labels[number] if len(part.labels) else number
            context = rows[: part.warmup * bool(offset)]
            end = series[latest[key]][-len(context) :] if key in latest else rows[:0]
            if len(end) == len(context) > 0 and (y[end] == y[context])[known[context]].all():
                series[latest[key]] = np.r_[series[latest[key]], rows[part.warmup :]]
            else:
                latest[key] = len(series)
                series.append(rows)
                sources.append((part, number))
    rows, lengths = np.concatenate(series), np.array(list(map(len, series)))
    labels = [part.labels[number] for part, number in sources if len(part.labels)]
    whole = Part(x[rows], y[rows], known[rows], lengths, dataset.train.warmup, grid=dataset.grid)
    whole = replace(whole, bridges=dataset.train.bridges, labels=labels)
    if dataset.scales:
        scalers = [part.scalers.pick(number) for part, number in sources if part.scalers]
        whole = replace(whole, scalers=type(dataset.y_scaler).stacked(scalers))
    return whole


def folds_of(dataset: Dataset, reach: int = 0, horizon: int | None = None) -> list[Dataset]:
    """Data sets that each validate on different training rows, and are scaled without those.

    Together with the data set itself, they make a cross-validation.
    `reach` is how many steps back a model must be able to read. With a `horizon`, even a
    model with inputs is a forecast.
    """
    if not has_few_rows(dataset):
        return []
    train, whole = dataset.train, joined(dataset, dataset.validation)
    x, y = dataset.x_scaler.unscale(whole.x), dataset.in_units(whole, whole.y, whole.series)
    y[~whole.known] = np.nan
    series = list(map(Series, *(np.split(each, whole.starts[1:]) for each in (x, y))))
    forecast = not dataset.inputs or dataset.scales is not None or horizon is not None
    apart = len(series) > len(train.lengths)  # the validation part has series of its own
    if len(train.lengths) >= _MORE_FOLDS and (apart or not forecast):
        splits = _by_series(series, whole, train)
    elif not dataset.validation.warmup:  # its series start at rest, and cannot be cut
        return []
    elif forecast:
        splits = _forwards(series, train, _scored_rows(dataset.validation))
    else:
        splits = _on_both_sides(series, train, max(reach, _FIRST_CONTEXT))
    knee, own_scales = dataset.y_scaler.knee, bool(dataset.scales)
    keys = {"logarithm": [] if knee is None else (knee > 0).tolist(), "own_scales": own_scales}
    folds = []
    for training, held_out in splits:
        if min(map(_known_rows, (training, held_out))) >= _FEWEST_ROWS:
            parts = training, held_out, held_out  # nothing is tested on a fold
            fold = assemble(*parts, dataset.protocol, dataset.schema, **keys)
            folds.append(replace(fold, checksums=dataset.checksums))
    return folds


def _known_rows(split: Split) -> int:
    return sum(int((~np.isnan(each.y[split.warmup :]).any(1)).sum()) for each in split.series)


def _by_series(series: Sequence[Series], whole: Part, train: Part) -> Iterator[tuple[Split, Split]]:
    for chosen in np.array_split(np.arange(len(train.lengths)), _MORE_FOLDS):
        others = [n for n in range(len(series)) if n not in chosen]
        labels = [[whole.labels[n] for n in each if whole.labels] for each in (others, chosen)]
        held_out = [series[n].cut(0, train.lengths[n]) for n in chosen]
        training = Split([series[n] for n in others], train.warmup, labels[0])
        yield training, Split(held_out, train.warmup, labels[1])


def _forwards(series: Sequence[Series], train: Part, rows: int) -> Iterator[tuple[Split, Split]]:
    """A forecast trains only on the rows before its fold. A fold has about `rows` rows."""
    sizes = (train.lengths * min(rows / len(train.y), _LARGEST_SHARE)).astype(int)
    for count in range(_MORE_FOLDS, 0, -1):
        starts = train.lengths - count * sizes
        blocks, first = list(zip(series, starts, starts + sizes, strict=False)), int(starts.min())
        before = [each.cut(0, start) for each, start, _ in blocks]
        context = min(CONTEXT, first)
        held_out = Split([s.cut(a - context, b) for s, a, b in blocks], context, train.labels)
        yield Split(before, min(train.warmup, first // 2), train.labels), held_out


def _on_both_sides(
    series: Sequence[Series], train: Part, context: int
) -> Iterator[tuple[Split, Split]]:
    """A model with inputs trains on the rows on both sides, and reads none of the fold's."""
    first = min(context, int(train.lengths.min()) // 4)
    edges = np.linspace(first, train.lengths, _MORE_FOLDS + 1).astype(int)
    for starts, stops in pairwise(edges):
        blocks, context = list(zip(series, starts, stops, strict=False)), min(CONTEXT, *starts)
        training = [s.cut(0, a) for s, a, _ in blocks] + [s.cut(b, len(s.y)) for s, _, b in blocks]
        held_out = Split([s.cut(a - context, b) for s, a, b in blocks], int(context))
        yield Split([*training, *series[len(blocks) :]], train.warmup), held_out
