"""The three sentences that a report opens with, its marked cells, and the user's names."""

import shutil
from pathlib import Path

import pytest

from tfbptt.commands.report import write_report
from tfbptt.core.errors import UserError
from tfbptt.report.runs.answers import answers, answers_under, best_cells
from tfbptt.report.runs.collect import collect
from tfbptt.report.runs.groups import sections
from tfbptt.report.runs.tables import caption, main_measures, table
from tfbptt.report.runs.tidy import tidy
from tfbptt.report.summary import Best


@pytest.fixture
def row(add):
    """Writes a rule's seeds, whose validation scores and step times scatter by `scatter`."""

    def write(rule, score=1.0, ms=1.0, span=10, seeds=3, scatter=0.01, **more):
        for seed in range(seeds):
            luck = 1 + scatter * (seed - (seeds - 1) / 2)
            keys = {"validation__score": score * luck, "time__step_ms": ms * luck}
            keys |= {"time__busy": None, "engine": "fused", "parallelism__span": span}
            add(seed, config__forcing={"name": rule}, **keys | more)

    return write


@pytest.fixture
def said(tmp_path):
    def read(labels=None):
        [section] = sections(collect([tmp_path]).runs, labels)
        header, rows, _ = table(section, main_measures(section))
        marked = {
            (cells[header.index("forcing")], header[n])
            for cells in rows
            for n, cell in enumerate(cells)
            if isinstance(cell, Best)
        }
        return dict(answers(section)), marked

    return read


def test_each_leader_is_named_with_its_margin_and_the_test_part_has_no_say(row, said, real_record):
    row("always", score=2.0, ms=1.0, span=10, accuracy__free=0.001, accuracy__forced=0.001)
    row("never", score=1.5, ms=3.0, span=40, accuracy__free=99.0, accuracy__overflowed=True)
    lines, marked = said()
    metric = real_record["accuracy"]["metric"].upper()
    assert lines == {
        "Use hybrid+never": "it has the best validation score. It costs 3 ms a training step "
        "(3 times teacher forcing's) and a span of 40 (4 times teacher forcing's).",
        "Most accurate": f"+never, with a validation {metric} of 1.50 against 2 for teacher "
        "forcing (25% less).",
        "Fastest": "teacher forcing, with 1 ms a training step against 3 for +never (3 times as "
        "fast).",
        "Most parallel": "teacher forcing, with a span of 10 against 40 for +never (4 times "
        "shorter).",
    }
    assert marked == {("never", "validation"), ("always", "step ms"), ("always", "span")}


def test_rows_tie_where_their_intervals_overlap(row, said):
    row("always", score=1.02)
    row("never", score=1.0)
    row("detached", score=2.0)
    lines, marked = said()
    assert lines["Most accurate"].startswith("+never, with")
    assert lines["Most accurate"].endswith("+detached (50% less); teacher forcing ties with it.")
    assert lines["Most parallel"].endswith("a span of 10; the 2 other rows tie with it.")
    assert {rule for rule, column in marked if column == "validation"} == {"always", "never"}


def test_the_shortest_unroll_is_named_among_rows_that_are_as_good_and_not_just_noisy(add, said):
    for unroll, scores in {2: (1, 3, 5), 4: (1, 1.03, 1.06), 8: (0.97, 1, 1.03)}.items():
        rule = {"name": "never", "unroll": unroll}
        for seed, score in enumerate(scores):
            add(seed, config__forcing=rule, forcing=rule, validation__score=score)
    add(0, config__forcing={"name": "always"}, validation__score=9)
    lines, _ = said()
    assert "2 other rows tie with it" in lines["Most accurate"]
    assert "It unrolls 4 steps." in lines["Use hybrid+never K=4"]


def test_of_rows_that_are_as_accurate_the_faster_is_advised(row, said):
    row("always", score=1.02, ms=1.0)
    row("never", score=1.0, ms=2.0)
    label, text = next(iter(said()[0].items()))
    assert label == "Use hybrid" and "cheapest" in text and "trains by teacher forcing" in text


