"""Explains why a command was refused, says what to run instead, and restores its folder."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from tfbptt.commands.config import choosable, composing, is_an_options_key, resolved
from tfbptt.commands.overrides import key_of, written
from tfbptt.core.errors import UserError, suggestion, unknown_choice
from tfbptt.core.records import flatten
from tfbptt.core.stored import OtherRun
from tfbptt.network.forcing import NO_UNROLL


class LeaveFolderAsItWas(Callback):
    """Restores a folder after a refusal. Hydra writes its config before the command can refuse."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        HydraConfig.instance().set_config(config)
        self.remember(Path(config.hydra.run.dir).absolute(), config.hydra.output_subdir)

    def on_run_end(self, config: DictConfig, **given: Any) -> None:
        ended: JobReturn = given["job_return"]
        if ended.status == JobStatus.COMPLETED and isinstance(ended.return_value, UserError):
            self.restore()

    def remember(self, folder: Path, subfolder: str | None) -> None:
        self.folder, names = folder, ("config", "hydra", "overrides")
        self.files = [self.folder / subfolder / f"{name}.yaml" for name in names if subfolder]
        self.before = {file: file.read_bytes() for file in self.files if file.is_file()}
        self.was_unused = not any(self.folder.glob("*"))

    def restore(self) -> None:
        lock = self.folder / ".lock"
        present = {each for each in self.folder.rglob("*") if each.is_file()}
        if self.was_unused and present - {lock, *self.files}:
            return  # the work began before it failed, so its config stays with its files
        with suppress(OSError):
            for file in self.files:
                file.write_bytes(self.before[file]) if file in self.before else file.unlink()
            if self.files and not self.before:
                self.files[0].parent.rmdir()
            if self.was_unused and not self.folder.samefile(Path.cwd()):
                lock.unlink(missing_ok=True)
                self.folder.rmdir()


def with_resume_command(error: OtherRun, command: str, arguments: list[str]) -> str:
    """The refusal, followed by the user's command with the values that the folder's run has."""
    changed = {*error.stored, *error.absent}
    if not changed:
        return str(error)
    kept = [each for each in arguments if key_of(each).removesuffix(".name") not in changed]
    # A choice from a group, such as optimizer=sgd, may bring keys that the stored run lacks, so
    # `~key` deletes them. For a callback, it deletes the callback and not each of its keys.
    deleted = {
        f"~{key.removesuffix('._target_')}"
        for key in error.absent
        if key.partition(".")[0] in map(key_of, kept)
        if key.endswith("._target_") or f"{key.rpartition('.')[0]}._target_" not in error.absent
    }
    stored = [
        # The config may lack these keys, since it lists only some of a class's arguments.
        f"{'++' * key.startswith(('optimizer.', 'data.'))}{key}={written(value)}"
        for key, value in error.stored.items()
    ]
    words = ["tfbptt", command, *kept, *sorted(deleted), *stored]
    return f"{error} To resume it with its stored settings, run:\n{shlex.join(words)}"


def explain(error: Exception, command: str, overrides: list[str]) -> str:
    """One of Hydra's errors, in words that say what to change."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return unknown_choice(group, choice, choosable(error.options))
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write KEY=VALUE, with quotes around unusual text."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        key = unknown[1]
        if key == "forcing.unroll":
            return NO_UNROLL
        if is_an_options_key(key):
            group = key.partition(".")[0]
            return (
                f"At least one {group} that you chose has no key {key}. Leave the key out, or "
                f"choose a {group} that has it. You can sweep the others in a second command with "
                "the same hydra.run.dir."
            )
        return (
            f"There is no key {key} for this command, model or data."
            f"{suggestion(key, set(_keys(command, overrides)) - {key})} "
            f"Add --help to the command to list its keys."
        )
    if ambiguous := re.match(r"Ambiguous value for argument '(.+)'", text):
        return f"{ambiguous[1]} gives several values. Add -m to sweep them, or write a list: [a,b]."
    cause = f": {str(error.__cause__).splitlines()[0]}" if error.__cause__ else ""
    return f"{' '.join(text.split())}{cause}. Add --help to the command to list its keys."


def _keys(command: str, overrides: list[str]) -> list[str]:
    """The command's keys, given the overrides' choices such as data=table or model=hybrid."""
    choices = [
        each for each in overrides if re.fullmatch(r"(data|model|forcing|backprop)=\w+", each)
    ]
    with composing():
        for attempt in (choices, []):
            with suppress(HydraException):
                keys = resolved(hydra.compose(command, attempt))
                return [*keys, *flatten(keys)]
    return []
