"""Figures inside the page, and as files for slides and papers. Users' text stays text."""

import io
import logging
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from tfbptt.core.records import Record, write_atomically
from tfbptt.core.stats import Limits, bounded, over
from tfbptt.core.text import blanked
from tfbptt.report.style import INK, MUTED, RULE

FIGURES = "figures"
# In inches. Narrow, so that the type is still legible once a phone has shrunk the figure.
WIDTH, HEIGHT = 5.6, 3.8

_SETTINGS: Any = {
    "text.parse_math": False,  # a `$` in a column's name is no formula
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 11.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.labelcolor": INK,
    "xtick.labelcolor": INK,
    "lines.linewidth": 2,
    "lines.markersize": 6,
    "legend.frameon": False,
    "legend.fontsize": 11,
    "legend.handlelength": 2.6,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.2,
}
_METADATA = ("Creator", "Date", "Format", "Type")
LOG_RANGE = 8  # values that differ by more than this factor get a log axis
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

Point = Mapping[str, Any]  # a `mean`, with the `low` and `high` of its interval if it has one


class Picture(NamedTuple):
    svg: Markup
    file: str  # relative to the page
    narrow: Markup | None = None  # the same panels in fewer columns, for a phone


def picture(
    folder: Path,
    name: str,
    draw: Callable[[Figure], object],
    height: float = HEIGHT,
    width: float = WIDTH,
    pdf: bool = False,
) -> Picture:
    """Have `draw` fill a new figure, and save it as figures/NAME.svg beside the page.

    A `pdf` beside it doubles the time, most of which goes into embedding the font.
    """
    stem = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    with _drawn(stem, draw, width, height) as figure:
        svg = _svg(figure)
        if pdf:
            figure.savefig(stream := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            write_atomically(folder / FIGURES / f"{stem}.pdf", stream.getvalue())
    write_atomically(folder / FIGURES / f"{stem}.svg", svg.encode())
    return Picture(_inline(svg), f"{FIGURES}/{stem}.svg")


def grid_picture(
    folder: Path,
    name: str,
    panels: Sequence[Callable[[Axes], object]],
    names: int,
    alike: bool = False,
    finish: Callable[[Axes], object] = lambda _: None,
    title: str = "",
    pdf: bool = False,
    square: bool = True,
) -> Picture:
    """Each of `panels` fills one axes, above a legend of that many `names`.

    Panels that are `alike` share their vertical axis, and `finish` gets the first of them.
    Four stand in a `square`, or else in a row. Rows of three or more are drawn again for a phone.
    """

    def layout(columns: int) -> tuple[Callable[[Figure], None], float, float]:
        rows, across = math.ceil(len(panels) / columns), 4 if columns > 2 else 2

        def draw(figure: Figure) -> None:
            grid = figure.subplots(rows, columns, squeeze=False, sharey=alike)
            for axes, panel in zip(grid.flat, panels, strict=False):
                panel(axes)
            for axes in grid.flat[len(panels) :]:
                axes.remove()
            for axes in grid[:, 1:].flat if alike else ():
                axes.set_ylabel("")
            if title:
                figure.suptitle(title, x=0.01, ha="left", weight="bold", size=13)
            finish(grid[0, 0])
            legend(figure, across)

        height = {1: 3.3, 2: 2.3}.get(columns, 2.75) * rows + 0.1 + 0.27 * math.ceil(names / across)
        return draw, height + 0.3 * bool(title), 11.2 if columns > 2 else WIDTH

    count = len(panels)
    columns = 2 if count == 4 and square else 4 if count in (4, 7, 8) else min(count, 3)
    made = picture(folder, name, *layout(columns), pdf)
    if columns <= 2:
        return made
    draw, height, width = layout(2)
    with _drawn(f"{made.file} narrow", draw, width, height) as figure:
        return made._replace(narrow=_inline(_svg(figure)))


@contextmanager
def _drawn(
    salt: str, draw: Callable[[Figure], object], width: float, height: float
) -> Iterator[Figure]:
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # it narrates each font of a PDF
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's matplotlibrc could turn TeX on
        # The salt keeps the ids of two figures in one page apart, and equal from run to run.
        matplotlib.rcParams.update(_SETTINGS | {"svg.hashsalt": salt})
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's fonts draw the text
        figure = Figure(figsize=(width, height), dpi=72, layout="constrained")
        draw(figure)
        for text in figure.findobj(Text):
            text.set_text(blanked(text.get_text()))  # XML cannot hold a control character
        # Laid out once, where each save would do it again and draw twice.
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)
        yield figure


def _svg(figure: Figure) -> str:
    stream = io.StringIO()
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(_METADATA))
    return stream.getvalue()[stream.getvalue().index("<svg") :]


def _inline(svg: str) -> Markup:
    """matplotlib has escaped all text. Its numbered group ids would repeat within the page."""
    return Markup(re.sub(r'<g id="[\w.]+"', "<g", svg))


