"""A record's free run beside the truth, at the size of TensorBoard's cards."""

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from tfbptt.core.records import Record

_TRUTH, _FREE = "#9aa1ab", "#c2185b"


def _card() -> Figure:
    """TensorBoard shrinks a larger picture without smoothing it."""
    return Figure((4.125, 2), dpi=80)


def free_run(sample: Record) -> Figure:
    if "field" in sample:
        return _field(sample["field"])
    figure = _card()
    axes = figure.add_axes((0.16, 0.24, 0.82, 0.6))
    axes.plot(np.array(sample["truth"], float), color=_TRUTH, linewidth=3, label="truth")
    axes.plot(np.array(sample["free"], float), color=_FREE, linewidth=1.2, label="free run")
    axes.set_xlabel("first target, by steps of the test part")
    axes.locator_params(nbins=4)
    figure.legend(loc="upper right", ncols=2, frameon=False, borderaxespad=0)
    return figure


def _field(field: Record) -> Figure:
    """The truth and the free run over space and time, both in the truth's range of colours."""
    figure, truth = _card(), np.array(field["truth"], float)
    margins = {"left": 0.16, "right": 0.98, "bottom": 0.24, "top": 0.85, "wspace": 0.08}
    left, right = figure.subplots(1, 2, sharey=True, gridspec_kw=margins)
    colours = Normalize()
    colours.autoscale(np.ma.masked_invalid(truth))
    extent = (0, field["steps"], 0, field["points"])
    for axes, key, title in ((left, "truth", "truth"), (right, "free", "free run")):
        values = np.array(field[key], float).T
        axes.imshow(values, "RdBu_r", colours, aspect="auto", origin="lower", extent=extent)
        axes.set(title=title, xlabel="steps")
        axes.locator_params(nbins=3)
    left.set_ylabel("space")
    return figure


def attractors(attractor: Record) -> Figure:
    """The true one and the generated one side by side, both on the scale of the truth."""
    figure = _card()
    left, right = figure.subplots(1, 2, sharex=True, sharey=True, gridspec_kw={"top": 0.85})
    for axes, key, title, ink in (
        (left, "truth", "truth", _TRUTH),
        (right, "free", "free run", _FREE),
    ):
        axes.plot(*np.array(attractor[key], float), ".", color=ink, markersize=1.5)
        axes.set(title=title, xlim=left.get_xlim(), ylim=left.get_ylim())
        axes.set_axis_off()
    figure.supxlabel(" against ".join(attractor["axes"][::-1]), fontsize="medium", parse_math=False)
    return figure
