"""What `book` and `parallel` promise beyond the contract."""

import pytest
import torch

from tfbptt.cells import Tanh
from tfbptt.core.errors import UserError
from tfbptt.engines import book, parallel
from tfbptt.engines.loop import Loop
from tfbptt.measure.work_span import work_and_span


def sequence(steps, width=8, radius=0.6, batch=2):
    torch.manual_seed(0)
    layer = Tanh(3, width).double()
    with torch.no_grad():
        layer.W.normal_()
        layer.W *= radius / torch.linalg.eigvals(layer.W).abs().max()
    return layer, torch.randn(batch, steps, 3).double(), torch.zeros(batch, 1, width).double()


def span(engine, steps):
    layer, u, state = sequence(steps)
    return work_and_span(lambda: engine.unroll(layer, u, state)[0].sum().backward()).span


def test_the_worked_example():
    W, U, b, h0 = torch.tensor([[0.5]]), torch.ones(1, 1), torch.zeros(1), torch.zeros(1, 1)
    x, from_o = torch.tensor([[[1.0], [2], [3]]]), torch.tensor([[[0.0], [0], [1]]])
    h = book.forward(b, W, U, x, h0, book.LINEAR)
    grad_h = book.backward(W, h, from_o, book.LINEAR)
    terms = book.gradients(W, U, x, h0, h, grad_h, book.LINEAR, per_step=True)
    sums = book.gradients(W, U, x, h0, h, grad_h, book.LINEAR)
    assert h.flatten().tolist() == [1, 2.5, 4.25]
    assert grad_h.flatten().tolist() == [0.25, 0.5, 1]
    assert terms.W.flatten().tolist() == [0, 0.5, 2.5]
    assert (sums.W.item(), sums.U.item()) == (3, 4.25)


def test_the_books_chain_shows_in_its_span():
    assert span(book.Book(), 256) - span(book.Book(), 128) >= 2 * 128


def test_the_parallel_span_grows_with_the_logarithm_of_the_length():
    short, middle, long = (span(parallel.Parallel(), steps) for steps in (64, 512, 4096))
    assert short < middle < long <= 2.5 * short
    assert long < 4096 / 4


@pytest.mark.parametrize("radius", [0.6, 1.2])
def test_parallel_is_exact_on_long_sequences_and_counts_its_iterations(radius):
    layer, u, state = sequence(1000, 16, radius)
    engine = parallel.Parallel()
    assert engine.facts() == {}
    found, expected = (
        (h := each.unroll(layer, u, state)[0], *torch.autograd.grad(h.sum(), layer.W))
        for each in (engine, Loop())
    )
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)
    assert 3 <= engine.facts()["iterations"] == engine.facts()["most_iterations"] <= 20


def test_a_chaotic_recurrence_is_an_error_that_names_the_mend():
    with pytest.raises(UserError, match=r"did not converge.*Use engine=auto"):
        parallel.Parallel().unroll(*sequence(1000, 32, radius=4, batch=1))


def test_nan_weights_give_nan_and_no_error():
    layer, u, state = sequence(100)
    with torch.no_grad():
        layer.W[2, 3] = torch.nan
    found, expected = (each.unroll(layer, u, state)[0] for each in (parallel.Parallel(), Loop()))
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_jacobians_that_would_exhaust_memory_are_refused():
    with pytest.raises(UserError, match=r"GiB.*model\.width"):
        parallel.Parallel().unroll(Tanh(1, 512), torch.zeros(64, 512, 1), torch.zeros(64, 1, 512))


def test_scoring_goes_piece_by_piece_where_training_would_be_refused(monkeypatch):
    monkeypatch.setattr(parallel, "_CPU_BYTES", 2**16)
    monkeypatch.setattr(parallel, "_CHUNK_BYTES", 2**15)
    given = sequence(105)
    with pytest.raises(UserError, match="GiB"):
        parallel.Parallel().unroll(*given)
    with torch.no_grad():
        torch.testing.assert_close(parallel.Parallel().unroll(*given), Loop().unroll(*given))
