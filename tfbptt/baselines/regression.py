"""Least-squares baselines, fitted in float64 and in chunks, so memory stays flat."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from tfbptt.baselines.forms import Direct, Linear
from tfbptt.data.dataset import Dataset, Part
from tfbptt.data.sequences import pieces

_CHUNK_VALUES = 2**21
_MOST_DIRECT_WINDOWS = 200_000
DELAY_MARGIN = 4  # lags that a model reads beyond a dead time, which is found to within a few steps
_USUAL_LAGS = 16
_MOST_DELAYED_READS, _MOST_DELAY_ROWS = 1500, 10_000
_SURE = 40  # a correlation r over n rows is not due to chance if r² n exceeds this


def _solve(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The normal equations' shortest solution: columns may be constant or repeat each other."""
    return np.linalg.lstsq(gram, moments, rcond=1e-13)[0]


class Arx:
    """The normal equations of an ARX model. Those of fewer lags are a subset of its columns."""

    def __init__(self, dataset: Dataset, part: Part, output_lags: int, input_lags: int) -> None:
        self.head, self.most = dataset.protocol.head, (output_lags, input_lags)
        x, y = part.x, part.imputed
        if self.head == "categorical":
            y = np.eye(dataset.outputs, dtype=np.float32)[y[:, 0]]
        self.x_mean = x.mean(0, dtype=np.float64)
        self.y_mean = y[part.known].mean(0, dtype=np.float64)
        rows = np.flatnonzero(part.known_from(max(self.most)))
        self.rows = len(rows)
        columns = len(self._columns(*self.most)) + dataset.outputs
        self.gram, self.centre = np.zeros((columns, columns)), np.zeros(columns)
        for chunk in (rows[each] for each in pieces(len(rows), columns, _CHUNK_VALUES)):
            blocks = [x[chunk - lag] - self.x_mean for lag in range(input_lags + 1)]
            blocks += [y[chunk - lag] - self.y_mean for lag in (*range(1, output_lags + 1), 0)]
            design = np.concatenate(blocks, 1)
            self.gram += design.T @ design
            # Centring the columns fits an intercept. A benchmark's own ARX model has none.
            if not dataset.protocol.arx_order:
                self.centre += design.sum(0) / self.rows
        self.gram -= self.rows * np.outer(self.centre, self.centre)

    def _columns(self, output_lags: int, input_lags: int) -> np.ndarray:
        inputs, outputs = len(self.x_mean), len(self.y_mean)
        first_y = (self.most[1] + 1) * inputs
        return np.r_[: (input_lags + 1) * inputs, first_y : first_y + output_lags * outputs]

    def _weight(self, output_lags: int, input_lags: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights [reads, O] and each output's sum of squared residuals [O]."""
        columns, outputs = self._columns(output_lags, input_lags), len(self.y_mean)
        moments = self.gram[columns, -outputs:]
        weight = _solve(self.gram[np.ix_(columns, columns)], moments)
        return weight, np.diag(self.gram)[-outputs:] - (weight * moments).sum(0)

    def best_order(self) -> tuple[int, int]:
        """The lags by the Bayesian information criterion, which needs no validation part."""
        rows = max(self.rows, 1)

        def criterion(lags: int) -> float:
            weight, residual = self._weight(lags, min(lags, self.most[1]))
            fit = rows * np.log(np.maximum(residual / rows, 1e-12)).sum()
            return float(fit + weight.size * np.log(rows))

        lags = min(range(1, self.most[0] + 1), key=criterion)
        return lags, min(lags, self.most[1])

    def residual_variance(self, output_lags: int, input_lags: int) -> np.ndarray:
        """[O], corrected for the degrees of freedom that the weights take."""
        weight, residual = self._weight(output_lags, input_lags)
        return residual / (self.rows - len(weight)) if self.rows > len(weight) else residual**0

    def means(self, output_lags: int, input_lags: int) -> np.ndarray:
        """The mean of each value that a step reads: [reads]."""
        means = np.r_[np.tile(self.x_mean, input_lags + 1), np.tile(self.y_mean, output_lags)]
        return np.asarray(means + self.centre[self._columns(output_lags, input_lags)])

    def model(self, output_lags: int, input_lags: int) -> Linear:
        weight, _ = self._weight(output_lags, input_lags)
        means = self.means(output_lags, input_lags)
        bias = self.y_mean + self.centre[-len(self.y_mean) :] - means @ weight
        if self.head == "bernoulli":
            bias -= 0.5  # the fit is to 0 and 1, but a bit is predicted by the output's sign
        tensors = torch.from_numpy(weight), torch.from_numpy(bias)
        size = weight.size + len(bias)
        return Linear(self.head, len(self.x_mean), input_lags, output_lags, *tensors, size)


def dead_time(dataset: Dataset) -> int:
    """The longest delay with which an input acts on the targets, from the training part alone.

    It is 0 unless it exceeds `_USUAL_LAGS`. Given the targets' own past, an input with a dead time
    explains far more of them at that lag than at any of the first ones.
    """
    part, first = dataset.train, _USUAL_LAGS
    numbers = dataset.is_tabular and dataset.protocol.head == "gaussian"
    if not (numbers and dataset.inputs and part.warmup):
        return 0
    # A model must have room to read that far back, and rows enough for its weights.
    reads = min(len(part.y) // 3, _MOST_DELAYED_READS) // dataset.inputs
    most = min(dataset.validation.warmup, part.lengths.max() // 3, reads) - DELAY_MARGIN
    rows = np.flatnonzero(part.known_from(max(most, first)))
    rows = rows[:: len(rows) // _MOST_DELAY_ROWS + 1]
    past = [part.imputed[rows - lag] for lag in range(1, first // dataset.outputs + 2)[:first]]
    if most <= first or len(rows) < 4 * len(past) * dataset.outputs:
        return 0
    basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), *past]))[0]

    def unexplained(values: np.ndarray) -> np.ndarray:
        """Each column's residual after a regression on the targets' past, with norm 1 or 0."""
        rest = values - basis @ (basis.T @ values)
        return np.asarray(rest / np.linalg.norm(rest, axis=0).clip(min=1e-4))

    targets = unexplained(part.y[rows])
    # Squared partial correlations: [lags, I, O].
    explained = np.square([unexplained(part.x[rows - lag]).T @ targets for lag in range(most + 1)])
    clear = explained.max(0) > np.maximum(2 * explained[: first + 1].max(0), _SURE / len(rows))
    return int(explained.argmax(0)[clear].max(initial=0))


def fit_direct(part: Part, lags: int, horizon: int) -> Direct:
    """Fits on every window of every channel that has no blank in its last `horizon` steps."""
    outputs, window = part.y.shape[1], lags + horizon
    missing = np.r_[0, np.cumsum(~part.known)]
    ends = np.flatnonzero(part.steps >= window - 1)
    ends = ends[missing[ends + 1] == missing[ends + 1 - horizon]]
    if len(ends) * outputs > _MOST_DIRECT_WINDOWS:
        ends = np.random.default_rng(0).choice(ends, _MOST_DIRECT_WINDOWS // outputs, replace=False)
    gram, moments = np.zeros((lags + 1, lags + 1)), np.zeros((lags + 1, horizon))
    for piece in pieces(len(ends), window * outputs, _CHUNK_VALUES):
        windows = sliding_window_view(part.imputed, window, 0)[ends[piece] - window + 1]
        windows = windows.reshape(-1, window)
        design = np.c_[windows[:, lags - 1 :: -1], np.ones(len(windows))]
        gram += design.T @ design
        moments += design.T @ windows[:, lags:]
    solution = torch.from_numpy(_solve(gram, moments))
    return Direct(outputs, solution[:-1], solution[-1], solution.numel())
