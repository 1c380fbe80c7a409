"""The contract: every engine gives the reference's values and gradients, or refuses."""

from dataclasses import replace

import pytest
import torch
from cards import INTERPRETED, TRITON
from engine_cases import KINDS, TOLERANCE, Case, assert_same, cases, check, job, name_of
from hypothesis import given, settings

from tfbptt.cells import GRU, LSTM, MinGRU, Stateless, Tanh
from tfbptt.core.errors import UserError
from tfbptt.engines import ENGINES, choose, native
from tfbptt.engines.loop import Loop
from tfbptt.network.heads import FEEDBACK_RULES

SERVED = [
    pytest.param(name, kind, closed, id=f"{name}-{kind.__name__}-{'closed' if closed else 'open'}")
    for name, engine in ENGINES.items()
    for kind in KINDS
    for closed in (False, True)
    if name != "loop" and engine().refusal(job(kind, closed)) is None
]

ON_ANY_DEVICE = [each for each in SERVED if each.values[0] != "fused"]
ON_ANY_DEVICE += [pytest.param("loop", kind, True, id=f"loop-{kind.__name__}") for kind in KINDS]
SERVED += [
    pytest.param("triton", kind, closed, id=f"triton-{kind.__name__}-{closed=}", marks=INTERPRETED)
    for kind in KINDS
    for closed in (False, True)
]


@pytest.mark.parametrize(("name", "kind", "closed"), SERVED)
def test_every_engine_gives_the_references_values_and_gradients(name, kind, closed):
    # Triton compiles or interprets each example, which takes a second or more.
    @settings(max_examples=8 if closed else 2) if name == "triton" else settings()
    @given(cases)
    def holds(case):
        check(name, replace(case, kind=kind, closed=closed))

    holds()


@pytest.mark.parametrize(("name", "kind", "closed"), SERVED)
@pytest.mark.parametrize("sizes", [{"batch": 1, "steps": 300}, {"batch": 203, "steps": 5}], ids=str)
def test_long_sequences_and_large_batches(name, kind, closed, sizes):
    case = Case(kind, closed, depth=2, skip=True, dropout=True, forced=True, **sizes)
    if case.on(name).steps < case.steps:
        pytest.skip("needs a CUDA GPU: too large for Triton's interpreter")
    check(name, case)


@pytest.mark.parametrize(
    ("name", "kind"),
    [p.values[:2] for p in SERVED if p.values[1].states and not p.values[2] and not p.marks],
    ids=name_of,
)
@pytest.mark.parametrize("width", [3, 16, 37])
def test_one_layer_unrolls_as_the_reference_does(name, kind, width):
    def outcome(engine):
        torch.manual_seed(0)
        layer = kind(4, width).double()
        u = torch.randn(5, 40, 4, dtype=torch.float64, requires_grad=True)
        state = torch.randn(5, kind.states, width, dtype=torch.float64, requires_grad=True)
        h, last = engine.unroll(layer, u, state)
        grads = torch.autograd.grad(h.sin().sum() + last.sum(), [u, state, *layer.parameters()])
        return dict(enumerate([h.detach(), last.detach(), *grads]))

    assert_same(outcome(ENGINES[name]()), outcome(Loop()), 1e-9)


@pytest.mark.parametrize(("name", "kind", "closed"), SERVED)
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_nan_in_gives_nan_out_and_nowhere_else(name, kind, closed, dtype):
    case = Case(kind, closed, dtype).on(name)
    stack, tensors = case.build()
    tensors["x"][1, 1, 0] = torch.nan
    o = case.run(ENGINES[name](), stack, tensors)[0]
    assert o[1, 1].isnan().all()
    expected = case.run(Loop(), stack, tensors)[0]
    torch.testing.assert_close(o, expected, equal_nan=True, rtol=1e-4, atol=1e-5)
    o.sum().backward()
    assert stack.layers[0].U.grad.isnan().any()


@pytest.mark.parametrize(
    ("name", "kind", "closed"),
    [each for each in SERVED if each.values[1] is not MinGRU],  # its candidate is linear
)
@pytest.mark.parametrize("size", [1e30, -torch.inf])
def test_a_huge_input_saturates(name, kind, closed, size):
    case = Case(kind, closed).on(name)
    stack, tensors = case.build()
    tensors["x"][1, 1, 0] = size
    found, expected = (case.run(each, stack, tensors) for each in (ENGINES[name](), Loop()))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["loop", "fused"])
@pytest.mark.parametrize("kind", KINDS, ids=name_of)
@pytest.mark.parametrize("rule", FEEDBACK_RULES)
def test_the_closed_loop_at_weight_one_is_the_forced_pass(name, kind, rule):
    case = Case(kind, closed=True, rule=rule, forced=True, skip=True)
    stack, t = case.build()
    t["weight"] = torch.ones_like(t["weight"])
    fed = torch.cat([t["past"].flip(1), t["truth"]], 1)
    u = torch.cat([t["x"], fed[:, 1:-1], fed[:, :-2]], 2)

    def outcome(o, state, *_):
        grads = torch.autograd.grad(o.sin().sum(), list(stack.parameters()))
        return dict(enumerate([o.detach(), state.detach(), *grads]))

    engine = ENGINES[name]()
    forced = outcome(*engine.forced(stack, u, t["state"]))
    assert_same(outcome(*case.run(engine, stack, t)), forced, 1e-9)


