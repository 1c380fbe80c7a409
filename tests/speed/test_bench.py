"""The bench's checks, its judge and its record. No test here depends on a time."""

import json
import re
import sys

import pytest
import torch

from tfbptt.cells import CELLS
from tfbptt.engines.native import Native
from tfbptt.measure import timing
from tfbptt.speed.bench import contest, passes, peers
from tfbptt.speed.bench.contest import Contender, Contest, Dimensions, Unavailable
from tfbptt.speed.bench.tables import WORKLOADS
from tfbptt.speed.bench.targets import judge
from tfbptt.speed.bench.workloads import OutputRecurrence, Recurrence

CPU = torch.device("cpu")
SMALL = ("rounds=1", "shapes=[[5,32,3]]", "length_shape=[2,2,3]", "recompute_shape=[300,2,3]")


@pytest.fixture(autouse=True)
def short_turns(monkeypatch):
    monkeypatch.setattr(timing, "_TURN_S", 1e-9)
    monkeypatch.setattr(timing, "free_share", lambda _: 1.0)


@pytest.fixture
def no_peers(monkeypatch):
    for name in ("jax", peers._NARX):
        monkeypatch.setitem(sys.modules, name, None)


def test_contenders_take_turns_and_only_the_right_ones_are_timed():
    calls, right = [], [torch.ones(3)]

    def entry(name, result):
        return lambda: Contender(lambda: (calls.append(name), [result])[1], right)

    def absent():
        raise Unavailable("not installed")

    results = {
        "a": torch.ones(3),
        "b": torch.ones(3) + 1e-5,
        "off": torch.tensor([1, 1, 1.001]),
        "nan": torch.tensor([1, torch.nan, 1]),
        "shape": torch.ones(1),
    }
    entries = {name: entry(name, each) for name, each in results.items()} | {"c": absent}
    row = Contest(Dimensions(1, 1, 3), CPU, rounds=3).run(entries)
    assert calls == [*results, *"ab" * 4]  # a round to warm up, and three that count
    assert list(row["times"]) == ["a", "b"]
    assert list(row["wrong"]) == ["off", "nan", "shape"]
    assert row["not_measured"] == {"c": "not installed"}


def row(**times):
    return {"engine": "fused", "times": {name: {"ms": ms} for name, ms in times.items()}}


def threaded(gain):
    times = {"product": 2, "product ×2": 1}
    for name in WORKLOADS:
        times |= {name: gain if name == "gru" else 2, f"{name} ×2": 1}
    return row(**times)


def longer(ratio):
    times = {name + end: ms for name in WORKLOADS for end, ms in (("", 1), (" ×10", 10))}
    return row(**times | {"closed ×10": ratio})


def probed(long):
    times = {"probe at 128": 11, "pass at 128": 1, "probe at 12800": long, "pass at 12800": 10}
    return row(**times)


def test_rounding_over_one_long_sequence_stays_far_below_what_counts_as_wrong():
    loop = passes._one_pass(
        Contest(Dimensions(1024, 1, 32), CPU), "loop", cell="gru", forcing="never"
    )
    assert contest.deviation(loop.read(loop.run()), loop.expected) < contest.TOLERANCE / 10


def test_the_closed_loop_is_judged_against_cudnn_on_a_gpu_alone():
    def verdicts(device, loop, native):
        ends = {"closed": 1, "closed, loop": loop, "forced, native": native}
        times = {f"{cell} {end}": ms for cell in passes.CUDNN_CELLS for end, ms in ends.items()}
        found = judge({"hybrid": [row(**times) | {"device": device}]})
        return [each["verdict"] for each in found if each["id"].startswith("gpu")]

    assert verdicts("cuda", 31, 0.3) == ["met", "missed"]
    assert verdicts("cuda", 29, 0.4) == ["missed", "met"]
    assert verdicts("cpu", 31, 0.4) == ["not measured"] * 2


