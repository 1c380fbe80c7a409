import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter
from support import loss_and_gradient, random_batch, run_fit, small
from torch.testing import assert_close

import tfbptt
from tfbptt import Hybrid, OutputRecurrent, UserError
from tfbptt.data import Plant
from tfbptt.models import SequenceModule
from tfbptt.network.forcing import SCHEDULES, Forcing

with_feedback = pytest.mark.parametrize("kind", [OutputRecurrent, Hybrid])


@with_feedback
@pytest.mark.parametrize("head", ["gaussian", "categorical", "bernoulli"])
@pytest.mark.parametrize(
    "forcing",
    [
        {"name": "blend", "alpha": 1},
        {"name": "sparse", "every": 1},
        {"name": "scheduled", "end": 1},
    ],
)
def test_a_closed_loop_at_weight_one_is_teacher_forcing(kind, head, forcing):
    batch, options = random_batch(head=head), {"head": head, "output_lags": 2, "dropout": 0.3}
    assert_close(
        loss_and_gradient(small(kind, options, forcing=forcing), batch, progress=0.5),
        loss_and_gradient(small(kind, options), batch, progress=0.5),
    )


@with_feedback
@pytest.mark.parametrize(("inputs", "context"), [(2, 3), (0, 7)])
def test_never_trains_on_the_free_run_that_is_scored(kind, inputs, context):
    module = small(kind, inputs=inputs, forcing="never", warmup=context, horizon=5)
    x, y, _ = batch = random_batch(inputs=inputs)
    network = module.network
    warm, carry = network.forced(x[:, :context], y[:, :context], network.start(3))
    o = torch.cat([warm, network.free(x[:, context:], carry)[0]], 1)
    expected = network.head.loss(o, y).mean()
    gradient = torch.autograd.grad(expected, list(module.parameters()))
    assert_close(
        loss_and_gradient(module, batch),
        (expected.detach(), torch.cat([each.flatten() for each in gradient])),
    )


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("start", "end"), [(1.0, 0.0), (0.2, 0.9)])
def test_a_schedule_goes_from_start_to_end_and_its_coins_follow(schedule, start, end):
    forcing = Forcing("scheduled", schedule, start, end, until=0.5)
    levels = np.array([forcing.level(share) for share in np.linspace(0, 0.5, 11)])
    assert forcing.level(0.7) == forcing.level(1) == levels[-1]
    assert levels[[0, -1]] == pytest.approx([start, end])
    assert (np.sign(np.diff(levels)) == np.sign(end - start)).all()
    coins = forcing.weights(100, 200, 0.15, np.random.default_rng(0))
    assert coins.mean() == pytest.approx(levels[3], abs=0.01)


@pytest.mark.parametrize(("progress", "level"), [(0.4, 1), (0.5, 0.8), (0.75, 0.4), (1, 0)])
def test_the_level_is_one_during_the_forced_steps_and_then_the_rules(progress, level):
    module = small(
        Hybrid, forcing={"name": "scheduled", "start": 0.8, "until": 1}, forced_first=0.5
    )
    module.progress = progress
    assert module.forcing_level == pytest.approx(level)


def test_sparse_forces_every_kth_step():
    weights = Forcing("sparse", every=3).weights(1, 7, 0, np.random.default_rng(0))
    assert weights.tolist() == [[0, 0, 1, 0, 0, 1, 0]]


def test_every_method_sees_the_same_batches_and_schedule(tmp_path, monkeypatch):
    seen, differentiate = [], SequenceModule.differentiate

    def watched(module, batch, step, progress):
        seen[-1].append((step, batch.x.sum().item()))
        return differentiate(module, batch, step, progress)

    monkeypatch.setattr(SequenceModule, "differentiate", watched)
    scheduled = {"forcing": {"name": "scheduled", "until": 1}}
    methods = [
        ("output_recurrent", scheduled),
        ("hybrid", scheduled | {"backprop": {"name": "truncated", "window": 3}}),
        ("hybrid", scheduled | {"backprop": {"name": "recompute", "window": 5}}),
        ("hidden_recurrent", {}),
    ]
    records = []
    for place, (model, settings) in enumerate(methods):
        seen.append([])
        folder = tmp_path / str(place)
        records.append(run_fit(folder, Plant(length=12), model, steps=5, validations=5, **settings))
    assert all(each[-5:] == seen[0][-5:] for each in seen)
    assert [step for step, _ in seen[0][-5:]] == [0, 1, 2, 3, 4]
    assert [each["steps"] for each in records] == [5] * 4
    for record in records[:3]:
        assert [point["forcing"] for point in record["curve"]] == [1, 0.75, 0.5, 0.25, 0]


