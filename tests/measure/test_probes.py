import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import WIRINGS, random_batch, small, wiring_id

from tfbptt import HiddenRecurrent, OutputRecurrent
from tfbptt.cells import Tanh
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.memory import saved_bytes
from tfbptt.measure.work_span import work_and_span


def test_work_and_span_of_a_known_graph():
    a, b = torch.ones(3, 4), torch.ones(4, 5)
    assert work_and_span(lambda: (a @ b).tanh().t().sum()) == (2 * 3 * 4 * 5 + 15 + 15, 3)
    assert work_and_span(lambda: [a.tanh() for _ in range(10)]) == (120, 1)
    assert work_and_span(lambda: [a.add_(1) for _ in range(10)]) == (120, 10)


def test_saved_bytes_counts_a_storage_once_and_at_its_peak():
    x = torch.ones(100, requires_grad=True)

    def run():
        for _ in range(3):
            h = x.tanh()
            (h * h * x).sum().backward()

    assert saved_bytes(run, without=[x]) == 2 * 400  # h, and h * h


@pytest.mark.parametrize(("kind", "options"), WIRINGS, ids=wiring_id)
@pytest.mark.parametrize("engine", ["loop", "native"])
def test_span_from_length_32_to_256(kind, options, engine):
    module = small(kind, options, engine=engine)
    short, long = (
        measure_cost(module, random_batch(steps=steps))["parallelism"] for steps in (32, 256)
    )
    assert long["work"] / short["work"] == pytest.approx(8, rel=0.05)
    if kind is OutputRecurrent:
        assert long["span"] == short["span"]
    else:
        assert 7 < long["span"] / short["span"] <= 8


def test_span_is_measured_and_not_declared_by_model():
    module = small(OutputRecurrent, forcing="never")
    short, long = (measure_cost(module, random_batch(steps=n))["parallelism"] for n in (16, 64))
    assert long["span"] > 3 * short["span"]


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    wiring=st.sampled_from(WIRINGS),
    way=st.sampled_from(["full", "recompute", "truncated"]),
    window=st.sampled_from([None, 1, 3, 13, 27]),
    steps=st.sampled_from([24, 39, 53]),
    inputs=st.sampled_from([0, 2]),
    lags=st.sampled_from([1, 2, 7]),
    forcing=st.sampled_from(["always", "never", "blend"]),
    depth=st.integers(1, 3),
    dropout=st.sampled_from([0, 0.2]),
)
def test_counts_from_short_passes_are_those_of_the_whole_pass(
    wiring, way, window, steps, inputs, lags, forcing, **keys
):
    if wiring[0] is not HiddenRecurrent:
        keys |= {"output_lags": lags, "forcing": forcing}
    backprop = {"name": way, "window": None if way == "full" else window}
    keys |= {"input_lags": lags - 1, "backprop": backprop, "engine": "loop"}
    module, batch = small(*wiring, inputs=inputs, **keys), random_batch(2, steps, inputs)
    cost = measure_cost(module, batch)

    def whole():
        module.zero_grad()
        module.loss(batch).backward()

    assert (cost["parallelism"]["work"], cost["parallelism"]["span"]) == work_and_span(whole)
    assert cost["memory"]["saved_bytes"] == saved_bytes(whole, [*batch, *module.parameters()])


@pytest.mark.parametrize("way", ["full", "recompute", "truncated"])
def test_the_probe_runs_as_many_steps_for_ten_times_the_length(way, monkeypatch):
    taken, step = [], Tanh.step
    monkeypatch.setattr(Tanh, "step", lambda *given: taken.append(1) or step(*given))
    counts = []
    for steps in (1290, 12_810):
        taken.clear()
        measure_cost(small(HiddenRecurrent, backprop=way), random_batch(1, steps))
        counts.append(len(taken))
    assert 0 < counts[1] <= 1.1 * counts[0] < 1000
