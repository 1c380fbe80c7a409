"""One look for each arm, the same in every figure and table.

The colours are Okabe and Ito's, which colour-blind readers can tell apart. Markers and dashes
repeat what the colours say, for print.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from tfbptt.core.figures import Series

Look = dict[str, Any]  # keywords for `Axes.plot`

INK, MUTED = "#1c2430", "#5b6572"

MODELS = {
    "output_recurrent": ("#D55E00", "o"),
    "hidden_recurrent": ("#0072B2", "s"),
    "hybrid": ("#009E73", "D"),
}
# An arm such as `hybrid+never` has a shade of its model's colour, from -1 for black to 1 for white,
# and a marker of its own.
_RULES = {
    "never": (-0.55, "^"),
    "scheduled": (0.42, "v"),
    "detached": (-0.27, "*"),
    "blend": (-0.75, "P"),
    "sparse": (0.22, "X"),
}
_OTHER_RULE = -0.9, "<"
_OTHER_MARKERS = "^vP*X<>"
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


def _rule(name: str) -> tuple[float, str] | None:
    found = re.match(r"\w+\+(\w+)", name)
    return _RULES.get(found[1], _OTHER_RULE) if found else None


@cache
def colour(name: str) -> str:
    if not (model := model_of(name)):
        return MUTED
    shade, _ = _rule(name) or (0, "")
    channels = bytes.fromhex(MODELS[model][0][1:])
    mixed = (round(each + abs(shade) * (255 * (shade > 0) - each)) for each in channels)
    return f"#{bytes(mixed).hex().upper()}"


def _look(name: str, variant: int) -> Look:
    """A model's variants share its hue, and baselines are grey."""
    model, rule = model_of(name), _rule(name)
    other = _OTHER_MARKERS[variant % len(_OTHER_MARKERS)]
    return {
        "color": colour(name),
        "marker": (rule or MODELS[model])[1] if model else other,
        "linestyle": _DASHES[variant % len(_DASHES)],
        "markerfacecolor": "white" if model and variant and not rule else colour(name),
    }


def look_of(series: Series, among: Iterable[Series]) -> Look:
    """The look of a series `among` all those of its figure, where one name has one look."""
    if series.stroke:
        return {"color": colour(series.model or "")} | STROKES[series.stroke]
    if series.model is not None:
        look = _look(series.model, series.variant)
    else:
        names = list(dict.fromkeys(each.name for each in among if not each.stroke))
        before = names[: names.index(series.name)]
        look = _look(series.name, list(map(model_of, before)).count(model_of(series.name)))
        # Later lines are thinner, and the last is outlined or broken, so that it hides no other.
        late = (len(before) / max(len(names) - 1, 1)) ** 2 * series.joined
        look |= {"markersize": 8 - 2 * late, "linewidth": 2.7 - 1.2 * late}
        if late == 1 and not series.marked:
            look |= {"linestyle": (0, (2, 2)), "linewidth": 2}
        elif late == 1 and look["markerfacecolor"] != "white":
            look |= {"markeredgecolor": "white", "markeredgewidth": 0.6}
    if not series.joined:
        look |= {"linestyle": "none", "markevery": 1}
    if not series.marked:  # a line needs two points, so a lone one becomes a dash
        look |= {"marker": "_", "markersize": 30} if len(series.points) == 1 else {"marker": ""}
    return look
