"""BPTT takes time in proportion to the sequence's length."""

from dataclasses import MISSING, dataclass
from functools import partial

from tfbptt.claims.account import Account, Panel, Series, counted, mean
from tfbptt.claims.base import Claim, Trials
from tfbptt.claims.setup import MIN_LENGTH, Setup, check_lengths
from tfbptt.claims.untrained import FORCED, HIDDEN, MAX_WIDTH, SCALAR, Rig, Untrained
from tfbptt.claims.verdicts import LEAST_LINEAR, Check, estimated, linear
from tfbptt.core.fields import option
from tfbptt.core.machine import pick_device
from tfbptt.core.records import Record
from tfbptt.core.stats import geometric, log_slope
from tfbptt.core.timings import engine_text, machine
from tfbptt.measure.timing import time_in_turns
from tfbptt.training.sizing import counter

# Time has a wider margin than work: a call's fixed cost lowers its slope, and full caches raise it.
LEAST_TIME_SLOPE, MOST_TIME_SLOPE = 0.7, 1.3
_ROWS, _ROUNDS = 16, 9
_MOST_VALUES = 2**22  # of length × width
# Unless the user gives lengths, these are doubled until the shortest takes _CLEAR times as long as
# a step's fixed cost. That cost then takes at most 0.17 off the slope.
_FIRST_LENGTHS, _CLEAR = [128, 256, 512, 1024], 3


def _time_slopes(case: Record) -> list[float]:
    """One for each round."""
    return [log_slope(case["timed_lengths"], each) for each in zip(*case["ms"], strict=True)]


@dataclass(kw_only=True)
class LinearTime(Claim):
    title = "BPTT takes O(τ) time"
    says = (
        "One gradient needs a pass forward through all τ steps and a pass back, so its cost "
        "grows in proportion to τ."
    )
    cites = "Section 10.2, after equation 10.14, of the net in figure 10.3"

    width: int = option(MISSING, 1, MAX_WIDTH)
    timed_lengths: list[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.timed_lengths is not None:
            check_lengths("linear_time.timed_lengths", self.timed_lengths, self._longest)

    @property
    def _longest(self) -> int:
        return _MOST_VALUES // self.width

    def trials(self, setup: Setup) -> Trials:
        return {
            "work": setup.measurement(self.count),
            "time": setup.measurement(self.time, timed=True),
        }

    def count(self, setup: Setup) -> Record:
        lengths, rig = setup.lengths, Rig(setup, self.width, 1, setup.lengths[-1])
        work, forced = (rig.model(name).costs(lengths)["work"] for name in (HIDDEN, FORCED))
        fixed = rig.model(HIDDEN).costs([lengths[0]] * len(lengths))["work"]
        return {
            "evidence": {"lengths": lengths, "work": work, "forced_work": forced},
            "control": {"lengths": lengths, "work": fixed},
        }

    def time(self, setup: Setup) -> Record:
        def net(length: int) -> Untrained:
            return Rig(setup, self.width, _ROWS, length).model(HIDDEN)

        device, lengths = pick_device(setup.device.name), self.timed_lengths or _FIRST_LENGTHS
        while self.timed_lengths is None and 2 * lengths[-1] <= self._longest:
            steps = {"fixed": net(MIN_LENGTH).step(), "shortest": net(lengths[0]).step()}
            trial = time_in_turns(steps, device, rounds=3)
            if trial.median("shortest") >= _CLEAR * trial.median("fixed"):
                break
            lengths = [2 * each for each in lengths]
        calls = {
            (key, length): net(read).step()
            for length in lengths
            for key, read in (("evidence", length), ("control", lengths[0]))
        }
        ms, disturbed = time_in_turns(calls, device, _ROUNDS)
        shared: Record = {"timed_lengths": lengths, "disturbed": disturbed}
        shared["engine"] = net(lengths[0]).engine
        return {"disturbed": disturbed} | {
            key: shared | {"ms": [ms[key, length] for length in lengths]}
            for key in ("evidence", "control")
        }

    def cases(self, records: Record) -> tuple[Record, Record]:
        work, time = records["work"], records["time"]
        evidence = work["evidence"] | time["evidence"] | {"hardware": time["hardware"]}
        return evidence, work["control"] | time["control"]

    @staticmethod
    def checks(case: Record) -> list[Check]:
        near_one = partial(estimated, at_least=LEAST_TIME_SLOPE, at_most=MOST_TIME_SLOPE)
        return [
            linear("slope of counted work", case["lengths"], case["work"]),
            near_one("slope of time", _time_slopes(case), case["disturbed"], role="witness"),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        lengths, timed = evidence["lengths"], evidence["timed_lengths"]
        time, work = [], []
        cases = ("BPTT", HIDDEN, evidence), ("control: a fixed window", "", control)
        for variant, (name, model, case) in enumerate(cases):
            time.append(Series(name, model, list(map(geometric, case["ms"])), timed, variant))
            work.append(Series(name, model, counted(case["work"]), lengths, variant))
        engine, hardware = engine_text(evidence["engine"], HIDDEN, "always"), evidence["hardware"]
        caption = (
            "Both should rise with a slope of 1. Time can fall short of that: a step also has a "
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
                f"Training on one batch at width {self.width} was timed from τ = "
                f"{timed[0]:,} to {timed[-1]:,} (batch {_ROWS}, {_ROUNDS} rounds). The work of its "
                f"pass was counted from τ = {lengths[0]:,} to {lengths[-1]:,}."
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
            notes=[self._teacher_forcing_note(evidence)],
        )

    def _teacher_forcing_note(self, evidence: Record) -> str:
        slope = log_slope(evidence["lengths"], evidence["forced_work"])
        share = evidence["forced_work"][-1] / evidence["work"][-1]
        forced, bptt = (counter(each, SCALAR)(self.width) for each in (FORCED, HIDDEN))
        note = f"Does teacher forcing escape this? Its work has the slope {slope:.2f}"
        note += ", since it too visits every step." if slope >= LEAST_LINEAR else "."
        return note + (
            f" At this width it does {share:.0%} of BPTT's work, but without W it has {forced:,} "
            f"parameters against {bptt:,}. For each parameter, it does {share * bptt / forced:.0%}."
        )
