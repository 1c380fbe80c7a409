"""Another comparison's folder is left as it is, and refused with the keys that go on with it."""

import shutil
from pathlib import Path

import pytest
from support import plant_table

import tfbptt
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.run import run_comparison
from tfbptt.core.records import COMPARISON, SETUP, TRIALS
from tfbptt.core.stored import OtherRun
from tfbptt.data import Plant, Table
from tfbptt.execution.launchers import IN_PROCESS
from tfbptt.training.settings import Settings

RELEASED = Path(__file__).parents[1] / "released"
SMALL = {"model": {"name": "hybrid", "width": 4}, "steps": 2, "validations": 1, "engine": "loop"}


def files_in(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def refusal(source, settings, plan, folder):
    before = files_in(folder)
    with pytest.raises(OtherRun) as caught:
        run_comparison(source, settings, plan, folder)
    assert files_in(folder) == before
    return caught.value


def stop_after_tuning(title, trials, steps_to_come=0):
    if title == "Training":
        raise KeyboardInterrupt
    return IN_PROCESS(title, trials)


@pytest.fixture
def unfinished(tmp_path):
    plant_table().to_csv(tmp_path / "a.csv", index=False)
    source = Table(path=str(tmp_path / "a.csv"), inputs=["valve"], targets=["level"], length=16)
    with pytest.raises(KeyboardInterrupt):
        plan = Plan(["hybrid"], 1, 2, ["lr"])
        run_comparison(source, Settings(**SMALL), plan, tmp_path / "run", stop_after_tuning)
    return source, tmp_path / "run"


def test_the_named_keys_go_on_with_an_unfinished_comparison(unfinished):
    source, folder = unfinished
    error = refusal(source, Settings(**SMALL, lr=0.5), Plan(["hybrid"], 1, 3), folder)
    assert error.stored == {"lr": 0.01, "trials": 2, "tune": ["lr"]}
    scores = (folder / TRIALS).read_bytes()
    plan = Plan(["hybrid"], 1, 2, ["lr"])
    plan.leave_alone(list(error.stored))
    assert run_comparison(source, Settings(**SMALL), plan, folder)["trials"] == 2
    assert (folder / TRIALS).read_bytes() == scores


def test_a_changed_file_is_named(unfinished):
    source, folder = unfinished
    plant_table(seed=1).to_csv(source.path, index=False)
    error = refusal(source, Settings(**SMALL, lr=0.5), Plan(["hybrid"], 1, 2, ["lr"]), folder)
    assert "a.csv has changed" in str(error) and not error.stored


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("release", ["886e7c7", "d835dd5"])
def test_an_earlier_releases_comparison_is_refused_with_its_keys(release, finished, tmp_path):
    if release == "886e7c7":
        stored, arm = "comparisons/lr-0.03_115a2d38", "hybrid+blend"
        source, expected = Plant(length=8, batch_size=4), {"lr": 0.03, "steps": 4}
    else:
        stored, arm, expected = "full", "hybrid", {"condition": True, "steps": 8}
        path = str(RELEASED / release / "plant.csv")
        source = Table(path=path, inputs=["valve"], targets=["level"], length=16, batch_size=4)
    folder = shutil.copytree(RELEASED / release / stored, tmp_path / "run")
    assert (folder / SETUP).exists() == (release == "d835dd5")
    if not finished:
        (folder / COMPARISON).unlink()
    error = refusal(source, Settings(**SMALL), Plan([arm], 1), folder)
    assert expected.items() <= error.stored.items()
    assert not {"model", "forcing"} & error.stored.keys(), "compare has no such keys"


def test_a_second_comparison_is_refused_while_the_first_runs(cli, tmp_path, monkeypatch):
    keys = "compare", "data=plant", "arms=[hybrid]", "steps=1", "seeds=1", "hydra.run.dir=run"
    second = []

    def first(*_):
        with pytest.raises(tfbptt.UserError, match="Another job is writing") as refusal:
            tfbptt.compare("plant", folder=tmp_path / "run")
        second.append(refusal)
        raise KeyboardInterrupt

    monkeypatch.setattr("tfbptt.comparison.run.run_comparison", first)
    assert cli(*keys).code == 130
    assert len(second) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_report_counts_no_fit_that_a_later_plan_replaced(tmp_path):
    source = Table(path=plant_table(), inputs=["valve"], targets=["level"], length=16)
    for plan in (Plan(["hybrid"], 1, trials=1), Plan(["hybrid"], 1, trials=2, effort=2)):
        run_comparison(source, Settings(**SMALL), plan, tmp_path)
    table = tfbptt.results(tmp_path).query("measure == 'free'")
    assert sorted(table.model) == ["hybrid", "linear", "mean", "persistence"]
    assert {*table.n} == {1} and "steps" not in table
