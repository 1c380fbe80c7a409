"""Lays a `Figure` out, and saves it for the page, slides and papers. Users' text stays text."""

import io
import logging
import math
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure as Canvas
from matplotlib.figure import SubFigure

from tfbptt.core.figures import Figure, Panel
from tfbptt.core.records import write_atomically
from tfbptt.report.panels import ROW_LETTERS, draw_panels, legend_names, wrapped

FIGURES = "figures"
# In inches. Narrow, so that the type is still legible once a phone has shrunk the figure.
WIDTH = 5.6
_LEGEND_LETTERS = 44  # on one line of a name
_STYLE = Path(__file__).parent / "templates/figures.mplstyle"
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


class Drawing(NamedTuple):
    """A figure that has been laid out, or a diagram that is no plot of data."""

    name: str
    draw: Callable[[Canvas], None]
    height: float
    width: float = WIDTH


class Picture(NamedTuple):
    svg: Markup
    file: str  # relative to the page
    narrow: Markup | None  # the same panels in two columns, for a phone


def render(figure: Figure | Drawing, folder: Path, pdf: bool = False) -> Picture:
    """Saves figures/NAME.svg. A `pdf` doubles the time, most of it to embed the font."""
    drawing = figure if isinstance(figure, Drawing) else lay_out(figure)
    stem = f"{FIGURES}/" + re.sub(r"[^\w-]", "_", figure.name, flags=re.ASCII)
    files = _files(drawing, pdf)
    for suffix, content in files.items():
        write_atomically(folder / f"{stem}.{suffix}", content)
    narrow = None
    if isinstance(figure, Figure) and drawing.width > WIDTH:
        narrow = _inline(_files(lay_out(figure, columns=2))["svg"])
    return Picture(_inline(files["svg"]), f"{stem}.svg", narrow)


def lay_out(figure: Figure, columns: int | None = None) -> Drawing:
    """A grid of three or more columns is twice as wide."""
    lines = [each for each in figure.panels if each.y is not None]
    rows = [each for each in figure.panels if each.y is None]
    columns = columns or figure.columns or {4: 2, 7: 4, 8: 4}.get(len(lines), min(len(lines), 3))
    wide = columns > 2
    parts = []  # how to draw each, and its height
    width = WIDTH * (1 + wide)
    if lines:
        count = math.ceil(len(lines) / columns)
        height = count * (2.75 if wide else 3.2 if count == 1 else 2.3)
        height += count * 0.2 * bool(lines[0].ends)
        parts.append((partial(_grid, lines, columns), height + _legend_size(lines, width)[1]))
    if rows:
        height = 0.5 * len({each.x for each in rows}) + sum(map(_rows_height, rows))
        parts.append((partial(_stack, rows), height + _legend_size(rows, width)[1]))
    heights = [height for _, height in parts]

    def draw(canvas: Canvas) -> None:
        places = canvas.subfigures(len(parts), squeeze=False, height_ratios=heights)
        for (fill, _), place, panels in zip(
            parts, places.flat, filter(None, (lines, rows)), strict=True
        ):
            fill(place)
            _legend(place, _legend_size(panels, width)[0])
        if figure.title:
            canvas.suptitle(wrapped(figure.title, 48), x=0.01, ha="left", weight="bold", size=13)

    return Drawing(figure.name, draw, sum(heights) + 0.3 * bool(figure.title), width)


def _legend_size(panels: Sequence[Panel], width: float) -> tuple[int, float]:
    """As many columns as the longest name leaves room for, and the height in inches."""
    names = [wrapped(each, _LEGEND_LETTERS).split("\n") for each in legend_names(panels)]
    letters = max((len(line) for each in names for line in each), default=0)
    most = max(int(width / (0.55 + 0.083 * letters)), 1)
    rows = math.ceil(len(names) / most)
    columns = math.ceil(len(names) / rows) if rows else 1
    return columns, 0.1 + 0.23 * rows * max(map(len, names), default=0)


def _rows_height(panel: Panel) -> float:
    lines = max((wrapped(each.name, ROW_LETTERS).count("\n") for each in panel.series), default=0)
    return 0.45 + (0.3 + 0.19 * lines) * len(panel.series)


def _grid(panels: Sequence[Panel], columns: int, place: SubFigure) -> None:
    """If all the panels have the same `y`, they share its axis."""
    alike = len({each.y for each in panels}) == 1
    grid = place.subplots(math.ceil(len(panels) / columns), columns, squeeze=False, sharey=alike)
    draw_panels(grid.flat[: len(panels)], panels)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes in grid[:, 1:].flat if alike else ():
        axes.set_ylabel("")
    if image := panels[0].image:
        name = wrapped(image.name, 26, lines=2)
        place.colorbar(grid[0, 0].images[0], ax=place.axes, label=name, extend="both", pad=0.02)


def _stack(panels: Sequence[Panel], place: SubFigure) -> None:
    """Panels that have the same `x` share the axis of the lowest of them."""
    heights = [len(each.series) for each in panels]
    stack = place.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    lowest = {panel.x: axes for axes, panel in zip(stack, panels, strict=True)}
    for axes, panel in zip(stack, panels, strict=True):
        if axes is not lowest[panel.x]:
            axes.sharex(lowest[panel.x])
            axes.tick_params(labelbottom=False)
            axes.xaxis.label.set_visible(False)
    draw_panels(stack, panels)


def _legend(place: SubFigure, columns: int) -> None:
    """Puts the legend below the axes. It keeps a name like `_x`, which matplotlib would drop."""
    lines = {line.get_label(): line for axes in place.axes for line in axes.lines}
    if names := [str(e) for e in lines if not re.fullmatch(r"_child\d+|_nolegend_", str(e))]:
        handles, blanks = [lines[each] for each in names], [" "] * len(names)
        legend = place.legend(handles, blanks, loc="outside lower center", ncols=columns)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(wrapped(name, _LEGEND_LETTERS))


def _files(drawing: Drawing, pdf: bool = False) -> dict[str, bytes]:
    """Draws it, and gives the contents of its files by their suffixes."""
    logging.getLogger("fontTools").setLevel(logging.WARNING)  # it narrates each font of a PDF
    # The salt keeps the ids of two figures in one page apart, and equal from run to run.
    salt = {"svg.hashsalt": f"{drawing.name} {drawing.width}"}
    # The settings are reset first, since a user's matplotlibrc could turn TeX on.
    with matplotlib.style.context([_STYLE, salt], after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's fonts draw the text
        canvas = Canvas(figsize=(drawing.width, drawing.height), dpi=72, layout="constrained")
        drawing.draw(canvas)
        # The layout is done once here. Otherwise each save would repeat it, and draw twice.
        canvas.get_layout_engine().execute(canvas)  # type: ignore[union-attr]
        canvas.set_layout_engine(None)
        canvas.savefig(svg := io.BytesIO(), format="svg", metadata=_NO_METADATA)
        files = {"svg": svg.getvalue()[svg.getvalue().index(b"<svg") :]}
        if pdf:
            canvas.savefig(stream := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            files["pdf"] = stream.getvalue()
    return files


def _inline(svg: bytes) -> Markup:
    """matplotlib has escaped all text. Its numbered group ids would repeat within the page."""
    return Markup(re.sub(r'<g id="[\w.]+"', "<g", svg.decode()))
