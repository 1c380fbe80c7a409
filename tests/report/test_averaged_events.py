"""The mean of a configuration's seeds, read back by TensorBoard's own reader."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from running import record_in, small_fit
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from torch.utils.tensorboard import SummaryWriter

from tfbptt.core.records import COMPARISON, RESULT
from tfbptt.report.averaged_events import AVERAGED, write_averaged_events
from tfbptt.training.state import FitState
from tfbptt.training.tensorboard import RunEvents

RELEASED = Path(__file__).parents[1] / "released" / "d835dd5"
SEEDS = ("hybrid0", "hybrid1")


def edit(run, change):
    change(record := record_in(run))
    (run / RESULT).write_text(json.dumps(record))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("runs")
    for model, seed in (("hybrid", 0), ("hybrid", 1), ("output_recurrent", 0)):
        small_fit(run := home / f"{model}{seed}", model, seed=seed, steps=8)()
        edit(run, lambda record: record["time"].update(busy=None))
    return home


@pytest.fixture
def folder(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "runs"))


def averaged(folder):
    """Each averaged run's events, by its name."""
    runs = (each for each in write_averaged_events(folder).iterdir() if each.is_dir())
    return {each.name: EventAccumulator(str(each)).Reload() for each in runs}


def curve(events, tag):
    return {each.step: each.value for each in events.Scalars(tag)}


def columns(events):
    [content] = events.PluginTagToContent("hparams").values()
    found = parse_session_start_info_plugin_data(content).hparams
    return {key: each.string_value or each.number_value for key, each in found.items()}


def replace_events(run, curves):
    for each in run.glob("events.*"):
        each.unlink()
    with SummaryWriter(run) as writer:
        for tag, points in curves.items():
            for step, value in points.items():
                writer.add_scalar(tag, value, step)


def test_a_configuration_has_its_seeds_mean_and_only_the_columns_that_differ(folder):
    runs = averaged(folder)
    assert {name: columns(each) for name, each in runs.items()} == {
        "hybrid (2 seeds)": {"model": "hybrid"},
        "output_recurrent (1 seed)": {"model": "output_recurrent"},
    }
    mean, records = runs["hybrid (2 seeds)"], [record_in(folder / each) for each in SEEDS]
    seed = EventAccumulator(str(folder / SEEDS[0])).Reload()
    assert set(mean.Tags()["scalars"]) == set(seed.Tags()["scalars"])
    free = np.mean([[point["free"] for point in each["curve"]] for each in records], 0)
    assert curve(mean, "validation/free") == pytest.approx(
        dict(zip((2, 4, 6, 8), free, strict=True))
    )
    for tag, key in (("Test/free_error", "accuracy.free"), ("Overview/step_ms", "time.step_ms")):
        part, name = key.split(".")
        assert curve(mean, tag)[8] == pytest.approx(np.mean([r[part][name] for r in records]))


def test_a_seed_that_stopped_early_or_overflowed_stays_in_the_mean(folder):
    replace_events(folder / "hybrid0", {"loss": {1: 4, 2: 2, 3: 1}, "Test/free_error": {3: 1}})
    replace_events(folder / "hybrid1", {"loss": {1: 8, 2: 9}})
    edit(folder / "hybrid1", lambda record: record.update(stopped_at=2))
    edit(folder / "hybrid1", lambda record: record["accuracy"].update(overflowed=True, free=None))
    mean = averaged(folder)["hybrid (2 seeds, 1 stopped early, 1 overflowed)"]
    assert curve(mean, "loss") == {1: 6, 2: 5.5, 3: 5}
    assert math.isnan(curve(mean, "Test/free_error")[3])


def test_a_validation_that_overflowed_is_logged_and_not_skipped(trained):
    record, state = record_in(trained / "hybrid0"), FitState()
    RunEvents(trained, record, state).add_point(record["curve"][0] | {"free": None})
    assert math.isnan({tag: value for tag, value, *_ in state.scalars}["validation/free"])


def test_the_name_and_hparams_say_that_a_seed_diverged(folder):
    edit(folder / "hybrid1", lambda record: record.update(status="diverged"))
    mean = averaged(folder)["hybrid (1 of 2 seeds, 1 diverged)"]
    assert columns(mean)["caution"] == "1 diverged"


def test_times_of_two_machines_are_not_averaged(folder):
    edit(folder / "hybrid1", lambda record: record["hardware"].update(device_name="other"))
    own = record_in(folder / "hybrid0")["time"]["step_ms"]
    assert curve(averaged(folder)["hybrid (2 seeds)"], "time/step_ms") == {8: pytest.approx(own)}
    edit(folder / "hybrid0", lambda record: record["hardware"].update(device_name="third"))
    assert sum("timed on another machine" in name for name in averaged(folder)) == 1


def test_only_a_mean_that_changed_is_written_again_and_then_in_a_new_folder(folder):
    def files():
        return {each: each.stat().st_mtime_ns for each in folder.glob(f"{AVERAGED}/*/*")}

    averaged(folder)
    before = files()
    assert averaged(folder) and files() == before
    replace_events(folder / "hybrid0", {"loss": {1: 4}})
    assert averaged(folder).keys() == {"hybrid (2 seeds) #2", "output_recurrent (1 seed)"}
    assert len(files().items() & before.items()) == 1


def test_a_users_text_stays_within_a_folders_name(folder):
    text = "../a\n" + "é" * 300
    edit(folder / "hybrid1", lambda record: record["config"].update(engine=text))
    runs = averaged(folder)
    assert len(runs) == 3 and text in [columns(each)["engine"] for each in runs.values()]


def test_a_comparison_shows_its_arms_and_rungs_with_its_own_step_times(folder):
    record = json.loads((RELEASED / "full" / COMPARISON).read_text())
    arm = next(each for each in record["arms"] if each["name"] == "hybrid")
    arm |= {"runs": SEEDS, "step_ms": 7.0}
    rung = {key: arm[key] for key in ("validation", "free", "step_ms", "span", "saved_bytes")}
    rung |= {"unroll": 2, "ratio": arm["free"], "model": "output_recurrent"}
    record["ladder"] = [rung | {"runs": ["output_recurrent0"]}]
    (folder / COMPARISON).write_text(json.dumps(record))
    runs = averaged(folder)
    assert runs.keys() == {"hybrid (2 seeds)", "output_recurrent K=2 (1 seed)"}
    assert columns(runs["output_recurrent K=2 (1 seed)"])["forcing.unroll"] == 2
    assert set(curve(runs["hybrid (2 seeds)"], "Overview/step_ms").values()) == {7.0}


def test_a_folder_that_cannot_be_written_costs_only_a_note(folder, capsys):
    (folder / AVERAGED).touch()
    assert write_averaged_events(folder) is None
    assert "TensorBoard were not written. Cannot write" in capsys.readouterr().err
