"""The command line as people type it, rewritten as Hydra's parser needs it."""

import csv
import os
import re
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from tfbptt.commands.overrides import NAME_LISTS, completed, key_of, quoted
from tfbptt.core.errors import UserError
from tfbptt.core.migrations import migrated_config
from tfbptt.core.records import Record

_CONFIG_FOLDERS = ("-cp", "--config-path", "-cd", "--config-dir")
_FLAGS_WITH_VALUE = {"-c", "--cfg", "-p", "--package", "-cn", "--config-name", *_CONFIG_FOLDERS}
# Values that are the user's own text: `=`, `(`, `~`, a comma or an accent would break the parser.
_PATHS = {"data.path", "data.test_path", "hydra.run.dir", "hydra.sweep.dir", "run", "out"}
_TEXTS = {"data.time", "data.group", "data.sheet", "data.separator", "data.decimal", "prompt"}
_TEXTS |= {"data.date_format", "series"}
_QUOTED = re.compile(r"""(['"]).*\1""", re.DOTALL)


def for_hydra(command: str, arguments: list[str]) -> list[str]:
    """Puts the flags first, since Hydra refuses one between overrides, and quotes the overrides."""
    flags, overrides = [], []
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        flag, has_value, value = argument.partition("=")
        if flag in _FLAGS_WITH_VALUE:
            flags += [flag, value if has_value or not rest else rest.pop(0)]
        elif argument in ("-i", "--info"):  # its value is optional
            named = rest and re.fullmatch(r"\w[\w-]*", rest[0])
            flags.append(f"--info={rest.pop(0) if named else 'all'}")
        elif flag.startswith("--exp"):
            raise UserError(
                "--experimental-rerun is refused, since loading its file could execute code. To "
                "repeat a run, write --config-path RUN/.hydra --config-name config."
            )
        elif argument.startswith("-"):
            flags.append(argument)
        elif has_value or argument.startswith("~"):
            overrides.append(argument)
        else:
            raise UserError(
                f"'{argument}' is not of the form KEY=VALUE. Write, for instance, data.path=FILE, "
                "and put quotes around a value that has spaces."
            )
    fixed = []
    for place, flag in enumerate(flags[:-1]):
        if flag in _CONFIG_FOLDERS and os.path.isdir(folder := flags[place + 1]):
            flags[place + 1] = os.path.abspath(folder)  # Hydra would look beside this file
            if os.path.isfile(os.path.join(folder, "overrides.yaml")):  # a run's .hydra/
                flags[place] = "--config-dir"
                flags += ["--config-name", "_rerun"]
                overrides.append(f"hydra.job.name={command}")
                fixed = _fixed_in(Path(folder)) if command in ("train", "compare") else []
    sweeping = bool({"-m", "--multirun"} & set(flags))
    overrides = completed(command, overrides, fixed)
    return flags + [_quote_override(each, sweeping) for each in overrides]


def _fixed_in(folder: Path) -> list[str]:
    """The keys that the user had set in the command that wrote this .hydra/ folder."""
    if "fixed" in (config := OmegaConf.load(folder / "config.yaml")):
        return list(config.fixed)
    return list(map(key_of, overrides_in(folder)))  # it was written before that key existed


def overrides_in(folder: Path) -> list[str]:
    """The overrides that a run's .hydra/ folder holds, if it has any."""
    file = folder / "overrides.yaml"
    return list(map(str, OmegaConf.load(file))) if file.is_file() else []


def as_meant(keys: Record) -> Record:
    """A job's keys with their paths mended, and migrated if they come from a stored .hydra/."""
    rerun = HydraConfig.get().job.config_name == "_rerun"
    return from_first_folder(migrated_config(keys) if rerun else keys)


def from_first_folder(keys: Record, prefix: str = "") -> Record:
    """Under hydra.job.chdir, makes each relative path start where the command was typed."""
    hydra = HydraConfig.get()

    def found(key: str, value: object) -> object:
        if isinstance(value, dict):
            return from_first_folder(value, f"{key}.")
        is_path = key in _PATHS and isinstance(value, str)
        return os.path.join(hydra.runtime.cwd, os.path.expanduser(str(value))) if is_path else value

    return {key: found(f"{prefix}{key}", v) for key, v in keys.items()} if hydra.job.chdir else keys


def _quote_override(override: str, sweeping: bool) -> str:
    key, _, value = override.partition("=")
    name = key.lstrip("+")
    if value == "null" or _QUOTED.fullmatch(value):
        return override
    if name.startswith("hydra.") and name in _PATHS:  # a folder's name may interpolate
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    if name in _PATHS:
        several = sweeping and not os.path.exists(os.path.expanduser(value))
        return f"{key}={','.join(map(quoted, value.split(',') if several else [value]))}"
    if name in NAME_LISTS or (name in _TEXTS and value.startswith("[")):
        lists = re.split(r"(?<=\]),(?=\[)", value) if sweeping else [value]
        return f"{key}={','.join(map(_quote_names, lists))}"
    return f"{key}={quoted(value)}" if name in _TEXTS else override


def _quote_names(value: str) -> str:
    """[CO(GT), "a, b"] as a list of two strings. One name needs no brackets."""
    if re.search(r"\\('|\$\{)", value):  # it is escaped for Hydra already
        return value
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    quote = "'" if re.search(r"(^|,)\s*'", inner) else '"'
    names = next(csv.reader([inner.replace("\n", " ")], quotechar=quote, skipinitialspace=True), [])
    return f"[{','.join(quoted(each.strip()) for each in names)}]"


def split_folders(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The folders of `tfbptt report DIR...`, and the other arguments."""
    # A word after a flag is the flag's value, unless it is a folder.
    folders = [
        each
        for before, each in zip(["", *arguments], arguments, strict=False)
        if os.path.isdir(each) or not (before.startswith("--") or each[:1] == "-" or "=" in each)
    ]
    return folders, [each for each in arguments if each not in folders]
