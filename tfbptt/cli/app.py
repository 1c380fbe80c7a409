"""Runs a command's function under Hydra, and puts Hydra's errors into the user's words."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from tfbptt.cli.arguments import for_hydra
from tfbptt.cli.schema import register_sources, resolved
from tfbptt.errors import UserError, suggestion
from tfbptt.records import Record, flatten

# A command's work: from its resolved keys and its folder to its exit code.
Task = Callable[[Record, Path], int]

_CONFIGS = "tfbptt.conf"


def run_command(command: str, task: Task, arguments: list[str]) -> int:
    """With the config `conf/COMMAND.yaml`. A sweep's exit code is its worst job's."""
    codes = [0]
    refusals: list[UserError] = []

    def job(config: DictConfig) -> None:
        folder = Path(HydraConfig.get().runtime.output_dir)
        try:
            codes.append(task(resolved(config), folder))
        except UserError as error:
            _remove_if_unused(folder)
            refusals.append(error)  # raised past Hydra, which would add a message of its own

    register_sources()
    overrides = for_hydra(arguments)
    sys.argv = [f"tfbptt {command}", *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, in place of printing and exiting
    try:
        hydra.main(f"pkg://{_CONFIGS}", command, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error, command, overrides)) from None
    except OSError as error:
        if error.filename is None:
            raise
        raise UserError(
            f"Cannot use {error.filename}: {error.strerror}. Check the path, its permissions and "
            "the free space."
        ) from None
    if refusals:
        raise refusals[0]
    return max(codes)


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if [each.name for each in folder.iterdir()] == [".lock"]:
            (folder / ".lock").unlink()
        folder.rmdir()


def _explain(error: Exception, command: str, overrides: list[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        options = [each for each in error.options if not each.startswith("_")]
        return (
            f"{group}={choice} is not known.{suggestion(choice, options)} "
            f"Choose one of: {', '.join(options)}."
        )
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write KEY=VALUE, with quotes around unusual text."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        key = unknown[1]
        return (
            f"{key} is no key of this command, model or data."
            f"{suggestion(key, _keys(command, overrides))} "
            f"Add --help to the command to list its keys."
        )
    if ambiguous := re.match(r"Ambiguous value for argument '(.+)'", text):
        return f"{ambiguous[1]} gives several values. Add -m to sweep them, or write a list: [a,b]."
    cause = f": {str(error.__cause__).splitlines()[0]}" if error.__cause__ else ""
    return f"{' '.join(text.split())}{cause}. Add --help to the command to list its keys."


def _keys(command: str, overrides: list[str]) -> list[str]:
    """The keys of the config that the overrides' choices of group give."""
    choices = [
        each for each in overrides if re.fullmatch(r"(data|model|forcing|backprop)=\w+", each)
    ]
    with hydra.initialize_config_module(_CONFIGS, version_base="1.3"):
        for attempt in (choices, []):
            with suppress(HydraException):
                keys = resolved(hydra.compose(command, attempt))
                return [*keys, *flatten(keys)]
    return []
