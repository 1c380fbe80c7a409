"""The three modules: their equations, and the faults that similar projects shipped."""

import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from support import WIRINGS, loss_and_gradient, random_batch, small, wiring_id
from torch.testing import assert_close

from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent, SequenceData, UserError
from tfbptt.core.batch import Batch
from tfbptt.data import Delay, Parity
from tfbptt.network.heads import FEEDBACK_RULES, HEADS
from tfbptt.scoring.accuracy import validate

every_wiring = pytest.mark.parametrize(("kind", "options"), WIRINGS, ids=wiring_id)
every_engine = pytest.mark.parametrize("engine", ["loop", "native", "fused"])
with_and_without_inputs = pytest.mark.parametrize("inputs", [2, 0])
HEAD_NAMES = list(HEADS)


@pytest.mark.parametrize("kind", [OutputRecurrent, HiddenRecurrent, Hybrid])
def test_defaults_are_the_books_equations(kind):
    module, (x, y, _) = small(kind), random_batch(rows=1)
    stack = module.network.stack
    layer, h, previous, expected = stack.layers[0], torch.zeros(5).double(), 0 * y[0, 0], []
    assert stack.S is None
    for t in range(x.shape[1]):
        a = layer.b + layer.U[:, :2] @ x[0, t]
        if kind is not OutputRecurrent:
            a = a + layer.W @ h
        if kind is not HiddenRecurrent:
            a = a + layer.U[:, 2:] @ previous
        h, previous = torch.tanh(a), y[0, t]
        expected.append(stack.c + stack.V @ h)
    assert_close(module(x, y)[0], torch.stack(expected))


@every_wiring
@every_engine
@with_and_without_inputs
def test_a_target_reaches_the_next_step_and_no_earlier_one(kind, options, engine, inputs):
    module, (x, y, _) = (
        small(kind, options, inputs=inputs, engine=engine),
        random_batch(inputs=inputs),
    )
    changed = y.clone()
    changed[:, 5] += 1
    moved = (module(x, y) != module(x, changed)).any(2).any(0)
    assert not moved[:6].any()
    assert moved[6] == (kind is not HiddenRecurrent or inputs == 0)


def test_lags_reach_exactly_as_far_as_they_say():
    module, (x, y, _) = small(OutputRecurrent, output_lags=3, input_lags=2), random_batch()
    bump = torch.zeros_like(x)
    bump[:, 4] = 1

    def moved(other):
        return (module(x, y) != other).any(2).any(0).nonzero().flatten().tolist()

    assert moved(module(x + bump, y)) == [4, 5, 6]
    assert moved(module(x, y + bump)) == [5, 6, 7]


@every_wiring
@every_engine
@with_and_without_inputs
def test_windows_with_a_carry_equal_the_whole(kind, options, engine, inputs):
    lags = {} if kind is HiddenRecurrent else {"output_lags": 3}
    network = small(
        kind, options, inputs=inputs, engine=engine, input_lags=2, depth=2, skip=True, **lags
    ).network
    x, y, _ = random_batch(inputs=inputs)
    for run in (network.forced, lambda x, _, carry: network.free(x, carry)):
        carry, parts = network.start(3), []
        for steps in (slice(0, 1), slice(1, 7), slice(7, 12)):
            o, carry = run(x[:, steps], y[:, steps], carry)
            parts.append(o)
        assert_close(torch.cat(parts, 1), run(x, y, network.start(3))[0])


@every_wiring
def test_no_state_is_kept_between_batches_or_rows(kind, options):
    module, batch = small(kind, options), random_batch()
    first = module.loss(batch)
    module.loss(Batch(batch.x + 5, batch.y - 5, batch.mask))
    assert module.loss(batch) == first
    assert_close(module.loss(Batch(*(each.flip(0) for each in batch))), first)


@every_wiring
@every_engine
@pytest.mark.parametrize("garbage", [1e9, math.nan])
def test_padding_changes_neither_loss_nor_gradient(kind, options, engine, garbage):
    module, (x, y, mask) = small(kind, options, engine=engine), random_batch(rows=2)
    mask[1, 7:] = False
    x[1, 7:], y[1, 7:] = garbage, garbage
    long = loss_and_gradient(module, Batch(x[:1], y[:1], mask[:1]))
    short = loss_and_gradient(module, Batch(x[1:, :7], y[1:, :7], mask[1:, :7]))
    for padded, a, b in zip(loss_and_gradient(module, Batch(x, y, mask)), long, short, strict=True):
        assert_close(padded, (12 * a + 7 * b) / 19)


@pytest.mark.parametrize("engine", ["loop", "fused"])
def test_a_free_run_is_a_linear_plants_closed_form(engine):
    network = small(OutputRecurrent, inputs=1, outputs=1, skip=True, engine=engine).network
    with torch.no_grad():
        network.stack.V.zero_()
        network.stack.S.copy_(torch.tensor([[2.0, 0.75]]))
    ones = torch.ones(1, 20, 1).double()
    _, carry = network.forced(ones[:, :1], 3 * ones[:, :1], network.start(1))
    decay = 0.75 ** torch.arange(1, 21).double()
    assert_close(network.free(ones, carry)[0].flatten(), 3 * decay + 2 * (1 - decay) / 0.25)


