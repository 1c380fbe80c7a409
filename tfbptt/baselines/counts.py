"""Baselines from means and add-one counts."""

import numpy as np
import torch
from torch import Tensor

from tfbptt.baselines.forms import Linear, NGram, Pointwise
from tfbptt.data.dataset import Dataset, Part
from tfbptt.data.sequences import pieces


def _autoregression(dataset: Dataset, weight: Tensor, bias: Tensor, parameters: int) -> Linear:
    """o(t) = bias + [y(t-1), ..., y(t-L)] weight, with a weight [L O, O]. No input is read."""
    unread = torch.zeros(dataset.inputs, dataset.outputs, dtype=torch.float64)
    lags, weight = len(weight) // dataset.outputs, torch.cat([unread, weight.double()])
    return Linear(dataset.protocol.head, dataset.inputs, 0, lags, weight, bias.double(), parameters)


def _add_one(hits: np.ndarray, attempts: np.ndarray | int) -> Tensor:
    """The share of hits, as if there had been one more hit and one more miss."""
    return torch.as_tensor((hits + 1.0) / (attempts + 2.0), dtype=torch.float64)


def _pairs(part: Part) -> tuple[np.ndarray, np.ndarray]:
    """y(t-1) and y(t), [N, O] each, wherever y(t) is known."""
    rows = np.flatnonzero(part.known_from(1))
    return part.y[rows - 1], part.y[rows]


def fit_mean(dataset: Dataset, part: Part) -> Linear | NGram | Pointwise:
    """The training mean, or each symbol's or note's frequency."""
    if dataset.protocol.head == "categorical":
        return fit_ngram(dataset, part, 0)
    if not dataset.is_tabular:
        rows = np.flatnonzero(part.known)
        parts = pieces(len(rows), dataset.outputs)
        sums = sum(part.y[rows[piece]].sum(0, dtype=np.float64) for piece in parts)
        return Pointwise(False, torch.as_tensor(sums / len(rows)), dataset.outputs)
    y = part.y[part.known]
    total = y.sum(0, dtype=np.float64)
    numbers = dataset.protocol.head == "gaussian"
    bias = torch.from_numpy(total / len(y)) if numbers else _add_one(total, len(y)).logit()
    return _autoregression(dataset, torch.zeros(0, dataset.outputs), bias, dataset.outputs)


def fit_persistence(dataset: Dataset, part: Part) -> Linear | Pointwise:
    """The last output again. For a likelihood, the chance of a repeat is counted in `part`."""
    outputs, protocol = dataset.outputs, dataset.protocol
    if protocol.head == "gaussian" and not dataset.is_tabular:
        return Pointwise(True, torch.zeros(outputs, dtype=torch.float64), 0)
    if protocol.head == "gaussian":
        return seasonal_naive(dataset, 1)
    identity, zero = torch.eye(outputs, dtype=torch.float64), torch.zeros(outputs)
    before, after = _pairs(part)
    log_odds = _add_one((before == after).sum(), after.size).logit()
    if protocol.head == "categorical":
        log_odds = log_odds + np.log(max(outputs - 1, 1))
    if protocol.metric != "nll":
        log_odds = torch.tensor(1.0)
    if protocol.head == "categorical":
        return _autoregression(dataset, log_odds * identity, zero, 1)
    return _autoregression(dataset, 2 * log_odds * identity, zero - log_odds, 1)


def seasonal_naive(dataset: Dataset, season: int) -> Linear:
    """o(t) = y(t - season)."""
    weight = torch.zeros(season * dataset.outputs, dataset.outputs)
    weight[-dataset.outputs :].fill_diagonal_(1)
    return _autoregression(dataset, weight, torch.zeros(dataset.outputs), 0)


def fit_note_counts(dataset: Dataset, part: Part) -> Linear:
    """Each note's frequency after it sounded, and after it did not."""
    before, after = _pairs(part)
    silent, sounding = (
        _add_one((after * was).sum(0, dtype=np.float64), was.sum(0, dtype=np.float64)).logit()
        for was in (1 - before, before)
    )
    return _autoregression(dataset, (sounding - silent).diag(), silent, 2 * dataset.outputs)


def fit_ngram(dataset: Dataset, part: Part, context: int) -> NGram:
    symbols = dataset.outputs
    counts = torch.ones(symbols**context, symbols, dtype=torch.float64)
    model = NGram(context, counts, counts.numel())
    y = torch.from_numpy(part.y)
    rows, _ = model.rows(y[None], model.start(1))
    counted = torch.from_numpy(part.known_from(context))
    cells = (rows[0] * symbols + y[:, 0])[counted]
    counts += torch.bincount(cells, minlength=counts.numel()).view_as(counts)
    model.table = (counts / counts.sum(1, keepdim=True)).log()
    return model
