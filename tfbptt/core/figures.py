"""The grammar of figures: what a figure shows, as plain data. report/render.py draws it.

A `Figure` has panels, and a `Panel` has series. A claim's panels are stored in claims.json, so a
new field needs a default.
"""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from tfbptt.core.stats import UNLIMITED, Interval, Limits

# How far an axis reaches: between two given ends, or
# - "all": over everything that is drawn;
# - "score": over the means, so that one wide interval cannot flatten all the other points;
# - "cost": the same but from 0, so that a small difference looks small;
# - "ratio": logarithmically, around a line at 1.
# A score or a cost whose means lie far apart gets a log axis.
View = Literal["all", "score", "cost", "ratio"] | tuple[float, float]


@dataclass
class Series:
    """A line through `points` at `x`; or, in a panel of rows, one point alone."""

    name: str  # "" keeps a line out of the legend
    # Gives the colour, unless an earlier line of the figure has that one. "" is the grey of a
    # control, and None goes by `name`.
    model: str | None
    points: Sequence[Interval]
    x: Sequence[float] = ()
    variant: int = 0  # gives the dashes
    joined: bool = True
    marked: bool = True
    _: KW_ONLY
    colour: str = ""  # as #RRGGBB, in place of the model's
    stroke: str = ""  # a key of report.style.STROKES, for a line such as the truth or a bound
    x_intervals: Sequence[Interval] = ()  # where `x` is measured too
    crosses: Sequence[float] = ()  # the `x` at which a run diverged or overflowed


@dataclass
class Image:
    """Values as colours, which fill a panel between the ends of its two views."""

    values: Sequence[Sequence[float | None]]  # [x, y]
    name: str  # of the colour bar
    scale: tuple[float, float]  # a figure has one colour bar, so its images must share this


@dataclass
class Panel:
    """One plot, whose axes `x` and `y` label. With no `y`, each series is a row with one point."""

    x: str
    y: str | None
    series: Sequence[Series]
    title: str = ""
    log_x: bool = False
    log_y: bool = False
    marks: dict[str, float] = field(default_factory=dict)  # reference values, drawn as lines
    limits: Limits = UNLIMITED  # of the values; intervals are drawn no further
    _: KW_ONLY
    view_x: View = "all"
    view_y: View = "all"
    ticks: Sequence[float] = ()  # of x, as far as they fit; round numbers if there are none
    shaded: tuple[float, float] | None = None  # a grey band, such as the values of no difference
    discrete: bool = False  # whether the values are classes, which are drawn as stairs
    image: Image | None = None
    ends: tuple[str, str] | None = None  # names for the two ends of x, written below its ticks
    marks_x: dict[str, float] = field(default_factory=dict)  # values of x, drawn as broad stripes


@dataclass
class Figure:
    """Panels of lines stand in a grid, and below them panels of rows, one above another."""

    name: str  # of its file
    panels: Sequence[Panel]
    caption: str = ""
    title: str = ""
    columns: int | None = None  # of the grid; chosen by the number of panels if None


def counted(values: Iterable[float | None]) -> list[Interval]:
    """Points that have no interval."""
    return [Interval(mean=each, low=None, high=None) for each in values]