def test_a_tie_of_all_rows_shows_no_margin_and_blames_the_seeds(row, said):
    row("always", score=2.0, seeds=2, scatter=0.5)
    row("never", score=1.0, seeds=2, scatter=0.5)
    text = said()[0]["Most accurate"]
    assert "%" not in text and text.endswith("the seeds are too few to tell them apart.")


def test_one_seed_gives_no_sure_lead_but_a_count_is_exact(row, said):
    row("always", score=9.0, seeds=1)
    row("never", ms=9.0, span=90, seeds=1)
    advice, *leads = said()[0].values()
    assert "on one seed" in advice and ["luck" in each for each in leads] == [True, True, False]


def test_a_higher_accuracy_wins(row, said):
    row("always", score=0.5, accuracy__metric="accuracy")
    row("never", score=0.9, accuracy__metric="accuracy")
    text = said()[0]["Most accurate"]
    assert text.startswith("+never, with") and "40 points higher" in text


@pytest.mark.parametrize(
    ("first", "second", "why"),
    [
        ({}, {"hardware__device_name": "another"}, "same hardware"),
        ({}, {"time__busy": "in use"}, "same conditions"),
        ({"time__busy": "in use"}, {"time__busy": "in use"}, "other work"),
        ({"hardware__shared": True}, {"hardware__shared": True}, "other work"),
    ],
)
def test_times_of_unlike_or_busy_hardware_are_never_ranked(first, second, why, row, said):
    row("always", **first)
    row("blend", ms=2.0, **first)
    row("never", ms=5.0, **second)
    lines, marked = said()
    assert lines["Fastest"].startswith("not ranked") and why in lines["Fastest"]
    assert "step ms" not in {column for _, column in marked}


def test_what_makes_a_lead_unfair_is_said(row, said):
    row("always", parameters=100)
    row("never", ms=9.0, parameters=150, engine="loop")
    lines, _ = said()
    assert lines["Fastest"].endswith("A Python loop slows hybrid+never down.")
    assert "100 to 150 parameters" in lines["Unequal sizes"]


def test_whole_fits_are_ranked_where_a_step_is_unlike_work(row, said):
    row("always", ms=1.0, time__train_s=8.0, config__steps=8000)
    row("never", ms=2.0, time__train_s=2.0, config__steps=1000)
    assert said()[0]["Fastest"].startswith("+never steps=1000, with 2 s of training against 8")


def test_a_row_with_a_diverged_run_wins_nothing(row, add, said):
    row("always", score=2.0)
    row("blend", score=3.0)
    row("never", score=0.1, ms=0.1, span=1)
    add(3, config__forcing={"name": "never"}, status="diverged")
    lines, marked = said()
    assert "never" not in str(lines) + str(marked)


def test_rows_are_ranked_within_their_task(row, said):
    for length, best in ((8, "always"), (16, "never")):
        for rule in ("always", "never"):
            row(rule, score=length * (1 if rule == best else 1.5), config__data__length=length)
    lines, marked = said()
    assert lines["Most accurate at data.length=16"].startswith("+never, with")
    assert {("always", "validation"), ("never", "validation")} <= marked


def test_only_a_comparison_ranks_the_accuracy_of_its_runs(tmp_path):
    released = Path(__file__).parents[1] / "released/d835dd5/halving"
    folder = shutil.copytree(released, tmp_path / "compared")

    def answered():
        [section] = sections(collect([tmp_path]).runs)
        return dict(answers(section)), {key for _, key in best_cells(section)}

    lines, marked = answered()
    assert lines["Most accurate"].startswith("not ranked") and "validation" not in marked
    assert str(folder / "report.html") in next(iter(lines.values()))
    assert not any(label.startswith("Use") for label in lines)
    assert "span" in marked
    # The same runs are ranked once no comparison claims them.
    (folder / "compare.json").unlink()
    lines, marked = answered()
    assert "Runs of a comparison" not in lines and "validation" in marked


