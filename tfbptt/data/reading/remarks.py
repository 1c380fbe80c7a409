"""Warnings about columns. What holds for several of them is said once."""

from collections.abc import Iterable
from typing import NamedTuple

from tfbptt.data.reading.names import shown

_MOST_LISTED = 30


class Remark(NamedTuple):
    column: str
    alone: str
    together: str  # with {} for the list of all columns that have these same words
    detail: str = ""  # beside the column's name in that list


def merged(warnings: Iterable[Remark | str]) -> list[str]:
    """In order of first appearance."""
    groups: dict[str, list[Remark]] = {}
    for each in warnings:
        if isinstance(each, str):
            groups.setdefault(each, [])
        else:
            groups.setdefault(each.together, []).append(each)
    return [_said(text, group) if group else text for text, group in groups.items()]


def _said(together: str, group: list[Remark]) -> str:
    if len(group) == 1:
        return group[0].alone
    names = [shown(each.column) + (f" ({each.detail})" if each.detail else "") for each in group]
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return together.format(", ".join(names[:_MOST_LISTED]) + more)