@pytest.mark.parametrize("name", ["loop", "fused", pytest.param("triton", marks=TRITON)])
@pytest.mark.parametrize("kind", [Stateless, LSTM], ids=name_of)
def test_a_detached_loop_is_a_forced_pass_on_its_own_outputs(name, kind):
    case = Case(kind, closed=True, skip=True, detached=True).on(name)
    stack, t = case.build()
    t["past"].requires_grad_()

    def outcome(o):
        grads = torch.autograd.grad(o.sin().sum(), [t["past"], *stack.parameters()])
        return dict(enumerate([o.detach(), *grads]))

    found = outcome(case.run(ENGINES[name](), stack, t)[0])
    fed = torch.cat([t["past"].flip(1), found[0]], 1)
    u = torch.cat([t["x"], fed[:, 1:-1], fed[:, :-2]], 2)
    assert_same(found, outcome(Loop().forced(stack, u, t["state"])[0]), 1e-9)


@pytest.mark.parametrize(("name", "kind", "closed"), ON_ANY_DEVICE)
def test_a_gpu_gives_the_cpus_values_and_gradients(gpu, name, kind, closed):
    case = Case(kind, closed, depth=2, skip=True, dropout=True, forced=True, steps=21)
    found = replace(case, device="cuda").outcome(ENGINES[name]())
    assert all(each.is_cuda for each in found.values())
    assert_same({key: each.cpu() for key, each in found.items()}, case.outcome(Loop()), 1e-9)


@pytest.mark.parametrize(("name", "kind", "closed"), ON_ANY_DEVICE)
def test_no_tensor_is_made_on_the_wrong_device(name, kind, closed):
    case = Case(kind, closed, steps=3, skip=True, dropout=True, forced=True, device="meta")
    assert all(each.is_meta for each in case.outcome(ENGINES[name]()).values())


@pytest.mark.parametrize("kind", [Tanh, GRU, LSTM], ids=name_of)
def test_native_splits_a_sequence_that_is_too_long_for_cudnn(kind, monkeypatch):
    lengths, operator = [], native.Native._operator

    def spy(self, layer, u, state):
        lengths.append(u.shape[1])
        return operator(self, layer, u, state)

    monkeypatch.setattr(native.Native, "_operator", spy)
    monkeypatch.setattr(native, "MAX_STEPS", 3)
    check("native", Case(kind, steps=7))
    assert lengths == [3, 3, 1] * 2


def test_cudnn_takes_any_length(gpu):
    stack, t = Case(GRU, dtype=torch.float32, batch=1, steps=70_000, device="cuda").build()
    h, _ = native.Native().unroll(stack.layers[0], t["x"], t["state"][:, 0])
    assert (h.dtype, h.shape[1]) == (torch.float32, 70_000)


class Own(Tanh):
    """A user's cell, whose `step` no kernel knows."""


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        *[(job(kind, closed), "fused") for kind in KINDS for closed in (False, True)],
        (job(GRU, dtype=torch.float64), "fused"),
        (job(GRU, dtype=torch.bfloat16), "native"),
        (job(GRU, True, dtype=torch.bfloat16), "loop"),
        (job(LSTM, device="cuda"), "native"),
        (job(Own, True, device="cuda"), "loop"),
        (job(Own), "loop"),
        (job(MinGRU, dtype=torch.bfloat16), "scan"),
    ],
)
def test_auto_follows_its_rule(asked, expected):
    assert choose("auto", asked).name == expected


@pytest.mark.parametrize(
    ("name", "asked", "message"),
    [
        ("fused", job(Tanh, device="cuda"), "runs on the CPU.*Use engine=native"),
        ("fused", job(Tanh, dtype=torch.float16), "not in float16.*Use engine=native"),
        ("fused", job(Own), "cell Own.*Use engine=loop"),
        ("native", job(Tanh, True), "cannot feed outputs back.*Use engine=fused"),
        ("book", job(GRU), "not those of GRU.*Use engine=fused"),
        ("book", job(Stateless, True), "fed back.*Use engine=fused"),
        ("parallel", job(LSTM, device="cuda"), "not those of LSTM.*Use engine=native"),
        ("parallel", job(Tanh, dtype=torch.bfloat16), "mixed precision.*Use engine=native"),
        ("scan", job(MinGRU, True), "cannot feed outputs back.*Use engine=fused"),
        ("scan", job(GRU), "model.cell=mingru.*not GRU.*Use engine=fused"),
        ("native", job(MinGRU), "cell MinGRU.*Use engine=fused"),
        ("triton", job(Tanh, True), "runs on a CUDA GPU, not on cpu.*Use engine=fused"),
        ("triton", job(Own, True, "cuda"), "cell Own.*Use engine=loop"),
        ("triton", job(GRU, True, "cuda")._replace(width=513), "up to 512.*Use engine=loop"),
        ("fussed", job(Tanh), "Did you mean fused"),
    ],
)
def test_a_refusal_names_the_alternative(name, asked, message):
    with pytest.raises(UserError, match=message):
        choose(name, asked)
