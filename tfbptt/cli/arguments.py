"""The command line as people type it, rewritten as Hydra's parser needs it."""

import csv
import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

from tfbptt.core.errors import UserError

_FLAGS_WITH_VALUE = {
    *("-c", "--cfg", "-p", "--package", "-cp", "--config-path"),
    *("-cn", "--config-name", "-cd", "--config-dir"),
}
# Values that are the user's own text: `=`, `(`, `~`, a comma or an accent would break the parser.
_PATHS = {"data.path", "data.test_path", "hydra.run.dir", "hydra.sweep.dir", "run", "out"}
_TEXTS = {"data.time", "data.group", "data.sheet", "data.separator", "data.decimal", "prompt"}
_TEXTS |= {"data.date_format"}
_NAME_LISTS = {
    "data.targets",
    "data.inputs",
    "data.categories",
    "data.missing",
    "arms",
    "tune",
    "only",
}
_QUOTED = re.compile(r"""(['"]).*\1""", re.DOTALL)


def for_hydra(arguments: list[str]) -> list[str]:
    """Flags first, since Hydra refuses one between overrides; then the overrides, quoted."""
    flags, overrides = [], []
    rest = iter(arguments)
    for argument in rest:
        if argument in _FLAGS_WITH_VALUE:
            flags += [argument, next(rest, "")]
        elif argument.startswith("-"):
            flags.append(argument)
        elif "=" in argument or argument.startswith("~"):
            overrides.append(argument)
        else:
            raise UserError(
                f"'{argument}' is not of the form KEY=VALUE. Write, for instance, data.path=FILE, "
                "and put quotes around a value that has spaces."
            )
    keys = {each.partition("=")[0].lstrip("+~") for each in overrides}
    if "optimizer._target_" in keys and "optimizer.weight_decay" not in keys:
        # A data set's suggestion is AdamW's. Added to the gradient, it would be far too strong.
        overrides.append("optimizer.weight_decay=0.0")
    sweeping = bool({"-m", "--multirun"} & set(flags))
    return flags + [_quote_override(each, sweeping) for each in overrides]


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
    if name in _NAME_LISTS or (name in _TEXTS and value.startswith("[")):
        lists = re.split(r"(?<=\]),(?=\[)", value) if sweeping else [value]
        return f"{key}={','.join(map(_quote_names, lists))}"
    return f"{key}={_quote(value)}" if name in _TEXTS else override


def _quote_names(value: str) -> str:
    """[CO(GT), "a, b"] as a list of two strings. One name needs no brackets."""
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    quote = "'" if re.search(r"(^|,)\s*'", inner) else '"'
    names = next(csv.reader([inner.replace("\n", " ")], quotechar=quote, skipinitialspace=True), [])
    return f"[{','.join(_quote(each.strip()) for each in names)}]"
