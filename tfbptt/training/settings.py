"""All that decides a run besides its data, as plain values. It needs no torch."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from tfbptt.core.classes import path_of
from tfbptt.core.errors import UserError
from tfbptt.core.fields import option
from tfbptt.core.fingerprints import Fingerprints, fingerprints
from tfbptt.core.migrations import as_first_released
from tfbptt.core.options import LBFGS_ITERATIONS, Device, Training
from tfbptt.core.records import RESULT, Record, digest, plain
from tfbptt.core.schemas import Description
from tfbptt.core.stored import read_run
from tfbptt.data.dataset import Dataset
from tfbptt.data.source import MAX_LENGTH, Source
from tfbptt.execution.trials import Needs

RUN_DIR = "{run_dir}"  # in the keys under LIGHTNING, it stands for the run's own folder
LIGHTNING = ("callbacks", "logger", "trainer")
_TIME_UNIT = "tfbptt.time_unit"  # in a DataFrame's `attrs`: the unit in which its times are hashed

# The Trainer's arguments that a user may not set, under the key to set instead.
_TRAINERS_OWN = {
    "device": ("accelerator", "strategy", "devices", "num_nodes", "plugins", "sync_batchnorm"),
    "device.precision": ("precision",),
    "steps": ("max_steps", "max_epochs", "min_epochs", "limit_train_batches", "fast_dev_run"),
    "validations": ("val_check_interval", "check_val_every_n_epoch", "limit_val_batches"),
    "data": ("overfit_batches", "limit_test_batches", "limit_predict_batches"),
    "data.batch_size": ("use_distributed_sampler", "reload_dataloaders_every_n_epochs"),
    "hydra.run.dir": ("default_root_dir",),
    "callbacks": ("callbacks", "barebones"),
    "logger": ("logger",),
}
# The Trainer's arguments and Lightning's callbacks that only watch, and so change no weight.
_WATCHING = {
    *("profiler", "log_every_n_steps", "detect_anomaly", "num_sanity_val_steps", "inference_mode"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary"),
    *("enable_autolog_hparams", "ModelCheckpoint", "LearningRateMonitor", "DeviceStatsMonitor"),
    *("ModelSummary", "RichModelSummary", "TQDMProgressBar", "RichProgressBar"),
}


@dataclass(kw_only=True)
class Settings(Training):
    """The config keys of `tfbptt train`, less `data`. `model` holds a name and its options."""

    model: dict[str, Any] = field(default_factory=lambda: {"name": "hybrid"})
    device: Device = field(default_factory=Device)
    steps: int = option(500, 1, 10**9, by_data=True)  # updates of the weights
    validations: int = option(10, 1, 10_000)  # evenly spaced
    # The share of `steps` that a running mean of the weights remembers.
    average: float = option(0.0, 0, 1, by_data=True)
    # After validation has chosen: steps on the training and the validation rows together.
    refit_steps: int = option(0, 0, 10**9, by_data=True)
    # Steps of a training window, in place of data.length.
    window: int = option(0, 0, MAX_LENGTH, by_data=True)
    keep: str = option("best", among=("best", "last"))  # which validation's weights are the model
    threads: int = option(1, 1, 1024)
    match_parameters: bool = False  # see sizing.py; a key of `train` alone, as `compare` matches
    callbacks: dict[str, Any] = field(default_factory=dict)  # by name: a `_target_` and arguments
    logger: dict[str, Any] = field(default_factory=dict)  # the same
    trainer: dict[str, Any] = field(default_factory=dict)  # arguments of Lightning's Trainer

    def __post_init__(self) -> None:
        super().__post_init__()
        for ours, arguments in _TRAINERS_OWN.items():
            for key in self.trainer.keys() & arguments:
                raise UserError(f"trainer.{key} follows from the key {ours}. Set that instead.")
        for group in ("callbacks", "logger"):
            for name, config in getattr(self, group).items():
                if config is not None and not (isinstance(config, dict) and "_target_" in config):
                    raise UserError(
                        f"{group}.{name} names no class. Give {group}.{name}._target_=PATH, or "
                        f"choose from the group with {group}=NAME."
                    )

    @property
    def all_steps(self) -> int:
        return self.steps + self.refit_steps

    @property
    def needs(self) -> Needs:
        return Needs(self.device.name, self.threads, self.device.count, self.device.nodes)

    @property
    def passes(self) -> int:
        """About how many forward and backward passes a step makes."""
        return self.optimizer.get("iterations", LBFGS_ITERATIONS) if self.full_batch else 1

    @property
    def window_options(self) -> dict[str, Any]:
        """The keywords of its `Windows`. `reach` is the steps of warm-up that the lags need.

        Without those the lags read zeros, which the whitening of `condition` would magnify.
        """
        lags = max(self.model.get("output_lags", 1), self.model.get("input_lags", 0))
        reach = lags + self.model.get("difference", 0) if self.condition or self.window else 0
        return {"window": self.window, "reach": reach, "whole": self.full_batch}

    def config(self) -> Record:
        """The keys that can change the weights. A user's own callback can, unless it says not."""
        keys = {key: value for key, value in asdict(self).items() if key not in LIGHTNING}
        optional = {
            "callbacks": {k: each for k, each in self.callbacks.items() if _changes_weights(each)},
            "trainer": {key: each for key, each in self.trainer.items() if key not in _WATCHING},
            "match_parameters": keys.pop("match_parameters"),
        }
        return keys | {key: value for key, value in optional.items() if value}


