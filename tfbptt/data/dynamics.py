"""Dynamical systems, integrated. Shapes: N trajectories, T samples."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

LORENZ_EXPONENT = 0.9056  # the largest, for a unit of time
_LORENZ_STEP, _LORENZ_TRANSIENT = 0.0125, 10
_GLASS_STEP, _GLASS_TRANSIENT = 0.1, 1000
_GLASS_DECAY, _GLASS_GAIN = 0.1, 0.2
KS_DOMAIN, KS_EXPONENT = 60, 0.084  # the exponent is that of Edson et al., 2019
_KS_CONTOUR = 32  # points
_NUDGE, _EXPONENT_DELAYS = 1e-8, 500

Point = tuple[Any, ...]  # x, y and z: floats, or arrays [N]


def lorenz(start: Point, samples: int, dt: float) -> np.ndarray:
    """σ 10, ρ 28 and β 8/3, once the run has settled on the attractor: [T, 3] or [T, 3, N]."""
    substeps, transient = math.ceil(dt / _LORENZ_STEP), round(_LORENZ_TRANSIENT / dt)
    point, points = start, []
    for _ in range(transient + samples):
        for _ in range(substeps):
            point = _runge_kutta(point, dt / substeps)
        points.append(point)
    return np.array(points[transient:])


def _slope(point: Point) -> Point:
    x, y, z = point
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def _runge_kutta(point: Point, dt: float) -> Point:
    def moved(along: Point, by: float) -> Point:
        return point[0] + by * along[0], point[1] + by * along[1], point[2] + by * along[2]

    first = _slope(point)
    second = _slope(moved(first, dt / 2))
    third = _slope(moved(second, dt / 2))
    fourth = _slope(moved(third, dt))
    mean = [a + 2 * (b + c) + d for a, b, c, d in zip(first, second, third, fourth, strict=True)]
    return moved(tuple(mean), dt / 6)


def mackey_glass(starts: np.ndarray, samples: int, dt: float, delay: int) -> np.ndarray:
    """x' = 0.2 x(t - delay) / (1 + x(t - delay)^10) - 0.1 x, from constant pasts [N]: [N, T]."""
    found = np.empty((len(starts), samples))
    places = dt / _GLASS_STEP * np.arange(samples)  # on the grid that is integrated
    size, done = round(delay / _GLASS_STEP), 0
    for count, segment in enumerate(_segments(starts, delay)):
        until = np.searchsorted(places, size * (count + 1))
        below, share = np.divmod(places[done:until] - size * count, 1)
        left, right = (segment[:, below.astype(int) + each] for each in (0, 1))
        found[:, done:until], done = left + share * (right - left), int(until)
        if done == samples:
            break
    return found


def mackey_glass_exponent(delay: int) -> float:
    """The Lyapunov exponent per unit of time, from a nearby run that is rescaled at each delay."""
    past = next(_segments(np.linspace(0.8, 1.3, 8), delay))
    apart, growth = np.full_like(past, _NUDGE), 0.0
    for _ in range(_EXPONENT_DELAYS):
        past, twin = _next_segment(past), _next_segment(past + apart)
        factor = np.sqrt(np.mean((twin - past) ** 2, 1, keepdims=True)) / _NUDGE
        apart, growth = (twin - past) / factor, growth + np.log(factor).mean()
    return float(growth / _EXPONENT_DELAYS / delay)


def _segments(starts: np.ndarray, delay: int) -> Iterator[np.ndarray]:
    """One delay after another, once the run has settled: [N, steps + 1], sharing their ends."""
    past = np.repeat(starts[:, None], round(delay / _GLASS_STEP) + 1, 1)
    for _ in range(_GLASS_TRANSIENT // delay):
        past = _next_segment(past)
    while True:
        yield (past := _next_segment(past))


def _next_segment(past: np.ndarray) -> np.ndarray:
    """The delayed term is known for one delay ahead, so the equation is linear for that long."""
    grown = np.exp(_GLASS_DECAY * _GLASS_STEP * np.arange(past.shape[1]))
    drive = grown * _GLASS_GAIN * past / (1 + past**10)
    integral = _GLASS_STEP * (drive.cumsum(1) - (drive + drive[:, :1]) / 2)  # by trapezoids
    return np.asarray((past[:, -1:] + integral) / grown)


def kuramoto_sivashinsky(start: np.ndarray, samples: int, substeps: int = 4) -> np.ndarray:
    """u_t = -u u_x - u_xx - u_xxxx on a ring: from [N, points], [N, T, points] at times 1 to T.

    The method is ETDRK4 in Fourier space, as Kassam and Trefethen (2005) give it.
    """
    points, dt = start.shape[1], 1 / substeps
    k = 2 * np.pi * np.fft.rfftfreq(points, KS_DOMAIN / points)
    rate = dt * (k**2 - k**4)
    half, whole = np.exp(rate / 2), np.exp(rate)
    # Near a rate of 0 these weights cancel badly, so each is its mean on a circle around the rate.
    z = rate[:, None] + np.exp(1j * np.pi * (np.arange(_KS_CONTOUR) + 0.5) / _KS_CONTOUR)
    midway, first, middle, last = (
        dt * each.mean(1).real
        for each in (
            (np.exp(z / 2) - 1) / z,
            (-4 - z + np.exp(z) * (4 - 3 * z + z**2)) / z**3,
            (2 + z + np.exp(z) * (z - 2)) / z**3,
            (-4 - 3 * z - z**2 + np.exp(z) * (4 - z)) / z**3,
        )
    )

    def advection(v: np.ndarray) -> np.ndarray:
        return np.asarray(-0.5j * k * np.fft.rfft(np.fft.irfft(v, points) ** 2))

    v, found = np.fft.rfft(start), np.empty((len(start), samples, points))
    for sample in range(samples):
        for _ in range(substeps):
            at_v = advection(v)
            at_a = advection(a := half * v + midway * at_v)
            at_b = advection(half * v + midway * at_a)
            at_c = advection(half * a + midway * (2 * at_b - at_v))
            v = whole * v + first * at_v + 2 * middle * (at_a + at_b) + last * at_c
        found[:, sample] = np.fft.irfft(v, points)
    return found


def chen(u: np.ndarray, disturbance: np.ndarray) -> np.ndarray:
    """The state [T] of the system of Chen, Billings and Grant (1990), from rest."""
    s, u = np.zeros(len(u) + 2), np.r_[0, 0, u]
    for k in range(2, len(s)):
        e = math.exp(-(s[k - 1] ** 2))
        drive = u[k - 1] + 0.2 * u[k - 2] + 0.1 * u[k - 1] * u[k - 2] + disturbance[k - 2]
        s[k] = (0.8 - 0.5 * e) * s[k - 1] - (0.3 + 0.9 * e) * s[k - 2] + drive
    return s[2:]
