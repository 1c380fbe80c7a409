"""`forcing.unroll` against a loop that takes one step at a time and knows nothing of pieces."""

import copy
import itertools

import pytest
import torch
from support import REGULARISED, loss_and_gradient, random_batch, run_fit, small
from torch import nn
from torch.testing import assert_close

from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent, UserError
from tfbptt.core.batch import Batch, map_carries
from tfbptt.core.options import ModuleOptions
from tfbptt.data import MackeyGlass, Plant
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.work_span import work_and_span
from tfbptt.network.forcing import Forcing

BUILT_IN = [(OutputRecurrent, {})]
BUILT_IN += [(Hybrid, {"cell": each}) for each in ("tanh", "gru", "lstm", "mingru")]
LAGS = {"output_lags": 3, "input_lags": 2}


class Lstm(nn.Module):
    def __init__(self, reads, outputs):
        super().__init__()
        self.lstm, self.out = nn.LSTM(reads, 4, 2, batch_first=True), nn.Linear(4, outputs)

    def forward(self, u, state):
        h, state = self.lstm(u, state)
        return self.out(h), state


class Growing(nn.Module):
    """Its state is a list of all that it has read, which it extends in place."""

    def __init__(self, reads, outputs):
        super().__init__()
        self.first, self.out = nn.Linear(reads, 4), nn.Linear(4, outputs)

    def forward(self, u, state):
        state = state or []
        state.append(self.first(u).tanh())
        return self.out(torch.cat(state, 1).cumsum(1)[:, -u.shape[1] :].tanh()), state


class Mlp(nn.Sequential):
    def __init__(self, reads, outputs):
        super().__init__(nn.Linear(reads, 4), nn.Tanh(), nn.Linear(4, outputs))


OWN = [(OutputRecurrent, Mlp), (Hybrid, Lstm), (Hybrid, Growing)]


def unrolled(k, name="never"):
    return {"name": name, "unroll": k}


def ragged(steps=13, warmup=2, head="gaussian"):
    """With a warm-up, a step without a loss, and padding that holds NaN."""
    x, y, mask = random_batch(4, steps, head=head)
    mask[:, :warmup] = mask[1, 5] = mask[0, -4:] = False
    x[0, -4:] = torch.nan
    return Batch(x, y, mask)


def by_hand(module, batch, k, detached=False):
    x, y, mask = batch.x.nan_to_num(), batch.y, batch.mask & batch.y.isfinite().all(-1)
    network, warmup, total = module.network, module.options.warmup, 0
    forced = network.start(len(x))
    for t in range(x.shape[1]):
        now = slice(t, t + 1)
        if t <= warmup or (t - warmup) % k == 0:
            own = map_carries(torch.clone, forced)
        o, own = network.free(x[:, now], own)
        own = own._replace(past_y=own.past_y.detach()) if detached else own
        total = total + network.head.summed(o, y[:, now].nan_to_num(), mask[:, now])
        guess = network.free(x[:, now], map_carries(torch.clone, forced))[0].detach()
        read = y[:, now].where(y[:, now].isfinite(), guess) if y.isnan().any() else y[:, now]
        forced = network.forced(x[:, now], read, forced)[1]
    loss = total / mask.sum()
    gradient = torch.autograd.grad(loss, list(module.parameters()))
    return loss.detach(), torch.cat([each.flatten() for each in gradient])


def as_trained(module, batch):
    loss = module.differentiate(batch).detach()
    return loss, torch.cat([each.grad.flatten() for each in module.parameters()])


@pytest.mark.parametrize(("kind", "cell"), BUILT_IN)
@pytest.mark.parametrize("rule", ["never", "detached"])
def test_any_unroll_length_agrees_with_a_plain_loop(kind, cell, rule):
    for k, warmup in itertools.product((2, 3, 5, 10), (0, 2)):
        keys = {"warmup": warmup, "depth": 2, "skip": True, "forcing": unrolled(k, rule), **LAGS}
        plain, fused = (small(kind, cell, engine=name, **keys) for name in ("loop", "fused"))
        expected = by_hand(plain, batch := ragged(warmup=warmup), k, rule == "detached")
        assert_close(loss_and_gradient(plain, batch), expected)
        assert_close(loss_and_gradient(fused, batch), expected)
        assert_close(as_trained(fused, batch), expected)


@pytest.mark.parametrize(("kind", "network"), OWN)
@pytest.mark.parametrize("way", ["full", {"name": "recompute", "window": 4}])
def test_a_users_network_agrees_with_a_plain_loop(kind, network, way):
    for k, warmup in itertools.product((2, 3, 7), (0, 2)):
        keys = {"warmup": warmup, "forcing": unrolled(k), "backprop": way, **LAGS}
        module = kind(inputs=2, outputs=2, network=network, **keys).double()
        expected = by_hand(module, batch := ragged(warmup=warmup), k)
        assert_close(as_trained(module, batch), expected)


@pytest.mark.parametrize("kind", [OutputRecurrent, Hybrid])
@pytest.mark.parametrize("head", ["gaussian", "categorical", "bernoulli"])
def test_the_two_ends_are_teacher_forcing_and_never(kind, head):
    batch, keys = ragged(head=head), {"head": head, "warmup": 2, "dropout": 0.3, **LAGS}
    for k, end in ((1, "always"), (13, "never"), (99, "never")):
        modules = (small(kind, keys, forcing=each) for each in (unrolled(k), end))
        assert_close(*(as_trained(each, batch) for each in modules))