def test_a_forced_first_that_follows_the_rule_is_in_no_name_and_no_column(add, tmp_path):
    def section_with(rule, share):
        add(0, config__forcing={"name": rule}, config__forced_first=share)
        return sections(collect([tmp_path]).runs)[0]

    section_with("always", 0.0)
    cells = table(section := section_with("never", 0.25), [])
    assert [each.name for each in section.groups] == ["hybrid", "hybrid+never"]
    assert "forced_first" not in cells.header and "forced_first" in caption(section, cells)
    assert set(tidy([section]).forced_first) == {0, 0.25}
    assert section_with("never", 0.5).groups[1].name == "hybrid+never forced_first=0.25"


def test_a_model_that_reads_no_outputs_is_never_called_teacher_forcing(row, said):
    for rule, score in (("always", 1), ("never", 2)):
        row(rule, score, config__model={"name": "hidden_recurrent"})
    assert said()[0]["Most accurate"].startswith("hidden_recurrent, with")
    assert "has no unroll length" in said()[0]["Use hidden_recurrent"]


def test_the_advice_names_a_rule_that_all_rows_share(row, tmp_path):
    row("never", 1, config__lr=0.1)
    row("never", 2, config__lr=0.2)
    [section] = sections(collect([tmp_path]).runs)
    assert next(answers(section))[0] == "Use hybrid+never lr=0.1"


def test_a_lone_row_is_not_ranked(row, tmp_path):
    row("always")
    assert answers_under(tmp_path) == []


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ({"always": "Forced", "hybrid+never": "BPTT"}, ["Forced lr=1", "BPTT lr=1", "BPTT lr=2"]),
        ({"hybrid": "Net"}, ["Net lr=1", "Net+never lr=1", "Net+never lr=2"]),
        ({"never": "B", "never+2": "Fast"}, ["hybrid lr=1", "B lr=1", "Fast"]),
    ],
)
def test_a_label_replaces_the_values_that_it_names(labels, names, row, tmp_path):
    for rule, lr in (("always", 1), ("never", 1), ("never", 2)):
        row(rule, seeds=1, config__lr=lr)
    [section] = sections(collect([tmp_path]).runs, labels)
    assert [each.name for each in section.groups] == names
    assert [each[0] for each in table(section, []).rows] == names


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"nevr": "BPTT"}, "The values are: always, hybrid, never"),
        ({"always": "A", "never": "A"}, "several rows the name A"),
        (["A", "B"], "must map values to names"),
        ({"always": ""}, "must map values to names"),
    ],
)
def test_labels_that_cannot_serve_are_refused(labels, message, row, tmp_path):
    row("always", seeds=1)
    row("never", seeds=1)
    with pytest.raises(UserError, match=message):
        write_report(tmp_path / "runs", folder=tmp_path / "out", labels=labels)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_terminal_and_the_page_open_with_the_answers_in_the_users_words(row, cli, tmp_path):
    named = {"data__name": "kuramotosivashinsky"}
    row("always", score=2.0, **named)
    row("never", ms=3.0, **named)
    run = cli("report", "runs", "labels={always: Teacher forcing, never: BPTT}", "hydra.run.dir=a")
    assert run.out.split()[:4] == ["kuramoto_sivashinsky", "Use", "BPTT:", "it"]
    page = (tmp_path / "a/report.html").read_text()
    assert "<h1>Runs compared on kuramoto_sivashinsky</h1>" in page
    assert page.index("Most parallel:") < page.index("<table") < page.index("<figure")
    assert r"BPTT & hybrid & never & 3 & \textbf{1.000" in (tmp_path / "a/report.tex").read_text()
    for name in ("free", "pareto", "curves"):
        text = (tmp_path / f"a/figures/kuramotosivashinsky-{name}.svg").read_text()
        assert ">Teacher forcing<" in text and "hybrid" not in text
    labels = {"always": "Teacher forcing", "never": "BPTT"}
    result = write_report("runs", folder="b", labels=labels)
    assert (result.folder / "report.html").read_text() == page
    assert "Most accurate: BPTT" in repr(result)
