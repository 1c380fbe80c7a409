"""A long dead time is found from the training rows, for the linear model and the networks."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tfbptt.baselines.regression import dead_time
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.run import run_comparison
from tfbptt.data import Table
from tfbptt.training.settings import Settings


def dryer(delay, hold=10, pole=0.8, noise=0.02, rows=1200):
    random = np.random.default_rng(delay)
    feed = np.repeat(random.normal(size=rows // hold), hold)
    moisture = lfilter([0] * delay + [1 - pole], [1, -pole], feed) + random.normal(0, noise, rows)
    return pd.DataFrame({"feed": feed, "drift": random.normal(size=rows).cumsum(), "y": moisture})


@pytest.mark.parametrize("plant", [{}, {"hold": 1, "noise": 0.2}, {"pole": 0.99, "hold": 40}])
@pytest.mark.parametrize("delay", [0, 8, 30, 70])
def test_only_a_long_dead_time_is_found(delay, plant):
    source = Table(path=dryer(delay, **plant), inputs=["feed", "drift"], targets=["y"])
    assert dead_time(source.read()) == pytest.approx(delay * (delay > 16), abs=4)


@pytest.mark.parametrize("search", ["halving", "full"])
def test_a_comparison_reads_across_it(search, tmp_path):
    source = Table(path=dryer(70), inputs=["feed"], targets=["y"])
    model = {"width": 8, "output_lags": 4, "skip": True}
    settings = Settings(model=model, steps=2, validations=1, condition=True, lr=1e-4, engine="loop")
    record = run_comparison(
        source, settings, Plan(["output_recurrent"], 1, search=search), tmp_path
    )
    scores = {arm["name"]: arm["free"]["mean"] for arm in record["arms"]}
    assert max(scores["linear"], scores["output_recurrent"]) < 0.03 < 0.5 < scores["mean"]
    assert any("dead time of about 70" in note for note in record["notes"])
