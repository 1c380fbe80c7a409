"""Draws `Panel`s on matplotlib's axes: the series, and then the reach and ticks of each axis."""

import math
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from tfbptt.core.figures import Panel, Series, View, counted
from tfbptt.core.stats import UNLIMITED, Interval, Limits, bounded
from tfbptt.core.text import blanked
from tfbptt.report.style import INK, MUTED, Look, look_of

LOG_RANGE = 8  # values that differ by more than this factor get a log axis
ROW_LETTERS = 28  # on one line of a row's name
_POINTS_PER_LETTER = 7.4
_BESIDE_AXES = 8  # letters that the vertical axis and the margins take of a panel's width
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def wrapped(text: str, letters: int, lines: int = 5) -> str:
    """Wraps a user's text, and blanks the control characters that XML cannot hold."""
    words = (e.replace("+", " +") if len(e) > letters else e for e in blanked(text).split(" "))
    return "\n".join(textwrap.wrap(" ".join(words), letters, max_lines=lines, placeholder="…"))


def legend_names(panels: Sequence[Panel]) -> set[str]:
    lines = {series.name for each in panels if each.y is not None for series in each.series}
    return lines.union(*(each.marks | each.marks_x for each in panels)) - {""}


def draw_panels(places: Iterable[Axes], panels: Sequence[Panel]) -> None:
    every = [series for panel in panels for series in panel.series]
    pairs = list(zip(places, panels, strict=True))
    for axes, panel in pairs:
        is_rows = panel.y is None
        (_draw_rows if is_rows else _draw_lines)(axes, panel, every)
        line, band = (axes.axvline, axes.axvspan) if is_rows else (axes.axhline, axes.axhspan)
        for name, value in panel.marks.items():
            line(value, color=INK, linestyle=":", linewidth=1.2, label=name, zorder=1.8)
        for name, value in panel.marks_x.items():
            stripe: Look = {"alpha": 0.13, "linewidth": 11, "solid_capstyle": "butt", "zorder": 1}
            axes.axvline(value, color=INK, label=name, **stripe)
        if "ratio" in (panel.view_x, panel.view_y):
            line(1, color=INK, linewidth=0.8)
        if panel.shaded:
            band(*panel.shaded, color=INK, alpha=0.1, linewidth=0)
    for axes, panel in pairs:
        # Where panels share the axis of their values, the first sets its range for all of them.
        shared = axes.get_shared_x_axes() if panel.y is None else axes.get_shared_y_axes()
        peers = [each for other, each in pairs if other is axes or shared.joined(axes, other)]
        points = [point for peer in peers for each in peer.series for point in each.points]
        points += counted(panel.marks.values())
        if panel.y is not None:
            if panel is peers[0]:
                _set_range(axes.yaxis, panel.view_y, panel.log_y, points, panel.limits)
            measured = [point for each in panel.series for point in each.x_intervals]
            _set_range(axes.xaxis, panel.view_x, panel.log_x, measured)
            _place_ticks(axes, panel)
        elif panel is peers[0]:
            _set_range(axes.xaxis, panel.view_x, panel.log_x, points, panel.limits, whole_bars=True)
            _place_ticks(axes, panel)


def _ends(points: Iterable[Interval], limits: Limits = UNLIMITED) -> np.ndarray:
    """[3, points]: the means, lows and highs. A missing one is NaN, which is not drawn."""
    ends = [list(bounded(each, limits).values()) for each in points]
    return np.array(ends, float).reshape(-1, 3).T


def _letters(axes: Axes) -> list[int]:
    """About how many letters fit across, and up, the axes' share of the figure."""
    rows, columns = axes.get_gridspec().get_geometry()  # type: ignore[union-attr]
    points = axes.figure.bbox.width / columns, axes.figure.bbox.height / rows
    return [int(each / _POINTS_PER_LETTER) for each in points]


