import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.figure import Figure as Canvas
from running import SMALL, record_in
from scipy import stats

import tfbptt
from tfbptt.core.records import SWEEP
from tfbptt.core.stats import NON_NEGATIVE, SHARE, interval
from tfbptt.report.numbers import cell
from tfbptt.report.render import lay_out
from tfbptt.report.runs.collect import collect
from tfbptt.report.runs.figures import figures_of
from tfbptt.report.runs.groups import sections
from tfbptt.report.runs.latex import latex
from tfbptt.report.runs.measures import MEASURES, SCORED
from tfbptt.report.runs.tables import table
from tfbptt.report.sweep import by_slug

HOSTILE = "=1+<script>x</script> \\input{/x} $a_b^c$ 5% & #{~} [*] --\x1b\n|"


def rows_of(folder, measure):
    return tfbptt.results(folder).query("measure == @measure")


def test_groups_differ_in_what_was_swept_with_intervals_over_seeds(add, tmp_path):
    scores = {0.1: [1.0, 2.0, 4.0], 0.02: [7.0]}
    for lr, values in scores.items():
        for seed, value in enumerate(values):
            add(seed, config__lr=lr, accuracy__free=value)
    single, three = rows_of(tmp_path, "free").itertuples()
    assert (three.lr, three.n, three.mean) == (0.1, 3, pytest.approx(7 / 3))
    expected = stats.ttest_1samp(scores[0.1], 0).confidence_interval()
    assert (three.low, three.high) == pytest.approx(expected)
    assert (single.lr, single.n, single.mean, pd.isna(single.low)) == (0.02, 1, 7.0, True)


def test_rows_are_named_by_the_keys_that_tell_them_apart(add, tmp_path):
    add(0, config__model__cell="gru")
    add(0, config__model={"name": "output_recurrent", "width": 4})
    [section] = sections(collect([tmp_path]).runs)
    assert section.factors == ["model"]
    add(0, config__model__cell="gru", config__optimizer__eps=0.5)
    [section] = sections(collect([tmp_path]).runs)
    assert [each.name for each in section.groups] == [
        "output_recurrent",
        "hybrid optimizer.eps=0.5",
        "hybrid",
    ]


def test_different_data_is_never_pooled_and_a_moved_file_is(add, tmp_path):
    for seed, (content, path) in enumerate([("a", "x.csv"), ("a", "moved.csv"), ("b", "x.csv")]):
        add(seed, data__files=[content], data__checksum=content, config__data__path=path)
    rows = rows_of(tmp_path, "free")
    assert list(zip(rows.checksum, rows.n, strict=True)) == [("a", 2), ("b", 1)]
    assert rows.data.nunique() == 2


def test_timings_are_pooled_only_on_equal_hardware(add, tmp_path, real_record):
    add(0, time__step_ms=1.0)
    add(1, time__step_ms=3.0)
    others = {"device_name": "another", "threads": 2, "shared": True, "processes": 2}
    for seed, (key, value) in enumerate(others.items(), 2):
        add(seed, time__step_ms=10.0 * seed, **{f"hardware__{key}": value})
    add(6, time__step_ms=60.0, engine="fused")
    add(8, time__step_ms=80.0, time__busy="in use")
    add(7, time__step_ms=70.0, hardware__earlier=[real_record["hardware"] | others])
    timings = rows_of(tmp_path, "step_ms")
    assert sorted(timings["mean"]) == [2.0, 20.0, 30.0, 40.0, 50.0, 60.0, 80.0]
    assert list(timings[timings.hardware.str.contains("shared machine")]["mean"]) == [40.0]
    assert list(rows_of(tmp_path, "free").n) == [9]


@pytest.mark.slow
@pytest.mark.parametrize("busy", [None, "in use"])
def test_a_figure_of_times_from_a_busy_machine_says_so_itself(add, tmp_path, cli, busy):
    for length in (8, 16):
        add(0, time__busy=busy, config__data__length=length)
    assert cli("report", "runs", "hydra.run.dir=out").code == 0
    [figure] = tmp_path.glob("out/figures/*-sweep.svg")
    assert ("busy machine" in figure.read_text()) == bool(busy)


def test_a_run_in_two_folders_is_one_sample(add, tmp_path):
    shutil.copytree(add(0), tmp_path / "copy")
    add(1)
    (tmp_path / "runs/loop").symlink_to(tmp_path)
    assert set(tfbptt.results(tmp_path, tmp_path / "runs").n) == {2}


