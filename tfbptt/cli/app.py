"""Runs a command's function under Hydra, and puts Hydra's errors into the user's words."""

import os
import re
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from tfbptt.cli.arguments import for_hydra
from tfbptt.cli.display import note
from tfbptt.cli.grid import Point, SweepAsked, enter, grid
from tfbptt.cli.help import choosable, register_groups
from tfbptt.cli.schema import is_an_options_key, register_sources, resolved
from tfbptt.core.errors import UserError, suggestion
from tfbptt.core.records import Record, digest, flatten, write_atomically
from tfbptt.runner.plans import run_name
from tfbptt.training.stopping import Interrupted

# A command's work: from its resolved keys and its folder to its exit code.
Task = Callable[[Record, Path], int]
# The same for all the points of `-m` together.
Sweep = Callable[[Path, list[Point]], int]

_CONFIGS = "tfbptt.conf"
# The commands whose work is trials, which are what a launcher can send elsewhere.
_LAUNCHING = ("train", "compare", "claims")


def run_command(
    command: str,
    task: Task,
    arguments: list[str],
    sweep: Sweep | None = None,
    fixed: Collection[str] = (),
) -> int:
    """With the config `conf/COMMAND.yaml`. Without a `sweep`, `-m` runs the task point by point.

    `fixed` names the groups of which the command can use the default alone.
    """
    codes = [0]
    refusals: list[UserError] = []

    def job(config: DictConfig) -> None:
        folder = Path(HydraConfig.get().runtime.output_dir)
        try:
            _check_launcher(command)
            with _resumable_in(folder):
                codes.append(task(resolved(config), folder))
        except UserError as error:
            _remove_if_unused(folder)
            refusals.append(error)  # raised past Hydra, which would add a message of its own

    def run() -> None:
        try:
            hydra.main(f"pkg://{_CONFIGS}", command, version_base="1.3")(job)()
            return
        except SweepAsked as error:
            asked = error
        folder, points = grid(asked)
        _check_launcher(command)
        with _resumable_in(folder), env_override(asked.config.hydra.job.env_set):
            codes.append(sweep(folder, points) if sweep else _in_turn(task, asked, folder, points))

    register_sources()
    register_groups(fixed)
    overrides = for_hydra(arguments)
    if command != "compare":
        _refuse_built_in_experiments(overrides)
    sys.argv = [f"tfbptt {command}", *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, in place of printing and exiting
    try:
        run()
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


def _check_launcher(command: str) -> None:
    hydra = HydraConfig.get()
    if command not in _LAUNCHING and not hydra.launcher._target_.endswith(".BasicLauncher"):
        raise UserError(
            f"{command} runs in this process and takes no launcher; only {', '.join(_LAUNCHING)} "
            f"do. Remove hydra/launcher={hydra.runtime.choices['hydra/launcher']}. For a compute "
            f"node, write `srun tfbptt {command} ...`."
        )


def _refuse_built_in_experiments(overrides: list[str]) -> None:
    """A user's own, from --config-dir, may suit any command."""
    for key, _, name in (each.lstrip("+").partition("=") for each in overrides):
        if key == "experiment" and (files(_CONFIGS) / "experiment" / f"{name}.yaml").is_file():
            raise UserError(f"{name} is a comparison. Run `tfbptt compare experiment={name}`.")


@contextmanager
def _resumable_in(folder: Path) -> Iterator[None]:
    """An interruption names the command's folder, not that of the trial that it met."""
    try:
        yield
    except Interrupted as stop:
        raise Interrupted(stop.signal_number, folder, stop.advice) from None
    except KeyboardInterrupt:
        raise Interrupted(2, folder) from None


def _in_turn(task: Task, asked: SweepAsked, root: Path, points: list[Point]) -> int:
    """One point's failure stops no other. The exit code is the worst."""
    codes = []
    for point in points:
        folder = root / (point.subfolder or run_name(point.swept, digest(point.keys)))
        enter(asked.config, folder)
        try:
            codes.append(task(point.keys, folder))
        except Exception as error:
            note(f"error in {folder}: {error}")
            with suppress(UserError):
                write_atomically(folder / "error.txt", traceback.format_exc().encode())
            codes.append(2 if isinstance(error, UserError) else 1)
        else:
            (folder / "error.txt").unlink(missing_ok=True)
    note(f"{codes.count(0)} of {len(points)} ended well, in {root}")
    return max(codes)


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if folder.samefile(Path.cwd()):
            return
        if [each.name for each in folder.iterdir()] == [".lock"]:
            (folder / ".lock").unlink()
        folder.rmdir()


def _explain(error: Exception, command: str, overrides: list[str]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        options = choosable(error.options)
        return (
            f"{group}={choice} is not known.{suggestion(choice, options)} "
            f"Choose one of: {', '.join(options)}."
        )
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write KEY=VALUE, with quotes around unusual text."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        key = unknown[1]
        if is_an_options_key(key):
            group = key.partition(".")[0]
            return (
                f"{key} is no key of every {group} chosen: it means nothing for some. Leave it "
                f"out, or choose a {group} that has it. Two sweeps can share one hydra.run.dir."
            )
        return (
            f"{key} is no key of this command, model or data."
            f"{suggestion(key, set(_keys(command, overrides)) - {key})} "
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
