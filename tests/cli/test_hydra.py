"""What Hydra's users expect of it: a run's config and log, callbacks, its flags and completion."""

import os
import sys

import pytest
import torch
import yaml
from running import HELPERS, SMALL, assert_same_run, ending, record_in, records_under, started
from support import plant_table, strict_json

import tfbptt
from tfbptt.execution.launchers import InProcess

QUICK = [*SMALL, "steps=4", "validations=2"]
TABLE = ["data=table", "data.path=a.csv", "data.inputs=[valve]", "data.targets=[level]", "steps=2"]


def diary(tmp_path):
    keys = {"_target_": "watching.Diary", "out": tmp_path / "diary.txt"}
    return [f"+hydra.callbacks.diary.{key}={value}" for key, value in keys.items()]


def files_in(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--config-path", "--config-dir"])
def test_each_run_keeps_its_config_and_log_and_can_be_rerun(flag, cli, tmp_path):
    assert cli("train", "-m", *QUICK, "lr=0.1,0.2", "hydra.run.dir=sweep").code == 0
    assert cli("train", *QUICK, "lr=0.3", "hydra.run.dir=sweep/z").code == 0
    assert (tmp_path / "sweep/multirun.yaml").exists()
    for name, lr in zip(records_under(tmp_path), (0.1, 0.2, 0.3), strict=True):
        run = tmp_path / "sweep" / name
        assert yaml.safe_load((run / ".hydra/config.yaml").read_text())["lr"] == lr
        overrides = yaml.safe_load((run / ".hydra/overrides.yaml").read_text())
        assert [each for each in overrides if "fixed=" not in each] == [*QUICK, f"lr={lr}"]
        log = (run / "train.log").read_text()
        assert (log.count("validation at step"), log.count("finished")) == (2, 1)
        again = [flag, f"sweep/{name}/.hydra", "--config-name", "config", f"hydra.run.dir={lr}"]
        done = cli("train", *again)
        assert done.code == 0, done.err
        assert_same_run(tmp_path / str(lr), run)
        assert record_in(tmp_path / str(lr))["identity"] == record_in(run)["identity"]
        assert (tmp_path / str(lr) / "train.log").exists()


def test_a_refused_command_leaves_a_folder_as_it_was(cli, tmp_path):
    assert cli("train", *QUICK, "hydra.run.dir=run").code == 0
    before = files_in(tmp_path)
    assert cli("train", *QUICK, "seed=1", "hydra.run.dir=run").code == 2
    assert cli("train", *QUICK, "model.cell=none", "hydra.run.dir=new").code == 2
    assert files_in(tmp_path) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_hydras_callbacks_and_keys_act_in_a_sweep(cli, tmp_path):
    keys = ["hydra.output_subdir=conf", "hydra/job_logging=disabled", "+hydra.job.env_set.MARK=set"]
    for seeds in ("seed=3,4", "seed=3,4,5"):
        assert (
            cli("train", "-m", *QUICK, *keys, *diary(tmp_path), seeds, "hydra.run.dir=s").code == 0
        )
    assert (tmp_path / "diary.txt").read_text().splitlines() == [
        *("sweep starts", "job 0: seed 3 set", "finished", "job 1: seed 4 set", "finished"),
        *("sweep ends", "sweep starts", "job 2: seed 5 set", "finished", "sweep ends"),
    ]
    assert len(list(tmp_path.glob("s/*/conf/config.yaml"))) == 3
    assert not [*tmp_path.rglob("*.log"), *tmp_path.rglob(".hydra")]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launchers_jobs_have_their_config_log_and_callbacks(launcher, tmp_path):
    keys = [*QUICK, "seed=0,1", "logger=csv", *diary(tmp_path), f"hydra/launcher={launcher}"]
    environment = os.environ | {"PYTHONPATH": str(HELPERS)}
    with started("train", "-m", *keys, "hydra.run.dir=s", env=environment, cwd=tmp_path) as process:
        code, output = ending(process)
    assert code == 0, output
    for pattern in (".hydra/config.yaml", "train.log", "csv/version_0/metrics.csv"):
        assert len(list(tmp_path.glob(f"s/*/{pattern}"))) == 2
    assert (tmp_path / "diary.txt").read_text().count("finished") == 2


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_relative_paths_hold_when_hydra_changes_the_folder(flags, cli, tmp_path):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    chdir = "hydra.job.chdir=true"
    done = cli("train", *flags, *TABLE, chdir, "hydra.run.dir=out")
    assert done.code == 0, done.err
    [run] = (each.parent.relative_to(tmp_path) for each in tmp_path.rglob("result.json"))
    assert cli("predict", f"run={run}", "data.path=a.csv", "out=b.csv", chdir).code == 0
    assert (tmp_path / "b.csv").exists()
    assert cli("report", "out", chdir).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("train --info defaults model=hybrid", "model/hybrid"),
        ("train data=plant --info", "data/plant"),
        ("report --info plugins", "Optuna"),
        ("train --cfg=job lr=0.5", "lr: 0.5"),
    ],
)
def test_hydras_flags_answer(arguments, shown, tmp_path):
    with started(*arguments.split(), cwd=tmp_path) as process:
        code, output = ending(process)
    assert code == 0, output
    assert shown in output


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("tfbptt c", ["claims", "compare"]),
        ("tfbptt train model=h", ["model=hidden_recurrent", "model=hybrid"]),
        ("tfbptt compare data=plant data.noise_", ["data.noise_std="]),
        ("tfbptt absent ", []),
    ],
)
def test_tab_completion_answers_its_query(line, offered, cli, monkeypatch):
    monkeypatch.setenv("COMP_LINE", line)
    assert cli("-sc", "query=bash").out.split() == offered


