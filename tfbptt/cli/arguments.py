"""The command line as people type it, rewritten as Hydra's parser needs it."""

import csv
import os
import re
from collections.abc import Container
from importlib.resources import files

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString

from tfbptt.cli.schema import CONFIGS
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record

_CONFIG_FOLDERS = ("-cp", "--config-path", "-cd", "--config-dir")
_FLAGS_WITH_VALUE = {"-c", "--cfg", "-p", "--package", "-cn", "--config-name", *_CONFIG_FOLDERS}
# Values that are the user's own text: `=`, `(`, `~`, a comma or an accent would break the parser.
_PATHS = {"data.path", "data.test_path", "hydra.run.dir", "hydra.sweep.dir", "run", "out"}
_TEXTS = {"data.time", "data.group", "data.sheet", "data.separator", "data.decimal", "prompt"}
_TEXTS |= {"data.date_format", "series"}
NAME_LISTS = {"data.targets", "data.inputs", "data.categories", "data.missing", "data.observed"}
NAME_LISTS |= {"arms", "tune", "only"}
_QUOTED = re.compile(r"""(['"]).*\1""", re.DOTALL)


def for_hydra(command: str, arguments: list[str]) -> list[str]:
    """Flags first, since Hydra refuses one between overrides; then the overrides, quoted."""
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
                "--experimental-rerun would unpickle a file. To repeat a run, write "
                "--config-path RUN/.hydra --config-name config."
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
    for place, flag in enumerate(flags[:-1]):
        if flag in _CONFIG_FOLDERS and os.path.isdir(folder := flags[place + 1]):
            flags[place + 1] = os.path.abspath(folder)  # Hydra would look beside this file
            if os.path.isfile(os.path.join(folder, "overrides.yaml")):  # a run's .hydra/
                flags[place] = "--config-dir"
                flags += ["--config-name", "_rerun"]
                overrides.append(f"hydra.job.name={command}")
    sweeping = bool({"-m", "--multirun"} & set(flags))
    overrides = completed(command, overrides)
    return flags + [_quote_override(each, sweeping) for each in overrides]


def completed(command: str, overrides: list[str]) -> list[str]:
    """With what they imply, and with `++` on the keys that no config can list beforehand."""
    given = dict(each.lstrip("+~").partition("=")[::2] for each in overrides)
    name = given.get("experiment")
    # A user's own experiment, from --config-dir, may suit any command.
    if command != "compare" and (files(CONFIGS) / "experiment" / f"{name}.yaml").is_file():
        raise UserError(f"{name} is a comparison. Run `tfbptt compare experiment={name}`.")
    if command == "compare" and given.keys() & {"model", "forcing", "forcing.name"}:
        raise UserError(
            "compare trains every model, with and without forcing. To choose among them, write "
            "arms=[hybrid,output_recurrent+never]; to train one, use `tfbptt train`."
        )
    overrides = [*overrides, *(f"{key}={value}" for key, value in implied(given).items())]
    unlisted = "callbacks|logger|trainer" + "|forcing" * (command == "compare")
    return [re.sub(rf"^\+*(?=({unlisted})\.)", "++", each) for each in overrides]


def implied(given: Container[str]) -> Record:
    """Another optimiser gets no weight decay: data sets suggest it for AdamW, and where it is
    added to the gradient it would be far too strong."""
    another = "optimizer._target_" in given and "optimizer.weight_decay" not in given
    return {"optimizer.weight_decay": 0.0} if another else {}


def from_first_folder(keys: Record, prefix: str = "") -> Record:
    """Under hydra.job.chdir, a relative path still starts where the command was typed."""
    hydra = HydraConfig.get()

    def found(key: str, value: object) -> object:
        if isinstance(value, dict):
            return from_first_folder(value, f"{key}.")
        is_path = key in _PATHS and isinstance(value, str)
        return os.path.join(hydra.runtime.cwd, os.path.expanduser(str(value))) if is_path else value

    return {key: found(f"{prefix}{key}", v) for key, v in keys.items()} if hydra.job.chdir else keys


def _quote(text: str) -> str:
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def _quote_override(override: str, sweeping: bool) -> str:
    key, _, value = override.partition("=")
    name = key.lstrip("+")
    if value == "null" or _QUOTED.fullmatch(value):
        return override
    if name.startswith("hydra.") and name in _PATHS:  # a folder's name may interpolate
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    if name in _PATHS:
        several = sweeping and not os.path.exists(os.path.expanduser(value))
        return f"{key}={','.join(map(_quote, value.split(',') if several else [value]))}"
    if name in NAME_LISTS or (name in _TEXTS and value.startswith("[")):
        lists = re.split(r"(?<=\]),(?=\[)", value) if sweeping else [value]
        return f"{key}={','.join(map(_quote_names, lists))}"
    return f"{key}={_quote(value)}" if name in _TEXTS else override


def _quote_names(value: str) -> str:
    """[CO(GT), "a, b"] as a list of two strings. One name needs no brackets."""
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    quote = "'" if re.search(r"(^|,)\s*'", inner) else '"'
    names = next(csv.reader([inner.replace("\n", " ")], quotechar=quote, skipinitialspace=True), [])
    return f"[{','.join(_quote(each.strip()) for each in names)}]"
