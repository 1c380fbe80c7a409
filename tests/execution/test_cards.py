"""GPUs, with torch's answers mocked: broken cards, shared ones, TF32, and what is timed."""

import os
import re
from dataclasses import dataclass

import pytest
import torch
from on_cards import NeedsWholeCard, SaysItsCard
from running import HELPERS, small_fit, weights_in

from tfbptt import Hybrid, OutputRecurrent, SequenceData, engines
from tfbptt.claims.book.decoupling import Decoupling
from tfbptt.claims.setup import Setup
from tfbptt.core.batch import Batch
from tfbptt.core.errors import UserError
from tfbptt.core.machine import CARDS, hardware, pick_device, true_float32, visible_cards
from tfbptt.core.options import Device
from tfbptt.data import Plant
from tfbptt.execution.launchers import local, pool
from tfbptt.execution.trials import Needs
from tfbptt.scoring.accuracy import accuracy_record, validate

SETUP = {"seed": 0, "seeds": 2, "steps": 2, "lengths": [16, 32], "device": Device("cpu")}
NO_IMAGE = "CUDA error: no kernel image is available for execution on the device\nSearch for"


@pytest.fixture
def cards(monkeypatch):
    """Makes torch see the named cards."""

    def install(*names):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(names))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
        monkeypatch.setenv(CARDS, ",".join(names))
        monkeypatch.setattr(pool, "least_card_bytes", lambda: 80 * 2**30)

    return install


@pytest.mark.parametrize("name", ["auto", "gpu"])
@pytest.mark.parametrize(
    ("error", "capability", "mend"),
    [
        (NO_IMAGE, (7, 0), r"capability 7\.0.*torch==[\d.]+\+cu126 --index-url \S+/cu126`"),
        (NO_IMAGE, (12, 0), r"capability 12\.0.*\+cu130"),
        ("CUDA error: out of memory\nSearch for", (7, 0), r"out of memory\. Check it with nvidia"),
    ],
)
def test_a_card_that_runs_no_kernel_is_refused(name, error, capability, mend, cards, monkeypatch):
    tried = []

    def fail(*_, device):
        tried.append(device)
        raise RuntimeError(error)

    cards("0", "1")
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "card")
    with pytest.raises(UserError, match=mend):
        pick_device(name, count=2, index=1)
    assert pick_device("cpu").type == "cpu"
    assert tried == ["cuda:1"], "a process of DDP must leave the others' cards alone"


def test_cards_keep_the_names_that_the_user_gave_them(cards, monkeypatch):
    cards("5", "GPU-1a2b")
    assert (visible_cards("auto"), visible_cards("cpu")) == (["5", "GPU-1a2b"], [])
    monkeypatch.delenv(CARDS)
    assert visible_cards("gpu") == ["0", "1"]
    cards()
    assert visible_cards("auto") == []


@pytest.mark.parametrize(
    ("n_jobs", "names", "gigabytes", "workers"),
    [(-1, "0", 80, 8), (-1, "0", 6, 3), (-2, "01", 4, 3), (-1, "01", 1, 2), (6, "0", 4, 6)],
)
def test_fits_share_a_card_as_its_memory_allows(
    n_jobs, names, gigabytes, workers, cards, monkeypatch
):
    cards(*names)
    monkeypatch.setattr(pool, "cores", lambda: 8)
    monkeypatch.setattr(pool, "least_card_bytes", lambda: gigabytes * 2**30)
    monkeypatch.setattr(pool.Pool, "_side_by_side", lambda _, __, crew: [(crew.size, {})])
    assert list(pool.Pool(n_jobs).run([Wants(Needs())], print)) == [(workers, {})]


@pytest.mark.slow
def test_a_fit_that_finds_no_room_on_a_shared_card_runs_alone(cards, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(HELPERS), prepend=os.pathsep)
    cards("0")
    monkeypatch.setattr(pool, "cores", lambda: 2)
    trials = [NeedsWholeCard(tmp_path / name) for name in "ab"]
    records = [record for _, record in pool.Pool().run(trials, print)]
    assert [each["status"] for each in records] == ["finished"] * 2
    assert capsys.readouterr().err == "2 runs found no room on a shared GPU, and now run alone.\n"


