"""The Hydra jobs of a sweep. Each *point* of a sweep is one combination of the swept values."""

import copy
import io
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext
from hydra.utils import to_absolute_path
from omegaconf import DictConfig, OmegaConf, flag_override

from tfbptt.commands.config import escaped, resolved
from tfbptt.commands.overrides import key_of, written
from tfbptt.core.records import Record, write_atomically
from tfbptt.execution.launchers import Launcher
from tfbptt.execution.launchers.choice import launcher_from
from tfbptt.training.settings import RUN_DIR

MAX_RUNS = 10_000


def register_grid() -> None:
    """Replaces Hydra's basic sweeper, which would repeat the runs that have already ended."""
    Plugins.instance()  # finding the plug-ins stores Hydra's own, so that must come first
    node = {"_target_": "hydra_plugins.tfbptt_sweepers.Grid", "params": None}
    ConfigStore.instance().store("basic", node, "hydra/sweeper")


def config_dirs(hydra: Any) -> list[str]:
    """The folders that --config-dir names, from the `hydra` part of a config."""
    return [each.path for each in hydra.runtime.config_sources if each.provider == "command-line"]


def chosen_launcher() -> Launcher | None:
    options = resolved(HydraConfig.get().launcher)
    if "submitit_folder" in options:
        options["submitit_folder"] = to_absolute_path(options["submitit_folder"])
    return launcher_from(options)


@contextmanager
def own_log() -> Iterator[None]:
    """Closes a job's log at its end. Hydra leaves it open, so later lines would go into it."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    try:
        yield
    finally:
        for each in set(root.handlers) - set(handlers):
            each.close()
        root.handlers = handlers
        root.setLevel(level)


@dataclass
class Job:
    """A picklable Hydra job: a `config` that it shares with others, and its own `values` in it."""

    config: DictConfig
    values: dict[str, Any]
    callbacks: Any  # the user's Hydra callbacks

    def run(self, folder: Path, task: Callable[[DictConfig], Any]) -> Any:
        """Calls `task` as Hydra's launchers do, which also writes the folder's .hydra/ and log."""
        setup_globals()  # the resolvers, which a launcher's process lacks
        config = copy.deepcopy(self.config)
        place = {"hydra.sweep.dir": str(folder.parent), "hydra.sweep.subdir": folder.name}
        _update(config, self.values | escaped(place))
        context = HydraContext(config_loader=None, callbacks=self.callbacks)  # type: ignore[arg-type]
        with own_log():
            outcome = run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)
        # This raises the task's error, if it had one. Hydra would print a line of its own first.
        with redirect_stderr(io.StringIO()):
            return outcome.return_value


def _update(config: DictConfig, values: dict[str, Any]) -> None:
    with flag_override(config.hydra, "readonly", False):
        for key, value in values.items():
            OmegaConf.update(config, key, value, merge=False)


class Point(NamedTuple):
    varied: dict[str, str]  # its value for each swept key, as the user typed it
    swept: dict[str, str]  # those of the values that go into its folder's name
    overrides: list[str]  # all that give its keys, as `in_standard_form` lists them
    keys: Record  # its resolved config
    subfolder: str | None  # hydra.sweep.subdir, if the user has set it
    job: Job


def in_standard_form(overrides: list[str]) -> list[str]:
    """Sorts them and drops Hydra's own, so that two commands for the same runs get one list."""
    return sorted(each for each in overrides if not each.startswith(("hydra", "++fixed=")))


class Jobs:
    """Composes a sweep's points. `overrides` are the sweeper's `params` and the command line's."""

    def __init__(self, config: DictConfig, context: HydraContext, arguments: list[str]) -> None:
        self.config, self.context = config, context
        HydraConfig.instance().set_config(config)
        self.folder = Path(os.path.abspath(config.hydra.sweep.dir))
        self.options = resolved(config.hydra.sweeper)
        self.parser = OverridesParser.create(context.config_loader)
        lines = [f"{key}={value}" for key, value in (self.options["params"] or {}).items()]
        if lines and "fixed" in config:  # a comparison does not tune what is swept
            arguments = [*arguments, f"++fixed={written([*config.fixed, *map(key_of, lines)])}"]
        parsed = self.parser.parse_overrides(lines + arguments)
        self.overrides: dict[str, Override] = {each.get_key_element(): each for each in parsed}
        sweep = config.hydra.sweep
        self._names_folders = OmegaConf.is_interpolation(sweep, "subdir") or sweep.subdir != ""
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._count = 0
        # Composing takes Hydra a quarter of a second. So it is done once for each choice from the
        # groups, and the other swept keys, the `_plain` ones, are then set in the result. Each
        # point is composed in full only if its folder's name may read the overrides, or if a
        # deletion or a dict may undo another override.
        deletes_or_has_dict = re.search(r"(?m)^~|[=,(]\s*\{", "\n".join(lines + arguments))
        compose_each = self._names_folders or deletes_or_has_dict
        self._plain = {
            key
            for key, each in self.overrides.items()
            if each.is_sweep_override() and not compose_each and re.fullmatch(r"[\w.]+", key)
            if not context.config_loader.get_group_options(key)
        }

    def save(self) -> None:
        write_atomically(self.folder / "multirun.yaml", OmegaConf.to_yaml(self.config).encode())

    def point(self, varied: dict[str, str], swept: dict[str, str]) -> Point:
        lines = [
            f"{key}={varied[key]}" if key in varied else each.input_line or key
            for key, each in self.overrides.items()
        ]
        groups = tuple(value for key, value in varied.items() if key not in self._plain)
        if groups not in self._composed:
            config = self.context.config_loader.load_sweep_config(self.config, lines)
            _update(config, {"hydra.runtime.output_dir": RUN_DIR})
            self._composed[groups] = config
        config = self._composed[groups]
        values = {key: self.value(key, varied[key]) for key in self._plain}
        values |= {"hydra.job.num": self._count, "hydra.job.id": self._count}
        self._count += 1
        _update(config, values)
        before = HydraConfig.instance().cfg
        # For the keys that read ${hydra:...}. `set_config` would copy all of it for each point.
        HydraConfig.instance().cfg = config  # type: ignore[assignment]
        try:
            keys = resolved(OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]))
            subfolder = str(config.hydra.sweep.subdir) if self._names_folders else None
        finally:
            HydraConfig.instance().cfg = before
        job = Job(config, values | {"hydra.overrides.task": escaped(lines)}, self.context.callbacks)
        return Point(varied, swept, in_standard_form(lines), keys, subfolder, job)

    def value(self, key: str, typed: str) -> Any:
        return self.parser.parse_override(f"{key}={typed}").value()
