"""The ladder: the error and the costs against the unroll length K, from teacher forcing to BPTT.

A comparison, a sweep over `forcing.unroll` and `scale` all draw it with `ladder`.
"""

from collections.abc import Sequence
from dataclasses import replace

from tfbptt.core.figures import Figure, Panel, Series
from tfbptt.report.runs.measures import STEP_TIME, Measure

ACROSS = "unroll length K"
MEANING = (
    "In training, the network runs on its own outputs for K steps, and then the true outputs come "
    "back. K = 1 is teacher forcing."
)


def far_end(is_whole: bool, is_bptt: bool = True) -> str:
    """The name of the longest K. It is full BPTT only if it covers the whole closed loop, and the
    gradient flows through all of that."""
    if is_bptt:
        return "full BPTT" if is_whole else "towards BPTT"
    return "closed loop" if is_whole else ""


def cost_panel(cost: Measure, series: Sequence[Series], busy: bool) -> Panel:
    """`busy` says whether other work was using the machine when the steps were timed."""
    label = cost.axis + ", busy machine" * (busy and cost is STEP_TIME)
    return Panel("", label, series, cost.panel, limits=cost.limits, view_y="cost")


def on_ladder(panels: Sequence[Panel], end: str, advised: int | None = None) -> list[Panel]:
    """Gives all panels the same axis of K, with both ends named. Their series have K as `x`."""
    ticks = sorted({1, *(k for panel in panels for series in panel.series for k in series.x)})
    room = max(ticks[-1], 2) ** 0.06
    return [
        replace(
            panel,
            x=ACROSS,
            log_x=True,
            view_x=(1 / room, ticks[-1] * room),
            ticks=ticks,
            ends=("teacher forcing", end),
            marks_x={f"advised: K = {advised:,}": advised} if advised else {},
        )
        for panel in panels
    ]


def ladder(panels: Sequence[Panel], end: str, caption: str, advised: int | None = None) -> Figure:
    """One row of panels: the error, if it was measured, and then the costs."""
    drawn = on_ladder(panels, end, advised)
    return Figure("ladder", drawn, f"{MEANING} {caption}", columns=len(drawn))
