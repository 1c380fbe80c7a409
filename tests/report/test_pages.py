"""The pages of `claims`, `compare` and `report`, as files and in a browser."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from running import small_fit

from tfbptt.report.claims import write_claims_page
from tfbptt.report.compare import write_compare_page
from tfbptt.report.compare_figures import autocorrelation
from tfbptt.report.runs.figures.free_runs import so_far

TARGET, INPUT, FILE = "<script>$a_b$", "_in $ <b>", "<script>" + "long_name" * 12 + "$.csv"
QUICK = "steps=4", "seeds=2", "trials=1", "validations=2", "model.width=4", "hydra.run.dir=out"
PHONE, PROJECTOR = 320, 1920


def figure_texts(file):
    return ["".join(each.itertext()) for each in ElementTree.parse(file).findall(".//{*}text")]


@pytest.fixture
def compared(cli, tmp_path):
    """A comparison on a table with awkward names."""
    x = np.random.default_rng(0).normal(size=400)
    rows = np.stack([x, np.convolve(x, [0, 1, 0.5])[:400]], 1)
    np.savetxt(tmp_path / FILE, rows, delimiter=",", header=f"{INPUT},{TARGET}", comments="")
    data = f"data.path={FILE}", f"data.targets=[{TARGET}]", f"data.inputs=[{INPUT}]"
    arms = "arms=[output_recurrent,hidden_recurrent,output_recurrent+scheduled]"
    result = cli("compare", "data=table", *data, arms, *QUICK)
    assert result.code == 0, result.err
    assert "report.html" in result.out
    return tmp_path / "out"


def test_the_comparison_is_drawn_from_its_records_and_names_stay_text(compared):
    page = (compared / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;$a_b$" in page
    assert "_in $ &lt;b&gt;" in page
    for name in ("forced", "free", "horizon", "wall_time", "span"):
        assert "hidden_recurrent" in figure_texts(compared / f"figures/{name}.svg")
    assert TARGET in figure_texts(compared / "figures/prediction_hidden_recurrent.svg")
    for colour, arm in re.findall(r'--arm: (#\w+)">(.*?)<', page):
        for file in compared.glob(f"figures/prediction_{arm.replace('+', '_')}.svg"):
            assert colour.lower() in file.read_text()

    residuals = [set(figure_texts(each)) for each in compared.glob("figures/residuals_*")]
    assert [{"forced", "free", "autocorrelation"} <= each for each in residuals] == [True, True]

    moved = Path(shutil.move(compared, compared.with_name("moved")))
    record = json.loads((moved / "compare.json").read_text())
    record["arms"][0]["free"] = {"mean": 12345.0, "low": 12000.0, "high": 12690.0}
    record["arms"][0]["forced"] = {"mean": 0.91, "low": -1.247, "high": 3.067}
    (moved / "compare.json").write_text(json.dumps(record))
    page = write_compare_page(moved).read_text()
    assert "12,345 ± 345" in page
    assert "0.9 (0.0 to 3.1)" in page
    assert "12,345" in figure_texts(moved / "figures/free.svg")


def test_a_comparisons_page_opens_with_the_advice_and_the_ladder(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "format1/comparison", tmp_path / "old")
    record = json.loads((folder / "compare.json").read_text())
    rung = {"model": "output_recurrent", "runs": record["arms"][0]["runs"], "saved_bytes": 2048}
    record["ladder"] = [
        rung
        | {"unroll": k, "validation": 1 / k, "step_ms": 0.5, "span": 700 * k}
        | {key: {"mean": 1 / k, "low": None, "high": None} for key in ("free", "ratio")}
        for k in (1, 4, 12)
    ]
    record["ladder"][-1] |= {"validation": None, "free": dict.fromkeys(("mean", "low", "high"))}
    record["recommendation"] |= {"unroll": 4, "text": "The advice."}
    (folder / "compare.json").write_text(json.dumps(record))
    page = write_compare_page(folder).read_text()
    order = ["The advice.", "figures/ladder.svg", "K = 12, full BPTT", "<h2>Findings"]
    assert sorted(order, key=page.index) == order
    marked = re.findall('"best">(.*?)<', page[: page.index("Scores are")])
    assert marked == ["K = 4", "0.25", "0.25", "0.25", "0.5", "2,800", "2"]
    texts = figure_texts(folder / "figures/ladder.svg")
    assert texts.count("teacher forcing") == texts.count("full BPTT") == 4
    assert "advised: K = 4" in texts and {"Free error", "validation"} <= {*texts}
    assert "A cross marks" in page


@pytest.mark.slow
def test_a_comparisons_times_name_engine_and_device_and_are_not_pooled(compared):
    def page_with(change, race=None):
        record = json.loads((compared / "compare.json").read_text())
        (compared / "compare.json").write_text(json.dumps(record | {"race": race}))
        for file in compared.glob("*recurrent*/*/result.json"):
            record = json.loads(file.read_text())
            change(record)
            file.write_text(json.dumps(record))
        page = write_compare_page(compared).read_text()
        times = page[page.index(">All arms</h2>") :].split("<figure")[0]
        cells = re.sub('<strong class="best">(.*?)</strong>', r"\1", times)
        rows = [re.findall("<td.*?>(.*?)</td>", row) for row in re.findall("<tr><td.*", cells)]
        machines = dict(re.findall('"note machine">(.*?): (.*?)[;.](?: engine.*)?</p>', times))
        return page, rows, machines

    page, rows, machines = page_with(lambda record: record.update(engine="loop"))
    # Under teacher forcing the output-recurrent net has no steps to loop over.
    assert [row[-1] for row in rows[:3]] == ["loop", *["loop (Python loop)"] * 2]
    assert (
        json.loads((compared / "compare.json").read_text())["hardware"]["device_name"]
        in machines["Timed on"]
    )
    assert "loop (Python loop) for hidden_recurrent, output_recurrent+scheduled." in page
    assert "To target" in page

    def disturb(record):
        slowed = record["model"] == "hidden_recurrent" and record["seed"] == 1
        record["time"] |= {"step_ms": 900 if slowed else 7, "busy": "in use" if slowed else None}

    page, rows, machines = page_with(disturb)
    assert ("hidden_recurrent" in rows[1][0], rows[2][0]) == (True, "")
    assert [(row[-2], row[-1]) for row in rows[1:3]] == [
        ("7", "A loop (Python loop) (1 seed)"),
        ("900", "B loop (Python loop) (1 seed)"),
    ]
    assert machines["B"] == f"{machines['A']}, busy machine"
    assert "other conditions: 1 of the runs" in page
    assert "To target" not in page

    card = json.loads((compared / "compare.json").read_text())["hardware"] | {"device_name": "Card"}
    race = {"hardware": card, "disturbed": "in use", "step_ms": {}}
    page, rows, machines = page_with(disturb, race)
    letter, engine = rows[1][-1].split(" ", 1)
    assert engine == "loop (Python loop)"
    assert re.fullmatch("Card, .*, busy machine", machines[letter])


@pytest.mark.slow
def test_one_long_run_is_scored_so_far_and_its_samples_give_the_records_scores(cli):
    rows = np.random.default_rng(0).normal(size=(900, 2)).cumsum(0)
    np.savetxt("walk.csv", rows, delimiter=",", header="x,y", comments="")
    data = "data=table", "data.path=walk.csv", "data.inputs=[x]", "data.targets=[y]"
    assert cli("compare", *data, "arms=[hybrid]", *QUICK).code == 0
    assert "length of the free run" in figure_texts("out/figures/horizon.svg")
    for run in ("hybrid/trial0-seed0", "linear"):
        accuracy = json.loads(Path(f"out/{run}/result.json").read_text())["accuracy"]
        assert so_far(accuracy["by_horizon"], "rmse")[-1] == pytest.approx(accuracy["free"])
        for kind in ("forced", "free"):
            residuals = np.subtract(accuracy["sample"]["truth"], accuracy["sample"][kind])
            assert np.sqrt(np.mean(residuals**2)) == pytest.approx(accuracy[kind], rel=1e-4)


def test_autocorrelation_keeps_a_gap_in_its_place():
    assert autocorrelation(np.array([6.0, 4, 6, 4]), 2) == pytest.approx([-0.75, 0.5])
    assert autocorrelation(np.array([1, np.nan, -1]), 2) == pytest.approx([0, -0.5])
    assert autocorrelation(np.ones(4), 1) == [0]


@pytest.mark.slow
def test_diverged_arms_stay_on_the_page(cli):
    assert (
        cli("compare", "data=plant", "data.length=8", "lr=1e9", "arms=[hybrid]", *QUICK).code == 0
    )
    assert "0 (2 diverged)" in Path("out/report.html").read_text()
    assert "diverged" in figure_texts("out/figures/free.svg")


@pytest.mark.slow
def test_a_free_run_of_text_is_never_shown_as_a_likelihood(cli):
    Path("text.txt").write_text("the quick brown fox jumps over the lazy dog. " * 60)
    result = cli("compare", "data=text", "data.path=text.txt", "arms=[hybrid]", *QUICK)
    assert result.code == 0, result.err
    found = figure_texts("out/figures/free.svg")
    assert "symbol accuracy" in found
    assert not any("NLL" in each or each == "diverged" for each in found)


def test_pages_need_no_torch():
    code = "import sys, tfbptt.report.claims, tfbptt.report.compare; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium refuses to start its sandbox as root.
        opened = playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.geteuid() != 0
        )
        yield opened
        opened.close()


def check_in(browser, file, width):
    """Gives the page's text."""
    page, complaints, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri(), wait_until="networkidle")
    assert complaints == []
    assert requests == [file.as_uri()]
    too_wide = page.evaluate(
        """() => [...document.querySelectorAll("body *:not(svg *)")]
            .filter(each => each.getBoundingClientRect().right > innerWidth + 0.5)
            .map(each => each.outerHTML.slice(0, 80))"""
    )
    assert too_wide == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0
    assert page.locator("figure svg").count() >= 4
    return page.locator("body").text_content()


