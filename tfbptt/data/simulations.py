"""Two systems on which the literature compares unroll lengths. Both are tested without noise."""

from dataclasses import dataclass, replace

import numpy as np

from tfbptt.core.fields import option
from tfbptt.core.streams import Stream
from tfbptt.data import dynamics
from tfbptt.data.arrays import Arrays
from tfbptt.data.dataset import Dataset, Protocol, Series, Split, assemble, plain_schema
from tfbptt.data.source import SHARES, Source, cut_in_time

_SOLVED_POINTS, _KEPT_POINTS = 128, 64
_TRANSIENT = 100  # units of time, in which a run settles on the attractor
_CHEN_ROWS, _CHEN_HOLD = 1000, 5


@dataclass(kw_only=True)
class KuramotoSivashinsky(Source):
    """A chaotic field of one channel on a ring of 64 points, scaled to unit spread."""

    length: int = 20
    batch_size: int = 4
    warmup: int = 4
    horizon: int | None = 20
    seed: int = option(0, 0, 2**63)
    sequences: int = option(40, 3, 500)
    rows: int = option(150, 10, 2000)  # of each sequence, a unit of time apart
    noise_std: float = option(0.0, 0, 10)  # of the sensor, as a share of the spread

    def build(self) -> Dataset:
        random = Stream.TASK.at(self.seed)
        start = random.standard_normal((self.sequences, _SOLVED_POINTS))
        start -= start.mean(1, keepdims=True)  # the equation keeps its mean
        runs = dynamics.kuramoto_sivashinsky(start, _TRANSIENT + self.rows)
        clean = runs[:, _TRANSIENT:, None, :: _SOLVED_POINTS // _KEPT_POINTS]
        clean = clean / clean.std()
        y = clean + self.noise_std * random.standard_normal(clean.shape)
        dataset = Arrays(None, y, length=self.length, warmup=self.warmup).build()
        tested = clean[-len(dataset.test.lengths) :].reshape(-1, _KEPT_POINTS)
        test = replace(dataset.test, clean=dataset.y_scaler.scale(tested).astype(np.float32))
        protocol = Protocol(lyapunov_steps=1 / dynamics.KS_EXPONENT)
        return replace(dataset, test=test, protocol=protocol)


@dataclass(kw_only=True)
class Chen(Source):
    """A nonlinear plant of second order, as Ribeiro and Aguirre (2018) record it."""

    usual_length = 128
    batch_size: int = 16
    warmup: int = 16
    seed: int = option(0, 0, 2**63)
    noise: str = option("sensor", among=("sensor", "process"))
    noise_std: float = option(1.0, 0, 1e6)

    def build(self) -> Dataset:
        random = Stream.TASK.at(self.seed)
        measured, clean = self._record(self.noise_std, random), self._record(0, random)
        cut = round(_CHEN_ROWS * SHARES[0] / (SHARES[0] + SHARES[1]))
        warmup = self.window_warmup(cut)
        train, validation, _ = cut_in_time([measured], [(cut, _CHEN_ROWS)], warmup)
        protocol = Protocol(metric="mse")
        return assemble(train, validation, Split([clean], warmup), protocol, plain_schema(1, 1))

    def _record(self, noise_std: float, random: np.random.Generator) -> Series:
        u = random.standard_normal(_CHEN_ROWS // _CHEN_HOLD).repeat(_CHEN_HOLD)
        noise = noise_std * random.standard_normal(_CHEN_ROWS)
        sensor, process = (noise, 0 * noise) if self.noise == "sensor" else (0 * noise, noise)
        return Series(u[:, None], (dynamics.chen(u, process) + sensor)[:, None])
