"""What all claims of one command share, and their two kinds of work: runs and measurements."""

from collections.abc import Callable, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch

from tfbptt.core.classes import path_of
from tfbptt.core.errors import UserError, check_range, suggestion
from tfbptt.core.fields import Options, option
from tfbptt.core.fingerprints import Fingerprints, fingerprints, running
from tfbptt.core.machine import hardware, pick_device, software
from tfbptt.core.options import Device, model_options
from tfbptt.core.records import RESULT, Record, digest, read_record, write_record
from tfbptt.core.stored import refuse_other_code
from tfbptt.data.dataset import Dataset
from tfbptt.data.tasks import Chaotic, Task
from tfbptt.execution.trials import Needs, OnStep, Trial
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings, code_of, data_config

MAX_SEEDS = 1000
# Below this, a pass's fixed cost flattens the log-log slope of what grows exactly linearly.
MIN_LENGTH = 16
# Counting follows every operation of a Python loop, which takes about a second per 1,000 steps.
MAX_COUNTED_LENGTH = 16_384
_TRIALS = Path("trials")
_DATASETS: dict[str, Dataset] = {}


def check_lengths(key: str, lengths: Sequence[int], most: int) -> None:
    for length in lengths:
        check_range(key, length, MIN_LENGTH, most)
    if len(lengths) < 2 or list(lengths) != sorted(set(lengths)):
        raise UserError(
            f"{key}={list(lengths)} gives no slope. Give two or more lengths in rising order, "
            "such as [16,64,256]."
        )


@dataclass(kw_only=True)
class Setup(Options):
    """The top-level keys of `tfbptt claims`. Trials' folders are relative to the command's."""

    seed: int = option(MISSING, 0, 10**12)
    seeds: int = option(MISSING, 1, MAX_SEEDS)
    steps: int = option(MISSING, 1, 10**9)
    lengths: list[int]
    device: Device = field(default_factory=Device)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_lengths("lengths", self.lengths, MAX_COUNTED_LENGTH)
        if self.device.processes > 1 or self.device.precision != "float32":
            raise UserError(
                "The claims' margins are set for one process in full precision. Remove "
                "device.count, device.nodes and device.precision."
            )

    @property
    def each_seed(self) -> range:
        """Another value of `seed` shares none of these, so it gives an independent test."""
        return range(self.seed * MAX_SEEDS, self.seed * MAX_SEEDS + self.seeds)

    def fits(self, task: Task | Chaotic, model: str, width: int, **options: Any) -> list[Trial]:
        """One run for each seed. It validates only at its end, so its last weights are scored.

        `options` are the model's, such as `cell`, and the run's, such as `lr`. The task's own
        `seed` is replaced by the command's.
        """
        for_model, for_fit = _split_options(model, options)
        task = replace(task, seed=self.seed)
        shared = {"steps": self.steps, "validations": 1, "device": self.device, **for_fit}
        trials: list[Trial] = []
        for seed in self.each_seed:
            settings = Settings(
                model={"name": model, "width": width, **for_model}, seed=seed, **shared
            )
            fit = Fit(Path(), task, settings, dataset_of(task))
            name = f"{type(task).__name__.lower()}-{model}-{seed}-{fit.identity[:8]}"
            trials.append(replace(fit, folder=_TRIALS / name))
        return trials

    def measurement(self, method: Callable[["Setup"], Record], timed: bool = False) -> Trial:
        """Calls `method`, a claim's own. It trains nothing, so its identity ignores `steps`."""
        trial = Measurement(Path(), method, replace(self, steps=1), timed)
        return replace(trial, folder=_TRIALS / f"{method.__qualname__}-{trial.identity[:8]}")


def _split_options(model: str, options: Record) -> tuple[Record, Record]:
    """The model's options, and the run's."""
    model_keys = model_options(model) - {"forcing", "width"}
    fit_keys = {each.name for each in fields(Settings)} - {"model", "seed"}
    for key, value in options.items():
        if key not in (known := model_keys | fit_keys):
            raise UserError(
                f"setup.fits takes no {key} for {model}.{suggestion(key, known)} It takes the "
                f"model's {', '.join(sorted(model_keys))}; and the run's "
                f"{', '.join(sorted(fit_keys))}."
            )
        if key in ("forcing", "backprop") and not (isinstance(value, dict) and "name" in value):
            raise UserError(f'setup.fits takes {key} as a dict: {key}={{"name": NAME, ...}}.')
    for_model = {key: value for key, value in options.items() if key in model_keys}
    if isinstance(cell := for_model.get("cell"), type):
        for_model["cell"] = path_of(cell)  # a record holds plain values
    return for_model, {key: value for key, value in options.items() if key in fit_keys}


def dataset_of(task: Task | Chaotic) -> Dataset:
    """Built once for all the runs and measurements that use an equal task."""
    code = code_of(task, Settings())  # a notebook may define the task's class again
    if (key := digest([data_config(task), code])) not in _DATASETS:
        with running(code, type(task)):
            _DATASETS[key] = task.build()
    return _DATASETS[key]


@dataclass
class Measurement(Trial):
    """Calls a method of a claim. If it is `timed`, its record says whether it was `disturbed`."""

    method: Any
    setup: Setup
    timed: bool
    code: Fingerprints = field(init=False)

    def __post_init__(self) -> None:
        kind = type(self.method.__self__)
        self.code = fingerprints({"claim": {"_target_": path_of(kind)}}, kind)

    @property
    def identity(self) -> str:
        claim = self.method.__self__  # a subclass may inherit the method and measure otherwise
        return digest(
            [path_of(type(claim)), self.method.__name__, asdict(claim), asdict(self.setup)]
        )

    @property
    def needs(self) -> Needs:
        return Needs(self.setup.device.name, threads=2 if self.timed else 1)

    def latest(self) -> Record | None:
        """Skips the check of a run's keys, since a claim may give a key such as `error` any use."""
        refuse_other_code([self.folder], self.code)
        record = read_record(file) if (file := self.folder / RESULT).exists() else {}
        return record if record.get("identity") == self.identity else super().latest()

    def work(self, on_step: OnStep) -> Record:
        torch.set_num_threads(1)
        machine = hardware(pick_device(self.setup.device.name))
        record = {"status": "finished", "identity": self.identity, "hardware": machine}
        with running(self.code, type(self.method.__self__)):
            record |= software() | self.method(self.setup)
        return write_record(
            self.folder / RESULT, record | ({"code": self.code} if self.code else {})
        )