def recomputed(time=1.5, saved=4, peak=90):
    sizes = {"saved_bytes": saved, "peak_bytes": peak}
    return row(full=1, recompute=time) | {
        k: {"full": 100, "recompute": v} for k, v in sizes.items()
    }


@pytest.mark.parametrize(
    ("target", "rows", "verdict"),
    [
        ("tanh", [row(fused=1, torch=9, jax=1.1), row(fused=1, torch=2.2, jax=9)], "met"),
        ("tanh", [row(fused=1, torch=9, jax=1.1), row(fused=1, torch=1.9, jax=9)], "missed"),
        ("gru", [row(fused=1, torch=9, jax=0.9), row(fused=1, torch=9, jax=9)], "missed"),
        ("gru", [row(fused=1, torch=9)], "not measured"),
        ("gru", [row(fused=1, torch=0.9)], "missed"),
        ("gru", [row(torch=9, jax=9)], "not measured"),
        ("lstm", [row(fused=1, torch=1.6, jax=9)], "met"),
        ("lstm", [row(fused=1, torch=1.4, jax=9), row(fused=1, torch=9, jax=9)], "missed"),
        ("mingru", [row(fused=1, jax=9, **{"jax, associative": 1.1})], "met"),
        ("mingru", [row(fused=1, jax=9, **{"jax, associative": 0.9})], "missed"),
        ("truncated", [row(full=1, **{"window 1": 1.9})], "met"),
        ("truncated", [row(full=1, **{"window 1": 2.1})], "missed"),
        ("probe", [probed(long=24)], "met"),
        ("probe", [probed(long=26)], "missed"),
        ("closed", [row(fused=1, tsfast=0.9), row(fused=1, tsfast=9)], "missed"),
        ("forced", [row(fused=1, tsfast=0.9), row(fused=1, tsfast=9)], "met"),
        ("forced", [row(fused=1, tsfast=1.4)], "missed"),
        ("threads", [threaded(1.8), threaded(1.71)], "met"),
        ("threads", [threaded(1.8), threaded(1.69)], "missed"),
        ("step", [row(lightning=1.5, bare=1)], "met"),
        ("step", [row(lightning=1.7, bare=1)], "missed"),
        ("recompute", [recomputed()], "met"),
        ("recompute", [recomputed(time=2.1)], "missed"),
        ("recompute", [recomputed(saved=6)], "missed"),
        ("recompute", [recomputed(peak=100)], "missed"),
        ("recompute", [recomputed(peak=None)], "not measured"),
        ("length", [longer(11.9)], "met"),
        ("length", [longer(12.1)], "missed"),
    ],
)
def test_the_judge(target, rows, verdict):
    verdicts = {each["id"]: each["verdict"] for each in judge({target: rows})}
    assert verdicts.pop(target) == verdict
    assert verdicts.keys() <= {"threads_output_recurrent", "step_over_pass"}  # of the same tables


def test_a_slow_contender_gets_one_turn_unless_a_target_depends_on_it(monkeypatch):
    monkeypatch.setattr(contest, "_SLOW_S", -1)
    entries = {"judged": lambda: Contender(list), "other": lambda: Contender(list, judged=False)}
    times = Contest(Dimensions(1, 1, 1), CPU, rounds=3).run(entries)["times"]
    assert {name: each["samples"] for name, each in times.items()} == {"judged": 3, "other": 1}


