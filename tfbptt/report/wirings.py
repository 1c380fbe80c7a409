"""The three models, drawn unrolled in time."""

from itertools import pairwise

from matplotlib.figure import Figure

from tfbptt.report.style import INK, MUTED, colour

EQUATIONS = {
    "output_recurrent": "h(t) = tanh(b + U x(t) + R y(t−1))",
    "hidden_recurrent": "h(t) = tanh(b + U x(t) + W h(t−1))",
    "hybrid": "h(t) = tanh(b + U x(t) + W h(t−1) + R y(t−1))",
}
SIZE = 3.6  # inches, each way

_ROWS = {"x": 0.0, "h": 1.0, "o": 2.0, "y": 2.85}
_STEPS = {"t−1": 0.0, "t": 1.4, "t+1": 2.8}
_RADIUS = 15  # of a node, in points


def draw_wiring(figure: Figure, model: str) -> None:
    """W joins each h to the next, and R joins each true y to the next h."""
    axes, accent = figure.subplots(), colour(model)
    axes.set(xlim=(-0.4, 3.2), ylim=(-0.62, 3.15))
    axes.axis("off")

    def arrow(start: tuple[float, float], end: tuple[float, float], name: str) -> None:
        recurrent = name in "WR"
        ink = accent if recurrent else MUTED
        style = {"arrowstyle": "-|>", "color": ink, "linewidth": 2.4 if recurrent else 1.2}
        axes.annotate("", end, start, arrowprops=style | {"shrinkA": _RADIUS, "shrinkB": _RADIUS})
        middle = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        offset = (-2, 5) if name == "W" else (9, 2 if recurrent else -5)
        axes.annotate(name, middle, offset, textcoords="offset points", color=ink, ha="center")

    for step, at in _STEPS.items():
        axes.text(at, -0.58, step, ha="center", color=MUTED)
        axes.plot([at, at], [_ROWS["o"], _ROWS["y"]], ":", color=MUTED, linewidth=1.2)
        arrow((at, _ROWS["x"]), (at, _ROWS["h"]), "U")
        arrow((at, _ROWS["h"]), (at, _ROWS["o"]), "V")
        for name, height in _ROWS.items():
            face = {"h": accent, "o": "white"}.get(name, "#e9ebee")
            edge = accent if name == "h" else MUTED
            axes.plot(at, height, "o", markersize=2 * _RADIUS, mfc=face, mec=edge)
            ink = "white" if name == "h" else INK
            axes.text(at, height, name, ha="center", va="center", color=ink, size=14)
    for before, after in pairwise(_STEPS.values()):
        if "W h" in EQUATIONS[model]:
            arrow((before, _ROWS["h"]), (after, _ROWS["h"]), "W")
        if "R y" in EQUATIONS[model]:
            arrow((before, _ROWS["y"]), (after, _ROWS["h"]), "R")
