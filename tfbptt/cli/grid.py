"""`-m`: Hydra's grid of overrides, composed in full before any job starts."""

import itertools
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, flag_override

from tfbptt.cli.schema import resolved
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record

MAX_RUNS = 10_000


class Point(NamedTuple):
    swept: dict[str, str]  # the overrides that vary, as typed
    keys: Record
    subfolder: str | None  # where the user has set hydra.sweep.subdir


class SweepAsked(BaseException):
    """Leaves Hydra with its config. Hydra would turn an Exception into a warning, and go on."""

    def __init__(self, config: DictConfig, loader: ConfigLoader) -> None:
        self.config, self.loader = config, loader


class TakeOver(Callback):
    """Hydra's sweeper would start jobs that know nothing of each other, or of an earlier sweep."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        raise SweepAsked(config, GlobalHydra.instance().config_loader())


def enter(config: DictConfig, folder: Path) -> None:
    """Make `config` the one that launchers read, with `folder` as the command's own."""
    with flag_override(config.hydra, "readonly", False):
        config.hydra.runtime.output_dir = str(folder).replace("${", "\\${")
    HydraConfig.instance().set_config(config)


def grid(sweep: SweepAsked) -> tuple[Path, list[Point]]:
    """The sweep's folder and its points."""
    config = sweep.config
    HydraConfig.instance().set_config(config)
    folder = Path(os.path.abspath(config.hydra.sweep.dir))
    parser = OverridesParser.create(sweep.loader)
    choices = _choices(config, parser)
    swept = [key for key, values in choices.items() if len(values) > 1]
    # Composing takes Hydra a quarter of a second, so it is done once for each choice of groups.
    # Plain values are then set as Hydra sets them.
    plain = _plain_values(sweep, parser, choices)
    composed: dict[tuple[str, ...], DictConfig] = {}
    points = []
    for number, values in enumerate(itertools.product(*choices.values())):
        chosen = dict(zip(choices, values, strict=True))
        groups = tuple(chosen[key] for key in swept if key not in plain)
        if groups not in composed:
            overrides = [f"{key}={value}" for key, value in chosen.items()]
            composed[groups] = sweep.loader.load_sweep_config(config, overrides)
        job, subfolder = composed[groups], None
        for key, parsed in plain.items():
            OmegaConf.update(job, key, parsed[chosen[key]])
        if _names_folders(config):
            with flag_override(job.hydra, "readonly", False):
                job.hydra.job.num = job.hydra.job.id = number
            HydraConfig.instance().set_config(job)
            subfolder = str(job.hydra.sweep.subdir)
        keys = resolved(OmegaConf.masked_copy(job, [str(key) for key in job if key != "hydra"]))
        points.append(Point({key: chosen[key] for key in swept}, keys, subfolder))
    enter(config, folder)
    return folder, points


def _names_folders(config: DictConfig) -> bool:
    sweep = config.hydra.sweep
    return OmegaConf.is_interpolation(sweep, "subdir") or sweep.subdir != ""


def _plain_values(
    sweep: SweepAsked, parser: OverridesParser, choices: dict[str, list[str]]
) -> dict[str, dict[str, Any]]:
    """The swept keys that only take a value, each with its values by how they were typed."""
    # A folder's name may read the overrides, and a deletion or a dict may undo another override.
    if _names_folders(sweep.config) or any(
        key.startswith("~") or value.startswith("{") for key in choices for value in choices[key]
    ):
        return {}
    return {
        key: {value: parser.parse_override(f"{key}={value}").value() for value in values}
        for key, values in choices.items()
        if len(values) > 1
        and re.fullmatch(r"[\w.]+", key)
        and not sweep.loader.get_group_options(key)
    }


def _choices(config: DictConfig, parser: OverridesParser) -> dict[str, list[str]]:
    hydra = config.hydra
    if not hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise UserError("Only Hydra's basic sweeper is supported. Remove hydra/sweeper=...")
    lines = [f"{key}={value}" for key, value in (hydra.sweeper.params or {}).items()]
    lines += map(str, OmegaConf.to_container(hydra.overrides.task) or [])
    choices, size = {}, 1
    for override in parser.parse_overrides(lines):
        key = override.get_key_element()
        if not override.is_sweep_override():
            choices[key] = [override.get_value_element_as_str()]
        elif override.is_discrete_sweep():
            choices[key] = list(itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1))
        else:
            raise UserError(f"{override.input_line} is no list. Give values: a,b,c or range(0,5).")
    for key, values in choices.items():
        if not values:
            raise UserError(f"The sweep over {key} has no value. Give at least one.")
        size *= len(values)
    if size > MAX_RUNS:
        raise UserError(f"The sweep has more than {MAX_RUNS:,} runs. Split it into several.")
    return choices
