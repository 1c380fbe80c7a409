"""Simulating, stepping and forecasting with a trained model.

Shapes: T steps, I inputs, O outputs. A table is a file's path or a DataFrame.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from tfbptt.core.batch import Forecaster, is_foldable
from tfbptt.core.errors import UserError, check_choice, check_range
from tfbptt.core.memory import within_memory
from tfbptt.core.records import Record
from tfbptt.data.checks import merged
from tfbptt.data.scales import Scaler, Scales
from tfbptt.data.tables.features import feature_names
from tfbptt.data.tables.grid import counted, listing
from tfbptt.data.tables.options import check_size
from tfbptt.data.tables.timeline import at_steps
from tfbptt.network.heads import HEADS
from tfbptt.predictor import linearising
from tfbptt.predictor.arrays import forecast_array
from tfbptt.predictor.checks import short_history, warnings_about
from tfbptt.predictor.frames import Frames, interval_columns, rounded_frame
from tfbptt.predictor.reading import ModelRows, read_for_model, read_step
from tfbptt.predictor.rollout import Rollout, reads_targets, steps_unmeasured
from tfbptt.predictor.text import sample_text
from tfbptt.scoring.intervals import LEVELS, Intervals

MAX_STEPS = 1_000_000
MAX_FREE_STEPS = 100_000_000  # a table's rows times the horizon


class PredictionWarning(UserWarning):
    """A prediction was made, but something about the data or the model may make it wrong."""


class Predictor:
    """What `tfbptt.load` returns. `inputs` and `targets` are the columns that it was trained on.

    `warmup` is the number of known rows that it needs before its predictions are reliable.
    """

    def __init__(self, saved: Record, build: Callable[..., Forecaster]) -> None:
        """`build` makes the `saved` checkpoint's model, with any options that it is given."""
        self.name, facts, self._linear = saved["model"], saved["data"], "baseline" in saved
        self._model, self._build, self._schema = build(), build, facts["schema"]
        self._intervals = Intervals(**saved["intervals"]) if saved.get("intervals") else None
        options = saved["baseline"]["recipe"] if self._linear else saved["hyper_parameters"]
        lags = max(options.get("output_lags", 1), options.get("input_lags", 0))
        self._lags = int(lags + options.get("difference", 0))  # how far back the model reads
        self.kind: str = self._schema["kind"]  # table, text or pianoroll
        self.inputs: list[str] = list(self._schema["inputs"])
        self.targets: list[str] = list(self._schema["targets"])
        # The inputs as numbers, with a 0 or 1 for each category of a text.
        self.features = feature_names(self.inputs, self._schema.get("categories", {}))
        # Data with no warm-up starts at rest, where zeros are the true past.
        self._reach = self._lags if facts["warmup"] else 0
        self.warmup = max(int(facts["warmup"]), self._reach)
        self._numeric = facts["head"] == "gaussian"  # or else it predicts symbols or notes
        self._head = HEADS[facts["head"]](facts["outputs"])
        scalers, self._grid = facts["scalers"], tuple(facts.get("grid") or ())
        self._x_scaler, self._y_scaler = (Scaler.restore(scalers[side]) for side in "xy")
        self._scales = Scales.restore(scalers["series"]) if "series" in scalers else None
        self.record: Record = {}  # of its run, if it was loaded from a run's folder
        self.notes: list[str] = []  # about the model itself; every prediction repeats them
        self.reset()

    def __repr__(self) -> str:
        return f"Predictor({self.name}, inputs={self.inputs}, targets={self.targets})"

    @within_memory()
    def simulate(
        self,
        table: Any,
        warmup: int | str | None = None,
        *,
        horizon: int | None = None,
        level: float | None = None,
        keep_index: bool = True,
        **reading: Any,
    ) -> pd.DataFrame:
        """A free run over the rows after the warm-up, of each series if there are several.

        The model reads the targets of the first `warmup` rows; "known" reads all that are given.
        With a `horizon`, each row is instead predicted from the targets up to that many steps
        before it. The result has a column for each target, then the time and the group where the
        table has them. It keeps the table's index; `keep_index=False` numbers its rows from 0.
        A `level` in percent adds each target's interval, as NAME_low and NAME_high.
        """
        self._check_level(level)
        warmup = self.warmup if warmup is None else warmup
        series, starts = self._read_to_simulate(table, warmup, horizon, reading)
        warned = warnings_about(series, self._schema, self._scales, self._reach, starts)
        outputs = [
            self._predicted(rows, start, level, horizon)
            for rows, start in zip(series, starts, strict=True)
        ]
        if short := [s.track.label for s, o in zip(series, outputs, strict=True) if not len(o)]:
            warned.append(f"No rows follow the warm-up in these series: {listing(short, 8)}.")
        frame = Frames(table, series, self._schema).simulated(outputs, keep_index)
        return self._noted(frame, series, warned)

    def _read_to_simulate(
        self, table: Any, warmup: int | str, horizon: int | None, reading: Record
    ) -> tuple[list[ModelRows], list[int]]:
        """The series, and how many rows of each are its warm-up."""
        forecast = "" if self.inputs else ", or forecast past the end with steps=N"
        if warmup == "known":
            if horizon is not None:
                raise UserError(
                    "warmup=known predicts only rows after the last target, and horizon predicts "
                    "rows from the targets before them. Give one of the two."
                )
            series = [each.up_to_last_target() for each in self._read(table, None, reading)]
            if all(len(each.y) == len(each.x) for each in series):
                raise UserError(
                    "warmup=known leaves no rows to predict, since the last one has a target. Add "
                    f"rows with empty targets{forecast}."
                )
            return series, [len(each.y) for each in series]
        if not isinstance(warmup, Integral):
            raise UserError(f"warmup={warmup} is not known. Give a number of rows, or known.")
        check_range("warmup", warmup, 0, 10**9)
        if horizon is not None:
            _check_count("horizon", horizon)
        series = self._read(table, int(warmup) if horizon is None else None, reading)
        sizes = [len(each.x) for each in series]
        if max(sizes) <= int(warmup):
            raise UserError(
                f"warmup={warmup} leaves none of the {max(sizes):,} rows to predict. "
                f"Lower it{forecast}."
            )
        if horizon and sum(max(n - horizon, 0) for n in sizes) * horizon > MAX_FREE_STEPS:
            raise UserError(
                f"horizon={horizon} needs a free run from each of {sum(sizes):,} rows, and the "
                f"limit is {MAX_FREE_STEPS:,} steps in all. Lower it, or give fewer rows."
            )
        return series, [min(int(warmup), each) for each in sizes]

    @within_memory()
    def forecast(
        self,
        table: Any,
        steps: int,
        *,
        x: Any = None,
        level: float | None = None,
        keep_index: bool = False,
        **reading: Any,
    ) -> Any:
        """The `steps` after the table's end, with all of it as the known past.

        With `keep_index` the times, and the groups if there are any, are the result's index.

        For an array [sequences, steps, channels, *grid] in place of a table, it returns an array.
        A model with inputs then needs `x` in that form, for the history and the `steps` after it.
        """
        _check_count("steps", steps)
        if isinstance(table, np.ndarray | Tensor | list):
            if level is not None or keep_index or reading:
                raise UserError("With an array, forecast takes only steps and x. Give a table.")
            if self._scales:
                raise UserError("Each series has a scale of its own. Give a table that names them.")
            forecast = forecast_array(self._new_rollout, self._grid, table, steps, x)
            _warn(merged(short_history(self._reach, len(table[0]))), stacklevel=3)
            return forecast
        if x is not None:
            raise UserError("x is only for an array. Give a table's inputs as its columns.")
        self._check_level(level)
        if self.inputs:
            raise UserError(
                f"This model needs its inputs ({', '.join(self.inputs)}) at every step. Add the "
                "future inputs as rows with empty targets, and set warmup=known."
            )
        series = [each.without_stray_end() for each in self._read(table, None, reading)]
        origin = f"A forecast of steps={steps} for {len(series):,} series"
        check_size(origin, rows=steps * len(series), columns=len(self.targets))
        warned = warnings_about(series, self._schema, self._scales, self._reach)
        outputs = [self._predicted(rows.extended(steps), len(rows.y), level) for rows in series]
        frame = Frames(table, series, self._schema).forecast(outputs, keep_index)
        return self._noted(frame, series, warned)

    def _check_level(self, level: float | None) -> None:
        if level is None:
            return
        check_range("level", level, LEVELS[0], LEVELS[-1])
        if not self._numeric:
            raise UserError("level is only for targets that are numbers. Leave it out.")
        if not self._intervals:
            raise UserError(
                "This model has not stored its validation errors, so it has no intervals: it is "
                "unfinished, or from an earlier version or your own Trainer. Train it in a new "
                "folder, or leave level out."
            )

    def _predicted(
        self, rows: ModelRows, start: int, level: float | None, horizon: int | None = None
    ) -> np.ndarray:
        """The targets [T, O] from row `start` on. A `level` appends their intervals: [T, 3 O]."""
        places = rows.track.places
        x, y = at_steps(rows.x, places), at_steps(rows.y, places[: len(rows.y)])
        rollout, steps = self._warmed(rows, start), places[start:]
        first = places[start - 1] + 1 if start else 0  # the step after the warm-up, even if absent
        o = rollout.ahead(x[first:], y[first:], horizon) if horizon else rollout.advance(x[first:])
        o = o[steps - first]
        values = rollout.in_units(o)
        if level is None or not self._intervals:
            return values
        last_read = np.maximum(steps - (horizon or len(x)), first - 1)
        ahead = steps_unmeasured(y, steps, last_read)
        if not self._reach:  # the data starts at rest, which is as good as a measurement
            ahead = np.minimum(ahead, steps[:, None])
        width = self._intervals.at(level, ahead, [rows.track.label])
        width[np.isinf(ahead) & (steps < self.warmup)[:, None]] = np.nan  # its state is not settled
        if (low := next(iter(interval_columns(self.targets)))) != f"{self.targets[0]}_low":
            rows.track.cells.note(f"Intervals have names like {low}, to differ from the targets.")
        if np.isnan(width).any():
            reach = int(min(self._intervals.reach.min(), self._intervals.ends[-1]))
            rows.track.cells.note(
                "Some intervals are left empty: validation shows how large this model's errors "
                f"are only up to {counted(reach, 'step')} after a known target. More rows, or a "
                "longer data.horizon in training, may reach further."
            )
        ends = [rollout.y_scaler.unscale(o.double().numpy() + sign * width) for sign in (-1, 1)]
        return np.hstack([values, np.stack(ends, 2).reshape(len(o), 2 * len(self.targets))])

    def rounded(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """What `simulate` or `forecast` gave, with only the digits that carry information."""
        if self._rollout.classes:
            return predictions.copy()
        # Values on one linear scale share their decimal places. Probabilities, logarithms and
        # series on their own scales keep their significant digits instead.
        even = self._numeric and self._y_scaler.knee is None and not self._scales
        return rounded_frame(predictions, self.targets, self._y_scaler if even else None)

    def reset(self, history: Any = None, **reading: Any) -> None:
        """Starts `step` anew: from rest, or after a table of known inputs and targets."""
        self._rollout = self._new_rollout()
        if history is not None:
            series = self._read(history, None, reading)
            if len(series) > 1:
                raise UserError(f"The history has {len(series)} series. Give one.")
            _warn(warnings_about(series, self._schema, self._scales, self._reach), stacklevel=2)
            self._rollout = self._warmed(series[0], len(series[0].y))

    def step(
        self,
        inputs: Mapping[str, object] | None = None,
        observed: Mapping[str, object] | None = None,
    ) -> dict[str, float]:
        """Predicts the next targets. Later steps read the `observed` ones, or else the prediction.

        This step's prediction never reads `observed`, in which NaN or None is a missing target.
        """
        self._require_started()
        warned: list[str] = []
        x, y = read_step(inputs, self.inputs, self._schema, warned), None
        if observed is not None:
            y = read_step(observed, self.targets, self._schema, [])
            if not self._reads_targets:
                warned.append(
                    f"{self.name} feeds no target back, so `observed` changes nothing. To follow "
                    "a sensor, use a model that does, such as hybrid."
                )
        _warn(warned, stacklevel=2)
        values = self._rollout.in_units(self._rollout.advance(x, y))[0]
        return dict(zip(self.targets, values.tolist(), strict=True))

    def jacobians(self, inputs: Mapping[str, object] | None = None) -> linearising.Jacobians:
        """Linearises the step that `step(inputs)` would take now, without taking it."""
        self._require_numbers()
        self._require_started()
        x = read_step(inputs, self.inputs, self._schema, [])[0]
        if np.isnan(x).any():
            raise UserError("The Jacobians depend on the inputs. Give a value for each.")
        return linearising.jacobians(self.traceable, self._rollout, x)

    def coefficients(self, series: str | None = None) -> pd.DataFrame:
        """A linear model's weights in the user's units: a row for each term, such as y(t-1)."""
        (x_scaler, y_scaler), names = self.scalers(series), self.targets
        if not self._linear:
            raise UserError(f"{self.name} is not linear. `jacobians` linearises one of its steps.")
        if (knees := y_scaler.knee) is not None:  # it is linear in the logarithms
            names = [f"asinh({n}/{k:.6g})" if k else n for n, k in zip(names, knees, strict=True)]
        scalers = [x_scaler, Scaler(y_scaler.mean, y_scaler.std)]
        return linearising.coefficients(self._model, self._lags, scalers, self.features, names)

    @cached_property
    def traceable(self) -> Forecaster:
        """The model in float64 and in plain torch, to be differentiated or exported."""
        if not is_foldable(self._model):
            raise UserError(
                "An export or a Jacobian needs a state of a fixed size, and this network keeps its "
                "own state, which may grow. Use the model's `step` or `forecast`."
            )
        return self._build(engine="loop", float64=True)

    def scalers(self, series: str | None = None) -> tuple[Scaler, Scaler]:
        """The inputs' scaler and the targets' scaler, for the training series of that name."""
        self._require_numbers()
        if not self._scales:
            if series is not None:
                raise UserError("All series share one scale in this model. Leave series out.")
            return self._x_scaler, self._y_scaler
        if series is None:
            raise UserError(
                "Each series has a scale of its own. Name one with series=NAME: "
                f"{listing(list(self._scales.by_label), 8)}."
            )
        check_choice("series", str(series), self._scales.by_label)
        return self._x_scaler, self._scales.by_label[str(series)]

    def _require_numbers(self) -> None:
        if not self._numeric:
            raise UserError("This works only for models of numbers, and not of symbols or notes.")

    def _require_started(self) -> None:
        self._require_table()
        if self._scales and self._rollout.y_scaler is self._y_scaler:
            raise UserError("Each series has a scale of its own. Start with reset(history).")

    @cached_property
    def _reads_targets(self) -> bool:
        columns = len(self._x_scaler.mean), len(self._y_scaler.mean)
        return reads_targets(self._model, *columns, max(self._lags, 1))

    def continue_text(
        self, prompt: str, steps: int = 200, temperature: float = 1.0, seed: int = 0
    ) -> str:
        """The `steps` characters after the prompt. Temperature 0 takes the likeliest each time."""
        if self.kind != "text":
            raise UserError("This model was not trained on text. Give it a table with data.path.")
        _check_count("steps", steps)
        check_range("temperature", temperature, 0, 100)
        check_range("seed", seed, 0, 2**63)
        alphabet = self._schema["alphabet"]
        return sample_text(self._new_rollout(), alphabet, prompt, steps, temperature, seed)

    def _require_table(self) -> None:
        if self.kind == "text":
            raise UserError("This model continues a text. Give it one with prompt=TEXT.")
        if self._grid:
            raise UserError(
                "This model predicts a field, which no table holds. In Python, call "
                "forecast(array, steps) with an array [sequences, steps, channels, *grid]."
            )

    def _read(self, table: Any, warmup: int | None, reading: Record) -> list[ModelRows]:
        self._require_table()
        if self.kind == "pianoroll" and str(table).lower().endswith(".json"):
            raise UserError(
                "A model of notes predicts from a table, not from JSON. Give one with a row for "
                "each frame, and a column of 0 and 1 for each MIDI pitch from 21 to 108."
            )
        return read_for_model(table, self._schema, warmup, **reading)

    def _new_rollout(self, y_scaler: Scaler | None = None, batch: int = 1) -> Rollout:
        return Rollout(self._model, self._x_scaler, y_scaler or self._y_scaler, self._head, batch)

    def _warmed(self, rows: ModelRows, count: int) -> Rollout:
        """A rollout that has read the series' first `count` rows."""
        own = self._scales.scaler_for(rows.track.label, rows.y[:count]) if self._scales else None
        rollout, places = self._new_rollout(own), rows.track.places[:count]
        rollout.advance(at_steps(rows.x[:count], places), at_steps(rows.y[:count], places))
        return rollout

    def _noted(self, frame: pd.DataFrame, rows: list[ModelRows], warned: list[str]) -> pd.DataFrame:
        """Puts every note in `attrs["notes"]`. Those in `warned` are also Python warnings."""
        _warn(warned, stacklevel=4)
        frame.attrs["notes"] = [*self.notes, *rows[0].track.cells.notes, *warned]
        return frame


def _warn(texts: Iterable[str], stacklevel: int) -> None:
    for text in texts:
        warnings.warn(text, PredictionWarning, stacklevel=stacklevel + 1)


def _check_count(key: str, steps: object) -> None:
    check_range(key, steps, 1, MAX_STEPS)
    if not isinstance(steps, Integral):
        raise UserError(f"{key}={steps} is not a whole number. Give a number of steps.")
