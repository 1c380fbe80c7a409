"""Fills blank targets for a regression, which cannot run on its own outputs as a network does.

Shapes: R rows, I inputs, O outputs.
"""

import numpy as np

_LAGS = (16, 8, 4, 2, 1)
_MOST_COLUMNS, _MOST_ROWS = 200, 20_000
_ROWS_FOR_A_COLUMN = 10


def imputed(x: np.ndarray, y: np.ndarray, known: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """y [R, O], with each blank predicted from the steps before it.

    A linear model predicts them, with as many lags as leave enough rows without blanks to fit it.
    If even one lag leaves too few, y stays as it is. `steps` [R] is each row's place in its series.
    """
    blanks = np.r_[0, np.cumsum(~known)]
    for lags in _LAGS:
        columns = 1 + (lags + 1) * x.shape[1] + lags * y.shape[1]
        rows = np.flatnonzero(steps >= lags)
        whole = rows[blanks[rows + 1] == blanks[rows - lags]]
        if columns <= _MOST_COLUMNS and len(whole) >= _ROWS_FOR_A_COLUMN * columns:
            break
    else:
        return y
    y, back = y.copy(), np.arange(lags + 1)

    def read(at: np.ndarray) -> np.ndarray:
        terms = x[at[:, None] - back], y[at[:, None] - back[1:]], np.ones(len(at))
        return np.hstack([each.reshape(len(at), each.size // len(at)) for each in terms])

    whole = whole[:: len(whole) // _MOST_ROWS + 1]
    weight = np.linalg.lstsq(read(whole), y[whole], rcond=1e-7)[0]
    low, high = y[known].min(0), y[known].max(0)  # so that no long gap diverges
    for row in rows[~known[rows], None]:
        y[row] = (read(row) @ weight).clip(low, high)
    return y
