"""BPTT stores every state until the backward pass has used it."""

from dataclasses import MISSING, dataclass

from tfbptt.claims.account import Account, Panel, Series, counted, error, times
from tfbptt.claims.base import Claim, Trials
from tfbptt.claims.plan import Setup
from tfbptt.claims.untrained import (
    MAX_WIDTH,
    batch_of,
    costs,
    first,
    gradient_of,
    model_for,
    one_pass,
)
from tfbptt.claims.verdicts import LEAST_LINEAR, MOST_LINEAR, ROUNDING_32, Check, exact
from tfbptt.core.batch import Batch
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import log_slope
from tfbptt.measure.gradient import relative_error
from tfbptt.measure.memory import saved_bytes
from tfbptt.models import SequenceModule

SQUARE_ROOT = 0.65  # the steepest slope that still counts as 1/2
_MODEL = "hidden_recurrent"
_ROWS = 8


def _saved(module: SequenceModule, batch: Batch, lengths: list[int]) -> list[int]:
    parts = [first(batch, each) for each in lengths]
    return [saved_bytes(one_pass(module, each), [*each, *module.parameters()]) for each in parts]


@dataclass(kw_only=True)
class LinearMemory(Claim):
    key_prefix = "linear_memory."
    title = "BPTT stores O(τ) states"
    says = (
        "The backward pass needs the states that the forward pass computed, so all τ of them "
        "must be kept until then."
    )
    cites = "Section 10.2, after equation 10.14, of the net in figure 10.3"

    width: int = option(MISSING, 1, MAX_WIDTH)

    def trials(self, setup: Setup) -> Trials:
        return {"memory": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        lengths = setup.lengths
        batch = batch_of(setup, _ROWS, lengths[-1])
        full, recomputed, truncated = (
            model_for(batch, _MODEL, width=self.width, seed=setup.seed, backprop=each)
            for each in ("full", "recompute", {"name": "truncated", "window": lengths[0]})
        )
        truth = gradient_of(full, batch)

        def against_full(module: SequenceModule) -> Record:
            mismatch = relative_error(gradient_of(module, batch), truth)
            return {"bytes": _saved(module, batch, lengths), "error": mismatch}

        work = [costs(each, batch, lengths[-1:])["work"][0] for each in (recomputed, full)]
        return {
            "evidence": {
                "lengths": lengths,
                "bytes": _saved(full, batch, lengths),
                "engine": full.network.engine(False).name,
                "counter": against_full(recomputed) | {"work_ratio": work[0] / work[1]},
            },
            "control": {"lengths": lengths, **against_full(truncated), "counter": None},
        }

    @staticmethod
    def checks(case: Record) -> list[Check]:
        lengths, counter = case["lengths"], case["counter"]
        slope = log_slope(lengths, case["bytes"])
        checks = [exact("slope of saved bytes", slope, at_least=LEAST_LINEAR, at_most=MOST_LINEAR)]
        if counter:
            figures = (
                ("recomputed: slope", log_slope(lengths, counter["bytes"]), SQUARE_ROOT),
                ("recomputed: gradient error", counter["error"], ROUNDING_32),
            )
            checks += [exact(a, b, at_most=most, role="counter") for a, b, most in figures]
        return checks

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        lengths, counter = evidence["lengths"], evidence["counter"]
        full, recomputed, truncated = (
            [each / 1024 for each in case["bytes"]] for case in (evidence, counter, control)
        )
        series = [
            Series("full BPTT", _MODEL, counted(full), lengths),
            Series("recomputed", _MODEL, counted(recomputed), lengths, 1),
            Series("control: truncated", "", counted(truncated), lengths, 2),
        ]
        return Account(
            figure=(
                f"slope of saved bytes {log_slope(lengths, full):.2f}; "
                f"recomputed {log_slope(lengths, recomputed):.2f}"
            ),
            ran=(
                "The peak of the storage held for the backward pass was counted, less the batch "
                f"and the parameters, from τ = {lengths[0]:,} to {lengths[-1]:,} (width "
                f"{self.width}, batch {_ROWS}, float32, engine {evidence['engine']})."
            ),
            control=(
                f"BPTT truncated to {lengths[0]} steps: the slope is "
                f"{log_slope(lengths, truncated):z.2f}, and its gradient is off by "
                f"{error(control['error'])}."
            ),
            counter_example=(
                "backprop=recompute keeps the state between windows alone, and runs each window "
                f"again on the way back. At τ = {lengths[-1]:,} it holds {recomputed[-1]:,.0f} KiB "
                f"against {full[-1]:,.0f}, and its gradient differs by {error(counter['error'])}. "
                f"It pays with {times(counter['work_ratio'])} the work."
            ),
            panels=[Panel("length τ", "KiB saved for backward", series, log_x=True, log_y=True)],
            caption="Counts are exact. A slope of 1 is linear, and one of 0.5 is √τ.",
        )
