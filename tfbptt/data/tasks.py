"""The built-in tasks. Each is its parameters and a seeded builder."""

from dataclasses import dataclass, replace

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.core.fields import option
from tfbptt.core.streams import Stream
from tfbptt.data import dynamics
from tfbptt.data.dataset import Dataset, Protocol, Series, Split, assemble, plain_schema
from tfbptt.data.source import SHARES, Source, cut_in_time, cuts_by_share

_TRAINING_ROWS = 2**18
_LONG_RUNS, _LONG_RUN_STEPS = 8, (2000, 10_000)
_LEAST_EXPONENT = 5e-4  # below it, Mackey-Glass is in one of its periodic windows
_SOLVED: dict[str, float | None] = {"forced": 1.0, "free": 1.0}


@dataclass(kw_only=True)
class Task(Source):
    """Independent sequences of `length` steps that start at rest. Write `draw` and `protocol`."""

    seed: int = option(0, 0, 2**63)  # of the data alone: a run's seed leaves the parts as they are

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """x [count, length, I] and y [count, length, O]; NaN in y marks a step with no target."""
        raise NotImplementedError

    def protocol(self) -> Protocol:
        return Protocol()

    def build(self) -> Dataset:
        held_out = int(np.clip(_TRAINING_ROWS // self.length // 8, 2, 512))
        x, y = self.draw(10 * held_out, Stream.TASK.at(self.seed))
        # Short sequences of bits repeat, and a repeat would carry a test case into training.
        distinct = {a.tobytes() + b.tobytes(): Series(a, b) for a, b in zip(x, y, strict=True)}
        series = list(distinct.values())
        held_out = max(len(series) // 10, 1)
        warmup = self.window_warmup()
        dataset = assemble(
            Split(series[2 * held_out :], warmup),
            Split(series[:held_out], warmup),
            Split(series[held_out : 2 * held_out], warmup),
            self.protocol(),
            plain_schema(x.shape[2], y.shape[2]),
        )
        # A task's step without a target, as at the start of `Delay`, is not a missing measurement.
        parts = {key: getattr(dataset, key) for key in ("train", "validation", "test")}
        return replace(dataset, **{k: replace(part, bridges=False) for k, part in parts.items()})


@dataclass(kw_only=True)
class Parity(Task):
    """y(t) = x(t) xor y(t-1): the last output is all the state there is. 1 0 1 1 gives 1 1 0 1."""

    length: int = 24

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = random.integers(0, 2, (count, self.length, 1)).astype(float)
        return x, x.cumsum(1) % 2

    def protocol(self) -> Protocol:
        return Protocol(head="bernoulli", metric="accuracy", ceiling=_SOLVED)


@dataclass(kw_only=True)
class Delay(Task):
    """y(t) = x(t - delay) on random bits: no past output tells the next one."""

    length: int = 24
    delay: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.delay < self.length:
            raise UserError(
                f"data.delay={self.delay} leaves nothing to recall. Give a value from 1 to "
                f"{self.length - 1}, or raise data.length."
            )

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = random.integers(0, 2, (count, self.length, 1)).astype(float)
        y = np.full_like(x, np.nan)
        y[:, self.delay :] = x[:, : -self.delay]
        return x, y

    def protocol(self) -> Protocol:
        return Protocol(head="bernoulli", metric="accuracy", ceiling=_SOLVED)


@dataclass(kw_only=True)
class Adding(Task):
    """x(t) is a value and a mark, with one mark in each half; y(t) sums the marked values so far.

    The classic task asks for the sum at the end alone; teacher forcing needs it at every step.
    """

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        values = random.random((count, self.length))
        marks = np.zeros_like(values)
        half = self.length // 2
        for low, high in ((0, half), (half, self.length)):
            marks[np.arange(count), random.integers(low, high, count)] = 1
        return np.stack([values, marks], 2), (values * marks).cumsum(1)[..., None]

    def protocol(self) -> Protocol:
        return Protocol(ceiling={"forced": 0.0, "free": 0.0})


@dataclass(kw_only=True)
class Plant(Task):
    """s(t) = pole s(t-1) + x(t), with noise on the sensor (y = s + e) or in the process (y = s)."""

    pole: float = option(0.9, -1, 1)
    noise: str = option("sensor", among=("sensor", "process"))
    noise_std: float = option(1.0, 0, 1e6)

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x, noise = random.standard_normal((2, count, self.length, 1))
        noise *= self.noise_std
        state = x + noise if self.noise == "process" else x.copy()
        for t in range(1, self.length):
            state[:, t] += self.pole * state[:, t - 1]
        return x, state if self.noise == "process" else state + noise

    def protocol(self) -> Protocol:
        free = self.noise_std
        if self.noise == "process":  # a free run cannot see the noise, which adds up
            steps = self.length - self.window_warmup()
            ahead = np.arange(min(self.horizon or steps, steps))
            free *= float(np.sqrt(np.cumsum(self.pole ** (2.0 * ahead)).mean()))
        return Protocol(ceiling={"forced": self.noise_std, "free": free})


@dataclass(kw_only=True)
class Chaotic(Source):
    """One trajectory of a chaotic system, with no inputs."""

    seed: int = option(0, 0, 2**63)
    rows: int = option(20_000, 1000, 1_000_000)
    noise_std: float | None = option(None, 0, 10)  # of the sensor, as a share of the spread

    def trajectories(self, count: int, steps: int, random: np.random.Generator) -> np.ndarray:
        """[count, steps, O], without noise."""
        raise NotImplementedError

    def facts(self) -> tuple[list[str], float]:
        """The names of what is observed, and the largest Lyapunov exponent for a step."""
        raise NotImplementedError

    def build(self) -> Dataset:
        (names, exponent), random = self.facts(), Stream.TASK.at(self.seed)
        [y] = self.trajectories(1, self.rows, random)
        steps = int(np.clip(90 / exponent, *_LONG_RUN_STEPS))
        true_runs = np.stack(np.split(self.trajectories(2 * _LONG_RUNS, steps, random), 2))
        noise = (self.noise_std or 0) * true_runs.std((0, 1, 2))
        series = Series(y[:, :0], y + noise * random.standard_normal(y.shape))
        cuts = cuts_by_share(self.rows, SHARES)
        dataset = assemble(
            *cut_in_time([series], [cuts], self.window_warmup(cuts[0])),
            Protocol(lyapunov_steps=1 / exponent),
            {"kind": "table", "inputs": [], "targets": names},
        )
        return replace(dataset, true_runs=true_runs)


@dataclass(kw_only=True)
class Lorenz(Chaotic):
    """The Lorenz system (σ 10, ρ 28, β 8/3)."""

    warmup: int = 4
    dt: float | None = option(None, 0.005, 0.25)  # the time between two samples; None is 0.05
    observed: list[str] | None = None  # some of x, y and z; None is all

    def __post_init__(self) -> None:
        super().__post_init__()
        named = [*"xyz"] if self.observed is None else self.observed
        if not 0 < len({*"xyz"} & {*named}) == len(named):
            raise UserError(
                f"data.observed={self.observed} must name some of x, y and z, each once, such as "
                "data.observed=[x]."
            )

    def facts(self) -> tuple[list[str], float]:
        return self.observed or [*"xyz"], dynamics.LORENZ_EXPONENT * (self.dt or 0.05)

    def trajectories(self, count: int, steps: int, random: np.random.Generator) -> np.ndarray:
        starts = 1 + random.random((3, count))
        # One trajectory is far quicker in Python's own floats.
        start = tuple(starts[:, 0].tolist() if count == 1 else starts)
        runs = dynamics.lorenz(start, steps, self.dt or 0.05).reshape(steps, 3, count)
        return runs[:, ["xyz".index(each) for each in self.facts()[0]]].transpose(2, 0, 1).copy()


@dataclass(kw_only=True)
class MackeyGlass(Chaotic):
    """The equation of Mackey and Glass (1977), whose state is its last `delay` units of time."""

    usual_length = 96
    warmup: int = 16
    delay: int = option(17, 17, 100)
    dt: float = option(3.0, 0.5, 20)  # the time between two samples

    def facts(self) -> tuple[list[str], float]:
        if (exponent := dynamics.mackey_glass_exponent(self.delay)) < _LEAST_EXPONENT:
            raise UserError(f"At data.delay={self.delay} the system is not chaotic. Try 17 or 30.")
        return ["x"], exponent * self.dt

    def trajectories(self, count: int, steps: int, random: np.random.Generator) -> np.ndarray:
        starts = random.uniform(0.5, 1.3, count)
        return dynamics.mackey_glass(starts, steps, self.dt, self.delay)[..., None]
