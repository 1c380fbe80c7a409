"""One look for each arm, the same in every figure and table.

The colours are Okabe and Ito's, which colour-blind readers can tell apart. Markers and dashes
repeat what the colours say, for print.
"""

from collections.abc import Iterable
from typing import Any

INK, MUTED, RULE = "#1c2430", "#5b6572", "#dde1e6"

MODELS = {
    "output_recurrent": ("#D55E00", "o"),
    "hidden_recurrent": ("#0072B2", "s"),
    "hybrid": ("#009E73", "D"),
}
_OTHER_MARKERS = "^vP*X<>"
_DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (8, 4)))


def model_of(name: str) -> str | None:
    """The model of an arm such as `hybrid+never`; a baseline has none."""
    return next((each for each in MODELS if name.startswith(each)), None)


def colour(name: str) -> str:
    model = model_of(name)
    return MODELS[model][0] if model else MUTED


def look(name: str, variant: int = 0) -> dict[str, Any]:
    """Keywords for `Axes.plot`. A model's variants share its colour, and baselines are grey."""
    model = model_of(name)
    return {
        "color": colour(name),
        "marker": MODELS[model][1] if model else _OTHER_MARKERS[variant % len(_OTHER_MARKERS)],
        "linestyle": _DASHES[variant % len(_DASHES)],
        "markerfacecolor": "white" if model and variant else colour(name),
    }


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A distinct look for each arm; those of one colour differ in the order given."""
    found: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys(names):
        found[name] = look(name, sum(model_of(each) == model_of(name) for each in found))
    return found
