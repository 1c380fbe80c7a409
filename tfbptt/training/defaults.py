"""The settings that follow from the training rows, for `train` and `compare` alike."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfbptt.baselines.regression import DELAY_MARGIN, Arx, dead_time
from tfbptt.core.records import Record
from tfbptt.data.folds import has_few_rows
from tfbptt.data.windows import Windows
from tfbptt.training.linear_start import FLOAT32_RESIDUAL
from tfbptt.training.settings import Settings
from tfbptt.training.subjects import SUBJECTS, changed, for_optimizer, subjects_set_by

LONGEST_WINDOW = 1024
# The longest window of L-BFGS. On shorter ones, a closed loop can learn a slowly growing mode.
_WHOLE_SERIES = 4096
_CONTEXT = 16  # steps that a forecast's window has beyond its warm-up and its free runs
_USUAL_ROWS = 10_000  # with this many training rows, a run takes the configured steps
_USUAL_READS = 48  # if a step reads more values than this, a run takes fewer steps
_FEW_EPOCHS, _MANY_EPOCHS = 4, 80  # dropout starts at the first, and is at its full at the second
_NOISY = 0.02  # if a linear fit leaves more of the spread than this, whitening gains little
# A user who sets one of these keys, or a key under it, never gets L-BFGS by default. The value does
# not matter, so that all runs of a sweep over the key have the same optimiser.
_FOR_SMALL_STEPS = (
    *("optimizer", "steps", "lr", "lr_schedule", "clip", "condition", "average", "data.batch_size"),
    *("loss", "backprop", "engine", "callbacks", "trainer", "forcing.alpha", "refit_steps"),
    *("device.count", "device.nodes", "device.precision"),
)


@dataclass
class Defaults:
    """`given` are the keys that the user or a config file has set, which keep their values."""

    base: Settings
    data: Windows
    given: Collection[str] = ()
    subjects: Collection[str] = tuple(SUBJECTS)  # those that may differ from `base`
    adapts: bool = True  # if not, only a dead time changes the lags and the window

    def settings(self, change: Record) -> Settings:
        """`base` with a trial's `change`, and with the defaults that suit the result."""
        base = self.base
        values = self._allowed({"optimizer": "lbfgs"} if self.starts_with_lbfgs else {}) | change
        asked = changed(base, values)
        if self.adapts:
            values = self._allowed(self._from_rows(asked)) | self._window(asked) | values
        if self.adapts and asked.full_batch and "model.gate_bias" not in self.given:
            # On a whole series, a gated cell must start with a long memory to find a slow state.
            values["gate_bias"] = 2.0 * (asked.model.get("cell", "tanh") != "tanh")
        values |= {key: max(value, values.get(key, 0)) for key, value in self._delayed.items()}
        return for_optimizer(changed(base, values), {*self.given, *change})

    def _allowed(self, values: Record) -> Record:
        taken = subjects_set_by(self.given)
        return {k: v for k, v in values.items() if k in self.subjects and k not in taken}

    @cached_property
    def lbfgs_serves(self) -> bool:
        """Whether the data and the settings let L-BFGS make a few hundred exact passes quickly."""
        base, dataset = self.base, self.data.dataset
        # A config file may have set these, which `given` does not show.
        usual = "clip", "lr_schedule", "loss", "callbacks", "trainer", "engine"
        return (
            dataset.is_tabular
            and dataset.protocol.head == "gaussian"
            # The value that stands in for a blank passes no gradient, which L-BFGS needs exactly.
            and not (dataset.train.has_blanks or dataset.validation.has_blanks)
            and not any(f"{k}.".startswith(f"{s}.") for k in self.given for s in _FOR_SMALL_STEPS)
            and all(getattr(base, key) == getattr(Settings(), key) for key in usual)
            and base.backprop["name"] == "full"
            and not (base.model.get("network") or "." in str(base.model.get("cell")))
            and not (base.device.processes > 1 or base.device.mixed)
        )

    @cached_property
    def starts_with_lbfgs(self) -> bool:
        """On a short, noisy series, L-BFGS can converge, and SOAP's linear start gains nothing."""
        few = self.adapts and has_few_rows(self.data.dataset)
        return few and self.lbfgs_serves and self._residual > _NOISY

    @cached_property
    def _residual(self) -> float:
        """The share of a target's spread that a linear fit on a few lags leaves, at its least."""
        dataset = self.data.dataset
        if not dataset.is_tabular:
            return 1.0
        columns = dataset.inputs + dataset.outputs
        order = min(max(_USUAL_READS // columns, 1), 4), 3 * (0 < dataset.inputs < _USUAL_READS)
        variance = Arx(dataset, dataset.train, *order).residual_variance(*order)
        return math.sqrt(max(variance.min(), 0))

    def _from_rows(self, asked: Settings) -> Record:
        base, dataset = self.base, self.data.dataset
        if dataset.protocol.head != "gaussian":
            return {"dropout": self.dropout}
        values: Record = {"width": 12} if self.starts_with_lbfgs else {}
        # Only a network that can start as the linear fit gains from float64's further digits.
        if not base.model.get("network") and self._residual < FLOAT32_RESIDUAL:
            values["precision"] = "float64"
        if asked.full_batch:
            return values | {"forced_first": 0.25}
        if not dataset.inputs and asked.condition and self._residual > _NOISY:
            values["weight_decay"] = 0.3  # which draws a forecast towards the linear fit
        # Long series gain from many training steps, and short ones overfit. A table with many
        # columns gets fewer, since each takes longer.
        factor = np.clip(math.sqrt(len(dataset.train.y) / _USUAL_ROWS), 0.4, 2.5)
        factor *= np.clip(_USUAL_READS / (4 * (dataset.inputs + dataset.outputs)), 0.4, 1)
        return values | {"steps": max(round(base.steps * float(factor)), 1), "forced_first": 0.5}

    @cached_property
    def dropout(self) -> float:
        """Its strength, 0 to 1. The more often training meets each row, the more it can overfit."""
        data = self.data
        epochs = self.base.steps * data.source.batch_size * data.length / len(data.dataset.train.y)
        share = math.log(epochs / _FEW_EPOCHS) / math.log(_MANY_EPOCHS / _FEW_EPOCHS)
        return round(min(max(share, 0), 1), 1)

    def _window(self, asked: Settings) -> Record:
        """Long enough for the lags. A forecast's also holds a warm-up, and then two free runs."""
        data, model = self.data, asked.model
        if data.dataset.protocol.head != "gaussian" or "window" not in self.subjects:
            return {}
        reach = max(model.get("output_lags", 1), model.get("input_lags", 0))
        reach += model.get("difference", 0)
        if not data.dataset.inputs:
            steps = max(reach, data.warmup) + 2 * (data.horizon or 1) + _CONTEXT
            return {"window": min(steps, LONGEST_WINDOW)}
        if asked.full_batch:
            return {"window": _WHOLE_SERIES}
        return {"window": 2 * reach} if reach > data.length // 2 else {}

    @cached_property
    def delayed_reach(self) -> int:
        """How far back a model must read, if the inputs act after a dead time. Else it is 0."""
        delay = dead_time(self.data.dataset)
        return delay and delay + DELAY_MARGIN

    @cached_property
    def _delayed(self) -> Record:
        """The least input lags and window, where the inputs act after a long delay."""
        data = self.data
        if "lags" not in self.subjects or not (reach := self.delayed_reach):
            return {}
        if "window" in self.subjects:
            return {"input_lags": reach, "window": max(3 * reach, data.length)}
        return {"input_lags": reach} if reach <= 3 * (self.base.window or data.length) // 4 else {}
