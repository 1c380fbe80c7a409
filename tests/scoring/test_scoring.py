from dataclasses import replace

import numpy as np
import pytest
import torch
from support import WIRINGS, plant_table, small, wiring_id

from tfbptt import HiddenRecurrent, Hybrid, SequenceData
from tfbptt.baselines import fit_baseline
from tfbptt.data import Lorenz, Plant, Table
from tfbptt.data.dataset import Protocol, Series, Split, assemble
from tfbptt.scoring.accuracy import accuracy_record
from tfbptt.scoring.intervals import errors_ahead
from tfbptt.scoring.scores import score


def uneven(inputs, lengths=(40, 23, 9), blank=True):
    random = np.random.default_rng(0)
    series = [
        Series(random.normal(size=(n, inputs)), 5 * random.normal(size=(n, 2))) for n in lengths
    ]
    if blank:
        series[0].y[17] = np.nan
    split = Split(series, 4)
    return assemble(split, split, split, Protocol(), {"targets": ["a", "b"]})


class Watched:
    """Keeps every free output."""

    def __init__(self, model):
        self.start, self.forced, self.model, self.outputs = model.start, model.forced, model, []

    def free(self, x, carry):
        o, carry = self.model.free(x, carry)
        self.outputs.append(o)
        return o, carry


@pytest.mark.parametrize(("kind", "options"), WIRINGS, ids=wiring_id)
@pytest.mark.parametrize("engine", ["loop", "native", "fused"])
@pytest.mark.parametrize("inputs", [2, 0])
def test_free_outputs_do_not_depend_on_targets_after_the_warmup(kind, options, engine, inputs):
    dataset, outputs = uneven(inputs), []
    model = small(kind, options, inputs=inputs, engine=engine).forecaster
    late = (dataset.test.steps >= 4)[:, None]
    for y in (dataset.test.y, *(np.where(late, each, dataset.test.y) for each in (7.0, np.inf))):
        watched = Watched(model)
        score(watched, dataset, replace(dataset.test, y=y, bridges=False), None)
        outputs.append(torch.cat(watched.outputs, 1))
    assert torch.equal(outputs[0], outputs[1])
    assert torch.equal(outputs[0], outputs[2])


@pytest.mark.parametrize("kind", [HiddenRecurrent, Hybrid])
@pytest.mark.parametrize(("inputs", "horizon"), [(2, None), (2, 7), (0, 7), (0, 100)])
@pytest.mark.parametrize("chunk_rows", [2**14, 6])
@torch.no_grad()
def test_the_score_is_that_of_one_plain_run_per_origin(
    kind, inputs, horizon, chunk_rows, monkeypatch
):
    monkeypatch.setattr("tfbptt.scoring.passes._CHUNK_ROWS", chunk_rows)
    dataset, model = uneven(inputs), small(kind, {"cell": "lstm"}, inputs=inputs).forecaster
    part, errors = dataset.test, []
    for start, length in zip(part.starts, part.lengths, strict=True):
        x, y = (torch.from_numpy(each[start : start + length])[None] for each in (part.x, part.y))
        reach = horizon or length
        for origin in range(4, max(length - reach, 4) + 1):
            carry = model.start(1)
            for t in range(origin):  # a blank is bridged
                step, known = slice(t, t + 1), part.known[start + t]
                read = (x[:, step], y[:, step]) if known else (x[:, step],)
                _, carry = (model.forced if known else model.free)(*read, carry)
            ahead = slice(origin, origin + reach)
            error = (model.free(x[:, ahead], carry)[0] - y[:, ahead])[0].numpy()
            errors += list(
                (error * dataset.y_scaler.std)[part.known[start : start + length][ahead]]
            )
    assert score(model, dataset, part, horizon).free == pytest.approx(
        np.mean(np.square(errors)) ** 0.5
    )


@pytest.mark.parametrize("origins", [70, 400])
def test_close_origins_share_calls_and_keep_their_errors(origins, monkeypatch):
    part = uneven(2, (400, 230, 9), blank=False).test
    model = small(Hybrid, {"cell": "lstm"}).forecaster
    watched, calls = Watched(model), []
    watched.forced = lambda *given: calls.append(1) or model.forced(*given)
    shared, count = errors_ahead(watched, part, 7, origins), len(calls)
    monkeypatch.setattr("tfbptt.scoring.passes._Passes._stride", lambda *_: 1)
    for one, other in zip(shared, errors_ahead(watched, part, 7, origins), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)
    assert 2 * count < len(calls) - count


@pytest.mark.parametrize("horizon", [None, 5])
def test_without_feedback_the_two_scores_coincide(horizon):
    dataset = uneven(2)
    scores = score(small(HiddenRecurrent).forecaster, dataset, dataset.test, horizon)
    assert scores.forced == pytest.approx(scores.free, rel=1e-12)


def test_neither_scores_nor_the_errors_behind_intervals_are_rounded_to_tf32():
    dataset, watched, allowed = uneven(2), Watched(small(Hybrid).forecaster), set()

    def forced(*given):
        allowed.add(torch.backends.cudnn.allow_tf32)
        return watched.model.forced(*given)

    watched.forced = forced
    with torch.backends.cudnn.flags(allow_tf32=True):
        score(watched, dataset, dataset.test, 5)
        errors_ahead(watched, dataset.test, 5, 8)
    assert allowed == {False}


def test_the_order_of_series_changes_no_score():
    dataset, model = Plant(length=8).build(), small(Hybrid, inputs=1, outputs=1).forecaster
    part = dataset.test
    rows = np.arange(len(part.y)).reshape(-1, 8)[::-1].flatten()
    backwards = replace(part, x=part.x[rows], y=part.y[rows])
    a, b = (score(model, dataset, each, None) for each in (part, backwards))
    assert (a.forced, a.free) == pytest.approx((b.forced, b.free), rel=1e-12)


def test_scores_are_in_the_datas_own_units():
    table = plant_table()
    data = SequenceData(Table(path=table, targets=["level"], horizon=1))
    baseline = fit_baseline({"form": "persistence"}, data.dataset, data.dataset.train)
    accuracy = accuracy_record(baseline.forecaster, data)
    expected = np.sqrt(np.mean(table["level"].diff()[510:] ** 2))
    assert (accuracy["forced"], accuracy["free"]) == pytest.approx((expected, expected), rel=1e-5)
    assert accuracy["sample"]["truth"] == pytest.approx(table["level"][510:])


def test_on_chaotic_data_the_valid_time_is_reported():
    data = SequenceData(Lorenz(rows=3000))
    valid = {}
    for form in ("mean", "persistence", "arx"):
        model = fit_baseline({"form": form}, data.dataset, data.dataset.train).forecaster
        valid[form] = accuracy_record(model, data)["valid_time"]["steps"]
    assert valid["mean"] == 0
    assert valid["persistence"] < valid["arx"] < 100
