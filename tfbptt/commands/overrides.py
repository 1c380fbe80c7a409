"""Hydra's overrides, such as `lr=0.1`. Both the command line and Python ask for a run by these."""

import json
import re
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from tfbptt.commands.config import CONFIGS
from tfbptt.core.errors import UserError
from tfbptt.training.settings import LIGHTNING

# The keys that hold a list of names. A single name may be given without the list.
NAME_LISTS = {"data.targets", "data.inputs", "data.categories", "data.missing", "data.observed"}
NAME_LISTS |= {"arms", "tune", "only"}
_PLAIN_WORD = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_][\w./+-]*", re.ASCII | re.IGNORECASE)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def sets(overrides: Iterable[str], key: str) -> bool:
    """Whether an override gives the key its value, or picks the class or callback that has it."""
    given, group = set(map(key_of, overrides)), key.partition(".")[0]
    picked = key == f"{group}._target_" or group in LIGHTNING
    return key in given or f"{key}.name" in given or (picked and group in given)


def quoted(text: str) -> str:
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def written(value: Any) -> str:
    """The text that Hydra's parser reads as that value."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{written(each)}" for key, each in value.items()) + "}"
    if isinstance(value, str):
        return value if _PLAIN_WORD.fullmatch(value) else quoted(value)
    return repr(value) if isinstance(value, float) else json.dumps(value)


def completed(command: str, overrides: list[str], fixed: Iterable[str] = ()) -> list[str]:
    """Adds the overrides that these imply, and `++` to the keys that no config can list.

    The key `fixed` lists all keys that the user has set, now or in the `fixed` of a stored run.
    Neither the defaults from the data nor a comparison's search changes those.
    """
    given = {key_of(each): each.partition("=")[2] for each in overrides}
    name = given.get("experiment")
    # A user's own experiment, from --config-dir, may suit any command.
    if command != "compare" and (files(CONFIGS) / "experiment" / f"{name}.yaml").is_file():
        raise UserError(f"{name} is a comparison. Run `tfbptt compare experiment={name}`.")
    if command == "compare" and given.keys() & {"model", "forcing", "forcing.name"}:
        raise UserError(
            "compare trains every model, with and without forcing. To choose among them, write "
            "arms=[hybrid,output_recurrent+never]; to train one, use `tfbptt train`."
        )
    # Data sets suggest a weight decay for AdamW. Another optimiser may add it to the gradient,
    # where it would be far too strong.
    if "optimizer._target_" in given and "optimizer.weight_decay" not in given:
        overrides = [*overrides, "optimizer.weight_decay=0.0"]
    if command in ("train", "compare") and "fixed" not in given:
        keys = sorted(key for key in {*fixed, *given} if not key.startswith("hydra"))
        overrides = [*overrides, f"fixed={written(keys)}"]
    unlisted = r"(callbacks|logger|trainer|model\.network)\."
    unlisted += r"|loss\." * ("loss._target_" in given)
    unlisted += r"|forcing\." * (command == "compare") + "|fixed="
    return [re.sub(rf"^\+*(?={unlisted})", "++", each) for each in overrides]
