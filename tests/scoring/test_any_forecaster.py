from dataclasses import replace

import numpy as np
import pytest

from tfbptt.baselines import fit_baseline
from tfbptt.core.batch import Carry
from tfbptt.data import Arrays
from tfbptt.data.windows import Windows
from tfbptt.scoring.accuracy import accuracy_record
from tfbptt.scoring.intervals import errors_ahead
from tfbptt.scoring.scores import score


class Remembering:
    """A linear baseline whose state is all of its past, with time first, and changed in place."""

    foldable = False

    def __init__(self, inner):
        self.inner, self.calls = inner, 0

    def start(self, batch):
        past = self.inner.start(batch)
        return Carry({"y": [past.y.transpose(0, 1)], "unused": None}, past.x, past.y[:, :0])

    def _run(self, method, carry, *arguments):
        self.calls += 1
        seen = carry.state["y"]
        past = self.inner.start(1)._replace(y=seen[-1].transpose(0, 1), x=carry.past_x)
        o, past = method(*arguments, past)
        seen.append(past.y.transpose(0, 1))
        return o, carry._replace(past_x=past.x)

    def forced(self, x, y, carry):
        return self._run(self.inner.forced, carry, x, y)

    def free(self, x, carry):
        return self._run(self.inner.free, carry, x)


def fitted(lengths, inputs, horizon):
    random = np.random.default_rng(0)
    x = [random.normal(size=(n, 1)) for n in lengths]
    y = [(each + random.normal(size=each.shape)).cumsum(0) for each in x]
    y[-1][20] = np.nan
    data = Windows(Arrays(x if inputs else None, y, warmup=3, horizon=horizon))
    recipe = {"form": "arx", "output_lags": 2, "input_lags": inputs}
    return data, fit_baseline(recipe, data.dataset, data.dataset.train).forecaster


@pytest.mark.parametrize(("inputs", "horizon"), [(1, None), (1, 5), (0, 5), (0, 30)])
def test_a_carry_that_cannot_be_folded_gives_the_same_record(inputs, horizon):
    data, linear = fitted([40] * 17 + [40, 9, 25], inputs, horizon)
    folded, in_turn = (accuracy_record(each, data) for each in (linear, Remembering(linear)))
    for key in ("forced", "free"):
        assert in_turn[key] == pytest.approx(folded[key])
        np.testing.assert_allclose(in_turn["sample"][key], folded["sample"][key])
    np.testing.assert_allclose(in_turn["by_horizon"]["free"], folded["by_horizon"]["free"])
    first, second = (
        np.sort(errors_ahead(each, data.dataset.test, horizon, 64)[0], 0)
        for each in (linear, Remembering(linear))
    )
    np.testing.assert_allclose(first, second)


def test_it_has_fewer_origins_and_others_can_be_scored_from_the_same():
    data, linear = fitted([2001, 2000, 2000], 0, 50)
    dataset, model = data.dataset, Remembering(linear)
    scores = score(model, dataset, dataset.test, 50, 128)
    assert scores.free_steps.by_ahead[1].sum() < 1100
    assert model.calls < 50
    same = score(linear, replace(dataset, few_origins=True), dataset.test, 50, 128)
    np.testing.assert_allclose(same.free_steps.by_row, scores.free_steps.by_row)


def test_no_call_takes_more_of_a_field_than_a_network_could_hold(monkeypatch):
    monkeypatch.setattr("tfbptt.scoring.passes._CHUNK_POINTS", 64)
    data = Windows(Arrays(None, np.random.default_rng(0).normal(size=(60, 30, 1, 4, 4))))
    model = fit_baseline({"form": "persistence"}, data.dataset, data.dataset.train).forecaster
    frames = []
    for name in ("forced", "free"):

        def counted(x, *others, method=getattr(model, name)):  # noqa: B008
            frames.append(x.shape[0] * x.shape[1])
            return method(x, *others)

        setattr(model, name, counted)
    accuracy_record(model, data)
    assert max(frames) == 4
