"""The test part only reports: no row of it changes a weight, a choice, a finding or the advice."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from support import plant_table, strict_json

import tfbptt
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.run import run_comparison
from tfbptt.core.checkpoints import load_checkpoint
from tfbptt.core.records import flatten, plain
from tfbptt.data import Table
from tfbptt.report.compare import write_compare_page
from tfbptt.training.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore")


def tank(rows, seed=0):
    """Its level grows by itself, so a good model overflows in a long run without the controller."""
    random, u, y = np.random.default_rng(seed), np.zeros(rows), np.zeros(rows)
    for t in range(1, rows):
        u[t] = random.normal() - 2 * y[t - 1]
        y[t] = 1.01 * y[t - 1] + 0.1 * u[t] + random.normal(0, 1e-4)
    return pd.DataFrame({"u": u, "y": y})


def tampered(rows, random):
    """With other values, gaps and a wild value, each at random."""
    rows = rows.copy()
    rows[["u", "y"]] = rows[["u", "y"]] * random.uniform(-3, 3, 2) + random.normal(0, 5, 2)
    for column in ("u", "y"):
        start = random.integers(1, len(rows) // 2)
        rows.loc[rows.index[start : start + random.integers(len(rows) // 4)], column] = np.nan
    rows.loc[random.choice(rows.index), random.choice(["u", "y"])] = 10.0 ** random.integers(30)
    return rows


def decided(folder, search, **table):
    """All that a comparison chose, with every weight that it saved; and its record."""
    settings = Settings(model={"width": 4}, steps=3, validations=2, condition=True, engine="loop")
    plan = Plan(["output_recurrent"], seeds=2, trials=3, search=search)
    source = Table(inputs=["u"], targets=["y"], length=16, **table)
    record = run_comparison(source, settings, plan, folder)
    kept = ("name", "diverged", "converged", "validation", "settings", "tuning", "runs", "best_run")

    def untimed(entry):
        text = re.sub(
            r"Training .*? takes .*? with engine \w+( \(Python loop\))?\.", "", entry["text"]
        )
        return entry | {"text": text, "time_ratio": None}

    saved = {str(e.relative_to(folder)): load_checkpoint(e) for e in folder.rglob("best.ckpt")}
    weights = {
        run: plain([each.get("state_dict") or each["baseline"], each["intervals"]])
        for run, each in saved.items()
    }
    choices = {
        "arms": {arm["name"]: {key: arm[key] for key in kept} for arm in record["arms"]},
        "findings": list(map(untimed, record["findings"])),
        "recommendation": untimed(record["recommendation"]),
    }
    return flatten(choices | {"weights": weights}), record


def test_an_overflow_on_the_test_part_stands_beside_the_same_advice(tmp_path):
    table = tank(500)
    short, _ = decided(tmp_path / "short", "full", path=table, test_path=tank(100, 1))
    long, record = decided(tmp_path / "long", "full", path=table, test_path=tank(3500, 1))
    assert long == short
    advised = next(e for e in record["arms"] if e["name"] == record["recommendation"]["arm"])
    assert advised["name"] in ("linear", "output_recurrent")
    assert advised["overflowed"] and advised["free"]["mean"] is None
    assert advised["name"] in record["overflow"]
    page = write_compare_page(tmp_path / "long").read_text()
    assert record["overflow"].partition(".")[0] in page and ">overflowed<" in page
    assert tfbptt.results(tmp_path / "long").overflowed.any()
    run = strict_json(tmp_path / "long" / advised["best_run"] / "result.json")
    assert (run["status"], run["accuracy"]["overflowed"]) == ("finished", True)
    assert torch.isfinite(torch.tensor(tfbptt.load(tmp_path / "long").simulate(table).y[100]))


@pytest.mark.slow
@pytest.mark.parametrize("in_own_file", [False, True])
def test_no_change_to_the_test_rows_changes_a_choice(in_own_file, tmp_path):
    random = np.random.default_rng(0)
    table = plant_table(400).set_axis(["u", "y"], axis=1).assign(t=range(400))
    table["u"] = np.roll(table.u, -20)  # a dead time, longer than a short test file's warm-up

    def with_test_rows(name, rows):
        if in_own_file:
            return decided(tmp_path / name, "halving", path=table[:340], test_path=rows)[0]
        return decided(tmp_path / name, "halving", path=pd.concat([table[:340], rows]))[0]

    expected = with_test_rows("plain", table[340:])
    for number in range(4):
        rows = table[340:]
        if in_own_file:  # within one file, the number of rows moves the cuts between the parts
            rows = tank(length := (12, 50, 300, 3000)[number], number)
            rows = rows.assign(t=np.arange(length) + random.choice([340, 1000]))
        assert with_test_rows(str(number), tampered(rows, random)) == expected, number
