"""The words follow from the times, the counts are a run's own, and bad sizes are refused."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from support import random_batch, strict_json

from tfbptt import Hybrid
from tfbptt.core.errors import UserError
from tfbptt.core.machine import cores
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.timing import Timings
from tfbptt.models import MODELS
from tfbptt.report.scale import write_scale_page
from tfbptt.speed.scale import run as race
from tfbptt.speed.scale import sizes
from tfbptt.speed.scale.findings import conclusions, least_time
from tfbptt.speed.scale.sizes import ARMS, FORCED, RIVALS, UNROLLED, Scale, Size, Sweep

DEFAULTS = yaml.safe_load((Path(__file__).parents[2] / "tfbptt/conf/scale.yaml").read_text())
del DEFAULTS["defaults"]
TINY = {"length": 8, "batch": 2, "width": 4, "lengths": [8, 32], "batches": [], "widths": []}
TINY["unrolls"] = []
CPU, GPU = torch.device("cpu"), torch.device("cuda")
LENGTHS = 16, 64, 256, 1024


def scale_of(**keys):
    return Scale(**DEFAULTS | keys)


def concluded(ratios, scatter=0.01, disturbed=None, **marks):
    """For made-up times: at each length, every rival takes that many times teacher forcing's."""
    sizes = [Size(length, 1, 8) for length in LENGTHS]
    plain = {"engine": "fused", "python_loop": False, "parameters": 100}
    points = [
        {"arm": arm, **size._asdict(), **plain, **marks.get(arm, {})}
        | {"rounds_ms": [1 if arm == FORCED else ratio * (1 + scatter) ** n for n in (-1, 0, 1)]}
        for size, ratio in zip(sizes, ratios, strict=True)
        for arm in ARMS
    ]
    record = {"points": points, "disturbed": disturbed}
    return conclusions(record, [Sweep("length", "length", sizes)])


@pytest.mark.parametrize(
    ("ratios", "words", "start", "overall"),
    [
        (
            (0.5, 1, 2, 30),
            "2.0 times slower at length 16; not clearly different at length 64; "
            "2.0 to 30 times faster from length 256 on.",
            256,
            "faster at 2 of 4 sizes (up to 30 times), and slower at 1 (up to 2.0 times).",
        ),
        (
            (0.5, 0.25, 0.5, 0.8),
            "is 1.2 to 4.0 times slower at length 16 to 1,024.",
            None,
            "faster at none of 4 sizes, and slower at 4 (up to 4.0 times).",
        ),
        (
            (2, 2, 2, 1.04),
            "2.0 times faster at length 16 to 256; not clearly different at length 1,024.",
            None,
            "faster at 3 of 4 sizes (up to 2.0 times), and slower at none.",
        ),
    ],
)
def test_the_words_follow_from_the_times_for_or_against(ratios, words, start, overall):
    found = concluded(ratios)
    for finding, summary in zip(found["sweeps"][0]["findings"], found["summary"], strict=True):
        assert finding["text"].startswith(f"Against {finding['against']} (fused), ")
        assert finding["text"].endswith(words)
        assert finding["faster_from"] == start
        assert summary.endswith(overall)
    assert found["notes"] == []


def test_a_lead_within_the_scatter_is_no_finding():
    assert "none of 4 sizes, and slower at none" in concluded([2] * 4, scatter=1)["summary"][0]


def test_what_makes_a_race_unfair_is_noted():
    hybrid = {"engine": "loop", "python_loop": True, "parameters": 110}
    found = concluded([2] * 4, disturbed="it was busy", hybrid=hybrid)
    assert ["Python loop" in each for each in found["summary"]] == [False, False, True]
    busy, loop, unequal = found["notes"]
    assert "not to be trusted: it was busy" in busy
    assert "steps of hybrid." in loop
    assert "100 to 110 parameters" in unequal


def test_the_bound_is_work_over_processors_until_the_span_stops_it():
    point = {"work": 1000, "span": 10}
    assert [least_time(point, each) for each in (1, 4, 100, 10**6)] == [1000, 250, 10, 10]


def test_the_default_networks_have_equal_parameter_counts():
    scale = scale_of()
    for width in scale.widths:
        modules = [MODELS[arm.partition("+")[0]](**scale.arguments(arm, width)) for arm in ARMS]
        counts = [sum(each.numel() for each in module.parameters()) for module in modules]
        assert max(counts) <= 1.05 * min(counts)
        assert modules[ARMS.index("hidden_recurrent")].network.stack.width == width
        assert [each.own_outputs for each in modules] == ["+never" in arm for arm in ARMS]


def test_threads_are_swept_on_a_cpu_alone(monkeypatch):
    monkeypatch.setattr(sizes, "cores", lambda: 6)
    by_id = {each.id: each.sizes for each in scale_of(**TINY).sweeps(CPU)}
    assert by_id["threads"] == [Size(8, 2, 4, each) for each in (1, 2, 4, 6)]
    assert by_id["threads_one_sequence"] == [Size(16, 1, 4, each) for each in (1, 2, 4, 6)]
    assert [each.id for each in scale_of(**TINY).sweeps(GPU)] == ["length"]
    with pytest.raises(UserError, match="means nothing on a GPU"):
        scale_of(threads=[1]).sweeps(GPU)


