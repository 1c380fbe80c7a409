"""The one-call loss and gradient, the direct update and the manual step, against the plain ways."""

import copy
import math
import subprocess
import sys

import pytest
import pytorch_lightning as pl
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from running import assert_same_run, small_fit, weights_in
from support import WIRINGS, loss_and_gradient, plant_table, random_batch

import tfbptt
from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent, SequenceData
from tfbptt.core.batch import Batch
from tfbptt.core.options import Device
from tfbptt.data import Plant
from tfbptt.engines.fused.layout import VECTOR_BYTES
from tfbptt.optim.choice import build_optimizer, clip_gradients

FORCINGS = ["always", "never", "scheduled", "sparse", "blend"]
FORCINGS += [{"name": name, "unroll": k} for name in ("never", "detached") for k in (2, 4, 7)]


@st.composite
def modules_and_batches(draw):
    def one(*values):
        return draw(st.sampled_from(values))

    kind, cell = one(*WIRINGS, *((each, {"cell": "mingru"}) for each in (HiddenRecurrent, Hybrid)))
    head, inputs = one("gaussian", "categorical", "bernoulli"), one(0, 1, 3)
    outputs = one(2, 9) if head == "categorical" else one(1, 2, 9)
    keys = {"width": one(3, 8, 24), "depth": one(1, 2), "input_lags": one(0, 1, 3), **cell}
    keys |= {"skip": one(False, True), "warmup": one(0, 2), "horizon": 3}
    keys |= {name: one(0, 0, 0.3) for name in ("dropout", "input_dropout", "input_noise")}
    keys["backprop"] = one("full", *({"name": "truncated", "window": n} for n in (1, 4)))
    if kind is not OutputRecurrent and cell["cell"] != "mingru":
        keys["recurrent_dropout"] = one(0, 0.3)
    if kind is not HiddenRecurrent:
        keys |= {"output_lags": one(1, 3), "forcing": one(*FORCINGS)}
        keys["feedback"] = one("auto", "mean", "mode" if head == "gaussian" else "sample")
    if head == "gaussian" and not inputs:
        keys |= {"difference": one(0, 2), "per_target": one(False, True)}
    rows, steps = one(1, 3, 100), one(3, 11, 45)
    x, y, mask = random_batch(rows, steps, inputs, outputs, head)
    mask[:, : keys["warmup"]] = False
    if one(False, True):  # padding, which may hold anything
        mask[0, -1], x[0, -1] = False, torch.nan
    return kind(inputs=inputs, outputs=outputs, head=head, **keys).double(), Batch(x, y, mask)


@settings(max_examples=160, deadline=None, derandomize=True, phases=[Phase.generate])
@given(modules_and_batches(), st.sampled_from([torch.float64, torch.float32]))
def test_the_kernel_gives_the_value_and_gradient_of_the_loss(case, dtype):
    module, batch = case
    batch = Batch(*(each.to(dtype) if each.is_floating_point() else each for each in batch))
    reference = copy.deepcopy(module).to(dtype)
    reference.network.engine_name = "loop"
    expected_loss, expected = loss_and_gradient(reference, batch, step=3, progress=0.3)
    loss = module.to(dtype).differentiate(batch, 3, 0.3)
    if module.backprop.name == "full" or module.forcing.longest(module.options) in (1, math.inf):
        assert "KnownGradient" in loss.grad_fn.name(), "the kernel must have run"
    found = torch.cat([each.grad.flatten() for each in module.parameters()])
    tolerance = 1e-9 if dtype == torch.float64 else 1e-4
    torch.testing.assert_close(loss, expected_loss, rtol=tolerance, atol=0)
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * expected.abs().max())


@settings(max_examples=25, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(case=modules_and_batches())
def test_a_cuda_graph_gives_the_value_and_gradient_of_the_loss(gpu, case):
    module, batch = case
    reference = copy.deepcopy(module)
    reference.network.engine_name = "loop"
    module.to(gpu)
    for step in range(3):  # a replay must read each step's batch, draws and weights
        batch = Batch(*(each.roll(1, 0) for each in batch))
        expected_loss, expected = loss_and_gradient(reference, batch, step=step, progress=step / 4)
        loss = module.differentiate(batch.to(gpu), step, step / 4)
        assert "KnownGradient" in loss.grad_fn.name(), "the graph must have run"
        found = torch.cat([each.grad.flatten() for each in module.parameters()])
        torch.testing.assert_close(loss.cpu(), expected_loss, rtol=1e-9, atol=0)
        torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=1e-9 * expected.abs().max())
        for each in (*module.parameters(), *reference.parameters()):
            each.data *= 0.9


def test_a_fits_graphs_outlive_those_of_its_warm_up(gpu, tmp_path):
    """With a cuBLAS workspace that they shared, this ended in an illegal memory access."""
    keys = {"inputs": "valve", "targets": "level", "forcing": "never", "forced_first": 0.5}
    run = tfbptt.train(plant_table(2000), device="gpu", steps=100, folder=tmp_path, **keys)
    assert run.record["status"] == "finished"