@pytest.mark.parametrize("head", HEAD_NAMES)
@pytest.mark.parametrize("kind", [OutputRecurrent, Hybrid])
def test_a_free_run_is_the_forced_pass_on_its_own_outputs(kind, head):
    module, (x, _, _) = small(kind, head=head, output_lags=2), random_batch()
    o, _ = module.network.free(x, module.network.start(3))
    own = (
        o.argmax(-1, keepdim=True)
        if head == "categorical"
        else FEEDBACK_RULES[module.network.rule](o)
    )
    assert_close(module(x, own), o)


def test_without_inputs_the_hidden_recurrent_model_is_blind_over_the_horizon():
    module = small(HiddenRecurrent, inputs=0, horizon=4)
    x, y, mask = random_batch(inputs=0)
    network = module.network
    context, carry = network.forced(x[:, :8], y[:, :8], network.start(3))
    o = torch.cat([context, network.free(x[:, 8:], carry)[0]], 1)
    assert_close(module.loss(Batch(x, y, mask)), network.head.loss(o, y).mean())
    assert not torch.allclose(o, module(x, y))


@pytest.mark.parametrize("head", ["categorical", "bernoulli"])
def test_sampled_feedback_follows_the_outputs_distribution(head):
    head = HEADS[head](3)
    o = torch.tensor([1.0, 0.0, -2.0]).expand(40_000, 3)
    uniform = torch.rand(o.shape, generator=torch.Generator().manual_seed(0))
    drawn = FEEDBACK_RULES[head.mode_rule](o + head.noise(uniform))
    assert_close(drawn.mean(0), FEEDBACK_RULES[head.mean_rule](o[0]), atol=0.01, rtol=0)


@pytest.mark.parametrize("lag", [1, 3])
def test_a_model_of_changes_that_predicts_none_repeats_the_last_season(lag):
    module = small(Hybrid, inputs=0, difference=lag, change_size=[2.0, 3.0])
    model, (x, y, _) = module.forecaster, random_batch(inputs=0)
    with torch.no_grad():
        module.network.stack.V.zero_()
        module.network.stack.c.fill_(1)
    drift = torch.tensor([2.0, 3.0]).double()
    forced, carry = model.forced(x, y, model.start(3))
    assert_close(forced[:, lag:], y[:, :-lag] + drift)
    first, carry = model.free(x[:, :2], carry)
    free = torch.cat([first, model.free(x[:, :5], carry)[0]], 1)
    for ahead in range(7):
        assert_close(free[:, ahead], y[:, ahead % lag - lag] + (ahead // lag + 1) * drift)


@every_wiring
@pytest.mark.parametrize("head", HEAD_NAMES)
@with_and_without_inputs
def test_every_model_takes_a_step_on_the_meta_device(kind, options, head, inputs):
    """A tensor that is made on the wrong device fails here, with no GPU at hand."""
    feedback = {"forcing": "scheduled", "feedback": "mean" if head == "gaussian" else "sample"}
    for more in ({}, {} if kind is HiddenRecurrent else feedback):
        module = small(kind, options, inputs=inputs, head=head, dropout=0.1, **more).to("meta")
        module.loss(random_batch(steps=3, inputs=inputs, head=head).to("meta")).backward()
        assert all(each.grad.is_meta for each in module.parameters())
        torch.optim.SGD(module.parameters(), lr=0.1).step()


def test_building_a_model_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (small(Hybrid, seed=seed).network.stack.V for seed in (0, 0, 1))
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("kind", "option"),
    [(OutputRecurrent, {"cell": "gru"}), (HiddenRecurrent, {"output_lags": 2}),
     (HiddenRecurrent, {"forcing": "never"})],
)  # fmt: skip
def test_a_model_takes_no_option_that_means_nothing_for_it(kind, option):
    with pytest.raises(TypeError, match=next(iter(option))):
        small(kind, option)


def test_a_model_past_the_limit_is_refused_before_it_takes_memory():
    with pytest.raises(UserError, match="parameters; the limit"):
        Hybrid(inputs=1, outputs=1, cell="lstm", width=8192, depth=16)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "task"), [(OutputRecurrent, Parity), (HiddenRecurrent, Delay), (Hybrid, Delay)]
)
def test_the_modules_learn_in_a_users_own_trainer(kind, task, tmp_path):
    data = SequenceData(task(length=12))
    module = kind(**data.spec, lr=np.float64(0.03))
    trainer = pl.Trainer(
        max_steps=150, accelerator="cpu", default_root_dir=tmp_path, enable_progress_bar=False
    )
    trainer.fit(module, data)
    assert validate(module.forecaster, data).free > 0.99
    assert trainer.test(module, data, verbose=False)[0]["test/loss"] < 0.2
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    again = kind.load_from_checkpoint(tmp_path / "own.ckpt", weights_only=True)
    assert_close(again.state_dict(), module.state_dict())


@every_wiring
def test_a_gpu_gives_the_cpus_loss_and_gradient(kind, options, gpu):
    module, batch = small(kind, options), random_batch()
    expected = loss_and_gradient(module, batch)
    assert_close(loss_and_gradient(module.to(gpu), batch.to(gpu)), expected, check_device=False)
