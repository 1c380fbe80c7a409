"""The chaotic tasks, their Lyapunov exponents and the statistics of a long run."""

import json

import numpy as np
import pytest
from running import record_in

from tfbptt import UserError
from tfbptt.data import Arrays, Lorenz, MackeyGlass, dynamics
from tfbptt.data.lyapunov import doubling_steps
from tfbptt.scoring.long_run import hellinger_distance, kl_divergence


def values(source):
    dataset = source.build()
    return dataset.y_scaler.unscale(dataset.train.y)


def test_lorenz_can_be_noisy_finely_sampled_and_partly_hidden():
    clean = values(Lorenz(rows=4000))
    noise = values(Lorenz(rows=4000, noise_std=0.1)) - clean
    assert noise.std(0) / clean.std(0) == pytest.approx([0.1] * 3, rel=0.1)
    hidden = values(Lorenz(rows=4000, observed=["z", "x"]))
    assert hidden == pytest.approx(clean[:, [2, 0]], abs=1e-4)
    assert values(Lorenz(rows=4000, dt=0.025))[1:40:2] == pytest.approx(clean[:20], abs=1e-4)


@pytest.mark.parametrize("observed", [[], ["x", "x"], ["w"]])
def test_unknown_coordinates_are_refused(observed):
    with pytest.raises(UserError, match="some of x, y and z"):
        Lorenz(observed=observed)


def test_mackey_glass_obeys_its_equation_and_has_the_published_exponents():
    [x] = dynamics.mackey_glass(np.array([1.2]), 2000, 0.1, 17)
    slope = 0.2 * x[1:-171] / (1 + x[1:-171] ** 10) - 0.1 * x[171:-1]
    assert (x[172:] - x[170:-2]) / 0.2 == pytest.approx(slope, abs=1e-4)
    exponents = [dynamics.mackey_glass_exponent(each) for each in (17, 30)]
    assert exponents == pytest.approx([0.0052, 0.0071], rel=0.15)


@pytest.mark.parametrize("source", [Lorenz(rows=8000, observed=["x"]), MackeyGlass(delay=30)])
def test_the_doubling_time_of_a_table_is_near_the_known_one(source):
    known = doubling_steps(source.build())
    assert doubling_steps(Arrays(None, values(source)).build()) == pytest.approx(known, rel=0.3)


@pytest.mark.parametrize("kind", ["noise", "sine", "short"])
def test_data_whose_errors_do_not_grow_has_no_doubling_time(kind):
    noise = np.random.default_rng(0).standard_normal((4000, 1))
    y = {"noise": noise, "sine": np.sin(np.arange(4000) / 7.3)[:, None], "short": noise[:200]}[kind]
    with pytest.raises(UserError, match="Give a number"):
        doubling_steps(Arrays(None, y).build())


def test_each_statistic_sees_its_own_fault_alone():
    truth, second = Lorenz(rows=1000).build().true_runs
    shuffled = np.random.default_rng(0).permutation(second, axis=1)
    found = {
        name: (kl_divergence(truth.reshape(-1, 3), y.reshape(-1, 3)), hellinger_distance(truth, y))
        for name, y in {"second": second, "shuffled": shuffled, "shrunk": second / 2}.items()
    }
    assert max(found["second"]) < 0.1
    assert found["shuffled"][0] == pytest.approx(found["second"][0])
    assert found["shuffled"][1] > 0.5
    assert found["shrunk"][0] > 2
    assert found["shrunk"][1] == pytest.approx(found["second"][1])
    assert hellinger_distance(truth, 0 * truth) == 1


@pytest.mark.slow
def test_the_long_run_reaches_the_record_the_pages_and_tensorboard(cli, tmp_path):
    keys = ["data=mackey_glass", "data.rows=1000", "steps=4", "validations=1", "seeds=1"]
    done = cli("compare", *keys, "arms=[hybrid]", "hydra/launcher=basic", "hydra.run.dir=c")
    assert done.code == 0, done.err
    run = tmp_path / "c/hybrid/trial0-seed0"
    far = record_in(run)["accuracy"]["long_run"]
    assert far["kl"] > 10 * far["second_truth"]["kl"] > 0
    assert np.shape(far["attractor"]["free"]) == np.shape(far["attractor"]["truth"]) == (2, 800)
    assert "a second true run" in (tmp_path / "c/report.html").read_text()
    [events] = run.glob("events.*")
    for tag in (b"accuracy/long_run/kl", b"accuracy/valid_time", b"free_run/attractor"):
        assert tag in events.read_bytes()
    assert cli("report", str(run), "hydra.run.dir=r").code == 0
    assert (
        f"long_run_kl,,nats,,,1,{json.dumps(far['kl'])}" in (tmp_path / "r/report.csv").read_text()
    )
    assert list((tmp_path / "r/figures").glob("*attractors.pdf"))
