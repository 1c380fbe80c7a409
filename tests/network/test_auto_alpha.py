"""`forcing.alpha=auto` and `forcing.every=auto`."""

import math
from dataclasses import replace

import pytest
import torch
from running import assert_same_run, record_in, small_fit, stop_at

from tfbptt import Hybrid, OutputRecurrent, SequenceData, UserError
from tfbptt.core.options import Device
from tfbptt.data import Delay, Lorenz, Plant
from tfbptt.network.auto_alpha import log_jacobian_norms, next_alpha

AUTO = {"name": "blend", "alpha": "auto"}


@pytest.mark.parametrize(("kind", "lags"), [(OutputRecurrent, 1), (Hybrid, 2)])
@pytest.mark.parametrize("engine", ["loop", "fused"])
def test_the_stretch_is_the_spectral_norm_of_the_steps_jacobian(kind, lags, engine):
    batch = SequenceData(Lorenz(rows=1000, length=10, batch_size=2, warmup=3)).batch(0)
    network = kind(inputs=0, outputs=3, width=5, output_lags=lags, engine=engine).network
    expected = []
    for step in (4, 6, 8):  # the place before those is warm-up
        for x, y in zip(batch.x[:, None], batch.y[:, None], strict=True):
            _, carry = network.forced(x[:, :step], y[:, :step], network.start(1))

            def output(past, carry=carry, x=x[:, step, None], y=y[:, step, None]):
                return network.forced(x, y, carry._replace(past_y=past))[0].flatten()

            jacobian = torch.autograd.functional.jacobian(output, carry.past_y.detach())
            expected.append(torch.linalg.svdvals(jacobian.flatten(1))[0].log())
    torch.testing.assert_close(log_jacobian_norms(network, batch), torch.stack(expected))


def test_alpha_rises_at_once_and_falls_slowly():
    assert next_alpha(0.1, math.log(4), 1000) == pytest.approx(0.75)
    alpha = 1.0
    for _ in range(200):
        alpha = next_alpha(alpha, math.log(0.5), 1000)  # a stable system needs no forcing
    assert alpha == pytest.approx(1 / math.e)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_automatic_blend_is_recorded_and_resumes_exactly(processes, tmp_path):
    keys = {"forcing": AUTO, "device": Device("cpu", count=processes)}
    whole, pieces = (small_fit(tmp_path / name, **keys) for name in ("whole", "pieces"))
    record = whole()
    alphas = [point["forcing"] for point in record["curve"]]
    assert 1 > alphas[0] > alphas[-1] == record["forcing"]["alpha"] > 0
    assert record["config"]["forcing"]["alpha"] == "auto"
    stop_at(pieces, 12)
    pieces()
    assert_same_run(pieces.folder, whole.folder)
    assert record_in(pieces.folder)["forcing"] == record["forcing"]
    if processes > 1:
        alone = small_fit(tmp_path / "alone", forcing=AUTO)()
        assert record["forcing"]["alpha"] == pytest.approx(alone["forcing"]["alpha"], rel=1e-4)


def test_the_sparse_interval_is_the_time_in_which_errors_double(cli, tmp_path):
    keys = ["data=lorenz", "data.rows=1000", "steps=2", "forcing=sparse", "forcing.every=auto"]
    done = cli("train", *keys, "hydra.run.dir=out")
    assert record_in(tmp_path / "out")["forcing"] == {"name": "sparse", "every": 15, "unroll": 24}
    assert "15, found by auto" in done.out


@pytest.mark.parametrize(
    ("source", "forcing", "message"),
    [
        (Delay(), AUTO, "is only for numeric targets"),
        (Plant(length=8), {"name": "sparse", "every": "auto"}, "without inputs"),
        (Plant(length=8), {"name": "sparse", "every": 2.5}, "whole number"),
        (Plant(length=8), {"name": "blend", "alpha": "atuo"}, "Did you mean"),
        (Plant(length=8), {"name": "blend", "alpha": 2}, "out of range"),
    ],
)
def test_what_cannot_be_automatic_is_refused(source, forcing, message, tmp_path):
    with pytest.raises(UserError, match=message):
        replace(small_fit(tmp_path, forcing=forcing), source=source)()
