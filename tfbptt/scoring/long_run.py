"""Whether a long free run behaves as a chaotic system does, once it has lost the true path.

Shapes: N runs, T steps, O outputs, M points.
"""

import math

import numpy as np
import torch

from tfbptt.core.batch import Forecaster, tensor_of
from tfbptt.core.machine import true_float32
from tfbptt.core.records import Record
from tfbptt.data.dataset import Dataset
from tfbptt.data.lyapunov import decorrelation_lag
from tfbptt.data.windows import windows
from tfbptt.scoring.scores import RUNAWAY

_DIMENSIONS, _BINS = 3, 10
_PSEUDO_COUNT = 1e-2  # in each bin, so that one which a run never visits costs a finite amount
_SMOOTHING = 9  # frequencies, over which a spectrum is averaged
_DRAWN = 800


def long_run(model: Forecaster, dataset: Dataset) -> Record:
    """Its distances from the noise-free system. A second true run shows those of mere chance."""
    assert dataset.true_runs is not None
    truth, second = (dataset.true_runs - dataset.y_scaler.mean) / dataset.y_scaler.std
    generated, lag = _generated(model, dataset, *truth.shape[:2]), decorrelation_lag(truth)

    def distances(runs: np.ndarray) -> Record:
        if not (np.abs(runs) < RUNAWAY).all():
            return {"kl": None, "hellinger": None}
        states = (_states(each, lag).reshape(-1, _DIMENSIONS) for each in (truth, runs))
        return {"kl": kl_divergence(*states), "hellinger": hellinger_distance(truth, runs)}

    def drawn(runs: np.ndarray) -> np.ndarray:
        """The end of the first run, by the state's first and last coordinate: [2, M]."""
        in_units = dataset.y_scaler.unscale(runs[:1].clip(-RUNAWAY, RUNAWAY))
        return _states(in_units, lag)[0, -_DRAWN:, ::2].T.round(3)

    names = [
        name + (f", {n * lag} steps before" if n else "")
        for n in range(_DIMENSIONS)
        for name in dataset.schema["targets"]
    ]
    picture = {"axes": names[:_DIMENSIONS:2], "truth": drawn(truth), "free": drawn(generated)}
    return {**distances(generated), "second_truth": distances(second), "attractor": picture}


@torch.no_grad()
@true_float32()
def _generated(model: Forecaster, dataset: Dataset, runs: int, steps: int) -> np.ndarray:
    """Free runs [N, T, O] from origins that are spread over the test part."""
    part, carry = dataset.test, model.start(runs)
    starts = np.linspace(0, part.lengths[0] - part.warmup, runs).astype(int)
    x, y, _ = windows(part, 0 * starts, starts, part.warmup).to(tensor_of(carry).device)
    o, _ = model.free(x.new_zeros(runs, steps, 0), model.forced(x, y, carry)[1])
    return o.double().cpu().numpy()


def _states(runs: np.ndarray, lag: int) -> np.ndarray:
    """[N, T, O] gives [N, T', 3]: earlier values stand in for coordinates that are not observed."""
    back = lag * (math.ceil(_DIMENSIONS / runs.shape[2]) - 1)
    delayed = [runs[:, back - n : runs.shape[1] - n] for n in range(0, back + 1, lag)]
    return np.concatenate(delayed, 2)[..., :_DIMENSIONS]


def kl_divergence(truth: np.ndarray, generated: np.ndarray) -> float:
    """In nats, between histograms of points [M, 3]. Outer bins take what leaves the true range."""
    low, high = truth.min(0), truth.max(0)
    margin = (high - low) / 100
    inner = np.linspace(low - margin, high + margin, _BINS + 1).T
    edges = [[-np.inf, *each, np.inf] for each in inner]
    p, q = (np.histogramdd(each, edges)[0] + _PSEUDO_COUNT for each in (truth, generated))
    p, q = p / p.sum(), q / q.sum()
    return float(np.sum(p * np.log(p / q)))


def hellinger_distance(truth: np.ndarray, generated: np.ndarray) -> float:
    """Between the smoothed power spectra of runs [N, T, O], from 0 to 1, as a mean over outputs."""
    overlap = np.sqrt(_spectrum(truth) * _spectrum(generated)).sum(0)
    return float(np.sqrt(np.maximum(1 - overlap, 0)).mean())


def _spectrum(runs: np.ndarray) -> np.ndarray:
    """Each frequency's share of the power: [F, O]. A run that stands still has none."""
    tapered = (runs - runs.mean(1, keepdims=True)) * np.hanning(runs.shape[1])[:, None]
    power = (np.abs(np.fft.rfft(tapered, axis=1)) ** 2).mean(0)
    smooth = np.apply_along_axis(np.convolve, 0, power, np.hanning(_SMOOTHING + 2), "same")
    return np.asarray(smooth / np.maximum(smooth.sum(0), 1e-6))
