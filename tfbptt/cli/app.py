"""Runs a command of tfbptt.commands under Hydra."""

import logging
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tfbptt.cli.arguments import as_meant, for_hydra, from_first_folder, split_folders
from tfbptt.cli.jobs import Jobs, chosen_launcher, config_dirs, own_log, register_grid
from tfbptt.cli.refusals import explain, with_resume_command
from tfbptt.commands import command_named
from tfbptt.commands.config import CONFIGS, choices_of, register_configs, resolved
from tfbptt.commands.display import show
from tfbptt.commands.request import Request, resumable
from tfbptt.core.errors import UserError
from tfbptt.core.memory import within_memory
from tfbptt.core.stored import OtherRun
from tfbptt.execution.launchers import InProcess

log = logging.getLogger(__name__)

# The commands that train, and so have runs that a launcher can send elsewhere.
_LAUNCHING = ("train", "compare", "claims")


class Command:
    """Hydra's task function for the command `name`, whose config is conf/NAME.yaml."""

    def __init__(self, name: str, arguments: list[str]) -> None:
        self.name = name
        self.folders, self.arguments = (
            split_folders(arguments) if name == "report" else ([], arguments)
        )
        self.outcome: int | UserError = 0

    def main(self) -> int:
        register_configs()
        register_grid()
        OmegaConf.register_new_resolver("groups", self._groups, replace=True)
        os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, in place of printing and exiting
        try:
            sys.argv = ["tfbptt", *for_hydra(self.name, self.arguments)]
            with own_log():
                hydra.main(f"pkg://{CONFIGS}", self.name, version_base="1.3")(self)()
            if isinstance(self.outcome, UserError):
                raise self.outcome
        except OtherRun as error:
            raise UserError(with_resume_command(error, self.name, self.arguments)) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(explain(error, self.name, self.arguments)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise UserError(
                f"Cannot use {error.filename}: {error.strerror}. Check the path, its permissions "
                "and the free space."
            ) from None
        return self.outcome

    def __call__(self, config: DictConfig) -> int | UserError:
        """Returns a UserError for `main` to raise, since Hydra would add a message of its own."""
        try:
            self._check_plugins(sweeping=False)
            with _resumable_in(HydraConfig.get().runtime.output_dir):
                self.outcome = self.run(config)
        except UserError as error:
            self.outcome = error
        return self.outcome

    def run(self, config: DictConfig) -> int:
        """Runs the command on one config, in Hydra's folder for it. Returns the exit code."""
        hydra, keys = HydraConfig.get(), as_meant(resolved(config))
        if self.name == "report":
            keys["folders"] = {e: from_first_folder({"run": e})["run"] for e in self.folders}
        asked_for_basic = "hydra/launcher=basic" in hydra.overrides.hydra
        request = Request(
            keys,
            Path(hydra.runtime.output_dir),
            chosen_launcher() or (InProcess() if asked_for_basic else None),
            list(hydra.overrides.task),
            config_dirs(hydra),
        )
        with within_memory():
            reply = command_named(self.name)(request)
        show([*reply.summary, *(f"{label}: {path}" for label, path in reply.files)])
        log.info("%s ended with exit code %d", self.name, reply.exit_code)
        return reply.exit_code

    def sweep(
        self,
        sweeper: Callable[["Command", Jobs], int],
        config: DictConfig,
        context: HydraContext,
        arguments: list[str],
    ) -> None:
        """Called by the plug-ins in hydra_plugins/. `sweeper` is the grid or the search."""
        jobs = Jobs(config, context, arguments)
        self._check_plugins(sweeping=True)
        with _resumable_in(jobs.folder), env_override(config.hydra.job.env_set):
            self.outcome = sweeper(self, jobs)

    def _check_plugins(self, sweeping: bool) -> None:
        hydra = HydraConfig.get()
        choices = hydra.runtime.choices
        if self.name not in _LAUNCHING and not hydra.launcher._target_.endswith(".BasicLauncher"):
            raise UserError(
                f"{self.name} runs in this process and takes no launcher; only "
                f"{', '.join(_LAUNCHING)} do. Remove hydra/launcher={choices['hydra/launcher']}. "
                f"For a compute node, write `srun tfbptt {self.name} ...`."
            )
        if not sweeping and (hydra.mode == RunMode.MULTIRUN or choices["hydra/sweeper"] != "basic"):
            raise UserError("A sweep needs -m, and either hydra/sweeper=basic or optuna.")

    def _groups(self, choices: DictConfig) -> str:
        """For --help: the groups that this command can use. Hydra would list all in conf/."""
        unused = ("hydra/", "data") if self.name == "inspect" else "hydra/"  # it reads tables alone
        lines = [
            f"  {key}: {', '.join(options)}\n"
            for key in sorted(map(str, choices))
            if not key.startswith(unused) and (options := choices_of(key.partition("@")[0]))
        ]
        text = f"Choose from a group with GROUP=OPTION:\n\n{''.join(lines)}\n" if lines else ""
        return text.replace("$", "$$")  # Hydra reads it as a template


def _resumable_in(folder: str | Path) -> AbstractContextManager[None]:
    return resumable(f"repeat the command with hydra.run.dir={shlex.quote(str(folder))}")