def local_launcher(folder, **options):
    unset = dict.fromkeys(("cpus_per_task", "gpus_per_node"))
    fixed = {"submitit_folder": str(folder), "tasks_per_node": 1, "nodes": 1, "timeout_min": 5}
    return local.Local(unset | fixed | options)


@dataclass
class Wants:
    needs: Needs


def test_submitit_local_gives_each_job_of_a_wave_cards_of_its_own(cards, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "cores", lambda: 16)
    monkeypatch.setattr(local.Local, "_submit", lambda _, jobs, cards: cards[: len(jobs)])
    monkeypatch.setattr(local, "_wait", lambda wave: [wave])

    def waves(needs, **options):
        launcher, trials = local_launcher(tmp_path, **options), [Wants(needs)] * 3
        launcher.check(trials)
        return list(launcher.run(trials, print))

    cards("2", "3", "5", "6", "7")
    assert waves(Needs("auto")) == waves(Needs("gpu")) == [["2", "3", "5"]]
    pairs = [["2,3", "5,6"], ["2,3"]]
    assert waves(Needs("gpu", processes=2)) == waves(Needs("gpu"), gpus_per_node=2) == pairs
    assert waves(Needs("cpu")) == [[]]
    with pytest.raises(UserError, match=r"needs 6 of .* 5 are visible"):
        waves(Needs("auto", processes=6))
    cards()
    assert waves(Needs("auto")) == [[]]
    with pytest.raises(UserError, match="0 are visible"):
        waves(Needs("gpu"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["joblib", "submitit_local"])
def test_jobs_that_run_at_once_see_different_cards(kind, cards, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HELPERS), prepend=os.pathsep)
    cards("4", "6")
    for module in (pool, local):
        monkeypatch.setattr(module, "cores", lambda: 8)
    launcher = pool.Pool() if kind == "joblib" else local_launcher(tmp_path / "logs")
    trials = [SaysItsCard(tmp_path / "runs" / name) for name in "ab"]
    records = [record for _, record in launcher.run(trials, print)]
    assert sorted(each.get("card") or each["error"] for each in records) == ["4", "6"]
    assert os.environ[CARDS] == "4,6"


new_switches = pytest.mark.skipif(torch.__version__ < "2.9", reason="needs torch 2.9's switches")


def switches():
    backends = torch.backends
    parts = backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    return [each.fp32_precision for each in parts]


@new_switches
@pytest.mark.parametrize("way", ["default", "old", "new"])
def test_true_float32_turns_tf32_off_and_leaves_the_user_s_choice_as_it_was(way):
    with true_float32():  # so that the test itself leaves nothing changed
        torch.backends.cudnn.allow_tf32 = True
        if way == "old":
            torch.set_float32_matmul_precision("medium")
        elif way == "new":
            torch.backends.cuda.matmul.fp32_precision = "tf32"
            torch.backends.cudnn.conv.fp32_precision = "ieee"
        before = switches()
        with pytest.raises(ZeroDivisionError), true_float32():
            assert set(switches()) <= {"ieee", "none"}
            assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
            raise ZeroDivisionError
        assert "tf32" in before
        assert switches() == before


@new_switches
def test_a_record_names_the_libraries_that_round_to_tf32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "card")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    card = torch.device("cuda")
    assert hardware(card)["precision"] == "float32, TF32 in cuDNN"
    with true_float32():
        assert hardware(card)["precision"] == "float32"
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        assert hardware(card)["precision"] == "float32, TF32 in cuBLAS"


