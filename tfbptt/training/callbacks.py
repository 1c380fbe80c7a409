"""One callback for each job in a run. Those that need only a `FitState` work in any Trainer."""

import statistics
import time
from collections.abc import Callable
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch

from tfbptt.core.clock import now
from tfbptt.core.records import plain
from tfbptt.execution.signals import SignalReceived, received, take_signals_back
from tfbptt.measure.memory import peak_bytes
from tfbptt.measure.timing import free_share
from tfbptt.scoring.accuracy import validate, validation_record
from tfbptt.scoring.scores import RUNAWAY, badness
from tfbptt.training.settings import Settings
from tfbptt.training.state import FitState, Weights

_WATCH_EVERY_S = 2


class Diverged(Exception):
    """The loss overflowed, or the free run on the validation part did."""


class FitCallback(pl.Callback):
    """A step is one update of the weights. `state` may be shared with other callbacks."""

    kept: ClassVar[tuple[str, ...]] = ()  # the fields of the state that a Trainer's checkpoint gets

    def __init__(self, state: FitState | None = None) -> None:
        self.state = state or FitState()

    def after_step(self, trainer: pl.Trainer, module: Any) -> None:
        """Straight after the update, before any validation."""

    def between_steps(self, trainer: pl.Trainer, module: Any) -> None:
        """After a step and its validation, before the next: the place to save or to stop."""

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, _: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches == 0:
            self.between_steps(trainer, module)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *given: Any) -> None:
        if (given[-1] + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self.after_step(trainer, module)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.between_steps(trainer, module)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self.state, name) for name in self.kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self.state).update(state_dict)


class StepTimer(FitCallback):
    """Counts the steps, with the loss of each and its time: forward, backward and update."""

    kept = ("step", "train_s", "step_seconds", "pass_seconds")
    _seconds = _pass_seconds = _loss = 0.0  # of the step's batches so far

    def on_train_batch_start(self, _trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self._began = now(module.device)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *given: Any) -> None:
        self._seconds += now(module.device) - self._began
        self._pass_seconds += module.pass_time.seconds
        self._loss += trainer.strategy.reduce(given[0]["loss"]).item()
        super().on_train_batch_end(trainer, module, *given)

    def after_step(self, trainer: pl.Trainer, module: Any) -> None:
        self.state.count_step(self._seconds, self._pass_seconds, self._loss)
        self._seconds = self._pass_seconds = self._loss = 0.0


class WatchMachine(FitCallback):
    """Between steps, now and then: notes whether the cores were free, and the memory in use."""

    def __init__(self, state: FitState, shared: bool) -> None:
        """A check takes time, so on a machine known to be `shared`, a short run makes none."""
        super().__init__(state)
        self._due = time.monotonic() + _WATCH_EVERY_S * shared

    def between_steps(self, trainer: pl.Trainer, module: Any) -> None:
        if time.monotonic() >= self._due:
            self.state.note_machine(free_share(torch.get_num_threads()), peak_bytes(module.device))
            self._due = time.monotonic() + _WATCH_EVERY_S

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.state.note_machine(None, peak_bytes(module.device))


class StopOnDivergence(FitCallback):
    """It reads the losses that a `StepTimer` before it has put into their shared state."""

    def after_step(self, trainer: pl.Trainer, module: Any) -> None:
        if not (loss := self.state.losses[-1]) < RUNAWAY**2:
            mend = "Raise optimizer.weight_decay." if module.options.full_batch else "Lower lr."
            raise Diverged(f"The loss was {loss:.3g} at step {self.state.step}. {mend}")


