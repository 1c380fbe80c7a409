"""Parallel hardware cannot shorten BPTT, since each step needs the one before."""

from dataclasses import MISSING, dataclass

import torch

from tfbptt.claims.account import Account, Panel, Series, Tabular, counted, error, spread, times
from tfbptt.claims.base import Claim, Trials
from tfbptt.claims.plan import Setup
from tfbptt.claims.untrained import batch_of, costs, exact_model, gradient_of, model_for, one_pass
from tfbptt.claims.verdicts import LEAST_LINEAR, ROUNDING, Check, exact, ratios
from tfbptt.core.fields import option
from tfbptt.core.machine import cores
from tfbptt.core.records import Record
from tfbptt.core.stats import geometric, log_slope
from tfbptt.core.timings import engine_text
from tfbptt.measure.gradient import relative_error
from tfbptt.measure.timing import time_in_turns

# A counter-example's span grows no faster than √τ, and ends at no more than this share of BPTT's.
SUBLINEAR, SHORTER = 0.5, 0.5
_MODEL, _FORCED = "hidden_recurrent", "output_recurrent"
_TIMED_LENGTH, _TIMED_WIDTH, _ROUNDS, _MOST_THREADS = 32_768, 64, 7, 8


@dataclass(kw_only=True)
class Sequential(Claim):
    key_prefix = "sequential."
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
        lengths = setup.lengths
        batch = batch_of(setup, 1, lengths[-1])
        bptt, parallel, forced = (
            exact_model(batch, name, width=self.width, seed=setup.seed, engine=engine)
            for name, engine in ((_MODEL, "loop"), (_MODEL, "parallel"), (_FORCED, "loop"))
        )
        mismatch = relative_error(gradient_of(parallel, batch), gradient_of(bptt, batch))
        counter = costs(parallel, batch, lengths) | {"error": mismatch}
        return {
            "evidence": {"lengths": lengths, **costs(bptt, batch, lengths), "counter": counter},
            "control": {"lengths": lengths, **costs(forced, batch, lengths), "counter": None},
        }

    def time(self, setup: Setup) -> Record:
        """On the CPU, whatever the run's device, since it varies the number of threads."""
        threads = min(cores(), _MOST_THREADS)
        batch = batch_of(setup, 1, _TIMED_LENGTH).to("cpu")
        modules = {
            name: model_for(batch, name, width=_TIMED_WIDTH, seed=setup.seed)
            for name in (_MODEL, _FORCED)
        }
        calls = {
            f"{name} {key}": one_pass(module, batch, count)
            for key, count in (("many", threads), ("one", 1))
            for name, module in modules.items()
        }
        seconds, disturbed = time_in_turns(calls, torch.device("cpu"), _ROUNDS, threads)
        return {
            "disturbed": disturbed,
            "threads": threads,
            "engine": modules[_MODEL].network.engine(False).name,
            "speed_up": {
                name: ratios(seconds[f"{name} one"], seconds[f"{name} many"]) for name in modules
            },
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
            Series("BPTT", _MODEL, counted(span), lengths),
            Series("BPTT, parallel engine", _MODEL, counted(counter["span"]), lengths, 1),
            Series("control: teacher forcing", _FORCED, counted(control["span"]), lengths),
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
    names = {_MODEL: "BPTT", _FORCED: "teacher forcing"}
    return Tabular(
        "Do threads help?",
        ["training", "engine and device", f"speed-up from 1 to {timed['threads']} threads"],
        [
            [
                names[name],
                f"{engine_text(timed['engine'], name, 'always')}, CPU",
                spread(geometric(each)),
            ]
            for name, each in timed["speed_up"].items()
        ],
        note,
    )