@pytest.mark.parametrize("engine", ["fused", "loop"])
def test_all_points_run_in_one_race_and_keep_their_own_times(engine, tmp_path, monkeypatch):
    races = []

    def time_in_turns(calls, device, rounds, threads):
        races.append(calls)
        ms = {}
        for key, call in calls.items():
            call()
            ms[key] = [each * threads[key] * (1 + ARMS.index(key[0])) for each in (1, 1000, 1001)]
        return Timings(ms, None)

    monkeypatch.setattr(race, "time_in_turns", time_in_turns)
    monkeypatch.setattr(sizes, "cores", lambda: 2)
    scale = scale_of(**TINY | {"batch": 1}, engine=engine)
    points = race.run_scale(scale, scale.sweeps(CPU), CPU, tmp_path)["points"]
    assert (len(races), len(points), torch.get_num_threads()) == (1, 3 * len(ARMS), 1)
    for point in points:
        arm = point["arm"]
        assert point["step_ms"] == pytest.approx(1000 * point["threads"] * (1 + ARMS.index(arm)))
        assert point["engine"] == engine
        assert point["python_loop"] == (engine == "loop" and arm != FORCED)
    at = {(each["arm"], each["length"]): each for each in points}
    assert [at[arm, 32]["span"] > at[arm, 8]["span"] for arm in ARMS] == [False, True, True, True]
    batch = random_batch(1, 32, scale.inputs, scale.outputs)
    batch = batch._replace(x=batch.x.float(), y=batch.y.float())
    cost = measure_cost(Hybrid(**scale.arguments("hybrid", 4)), batch)
    assert at["hybrid", 32]["work"] == cost["parallelism"]["work"]
    assert at["hybrid", 32]["saved_bytes"] == cost["memory"]["saved_bytes"]


def test_the_unroll_length_is_swept_from_teacher_forcing_to_the_whole_loop(tmp_path, monkeypatch):
    [sweep, *_] = scale_of(length=20).sweeps(CPU)
    assert [each.unroll for each in sweep.sizes] == [1, 2, 4, 8, 16, 20]

    def time_in_turns(calls, device, rounds, threads):
        return Timings({key: [key[1].unroll or 1] * 3 for key in calls}, None)

    monkeypatch.setattr(race, "time_in_turns", time_in_turns)
    scale = scale_of(**TINY | {"lengths": [], "unrolls": [4]}, threads=[], engine="loop")
    record = race.run_scale(scale, scale.sweeps(CPU), CPU, tmp_path)
    span = {(each["arm"], each["unroll"]): each["span"] for each in record["points"]}
    first, middle, last = (span[UNROLLED[0], k] for k in (1, 4, 8))
    assert span[FORCED, None] == first < middle < last == span[UNROLLED[0], None]
    findings = record["sweeps"][0]["findings"]
    assert tuple(each["against"] for each in findings) == UNROLLED
    assert findings[0]["text"].endswith("at K = 1; 4.0 to 8.0 times faster from K = 4 on.")
    assert "none of 1 sizes" in record["summary"][0]  # the rungs are not counted as sizes


@pytest.mark.slow
def test_the_command_writes_its_record_and_a_page_that_follows_from_it(cli):
    keys = (f"{key}={value}".replace(" ", "") for key, value in TINY.items())
    threads = f"threads=[{min(cores(), 2)}]"
    more = "unrolls=[4]", "rounds=3", "device=cpu", "engine=loop", "hydra.run.dir=out"
    run = cli("scale", *keys, threads, *more)
    assert run.code == 0, run.err
    record = strict_json(Path("out/scale.json"))
    promised = "arm engine length batch width threads step_ms work span saved_bytes"
    assert all(each[key] for each in record["points"] for key in promised.split())
    record["hardware"]["device_name"] = "<script>"
    Path("out/scale.json").write_text(json.dumps(record))
    page = write_scale_page(Path("out")).read_text()
    assert "<script" not in page
    for text in (*record["summary"], *(f["text"] for s in record["sweeps"] for f in s["findings"])):
        assert text in page
        assert text in " ".join(run.out.split())
    assert all(f"Against {each} (a Python loop)" in page for each in RIVALS)
    assert "(Python loop)" in Path("out/figures/length_time.svg").read_text()
    assert "A bound, not measured" in Path("out/figures/length_bound.svg").read_text()
    assert Path("out/figures/ladder.svg").read_text().count("full BPTT") == 3


@pytest.mark.parametrize(
    ("keys", "mend"),
    [
        ("lengths=[0]", "lengths=0 is out of range"),
        ("lengths=[a]", "does not fit"),
        ("widths=[[1]]", "widths"),
        ("threads=[100000]", "threads=100000 is out of range"),
        ("batches=[1,2,3,4,5,6,7,8,9,10,11,12,13]", "at most 12"),
        ("lengths=[100000000]", "the limit is"),
        ("widths=[1024]", "raise inputs and outputs"),
        ("unrolls=[0]", "unrolls=0 is out of range"),
        ("unrolls=[257]", "from 1 to 256"),
        ("rounds=1", "from 3 to"),
        ("cell=rnn", "tanh"),
        ("engine=native", "cannot feed outputs back"),
        ("device.count=2", "one process in float32"),
        ("device.precision=float64", "one process in float32"),
    ],
)
def test_what_cannot_be_raced_is_refused(keys, mend, cli, tmp_path):
    run = cli("scale", "device=cpu", keys)
    assert run.code == 2
    assert mend in run.err
    assert not list(tmp_path.rglob("scale.json"))
