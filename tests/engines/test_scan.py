"""Cells whose gates ignore the state: the minGRU's equations, and what a scan makes of them."""

import pytest
import torch
from engine_cases import Case, check, job
from support import random_batch, run_fit, small
from torch import nn

from tfbptt import HiddenRecurrent, Hybrid, UserError
from tfbptt.cells import LinearCell, MinGRU
from tfbptt.core.options import Device
from tfbptt.data import Delay
from tfbptt.engines import ENGINES, choose
from tfbptt.engines.scan import Scan
from tfbptt.measure.cost import measure_cost
from tfbptt.measure.work_span import work_and_span


class Leaky(LinearCell):
    """A user's cell, whose factor is one parameter for all steps, and may be negative."""

    def __init__(self, reads, width):
        super().__init__(reads, width)
        self.decay = nn.Parameter(torch.randn(width))

    def terms(self, drive):
        return self.decay.tanh(), drive.tanh()


class Squashed(MinGRU):
    def step(self, drive, state):
        h = super().step(drive, state)[0].tanh()
        return h, (h,)


@pytest.mark.parametrize("engine", ["loop", "scan", "fused"])
def test_a_mingru_worked_by_hand(engine):
    layer = MinGRU(1, 1).double()
    assert [name for name, _ in layer.named_parameters()] == ["U", "b"]
    with torch.no_grad():  # z = 1/4 and c = 2 u
        layer.U.copy_(torch.tensor([[0.0], [2.0]]))
        layer.b.copy_(torch.tensor([1 / 3, 1], dtype=torch.float64).log())
    u = torch.tensor([[[4.0], [0.0], [-2.0]]], dtype=torch.float64, requires_grad=True)
    h, _ = ENGINES[engine]().unroll(layer, u, u.new_full((1, 1, 1), 8))
    h[0, -1].backward()
    assert h.flatten().tolist() == pytest.approx([8, 6, 3.5])
    assert u.grad.flatten().tolist() == pytest.approx([9 / 32, 3 / 8, 1 / 2])


@pytest.mark.parametrize("steps", [1, 2, 5, 16, 37])
def test_a_users_own_cell_gets_the_scan(steps):
    check("scan", Case(Leaky, steps=steps, depth=2, dropout=True))
    assert choose("auto", job(Leaky, device="cuda")).name == "scan"
    assert [choose("auto", job(Leaky, closed)).name for closed in (False, True)] == ["scan", "loop"]


def test_a_subclass_with_its_own_step_is_not_scanned():
    assert choose("auto", job(Squashed)).name == "loop"
    with pytest.raises(UserError, match=r"not Squashed\. Use engine=loop"):
        choose("scan", job(Squashed))


def test_the_scan_has_a_second_derivative():
    torch.manual_seed(0)
    layer = MinGRU(2, 2).double()
    given = [torch.randn(1, n, 2, dtype=torch.float64, requires_grad=True) for n in (5, 1)]
    assert torch.autograd.gradgradcheck(lambda *each: Scan().unroll(layer, *each)[0], given)


@pytest.mark.parametrize("engine", ["loop", "scan"])
def test_under_mixed_precision_a_slow_gate_still_forgets(engine):
    stack, t = Case(MinGRU, steps=100, dtype=torch.float32).build()
    layer, state = stack.layers[0], torch.ones_like(t["state"][:, 0])
    with torch.no_grad():
        layer.U.zero_()
        layer.b.zero_()
    layer.favour_keeping(7)  # in bfloat16, 1 - z would round to 1
    with torch.autocast("cpu", torch.bfloat16):
        _, last = ENGINES[engine]().unroll(layer, t["x"], state)
    torch.testing.assert_close(last, state * torch.tensor(7.0).sigmoid() ** 100)


@pytest.mark.parametrize("kind", [HiddenRecurrent, Hybrid])
@pytest.mark.parametrize("depth", [1, 3])
def test_from_length_64_to_4096_the_span_at_most_doubles(kind, depth):
    module = small(kind, cell="mingru", depth=depth)
    short, long = (measure_cost(module, random_batch(1, n))["parallelism"] for n in (64, 4096))
    assert short["measured_on"] == "scan"
    assert short["span"] < long["span"] <= 2 * short["span"]
    assert 60 < long["work"] / short["work"] <= 70


def test_closing_the_loop_makes_a_mingru_sequential_again():
    module = small(Hybrid, cell="mingru", forcing="never")
    short, long = (measure_cost(module, random_batch(1, n))["parallelism"] for n in (64, 4096))
    assert short["measured_on"] == "loop"
    assert long["span"] > 60 * short["span"]


@pytest.mark.parametrize("way", ["recompute", "truncated"])
@pytest.mark.parametrize("window", [1, 3, 5])
def test_the_scans_counts_from_a_few_windows_are_those_of_the_whole_pass(way, window):
    keys = {"backprop": {"name": way, "window": window}, "depth": 2, "output_lags": 2}
    module, batch = small(Hybrid, cell="mingru", engine="scan", **keys), random_batch(1, 53)
    cost = measure_cost(module, batch)["parallelism"]
    assert (cost["work"], cost["span"]) == work_and_span(lambda: module.loss(batch).backward())


@pytest.mark.parametrize(("precision", "engine"), [("float32", "fused"), ("bfloat16", "scan")])
def test_a_run_names_the_engines_that_trained_and_measured_it(tmp_path, precision, engine):
    device = Device("cpu", precision=precision)
    record = run_fit(tmp_path, Delay(length=8), options={"cell": "mingru"}, device=device)
    assert (record["status"], record["engine"]) == ("finished", engine)
    assert record["parallelism"]["measured_on"] == "scan"


def test_a_mingru_has_no_W_to_thin_out_and_no_data_set_suggests_it(cli):
    with pytest.raises(UserError, match="MinGRU has no W"):
        small(Hybrid, cell="mingru", recurrent_dropout=0.1)
    for cell, rate in (("mingru", 0.0), ("gru", 0.5)):
        done = cli(
            "train", "data=jsb", f"model.cell={cell}", "--cfg", "job", "--resolve", "-p", "model"
        )
        assert f"recurrent_dropout: {rate}\n" in done.out
