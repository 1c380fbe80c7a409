"""Predictions as a DataFrame: its columns, and the digits of them that carry information."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfbptt.data.scales import Scaler

_EPSILON = float(np.finfo(np.float32).eps)


def frame_of(
    outputs: Sequence[np.ndarray], targets: list[str], labels: Mapping[str, pd.Index]
) -> pd.DataFrame:
    """From each series' targets [T, O], or with each one's low and high end [T, 3 O]."""
    values = np.concatenate([each for each in outputs if len(each)])
    frame = pd.DataFrame(values[:, : len(targets)], columns=targets)
    ends = (name for name, _ in _ends(targets))
    for name, column in (*zip(ends, values.T[len(targets) :], strict=False), *labels.items()):
        frame.insert(frame.shape[1], name, column, allow_duplicates=True)
    return frame


def rounded_frame(
    predictions: pd.DataFrame, targets: list[str], scaler: Scaler | None
) -> pd.DataFrame:
    """To float32's digits on the scaler's scale, or without one on each value's own."""
    frame = predictions.copy()
    places = dict(_ends(targets)) | {name: place for place, name in enumerate(targets)}
    for column, (name, dtype) in enumerate(frame.dtypes.items()):
        if (target := places.get(name)) is None or dtype.kind != "f":
            continue
        mean, std = (scaler.mean[target], scaler.std[target]) if scaler else (0.0, 0.0)
        frame.isetitem(column, _as_computed(frame.iloc[:, column].to_numpy(), mean, std))
    return frame


def _ends(targets: list[str]) -> list[tuple[str, int]]:
    """The columns of intervals, each with its target's place."""
    places = enumerate(targets)
    return [(f"{name}_{end}", place) for place, name in places for end in ("low", "high")]


def _as_computed(values: np.ndarray, mean: float, std: float) -> np.ndarray:
    """Values [T] to the digits that float32 held while they were less `mean` and over `std`."""
    resolution = _EPSILON * np.maximum(np.abs(values - mean), std)
    places = np.floor(-np.log10(np.maximum(resolution, np.finfo(float).tiny))).astype(int)
    pairs = zip(values.tolist(), places.tolist(), strict=True)
    # NumPy's round scales by a power of ten, which leaves stray digits in very small values.
    return np.array([round(value, place) + 0.0 for value, place in pairs])
