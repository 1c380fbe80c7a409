"""The look of each line. Within a figure, lines that differ have different colours.

The colours are from the sets of Okabe and Ito, and of Tol, which colour-blind readers can tell
apart. Markers and dashes repeat what the colours say, for print.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import cycle
from typing import Any, TypeVar

from tfbptt.core.figures import Series

Look = dict[str, Any]  # keywords for `Axes.plot`
Key = TypeVar("Key", bound=Hashable)

INK, MUTED = "#1c2430", "#5b6572"

MODELS = {"output_recurrent": "#D55E00", "hidden_recurrent": "#0072B2", "hybrid": "#009E73"}
_SPARE = ("#AA3377", "#E69F00", "#56B4E9", "#332288", "#999933", "#EE99AA", INK)
_MARKERS = dict(zip((*MODELS.values(), *_SPARE), "osD^vPX<>*", strict=True))
_GREY_MARKERS = "^vP*X<>"
_DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (8, 4)))

_PLAIN: Look = {"marker": "", "linestyle": "-", "color": INK}
_RINGS: Look = {"marker": "o", "markersize": 14, "markerfacecolor": "none", "markevery": 1}
# What a `Series.stroke` changes in the look of its line.
STROKES: dict[str, Look] = {
    "trace": {"marker": "", "linestyle": "-", "linewidth": 1.4},  # a value at every step
    "truth": _PLAIN | {"alpha": 0.25, "linewidth": 4.5},
    "faint": _PLAIN | {"color": MUTED, "alpha": 0.25, "linewidth": 0.7, "zorder": 1},
    "reference": _PLAIN | {"linewidth": 1},
    "dashed": _PLAIN | {"linewidth": 1.1, "linestyle": (0, (3, 1.5))},
    "front": _PLAIN | _RINGS | {"linewidth": 1, "drawstyle": "steps-post", "clip_on": False},
    # A dot marks the end, since a run that stands still has no line.
    "orbit": _PLAIN | {"linewidth": 0.4, "marker": "o", "markersize": 4, "markevery": [-1]},
}


def model_of(name: str) -> str | None:
    """The model of an arm such as `hybrid+never`; a baseline has none."""
    return next((each for each in MODELS if name.startswith(each)), None)


def colour(name: str) -> str:
    """The colour of the arm's model. Baselines and controls are grey."""
    return MODELS.get(model_of(name) or "", MUTED)


def distinct(wishes: Mapping[Key, str]) -> dict[Key, str]:
    """The first key that asks for a colour gets it, and later ones get spares. Grey may repeat."""
    first = {wish: key for key, wish in reversed(list(wishes.items()))}
    spare = cycle([each for each in (*_SPARE, *MODELS.values()) if each not in first] or _SPARE)
    return {
        key: wish if wish == MUTED or first[wish] == key else next(spare)
        for key, wish in wishes.items()
    }


def _wish(series: Series) -> str:
    return series.colour or colour(series.name if series.model is None else series.model)


def _key(series: Series) -> Hashable:
    """Series with the same key look alike in all panels. A line's key is its name. A row has its
    name beside the axis and needs no look of its own, so its key is its variant or its colour."""
    if len(series.x):
        return series.name
    return (series.variant, _wish(series) == MUTED) if series.variant else _wish(series)


def look_of(series: Series, among: Sequence[Series]) -> Look:
    """The look of a series `among` all those of its figure."""
    if series.stroke:
        return {"color": _wish(series)} | STROKES[series.stroke]
    colours = distinct({_key(each): _wish(each) for each in among if not each.stroke})
    ink, before = colours[_key(series)], list(colours)[: list(colours).index(_key(series))]
    variant = series.variant or [colours[each] for each in before].count(ink)
    look: Look = {
        "color": ink,
        "marker": _MARKERS.get(ink, _GREY_MARKERS[variant % len(_GREY_MARKERS)]),
        "linestyle": _DASHES[variant % len(_DASHES)],
    }
    if series.model is None and series.joined:
        # So that no line hides another, later ones are thinner, and an unmarked last one is dashed.
        late = len(before) / max(len(colours) - 1, 1)
        look |= {"markersize": 7.5 - 1.5 * late, "linewidth": 2.5 - late}
        if late == 1 and not series.marked:
            look |= {"linestyle": (0, (2, 2)), "linewidth": 2}
    if not series.joined:
        look |= {"linestyle": "none", "markevery": 1}
    if not series.marked:  # a line needs two points, so a lone one becomes a dash
        look |= {"marker": "_", "markersize": 30} if len(series.points) == 1 else {"marker": ""}
    return look