class AverageWeights(FitCallback):
    """Validates a running mean of the weights, which remembers that `share` of the steps.

    Until that many steps are done, it is their plain mean. A refit starts it anew.
    Lightning's `WeightAveraging` would make a small step a seventh slower, and would put the
    trained weights back before the module has scored the mean.
    """

    kept = ("mean_weights",)

    def __init__(self, share: float, state: FitState | None = None) -> None:
        super().__init__(state)
        self.share = share
        self._trained: Weights | None = None  # while the module holds the mean in their place

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._weights = module.state_dict()
        first = (self.state.mean_weights or self._weights).items()
        self._mean = {name: each.to(module.device, copy=True) for name, each in first}
        self.state.mean_weights = self._mean
        # The state dict also has batch norm's statistics, and a shared weight under all its names.
        self._names = [
            k for k, v in self._weights.items() if v.is_floating_point() or v.is_complex()
        ]

    def after_step(self, trainer: pl.Trainer, module: Any) -> None:
        start, steps = module.schedule
        rate = 1 / max(min(trainer.global_step - start, self.share * steps), 1)
        means, weights = (
            [each[name] for name in self._names] for each in (self._mean, self._weights)
        )
        torch._foreach_lerp_(means, weights, rate)

    def on_validation_start(self, trainer: pl.Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not self._trained:
            self._trained = {name: each.clone() for name, each in self._weights.items()}
            module.load_state_dict(self._weights | {name: self._mean[name] for name in self._names})

    def between_steps(self, trainer: pl.Trainer, module: Any) -> None:
        # The trained weights return only now, so that a ModelCheckpoint has saved the scored ones.
        if self._trained:
            module.load_state_dict(self._trained)
            self._trained = None


class KeepBest(FitCallback):
    """Notes each validation in the state's `curve`, and keeps the weights of the best one."""

    kept = ("curve", "best_step", "best_validation", "best_weights")

    def __init__(self, state: FitState | None = None, last: bool = False) -> None:
        """With `last`, it keeps the latest weights, so that no score is flattered by a choice."""
        super().__init__(state)
        self.last = last

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """A network that starts as the linear fit stays that fit unless training improves on it."""
        starts_linear = module.conditioning and module.options.skip
        if starts_linear and not (self.last or self.state.best_validation):
            self.state.best_validation = validation_record(
                validate(module.forecaster, trainer.datamodule)
            )
            self.state.keep(module.state_dict(), 0)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        state, scores = self.state, module.scores
        point = {
            "step": trainer.global_step,
            "train_s": state.train_s,
            "loss": statistics.fmean(state.losses) if state.losses else None,
            "forcing": module.forcing_level,
            "forced": scores.forced,
            "free": scores.free,
        }
        state.losses.clear()
        state.curve.append(plain(point))
        best = state.best_validation["score"] if state.best_validation else None
        better = badness(scores.metric, scores.validation_score) <= badness(scores.metric, best)
        # Weights from the `forced_first` steps were not trained by the forcing rule, so they are
        # kept only until a validation after those steps.
        forced_until = module.options.forced_first * module.schedule[1]
        if self.last or 0 < state.best_step <= forced_until:
            better = True
        elif trainer.global_step <= forced_until:
            better = not state.best_validation
        # Processes on unlike machines may round differently, and must keep the same weights.
        if trainer.strategy.reduce_boolean_decision(better):
            state.best_validation = validation_record(scores)
            state.keep(module.state_dict(), trainer.global_step)


class ValidateEvenly(FitCallback):
    """Spreads the validations over the steps. Lightning's own interval must divide them."""

    def __init__(self, settings: Settings, state: FitState) -> None:
        super().__init__(state)
        steps, count = settings.steps, settings.validations
        self._due = [-(-steps * each // count) for each in range(1, count + 1)]

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        ahead = [each for each in self._due if each > trainer.global_step]
        if ahead and not self.state.stopped_at:
            trainer.val_check_batch = ahead[0] * trainer.accumulate_grad_batches
        else:  # what remains is a refit, which has no rows left to validate on
            trainer.limit_val_batches = 0

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            if trainer.should_stop and (trainer.min_steps or 0) <= self.state.step < self._due[-1]:
                self.state.stopped_at = self.state.step
            self.on_train_start(trainer, module)


class Refit(FitCallback):
    """Goes on training from the weights that validation chose, now on the validation rows too."""

    def __init__(self, settings: Settings, state: FitState) -> None:
        super().__init__(state)
        self.settings = settings

    @property
    def _first(self) -> int:
        return self.state.stopped_at or self.settings.steps

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self.state.step >= self._first:
            trainer.should_stop = False  # the refit follows an early stop too
            trainer.datamodule.refitting = True
            module.schedule = self._first, self.settings.refit_steps

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.on_train_start(trainer, module)
        if self.state.step == self._first:
            module.set_learning_rate()

    def between_steps(self, trainer: pl.Trainer, module: Any) -> None:
        if self.state.step == self._first:
            module.load_state_dict(self.state.best_weights)

    def after_step(self, trainer: pl.Trainer, module: Any) -> None:
        trainer.should_stop |= self.state.step == self._first + self.settings.refit_steps


class StopOnSignal(FitCallback):
    """Ends the Trainer between two steps, once any process has noted SIGINT or SIGTERM."""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        # Lightning has just set a SIGTERM handler that exits with 0 and saves nothing. Under DDP it
        # also starts a broadcast from inside the handler, which the other processes do not expect.
        take_signals_back()

    def between_steps(self, trainer: pl.Trainer, module: Any) -> None:
        number = received[0] if received else 0
        if trainer.world_size > 1:
            number = int(
                trainer.strategy.reduce(torch.tensor(number).to(module.device), None, "max")
            )
        if number:
            raise SignalReceived(number)


class Progress(FitCallback):
    """Calls `on_step` once with the number of each finished step."""

    def __init__(self, on_step: Callable[[int], None], state: FitState) -> None:
        super().__init__(state)
        self.on_step, self._reported = on_step, state.step

    def between_steps(self, trainer: pl.Trainer, module: Any) -> None:
        if self.state.step > self._reported:
            self._reported = self.state.step
            self.on_step(self._reported)
