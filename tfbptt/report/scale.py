"""The page and the summary of `tfbptt scale`, from scale.json alone.

In its figures, a marker is a measurement or a count. A bound has none.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tfbptt.core.figures import Figure, Panel, Series, counted
from tfbptt.core.records import Record, read_record
from tfbptt.core.stats import CONFIDENCE, Interval, geometric
from tfbptt.report.ladder import cost_panel, far_end, ladder
from tfbptt.report.numbers import number
from tfbptt.report.page import write_page
from tfbptt.report.runs.measures import LADDER_COSTS, STEP_TIME, Measure
from tfbptt.report.style import colour, distinct
from tfbptt.report.summary import Coloured, Prose, Summary, TextTable
from tfbptt.speed.scale.findings import (
    MARGIN,
    SCALE,
    engines_of,
    least_time,
    named,
    point_at,
    size_of,
)
from tfbptt.speed.scale.sizes import ARMS, UNROLLED, Size

_COLOURS = distinct({arm: colour(arm) for arm in (*ARMS, *UNROLLED)})
_BOUND = "max(work ÷ P, span)"
_COUNTS: dict[str, Callable[[Record], float]] = {
    "Span": lambda point: point["span"],
    "Work, Mflop": lambda point: point["work"] / 1e6,
    "Work ÷ span": lambda point: point["work"] / point["span"],
    "Memory, MiB": lambda point: point["saved_bytes"] / 2**20,
}


def write_scale_page(folder: Path) -> Path:
    record = read_record(folder / SCALE)
    middle = _middle(record)
    enough = {arm: point["work"] / point["span"] for arm, point in middle.items()}
    return write_page(
        folder,
        "scale.html",
        record=record,
        sweeps=[
            each | {"heading": _heading(record, each), "figures": _figures(record, each)}
            for each in record["sweeps"]
        ],
        middle=_size_text(record, middle[ARMS[0]]),
        networks=_table(middle),
        enough=TextTable(
            ["network", "work ÷ span"],
            [[Coloured(arm, _COLOURS[arm]), number(count)] for arm, count in enough.items()],
        ),
        processors=_processors(middle, enough.values()),
        margin=MARGIN,
        confidence=CONFIDENCE,
    )


def scale_summary(record: Record) -> Summary:
    """What the terminal shows of scale.json."""
    middle = _middle(record)
    size = _size_text(record, middle[ARMS[0]])
    parts: Summary = [
        f"\nOne training step on {record['hardware']['device_name']}, at {size}\n",
        _table(middle),
    ]
    for sweep in record["sweeps"]:
        parts += [f"\n{_heading(record, sweep)}", *(Prose(f["text"]) for f in sweep["findings"])]
    notes = (Prose(f"note: {each}") for each in record["notes"])
    return [*parts, "\nOver all sizes", *map(Prose, record["summary"]), *notes, ""]


def _middle(record: Record) -> dict[str, Record]:
    """Each arm's point at the size from which all sweeps start."""
    size = size_of(record["config"] | {"threads": 1})
    return {arm: point_at(record["points"], arm, size) for arm in ARMS}


def _size_text(record: Record, size: Record, without: str = "") -> str:
    hidden = {without, "unroll"} | ({"threads"} if record["hardware"]["device"] != "cpu" else set())
    return ", ".join(named(axis, size[axis]) for axis in Size._fields if axis not in hidden)


def _heading(record: Record, sweep: Record) -> str:
    axis = "unroll length K" if sweep["axis"] == "unroll" else sweep["axis"]
    return f"By {axis}, at {_size_text(record, sweep['sizes'][0], sweep['axis'])}"


def _table(points: dict[str, Record]) -> TextTable:
    keys = "units", "parameters", "step_ms", "span"
    rows = [
        [Coloured(arm, _COLOURS[arm]), engines_of([point]), *(number(point[key]) for key in keys)]
        for arm, point in points.items()
    ]
    return TextTable(["network", "engine", "units", "parameters", "step ms", "span"], rows, 2)


