"""BPTT takes time in proportion to the sequence's length."""

from dataclasses import MISSING, dataclass

from tfbptt.claims.account import Account, Panel, Series, counted, mean
from tfbptt.claims.base import Claim, Trials
from tfbptt.claims.plan import Setup, check_lengths
from tfbptt.claims.untrained import (
    MAX_WIDTH,
    batch_of,
    costs,
    first,
    model_for,
    one_pass,
    parameters_of,
)
from tfbptt.claims.verdicts import LEAST_LINEAR, MOST_LINEAR, Check, estimated, exact
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import geometric, log_slope
from tfbptt.core.timings import engine_text, machine
from tfbptt.measure.timing import time_in_turns

# Wider than for a count: a fixed cost per call bends the line down, and full caches bend it up.
LEAST_TIME_SLOPE, MOST_TIME_SLOPE = 0.7, 1.3
_MODEL = "hidden_recurrent"
_ROWS, _ROUNDS = 16, 9


def _time_slopes(case: Record) -> list[float]:
    """One for each round."""
    return [log_slope(case["timed_lengths"], each) for each in zip(*case["ms"], strict=True)]


@dataclass(kw_only=True)
class LinearTime(Claim):
    key_prefix = "linear_time."
    title = "BPTT takes O(τ) time"
    says = (
        "One gradient needs a pass forward through all τ steps and a pass back, so its cost "
        "grows in proportion to τ."
    )
    cites = "Section 10.2, after equation 10.14, of the net in figure 10.3"

    width: int = option(MISSING, 1, MAX_WIDTH)
    timed_lengths: list[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_lengths("linear_time.timed_lengths", self.timed_lengths, 2**22 // self.width)

    def trials(self, setup: Setup) -> Trials:
        return {
            "work": setup.measurement(self.count),
            "time": setup.measurement(self.time, timed=True),
        }

    def count(self, setup: Setup) -> Record:
        lengths = setup.lengths
        batch = batch_of(setup, 1, lengths[-1])
        bptt, forced = (
            model_for(batch, name, width=self.width, seed=setup.seed)
            for name in (_MODEL, "output_recurrent")
        )
        return {
            "evidence": {
                "lengths": lengths,
                "work": costs(bptt, batch, lengths)["work"],
                "forced_work": costs(forced, batch, lengths)["work"],
            },
            "control": {
                "lengths": lengths,
                "work": costs(bptt, batch, [lengths[0]] * len(lengths))["work"],
            },
        }

    def time(self, setup: Setup) -> Record:
        lengths = self.timed_lengths
        batch = batch_of(setup, _ROWS, lengths[-1])
        module = model_for(batch, _MODEL, width=self.width, seed=setup.seed)
        calls = {
            f"{key} {length}": one_pass(module, first(batch, steps))
            for length in lengths
            for key, steps in (("evidence", length), ("control", lengths[0]))
        }
        seconds, disturbed = time_in_turns(calls, batch.x.device, _ROUNDS)
        return {"disturbed": disturbed} | {
            key: {
                "timed_lengths": lengths,
                "ms": [[1000 * each for each in seconds[f"{key} {length}"]] for length in lengths],
                "engine": module.network.engine(False).name,
                "disturbed": disturbed,
            }
            for key in ("evidence", "control")
        }

    def cases(self, records: Record) -> tuple[Record, Record]:
        work, time = records["work"], records["time"]
        evidence = work["evidence"] | time["evidence"] | {"hardware": time["hardware"]}
        return evidence, work["control"] | time["control"]

    @staticmethod
    def checks(case: Record) -> list[Check]:
        return [
            exact(
                "slope of counted work",
                log_slope(case["lengths"], case["work"]),
                at_least=LEAST_LINEAR,
                at_most=MOST_LINEAR,
            ),
            estimated(
                "slope of time",
                _time_slopes(case),
                doubt=case["disturbed"],
                at_least=LEAST_TIME_SLOPE,
                at_most=MOST_TIME_SLOPE,
                role="witness",
            ),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        lengths, timed = evidence["lengths"], evidence["timed_lengths"]
        time = [
            Series("BPTT", _MODEL, [geometric(each) for each in evidence["ms"]], timed),
            Series(
                "control: a fixed window", "", [geometric(each) for each in control["ms"]], timed, 1
            ),
        ]
        work = [
            Series("BPTT", _MODEL, counted(evidence["work"]), lengths),
            Series("control: a fixed window", "", counted(control["work"]), lengths, 1),
        ]
        engine, hardware = engine_text(evidence["engine"], _MODEL, "always"), evidence["hardware"]
        caption = (
            "Both should rise with a slope of 1. Time can fall short of that: each pass also has a "
            "fixed cost, which weighs most at short lengths. Counts are exact, and times have "
            f"intervals over rounds. Timed on {machine(hardware, evidence['disturbed'])}; "
            f"engine {engine}."
        )
        return Account(
            figure=(
                f"slope against τ: work {log_slope(lengths, evidence['work']):.2f}, time "
                f"{mean(_time_slopes(evidence))} ({engine}, {hardware['device'].upper()})"
            ),
            ran=(
                f"One forward and backward pass at width {self.width} was timed from τ = "
                f"{timed[0]:,} to {timed[-1]:,} (batch {_ROWS}, {_ROUNDS} rounds). Its work was "
                f"counted from τ = {lengths[0]:,} to {lengths[-1]:,}."
            ),
            control=(
                "A pass that reads a fixed window, however long the sequence: its time has the "
                f"slope {mean(_time_slopes(control), 'z.2f')}."
            ),
            panels=[
                Panel("length τ", "ms", time, "Time", log_x=True, log_y=True),
                Panel("length τ", "operations", work, "Work", log_x=True, log_y=True),
            ],
            caption=caption,
            notes=[self._of_teacher_forcing(evidence)],
        )

    def _of_teacher_forcing(self, evidence: Record) -> str:
        slope = log_slope(evidence["lengths"], evidence["forced_work"])
        share = evidence["forced_work"][-1] / evidence["work"][-1]
        forced, bptt = (parameters_of(each, self.width) for each in ("output_recurrent", _MODEL))
        note = f"Does teacher forcing escape this? Its work has the slope {slope:.2f}"
        note += ", since it too visits every step." if slope >= LEAST_LINEAR else "."
        return note + (
            f" At this width it does {share:.0%} of BPTT's work, but without W it has {forced:,} "
            f"parameters against {bptt:,}. For each parameter, it does {share * bptt / forced:.0%}."
        )
