import json
import os
import re
import shutil
import signal
import sys
from itertools import product

import pytest
from running import (
    HELPERS,
    SMALL,
    TFBPTT,
    assert_same_run,
    ending,
    record_in,
    records_under,
    started,
    until,
)
from support import plant_table

import tfbptt
from tfbptt.core.errors import UserError
from tfbptt.execution.launchers import pool
from tfbptt.execution.plans import read_plan, run_name
from tfbptt.training.fit import Fit

QUICK = [*SMALL, "steps=4", "validations=1"]
FAULTY = [*QUICK, "data._target_=faulty.Faulty"]


def stamps(folder):
    return {each: each.stat().st_mtime_ns for each in folder.glob("*/result.json")}


def test_a_sweep_submitted_again_in_any_form_repeats_nothing(cli, tmp_path):
    def sweep(*keys):
        assert cli("train", "-m", *QUICK, "hydra.sweep.dir=sweep", *keys).code == 0
        return stamps(tmp_path / "sweep")

    first = sweep("seed=0,1,1", "model=hybrid")
    assert sorted(each.parent.name[:-9] for each in first) == ["seed-0", "seed-1"]
    assert sweep("model=hybrid", "seed=1,0") == first
    extended = sweep("seed=0,1", "lr=0.1,1e-2")  # 0.01 is the default
    assert len(extended) == 4
    assert extended.items() >= first.items()
    assert sweep("seed=1") == extended
    assert set(read_plan(tmp_path / "sweep")) == {each.parent.name for each in extended}


def test_a_sweep_with_nothing_to_do_never_loads_torch(cli, tmp_path):
    keys = ["train", "-m", *QUICK, "seed=0,1", f"hydra.run.dir={tmp_path}"]
    cli(*keys)
    command = [sys.executable, "-X", "importtime", "-m", "tfbptt"]
    with started(*keys, "hydra/launcher=joblib", command=command) as process:
        code, output = ending(process)
    assert code == 0
    assert "2 finished (2 from before)" in output
    imported = set(re.findall(r"\| +(\S+)$", output, re.MULTILINE))
    assert "hydra" in imported
    assert "torch" not in imported


def test_a_failed_refused_or_diverged_run_stops_no_other(cli, tmp_path):
    run = cli("train", "-m", *FAULTY, "+data.fault=raises,exits,none", "lr=1e30,-1,0.01")
    assert run.code == 1
    assert "9 runs: 7 failed, 1 diverged, 1 finished." in run.out
    assert "Traceback" not in run.out + run.err
    records = records_under(tmp_path).values()
    assert len(records) == 9
    for record in records:
        if record["status"] == "failed":
            config, cause = record["config"], {"raises": "ZeroDivisionError", "exits": "SystemExit"}
            assert ("lr=-1" if config["lr"] < 0 else cause[config["data"]["fault"]]) in record[
                "error"
            ]
            assert record["traceback"].startswith("Traceback")


def test_a_sweep_with_a_diverged_run_says_so_in_its_exit_code(cli):
    assert cli("train", "-m", *QUICK, "lr=1e30,0.01").code == 3


@pytest.mark.slow
def test_a_run_whose_file_was_missing_keeps_its_folder(cli, tmp_path):
    names = ["ä (1)=x.txt", "b.txt"]
    keys = ["data=text", f"data.path={','.join(names)}", *QUICK[1:], "hydra.run.dir=sweep"]
    (tmp_path / names[0]).write_text("abc " * 2000)
    assert cli("train", "-m", *keys).code == 1
    before = records_under(tmp_path)
    assert sorted(each["status"] for each in before.values()) == ["failed", "finished"]
    (tmp_path / names[1]).write_text("abd " * 2000)
    assert cli("train", "-m", *keys).code == 0
    assert records_under(tmp_path).keys() == before.keys()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("seeed=0,1", "Did you mean seed?"),
        ("seed=0,1 +lrr=1", "Did you mean lr?"),
        ("model=hybrid,hybird", "Did you mean hybrid?"),
        ("model=hybrid,output_recurrent model.cell=gru", "you chose has no key model.cell"),
        ("seed=range(0,1000000000)", "more than 10,000 runs"),
        ("lr=interval(0,1)", "is not a list"),
        ("seed=0,1 hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs=0"),
        ("seed=0,1 hydra/launcher=jobib", "Did you mean joblib?"),
        ("seed=0,1 hydra.sweep.subdir=same", "another run's folder"),
    ],
)
def test_a_mistake_stops_a_sweep_before_any_job_starts(keys, message, cli, tmp_path):
    run = cli("train", "-m", *QUICK, *keys.split())
    assert run.code == 2
    assert message in run.err
    assert not list(tmp_path.rglob("*.json"))


def test_each_point_is_the_run_that_its_overrides_give_alone(cli, tmp_path, monkeypatch):
    """The grid composes once for many points; no point's values may reach the next."""
    planned = []

    def plan_only(fit, *_):
        planned.append(fit.description["config"])
        return {"status": "failed"}

    monkeypatch.setattr(Fit, "attempt", plan_only)
    keys = [
        "data=plant,adding",
        "steps=3,'${model.width}'",
        "model.width=4,6",
        "data.horizon=2,null",
    ]
    cli("train", "-m", *keys)
    found = [
        (c["data"]["_target_"], c["steps"], c["model"]["width"], c["data"]["horizon"])
        for c in planned
    ]
    assert found == [
        (f"tfbptt.data.tasks.{data}", steps or width, width, horizon)
        for data, steps, width, horizon in product(("Plant", "Adding"), (3, 0), (4, 6), (2, None))
    ]


