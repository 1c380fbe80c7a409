"""Forecasts of NumPy arrays [sequences, steps, channels, *grid]. A model reads each step flat."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.predictor.rollout import VALUES_AT_ONCE, Rollout


def forecast_array(
    start: Callable[..., Rollout], grid: tuple[int, ...], history: Any, steps: int, x: Any
) -> np.ndarray:
    """The `steps` after each sequence of the history. `start(batch=N)` starts N sequences."""
    rollout = start()
    inputs, targets = len(rollout.x_scaler.mean), len(rollout.y_scaler.mean)
    classes = rollout.classes
    if classes and getattr(history, "ndim", None) == 2:  # [sequences, steps], as in training
        return forecast_array(start, grid, history[..., None], steps, x)[..., 0]
    y = _flat_steps("The history", history, targets, grid)
    count, known = y.shape[:2]
    if x is None and inputs:
        raise UserError("This model needs its inputs. Give x for the history and the forecast.")
    if x is not None and not inputs:
        raise UserError("This model has no inputs. Leave x out.")
    x = np.empty((count, known + steps, 0, *grid)) if x is None else x
    x = _flat_steps("x", x, inputs, grid, (count, known + steps))
    if classes and len(bad := np.setdiff1d(y[~np.isnan(y)], np.arange(classes))):
        raise UserError(f"The history holds {bad[0]:g}. Give classes from 0 to {classes - 1}.")
    forecast = np.empty((count, steps, targets), int if classes else float)
    for batch in _batches(y):
        rollout = start(batch=len(batch))
        rollout.advance(x[batch, :known], y[batch])
        forecast[batch] = rollout.in_units(rollout.advance(x[batch, known:]))
    return forecast.reshape(count, steps, -1, *grid)


def _flat_steps(
    name: str, given: Any, columns: int, grid: tuple[int, ...], lengths: tuple[int, ...] = ()
) -> np.ndarray:
    """[sequences, steps, columns], with NaN where masked. `lengths` fixes the first two sizes."""
    values: np.ndarray | None
    try:
        values = None if np.iscomplexobj(given) else np.ma.asarray(given, float).filled(np.nan)
    except (TypeError, ValueError, RuntimeError):
        values = None
    if values is None or np.isinf(values).any():
        raise UserError(f"{name} is not an array of finite numbers. Write NaN for a missing value.")
    step = (columns // math.prod(grid), *grid)
    if lengths and values.shape == (*lengths, step[0]):  # inputs without axes of space
        return np.repeat(values, math.prod(grid), 2)
    if values.shape != (*(lengths or values.shape[:2]), *step) or not len(values):
        needed = ", ".join(map(str, (*(lengths or ("sequences", "steps")), *step)))
        both = ", whose steps are those of the history and of the forecast" if lengths else ""
        raise UserError(
            f"{name} has the shape {values.shape}, and this model needs ({needed}){both}."
        )
    return np.asarray(values).reshape(*values.shape[:2], columns)


def _batches(y: np.ndarray) -> list[np.ndarray]:
    """The sequences of y [B, T, O] that can run together: those with the same blank steps."""
    kinds = np.unique(np.isnan(y).all(2), axis=0, return_inverse=True)[1].ravel()
    most = int(np.clip(VALUES_AT_ONCE // y.shape[2], 1, 256))
    alike = (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1))
    return [each[start : start + most] for each in alike for start in range(0, len(each), most)]
