"""`hydra/sweeper=optuna`."""

import shlex
import signal

import pytest
import yaml
from running import SMALL, ending, record_in, records_under, started, until

import tfbptt
from tfbptt.execution.launchers import Launcher
from tfbptt.training.fit import Fit

optuna = pytest.importorskip("optuna", reason="needs the extra `optuna`")

SEARCH = ["train", "-m", "hydra/sweeper=optuna", *SMALL[:3], "engine=loop", "validations=1"]
SPACE = ["lr=tag(log,interval(1e-4,0.1))", "model.width=choice(4,8)"]


def best_in(folder):
    return yaml.safe_load((folder / "optimization_results.yaml").read_text())


def stamps(folder):
    return {each: each.stat().st_mtime_ns for each in folder.glob("*/best.ckpt")}


@pytest.mark.slow
@pytest.mark.parametrize(("data", "pick"), [("plant", min), ("parity", max)])
def test_the_best_trial_is_that_of_the_best_validation_score(data, pick, cli, tmp_path):
    keys = [each for each in SEARCH if each != "data=plant"]
    space = [*SPACE, "model.depth=range(1,3)", "data.batch_size=int(interval(2,5))"]
    done = cli(
        *keys, f"data={data}", *space, "steps=8", "hydra.sweeper.n_trials=7", "hydra.run.dir=s"
    )
    assert done.code == 0, done.err
    records, best = records_under(tmp_path), best_in(tmp_path / "s")
    scores = [each["validation"]["score"] for each in records.values()]
    assert len(scores) == 7
    assert best["best_value"] == pick(scores) != sorted(scores)[3]
    config = records[best["best_run"]]["config"]
    assert best["best_params"] == {
        "lr": config["lr"],
        "model.width": config["model"]["width"],
        "model.depth": config["model"]["depth"],
        "data.batch_size": config["data"]["batch_size"],
    }
    assert {each["config"]["model"]["depth"] for each in records.values()} == {1, 2}
    assert best["best_run"] in done.out.partition("Best trial")[2]
    assert len(tfbptt.results("s").query("measure == 'free'")) == 7


def test_it_names_early_stops_and_how_to_repeat_the_best_trial(cli, tmp_path):
    keys = ["steps=40", "validations=10", "callbacks=early_stopping", "hydra.sweeper.n_trials=1"]
    never_gains = "callbacks.early_stopping.min_delta=100"
    done = cli(*SEARCH[:-1], *SPACE, *keys, never_gains, "hydra.run.dir=s")
    assert "stopped early at step 16" in done.err
    assert "finished, stopped early at step 16" in done.out
    advice = shlex.split(done.out.partition("on new seeds: tfbptt ")[2])
    assert cli(*advice, "hydra.run.dir=again").code == 0
    [first], again = (records_under(tmp_path / name).values() for name in ("s", "again"))
    assert [each["config"] for each in again] == [first["config"] | {"seed": n} for n in (1, 2, 3)]


@pytest.mark.slow
def test_a_stopped_search_repeats_no_trial_and_ends_as_one_that_was_not(cli, tmp_path, monkeypatch):
    keys = [*SEARCH, *SPACE, "steps=4", "hydra.sweeper.n_trials=7"]
    assert cli(*keys, "hydra.run.dir=whole").code == 0
    work, begun = Fit.work, []

    def stopping(fit, _on_step):
        begun.append(fit.folder.name)
        return work(
            fit, lambda n: (len(begun), n) == (4, 1) and signal.raise_signal(signal.SIGTERM)
        )

    monkeypatch.setattr(Fit, "work", stopping)
    assert [cli(*keys, "hydra.run.dir=pieces").code for _ in range(3)] == [143, 0, 0]
    assert len(begun) == 8
    assert begun[3] == begun[4]
    assert record_in(tmp_path / "pieces" / begun[3])["resumed_from_step"] == 2
    assert best_in(tmp_path / "pieces") == best_in(tmp_path / "whole")
    assert records_under(tmp_path / "pieces").keys() == records_under(tmp_path / "whole").keys()


