"""The length of the data's season, from the training part alone."""

import numpy as np

from tfbptt.data.dataset import Dataset

_LONGEST = 400
_ROWS = 50_000
_CLEAR_CORRELATION = 0.3


def season_of(dataset: Dataset) -> int:
    """The calendar's period if the time column gave one, else the lag at which the first target's
    changes clearly repeat, else 0."""
    if period := dataset.schema.get("period"):
        return int(period)
    part = dataset.train
    longest = int(part.lengths.argmax())
    y = part.y[part.starts[longest] :][: min(part.lengths[longest], _ROWS), 0].astype(np.float64)
    lags = np.arange(min(_LONGEST, len(y) // 3))
    if len(lags) < 4:
        return 0
    changes = np.diff(y) - np.diff(y).mean()
    products = np.array([changes[lag:] @ changes[: len(changes) - lag] for lag in lags])
    # Smooth data correlates with its near past; a season is a return after a fall below zero.
    returned = np.where(np.maximum.accumulate(products < 0), products, 0)
    if returned.max() <= _CLEAR_CORRELATION * products[0]:
        return 0
    # Its multiples score alike, so take the first peak that is about as high as the highest.
    peaks = (returned >= 0.9 * returned.max()) & (returned >= np.roll(returned, -1))
    return int(peaks.argmax())


def differences_of(dataset: Dataset, most: int) -> list[int]:
    """The lags, up to `most`, over which it is worth forecasting changes: the season, and 1."""
    part = dataset.train
    lags = dict.fromkeys((season_of(dataset), 1))
    return [
        lag
        for lag in lags
        if 0 < lag <= min(most, dataset.context) and part.known_across(lag).any()
    ]
