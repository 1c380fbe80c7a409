"""What `report` draws of a sweep. The records are a real one's, with keys changed."""

import re

import pytest

from tfbptt.report import sweep
from tfbptt.report.runs.collect import collect
from tfbptt.report.runs.figures.training import front
from tfbptt.report.runs.groups import sections
from tfbptt.report.runs.measures import SCORED
from tfbptt.report.runs.tables import caption, table

MODELS = ("output_recurrent", "hybrid")


def lines(axes):
    named = (each for each in axes.lines if not each.get_label().startswith("_"))
    return {each.get_label(): each.get_xydata().tolist() for each in named}


def test_each_measure_stands_against_the_swept_key_with_a_line_for_each_model(add, drawn):
    for n, model in enumerate(MODELS):
        for length in (16, 64, 256):
            keys = {"config__model__name": model, "config__data__length": length}
            for seed in (0, 1, 2):
                add(seed, **keys, parallelism__span=length**n, accuracy__free=5 + n + seed)
    panels = drawn()[0]["sweep"]
    errors = ["Forced error, test", "Free error, test"]
    assert list(panels) == [*errors, "Step time", "Span", "Work", "Memory"]
    span, free = panels["Span"], panels["Free error, test"]
    assert lines(span) == {
        "output_recurrent": [[16, 1], [64, 1], [256, 1]],
        "hybrid": [[16, 16], [64, 64], [256, 256]],
    }
    assert (span.get_xscale(), span.get_yscale(), free.get_yscale()) == ("log", "log", "linear")
    assert lines(free)["hybrid"] == [[16, 7], [64, 7], [256, 7]]
    # Student's t for two degrees of freedom is 4.303, and the standard error is 1 / √3.
    assert free.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(9.484, 1e-4)
    assert panels["Memory"].get_ylim()[0] == 0


def test_two_seeds_give_no_band(add, drawn):
    for lr in (0.1, 0.2):
        for seed in (0, 1):
            add(seed, config__lr=lr, accuracy__free=1 + seed, time__step_ms=1 + seed)
    found, captions = drawn()
    for name in ("sweep", "curves"):
        assert not any(axes.collections for axes in found[name].values())
        assert "two seeds" in captions[name]


def test_a_second_key_gives_panels_and_validation_chooses_among_a_third(add, drawn):
    for length in (16, 32):
        for width in (4, 8, 12):
            keys = {"config__data__length": length, "config__model__width": width}
            add(0, **keys, config__lr=0.1, validation__score=1, accuracy__free=width + length)
            add(0, **keys, config__lr=0.2, validation__score=2, accuracy__free=0.001)
    found, captions = drawn()
    assert {title: lines(axes)["hybrid"] for title, axes in found["free"].items()} == {
        f"model.width = {width}": [[16, 16 + width], [32, 32 + width]] for width in (4, 8, 12)
    }
    assert {axes.get_ylim()[0] for axes in found["step_ms"].values()} == {0}
    assert "also differ in lr" in captions["free"]


def test_curves_compare_models_within_a_task_and_keep_the_hardest(add, drawn):
    for model in MODELS:
        for length in range(1, 8):
            add(0, config__model__name=model, config__data__length=length, validation__score=length)
    panels = drawn()[0]["curves"]
    assert list(panels) == [f"length = {each}" for each in (1, 3, 5, 7)]
    assert {tuple(lines(axes)) for axes in panels.values()} == {MODELS}


def test_a_figure_shows_one_machines_times_and_names_a_python_loop(add, drawn):
    for lr in (0.1, 0.2):
        add(0, config__lr=lr, time__step_ms=1.0)
        add(1, config__lr=lr, time__step_ms=50.0, time__busy="in use")
    found, captions = drawn()
    assert lines(found["sweep"]["Step time"]) == {"hybrid": [[0.1, 1], [0.2, 1]]}
    assert "engine loop (Python loop)" in captions["sweep"]
    assert "other conditions: 2 of the runs" in captions["sweep"]