def test_a_diverged_run_is_counted_and_its_row_stands_last(add, tmp_path):
    add(0, config__lr=0.1, accuracy__free=0.001)
    add(1, config__lr=0.1, status="diverged")
    add(0, config__lr=0.2, accuracy__free=9.0)
    [section] = sections(collect([tmp_path]).runs)
    assert [row[1:3] for row in table(section, SCORED).rows] == [
        ["0.2", "1"],
        ["0.1", "1 (1 diverged)"],
    ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: '{"format": 1}',
        lambda text: '{"format": 99}',
        lambda text: text.replace('"step_ms": ', '"step_ms": "fast", "x": '),
        lambda text: text.replace('"step_ms": ', '"step_ms": NaN, "x": '),
        lambda text: text.replace('"step_ms": ', '"step_ms": 1e200, "x": '),
        lambda text: text.replace('"span": ', '"span": "long", "x": '),
        lambda text: text.replace('"checksum": ', '"x": '),
        lambda text: text.replace('"config": ', '"config": 3, "x": '),
        lambda text: text.replace('"accuracy": ', '"x": '),
        lambda text: text.replace('"finished"', '"done"'),
    ],
)
def test_a_damaged_record_is_named_and_skipped(damage, add, tmp_path):
    add(0)
    file = add(1) / "result.json"
    file.write_text(damage(file.read_text()))
    with pytest.warns(UserWarning, match=re.escape(str(file))):
        assert set(tfbptt.results(tmp_path).n) == {1}


@pytest.mark.slow
def test_a_sweep_s_report_lists_failed_diverged_missing_and_damaged_runs(cli, tmp_path):
    keys = [*SMALL, "steps=2", "hydra.run.dir=sweep"]
    cli("train", "-m", *keys, "seed=0,1,2,3")
    cli("train", "-m", *keys, "lr=1e30,-1")
    [missing], [damaged] = (tmp_path.glob(f"sweep/seed-{seed}_*") for seed in (2, 3))
    shutil.rmtree(missing)
    (damaged / "result.json").write_text("{")
    run = cli("report", "sweep", "hydra.run.dir=out")
    assert run.code == 0
    page = (tmp_path / "out/report.html").read_text()
    for text in (run.out, page):
        assert "5 runs: 2 finished, 1 diverged, 1 failed, 1 missing." in text
        for part in (missing.name, damaged.name, "lr=-1.0 is out of range", "2 (1 missing)"):
            assert part in text
    with pytest.warns(UserWarning, match="damaged"):
        frame = tfbptt.results("sweep")
    saved = pd.read_csv(tmp_path / "out/report.csv", dtype={"checksum": str})
    pd.testing.assert_frame_equal(saved, frame, check_dtype=False)
    scores = [record_in(each)["accuracy"]["free"] for each in tmp_path.glob("sweep/seed-[01]_*")]
    assert frame.query("measure == 'free' and lr == 0.01")["mean"].item() == pytest.approx(
        sum(scores) / 2
    )


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, _attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def hostile_report(add, cli, tmp_path):
    names = {"data__name": HOSTILE, "accuracy__unit": HOSTILE, "hardware__device_name": HOSTILE}
    for value in (HOSTILE, "plain"):
        add(0, config__model__name=value, **{f"config__{HOSTILE}": value}, **names)
    add(1, status="failed", error=HOSTILE)
    run = cli("report", "runs", "hydra.run.dir=out")
    assert run.code == 0
    assert "\x1b" not in run.out
    return tmp_path / "out"


