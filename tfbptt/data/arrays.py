"""Arrays from Python as a data set. Shapes: N sequences, T steps, I inputs, O outputs."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Dataset, Protocol, Series, Split, assemble, plain_schema
from tfbptt.data.source import SHARES, Source, check_shares, cuts_by_share
from tfbptt.data.table import Table


@dataclass(eq=False)
class Arrays(Source):
    """Inputs x, or None for a plain forecast, and targets y. NaN marks a missing value.

    [T] or [T, columns] is one series, which is split in time as a table is. [N, T, columns] is N
    sequences, of which the first train, the next validate and the last test.
    """

    x: Any = field(default=None, repr=False)
    y: Any = field(default=None, repr=False)
    _: KW_ONLY
    split: list[float] = field(default_factory=lambda: list(SHARES))
    length: int = Table.length
    batch_size: int = Table.batch_size
    warmup: int = Table.warmup

    def __post_init__(self) -> None:
        super().__post_init__()
        check_shares(self.split)
        self.y = _numbers("y", self.y)
        self.x = self.y[..., :0] if self.x is None else _numbers("x", self.x)
        if self.x.shape[:-1] != self.y.shape[:-1] or not self.y.size:
            raise UserError(
                f"x has the shape {self.x.shape} and y {self.y.shape}. Give both the same steps, "
                "as [steps, columns] or [sequences, steps, columns], and at least one target."
            )

    def build(self) -> Dataset:
        schema = plain_schema(self.x.shape[-1], self.y.shape[-1])
        inputs, targets = schema["inputs"], schema["targets"]
        if self.y.ndim == 2:
            frame = pd.DataFrame(np.hstack([self.x, self.y]), columns=[*inputs, *targets])
            keys = {each.name: getattr(self, each.name) for each in fields(Source)}
            table = Table(path=frame, inputs=inputs, targets=targets, split=self.split, **keys)
            return table.build()
        first, second = cuts_by_share(len(self.y), self.split)
        if not 0 < first < second < len(self.y):
            raise UserError(
                f"{len(self.y)} sequences are too few for data.split={self.split}. Give more, or "
                "give one long series as [steps, columns]."
            )
        series, warmup = list(map(Series, self.x, self.y)), self.window_warmup(self.y.shape[1])
        parts = series[:first], series[first:second], series[second:]
        train, validation, test = (Split(each, warmup) for each in parts)
        return assemble(train, validation, test, Protocol(), schema)


def _numbers(name: str, given: Any) -> np.ndarray:
    try:
        values = None if np.iscomplexobj(given) else np.asarray(given).astype(float)
    except (TypeError, ValueError, RuntimeError):
        values = None
    if values is None or not 1 <= values.ndim <= 3 or np.isinf(values).any():
        raise UserError(
            f"{name} is no array of finite numbers with one to three dimensions. Give "
            "Arrays(x, y), with x=None for a plain forecast, and NaN for a missing value."
        )
    return values[:, None] if values.ndim == 1 else values
