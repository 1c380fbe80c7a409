"""The length of the data's season, from the training part alone."""

from collections.abc import Sequence

import numpy as np

from tfbptt.data.dataset import Dataset

_LONGEST = 400
_ROWS = 50_000
_CLEAR_CORRELATION = 0.3


def season_of(dataset: Dataset) -> int:
    """The period that the time column shows, or else the season that the first target shows."""
    if period := dataset.schema.get("period"):
        return int(period)
    return season_in(np.split(dataset.train.y, dataset.train.starts[1:]))


def season_in(ys: Sequence[np.ndarray]) -> int:
    """The lag at which the first target's changes clearly repeat in the series [T, O], or 0.

    Each series counts alike, up to `_ROWS` rows in all.
    """
    ys = sorted(ys, key=len, reverse=True)
    lags = np.arange(min(_LONGEST, min(len(ys[0]), _ROWS) // 3))
    if len(lags) < 4:
        return 0
    products, rows = np.zeros(len(lags)), 0
    for y in ys:
        if rows >= _ROWS or len(y) < 3:
            break
        changes = np.nan_to_num(np.diff(y[:_ROWS, 0].astype(np.float64)))
        changes, rows = changes - changes.mean(), rows + len(y)
        size = len(changes) + len(lags)  # padded, so that no product wraps around
        own = np.fft.irfft(np.abs(np.fft.rfft(changes, size)) ** 2, size)[: len(lags)]
        products += own / (own[0] or 1)
    # Smooth data correlates with its near past, so only lags after a negative correlation count.
    returned = np.where(np.maximum.accumulate(products < 0), products, 0)
    if returned.max() <= _CLEAR_CORRELATION * products[0]:
        return 0
    # A season's multiples score alike, so take the first peak that is nearly the highest.
    peaks = (returned >= 0.9 * returned.max()) & (returned >= np.roll(returned, -1))
    return int(peaks.argmax())


def differences_of(dataset: Dataset, most: int) -> list[int]:
    """The lags, up to `most`, over which it is worth forecasting changes: the season, and 1."""
    lags, most = dict.fromkeys((season_of(dataset), 1)), min(most, dataset.context)
    return [lag for lag in lags if 0 < lag <= most and dataset.train.known_across(lag).any()]
