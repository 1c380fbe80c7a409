"""The error that a user can mend, and the checks that raise it."""

import difflib
import math
from collections.abc import Collection
from numbers import Real

BAD_INPUT = 2  # the exit code after a UserError


class UserError(ValueError):
    """Bad input. The message names the cause and the mend; commands print it with no traceback."""


def suggestion(word: str, known: Collection[str]) -> str:
    """' Did you mean …?' if one of `known` is close to `word`, else ''."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def unknown_choice(key: str, value: object, choices: Collection[str]) -> str:
    close = suggestion(str(value), choices)
    return f"{key}={value} is not known.{close} Choose one of: {', '.join(choices)}."


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UserError(unknown_choice(key, value, choices))


def check_range(key: str, value: object, low: float, high: float = math.inf) -> None:
    if not (isinstance(value, Real) and low <= float(value) <= high and math.isfinite(value)):
        allowed = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise UserError(f"{key}={value} is out of range. Give a value {allowed}.")
