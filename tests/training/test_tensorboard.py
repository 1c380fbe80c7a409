import json
import re
import shutil
import signal
import sys
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager

import pytest
from running import ending, records_under, small_fit, started, until

from tfbptt.core.records import flatten
from tfbptt.execution.signals import Interrupted
from tfbptt.report.averaged_events import AVERAGED, write_averaged_events

pytestmark = pytest.mark.slow

MODELS = ["output_recurrent", "hidden_recurrent", "hybrid"]
MEASURES = {"accuracy/forced", "accuracy/free", "time/train_s", "time/step_ms", "parallelism/span"}
OVERVIEW = {
    "Overview/best_validation_accuracy": "validation.score",
    "Overview/span": "parallelism.span",
    "Overview/step_ms": "time.step_ms",
}


@contextmanager
def tensorboard(folder, *options):
    """Gives a real TensorBoard's address."""
    options = ["--host=127.0.0.1", "--port=0", "--reload_interval=1", *options]
    with started(
        f"--logdir={folder}", *options, command=[sys.executable, "-m", "tensorboard.main"]
    ) as server:
        found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stdout)
        yield next(each for each in found if each)[0]


def ask(address, route, body=None, **query):
    request = urllib.request.Request(
        f"{address}/data/{route}?{urllib.parse.urlencode(query)}",
        None if body is None else json.dumps(body).encode(),
        {"Content-Type": "text/plain"},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    home = tmp_path_factory.mktemp("board")
    keys = [f"model={','.join(MODELS)}", "data.length=16,64", "steps=20", "hydra.run.dir=sweep"]
    with started("train", "-m", *keys, cwd=home) as process:
        code, output = ending(process)
    assert code == 0, output
    assert f"tensorboard --logdir {home / 'sweep' / AVERAGED}" in output
    return home / "sweep"


@contextmanager
def loaded(folder, runs):
    with tensorboard(folder) as address:
        until(lambda: sum("accuracy/free" in each for each in tags_in(address).values()) == runs)
        yield address


def tags_in(address):
    return ask(address, "plugin/scalars/tags")


def rows_in(address):
    query = {"startIndex": 0, "sliceSize": 100, "allowedStatuses": ["STATUS_UNKNOWN"]}
    return ask(address, "plugin/hparams/session_groups", query)["sessionGroups"]


@pytest.fixture
def board(sweep):
    """The address of a TensorBoard that has read a whole sweep, and the sweep's records."""
    with loaded(sweep, 12) as address:
        yield address, records_under(sweep)


def test_six_runs_stand_in_one_hparams_table_with_all_three_measures(board):
    address, records = board
    experiment = ask(address, "plugin/hparams/experiment", {"experimentName": ""})
    assert {"model", "data.length", "model.cell", "model.output_lags"} <= {
        each["name"] for each in experiment["hparamInfos"]
    }
    groups = [each for each in rows_in(address) if not each["name"].startswith(AVERAGED)]
    assert sorted(each["name"] for each in groups) == sorted(records)
    pairs = {(each["hparams"]["model"], each["hparams"]["data.length"]) for each in groups}
    assert pairs == {(model, length) for model in MODELS for length in (16, 64)}
    for group in groups:
        values = {each["name"]["tag"]: each["value"] for each in group["metricValues"]}
        for tag in MEASURES:
            section, key = tag.split("/")
            assert values[tag] == pytest.approx(records[group["name"]][section][key])

    tags = {frozenset(each) for each in ask(address, "plugin/scalars/tags").values()}
    [same_for_all] = tags
    axes, kinds = ("validation", "validation_by_train_ms"), ("forced", "free")
    assert {f"{axis}/{kind}" for axis in axes for kind in kinds} <= same_for_all


def test_a_browser_finds_model_accuracy_time_and_span_without_a_click(sweep):
    records = {
        (r["model"], r["config"]["data"]["length"]): r for r in records_under(sweep).values()
    }
    names = [each.name for each in (sweep / AVERAGED).glob("*(*)")]
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with loaded(sweep / AVERAGED, 6) as address, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(address)
        for tag in OVERVIEW:
            card = page.locator("scalar-card").get_by_text(tag, exact=True)
            playwright.expect(card).to_be_in_viewport(timeout=60_000)
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(f"{address}/#hparams")
        table = page.locator("tf-hparams-table-view")
        for text in (*names, "model", "data.length", *OVERVIEW):
            cell = table.get_by_text(text, exact=True).first
            playwright.expect(cell).to_be_in_viewport(timeout=60_000)
        # A grid's cells hold slots, and the text lies in the elements that fill them.
        read = """rows => rows.map(row => [...row.querySelectorAll("slot")].map(
            slot => slot.assignedElements().map(each => each.textContent).join("").trim()))"""
        header = next(each for each in table.locator("thead tr").evaluate_all(read) if any(each))
        rows = table.locator("tbody tr:visible").evaluate_all(read)
        assert sorted(row[0] for row in rows) == sorted(names)
        for row in rows:
            shown = dict(zip(header, row, strict=False))
            record = records[shown["model"], float(shown["data.length"])]
            assert row[0].startswith(record["model"])
            for tag, key in OVERVIEW.items():
                assert float(shown[tag]) == pytest.approx(flatten(record)[key], rel=1e-3)
        browser.close()


def test_a_tensorboard_that_watches_a_resume_shows_no_point_twice(tmp_path):
    def steps():
        if "validation/free" not in ask(address, "plugin/scalars/tags").get("run", {}):
            return []
        points = ask(address, "plugin/scalars/scalars", run="run", tag="validation/free")
        return [step for _, step, _ in points]

    fit = small_fit(tmp_path / "run")
    with pytest.raises(Interrupted):
        fit(lambda step: step == 13 and signal.raise_signal(signal.SIGTERM))
    # This reader is the one that loses a run whose file is replaced.
    with tensorboard(tmp_path, "--load_fast=false") as address:
        until(lambda: steps() == [6, 12])
        time.sleep(1)  # it reads files in the order of their names, which count whole seconds
        fit()
        until(lambda: 24 in steps(), 30)
        assert steps() == [6, 12, 18, 24]


@pytest.mark.parametrize("fast", ["true", "false"])
def test_a_tensorboard_that_watches_follows_a_sweep_that_grows(fast, tmp_path):
    def shows(rates):
        """Each row's lr, and its mean score."""
        found = {}
        for row in rows_in(address):
            values = {each["name"]["tag"]: each["value"] for each in row["metricValues"]}
            found[row["hparams"].get("lr")] = values.get("accuracy/free")
        return found == pytest.approx(rates)

    def score(seed, lr):
        return small_fit(tmp_path / f"{seed}-{lr}", seed=seed, lr=lr)()["accuracy"]["free"]

    first = score(0, 0.01)
    with tensorboard(write_averaged_events(tmp_path), f"--load_fast={fast}") as address:
        until(lambda: tags_in(address) and shows({None: first}))
        grown = {0.01: (first + score(1, 0.01)) / 2, 0.03: score(0, 0.03)}
        write_averaged_events(tmp_path)
        until(lambda: shows(grown), 30)