def _figures(record: Record, sweep: Record) -> dict[str, Figure]:
    """The figures of one sweep, by the names under which the template shows them."""
    axis, sizes = sweep["axis"], list(map(size_of, sweep["sizes"]))
    x = [each[axis] for each in sweep["sizes"]]
    curves = {arm: [point_at(record["points"], arm, e) for e in sizes] for arm in sizes[0].arms}

    def panel(y: str, series: Sequence[Series], title: str = "", **more: Any) -> Panel:
        view = x[0] / 1.2, x[-1] * 1.2
        return Panel(axis, y, series, title, True, True, view_x=view, ticks=x, **more)

    def measured(arm: str, points: Sequence[Interval]) -> Series:
        looped = any(each["python_loop"] for each in curves[arm])
        return Series(arm + " (Python loop)" * looped, None, points, x, colour=_COLOURS[arm])

    def stored(arm: str, cost: Measure) -> Series:
        return measured(arm, counted(cost.scaled(each[cost.key]) for each in curves[arm]))

    def counts(count: Callable[[Record], float], marked: bool = True) -> list[Series]:
        return [_line(arm, x, map(count, points), marked) for arm, points in curves.items()]

    times = [measured(a, [geometric(each["rounds_ms"]) for each in curves[a]]) for a in curves]
    if axis == "unroll":
        costs = []
        for cost in LADDER_COSTS:
            lines = times if cost is STEP_TIME else [stored(arm, cost) for arm in curves]
            costs.append(cost_panel(cost, lines, bool(record["disturbed"])))
        caption = "These are the costs alone: tfbptt compare also measures the error at each K."
        return {"ladder": ladder(costs, far_end(is_whole=True), caption)}
    ratios = [
        measured(finding["against"], [each["ratio"] for each in finding["speed_ups"]])
        for finding in sweep["findings"]
    ]
    title, level = "Measured: teacher forcing's speed-up", (1 / MARGIN, MARGIN)
    panels = {
        "time": [panel("ms", times, "Measured: one training step")],
        "speed_up": [panel("their time ÷ its time", ratios, title, view_y="ratio", shaded=level)],
    }
    if axis == "threads":
        gains = [measured(arm, _gains(points)) for arm, points in curves.items()]
        for first, *_ in curves.values():
            most = counted(least_time(first, 1) / least_time(first, threads) for threads in x)
            gains.append(Series("bound: min(P, work ÷ span)", "", most, x, stroke="reference"))
        title = "Gain from threads, and its bound"
        panels["gain"] = [panel("speed over one thread's", gains, title, view_y="ratio")]
    else:
        processors = record["config"]["processors"]
        bounds = counts(lambda point: least_time(point, processors), marked=False)
        panels["bound"] = [panel(_BOUND, bounds, f"A bound, not measured: P = {processors:,}")]
        panels["counts"] = [panel(name, counts(count)) for name, count in _COUNTS.items()]
    return {name: Figure(f"{sweep['id']}_{name}", each) for name, each in panels.items()}


def _line(arm: str, x: Sequence[float], values: Iterable[float], marked: bool) -> Series:
    return Series(arm, None, counted(values), x, marked=marked, colour=_COLOURS[arm])


def _gains(points: Sequence[Record]) -> list[Interval]:
    """The first point's time divided by each point's, within each round."""
    rounds = [zip(points[0]["rounds_ms"], each["rounds_ms"], strict=True) for each in points]
    return [geometric([first / own for first, own in pairs]) for pairs in rounds]


def _processors(points: dict[str, Record], enough: Iterable[float]) -> Figure:
    """The bound at one size, from one processor to more than any network can use."""
    x = sorted([1, *enough, 10 * max(enough)])
    series = [
        _line(arm, x, [least_time(point, n) for n in x], marked=False)
        for arm, point in points.items()
    ]
    panel = Panel("processors P", _BOUND, series, "A bound, not measured", log_x=True, log_y=True)
    return Figure("processors", [panel])