@pytest.mark.slow
def test_both_pages_open_cleanly_in_a_browser(browser, compared, cli, tmp_path):
    small = "lengths=[16,64]", "linear_time.timed_lengths=[16,64]", "decoupling.timed_length=16"
    assert cli("claims", "steps=1", "seeds=2", *small, "hydra.run.dir=claims").code == 0
    record = json.loads(Path("claims/claims.json").read_text())
    record["hardware"][0]["device_name"] = FILE
    Path("claims/claims.json").write_text(json.dumps(record))
    # Alone in another folder, a page has nothing beside it to lean on.
    pages = write_claims_page(Path("claims")), compared / "report.html"
    claims, comparison = (
        Path(shutil.copy(each, tmp_path / f"{n}.html")) for n, each in enumerate(pages)
    )
    for width in (PHONE, PROJECTOR):
        text = check_in(browser, claims, width)
        assert FILE in text
        assert all(each["title"] in text for each in record["claims"])
        text = check_in(browser, comparison, width)
        assert all(each in text for each in (FILE, TARGET, INPUT))


@pytest.mark.slow
def test_the_tables_of_a_sweep_over_many_keys_fit_a_laptop(browser, cli, tmp_path):
    record = small_fit(tmp_path / "fit")()
    for n in range(4):
        config = record["config"]
        config["seed"], config["lr"] = n % 2, 0.003 * (1 + n // 2)
        config["model"] |= {"width": 64 + n // 2, "output_lags": 1 + n // 2}
        config["data"]["batch_size"] = config["optimizer"]["weight_decay"] = 1 + n // 2
        record["identity"], record["accuracy"]["free"] = str(n), 1 + n / 100
        (folder := tmp_path / f"runs/{n}").mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(record))
    assert cli("report", "runs", "hydra.run.dir=out").code == 0
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.goto((tmp_path / "out/report.html").as_uri())
    hidden = "boxes => boxes.map(each => each.scrollWidth - each.clientWidth)"
    assert page.locator(".scroll").evaluate_all(hidden) == [0, 0]
    for width in (PHONE, PROJECTOR):
        check_in(browser, tmp_path / "out/report.html", width)