def label(text: str, width: int = 32, lines: int = 2) -> str:
    """A user's text, fit for an axis or a tick: printable, and on a few short lines."""
    return "\n".join(textwrap.wrap(blanked(text), width, max_lines=lines, placeholder="…"))


def floats(values: Iterable[float | None]) -> np.ndarray:
    """A record's numbers, with null as NaN, which is not drawn."""
    return np.array(list(values), float)


def over_seeds(values: Sequence[float | None], limits: Limits) -> Point:
    """Empty if a seed has no value: a mean over the others would drop the worst runs."""
    return bounded(over(values), limits)


def legend(figure: Figure, columns: int = 2) -> None:
    """Below the axes, where it hides no data. Unlike matplotlib's, it shows a name like `_x`."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        for line in axes.lines:
            if not re.fullmatch(r"_child\d+|_nolegend_", name := str(line.get_label())):
                entries.setdefault(name, line)
    if entries:
        blanks = [" "] * len(entries)
        made = figure.legend(entries.values(), blanks, loc="outside lower center", ncols=columns)
        for text, name in zip(made.get_texts(), entries, strict=True):
            text.set_text(label(name, int(9.3 * figure.bbox.width / figure.dpi) // columns))


def band(
    axes: Axes,
    x: Sequence[float],
    points: Sequence[Point],
    name: str,
    shade: float = 0.18,
    **look: Any,
) -> None:
    """A line through `points`, with their intervals shaded."""
    mean, low, high = (floats(each.get(key) for each in points) for key in ("mean", "low", "high"))
    look.setdefault("markevery", max(len(x) // 8, 1))
    (line,) = axes.plot(x, mean, label=name, **look)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=shade, linewidth=0)


def draw_rows(
    axes: Axes, names: Sequence[str], points: Sequence[Point], looks: Sequence[Record]
) -> None:
    """A named row for each point: a marker on a bar for its interval, and its mean to the right."""
    for row, (point, look) in enumerate(zip(points, looks, strict=True)):
        centre, low, high = floats(point.get(key) for key in ("mean", "low", "high"))
        axes.plot([low, high], [row, row], color=look["color"], solid_capstyle="butt")
        marker: Record = look | {"linestyle": "none", "markersize": 8}
        axes.plot([centre], [row], **marker)
        if (mean := point["mean"]) is None:
            text = "diverged"
        elif isinstance(mean, int) or 100 <= abs(mean) < 1e6:
            text = f"{mean:,.0f}"
        else:
            text = f"{mean:#.3g}"
        axes.text(1.03, row, text, va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(names)), [label(each, 26) for each in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")


def log_scale(axis: Axis) -> None:
    """Call it once the data is drawn.

    It writes its own tick labels: matplotlib's are formulas, and `_SETTINGS` turns those off.
    """
    axes = axis.axes
    if not 0 < axis.get_data_interval()[1] < np.inf:
        return
    (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
    low, high = axis.get_view_interval()
    if high < 4 * low:
        axis.set_view_interval(low / 2, high * 2, ignore=True)
    if high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 40 * low else (1, 3)))
    powers = low < 1e-4 or high > 1e6
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(value, powers)))
    axis.set_minor_locator(NullLocator())


def fit_scale(axis: Axis, points: Iterable[Point], is_share: bool) -> None:
    """The means set the range, so that one wide interval cannot flatten all the other points."""
    means = [each["mean"] for each in points if each["mean"] is not None]
    if not means:
        return
    least, most = min(means), max(means)
    if not is_share and 0 < least < most / LOG_RANGE:
        axis.set_data_interval(least, most, ignore=True)
        _set_limits(axis, least / 1.6, most * 1.6)
        log_scale(axis)
    else:
        room = max(most - least, 0.1 * most, 1e-12) / 2
        low, high = axis.get_view_interval()
        top = min(high, 1.04 if is_share else most + room)
        _set_limits(axis, max(low, least - room, -room / 10), top)


def cost_scale(axis: Axis, points: Iterable[Point]) -> None:
    """A linear axis of costs starts at 0, so that a small difference looks small."""
    if means := [each["mean"] for each in points if each["mean"]]:
        fit_scale(axis, [{"mean": each} for each in means], is_share=False)
        if axis.get_scale() == "linear":
            _set_limits(axis, 0, max(axis.get_view_interval()[1], 1.1 * max(means)))


def _set_limits(axis: Axis, low: float, high: float) -> None:
    """Through the axes, which passes them on to those that share the axis."""
    (axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim)(low, high)


def _tick(value: float, as_power: bool) -> str:
    if not as_power:
        return f"{value:,g}"
    factor, _, power = f"{value:.0e}".partition("e")
    return f"{'' if factor == '1' else factor + '×'}10{str(int(power)).translate(_SUPERSCRIPTS)}"
