"""The three models of Deep Learning, section 10.2. Each gives o(t) = c + V h(t).

All take the data's `**spec`, the shape of the network, and the training options of their base.
"""

from collections.abc import Callable
from typing import Any

from tfbptt.cells import Cell, Stateless
from tfbptt.core.errors import check_range
from tfbptt.modules.base import MAX_LAGS, Option, SequenceModule, cell_class

__all__ = ["MODELS", "HiddenRecurrent", "Hybrid", "OutputRecurrent"]


class OutputRecurrent(SequenceModule):
    """h(t) = tanh(b + U x(t) + R y(t-1)). Teacher forcing trains all steps in one pass."""

    def __init__(
        self,
        *,
        output_lags: int = 1,
        feedback: str = "auto",
        forcing: Option = "always",
        **shared: Any,
    ) -> None:
        check_range("model.output_lags", output_lags, 1, MAX_LAGS)
        own = {"output_lags": output_lags, "feedback": feedback, "forcing": forcing}
        super().__init__(Stateless, own, **shared)


class HiddenRecurrent(SequenceModule):
    """h(t) = tanh(b + U x(t) + W h(t-1)). BPTT trains it; nothing is fed back."""

    def __init__(
        self,
        *,
        cell: str | type[Cell] = "tanh",
        gate_bias: float = 0.0,
        recurrent_dropout: float = 0.0,
        **shared: Any,
    ) -> None:
        own = {"cell": cell, "gate_bias": gate_bias, "recurrent_dropout": recurrent_dropout}
        super().__init__(cell_class(cell), own, **shared)


class Hybrid(SequenceModule):
    """h(t) = tanh(b + U x(t) + W h(t-1) + R y(t-1)). It needs teacher forcing and BPTT both."""

    def __init__(
        self,
        *,
        cell: str | type[Cell] = "tanh",
        gate_bias: float = 0.0,
        recurrent_dropout: float = 0.0,
        output_lags: int = 1,
        feedback: str = "auto",
        forcing: Option = "always",
        **shared: Any,
    ) -> None:
        check_range("model.output_lags", output_lags, 1, MAX_LAGS)
        recurrence = {"cell": cell, "gate_bias": gate_bias, "recurrent_dropout": recurrent_dropout}
        fed_back = {"output_lags": output_lags, "feedback": feedback, "forcing": forcing}
        super().__init__(cell_class(cell), recurrence | fed_back, **shared)


MODELS: dict[str, Callable[..., SequenceModule]] = {
    "output_recurrent": OutputRecurrent,
    "hidden_recurrent": HiddenRecurrent,
    "hybrid": Hybrid,
}
