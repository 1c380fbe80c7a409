import numpy as np
import pytest

from tfbptt.baselines import fit_baseline
from tfbptt.data import Chen, KuramotoSivashinsky
from tfbptt.data.dynamics import KS_DOMAIN, kuramoto_sivashinsky
from tfbptt.scoring.scores import score


def settled(points):
    places = 2 * np.pi * np.arange(points) / points
    return kuramoto_sivashinsky((np.cos(places) * (1 + np.sin(3 * places)))[None], 60)[:, -1]


def test_the_solver_agrees_with_a_finer_one():
    start = settled(256)
    fine = kuramoto_sivashinsky(start, 20, substeps=32)[..., ::2]
    assert fine.std() > 1
    assert np.abs(kuramoto_sivashinsky(start[:, ::2], 20) - fine).max() < 0.01


def test_the_solver_agrees_with_plain_small_steps_of_the_equation():
    u = start = settled(64)
    k = 2j * np.pi * np.fft.rfftfreq(64, KS_DOMAIN / 64)
    for _ in range(2000):
        slope = k * np.fft.rfft(u**2 / 2) + (k**2 + k**4) * np.fft.rfft(u)
        u = u - np.fft.irfft(slope) / 2000
    assert np.abs(kuramoto_sivashinsky(start, 1)[:, 0] - u).max() < 0.002 < np.abs(u - start).max()


def test_a_noisy_field_is_read_with_its_noise_and_tested_without():
    clean, noisy = (KuramotoSivashinsky(sequences=4, rows=60, noise_std=n).build() for n in (0, 1))
    assert (clean.grid, clean.y_scaler.std[0]) == ((64,), pytest.approx(1, abs=0.1))
    truth = clean.y_scaler.unscale(clean.test.y)
    read = noisy.y_scaler.unscale(noisy.test.y)
    assert (read - truth).std() == pytest.approx(1, abs=0.05)
    last = fit_baseline({"form": "persistence"}, noisy, noisy.train).forecaster
    expected = np.sqrt(np.mean((truth[4:] - read[3:-1]) ** 2))
    assert score(last, noisy, noisy.test, 1).free == pytest.approx(expected)


def chen_residuals(dataset, part):
    u, s = dataset.x_scaler.unscale(part.x)[:, 0], dataset.y_scaler.unscale(part.y)[:, 0]
    e = np.exp(-(s[1:-1] ** 2))
    drive = u[1:-1] + 0.2 * u[:-2] + 0.1 * u[1:-1] * u[:-2]
    return s[2:] - ((0.8 - 0.5 * e) * s[1:-1] - (0.3 + 0.9 * e) * s[:-2] + drive)


@pytest.mark.parametrize(("noise", "low", "high"), [("process", 0.9, 1.1), ("sensor", 1.2, 2)])
def test_chens_system_has_noise_in_its_training_record_alone(noise, low, high):
    dataset = Chen(noise=noise).build()
    validated = len(dataset.validation.y) - dataset.validation.warmup
    assert (len(dataset.train.y) + validated, len(dataset.test.y)) == (1000, 1000)
    assert low < chen_residuals(dataset, dataset.train).std() < high
    assert np.abs(chen_residuals(dataset, dataset.test)).max() < 1e-5