def _draw_lines(axes: Axes, panel: Panel, every: Sequence[Series]) -> None:
    across, up = _letters(axes)
    long = len(panel.title) > across - _BESIDE_AXES
    axes.set_title(wrapped(panel.title, across - (5 if long else 2)), size=10 if long else 11.5)
    axes.set(xlabel=wrapped(panel.x, across - 3), ylabel=wrapped(panel.y or "", up - 3))
    if panel.ends:
        _name_ends(axes, *panel.ends)
    if image := panel.image:
        colours = colormaps["RdBu_r"].with_extremes(bad=MUTED)
        place: Look = {
            "origin": "lower",
            "aspect": "auto",
            "extent": (*panel.view_x, *panel.view_y),
        }
        values = np.array(image.values, float).T
        axes.imshow(values, colours, Normalize(*image.scale), interpolation="none", **place)
        axes.grid(False)
    for series in panel.series:
        (mean, low, high), x = _ends(series.points, panel.limits), series.x
        look: Look = {"markevery": max(len(x) // 7, 1)} | look_of(series, every)
        if panel.discrete:
            look["drawstyle"] = "steps-mid"
        axes.plot(x, mean, label=series.name, **look)
        if series.x_intervals:
            bars: Look = {"color": look["color"], "linewidth": 1.2, "alpha": 0.5}
            axes.hlines(mean, *_ends(series.x_intervals)[1:], **bars)
            axes.vlines(x, low, high, **bars)
        elif not series.stroke and np.isfinite(low).any():
            alpha = 0.15 if len(panel.series) < 4 else 0.08  # bands add up where they overlap
            axes.fill_between(x, low, high, color=look["color"], alpha=alpha, linewidth=0)
        if lost := series.crosses:
            top: Look = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(lost, [1] * len(lost), "x", color=look["color"], mew=2, **top)
        axes.update_datalim([(each, 1) for each in x], updatey=False)  # also where it diverged
    if panel.discrete:
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def _name_ends(axes: Axes, left: str, right: str) -> None:
    """Writes the names of the axis's two ends between its ticks and its label."""
    place: Look = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "top"}
    for text, x, align, shift in ((left, 0, "left", -14), (right, 1, "right", 4)):
        axes.annotate(text, (x, 0), (shift, -21), ha=align, size=9.5, style="italic", **place)
    axes.xaxis.labelpad = 17


def _draw_rows(axes: Axes, panel: Panel, every: Sequence[Series]) -> None:
    """Each series is a marker on a bar for its interval, with its mean written to the right."""
    for row, series in enumerate(panel.series):
        (mean, low, high), look = _ends(series.points, panel.limits), look_of(series, every)
        axes.plot([*low, *high], [row, row], color=look["color"], solid_capstyle="butt")
        alike = {"linestyle": "none", "markersize": 8, "markeredgecolor": look["color"]}
        axes.plot(mean, [row], **look | alike)
        if (value := series.points[0]["mean"]) is None:
            text = "diverged"
        elif isinstance(value, int) or (abs(value) < 1e6 and (abs(value) >= 100 or value % 1 == 0)):
            text = f"{value:,.0f}"
        else:
            text = f"{value:#.3g}"
        axes.text(1.03, row, text, va="center", transform=axes.get_yaxis_transform())
    names = [wrapped(each.name, ROW_LETTERS) for each in panel.series]
    axes.set_yticks(range(len(names)), names)
    axes.set(title=blanked(panel.title), xlabel=wrapped(panel.x, 26))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.margins(x=0.08)


def _set_range(
    axis: Axis,
    view: View,
    log: bool,
    points: Iterable[Interval],
    limits: Limits = UNLIMITED,
    whole_bars: bool = False,
) -> None:
    """Sets the axis's scale and its ends, once its data is drawn.

    With `whole_bars` the range also covers the intervals, up to twice the largest mean.
    """
    name = axis.axis_name  # type: ignore[attr-defined]
    means = [each["mean"] for each in points if each["mean"] is not None]
    if view in ("cost", "ratio"):
        means = [each for each in means if each > 0]
    low, high = axis.get_view_interval()
    least, most = min(means, default=0), max(means, default=0)
    is_share = limits[1] is not None
    if not isinstance(view, str):
        low, high = view
    elif view == "all" or not means:
        if not log or not 0 < axis.get_data_interval()[1] < np.inf:
            return
        axis.axes.set(**{f"{name}scale": "log"})
        low, high = axis.get_view_interval()
        low, high = (low / 2, high * 2) if high < 4 * low else (low, high)
    elif view == "ratio":  # an interval that reaches far beyond the means is cut off
        low, high = axis.get_data_interval()
        low, high = min(max(low, min(least, 1) / 2), 1), max(min(high, max(most, 1) * 2), 1)
        room = max(high / low, 1.1) ** 0.08
        low, high, log = low / room, high * room, True
    elif not is_share and 0 < least < most / LOG_RANGE:
        low, high, log = least / 1.6, most * 1.6, True
    else:
        low, high = min(low, 0.99 * least), max(high, 1.01 * most)  # so that 0.1% looks small
        room = max((most - least) / 2, 0.05 * most, whole_bars * most, 1e-12)
        low, high = max(low, least - room, -room / 20), min(high, 1.04 if is_share else most + room)
        if view == "cost":
            low, high = 0, max(high, 1.1 * most)
    axis.axes.set(**{f"{name}lim": (low, high)})
    if log:
        axis.axes.set(**{f"{name}scale": "log"})
        _label_log_axis(axis, low, high)


def _label_log_axis(axis: Axis, low: float, high: float) -> None:
    """matplotlib's own labels are formulas, which figures.mplstyle turns off."""

    def text(value: float, _: int) -> str:
        if low >= 1e-4 and high <= 1e6:
            return f"{value:,g}"
        factor, _e, power = f"{value:.0e}".partition("e")
        return f"{factor}×" * (factor != "1") + "10" + str(int(power)).translate(_SUPERSCRIPTS)

    if high < 4 * low:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    elif high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 40 * low else (1, 3)))
    axis.set_major_formatter(FuncFormatter(text))
    axis.set_minor_locator(NullLocator())


def _place_ticks(axes: Axes, panel: Panel) -> None:
    """Keeps every tick of the horizontal axis, or every second or third, so that labels fit."""
    if axes.get_xscale() == "linear":
        steps = panel.y is not None and all(type(x) is int for e in panel.series for x in e.x)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=steps, min_n_ticks=1))
    low, high = axes.get_xlim()
    ticks = list(panel.ticks) or [each for each in axes.get_xticks() if low <= each <= high]
    names = max((len(e.name[:ROW_LETTERS]) for e in panel.series if panel.y is None), default=0)
    needed = sum(len(each) + 1.3 for each in axes.xaxis.get_major_formatter().format_ticks(ticks))
    room = max(_letters(axes)[0] - _BESIDE_AXES - names, 1)
    kept = ticks[:: math.ceil(needed / room) or 1]
    if panel.ends:  # both ends keep their ticks, and others that come too near give way
        letter = math.log(high / low) / room  # such an axis is logarithmic
        between, kept = kept[1:], [ticks[0], ticks[-1]]
        for tick in between:
            gaps = (abs(math.log(tick / each)) - letter * len(f"{tick}{each}") / 2 for each in kept)
            kept += [tick] * (min(gaps) > 0.8 * letter)
    axes.set_xticks(sorted(set(kept)))