def test_every_pass_of_a_score_runs_without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    data, seen = SequenceData(Plant(length=8)), set()
    network = Hybrid(**data.spec, width=4).network
    for name in ("_open_loop", "_closed_loop"):

        def watched(*arguments, run=getattr(network, name), name=name):  # noqa: B008
            seen.add((name, torch.backends.cudnn.allow_tf32))
            return run(*arguments)

        monkeypatch.setattr(network, name, watched)
    validate(network, data)
    assert accuracy_record(network, data)["precision"] == "float32"
    assert seen == {("_open_loop", False), ("_closed_loop", False)}
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("matmul", "rounded"), [("highest", False), ("high", True)])
def test_cudnn_takes_tf32_only_if_torchs_products_do(matmul, rounded, cards, monkeypatch):
    cards("0")
    monkeypatch.setattr("tfbptt.core.machine._try_kernel", lambda _: None)
    with true_float32():  # so that the test itself leaves nothing changed
        torch.backends.cudnn.allow_tf32 = True
        torch.set_float32_matmul_precision(matmul)
        pick_device("gpu")
        assert torch.backends.cudnn.allow_tf32 == rounded


@pytest.mark.parametrize(
    ("model", "rule"),
    [("output_recurrent", "always"), ("output_recurrent", "never"), ("hybrid", "always")],
)
def test_on_a_gpu_every_model_trains_in_float32(model, rule, gpu, tmp_path):
    torch.backends.cudnn.allow_tf32 = True  # as torch starts
    keys = {"engine": "auto", "forcing": {"name": rule}, "steps": 4, "validations": 1}
    for precision in ("float32", "bfloat16"):
        fit = small_fit(tmp_path / precision, model, device=Device("gpu", 1, 1, precision), **keys)
        assert fit()["hardware"]["precision"] == "float32"
    exact, mixed = (weights_in(tmp_path / each) for each in ("float32", "bfloat16"))
    torch.testing.assert_close(mixed, exact, rtol=0, atol=0)


@pytest.mark.parametrize("rule", ["always", "never"])
def test_mixed_precision_rounds_neither_the_linear_path_nor_the_targets(rule):
    """The network starts as a linear fit whose error is far below bfloat16's rounding."""
    module = OutputRecurrent(inputs=1, outputs=1, skip=True, forcing=rule)
    stack, x = module.network.stack, torch.randn(4, 16, 1)
    stack.V.data.zero_()
    stack.S.data.copy_(torch.tensor([[1.001, 0.0]]))
    batch = Batch(x, 1.001 * x + 1e-4, torch.ones(4, 16, dtype=torch.bool))
    with torch.autocast("cpu", torch.bfloat16):
        assert module.loss(batch).item() == pytest.approx(1e-8 / 2, rel=0.01)


def test_a_gpu_scores_as_the_cpu_does(gpu):
    data = SequenceData(Plant(length=64))
    module = Hybrid(**data.spec, width=64, cell="lstm")
    on_cpu, on_gpu = (validate(module.to(each).forecaster, data) for each in ("cpu", gpu))
    assert (on_gpu.forced, on_gpu.free) == pytest.approx((on_cpu.forced, on_cpu.free), rel=1e-5)


@pytest.mark.slow
def test_compare_names_the_engine_and_the_device_beside_its_times(cli):
    keys = "steps=2", "seeds=1", "validations=1", "data.length=8", "device=cpu", "engine=loop"
    run = cli("compare", "data=plant", "arms=[hybrid]", *keys)
    said = " ".join(run.out.split())
    assert re.search(r"(?m)^hybrid .*\d\* ", run.out), run.err
    assert f"from {hardware(torch.device('cpu'))['device_name']}, with engine loop" in said
    assert "* marks a Python loop" in said


def test_claims_calls_no_python_loop_tuned(monkeypatch):
    monkeypatch.setattr(engines, "choose", lambda *_: engines.ENGINES["loop"]())
    claim, setup = Decoupling(width=4, timed_length=16), Setup(**SETUP)
    machine = hardware(torch.device("cpu"))
    exact = dict.fromkeys(("sharded_error", "shuffled_error", "span_slope"), 0.0)
    evidence = {
        "models": {"output_recurrent": exact},
        "sharded": {"speed_up": [1, 1], "cores": 2, "engine": "loop", "disturbed": None},
        "timed": claim.time(setup) | {"disturbed": None, "hardware": machine},
    }
    account = claim.account(setup, evidence, {"models": {}})
    assert not re.search(r"tuned BPTT|\(tuned\)", repr(account))
    [table] = account.tables
    assert all("Python loop" in " ".join(row) for row in table.rows[1:])
    assert machine["device_name"] in table.title + table.note
