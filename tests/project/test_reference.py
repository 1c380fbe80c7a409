"""The manual's figures are those in runs/reference/, whose records are of the present configs."""

import json
import runpy
from pathlib import Path

import hydra
import pytest

from tfbptt.commands.config import register_configs, resolved, source_from
from tfbptt.core.migrations import migrated_config
from tfbptt.core.records import flatten

ROOT = Path(__file__).parents[2]
RESULTS = runpy.run_path(str(ROOT / "benchmarks/results.py"))
EXPERIMENTS = sorted(each.stem for each in (ROOT / "tfbptt/conf/experiment").glob("[!_]*.yaml"))
FILES = {
    "silverbox": "SNLS80mV.csv",
    "tanks": "dataBenchmark.csv",
    "jsb": "jsb-chorales-quarter.json",
    "jsb_tanh": "jsb-chorales-quarter.json",
    "shakespeare": "tinyshakespeare.txt",
    "etth1": "ETTh1.csv",
    "wiener_hammerstein": "WienerHammerBenchmark.csv",
    "emps": ".",
    "tourism_quarterly": "tcomp_data.json",
    "tourism_monthly": "tcomp_data.json",
}


def test_the_results_page_has_the_records_tables():
    page = (ROOT / "docs/results.md").read_text()
    assert sorted([*RESULTS["EXPERIMENTS"], *RESULTS["LADDERS"]]) == EXPERIMENTS
    for table in RESULTS["tables"]():
        assert table in page, "paste in what `python benchmarks/results.py` prints"
    assert RESULTS["headline"]() in (ROOT / "README.md").read_text()


def test_the_claims_page_has_the_records_verdicts_and_figures():
    lines = [" ".join(each.split()) for each in (ROOT / "docs/claims.md").read_text().splitlines()]
    claims = RESULTS["read"]("claims")["claims"]
    assert len(claims) == 13
    for claim in claims:
        assert f"{claim['id']} {claim['verdict']} {claim['account']['figure']}" in lines


@pytest.mark.parametrize("name", ["scale", "scale_h100"])
def test_the_scale_page_has_the_findings_of_an_undisturbed_record(name):
    record = RESULTS["read"](name)
    [by_length] = [each for each in record["sweeps"] if each["id"] == "length"]
    assert not record["disturbed"] and len(by_length["findings"]) == 3
    for finding in by_length["findings"]:
        assert finding["text"] in (ROOT / "docs/scale.md").read_text()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiments_record_is_of_its_present_config(name):
    register_configs()
    with hydra.initialize_config_module("tfbptt.conf", version_base="1.3"):
        keys = resolved(hydra.compose("compare", [f"experiment={name}"]))
    present = flatten(keys) | {"data.length": source_from(keys["data"]).length}
    recorded = flatten(migrated_config(RESULTS["read"](name)["config"]))
    for key in recorded.keys() - {"model.name", "data._target_", "data.path", "tune"}:
        assert present[key] == recorded[key], f"{key} has changed: run the experiment again"
    assert set(recorded["tune"]) <= set(present["tune"])


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_an_experiment_runs_with_all_three_models(name, cli, shared_data, tmp_path):
    short = ["steps=2", "validations=1", "seeds=1", "trials=1", "model.width=8"]
    models = ["output_recurrent", "hidden_recurrent", "hybrid"]
    keys = [f"data.path={shared_data / FILES[name]}", f"arms=[{','.join(models)}]", *short]
    done = cli("compare", f"experiment={name}", *keys, "hydra.run.dir=out")
    assert done.code == 0, done.err
    arms = json.loads((tmp_path / "out/compare.json").read_text())["arms"]
    reference = {arm["name"]: arm for arm in RESULTS["read"](name)["arms"]}
    assert [arm["name"] for arm in arms[:3]] == models
    for arm in arms[3:5]:  # the mean and persistence need no training, so they are the reference's
        assert arm["forced"] == pytest.approx(reference[arm["name"]]["forced"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS["LADDERS"])
def test_an_experiment_on_a_simulation_climbs_its_ladder(name, cli, tmp_path):
    short = ["steps=2", "validations=1", "seeds=1", "trials=1", "forcing.unroll=4"]
    arms = "arms=[output_recurrent,output_recurrent+never]"
    done = cli("compare", f"experiment={name}", arms, *short, "hydra.run.dir=out")
    assert done.code == 0, done.err
    ladder = json.loads((tmp_path / "out/compare.json").read_text())["ladder"]
    assert [rung["unroll"] for rung in ladder] == [1, 2, 4]


@pytest.mark.parametrize("name", ["bench", "bench_h100"])
def test_the_speed_page_has_the_records_figures(name):
    page = (ROOT / "docs/speed.md").read_text()
    for each in RESULTS["read"](name)["targets"]:
        if each["measured"]:
            assert f"| {each['measured']} |\n" in page, each["what"]