@pytest.mark.slow
def test_names_stay_text_in_every_file(hostile_report):
    page = Page((hostile_report / "report.html").read_text())
    assert "script" not in page.tags
    assert HOSTILE in page.text
    figures = list(hostile_report.glob("figures/*.svg"))
    assert len(figures) == 8
    for each in figures:
        assert "<script>" in "".join(ElementTree.parse(each).getroot().itertext())
        assert each.with_suffix(".pdf").exists()
    with (hostile_report / "report.csv").open(newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert f"'{HOSTILE}" in cells
    assert not [each for each in cells if each.startswith("=")]
    tex = (hostile_report / "report.tex").read_text()
    assert r"\input" not in tex
    assert r"\textbackslash{}input\{/x\} \$a\_b\textasciicircum{}c\$ 5\% \& \#" in tex


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_two_reports_and_a_figure_compile_in_one_paper(hostile_report):
    [section] = sections(collect([hostile_report.parent / "runs"]).runs)[:1]
    (hostile_report / "other.tex").write_text(latex(by_slug([section]), "other"))
    label = re.search(r"\\label\{tab:other:(.*?)\}", latex(by_slug([section]), "other"))[1]
    figure = next(hostile_report.glob("figures/*.pdf")).name
    (hostile_report / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        rf"\input{{report.tex}}\input{{other.tex}}\includegraphics{{figures/{figure}}}"
        rf"\ref{{tab:{label}}} \ref{{tab:runs:{label}}} \ref{{tab:other:{label}}}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    for _ in range(2):  # the second run reads the labels
        done = subprocess.run(command, cwd=hostile_report, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
    assert not re.search("multiply.defined|undefined", done.stdout), done.stdout


@pytest.mark.parametrize(
    ("mean", "half", "text"),
    [(0.98765, 0.0123, "0.988 ± 0.012"), (1234.5, 56.7, "1,234 ± 57"), (0.5, 0, "0.5")],
)
def test_a_mean_has_the_digits_that_its_interval_supports(mean, half, text):
    assert cell({"mean": mean, "low": mean - half, "high": mean + half}, NON_NEGATIVE) == text


def test_single_missing_tiny_and_huge_values_are_shown():
    values = [0.68, 0.69, 0.70], [0.4982], [1.0], [], [1e-12], [3e30, 1e30]
    *cells, huge = (cell(interval(each), NON_NEGATIVE) for each in values)
    assert cells == ["0.690 ± 0.025", "0.4982", "1", "–", "1e-12"]
    assert cell(interval([0.99997, 1, 1]), SHARE) == "1.000"
    assert huge.startswith("2e+30 (0 to ")


@pytest.mark.parametrize(
    ("metric", "text"), [("rmse", "0.8 (0.0 to 2.1)"), ("accuracy", "0.8 (0.0 to 1.0)")]
)
def test_an_interval_is_shown_only_as_far_as_the_score_can_go(metric, text, add, tmp_path):
    for seed, value in enumerate([0.7, 0.9]):
        add(seed, accuracy__metric=metric, accuracy__free=value, time__step_ms=value)
    [section] = sections(collect([tmp_path]).runs)
    header, [row], _ = table(section, MEASURES.values())
    assert row[header.index("test, free")] == text
    assert row[header.index("step ms")] == "0.8 (0.0 to 2.1)"
    [figure] = (each for each in figures_of(section) if each.name == "free")
    lay_out(figure).draw(canvas := Canvas())
    assert canvas.axes[0].lines[0].get_xdata()[0] == 0  # where the interval's bar begins
    assert rows_of(tmp_path, "free").low.item() < 0


def test_every_latex_table_has_a_label_of_its_own(add, tmp_path):
    for n in range(41):
        add(0, config__lr=n)
    add(0, data__name="Plant%", data__checksum="other")
    text = latex(by_slug(sections(collect([tmp_path]).runs)), "mine")
    labels = re.findall(r"\\label\{([a-z0-9:-]+)\}", text)
    assert len(set(labels)) == text.count(r"\begin{table}") == 6
    assert "tab:mine:plant:scores" in labels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No folder is given"),
        (["nowhere"], "is not a folder"),
        (["."], "No run was found"),
        ([".", "name=a_b"], "cannot stand in a LaTeX label"),
    ],
)
def test_nothing_to_report_is_an_error(arguments, message, cli, tmp_path):
    run = cli("report", *arguments)
    assert run.code == 2
    assert message in run.err
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.parametrize("record", ["compare.json", "claims.json"])
def test_another_commands_page_is_never_overwritten(record, cli, tmp_path):
    (tmp_path / "done").mkdir()
    for name in (record, "report.html"):
        (tmp_path / "done" / name).write_text("kept")
    done = cli("report", "done", "hydra.run.dir=done")
    assert done.code == 2
    assert "a report.html of its own" in done.err
    assert (tmp_path / "done/report.html").read_text() == "kept"


@pytest.mark.parametrize("damage", [{"config": {}}, {"config": 3}, {"data": {"name": "a"}}])
def test_a_damaged_plan_is_named_and_skipped(damage, add, real_record, tmp_path):
    add(0)
    planned = {key: real_record[key] for key in ("identity", "config", "data")} | damage
    (tmp_path / SWEEP).write_text(json.dumps({"format": 1, "runs": {"later": planned}}))
    with pytest.warns(UserWarning, match=f"{SWEEP} is damaged"):
        assert set(tfbptt.results(tmp_path).missing) == {0}
