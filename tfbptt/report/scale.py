"""The page of `tfbptt scale`, from scale.json alone."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tfbptt.core.records import Record, read_record
from tfbptt.core.stats import CONFIDENCE
from tfbptt.report import scale_figures as figures
from tfbptt.report.figures import Picture, picture
from tfbptt.report.page import number, write_page
from tfbptt.report.summary import Prose, Summary, TextTable
from tfbptt.speed.scale.findings import MARGIN, SCALE, engines_of, named, point_at, size_of
from tfbptt.speed.scale.plan import ARMS, Size

COLUMNS = ("Network", "Engine", "Units", "Parameters", "Step, ms", "Span")
_HEIGHT = 4.4


def write_scale_page(folder: Path) -> Path:
    record = read_record(folder / SCALE)
    middle = _middle(record)
    return write_page(
        folder,
        "scale.html",
        record=record,
        sweeps=[_section(folder, record, each) for each in record["sweeps"]],
        middle=middle_text(record),
        columns=COLUMNS,
        rows=middle_rows(record),
        enough={arm: number(each["work"] / each["span"]) for arm, each in middle.items()},
        processors=picture(
            folder, "processors", partial(figures.draw_processors, points=middle), _HEIGHT
        ),
        margin=MARGIN,
        confidence=CONFIDENCE,
    )


def _middle(record: Record) -> dict[str, Record]:
    size = size_of(record["config"] | {"threads": 1})
    return {arm: point_at(record["points"], arm, size) for arm in ARMS}


def _size_text(record: Record, size: Record, without: str = "") -> str:
    hidden = {without} if record["hardware"]["device"] == "cpu" else {without, "threads"}
    return ", ".join(named(axis, size[axis]) for axis in Size._fields if axis not in hidden)


def middle_text(record: Record) -> str:
    return _size_text(record, _middle(record)[ARMS[0]])


def middle_rows(record: Record) -> list[list[str]]:
    """Under COLUMNS."""
    shown = "units", "parameters", "step_ms", "span"
    return [
        [arm, engines_of([point]), *(number(point[key]) for key in shown)]
        for arm, point in _middle(record).items()
    ]


def heading(record: Record, sweep: Record) -> str:
    axis = sweep["axis"]
    return f"By {axis}, at {_size_text(record, sweep['sizes'][0], axis)}"


def _section(folder: Path, record: Record, sweep: Record) -> Record:
    axis, sizes = sweep["axis"], list(map(size_of, sweep["sizes"]))
    curves = {arm: [point_at(record["points"], arm, size) for size in sizes] for arm in ARMS}
    pictures: dict[str, Picture] = {}

    def add(name: str, draw: Callable[..., None], height: float = _HEIGHT, **more: Any) -> None:
        drawing = partial(draw, curves=curves, **more)
        pictures[name] = picture(folder, f"{sweep['id']}_{name}", drawing, height)

    add("time", figures.draw_times, axis=axis)
    add("speed_up", figures.draw_speed_ups, axis=axis, findings=sweep["findings"])
    if axis == "threads":
        add("gain", figures.draw_gain)
    else:
        add("bound", figures.draw_bound, axis=axis, processors=record["config"]["processors"])
        add("counts", figures.draw_counts, 5.2, axis=axis)
    return sweep | {"heading": heading(record, sweep), "pictures": pictures}


def scale_summary(record: Record) -> Summary:
    """What the terminal shows of scale.json."""
    parts: Summary = [
        f"\nOne training step on {record['hardware']['device_name']}, at {middle_text(record)}\n",
        TextTable([each.lower() for each in COLUMNS], middle_rows(record), text_columns=2),
    ]
    for sweep in record["sweeps"]:
        parts += [f"\n{heading(record, sweep)}", *(Prose(f["text"]) for f in sweep["findings"])]
    notes = (Prose(f"note: {each}") for each in record["notes"])
    return [*parts, "\nOver all sizes", *map(Prose, record["summary"]), *notes, ""]
