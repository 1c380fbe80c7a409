"""What a user should know of a table before trusting a model's predictions on it."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfbptt.core.records import Record
from tfbptt.data import checks
from tfbptt.data.checks import Issue
from tfbptt.data.scales import Scales
from tfbptt.data.tables.grid import cited, counted, listing
from tfbptt.predictor.reading import ModelRows

_UNLIKE = 5  # a series this many times as large or as small as in training is another kind


def warnings_about(
    series: Sequence[ModelRows],
    schema: Record,
    scales: Scales | None,
    reach: int,
    starts: Sequence[int] = (),
) -> list[str]:
    """The model reads `reach` steps back. `starts` counts each series' rows before its first
    prediction, by default all that have targets.

    This also changes `series`: as in training, a value that would ruin the scaling becomes NaN.
    """
    known = min(starts or [len(rows.y) for rows in series])
    issues = [
        *_value_issues(series, schema),
        *_step_size_issues(series, schema),
        *short_history(reach, known),
    ]
    for rows in series:
        issues += _history_issues(rows, schema["targets"], scales)
    return checks.merged(issues)


def _value_issues(series: Sequence[ModelRows], schema: Record) -> Iterator[Issue]:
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
                "Inputs are missing in {}. The model reads the last known value instead, or the "
                "training mean if there is none. Fill them in if you know them.",
                column.name,
                f"{counted(len(lines), 'row')}: {tracks[0].cells.line_word} {listing(lines, 5)}",
            )


def _step_size_issues(series: Sequence[ModelRows], schema: Record) -> Iterator[Issue]:
    timeline, trained = series[0].timeline, schema.get("step", {})
    if timeline.step_size and abs(timeline.step_size / (trained.get("size") or np.nan) - 1) > 0.05:
        yield Issue(
            f"The table's time step is {timeline.step}, and the model was trained on steps of "
            f"{trained['words']}, so its predictions are wrong. Resample it, or train on it."
        )


def short_history(reach: int, known: int) -> Iterator[Issue]:
    if known < reach:
        yield Issue(
            f"The model reads {reach:,} steps back but is given {known:,}, so its first "
            "predictions may be far off. Give it more rows of history, or a longer warmup."
        )


def _history_issues(rows: ModelRows, names: list[str], scales: Scales | None) -> Iterator[Issue]:
    """Compares a series with its own training values. The range of all would hide a small one."""
    label = rows.track.label
    own = scales.by_label.get(label) if scales and label else None
    for index, (name, y) in enumerate(zip(names, rows.y.T, strict=True)):
        if len(y) and np.isnan(y).all():
            yield Issue(
                "The known past has no value of {}, so the model starts from the training mean.",
                name,
                f"series {cited(label)}" if label else "",
            )
        elif own and np.nansum(np.abs(y)):
            low, middle, high = own.unscale(np.array([[-1], [0], [1]]))[:, index]
            trained, size = np.hypot(middle, (high - low) / 2), np.sqrt(np.nanmean(y**2))
            if not trained / _UNLIKE < size < trained * _UNLIKE:
                yield Issue(
                    "A series lies far outside its own training range in {}. The model scales it "
                    "as in training: check the units, or rename it if it is another series.",
                    name,
                    f"series {cited(str(label))}: about {size:.3g}, and {trained:.3g} in training",
                )