def test_an_engine_that_cannot_close_the_loop_names_one_that_can():
    with pytest.raises(UserError, match=r"engine=native cannot feed .* Use engine=fused"):
        small(Hybrid, forcing="never", engine="native").loss(random_batch())


def test_the_curve_shows_the_forced_steps_before_the_rule_takes_over(tmp_path):
    keys = {"forcing": {"name": "never"}, "forced_first": 0.5, "steps": 4, "validations": 4}
    record = run_fit(tmp_path, Plant(length=12), "hybrid", **keys)
    assert [point["forcing"] for point in record["curve"]] == [1, 1, 0, 0]


def test_the_batches_of_one_update_get_draws_of_their_own(tmp_path, monkeypatch):
    numbers, prepared = [], SequenceModule._prepared

    def watched(module, batch, step, fused):
        if module._trainer and module.trainer.training:
            numbers.append(step)
        return prepared(module, batch, step, fused)

    monkeypatch.setattr(SequenceModule, "_prepared", watched)
    keys = {"steps": 2, "validations": 1, "trainer": {"accumulate_grad_batches": 3}}
    run_fit(tmp_path, Plant(length=12), "hybrid", **keys)
    assert sorted(set(numbers)) == list(range(6))


@pytest.mark.parametrize(
    "given",
    [{"forcing": {"name": "never", "alpha": 0.3}}, {"backprop": {"name": "full", "window": 8}}],
)
def test_a_key_of_another_rule_is_not_ignored_in_silence(given):
    with pytest.warns(UserWarning, match="Leave it out"):
        small(Hybrid, **given)


@pytest.mark.parametrize("engine", ["loop", "fused"])
@pytest.mark.parametrize("backprop", ["full", {"name": "recompute", "window": 2}])
def test_under_conditioning_the_truth_restores_all_lags(backprop, engine):
    keys = {"output_lags": 4, "forcing": {"name": "sparse", "every": 5}, "condition": True}
    module = small(OutputRecurrent, engine=engine, backprop=backprop, **keys)
    network, batch = module.network, random_batch(steps=13)
    x, y, _ = batch
    carry, outputs = network.start(3), []
    for piece in (slice(0, 5), slice(5, 10), slice(10, 13)):
        outputs.append(network.free(x[:, piece], carry)[0])
        carry = network.forced(x[:, piece], y[:, piece], carry)[1]
    expected = network.head.loss(torch.cat(outputs, 1), y).mean()
    gradients = torch.autograd.grad(expected, list(module.parameters()))
    torch.testing.assert_close(module.differentiate(batch), expected)
    torch.testing.assert_close([each.grad for each in module.parameters()], list(gradients))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["scheduled", "sparse"])
def test_a_slow_plant_trains_from_the_linear_start_under_any_rule(rule, tmp_path):
    """A mass that is pushed and finely sampled, whose linear fit has large, opposed weights."""
    force = np.repeat(np.random.default_rng(0).normal(size=60), 50)
    speed = lfilter([0.01], [1, -1.9, 0.9025], force)
    place = lfilter([0.01], [1, -0.999], np.tanh(speed / 4))
    frame = pd.DataFrame({"u": force, "y": place})
    keys = {"inputs": "u", "targets": "y", "steps": 200, "precision": "float64"}
    record = tfbptt.train(frame, forcing=rule, folder=tmp_path, **keys).record
    assert record["status"] == "finished"
    assert max(point["free"] for point in record["curve"]) < place.std()


@pytest.mark.parametrize("head", ["bernoulli", "categorical"])
@pytest.mark.parametrize(("feedback", "passes"), [("auto", True), ("mode", False)])
def test_on_bits_and_symbols_never_has_a_gradient_through_the_outputs(head, feedback, passes):
    never, detached = (
        loss_and_gradient(
            small(OutputRecurrent, head=head, forcing=rule, feedback=feedback),
            random_batch(head=head),
        )
        for rule in ("never", "detached")
    )
    assert never[0] == detached[0], "both read the same hard choices"
    assert torch.allclose(never[1], detached[1]) != passes


def test_a_window_that_leaves_no_step_to_run_free_is_refused(cli):
    run = cli("train", "data=lorenz", "data.rows=2000", "window=2", "forcing=never")
    assert (run.code, "would be teacher forcing" in run.err) == (2, True)
