"""Which rows of a series a model reads."""

import numpy as np

from tfbptt.data.tables.features import ModelRows
from tfbptt.predictor.calendar import off_grid


def up_to_last_known(rows: ModelRows) -> ModelRows:
    known = np.flatnonzero(~np.isnan(rows.y).all(1))
    return rows._replace(y=rows.y[: known.max(initial=-1) + 1])


def without_last_events(rows: ModelRows) -> ModelRows:
    """Rows after the last whole step, such as a logger's "stopped", are no steps."""
    if rows.time is None or not (count := off_grid(rows.time, rows.timeline.step_size)):
        return rows
    track = rows.track._replace(rows=rows.track.rows[:-count], places=rows.track.places[:-count])
    rows.cells.note(
        f"From {rows.cells.line(rows.track.rows[-count])} on, rows between the steps are left out."
    )
    return rows._replace(x=rows.x[:-count], y=rows.y[:-count], track=track)