def _changes_weights(callback: Record | None) -> bool:
    if callback is None:
        return False
    home, _, name = str(callback["_target_"]).rpartition(".")
    watches = home.startswith("pytorch_lightning.") and name in _WATCHING
    return bool(callback.get("changes_weights", not watches))


def data_config(source: Source) -> Record:
    """A source's class and keys. Data that was passed from Python stands as its checksum."""

    def stored(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return f"array {digest([value.shape, hashlib.sha256(value.tobytes()).hexdigest()])}"
        if not hasattr(value, "columns"):
            return plain(value)
        return _checksum(value, value.attrs.get(_TIME_UNIT, "us"))

    keys = {each.name: stored(getattr(source, each.name)) for each in fields(source)}
    return {"_target_": path_of(type(source)), **keys}


def _checksum(frame: Any, unit: str | None) -> str:
    """Times are first put into that unit, if they fit, since pandas 2 and 3 choose other units."""
    from pandas import MultiIndex, RangeIndex
    from pandas.util import hash_pandas_object

    def converted(values: Any) -> Any:
        if unit and values.dtype.kind in "mM":
            with suppress(ValueError, OverflowError):
                return values.array.as_unit(unit, round_ok=False)
        return values

    columns, index = frame.set_axis(RangeIndex(frame.shape[1]), axis=1), frame.index
    for place in columns:
        columns[place] = converted(columns[place])
    if isinstance(index, MultiIndex):
        columns.index = index.set_levels([converted(each) for each in index.levels])
    else:
        columns.index = converted(index)
    rows = hash_pandas_object(columns).to_numpy()
    return f"DataFrame {digest([list(map(str, frame.columns)), rows.tobytes().hex()])}"


def as_stored_in(folder: Path, source: Source) -> Source:
    """The source, with each DataFrame marked to get the checksum that the folder has for it.

    Stored runs may have hashed its times in another unit.
    """
    frames = {key: each for key, each in vars(source).items() if hasattr(each, "attrs")}
    # A comparison always has the baseline `mean`.
    files = [each for each in (folder / RESULT, folder / "mean" / RESULT) if each.is_file()]
    stored = read_run(files[0]).get("config", {}).get("data", {}) if frames and files else {}
    for key in frames.keys() & stored.keys():
        for unit in ("us", "ns", None):
            if _checksum(frames[key], unit) == stored[key]:
                marked = frames[key].copy(deep=False)
                marked.attrs[_TIME_UNIT] = unit
                source = source.changed(**{key: marked})
                break
    return source


def describe(source: Source, settings: Settings, dataset: Dataset | None = None) -> Description:
    """A run's resolved config, its data's checksum, and the identity that follows from both.

    If the `dataset` has been read, the checksums are those of the files as they were then.
    """
    config = settings.config() | {"data": data_config(source)}
    files = (dataset and dataset.checksums) or source.checksums()
    keys = as_first_released(config, [each.__name__ for each in type(source).__mro__])
    # Where a file lies is no part of the data: its checksum is.
    data = {k: v for k, v in keys.pop("data").items() if not (files and k.endswith("path"))}
    checksum = digest([data, files])
    return {
        "identity": digest([checksum, keys]),
        "config": plain(config),
        "data": {"name": type(source).__name__.lower(), "checksum": checksum, "files": files},
    }


def code_of(source: Source, settings: Settings) -> Fingerprints:
    """The fingerprints of the user's own classes in a run. Empty if all are built in."""
    data = {"_target_": path_of(type(source))}
    return fingerprints(settings.config() | {"data": data}, type(source))


def validation_score(record: Mapping[str, Any]) -> float | None:
    """The score that picks among runs. One that diverged or is unfinished has none."""
    scored = record["status"] == "finished" and record["validation"]
    return record["validation"]["score"] if scored else None