def test_data_sets_take_turns_at_the_figures(add, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_PANELS", 16)
    for name in "abc":
        for lr in (0.1, 0.2):
            add(0, data__name=name, data__checksum=name, config__lr=lr)
    assert cli("report", "runs", "hydra.run.dir=out").code == 0
    page = (tmp_path / "out/report.html").read_text()
    assert re.findall('class="file">figures/(.*?).svg<', page) == ["a-sweep", "b-sweep"]
    assert "report its folders alone" in page


def test_the_pareto_front_holds_the_rows_that_none_beats_in_both(add, tmp_path):
    for lr, (seconds, error) in enumerate([(1, 9), (2, 5), (3, 6), (4, 5), (5, 1), (0.5, 0.5)]):
        add(0, config__lr=lr, time__train_s=seconds, validation__score=error)
    add(1, config__lr=5, status="diverged")
    [section] = sections(collect([tmp_path]).runs)
    best = front(section, section.groups)
    assert [each.config["lr"] for each in best] == [0, 1, 4]


@pytest.mark.slow
def test_memory_and_the_valid_time_stand_in_every_file(add, cli, tmp_path):
    for lr in (0.1, 0.2):
        valid = {"steps": 30, "lyapunov_times": 1.375}
        add(0, config__lr=lr, accuracy__valid_time=valid, memory__saved_bytes=777 * 1024)
    assert cli("report", "runs", "hydra.run.dir=out").code == 0
    for name, memory in (("html", ">777<"), ("tex", "& 777 &"), ("csv", "795648")):
        text = (tmp_path / f"out/report.{name}").read_text()
        assert "1.375" in text
        assert memory in text
    pdf = (tmp_path / "out/figures/plant-sweep.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def add_long_run(add, seed, hellinger=0.5, **keys):
    points = [[0.0, 1.0], [0.0, 1.0]]
    far = {"kl": 1.0, "hellinger": hellinger, "second_truth": {"kl": 0.1, "hellinger": 0.1}}
    far["attractor"] = {"truth": points, "free": points, "axes": ["x", "z"]}
    add(seed, accuracy__long_run=far, **keys)


def test_attractors_whose_names_differ_only_at_the_end_can_be_told_apart(add, drawn):
    for alpha in (0.05, "auto"):
        forcing = {"name": "blend", "alpha": alpha}
        add_long_run(add, 0, config__model__name="output_recurrent", config__forcing=forcing)
    _, first, second = drawn()[0]["attractors"]
    assert first.endswith("forcing.alpha=0.05")
    assert second.endswith("forcing.alpha=auto")


def test_an_interval_of_the_hellinger_distance_ends_at_one(add, tmp_path):
    for seed, each in enumerate((0.7, 0.8, 0.9)):
        add_long_run(add, seed, each)
    [section] = sections(collect([tmp_path]).runs)
    [row] = table(section, SCORED).rows
    assert row[-1] == "0.80 (0.55 to 1.00)"


def test_own_classes_go_by_their_names_and_other_origins_are_marked(add, tmp_path):
    for path, few in (("a.Net", True), ("a.Other", False)):
        for loss in ({"name": "mae"}, {"_target_": "a.Mine"}):
            network = {"_target_": path, "name": "x"}
            add(0, config__model__network=network, config__loss=loss, accuracy__few_origins=few)
    add(0, parallelism={"work": None, "span": None})
    [section] = sections(collect([tmp_path]).runs)
    assert section.factors == ["model", "loss", "model.network", "origins"]
    assert [each.name for each in section.groups[1::3]] == [
        "loss=Mine network=Other origins=all",
        "loss=mse network=built-in origins=all",
    ]
    assert section.groups[0].name == "loss=Mine network=Net origins=few"
    assert "fewer free runs" in caption(section, table(section, SCORED))


def test_two_classes_of_one_name_are_not_pooled(add, tmp_path):
    for seed, path in enumerate(("a.Net", "b.Net")):
        add(seed, config__model__network={"_target_": path})
    [section] = sections(collect([tmp_path]).runs)
    assert [each.config["model.network"] for each in section.groups] == ["a.Net", "b.Net"]


def test_a_fields_free_runs_stand_beside_the_truth_on_its_scale(add, drawn):
    truth = [[0, 1, 2], [3, None, 5]]
    sample = {"target": "y", "field": {"steps": 20, "points": 30}}
    for rule, value in (("always", 9), ("never", 1)):
        field = {"truth": truth, "free": [[value] * 3] * 2}
        add(0, config__forcing__name=rule, accuracy__sample=sample, accuracy__field_sample=field)
    panels = drawn()[0]["field"]
    images = [panels[each].images[0] for each in ("truth", "hybrid", "hybrid+never")]
    assert [each.get_array()[2].tolist() for each in images] == [[2, 5], [9, 9], [1, 1]]
    assert {(*each.get_clim(), *each.get_extent()) for each in images} == {(0, 5, 0, 20, 0, 30)}


def test_whole_sequences_have_columns_where_they_are_scored(add, tmp_path):
    add(0, accuracy__sequence_accuracy={"forced": 0.75, "free": 0.25})
    header, [row], _ = table(*sections(collect([tmp_path]).runs), SCORED)
    assert (header[-2:], row[-2:]) == (["sequences, forced", "sequences, free"], ["0.75", "0.25"])
