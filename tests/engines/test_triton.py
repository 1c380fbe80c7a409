"""What the contract cannot show of the GPU kernels: races, compilation, and their own check."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path

import pytest
import torch
from cards import CARD, TRITON
from engine_cases import KINDS, Case, assert_same, check, job, name_of

from tfbptt import engines
from tfbptt.cells import GRU, LSTM, MinGRU, Stateless, Tanh
from tfbptt.core.errors import UserError
from tfbptt.core.options import ModuleOptions
from tfbptt.engines import Triton, choose
from tfbptt.engines import triton as engine
from tfbptt.engines.loop import Loop
from tfbptt.engines.scan import Scan
from tfbptt.engines.triton.check import FORCED_STEPS
from tfbptt.network.heads import FEEDBACK_RULES
from tfbptt.network.stacked import StackNetwork

pytestmark = TRITON
HELPERS = Path(__file__).parents[1] / "helpers"
DEVICE = "cuda" if CARD else "cpu"
EVERY_OPTION = Case(
    closed=True, batch=2, steps=2, depth=2, skip=True, dropout=True, noise=True, forced=True
)
interpreted = pytest.mark.skipif(CARD, reason="watches Triton's interpreter, and a card is here")


@pytest.fixture
def first_use(monkeypatch):
    """No verdict is remembered, and without a card the interpreter stands in for one."""
    if not CARD:
        monkeypatch.setattr(Triton, "device", "cpu")
        monkeypatch.setattr(engines, "_FASTEST_FIRST", (Triton, Scan, Loop))
        monkeypatch.setattr(engine.check, "ROWS", 1)
        monkeypatch.setattr(engine.check, "STEPS", 3)
        monkeypatch.setattr(engine.check, "FORCED_STEPS", 3)
    remembered = engine._fault, engines._say_once
    for each in remembered:
        each.cache_clear()
    yield
    for each in remembered:
        each.cache_clear()


@pytest.fixture
def accesses(monkeypatch):
    """The addresses read and written between two barriers: a list of pairs for each program.

    An access outside the tensors fails at once, and memory that nothing has written holds NaN.
    """
    builder = import_module("triton.runtime.interpreter").interpreter_builder
    passes = import_module("tfbptt.engines.triton.passes")
    programs, tensors, passed = [], set(), passes.address

    def watch(name, note):
        inner = getattr(builder, name)
        monkeypatch.setattr(builder, name, lambda *given: (note(*given), inner(*given))[1])

    def touch(side, pointers, mask):
        addresses = pointers.data[mask.data.astype(bool)].tolist()
        assert all(any(each in tensor for tensor in tensors) for each in addresses)
        programs[-1][-1][side].extend(addresses)

    def address(tensor, absent):
        given = passed(tensor, absent)
        for each in (absent,) if isinstance(given, tuple) else (absent, given):
            tensors.add(range(each.data_ptr(), each.data_ptr() + each.nbytes))
        return given

    watch("set_grid_idx", lambda *_: programs.append([([], [])]))
    watch("create_barrier", lambda *_: programs[-1].append(([], [])))
    watch("create_masked_load", lambda pointers, mask, *_: touch(0, pointers, mask))
    watch("create_masked_store", lambda pointers, _, mask, *__: touch(1, pointers, mask))
    monkeypatch.setattr(passes, "address", address)
    torch.use_deterministic_algorithms(True)
    yield programs
    torch.use_deterministic_algorithms(False)


def races(programs):
    phases = [each for program in programs for each in program]
    return sum(len(written) - len(set(written) - set(read)) for read, written in phases)


@interpreted
@pytest.mark.parametrize(
    ("kind", "rule"), list(zip(KINDS, FEEDBACK_RULES, strict=True)), ids=name_of
)
def test_no_thread_can_race_another(accesses, kind, rule):
    check("triton", replace(EVERY_OPTION, kind=kind, rule=rule))
    assert len(accesses) == 3 * 2  # with a tape, without one and backwards, for two sequences
    assert races(accesses) == 0
    for pair in zip(accesses[::2], accesses[1::2], strict=True):
        for one, other in (pair, pair[::-1]):
            written = set().union(*(phase[1] for phase in one))
            assert all(written.isdisjoint(read + also) for read, also in other)


@interpreted
def test_a_missing_barrier_would_show_as_a_race(accesses, monkeypatch):
    builder = import_module("triton.runtime.interpreter").interpreter_builder
    monkeypatch.setattr(builder, "create_barrier", lambda *_: None)
    check("triton", Case(closed=True, batch=1, steps=1))
    assert races(accesses) > 0


@interpreted
@pytest.mark.parametrize("steps", [1, 4, 9])
def test_the_mingrus_scan_crosses_its_blocks_and_writes_each_value_once(
    accesses, monkeypatch, steps
):
    monkeypatch.setattr("tfbptt.engines.triton.mingru.BLOCK", 4)
    monkeypatch.setattr("tfbptt.engines.triton.mingru.UNITS", 2)
    case = Case(MinGRU, batch=2, steps=steps, width=3)
    assert_same(case.outcome(Triton()), case.outcome(Loop()), 1e-9)
    for first in range(0, 12, 4):  # three launches, each of two programs for each sequence
        phases = [phase for [phase] in accesses[first : first + 4]]
        assert races([[[list(chain(*side)) for side in zip(*phases, strict=True)]]]) == 0


@pytest.mark.parametrize(
    "sizes",
    [
        {"kind": Stateless, "inputs": 0, "lags": 70, "outputs": 4, "skip": True, "unused": 0},
        {"kind": GRU, "width": 130, "outputs": 1, "lags": 1, "dtype": torch.float32},
    ],
    ids=["long past", "wide"],
)
def test_sizes_beyond_one_tile(sizes):
    check("triton", Case(closed=True, batch=1, steps=3, **sizes))


def test_mixed_precision_leaves_the_kernels_in_float32():
    case = replace(EVERY_OPTION, dtype=torch.float32, depth=1, batch=1).on("triton")
    with torch.autocast(DEVICE, torch.bfloat16):
        found = case.outcome(Triton())
    assert_same(found, case.outcome(Loop()), 1e-4)


def test_a_tensor_of_the_wrong_size_is_refused_and_so_is_a_second_derivative():
    case = Case(closed=True, batch=1, steps=1).on("triton")
    stack, tensors = case.build()
    with pytest.raises(UserError, match=r"needs the state as torch.float64 \[1, 1, 1, 5\]"):
        case.run(Triton(), stack, tensors | {"state": tensors["state"][..., :2]})
    with pytest.raises(UserError, match=r"no second derivative\. Use engine=loop"):
        torch.autograd.grad(case.run(Triton(), stack, tensors)[0].sum(), stack.V, create_graph=True)


def test_auto_checks_a_networks_kernels_once_and_then_runs_them(first_use, capsys):
    options = ModuleOptions(inputs=1, outputs=3, head="categorical", width=4, output_lags=2)
    first, second = (StackNetwork(Tanh, options, True).to(DEVICE) for _ in range(2))
    x, random = torch.randn(1, 3, 1, device=DEVICE), torch.get_rng_state()
    with torch.inference_mode():
        found = first.free(x, first.start(1))[0]
    assert torch.equal(random, torch.get_rng_state())
    assert first.engine(True).name == second.engine(True).name == "triton"
    assert engine._fault.cache_info().misses == 1
    assert not capsys.readouterr().err
    first.engine_name = "loop"
    torch.testing.assert_close(found, first.free(x, first.start(1))[0])


def test_named_it_serves_the_forced_pass_too(first_use):
    assert choose("triton", job(Tanh, False, DEVICE)._replace(skip=True)).name == "triton"


@pytest.mark.parametrize(
    ("half", "wrong"), [("forward", "the output"), ("backward", "the gradient of x")]
)
def test_the_check_catches_a_broken_kernel(first_use, monkeypatch, tmp_path, capsys, half, wrong):
    mistakes = {"forward": ("(1 - weight_t) * own", "own"), "backward": ("dh * kept", "dh")}
    source = Path(engine.__file__).with_name(f"{half}.py").read_text()
    (tmp_path / f"broken_{half}.py").write_text(source.replace(*mistakes[half]))
    monkeypatch.syspath_prepend(tmp_path)
    passes = import_module("tfbptt.engines.triton.passes")
    monkeypatch.setattr(passes, f"{half}_kernel", import_module(f"broken_{half}"))
    asked = job(Tanh, True, DEVICE)
    assert choose("auto", asked).name == choose("auto", asked).name == "loop"
    [notice] = capsys.readouterr().err.splitlines()
    assert "failed its check" in notice
    assert f"{wrong} is off" in notice
    with pytest.raises(UserError, match=r"failed its check.*Use engine=loop"):
        choose("triton", asked)


def test_a_scan_that_forgets_its_carry_is_caught_and_the_plain_one_runs(
    first_use, monkeypatch, tmp_path, capsys
):
    mingru = import_module("tfbptt.engines.triton.mingru")
    assert mingru.BLOCK < FORCED_STEPS
    assert choose("auto", job(MinGRU, False, DEVICE)._replace(width=2)).name == "triton"
    source = Path(mingru.__file__).read_text().replace("h_t, carry =", "h_t, _ =")
    (tmp_path / "broken_scan.py").write_text(source.replace("= 64, 16", "= 2, 4"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(engine, "mingru", import_module("broken_scan"))
    assert choose("auto", job(MinGRU, False, DEVICE)).name == "scan"
    assert "the output is off" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("absent", r"needs Triton, which `pip install"),
        ("old", r"needs Triton 3\.6 or later.*not 3\.5\.1"),
        ("crash", r"could not run on .*no C compiler"),
    ],
)
def test_a_triton_that_cannot_run_is_refused_with_the_cause(first_use, monkeypatch, fault, message):
    def crash(*_):
        raise RuntimeError("no C compiler")

    if fault == "absent":
        monkeypatch.setitem(sys.modules, "triton", None)
    elif fault == "old":
        monkeypatch.setattr("triton.__version__", "3.5.1")
    else:
        monkeypatch.setattr(Triton, "fed_back", crash)
    assert choose("auto", job(LSTM, True, DEVICE)).name == "loop"
    with pytest.raises(UserError, match=message):
        choose("triton", job(LSTM, True, DEVICE))


def python(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join([str(HELPERS), *sys.path])
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_triton_is_not_imported_until_a_gpu_asks():
    assert python("-c", "import sys, tfbptt.engines; print('triton' in sys.modules)") == "False\n"


@pytest.mark.slow
def test_each_kernel_compiles_for_both_cards_without_spills_or_tf32():
    default = {"width": ModuleOptions.width, "outputs": 1, "lags": 1}
    networks = [{"kind": each.__name__, **default} for each in KINDS]
    networks += [{"kind": "LSTM", "width": 24, "outputs": 1, "lags": 4, "skip": True}]  # a table's
    networks += [{"kind": "MinGRU", "closed": False, **default}]
    jobs = [{"capability": card, **each} for card in (80, 90) for each in networks]
    wide = {"capability": 90, "width": 256, "outputs": 65, "skip": True}
    jobs += [
        {"kind": "LSTM", "rule": "argmax", **wide},
        {"kind": "GRU", "closed": False, **wide},
        {"kind": "Tanh", "rule": "softmax", "depth": 2, **wide},
        {"kind": "GRU", "capability": 80, "rule": "sigmoid", "dtype": "float64"},
    ]
    lines = python(HELPERS / "compile_kernels.py", json.dumps(jobs)).splitlines()
    for asked, kernels in zip(jobs, map(json.loads, lines), strict=True):
        # One pair serves every batch, length and option, so the pair that is checked is what runs.
        assert [each["name"] for each in kernels] == ["forward", "backward"], asked
        assert not any(each["spilled_bytes"] or each["unsafe"] for each in kernels), asked


@pytest.mark.parametrize("kind", KINDS, ids=name_of)
@pytest.mark.parametrize("width", [32, 256])
def test_on_a_card_auto_takes_triton_which_repeats_itself_and_never_waits(gpu, kind, width):
    assert choose("auto", job(kind, True, "cuda")._replace(width=width)).name == "triton"
    case = replace(EVERY_OPTION, kind=kind, width=width, batch=300, steps=50, device="cuda")
    check("triton", case)
    assert_same(case.outcome(Triton()), case.outcome(Triton()), 0)
    stack, tensors = case.build()
    torch.cuda.set_sync_debug_mode("error")
    try:
        case.run(Triton(), stack, tensors)[0].sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
