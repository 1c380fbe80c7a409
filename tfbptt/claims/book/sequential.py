"""Parallel hardware cannot shorten BPTT, since each step needs the one before."""

from dataclasses import MISSING, dataclass

from tfbptt.claims.account import Account, Panel, Series, Tabular, counted, error, spread, times
from tfbptt.claims.base import Claim, Trials
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import FORCED, HIDDEN, Rig
from tfbptt.claims.verdicts import LEAST_LINEAR, ROUNDING, Check, exact, ratios
from tfbptt.core.fields import option
from tfbptt.core.machine import cores
from tfbptt.core.records import Record
from tfbptt.core.stats import geometric, log_slope
from tfbptt.core.timings import engine_text
from tfbptt.measure.timing import time_in_turns

# A counter-example's span grows no faster than √τ, and ends at no more than this share of BPTT's.
SUBLINEAR, SHORTER = 0.5, 0.5
_TIMED_LENGTH, _TIMED_WIDTH, _ROUNDS, _MOST_THREADS = 32_768, 64, 7, 8


@dataclass(kw_only=True)
class Sequential(Claim):
    title = "Parallelism cannot shorten BPTT"
    says = (
        "Each state needs the one before it, so the steps must run in order. More processors do "
        "not make a long sequence any quicker."
    )
    cites = "Section 10.2, after equation 10.14, of the net in figure 10.3"

    width: int = option(MISSING, 1, 64)

    def trials(self, setup: Setup) -> Trials:
        return {
            "span": setup.measurement(self.count),
            "threads": setup.measurement(self.time, timed=True),
        }

    def count(self, setup: Setup) -> Record:
        lengths, rig = setup.lengths, Rig(setup, self.width, 1, setup.lengths[-1])
        bptt, parallel = rig.exact(HIDDEN), rig.exact(HIDDEN, "parallel")
        counter = parallel.costs(lengths) | {"error": parallel.error(bptt)}
        return {
            "evidence": {"lengths": lengths, **bptt.costs(lengths), "counter": counter},
            "control": {"lengths": lengths, **rig.exact(FORCED).costs(lengths), "counter": None},
        }

    def time(self, setup: Setup) -> Record:
        """On the CPU, whatever the command's device, since it varies the number of threads."""
        many = min(cores(), _MOST_THREADS)
        rig = Rig(setup, _TIMED_WIDTH, 1, _TIMED_LENGTH, device="cpu")
        nets = {name: rig.model(name) for name in (HIDDEN, FORCED)}
        steps = {(name, key): nets[name].step() for key in ("many", "one") for name in nets}
        threads = {(name, "many"): many for name in nets}
        ms, disturbed = time_in_turns(steps, rig.batch.x.device, _ROUNDS, threads)
        return {
            "disturbed": disturbed,
            "threads": many,
            "engine": nets[HIDDEN].engine,
            "speed_up": {name: ratios(ms[name, "one"], ms[name, "many"]) for name in nets},
        }

    def cases(self, records: Record) -> tuple[Record, Record]:
        timed = {
            key: records["threads"][key] for key in ("disturbed", "threads", "engine", "speed_up")
        }
        return records["span"]["evidence"] | {"timed": timed}, records["span"]["control"]

    @staticmethod
    def checks(case: Record) -> list[Check]:
        lengths, span, counter = case["lengths"], case["span"], case["counter"]
        checks = [exact("slope of span", log_slope(lengths, span), at_least=LEAST_LINEAR)]
        if counter:
            figures = (
                ("parallel: slope of span", log_slope(lengths, counter["span"]), SUBLINEAR),
                ("parallel: share of BPTT's span", counter["span"][-1] / span[-1], SHORTER),
                ("parallel: gradient error", counter["error"], ROUNDING),
            )
            checks += [exact(a, b, at_most=most, role="counter") for a, b, most in figures]
        return checks

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        lengths, span, counter = evidence["lengths"], evidence["span"], evidence["counter"]
        series = [
            Series("BPTT", HIDDEN, counted(span), lengths),
            Series("BPTT, parallel engine", HIDDEN, counted(counter["span"]), lengths, 1),
            Series("control: teacher forcing", FORCED, counted(control["span"]), lengths),
        ]
        extra_work = times(counter["work"][-1] / evidence["work"][-1])
        return Account(
            figure=(
                f"span {span[-1]:,} at τ = {lengths[-1]:,}; in parallel {counter['span'][-1]:,}, "
                f"for {extra_work} the work"
            ),
            ran=(
                f"The span of one forward and backward pass was counted at width {self.width}, "
                f"from τ = {lengths[0]:,} to {lengths[-1]:,}. It was counted on the plain loop, "
                "since compiled code hides its chain of operations."
            ),
            control=(
                f"Teacher forcing: its span is {control['span'][0]:,} at τ = {lengths[0]:,} and "
                f"{control['span'][-1]:,} at τ = {lengths[-1]:,}."
            ),
            counter_example=(
                "engine=parallel guesses all states at once and corrects them in a few rounds, "
                "by Newton's method. Each round joins the steps in pairs, then pairs of pairs. "
                f"Its gradient differs by {error(counter['error'])}, and at "
                f"τ = {lengths[-1]:,} its span is {counter['span'][-1]:,} against {span[-1]:,}. It "
                f"pays with {extra_work} the work, so it gains time only where processors are idle."
            ),
            panels=[
                Panel("length τ", "span: dependent operations", series, log_x=True, log_y=True)
            ],
            caption="A rising line is a chain that grows with the sequence. Counts are exact.",
            tables=[_threads_table(evidence["timed"])],
        )


def _threads_table(timed: Record) -> Tabular:
    note = (
        f"One sequence of {_TIMED_LENGTH:,} steps at width {_TIMED_WIDTH}. A speed-up of 1 is no "
        "gain. It is a measurement of this machine, and no verdict rests on it."
    )
    if timed["disturbed"]:
        note += f" Do not trust it: {timed['disturbed']}."
    if timed["threads"] == 1:
        note += " There was only one core to use."
    names = {HIDDEN: "BPTT", FORCED: "teacher forcing"}
    rows = [
        [names[name], f"{engine_text(timed['engine'], name, 'always')}, CPU", spread(geometric(e))]
        for name, e in timed["speed_up"].items()
    ]
    header = ["training", "engine and device", f"speed-up from 1 to {timed['threads']} threads"]
    return Tabular("Do threads help?", header, rows, note)
