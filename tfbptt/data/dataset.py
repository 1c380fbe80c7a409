"""What every source hands to every model: three parts, scaled by the first alone.

Shapes: R rows, N series, I inputs, O outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfbptt.core.errors import UserError, check_choice
from tfbptt.data.imputing import imputed
from tfbptt.data.scales import Scaler, Scales, knee_of, naive_error
from tfbptt.data.sequences import Rows

# The metrics that suit each head. MASE follows from a table's own scales.
_METRICS = {
    "gaussian": ("rmse", "mse", "mae", "mase"),
    "categorical": ("accuracy", "nll"),
    "bernoulli": ("accuracy", "nll"),
}


class Series(NamedTuple):
    """Consecutive steps in the data's own units. NaN marks a missing value."""

    x: np.ndarray  # [T, I]; I may be 0
    y: np.ndarray  # [T, O], or [T, 1] indices of symbols

    def cut(self, start: int, stop: int) -> "Series":
        return Series(self.x[start:stop], self.y[start:stop])


@dataclass(frozen=True)
class Part:
    """Scaled series, end to end. The first `warmup` steps of each are read but never scored."""

    # For arrays that outgrow memory, these two are `Rows`: index them by an array of rows.
    x: np.ndarray  # [R, I] float32
    y: np.ndarray  # [R, O] float32, or [R, 1] int64
    known: np.ndarray  # [R] bool: every target of the step was observed
    lengths: np.ndarray  # [N]
    warmup: int
    labels: Sequence[str] = ()  # [N], where the series are a table's groups
    # Where each series has its own scale, and MASE divides its errors by its own naive one:
    scalers: Scaler | None = None  # of [N, O]
    naive_errors: np.ndarray | None = None  # [N, O]
    # Of a field: its axes of space. I and O then count each channel at each point, in C order.
    grid: tuple[int, ...] = ()
    clean: np.ndarray | None = None  # [R, O]: y without the sensor's noise, where that is known
    # Whether a model reads its own output in place of an unknown target. It is false for a task,
    # where such a step has no target by design.
    bridges: bool = True

    @cached_property
    def has_blanks(self) -> bool:
        """Whether there are unknown targets to bridge. A class index cannot be marked as NaN."""
        return self.bridges and not self.known.all() and self.y.dtype.kind == "f"

    def y_at(self, rows: np.ndarray) -> np.ndarray:
        """Those rows' targets as a model reads them: [..., O], with NaN for a blank."""
        y = self.y.take(rows, 0)
        return np.where(self.known[rows, None], y, np.nan) if self.has_blanks else y

    @cached_property
    def imputed(self) -> np.ndarray:
        """y with estimates in its blanks, as a regression needs it: [R, O]."""
        return imputed(self.x, self.y, self.known, self.steps) if self.has_blanks else self.y

    @property
    def truth(self) -> np.ndarray:
        """What predictions are scored against: [R, O]. A model reads y."""
        return self.y if self.clean is None else self.clean

    @cached_property
    def largest(self) -> float:
        """The size of the largest scaled value, and at least 1."""
        sizes = [each.largest if isinstance(each, Rows) else each for each in (self.x, self.y)]
        return max(float(np.nanmax(np.abs(each), initial=1)) for each in sizes)

    @cached_property
    def series(self) -> np.ndarray:
        """Each row's series: [R]."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each series' first row: [N]."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def steps(self) -> np.ndarray:
        """Each row's place in its series: [R]."""
        return np.arange(len(self.known)) - np.repeat(self.starts, self.lengths)

    def rows_at(self, series: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of those series at those steps, and whether their targets are known.

        Outside a series its first or last row repeats. Past its end, no target counts as known.
        """
        length = self.lengths[series]
        rows = self.starts[series] + steps.clip(0, length - 1)
        return rows, self.known[rows] & (steps < length)

    def known_from(self, step: int) -> np.ndarray:
        """[R] bool: the row is known, and at least `step` rows of its series come before it."""
        return self.known & (self.steps >= step)

    def known_across(self, lag: int) -> np.ndarray:
        """[R] bool: both the step and the one `lag` before it in its series are known."""
        return self.known_from(lag) & np.roll(self.known, lag)


class Split(NamedTuple):
    """A part before scaling."""

    series: Sequence[Series]
    warmup: int
    labels: Sequence[str] = ()  # a series has the same one in every part


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a data set is scored, and what is known of it beforehand."""

    head: str = "gaussian"
    metric: str = "rmse"  # one of those in _METRICS
    unit: str = ""
    classes: int = 0  # the number of symbols, for the categorical head
    unit_factor: float | None = 1.0  # from the file's unit to `unit`; None scores standardised
    ceiling: dict[str, float | None] | None = None  # the best expected score, forced and free
    arx_order: tuple[int, int] | None = None  # output and input lags, where a protocol fixes them
    direct_lags: int | None = None  # the same for the linear map straight to the whole horizon
    lyapunov_steps: float | None = None  # of chaotic data: steps in which errors grow e-fold

    def __post_init__(self) -> None:
        check_choice("The Protocol's head", self.head, _METRICS)
        if self.metric not in _METRICS[self.head]:
            raise UserError(
                f"The metric {self.metric!r} cannot score the {self.head} head. Give the Protocol "
                f"one of these metrics: {', '.join(_METRICS[self.head])}."
            )
        if (self.head == "categorical") != (self.classes > 0):
            raise UserError(
                'A Protocol has head="categorical" and classes=N together. Give both, or neither.'
            )


@dataclass(frozen=True, kw_only=True)
class Dataset:
    train: Part
    validation: Part
    test: Part
    protocol: Protocol
    x_scaler: Scaler
    y_scaler: Scaler  # of all series, unless there are `scales`
    scales: Scales | None = None
    # Plain JSON values that a saved model needs to read new data: `inputs` and `targets` (names)
    # and whatever the source adds.
    schema: dict[str, Any]
    refit: Part | None = None  # a public set's training and validation rows together
    other_tests: dict[str, Part] = field(default_factory=dict)
    # Of a chaotic task: two sets of long runs without noise, in its own units: [2, N, T, O].
    true_runs: np.ndarray | None = None
    notes: tuple[str, ...] = ()  # what the user should know of how the data was read
    checksums: list[str] = field(default_factory=list)  # of the files, as `Source.read` found them
    # A network whose state grows is scored on fewer free runs. Then all that it is compared with
    # are scored on those too.
    few_origins: bool = False
    thinned: bool = False  # whether only some of a large validation part is kept

    @property
    def grid(self) -> tuple[int, ...]:
        return self.train.grid

    @property
    def is_tabular(self) -> bool:
        """Whether it is columns in memory, on which a regression can be fitted."""
        in_pieces = isinstance(self.train.x, Rows) or isinstance(self.train.y, Rows)
        return not (self.grid or self.thinned or in_pieces)

    @property
    def inputs(self) -> int:
        return self.train.x.shape[1]

    @property
    def outputs(self) -> int:
        return self.protocol.classes or self.train.y.shape[1]

    @property
    def context(self) -> int:
        """How many warm-up steps both held-out parts have before their first scored step.

        A test file affects this, so any choice must take it from the result of `without_test_rows`.
        """
        return min(self.validation.warmup, self.test.warmup)

    def in_units(self, part: Part, values: np.ndarray, series: np.ndarray | int) -> np.ndarray:
        """Scaled targets [..., O] of those series of the part, in the file's own units."""
        return (part.scalers.pick(series) if part.scalers else self.y_scaler).unscale(values)

    @cached_property
    def spread(self) -> np.ndarray:
        """The training targets' standard deviations, in the file's own units: [O]."""
        if self.y_scaler.knee is None:
            return self.y_scaler.std
        return Scaler.fit([self.y_scaler.unscale(self.train.y[self.train.known])]).std

    @property
    def error_scale(self) -> np.ndarray:
        """From a standardised error to the reported unit: [O]."""
        factor = self.protocol.unit_factor
        return np.ones(self.outputs) if factor is None or self.scales else self.spread * factor


def plain_schema(inputs: int, targets: int) -> dict[str, Any]:
    """For columns that have no names: x and y, or where there are several x1, x2 and so on."""
    names = {
        key: [letter] if count == 1 else [f"{letter}{n + 1}" for n in range(count)]
        for key, letter, count in (("inputs", "x", inputs), ("targets", "y", targets))
    }
    return {"kind": "table", **names}


def check_scored(name: str, known: Sequence[np.ndarray], warmup: int) -> None:
    """`known` [T] says, for each series of the part, which steps have all their targets."""
    if not any(each[warmup:].any() for each in known):
        raise UserError(
            f"The {name} part has no step to score: none with known targets after its "
            f"{warmup} warm-up steps. Give more data, or change data.split or data.warmup."
        )


def assemble(
    train: Split,
    validation: Split,
    test: Split,
    protocol: Protocol,
    schema: dict[str, Any],
    *,
    refit: Split | None = None,
    other_tests: dict[str, Split] | None = None,
    notes: Sequence[str] = (),
    logarithm: Sequence[bool] = (),
    own_scales: bool = False,
) -> Dataset:
    """Scale parts that are already split. Only the training part reaches the scalers.

    `logarithm` [O] says which targets take one, if any. With `own_scales` the metric is MASE.
    """
    x_scaler = Scaler.fit([each.x for each in train.series])
    targets = [each.y for each in train.series]
    numbers = protocol.head == "gaussian"
    y_scaler = Scaler.identity(targets[0].shape[1])
    if numbers:
        y_scaler = Scaler.fit(targets, knee_of(targets, logarithm))
    scales, pasts = None, dict(zip(train.labels, targets, strict=False))
    if own_scales:
        logarithm = list(logarithm) or [False] * len(y_scaler.mean)
        scales = Scales.fit(pasts, schema.get("period") or 1, logarithm)
        protocol = replace(protocol, metric="mase")
    elif protocol.metric == "mase":
        raise UserError(
            "MASE needs series that have scales of their own. Give the Protocol the metric mae, "
            "or read a table with data.scale=series."
        )

    def scaled(name: str, split: Split) -> Part:
        kept = [at for at, each in enumerate(split.series) if len(each.y) > split.warmup]
        series = [split.series[at] for at in kept]
        labels = [split.labels[at] for at in kept if split.labels]
        known = [~np.isnan(each.y).any(1) for each in series]
        check_scored(name, known, split.warmup)
        scalers, naive = [y_scaler] * len(series), None
        if scales:
            before = [
                pasts.get(n, s.y[: split.warmup]) for n, s in zip(labels, series, strict=True)
            ]
            scalers = list(map(scales.scaler_for, labels, before))
            naive = np.array([naive_error(each, scales.season) for each in before])
            if split is validation:  # the test part's naive errors are of all rows before it
                for label, past, each in zip(labels, before, series, strict=True):
                    pasts[label] = np.vstack([past, each.y[split.warmup :]])
        y = np.concatenate(list(map(Scaler.scale_series, scalers, (each.y for each in series))))
        return Part(
            x=np.concatenate([x_scaler.scale_series(each.x) for each in series]),
            y=y.astype(np.int64) if protocol.head == "categorical" else y,
            known=np.concatenate(known),
            lengths=np.array([len(each) for each in known]),
            warmup=split.warmup,
            labels=labels,
            scalers=Scaler.stacked(scalers) if scales else None,
            naive_errors=naive,
        )

    return Dataset(
        train=scaled("training", train),
        validation=scaled("validation", validation),
        test=scaled("test", test),
        protocol=protocol,
        x_scaler=x_scaler,
        y_scaler=y_scaler,
        scales=scales,
        schema=schema,
        refit=scaled("training", refit) if refit else None,
        other_tests={name: scaled(name, split) for name, split in (other_tests or {}).items()},
        notes=tuple(notes),
    )
