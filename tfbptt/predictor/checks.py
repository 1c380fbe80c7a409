"""What a user should know of a table before trusting a model's predictions on it."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfbptt.core.records import Record
from tfbptt.data import checks
from tfbptt.data.checks import Issue
from tfbptt.data.tables.grid import counted, listing
from tfbptt.predictor.reading import ModelRows


def warnings_about(
    series: Sequence[ModelRows], schema: Record, reach: int, starts: Sequence[int] = ()
) -> list[str]:
    """`starts` are the rows before each series' first prediction, by default all with targets.

    It also changes `series`: as in training, a value that would ruin the rest becomes NaN.
    """
    known = min(starts or [len(rows.y) for rows in series])
    return checks.merged([*_of_values(series, schema), *_of_steps(series, schema, reach, known)])


def _of_values(series: Sequence[ModelRows], schema: Record) -> Iterator[Issue]:
    # The arrays have no absent steps, so each row is at its own place.
    tracks = [each.track._replace(places=np.arange(len(each.x))) for each in series]
    categories, ranges = schema.get("categories", {}), schema.get("ranges", {})
    inputs = checks.columns_of(schema["inputs"], categories, [each.x for each in series], tracks)
    targets = checks.columns_of(schema["targets"], {}, [each.y for each in series], tracks)
    for column in (*inputs, *targets):
        if column.name not in categories:
            yield from checks.outliers(column)
            if column.name in ranges:
                yield from checks.out_of_range(column, *ranges[column.name])
    for column in inputs:
        gaps = zip(column.series, tracks, strict=True)
        if lines := [line for x, t in gaps for line in t.cells.lines[t.rows[np.isnan(x)]]]:
            yield Issue(
                "Inputs are missing in {}. The last known value stands in, or if there is none "
                "the training mean. Fill them in if you know them.",
                column.name,
                f"{counted(len(lines), 'row')}: {tracks[0].cells.line_word} {listing(lines, 5)}",
            )


def _of_steps(
    series: Sequence[ModelRows], schema: Record, reach: int, known: int
) -> Iterator[Issue]:
    timeline, trained = series[0].timeline, schema.get("step", {})
    if timeline.step_size and abs(timeline.step_size / (trained.get("size") or np.nan) - 1) > 0.05:
        yield Issue(
            f"The table's time step is {timeline.step}, and the model was trained on steps of "
            f"{trained['words']}, so its predictions do not hold. Resample it, or train on it."
        )
    if known < reach:
        yield Issue(
            f"The model reads {reach:,} steps back but is given {known:,}, so its first "
            "predictions may be far off. Give it more rows of history, or a longer warmup."
        )
    if any(np.isnan(rows.y[-1:]).any() for rows in series):
        yield Issue(
            "The last row of the known past lacks a target. The last known value stands in for "
            "it, or if there is none the training mean."
        )
