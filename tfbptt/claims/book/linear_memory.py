"""BPTT stores every state until the backward pass has used it."""

from dataclasses import MISSING, dataclass

from tfbptt.claims.account import Account, Panel, Series, counted, error, times
from tfbptt.claims.base import Measured
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import HIDDEN, MAX_WIDTH, Rig
from tfbptt.claims.verdicts import ROUNDING_32, Check, exact, linear
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import log_slope

SQUARE_ROOT = 0.65  # the steepest slope that still counts as 1/2
_ROWS = 8


@dataclass(kw_only=True)
class LinearMemory(Measured):
    title = "BPTT stores O(τ) states"
    says = (
        "The backward pass needs the states that the forward pass computed, so all τ of them "
        "must be kept until then."
    )
    cites = "Section 10.2, after equation 10.14, of the net in figure 10.3"

    width: int = option(MISSING, 1, MAX_WIDTH)

    def measure(self, setup: Setup) -> Record:
        lengths, rig = setup.lengths, Rig(setup, self.width, _ROWS, setup.lengths[-1])
        ways = "full", "recompute", {"name": "truncated", "window": lengths[0]}
        nets = [rig.model(HIDDEN, backprop=each) for each in ways]
        counts = [each.costs(lengths, ("saved_bytes", "work")) for each in nets]
        full, recomputed, truncated = ({"bytes": each["saved_bytes"]} for each in counts)
        recomputed["work_ratio"] = counts[1]["work"][-1] / counts[0]["work"][-1]
        recomputed["error"], truncated["error"] = (each.error(nets[0]) for each in nets[1:])
        evidence = {"lengths": lengths, **full, "engine": nets[0].engine, "counter": recomputed}
        return {"evidence": evidence, "control": {"lengths": lengths, **truncated, "counter": None}}

    @staticmethod
    def checks(case: Record) -> list[Check]:
        lengths, counter = case["lengths"], case["counter"]
        checks = [linear("slope of saved bytes", lengths, case["bytes"])]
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
            Series("full BPTT", HIDDEN, counted(full), lengths),
            Series("recomputed", HIDDEN, counted(recomputed), lengths, 1),
            Series("control: truncated", "", counted(truncated), lengths, 2),
        ]
        return Account(
            figure=(
                f"slope of saved bytes {log_slope(lengths, full):.2f}; "
                f"recomputed {log_slope(lengths, recomputed):.2f}"
            ),
            ran=(
                "The most memory that is kept for the backward pass was counted, without the batch "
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
