"""The Trainer of a run, with the run's own callbacks and with what the user's config adds."""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pytorch_lightning as pl
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import profilers
from pytorch_lightning.callbacks import Checkpoint, LambdaCallback, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, check_choice, suggestion
from tfbptt.core.records import Record, replaced
from tfbptt.training import callbacks
from tfbptt.training.resuming import LastCheckpoint, SaveLast
from tfbptt.training.run import Run
from tfbptt.training.settings import RUN_DIR
from tfbptt.training.tensorboard import WriteEvents

_PROFILERS = {
    "simple": profilers.SimpleProfiler,
    "advanced": profilers.AdvancedProfiler,
    "pytorch": profilers.PyTorchProfiler,
}
# Lightning's loggers that give hints about choices which are made here on purpose.
_CHATTY = (
    "pytorch_lightning.utilities.rank_zero",
    "pytorch_lightning.accelerators",
    "lightning_fabric.utilities",
)
_NO_PROFILE = nullcontext()


class _NoProfiler(profilers.PassThroughProfiler):
    """Lightning's own wraps each of a step's hooks in a generator, though it measures nothing."""

    def profile(self, action_name: str) -> Any:
        return _NO_PROFILE


def _callbacks(run: Run, own: list[pl.Callback], on_step: Callable[[int], None]) -> list[Any]:
    """In the order in which they act."""
    settings, state = run.settings, run.state
    timer, shared = callbacks.StepTimer(state), run.record["hardware"]["shared"]
    return [
        timer,
        *([callbacks.WatchMachine(state, shared)] if run.keeps_files else []),
        callbacks.StopOnDivergence(state),
        *([callbacks.AverageWeights(settings.average, state)] if settings.average else []),
        callbacks.KeepBest(state, settings.keep == "last"),
        *([WriteEvents(run.events, settings.all_steps)] if run.writes else []),
        *([SaveLast(run)] if run.keeps_files else []),
        callbacks.StopOnSignal(state),
        callbacks.Progress(on_step, state),
        *own,  # before the next two, which act on an early stop
        callbacks.ValidateEvenly(settings, state),
        *([callbacks.Refit(settings, state)] if settings.refit_steps else []),
        # The clock starts anew here, so that no callback's work before a step counts as the step's.
        LambdaCallback(on_train_batch_start=timer.on_train_batch_start),
    ]


def build_trainer(run: Run, on_step: Callable[[int], None]) -> pl.Trainer:
    settings, device = run.settings, run.settings.device
    own, loggers = _built(run, "callbacks", pl.Callback), _built(run, "logger", Logger)
    interval = min(max(settings.steps // settings.validations, 1), 50)
    options = {
        "log_every_n_steps": interval if own or loggers else 0,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(each, Checkpoint) for each in own),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in own),
        "enable_model_summary": False,
        **_given_options(run),
    }
    # A user's network may hold weights that no step uses.
    ddp = "ddp_find_unused_parameters_true" if settings.model.get("network") else "ddp"
    try:
        trainer = pl.Trainer(
            accelerator=run.device.type,
            strategy=ddp if device.processes > 1 else "auto",
            devices=device.count,
            num_nodes=device.nodes,
            precision="bf16-mixed" if device.mixed else "32-true",
            max_steps=settings.all_steps,
            check_val_every_n_epoch=None,
            callbacks=_callbacks(run, own, on_step),
            logger=loggers,
            plugins=[LightningEnvironment(), LastCheckpoint(run)],
            use_distributed_sampler=False,
            default_root_dir=run.folder,
            **options,
        )
    except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"Lightning refuses: {error} Mend trainer.* or callbacks.*") from None
    # Lightning's automatic optimisation calls a dozen hooks, which cost more than a small pass, so
    # it is on only where something may need them. The weights come out the same, bit for bit.
    needs_hooks = own or settings.trainer or device.mixed or device.processes > 1
    run.module.automatic_optimization = bool(needs_hooks)
    run.data.epoch = settings.all_steps * trainer.accumulate_grad_batches
    run.module.schedule, run.module.follows_trainer = (0, settings.steps), False
    return trainer


def _given_options(run: Run) -> Record:
    options = replaced(run.settings.trainer, RUN_DIR, str(run.folder))
    known = inspect.signature(pl.Trainer).parameters
    for key in options.keys() - known.keys():
        close = suggestion(f"trainer.{key}", [f"trainer.{each}" for each in known])
        raise UserError(f"trainer.{key} is no argument of Lightning's Trainer.{close}")
    for key in ("log_every_n_steps", "accumulate_grad_batches", "num_sanity_val_steps"):
        if type(options.get(key, 1)) is not int or options.get(key, 1) < 1:
            raise UserError(f"trainer.{key}={options[key]} must be a whole number above 0.")
    if isinstance(profiler := options.get("profiler"), dict):
        profiler = _instance("trainer.profiler", profiler, profilers.Profiler)
    elif profiler:
        check_choice("trainer.profiler", profiler, _PROFILERS)
        profiler = _PROFILERS[profiler](dirpath=run.folder, filename="profile")
    return options | {"profiler": profiler or _NoProfiler()}


def _built(run: Run, group: str, base: type) -> list[Any]:
    configs = replaced(getattr(run.settings, group), RUN_DIR, str(run.folder))
    return [_instance(f"{group}.{name}", each, base) for name, each in configs.items() if each]


def _instance(key: str, config: Record, base: type) -> Any:
    locate(f"{key}._target_", config.get("_target_"), base)
    arguments = {name: each for name, each in config.items() if name != "changes_weights"}
    try:
        return instantiate(replaced(arguments, "${", "\\${"), _convert_="all")
    except InstantiationException as error:
        raise UserError(
            f"{key} cannot be built: {error.__cause__ or error}. Mend {key}.*"
        ) from None


@contextmanager
def quietly() -> Iterator[None]:
    """Silences Lightning's hints, and turns its errors about the config into a `UserError`."""
    levels = {each: each.level for each in map(logging.getLogger, _CHATTY)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    except (MisconfigurationException, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("Early stopping"):
            raise
        raise UserError(f"{' '.join(str(error).split())} Mend callbacks.* or trainer.*") from error
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