@pytest.mark.slow
def test_trials_that_diverge_or_fail_lose_and_stop_no_other(cli, tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    keys = [
        "steps=4",
        "hydra.sweeper.n_trials=9",
        "hydra/sweeper/sampler=random",
        "hydra.run.dir=s",
    ]
    done = cli(*SEARCH, *keys, "lr=1e30,0.01", f"hydra.sweeper.storage={storage}")
    assert (done.code, best_in(tmp_path / "s")["best_params"]) == (0, {"lr": 0.01})
    assert "1 diverged" in done.out
    assert len(optuna.load_study(study_name="s", storage=storage).trials) == 9
    assert cli(*SEARCH, *keys, "model.cell=gru,none").code == 1
    assert best_in(tmp_path / "s")["best_params"] == {"model.cell": "gru"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("lr=0.1", "nothing to search"),
        ("lrr=interval(0,1)", "Did you mean lr?"),
        ("lr=tag(log,interval(0,1))", "cannot be searched"),
        ("lr=interval(0,1) hydra.sweeper.n_trials=0", "n_trials=0"),
        ("lr=interval(0,1) hydra.sweeper.direction=maximize", "follows from the metric"),
        ("lr=interval(0,1) +hydra.sweeper.sampler.speed=1", "sampler cannot be built"),
    ],
)
def test_a_search_that_cannot_work_is_refused(keys, message, cli):
    done = cli(*SEARCH, "steps=1", *keys.split())
    assert done.code == 2
    assert message in done.err


def test_a_search_needs_a_sweep_of_train(cli):
    assert "needs -m" in cli("train", "hydra/sweeper=optuna").err
    assert "not of compare" in cli("compare", "-m", "hydra/sweeper=optuna", SPACE[0]).err


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_killed_search_goes_on_through_any_launcher(launcher, tmp_path):
    keys = [*SEARCH, *SPACE, "steps=150", "hydra.sweeper.n_trials=4", f"hydra.run.dir={tmp_path}"]
    with started(*keys) as process:
        until(lambda: len(records_under(tmp_path)) >= 3)
        process.kill()
    ended = [name for name, each in records_under(tmp_path).items() if each["status"] == "finished"]
    before = {file: stamp for file, stamp in stamps(tmp_path).items() if file.parent.name in ended}
    with started(*keys, f"hydra/launcher={launcher}") as process:
        code, output = ending(process)
    assert code == 0, output
    assert f"4 runs: 4 finished ({len(ended)} from before)" in output
    assert len(records_under(tmp_path)) == 4
    assert stamps(tmp_path).items() >= before.items()


@pytest.fixture
def waves(monkeypatch):
    """The learning rates of each wave of trials, on a launcher with 32 cores. Nothing trains."""
    sent = []

    def launch(_launcher, _title, trials, _steps_after=0):
        sent.append([each.settings.lr for each in trials])
        common = {"status": "finished", "accuracy": {"metric": "rmse", "unit": ""}}
        return [common | {"validation": {"score": abs(lr - 0.3)}} for lr in sent[-1]]

    monkeypatch.setattr(Launcher, "launch", launch)
    monkeypatch.setattr(Launcher, "at_once", lambda _: 32)
    return sent


def test_later_trials_learn_from_earlier_ones_on_many_cores(cli, waves):
    assert cli(*SEARCH, "lr=interval(0.0,1.0)", "hydra.run.dir=s").code == 0
    assert list(map(len, waves)) == [5, 4, 4, 6, 1]
    # A random draw lies this near the best value with a chance of 0.3.
    assert sum(abs(lr - 0.3) < 0.15 for wave in waves[1:] for lr in wave) >= 9


def test_seeds_share_no_point_and_the_storage_gets_every_trial_once(cli, waves, tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    keys = "lr=interval(0.0,1.0)", f"hydra.sweeper.storage={storage}", "hydra.run.dir=s"
    for seed, count in ((0, 2), (1, 3), (0, 3)):
        more = f"hydra.sweeper.sampler.seed={seed}", f"hydra.sweeper.n_trials={count}"
        assert cli(*SEARCH, *keys, *more).code == 0
    first, other, extended = waves
    assert extended[:2] == first
    assert not {*other} & {*extended}
    kept = optuna.load_study(study_name="s", storage=storage).trials
    assert sorted(each.params["lr"] for each in kept) == sorted(other + extended)
