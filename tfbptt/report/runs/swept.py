"""Which of a section's keys goes on the axis, which makes the lines, and which the panels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfbptt.report.runs.groups import Group, Section, rank, split

_MOST_LINES = 9


def is_task(key: str) -> bool:
    """Whether the key changes what is scored. Validation must not choose among such values."""
    return key.startswith("data.") and key != "data.batch_size"


def levels(groups: Iterable[Group], key: str) -> list[Any]:
    return sorted({each.config.get(key) for each in groups} - {None}, key=rank)


def spread_out(items: Sequence[Any], count: int) -> list[Any]:
    """At most `count`, evenly from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[round(n * (len(items) - 1) / (count - 1))] for n in range(count)]


@dataclass
class Swept:
    section: Section
    across: str  # the key on the horizontal axis
    variants: list[str]  # `model`, and the keys whose values have a line each
    beside: str | None  # the key whose values have a panel each
    held: dict[str, Any]  # further keys of the task, at the one value that is drawn
    rest: list[str]  # the keys that vary besides

    def lines(self, level: Any) -> dict[str, dict[Any, Group]]:
        """For one value of `beside`: by its name, each line's group at each value of `across`.

        A model that lacks a key stands at all its values. Validation chooses among the `rest`.
        """
        fixed = self.held | ({self.beside: level} if self.beside and level is not None else {})
        groups = [
            group
            for group in self.section.groups
            if all(group.config.get(key, value) == value for key, value in fixed.items())
        ]
        return {
            line[0].named(self.variants): {
                x: self.section.by_validation(rivals)[0]
                for (x,), rivals in split(line, [self.across]).items()
            }
            for line in split(groups, self.variants).values()
        }


def swept(section: Section) -> Swept | None:
    """None where no number was swept."""
    groups = section.groups

    def varies(key: str, given: list[str]) -> bool:
        return any(len(levels(each, key)) > 1 for each in split(groups, given).values())

    def is_number(key: str) -> bool:
        return all(type(each) in (int, float) for each in levels(groups, key))

    keys = [key for key in section.factors if varies(key, ["model"])]
    keys.sort(key=lambda key: (not is_task(key), key == "data.seed", -len(levels(groups, key))))
    variants = ["model"]
    for key in keys:
        fits = len(split(groups, [*variants, key])) <= _MOST_LINES
        if fits and not is_number(key) and not is_task(key):
            variants.append(key)
    keys = [key for key in keys if varies(key, variants)]
    if not (across := next(filter(is_number, keys), None)):
        return None
    beside = next((key for key in keys if varies(key, [*variants, across])), None)
    given = [*variants, across, *filter(None, [beside])]
    held = {key: levels(groups, key)[-1] for key in keys if is_task(key) and varies(key, given)}
    rest = [key for key in keys if key not in (*given, *held)]
    return Swept(section, across, variants, beside, held, rest)
