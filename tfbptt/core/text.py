"""Users' text without the control characters that could steer a terminal or break a file."""

import unicodedata


def _is_safe(character: str) -> bool:
    # Python calls no-break and ideographic spaces unprintable, but names hold them.
    return character.isprintable() or unicodedata.category(character) == "Zs"


def printable(text: str, keep: str = "\n") -> str:
    """For a terminal: control characters are spelt out, but for those in `keep`."""
    return "".join(c if _is_safe(c) or c in keep else ascii(c)[1:-1] for c in text)


def blanked(text: str, keep: str = "\n") -> str:
    """For XML and LaTeX: control characters and unusual spaces become plain spaces."""
    return "".join(c if c.isprintable() or c in keep else " " for c in text)