@pytest.mark.parametrize("command", [[], ["train"]])
def test_tab_completion_installs_for_the_program(command, cli):
    assert cli(*command, "-sc", "install=bash").out.endswith("hydra_bash_completion tfbptt\n")


def test_no_pickled_config_is_loaded(cli):
    done = cli("train", "--experimental-rerun=config.pickle")
    assert done.code == 2
    assert "--config-path" in done.err


def test_forcing_keys_reach_the_arms_that_have_them(cli, tmp_path):
    keys = ["compare", *QUICK, "seeds=1", "arms=[hybrid+blend,hybrid+sparse]", "hydra.run.dir=c"]
    assert cli(*keys, "+forcing.alpha=0.1", "forcing.every=2").code == 0
    blend, sparse = (
        record_in(tmp_path / f"c/hybrid+{r}/trial0-seed0") for r in ("blend", "sparse")
    )
    assert (blend["curve"][0]["forcing"], sparse["curve"][0]["forcing"]) == (0.1, 0.5)
    assert strict_json(tmp_path / "c/compare.json")["config"]["forcing"]["alpha"] == 0.1
    for key, message in (("until=0.1", "which no arm has"), ("alfa=0.1", "Did you mean")):
        assert message in cli(*keys[:-1], f"forcing.{key}").err


@pytest.fixture
def planned(monkeypatch):
    """Of each comparison, which ends before it trains: what it would not tune, and its runner."""
    seen = []

    def plan_only(_source, _settings, plan, _folder, runner, refit):
        seen.append((plan.fixed, runner))
        raise tfbptt.UserError("planned")

    monkeypatch.setattr("tfbptt.comparison.run.run_comparison", plan_only)
    return seen


def test_a_key_that_a_config_sweeps_is_not_tuned(cli, tmp_path, planned):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/rates.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {lr: '0.1,0.2'}}}"
    )
    for flags in (["-m"], []):
        cli("compare", *flags, "--config-dir", "mine", "experiment=rates")
    assert [fixed for fixed, _ in planned] == [{"lr"}, {"lr"}, set()]


def test_a_call_with_an_optimiser_tunes_what_the_command_does(cli, planned):
    cli("compare", "data=plant", "optimizer._target_=torch.optim.RMSprop")
    with pytest.raises(tfbptt.UserError, match="planned"):
        tfbptt.compare("plant", optimizer={"_target_": torch.optim.RMSprop})
    assert [fixed for fixed, _ in planned] == [{"optimizer"}] * 2


def test_a_notebooks_optimiser_is_sent_to_no_other_process(planned, tmp_path, monkeypatch):
    own = type("Own", (torch.optim.SGD,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Own", own, raising=False)
    with pytest.raises(tfbptt.UserError, match="planned"):
        tfbptt.compare("plant", optimizer={"_target_": own}, folder=tmp_path)
    assert [(fixed, type(runner)) for fixed, runner in planned] == [({"optimizer"}, InProcess)]
