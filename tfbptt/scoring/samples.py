"""True and predicted values at the start of the test part, for a record's pictures.

Shapes: T steps, K columns that are kept.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tfbptt.core.batch import Forecaster, map_carries, tensor_of
from tfbptt.core.machine import true_float32
from tfbptt.core.records import Record
from tfbptt.data.dataset import Dataset
from tfbptt.data.windows import Windows, windows
from tfbptt.network.heads import FEEDBACK_RULES, HEADS
from tfbptt.scoring.bridging import bridged
from tfbptt.scoring.passes import rows_in_a_call

_STEPS = 240
_MOST_SAMPLES = 12
_FIELD_SIDE, _CARD_SIDE = 128, 64  # the most steps, and points, of a field's two samples
_FIELD_DIGITS = 3


def samples(model: Forecaster, data: Windows) -> list[Record]:
    """The first few targets and series: forced, and free for a horizon at a time.

    A field's channel is represented by the point in the middle of its grid.
    """
    dataset, found = data.dataset, []
    labels, targets = dataset.test.labels, dataset.schema["targets"]
    count = _MOST_SAMPLES if dataset.protocol.head == "gaussian" else 1
    line = _first_axis(dataset)
    columns = np.arange(line[len(line) // 2], dataset.test.y.shape[1], math.prod(dataset.grid))
    for series in range(max(len(labels), 1)):
        runs = _runs(model, dataset, series, data.horizon, columns[:count])
        group = {"group": labels[series]} if labels else {}
        for column, target in enumerate(targets[: len(columns[:count])]):
            values = {key: each[:, column] for key, each in runs.items()}
            found.append({"target": target, **values, **group})
        if len(found) >= _MOST_SAMPLES:
            break
    return found[:_MOST_SAMPLES]


def field_sample(model: Forecaster, data: Windows) -> tuple[Record, Record]:
    """One free run of the first channel and its truth, as [steps, points] along the first axis.

    The second is a coarser copy for a small picture, with the steps and points that it covers.
    """
    dataset, line = data.dataset, _first_axis(data.dataset)
    runs = _runs(model, dataset, 0, None, _thinned(line, _FIELD_SIDE))
    digits = _FIELD_DIGITS - math.floor(math.log10(dataset.error_scale[0]))
    with np.errstate(over="ignore"):  # so long a run may overflow where the scored ones do not
        fine = {key: _thinned(runs[key], _FIELD_SIDE).round(digits) for key in ("truth", "free")}
    coarse = {k: _thinned(_thinned(each, _CARD_SIDE).T, _CARD_SIDE).T for k, each in fine.items()}
    return fine, coarse | {"steps": len(runs["truth"]), "points": len(line)}


def _first_axis(dataset: Dataset) -> np.ndarray:
    """The first channel's columns along the first axis of space, in the middle of the others."""
    grid = dataset.grid or (1,)
    middle = [size // 2 for size in grid[1:]]
    return np.asarray(np.ravel_multi_index([np.arange(grid[0]), *middle], grid))


def _thinned(values: np.ndarray, most: int) -> np.ndarray:
    return values[:: math.ceil(len(values) / most)]


@torch.no_grad()
@true_float32()
def _runs(
    model: Forecaster, dataset: Dataset, series: int, horizon: int | None, columns: np.ndarray
) -> dict[str, np.ndarray]:
    """`truth`, `free` and `forced` [T, K] of a test series after its warm-up, in the scores' unit.

    The free run starts again from the truth after each horizon.
    """
    part, protocol = dataset.test, dataset.protocol
    stop = min(int(part.lengths[series]), part.warmup + _STEPS)
    carry = free_carry = model.start(1)
    device, at_once = tensor_of(carry).device, rows_in_a_call(part, dataset.outputs, carry)

    def in_units(values: np.ndarray) -> np.ndarray:
        values, factor = values.astype(float), protocol.unit_factor
        values = values if factor is None else factor * dataset.in_units(part, values, series)
        return values[:, columns]

    def predicted(o: Tensor) -> np.ndarray:
        modes = FEEDBACK_RULES[HEADS[protocol.head].mode_rule](o[0])
        modes = modes.argmax(-1, keepdim=True) if protocol.head == "categorical" else modes
        return in_units(modes.double().cpu().numpy())

    origins, found = range(part.warmup, stop, horizon or stop), []
    for start, end in pairwise(sorted({*range(0, stop, at_once), *origins, stop})):
        x, y, _ = windows(part, np.array([series]), np.array([start]), end - start).to(device)
        if start in origins:
            free_carry = map_carries(Tensor.clone, carry)
        forced, carry = bridged(model, x, y, carry)
        if start >= part.warmup:
            free, free_carry = model.free(x, free_carry)
            rows = part.starts[series] + np.arange(start, end)
            truth = np.where(part.known[rows, None], in_units(part.truth[rows]), np.nan)
            found.append((truth, predicted(free), predicted(forced)))
    joined = map(np.concatenate, zip(*found, strict=True))
    return dict(zip(("truth", "free", "forced"), joined, strict=True))