def test_a_sweep_can_come_from_a_config_file(cli, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/seeds.yaml").write_text(
        "# @package _global_\n"
        "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '3,4'}}, sweep: {subdir: 's${seed}'}}"
    )
    assert cli("train", "--config-dir", "mine", "+experiment=seeds", *QUICK).code == 0
    assert list(records_under(tmp_path)) == ["s3", "s4"]


@pytest.mark.parametrize("value", ["../../x", "/a b/ü,=(1).csv", "", "x" * 999, "a\n\0${b}'\""])
def test_a_run_s_name_is_safe_whatever_was_swept(value):
    name = run_name({"seed": "0", "+data.path": value, "model": "hybrid"}, "0123456789abcdef")
    assert re.fullmatch(r"model-hybrid_data\.path-[\w.-]{0,40}_seed-0_01234567", name, re.ASCII)


def test_a_plan_cannot_send_a_run_outside_its_folder(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 1, "runs": {"../x": {}}}))
    with pytest.raises(UserError, match="damaged"):
        read_plan(tmp_path)


def test_joblib_shares_the_cores_out(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 8)
    cases = {(-1, 1): 8, (-1, 3): 2, (-2, 2): 3, (3, 1): 3, (8, 4): 2, (-1, 16): 1}
    assert {case: pool.Pool(case[0]).workers(case[1]) for case in cases} == cases


two_cores = pytest.mark.skipif(pool.cores() < 2, reason="needs two cores")


@two_cores
@pytest.mark.slow
def test_a_killed_joblib_worker_costs_no_other_run(cli, tmp_path):
    keys = [*FAULTY, "+data.fault=killed,none,raises"]
    environment = os.environ | {"PYTHONPATH": str(HELPERS)}
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.run.dir=sweep"]
    with started("train", "-m", *keys, *launcher, env=environment, cwd=tmp_path) as process:
        code, output = ending(process)
    assert code == 1, output
    assert "Exception ignored" not in output
    killed, healthy, raising = (each.parent for each in sorted(tmp_path.rglob("result.json")))
    assert "was killed" in record_in(killed)["error"]
    assert "a bug" in record_in(raising)["traceback"]
    cli("train", *FAULTY, "+data.fault=none", "hydra.run.dir=alone")
    assert_same_run(healthy, tmp_path / "alone")
    assert record_in(healthy)["hardware"]["shared"]
    assert not record_in(tmp_path / "alone")["hardware"]["shared"]


@two_cores
@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_stopped_sweep_saves_every_running_job(launcher, tmp_path):
    keys = [*SMALL, "steps=1000000", "seed=0,1,2"]
    keys += [f"hydra.run.dir={tmp_path}", f"hydra/launcher={launcher}"]
    if not shutil.which("taskset"):
        pytest.skip("needs taskset, to leave the third run waiting")
    on_two_cores = ["taskset", "-c", "{},{}".format(*os.sched_getaffinity(0)), *TFBPTT]
    with started("train", "-m", *keys, command=on_two_cores, process_group=0) as process:
        until(lambda: len(records_under(tmp_path)) == 2)
        if launcher == "joblib":
            os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C does
        else:
            process.terminate()
        code, output = ending(process)
    assert code == (130 if launcher == "joblib" else 143)
    assert "Traceback" not in output
    statuses = [each["status"] for each in records_under(tmp_path).values()]
    assert statuses == ["interrupted"] * 2
    assert len(list(tmp_path.glob("*/last.ckpt"))) == 2


@two_cores
@pytest.mark.slow
def test_compare_fans_out_and_gives_the_serial_scores(cli, tmp_path):
    keys = ["compare", *SMALL[:3], "engine=loop", "steps=4", "validations=1", "seeds=2"]
    assert cli(*keys, "hydra.run.dir=serial").code == 0
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    with started(*keys, *launcher, "hydra.run.dir=joblib", cwd=tmp_path) as process:
        code, output = ending(process)
    assert code == 0, output
    serial, joblib = (records_under(tmp_path / name) for name in ("serial", "joblib"))
    fits = [name for name in serial if "curve" in serial[name]]
    assert len(fits) >= 2
    for name in fits:
        assert joblib[name]["accuracy"] == serial[name]["accuracy"]
        assert joblib[name]["hardware"]["shared"]


def test_a_sweep_can_match_parameter_counts_and_its_runs_load(cli, tmp_path):
    keys = "model=output_recurrent,hybrid", "model.width=16", "match_parameters=true", "steps=1"
    assert cli("train", "-m", *SMALL[:3], "engine=loop", *keys, "hydra.run.dir=out").code == 0
    records = records_under(tmp_path)
    # The hybrid has 16 × (16 + 4) + 1 parameters, and each unit without W has 4.
    assert [each["parameters"] for each in records.values()] == [321, 321]
    for name, record in records.items():
        width = 16 if record["model"] == "hybrid" else 80
        assert record["notes"] == [f"match_parameters made the width {width}."]
        assert tfbptt.load(tmp_path / "out" / name)


def test_a_swept_command_that_fails_keeps_its_error_and_stops_no_other(cli, tmp_path):
    keys = "inspect", "-m", "data.path=a.csv,b.csv", "hydra.run.dir=out"
    plant_table().to_csv(tmp_path / "b.csv", index=False)
    run = cli(*keys)
    assert run.code == 2
    assert "1 of 2 commands succeeded" in run.err
    assert "Error executing job" not in run.err
    [trace] = tmp_path.glob("out/*/error.txt")
    assert "a.csv does not exist" in trace.read_text()
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    assert cli(*keys).code == 0
    assert not trace.exists()
