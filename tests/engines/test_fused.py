"""What `fused` promises beyond the contract: its numerics, its threads and its cache."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from engine_cases import KINDS, Case, assert_same, job, name_of

import tfbptt
from tfbptt.cells import GRU, LSTM, Stack, Stateless, Tanh
from tfbptt.core.errors import UserError
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.fused import Fused, cache, threads
from tfbptt.engines.loop import Loop
from tfbptt.measure.memory import saved_bytes

LARGE = {"batch": 23, "steps": 64, "width": 90, "skip": True, "dropout": True, "forced": True}


@pytest.fixture
def teams(monkeypatch):
    """Three threads; gives the list of how many each kernel call has asked for."""
    asked, run = [], threads.run
    monkeypatch.setattr(threads, "run", lambda *args: (asked.append(args[2]), run(*args)))
    torch.set_num_threads(3)
    yield asked
    torch.set_num_threads(1)


def arguments(dtype):
    sizes = torch.logspace(-20, 3, 20_000, dtype=torch.float64)
    return torch.cat([sizes, -sizes, torch.linspace(-20, 20, 20_001)]).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_tanh_is_accurate_to_a_few_units_in_the_last_place(dtype):
    layer, x = Tanh(1, 1).to(dtype).requires_grad_(False), arguments(dtype)
    layer.U.fill_(1), layer.b.zero_()
    h = Fused().unroll(layer, x[:, None, None], x.new_zeros(len(x), 1, 1))[0].flatten()
    torch.testing.assert_close(
        h.double(), x.double().tanh(), rtol=3 * torch.finfo(dtype).eps, atol=0
    )
    assert h.abs().max() == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_sigmoid_is_accurate_too(dtype):
    stack, x = (
        Stack(Stateless, 2, 1, 1, skip=True).to(dtype).requires_grad_(False),
        arguments(dtype),
    )
    stack.V.zero_(), stack.S[0, 0].fill_(1)
    feedback = Feedback("sigmoid", x.new_zeros(len(x), 1, 1))
    fed = Fused().fed_back(stack, x[:, None, None], stack.rest(len(x)), feedback)[2].flatten()
    eps = torch.finfo(dtype).eps
    torch.testing.assert_close(fed.double(), x.double().sigmoid(), rtol=2 * eps, atol=eps / 4)


@pytest.mark.parametrize("kind", [Tanh, GRU, LSTM], ids=name_of)
def test_a_vanishing_gradient_goes_to_zero_without_turning_denormal(kind):
    torch.manual_seed(0)
    u = torch.randn(1, 1000, 2, requires_grad=True)
    Fused().unroll(kind(2, 16), u, torch.zeros(1, kind.states, 16))[0][:, -1].sum().backward()
    sizes = u.grad[u.grad != 0].abs()
    assert torch.finfo().tiny <= sizes.min() < 1e-28
    assert not u.grad[0, 0].any()


@pytest.mark.parametrize("kind", KINDS, ids=name_of)
@pytest.mark.parametrize("closed", [False, True])
def test_threads_give_the_reference_and_the_same_bits_each_time(teams, monkeypatch, kind, closed):
    case = Case(kind, closed, depth=2, **LARGE)
    first = case.outcome(Fused())
    monkeypatch.setattr(threads, "_openmp", lambda: None)  # Python's threads in place of torch's
    second = case.outcome(Fused())
    assert set(teams) == {3}
    torch.set_num_threads(1)
    assert_same(second, first, 0)
    assert_same(first, case.outcome(Loop()), 1e-9)


def test_a_small_job_stays_on_one_thread_and_one_forced_sequence_does_not(teams):
    Case(Tanh).outcome(Fused())
    assert set(teams) == {1}
    teams.clear()
    Case(Stateless, batch=1, steps=5000, width=90).outcome(Fused())
    assert set(teams) == {3}


def test_a_forked_child_runs_threads_of_its_own(teams):
    case = Case(GRU, **LARGE)
    stack, tensors = case.build()
    tensors["x"] = tensors["x"].contiguous()

    def run():
        return case.run(Fused(), stack, tensors)[0].detach().numpy()

    expected = run()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(0 if (run() == expected).all() and teams == [3, 3] else 1)
    )
    with warnings.catch_warnings(action="ignore"):  # against forking with threads
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_pythons_threads_may_call_at_once():
    case = Case(LSTM, **LARGE)
    stack, tensors = case.build()
    inputs = [tensors | {"x": tensors["x"] + shift} for shift in range(8)]

    def run(each):
        return case.run(Fused(), stack, each)[0]

    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, list(pool.map(run, inputs)), map(run, inputs)))


def test_the_tape_is_seen_by_the_probe_and_is_not_made_without_a_gradient(monkeypatch):
    case = Case(Tanh, closed=True, batch=8, steps=1000, width=64)
    stack, tensors = case.build()
    saved = saved_bytes(lambda: case.run(Fused(), stack, tensors), without=stack.parameters())
    assert 1 < saved / (8 * 1000 * 64 * 8) < 1.2
    monkeypatch.delattr("tfbptt.engines.fused.passes._new_tape")
    with torch.no_grad():
        assert case.run(Fused(), stack, tensors)[0].isfinite().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(3, 7, 5).double()}, r"needs U as torch.float64 \[5, 11\]"),
        ({"x": torch.zeros(3, 7, 2)}, "needs the state as torch.float32"),
        ({"x": torch.zeros(3, 7, 2, device="meta")}, "runs on the CPU"),
        ({"state": torch.zeros(2, 1, 1, 5).double()}, r"needs the state as .* \[3, 1, 1, 5\]"),
        ({"past": torch.zeros(3, 2, 1).double()}, "needs the past outputs"),
        ({"noise": torch.zeros(3, 6, 3).double()}, "needs the noise"),
    ],
)
def test_tensors_that_do_not_fit_never_reach_a_kernel(change, message):
    case = Case(Tanh, closed=True)
    stack, tensors = case.build()
    with pytest.raises(UserError, match=message):
        case.run(Fused(), stack, tensors | change)


@pytest.mark.parametrize("kind", KINDS, ids=name_of)
@pytest.mark.parametrize("sizes", [{"batch": 0}, {"steps": 0}], ids=str)
def test_nothing_to_do_changes_no_state_and_gives_zero_gradients(kind, sizes):
    case = Case(kind, closed=True, dropout=True, **sizes)
    stack, tensors = case.build()
    o, state, past = case.run(Fused(), stack, tensors)
    assert o.shape == (case.batch, case.steps, case.outputs)
    assert torch.equal(state, tensors["state"]) and torch.equal(past, tensors["past"])
    assert not any(each.any() for each in torch.autograd.grad(o.sum(), list(stack.parameters())))


def test_a_second_derivative_is_refused():
    case = Case(Tanh)
    stack, tensors = case.build()
    with pytest.raises(UserError, match="Use engine=loop"):
        torch.autograd.grad(case.run(Fused(), stack, tensors)[0].sum(), stack.V, create_graph=True)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """An empty cache, and a stand-in compiler; gives the list of its calls."""
    calls = []
    monkeypatch.setenv("TFBPTT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_compile", lambda dtype: (calls.append(dtype), dtype.encode())[1])
    return calls


def test_each_precision_compiles_once_with_one_notice(compilations, capsys):
    asked = ["float32", "float32", "float64", "float32"]
    assert [cache.machine_code(each).decode() for each in asked] == asked
    assert compilations == ["float32", "float64"]
    out, err = capsys.readouterr()
    assert (out, err.count("Compiling"), err.count("\n")) == ("", 2, 2)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_damaged_file_is_replaced(compilations, damage):
    cache.machine_code("float32")
    path = cache.folder() / cache.file_name("float32")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.machine_code("float32") == cache.machine_code("float32") == b"float32"
    assert len(compilations) == 2


def test_without_a_folder_to_write_to_the_kernels_still_run(compilations, tmp_path, capsys):
    (tmp_path / "cache").write_text("a file, so that not even root can make a folder here")
    assert cache.machine_code("float32") == b"float32"
    assert "Set TFBPTT_CACHE" in capsys.readouterr().err


def test_the_cache_is_keyed_by_every_kernel_file_and_by_the_processor(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(cache.__file__).parent, tmp_path / "fused")
    monkeypatch.setattr(cache, "__file__", str(copy / "cache.py"))
    names = [cache.file_name("float32")]
    for source in (copy / "layout.py", *copy.glob("kernels/*.py")):
        source.write_text(source.read_text() + "\n")
        names.append(cache.file_name("float32"))
    monkeypatch.setattr(cache, "_processor", lambda: ("another", "kind of", "node"))
    names.append(cache.file_name("float32"))
    assert len(set(names)) == len(names) > 5


JOB = """
import sys, torch
from tfbptt.cells import GRU
from tfbptt.engines.fused import Fused, __file__
assert "numba" not in sys.modules and "llvmlite" not in sys.modules
torch.manual_seed(0)
h = Fused().unroll(GRU(2, 5), torch.ones(1, 9, 2), torch.zeros(1, 1, 5))[0]
print(__file__, h.sum().item(), "numba" in sys.modules)
"""


@pytest.mark.slow
def test_jobs_that_start_at_once_from_a_read_only_install_compile_once(tmp_path):
    install = tmp_path / "install"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(tfbptt.__file__).parent, install / "tfbptt", ignore=ignore)
    files = sorted(install.rglob("*"))
    for path in (install, *files):
        path.chmod(0o555)
    env = os.environ | {"TFBPTT_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(install)}
    command = [sys.executable, "-B", "-c", JOB]

    def run(_=None):
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    with ThreadPoolExecutor(3) as pool:
        jobs = [*pool.map(run, range(3)), run()]
    assert [each.returncode for each in jobs] == [0] * 4, [each.stderr for each in jobs]
    sources, sums, compiled = zip(*(each.stdout.split() for each in jobs), strict=True)
    assert all(Path(each).is_relative_to(install) for each in sources)
    assert len(set(sums)) == 1
    assert sorted(compiled) == ["False", "False", "False", "True"]
    assert sum(each.stderr.count("Compiling") for each in jobs) == 1
    assert sorted(install.rglob("*")) == files  # root may write there all the same, so look


@pytest.mark.slow
def test_the_kernels_are_right_on_a_processor_with_no_extensions(tmp_path, monkeypatch):
    monkeypatch.setenv("TFBPTT_CACHE", str(tmp_path))
    plain = (cache._processor()[0], "generic", "")
    monkeypatch.setattr(cache, "_processor", lambda: plain)
    kernels = cache.load.__wrapped__("float32")
    monkeypatch.setattr("tfbptt.engines.fused.passes.kernels", lambda _: kernels)
    for kind in KINDS:
        case = Case(kind, True, torch.float32, rule="softmax", **LARGE)
        assert_same(case.outcome(Fused()), case.outcome(Loop()), 1e-4)


def test_prepare_loads_the_kernels_of_the_jobs_precision(monkeypatch):
    loaded = []
    monkeypatch.setattr("tfbptt.engines.fused.passes.kernels", loaded.append)
    Fused().prepare(job(Tanh, dtype=torch.float64))
    assert loaded == [8]
