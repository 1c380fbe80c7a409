"""Column names: matching them as people type them, and showing users' text safely."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from tfbptt.core.errors import UserError
from tfbptt.core.text import printable


def shown(text: str, limit: int = 60) -> str:
    return printable(text[:limit], keep="") + ("…" if len(text) > limit else "")


def listing(items: Sequence[object], limit: int = 30) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(shown(str(each)) for each in items[:limit]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def override(key: str, value: str, *, several: bool = False) -> str:
    """`key=value` as it is typed in a shell."""
    value = shown(value, 200)
    bare = re.fullmatch(r"[\w.+-]+", value, re.ASCII)
    value = value if bare else "'" + value.replace("'", "\\'") + "'"
    text = f"{key}=[{value}]" if several else f"{key}={value}"
    return text if bare else '"' + re.sub(r'(["$`])', r"\\\1", text) + '"'


def folded(name: str) -> str:
    """What is left of a name without its letter case, spaces and underscores."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("’", "'").replace("–", "-")
    return re.sub(r"[\s_]+", "", name)


def distinct_names(header: Sequence[str]) -> list[str]:
    """Unnamed columns become column1, column2...; two columns named a become a.1 and a.2."""
    names = [name.strip() or f"column{index + 1}" for index, name in enumerate(header)]
    counts, taken = Counter(names), set(names)
    for index, name in enumerate(names):
        if counts[name] > 1:
            number = next(n for n in range(1, 2 * len(names) + 1) if f"{name}.{n}" not in taken)
            names[index] = f"{name}.{number}"
            taken.add(names[index])
    return names


def matches(name: str, names: Sequence[str]) -> list[str]:
    """The columns that `name` may mean: the closest spellings alone."""
    for form in (str.strip, lambda text: text.strip().casefold(), folded):
        if found := [each for each in names if form(each) == form(name)]:
            return found
    return []


def resolve(name: str, names: Sequence[str], key: str, origin: str) -> str:
    """The file's spelling of the column that the user, or a saved model, names under `key`."""
    found = matches(name, names)
    if len(found) == 1:
        return found[0]
    found = found or [each for each in names if folded(re.sub(r"\.\d+$", "", each)) == folded(name)]
    if len(found) > 1:
        raise UserError(
            f"'{shown(name)}' ({key}) fits {len(found)} columns of {origin}. "
            f"Name one of: {listing(found)}."
        )
    spelt = {folded(each): each for each in names}
    close = difflib.get_close_matches(folded(name), spelt, n=1)
    close = close or [each for each in spelt if each.startswith(folded(name))]  # level (m)
    hint = f" Did you mean {shown(spelt[close[0]])}?" if close else ""
    raise UserError(
        f"{origin} has no column '{shown(name)}' ({key}).{hint} Its columns: {listing(names)}."
    )
