"""Which of a section's keys goes on the axis, which makes the lines, and which the panels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfbptt.report.runs.collect import UNROLL
from tfbptt.report.runs.groups import USED_UNROLL, Group, Section, is_task, split
from tfbptt.report.style import colour, distinct

_MOST_LINES = 9
# Under each line's name, its group at each value of the key on the horizontal axis.
Lines = dict[str, dict[Any, Group]]


def levels(groups: Iterable[Group], key: str) -> list[Any]:
    return [value for (value,) in split(groups, [key]) if value is not None]


def spread_out(items: Sequence[Any], count: int) -> list[Any]:
    """Picks at most `count` items, evenly spaced from the first to the last."""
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
    rest: list[str]  # the keys that also vary, and that the figure does not show

    @property
    def values_beside(self) -> list[Any]:
        return levels(self.section.groups, self.beside) if self.beside else [None]

    def members(self, groups: Sequence[Group]) -> dict[str, list[Group]]:
        """The groups of each line, by its name."""
        lines = list(split(groups, self.variants).values())
        if self.across == USED_UNROLL and "forcing" in self.variants:
            # Teacher forcing is K = 1 of `never` and of `detached`, so its runs start their lines.
            same = [key for key in self.variants if not key.startswith(("forcing", "forced_"))]
            for peers in split(groups, same).values():
                own = [line for line in lines if line[0] in peers]
                forced = [g for g in peers if g.config.get("forcing") == "always"]
                for line in own:
                    if forced and line[0].config.get("forcing") in ("never", "detached"):
                        lines = [each for each in lines if each[-1] not in forced]
                        line[:0] = forced
        return {self.section.name(line[-1], self.variants): line for line in lines}

    def lines(self, level: Any) -> Lines:
        """The lines of the panel in which `beside` has that value.

        A model that lacks a key counts for all of its values. Where several groups share a point,
        as they differ in one of the `rest`, validation picks one.
        """
        fixed = self.held | ({self.beside: level} if self.beside and level is not None else {})
        groups = [
            group
            for group in self.section.groups
            if all(group.config.get(key, value) == value for key, value in fixed.items())
        ]
        return {
            name: {
                x: self.section.by_validation(rivals)[0]
                for (x,), rivals in split(line, [self.across]).items()
            }
            for name, line in self.members(groups).items()
        }


def swept(section: Section) -> Swept | None:
    """Gives each swept key its role, or None if no number was swept. K always goes on the axis."""
    groups = section.groups
    is_ladder = any(UNROLL in g.config for g in groups) and len(levels(groups, USED_UNROLL)) > 1

    def varies(key: str, given: list[str]) -> bool:
        return any(len(levels(each, key)) > 1 for each in split(groups, given).values())

    def is_number(key: str) -> bool:
        return all(type(each) in (int, float) for each in levels(groups, key))

    keys = [key for key in section.swept_keys if key != UNROLL and varies(key, ["model"])]
    keys.sort(key=lambda key: (not is_task(key), key == "data.seed", -len(levels(groups, key))))
    variants = ["model"]
    # The ladder has no room for panels of a second key, so there a number makes lines too.
    for key in sorted(keys, key=lambda key: (is_number(key), is_ladder and key != "forcing")):
        fits = len(split(groups, [*variants, key])) <= _MOST_LINES
        suits = not is_number(key) or (is_ladder and varies(key, variants))
        if fits and suits and not is_task(key):
            variants.append(key)
    keys = [key for key in keys if varies(key, variants)]
    if not (across := USED_UNROLL if is_ladder else next(filter(is_number, keys), None)):
        return None
    apart = filter(is_task, keys) if is_ladder else keys
    beside = next((key for key in apart if varies(key, [*variants, across])), None)
    given = [*variants, across, *filter(None, [beside])]
    held = {key: levels(groups, key)[-1] for key in keys if is_task(key) and varies(key, given)}
    rest = [key for key in keys if key not in (*given, *held)]
    return Swept(section, across, variants, beside, held, rest)


def colour_rows(section: Section, sweep: Swept | None) -> None:
    """Gives each row the colour of its line, for all figures and tables of the section."""
    lines = list(sweep.members(section.groups).values()) if sweep else [[g] for g in section.groups]
    colours = distinct({n: colour(line[0].config["model"]) for n, line in enumerate(lines)})
    for n, line in reversed(list(enumerate(lines))):  # a row in two lines goes with the first
        for group in line:
            group.colour = colours[n]