@pytest.mark.slow
def test_the_command_writes_every_table_and_says_what_it_could_not_measure(
    cli, tmp_path, monkeypatch, no_peers
):
    monkeypatch.setattr(passes, "_peak_bytes", lambda *_: None)  # a slow test has this
    done = cli("bench", *SMALL, "device=cpu", "hydra.run.dir=out")
    assert done.code == 0, done.out + done.err
    record = json.loads((tmp_path / "out/bench.json").read_text(), parse_constant=pytest.fail)
    assert (record["format"], record["hardware"]["threads"], record["peers"]) == (1, 1, {})
    assert len(record["tables"]) == 15
    assert all(record["tables"].pop(name)[0]["times"] for name in ("probe", "start"))
    for name, rows in record["tables"].items():
        for each in rows:
            assert any(re.search("torch|nn.GRU|native", key) for key in each["times"]), name
            unchecked = {key for key, time in each["times"].items() if time["error"] is None}
            assert unchecked <= {"product", "product ×2"}
    [tanh] = record["tables"]["tanh"]
    assert set(tanh["times"]) == {"fused", "loop", "book", "native", "parallel", "torch"}
    assert ".[bench]" in tanh["not_measured"]["jax"]
    verdicts = {each["id"]: each["verdict"] for each in record["targets"]}
    assert verdicts["closed"] == "not measured"
    assert all(each["what"] in done.out for each in record["targets"])
    assert done.out.rstrip().endswith("bench.json")


def test_a_wrong_engine_is_not_timed_and_fails_the_command(cli, monkeypatch, no_peers):
    unroll = Native.unroll
    monkeypatch.setattr(Native, "unroll", lambda *given: [1.001 * each for each in unroll(*given)])
    done = cli("bench", *SMALL, "only=[gru]", "device=cpu")
    assert done.code == 1
    assert "native is WRONG" in done.out
    assert "the faster of torch and JAX" in " ".join(done.out.split())
    assert "tsfast" not in done.out  # the targets of other tables are left out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("only=[tahn]", "Did you mean tanh"),
        ("device.precision=bfloat16", "one process in float32"),
        ("device.count=2", "one process in float32"),
        ("rounds=0", "rounds=0 is out of range"),
        ("shapes=[]", "shapes is empty"),
        ("shapes=[[8,8]]", "Give [steps,batch,width]"),
        ("shapes=[8,8,8]", "shapes"),
        ("length_shape=[0,1,1]", "each at least 1"),
        ("recompute_shape=[1000000,1000,64]", "too large"),
    ],
)
def test_bad_keys_are_refused(cli, override, message):
    done = cli("bench", override)
    assert done.code == 2
    assert message in done.err


def test_a_missing_gpu_is_an_error(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    done = cli("bench", "device=gpu")
    assert done.code == 2
    assert "device=cpu" in done.err


def test_on_a_gpu_every_result_is_right_and_auto_takes_cudnn(gpu, cli, tmp_path, no_peers):
    assert cli("bench", *SMALL, "device=gpu", "hydra.run.dir=out").code == 0
    record = json.loads((tmp_path / "out/bench.json").read_text())
    assert record["hardware"]["device"] == "gpu"
    assert record["tables"]["lstm"][0]["engine"] == "native"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process's own peak")
def test_recomputing_lowers_the_peak_of_the_process(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit('a file of the working folder ran')")
    monkeypatch.chdir(tmp_path)
    shape = Dimensions(8192, 16, 128)
    full, recomputed = (
        passes._peak_bytes(Contest(shape, CPU), way) for way in ("full", "recompute")
    )
    assert full - recomputed > 0.8 * 4 * shape.steps * shape.batch * shape.width


def is_right(contender):
    return (
        contest.deviation(contender.read(contender.run()), contender.expected) < contest.TOLERANCE
    )


@pytest.mark.slow
@pytest.mark.parametrize("cell", CELLS)
def test_jax_computes_the_same_recurrence(cell):
    pytest.importorskip("jax")
    for associative in {False, cell == "mingru"}:
        assert is_right(peers.jax_scan(Recurrence(cell, Dimensions(9, 3, 5), CPU), associative))


@pytest.mark.slow
@pytest.mark.parametrize("own_outputs", [False, True])
def test_tsfast_computes_the_same_narx_network(own_outputs):
    try:
        contender = peers.tsfast_narx(OutputRecurrence(own_outputs, Dimensions(9, 3, 32), CPU))
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert is_right(contender)
