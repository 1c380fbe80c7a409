import pytest
import torch
from support import REGULARISED, WIRINGS, loss_and_gradient, random_batch, small, wiring_id
from torch.testing import assert_close

from tfbptt import HiddenRecurrent, Hybrid
from tfbptt.core.batch import Batch
from tfbptt.measure.cost import measure_cost

every_wiring = pytest.mark.parametrize(("kind", "options"), WIRINGS, ids=wiring_id)
every_engine = pytest.mark.parametrize("engine", ["loop", "native", "fused"])


@every_wiring
@every_engine
@pytest.mark.parametrize(
    "backprop",
    [
        {"name": "recompute", "window": 5},
        {"name": "recompute", "window": 1},
        {"name": "truncated", "window": 12},
        {"name": "truncated", "window": 99},
    ],
    ids=str,
)
def test_the_gradient_is_full_bptts(kind, options, engine, backprop):
    batch, options = random_batch(), options | {"input_lags": 2, "depth": 2, **REGULARISED}
    if "cell" not in options:
        del options["recurrent_dropout"]
    batch.mask[0, 6:] = False
    assert_close(
        loss_and_gradient(small(kind, options, engine=engine, backprop=backprop), batch),
        loss_and_gradient(small(kind, options, engine="loop"), batch),
    )


@pytest.mark.parametrize(
    ("kind", "options"), [each for each in WIRINGS if each[0] is not HiddenRecurrent], ids=wiring_id
)
@pytest.mark.parametrize(("head", "feedback"), [("gaussian", "mean"), ("categorical", "sample")])
def test_recomputing_repeats_the_coins_and_samples(kind, options, head, feedback):
    options = options | {
        "head": head,
        "feedback": feedback,
        "forcing": "scheduled",
        "output_lags": 3,
    }
    batch, recompute = random_batch(head=head), {"name": "recompute", "window": 2}
    assert_close(
        loss_and_gradient(small(kind, options, backprop=recompute), batch, progress=0.6),
        loss_and_gradient(small(kind, options), batch, progress=0.6),
    )


@every_wiring
@every_engine
def test_state_crosses_a_cut_and_no_gradient_does(kind, options, engine):
    x, y, mask = random_batch()
    mask[:, :8] = False
    module = small(kind, options, engine=engine, backprop={"name": "truncated", "window": 4})
    network = module.network
    with torch.no_grad():
        _, carry = network.forced(x[:, :8], y[:, :8], network.start(3))
    expected = network.head.loss(network.forced(x[:, 8:], y[:, 8:], carry)[0], y[:, 8:]).mean()
    gradient = torch.autograd.grad(expected, list(module.parameters()))
    loss, found = loss_and_gradient(module, Batch(x, y, mask))
    assert_close((loss, found), (expected.detach(), torch.cat([g.flatten() for g in gradient])))
    full = loss_and_gradient(small(kind, options), Batch(x, y, mask))[1]
    assert torch.allclose(found, full) == (not options)  # only a hidden state can be cut


@pytest.mark.parametrize(("name", "growth"), [("full", 16), ("recompute", 4), ("truncated", 1)])
def test_saved_bytes_at_sixteen_times_the_length(name, growth):
    module = small(Hybrid, backprop=name)
    short, long = (
        measure_cost(module, random_batch(steps=steps))["memory"]["saved_bytes"]
        for steps in (64, 1024)
    )
    assert long / short == pytest.approx(growth, rel=0.15)