def test_a_fit_that_changes_its_engine_midway_is_the_cpus(gpu, tmp_path):
    keys = {"engine": "auto", "forcing": {"name": "never"}, "forced_first": 0.5, "condition": True}
    for name in ("cpu", "gpu"):
        small_fit(tmp_path / name, device=Device(name, precision="float64"), **keys)()
    torch.testing.assert_close(weights_in(tmp_path / "gpu"), weights_in(tmp_path / "cpu"))


def test_batches_of_ever_new_shapes_keep_few_graphs(gpu):
    module = Hybrid(inputs=2, outputs=2).double().to(gpu)
    for steps in range(4, 12):
        batch = random_batch(steps=steps).to(gpu)
        torch.testing.assert_close(module.differentiate(batch), module.loss(batch))
    assert len(module.network._graphs._graphs) == 4
    assert not module.cpu().network._graphs._graphs


@pytest.mark.parametrize("keys", [{}, {"strategy": "ddp"}, {"precision": "16-mixed"}])
def test_a_users_trainer_gives_the_cpus_weights_on_a_gpu(keys, gpu):
    found = []
    for more in ({"accelerator": "cpu"}, {"accelerator": "gpu", **keys}):
        data = SequenceData(Plant(length=16))
        module = Hybrid(**data.spec, width=8, cell="gru", forcing="scheduled", lr=0.001)
        pl.Trainer(max_steps=8, devices=1, barebones=True, **more).fit(module, data)
        found.append(module.cpu().state_dict())
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(*found, rtol=0, atol=1e-5)


def test_two_threads_give_the_gradient_of_one():
    module, batch = Hybrid(inputs=2, outputs=2, width=64, cell="gru").double(), random_batch(40, 64)
    expected_loss, expected = loss_and_gradient(module, batch)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.testing.assert_close(module.differentiate(batch), expected_loss)
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(torch.cat([p.grad.flatten() for p in module.parameters()]), expected)


def test_a_training_step_can_be_scaled_and_added_to():
    module, batch = Hybrid(inputs=2, outputs=2).double(), random_batch()
    _, expected = loss_and_gradient(module, batch)
    module.zero_grad()
    other = Batch(batch.x, -batch.y, batch.mask)
    (3 * module.training_step(batch, 0) + 0 * module.training_step(other, 0)).backward()
    found = torch.cat([each.grad.flatten() for each in module.parameters()])
    torch.testing.assert_close(found, 3 * expected)


def test_the_loss_of_a_subclass_is_the_one_that_trains():
    class Penalised(Hybrid):
        def loss(self, *given):
            return super().loss(*given) + 100

    assert Penalised(inputs=2, outputs=2).double().training_step(random_batch(), 0) > 100


@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_with_and_without_a_callback_the_weights_are_the_same(engine, tmp_path):
    watching = {"lr": {"_target_": "pytorch_lightning.callbacks.ModelSummary"}}
    keys = {"engine": engine, "clip": 0.2, "options": {"dropout": 0.2}}
    small_fit(tmp_path / "plain", **keys)()
    small_fit(tmp_path / "watched", callbacks=watching, **keys)()
    assert_same_run(tmp_path / "plain", tmp_path / "watched")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_the_direct_update_and_the_clipping_are_torchs(name, device, request):
    if device == "cuda":
        request.getfixturevalue("gpu")
    torch.manual_seed(0)
    ours = [torch.randn(shape, device=device, requires_grad=True) for shape in ((5, 3), (7,))]
    theirs = copy.deepcopy(ours)
    direct = build_optimizer({"_target_": f"torch.optim.{name}", "weight_decay": 0.1}, ours, 0.1)
    plain = getattr(torch.optim, name)(theirs, 0.1, weight_decay=0.1)
    assert isinstance(direct, type(plain)) and type(direct) is not type(plain)
    for size in (0.01, 10, 0.1, 3, 1):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = size * torch.randn_like(one)
            other.grad = one.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        torch.testing.assert_close(clip_gradients(ours, 1.0), norm)
        direct.step()
        plain.step()
        torch.testing.assert_close(ours, theirs)


@pytest.mark.slow
def test_the_kernels_are_right_with_the_vectors_of_the_other_kind_of_processor():
    other = "AVX2" if VECTOR_BYTES == 64 else "AVX512"
    test = f"{__file__}::{test_the_kernel_gives_the_value_and_gradient_of_the_loss.__name__}"
    program = (
        f"import pytest, torch; torch.backends.cpu.get_cpu_capability = lambda: {other!r}\n"
        f"from tfbptt.engines.fused import layout; assert layout.VECTOR_BYTES != {VECTOR_BYTES}\n"
        f"raise SystemExit(pytest.main(['-q', '-p', 'no:cacheprovider', {test!r}]))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_run_records_its_pass_its_peak_and_a_busy_machine(tmp_path, monkeypatch):
    for share in (1.0, 0.4):
        monkeypatch.setattr("tfbptt.training.callbacks.free_share", lambda _, free=share: free)
        record = small_fit(tmp_path / str(share))()
        assert 0 < record["time"]["pass_ms"] < record["time"]["step_ms"]
        assert ("40%" in (record["time"]["busy"] or "")) == (share < 1)
    if record["hardware"]["device"] == "gpu":
        assert record["memory"]["peak_bytes"] > record["memory"]["saved_bytes"]
    else:
        assert record["memory"]["peak_bytes"] is None, "a process's peak is not the fit's own"
