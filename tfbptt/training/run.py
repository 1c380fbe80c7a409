"""A network's run: its state, its record, and the files that hold them."""

import copy
import logging
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytorch_lightning as pl

from tfbptt.core.batch import Batch
from tfbptt.core.checkpoints import save_checkpoint
from tfbptt.core.errors import UserError
from tfbptt.core.machine import hardware, software
from tfbptt.core.records import BEST, LAST, RESULT, Record, digest, write_record
from tfbptt.core.schemas import Description, RunRecord
from tfbptt.data.module import SequenceData
from tfbptt.execution.ranks import rank_of
from tfbptt.execution.signals import Interrupted, SignalReceived, noting_signals
from tfbptt.measure.cost import measure_cost, training_precision, warm_up
from tfbptt.measure.gradient_by_lag import gradient_by_lag
from tfbptt.measure.memory import reset_peak
from tfbptt.models import SequenceModule
from tfbptt.scoring.accuracy import accuracy_record, spoilt, unscored, validate
from tfbptt.scoring.intervals import Intervals, calibrate
from tfbptt.training.callbacks import Diverged
from tfbptt.training.linear_start import rounding_notes
from tfbptt.training.settings import Settings
from tfbptt.training.state import FitState
from tfbptt.training.tensorboard import RunEvents

log = logging.getLogger(__name__)

# For a process that writes no record.
_UNMEASURED: Record = {"parallelism": {"work": 0, "span": 0}, "memory": {"saved_bytes": 0}}
_probed: dict[str, Record] = {}


def _cost_of(module: SequenceModule, batch: Batch, mixed: bool) -> Record:
    """Seeds share one probe. A user's class may have been edited, and is probed each time."""
    options = {key: each for key, each in module.hparams.items() if key != "seed"}
    if options.get("network") or "." in str(options.get("cell")) or "_target_" in options["loss"]:
        return measure_cost(module, batch)
    key = digest([module.name, options, batch.mask.shape, module.device.type, mixed])
    if key not in _probed:
        _probed[key] = measure_cost(module, batch)
    return copy.deepcopy(_probed[key])


def _notes(module: SequenceModule, settings: Settings) -> Iterator[str]:
    if settings.device.mixed and module.device.type == "cuda":
        yield (
            "It trained in float32. The GPU's kernels have no bfloat16, so on a GPU all built-in "
            "models keep float32, and their comparison stays fair."
        )
    if settings.match_parameters:
        yield f"match_parameters made the width {module.options.width}."


