"""A data set of fields, or of any sequences that outgrow memory. It is scaled by channel."""

import math
from typing import Any, cast

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Dataset, Part, Protocol, Split, check_scored
from tfbptt.data.scales import Scaler
from tfbptt.data.sequences import MOST_LOADED, Rows, Sequences

# A run validates ten times, so a large validation part would take longer than its training.
MOST_VALIDATED = 2**22  # values
_FEWEST_VALIDATED = 512  # steps, however large each is


def assemble_fields(
    train: Split,
    validation: Split,
    test: Split,
    protocol: Protocol,
    schema: dict[str, Any],
    notes: list[str],
) -> Dataset:
    """As `assemble`, for series whose x and y are [T, channels, *grid]. x may have no grid."""
    training_x, training_y = _sequences(train)
    grid, numbers = training_y.grid, protocol.head == "gaussian"
    x_scaler = training_x.scaler()
    y_scaler = training_y.scaler() if numbers else Scaler.identity(1)
    thinned = _thinned(validation, math.prod(grid) * training_y.channels, notes)

    def scaled(name: str, split: Split) -> Part:
        inputs, targets = _sequences(split)
        x, y = Rows.checked("x", inputs, x_scaler, grid), Rows.checked("y", targets, y_scaler, grid)
        if grid and not y.complete.any():
            raise UserError(
                f"Every step of the {name} part lacks a value of y, and only complete steps are "
                "scored. If some points never have a value, such as land in a sea, fill them with "
                "a constant."
            )
        check_scored(name, np.split(y.complete, targets.lengths.cumsum()[:-1]), split.warmup)
        y_rows = _loaded_if_small(y) if numbers else np.asarray(y).astype(np.int64)
        x_rows = _loaded_if_small(x)
        return Part(x_rows, y_rows, y.complete, targets.lengths, split.warmup, grid=grid)

    return Dataset(
        train=scaled("training", train),
        validation=scaled("validation", thinned),
        test=scaled("test", test),
        protocol=protocol,
        x_scaler=x_scaler.map(lambda each: each.repeat(math.prod(grid))),
        y_scaler=y_scaler.map(lambda each: each.repeat(math.prod(grid))),
        schema=schema | {"period": 1},  # no season is looked for
        notes=tuple(notes),
        thinned=thinned is not validation,
    )


def _thinned(validation: Split, width: int, notes: list[str]) -> Split:
    """Shrinks a large validation part to every nth series, and a long series to its start."""
    most = max(MOST_VALIDATED // width, _FEWEST_VALIDATED)
    steps = sum(len(each.y) - validation.warmup for each in validation.series)
    if steps <= most:
        return validation
    chosen = validation.series[:: math.ceil(steps / most)]
    kept = [each.cut(0, validation.warmup + most) for each in chosen]
    notes.append(
        f"To stay quick, validation scores {sum(len(e.y) - validation.warmup for e in kept):,} of "
        f"its {steps:,} steps. The test part is scored in full."
    )
    return validation._replace(series=kept)


def _sequences(split: Split) -> tuple[Sequences, Sequences]:
    x, y = zip(*split.series, strict=True)
    return Sequences(x), Sequences(y)


def _loaded_if_small(rows: Rows) -> np.ndarray:
    return np.asarray(rows) if math.prod(rows.shape) <= MOST_LOADED else cast(np.ndarray, rows)
