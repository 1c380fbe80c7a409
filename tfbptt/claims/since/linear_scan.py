"""With gates that ignore the state, BPTT needs no long chain."""

from dataclasses import MISSING, dataclass

from tfbptt.claims.account import Account, Panel, Series, counted, error, mean, over
from tfbptt.claims.base import Claim, Trials, scores
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import MAX_WIDTH, Rig
from tfbptt.claims.verdicts import ROUNDING, Check, exact, linear, solved
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import SHARE, log_slope
from tfbptt.data.tasks import Delay

# The most slope of span that counts as logarithmic: log τ itself has 0.22 from 16 to 1,024.
LOGARITHMIC = 0.3
_MODEL = "hybrid"
_CELLS = ("mingru", "gru")


@dataclass(kw_only=True)
class LinearScan(Claim):
    title = "Gates that ignore the state shorten BPTT"
    says = (
        "If a cell's gates do not read its state, two steps join into one of the same kind. A scan "
        "then gives the exact gradient with a span that grows as log τ, for work that grows as τ, "
        "and the net can still remember."
    )
    cites = "Feng, Tung, Ahmed, Bengio and Hajimirsadeghi, Were RNNs All We Needed?, 2024"

    width: int = option(MISSING, 1, MAX_WIDTH)
    depth: int = option(MISSING, 1, 8)
    delay: int = option(MISSING, 1, 16)
    lr: float = option(MISSING, 0)
    effort: int = option(MISSING, 1, 1000)  # multiplies the steps

    def trials(self, setup: Setup) -> Trials:
        task = Delay(delay=self.delay)
        shared = {"depth": self.depth, "lr": self.lr, "steps": self.effort * setup.steps}
        fits: Trials = {c: setup.fits(task, _MODEL, self.width, cell=c, **shared) for c in _CELLS}
        return fits | {"costs": setup.measurement(self.count)}

    def count(self, setup: Setup) -> Record:
        lengths, rig = setup.lengths, Rig(setup, self.width, 1, setup.lengths[-1])
        scan, loop = (rig.exact(_MODEL, engine, cell="mingru") for engine in ("scan", "loop"))
        gru, closed = (
            rig.exact(_MODEL, cell="gru"),
            rig.exact(_MODEL, cell="mingru", forcing="never"),
        )
        return {
            "lengths": lengths,
            "error": scan.error(loop),
            "scan": scan.costs(lengths),
            "others": {
                "GRU": gru.costs(lengths),
                "minGRU on its own outputs": closed.costs(lengths),
            },
        }

    def cases(self, records: Record) -> tuple[Record, Record]:
        counts = records["costs"]
        accuracy = {cell: scores(records[cell], "forced") for cell in _CELLS}
        lengths, others = counts["lengths"], counts["others"]
        shared = {"lengths": lengths, "reference": accuracy["gru"]}
        # Of the two controls, the one that comes nearer to passing is judged.
        nearer = min(others.values(), key=lambda each: log_slope(lengths, each["span"]))
        return (
            shared | counts["scan"] | {"accuracy": accuracy["mingru"], "error": counts["error"]},
            shared | nearer | {"accuracy": accuracy["gru"], "others": others},
        )

    @staticmethod
    def checks(case: Record) -> list[Check]:
        checks = [
            solved("a GRU's accuracy on delay", case["reference"]),
            exact("slope of span", log_slope(case["lengths"], case["span"]), at_most=LOGARITHMIC),
            linear("slope of work", case["lengths"], case["work"]),
            solved("accuracy on delay", case["accuracy"], role="test"),
        ]
        if "error" in case:
            checks.append(exact("the scan's gradient error", case["error"], at_most=ROUNDING))
        return checks

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        lengths, span, others = evidence["lengths"], evidence["span"], control["others"]
        spans = [Series("minGRU, scan", _MODEL, counted(span), lengths)] + [
            Series(f"control: {name}", "", counted(each["span"]), lengths, variant)
            for variant, (name, each) in enumerate(others.items(), 1)
        ]
        accuracies = [
            Series("minGRU", _MODEL, [over(evidence["accuracy"])]),
            Series("GRU", "", [over(evidence["reference"])], variant=1),
        ]
        gru, closed = (each["span"][-1] for each in others.values())
        return Account(
            figure=(
                f"span {span[-1]:,} at τ = {lengths[-1]:,}, against a GRU's {gru:,}; accuracy on "
                f"delay {mean(evidence['accuracy'])}"
            ),
            ran=(
                f"The span and the work of a teacher-forced minGRU hybrid of width {self.width} "
                f"were counted on the scan, whose gradient differs from the loop's by "
                f"{error(evidence['error'])}. With {self.depth} layers it then learnt, for "
                f"{self.effort * setup.steps:,} batches, to repeat a bit from {self.delay} steps "
                "before. A GRU of that shape must learn it first, or the batches were too few."
            ),
            control=(
                f"A GRU, whose gates read the state, has a span of {gru:,}. The same minGRU has "
                f"{closed:,} once it is fed its own outputs, which its gates must wait for."
            ),
            panels=[
                Panel("length τ", "span: dependent operations", spans, log_x=True, log_y=True),
                Panel("accuracy", None, accuracies, "Delay", marks={"chance": 0.5}, limits=SHARE),
            ],
            caption="Counts are exact. Test accuracy has its interval over seeds.",
        )