@pytest.mark.parametrize("kind", [OutputRecurrent, Hybrid])
def test_a_piece_starts_from_what_teacher_forcing_reads_past_a_blank(kind):
    batch, module = ragged(), small(kind, LAGS, warmup=2, forcing=unrolled(3))
    batch.y[2, 3:5] = batch.y[3, 7] = torch.nan
    assert_close(as_trained(module, batch), by_hand(module, batch, 3))


@pytest.mark.parametrize(("kind", "cell"), BUILT_IN[:4])
@pytest.mark.parametrize("window", [1, 3, 5])
def test_recomputing_changes_nothing_and_truncating_only_the_gradient(kind, cell, window):
    noise = {k: v for k, v in REGULARISED.items() if cell or k != "recurrent_dropout"}
    keys = {"warmup": 2, "forcing": unrolled(4), **LAGS, **noise, **cell}
    full, recomputed, truncated = (
        as_trained(small(kind, keys, backprop=way), ragged())
        for way in ("full", *({"name": n, "window": window} for n in ("recompute", "truncated")))
    )
    assert_close(recomputed, full)
    assert_close(truncated[0], full[0])
    assert not torch.allclose(truncated[1], full[1])


def span_of(module, steps):
    return measure_cost(module, random_batch(2, steps))["parallelism"]["span"]


@pytest.mark.parametrize("network", [None, Mlp])
def test_without_a_state_the_span_follows_the_unroll_length_and_not_the_window(network):
    def spans(k):
        keys = {"inputs": 2, "outputs": 2, "warmup": 8, "network": network}
        module = OutputRecurrent(**keys, forcing=unrolled(k)).double()
        return [span_of(module, steps) for steps in (72, 264)]

    (two, two_long), (eight, eight_long), (more, _) = map(spans, (2, 8, 32))
    assert (two, eight) == (two_long, eight_long)
    assert two < eight < more < 4 * eight


def test_a_state_keeps_the_span_long():
    module = small(Hybrid, forcing=unrolled(4))
    assert span_of(module, 128) > 3 * span_of(module, 32)


@pytest.mark.parametrize(("kind", "cell"), BUILT_IN[:2])
@pytest.mark.parametrize(("k", "steps"), [(2, 43), (5, 70), (20, 63), (20, 80), (None, 50)])
def test_counts_from_short_passes_are_those_of_the_whole(kind, cell, k, steps):
    module = small(kind, cell, warmup=3 if k else 12, output_lags=2, forcing=unrolled(k))
    plain, batch = copy.deepcopy(module), random_batch(2, steps)
    plain.network.run_on("loop")
    counted = measure_cost(module, batch)["parallelism"]
    whole = work_and_span(lambda: plain.loss(batch).backward())
    assert (counted["work"], counted["span"]) == whole


def test_after_the_forced_steps_the_unroll_length_doubles():
    options = ModuleOptions(inputs=1, outputs=1, warmup=8, forcing="never", forced_first=0.5)
    shares = (0, 0.5, 0.51, 0.54, 0.57, 0.6, 0.64, 1)
    assert [Forcing("never").unroll_at(options, 32, s) for s in shares] == [
        1,
        1,
        2,
        4,
        8,
        16,
        24,
        24,
    ]
    assert {Forcing("never", unroll=3).unroll_at(options, 32, s) for s in shares} == {1, 2, 3}


@pytest.mark.parametrize(
    ("source", "asked", "used"),
    [
        (Plant(length=20, warmup=4), None, 16),
        (Plant(length=20, warmup=4), 5, 5),
        (MackeyGlass(length=40, horizon=6), None, 6),
        (MackeyGlass(length=40, horizon=6), 9, 9),
    ],
)
def test_the_record_has_the_unroll_length_that_was_used(source, asked, used, tmp_path):
    record = run_fit(tmp_path, source, "output_recurrent", forcing=unrolled(asked), steps=2)
    assert record["forcing"] == {"name": "never", "unroll": used}


@pytest.mark.parametrize("k", [0, -1, 1.5, True, "all"])
def test_a_length_that_is_no_count_is_refused(k):
    with pytest.raises(UserError, match="whole number from 1"):
        small(Hybrid, forcing=unrolled(k))


@pytest.mark.parametrize("rule", ["always", "scheduled", "sparse", "blend"])
def test_a_rule_that_cannot_use_it_is_refused(rule, cli):
    with pytest.raises(UserError, match="only forcing=never and forcing=detached"):
        small(Hybrid, forcing=unrolled(4, rule))
    for key in ("forcing.unroll=4", "+forcing.unroll=4"):
        done = cli("train", f"forcing={rule}", key)
        assert done.code and "only forcing=never and forcing=detached" in done.err


def test_a_model_that_cannot_use_it_is_refused(cli):
    done = cli("train", "model=hidden_recurrent", "forcing=never", "forcing.unroll=4")
    assert done.code and "feeds nothing back" in done.err
    with pytest.raises(TypeError, match="no option forcing"):
        small(HiddenRecurrent, forcing=unrolled(4))