@dataclass(eq=False)
class Run:
    folder: Path
    description: Description
    settings: Settings
    module: SequenceModule
    data: SequenceData
    saved: Record | None  # the checkpoint that an earlier attempt left
    keeps_files: bool

    def __post_init__(self) -> None:
        settings, module, data, saved = self.settings, self.module, self.data, self.saved
        self.device = module.device
        self.writes = self.keeps_files and rank_of(settings.device).leads  # one process under DDP
        self.state = state = FitState(**saved["fit"]) if saved else FitState()
        if saved:
            module.load_state_dict(saved["state_dict"])
            module.on_load_checkpoint(saved)
        wanted, batch = settings.device, data.batch(0).to(self.device)
        reset_peak(self.device)  # before a CUDA graph takes its memory
        self._engine = warm_up(module, batch, wanted.mixed)
        with training_precision(module, wanted.mixed):
            cost = _cost_of(module, batch, wanted.mixed) if self.writes else _UNMEASURED
            precision = module.network.precision()
        machine = hardware(self.device, precision, wanted.processes, wanted.nodes)
        if settings.trainer.get("profiler") or settings.trainer.get("detect_anomaly"):
            machine["profiled"] = True  # its steps are slower, so no report may pool their time
        self._counted_at = time.monotonic()
        self.record: RunRecord = {
            "status": "running",
            "error": None,
            "model": module.name,
            "engine": self._engine.name,
            "free_engine": module.network.engine(module.network.feeds_back, training=False).name,
            "seed": settings.seed,
            "parameters": sum(each.numel() for each in module.parameters()),
            "steps": state.step,
            "converged": None,
            "stopped_at": None,
            "resumed_from_step": state.step,
            "accuracy": unscored(data),
            "validation": state.best_validation,
            "time": state.times,
            "parallelism": cost["parallelism"],
            "memory": cost["memory"],
            "hardware": state.begin_attempt(machine),
            **software(),
            **self.description,
        }
        self.record["notes"] = [*data.notes, *rounding_notes(module), *_notes(module, settings)]
        self.events = RunEvents(self.folder, self.record, state)

    @property
    def steps_remain(self) -> bool:
        chosen_by = self.state.stopped_at or self.settings.steps
        return self.state.step < chosen_by + self.settings.refit_steps

    def count_time(self) -> None:
        now = time.monotonic()
        self.state.wall_s += now - self._counted_at
        self._counted_at = now

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """However the block ends, the record says so. A divergence is a result, and no error."""
        with noting_signals(), ExitStack() as stack:
            self._write("running")
            try:
                if self.writes:
                    stack.enter_context(self.events.opened())
                yield
                status, error = "finished", None
            except Diverged as cause:
                status, error = "diverged", str(cause)
            except (SignalReceived, KeyboardInterrupt) as stop:
                self._write("interrupted")
                raise Interrupted(getattr(stop, "number", signal.SIGINT), self.folder) from None
            except Exception as cause:
                with suppress(UserError):  # the first error is the one to report
                    self._write("failed", str(cause), traceback=traceback.format_exc())
                raise
            if self.writes:
                self.events.add_result(self._updated())
            self._write(status, error)
            if self.writes:
                (self.folder / LAST).unlink(missing_ok=True)

    def _updated(self) -> RunRecord:
        self.count_time()
        state = self.state
        self.record |= {
            "steps": state.step,
            "best_step": state.best_step,
            "converged": not state.still_improving(self.record["accuracy"]["metric"]),
            "stopped_at": state.stopped_at,
            "time": state.times,
            "memory": self.record["memory"] | {"peak_bytes": state.peak_bytes},
            "attempts": state.attempts,
            "validation": state.best_validation,
            "forcing": self._forcing_used(),
            "curve": state.curve,
            "engine_facts": self._engine.facts(),
        }
        return self.record

    def _forcing_used(self) -> Record:
        forcing = self.module.forcing
        unroll = forcing.unroll_at(self.module.options, self.data.length)
        return forcing.used | ({} if forcing.name == "always" else {"unroll": unroll})

    def _write(self, status: str, error: str | None = None, **more: str) -> None:
        self.record |= {"status": status, "error": error}
        if self.writes:
            self.record = write_record(self.folder / RESULT, {**self._updated(), **more})
            log.info("%s at step %d: %s %s", self.module.name, self.state.step, status, error or "")

    def score_best(self) -> None:
        """Scores the chosen weights, or a refit's last, on the test part, which decides nothing."""
        state, module = self.state, self.module
        if not ((chosen := state.best_weights) and state.best_validation):
            raise UserError("A callback or trainer.max_time stopped the run before its first step.")
        if self.settings.refit_steps:
            self._keep_refit(state.best_validation["score"])
        # A refit has trained on the validation rows, so its errors there would be too small.
        module.load_state_dict(chosen)
        intervals = calibrate(forecaster := module.to(self.device).forecaster, self.data)
        module.load_state_dict(state.best_weights or chosen)
        if self.writes:
            self.save_best(intervals)
        self.record["accuracy"] = accuracy_record(forecaster, self.data, intervals)
        if self.writes and state.best_validation["forced"] is not None:
            norms = gradient_by_lag(module, self.data.batch(0))
            self.record["gradient_by_lag"] = {"lags": list(norms), "norms": list(norms.values())}
        if state.best_validation["score"] is None:
            self.record["accuracy"]["free"] = None
            mend = "Use optimizer=soap" if self.settings.full_batch else "Lower lr"
            raise Diverged(
                f"The free run overflowed on the validation part. {mend}, or train in closed "
                "loop with forcing=never."
            )
        if self.record["accuracy"].get("overflowed"):
            self.record["notes"].append(
                "The free run overflowed on the test part, though not on the validation part. The "
                "model may be unstable in long free runs, or the test rows may hold a wild value."
            )

    def _keep_refit(self, before: float | None) -> None:
        state, module = self.state, self.module
        module.load_state_dict(state.mean_weights or module.state_dict())
        scores = validate(module.to(self.device).forecaster, self.data)
        if spoilt(scores.metric, before, scores.validation_score):
            self.record["notes"].append(
                "The refit did far worse on the validation rows, though it trained on them, so "
                "the weights from before it were scored."
            )
        else:
            state.keep(module.state_dict(), state.step)

    def save_best(self, intervals: Intervals | None = None) -> None:
        """Under the keys that Lightning's `load_from_checkpoint` reads, and with the data's."""
        best = {
            "model": self.module.name,
            "state_dict": self.state.best_weights,
            "hyper_parameters": dict(self.module.hparams),
            "global_step": self.state.best_step,
            "pytorch-lightning_version": pl.__version__,
            "data": self.data.facts,
            "intervals": intervals and vars(intervals),
        }
        save_checkpoint(self.folder / BEST, best)
