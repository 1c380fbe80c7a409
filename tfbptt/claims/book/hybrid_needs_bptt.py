"""Once the hidden layer depends on its past, teacher forcing does not replace BPTT."""

from dataclasses import MISSING, dataclass

from tfbptt.claims.account import Account, Panel, Series, error, mean, over
from tfbptt.claims.base import Claim, Trials, scores
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import FORCED, MAX_WIDTH, ONE_STEP, Rig
from tfbptt.claims.verdicts import Check, exact, leads, solved
from tfbptt.core.errors import check_range
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import SHARE
from tfbptt.data.tasks import Delay, Parity

# The least accuracy that stopping the gradient must cost, and the least error that it must cause.
LOSS, WRONG = 0.15, 0.01
_MODELS = {"evidence": "hybrid", "control": FORCED}
_CONTROL_LENGTH = 10  # short, since a stopped gradient takes a backward call for every step
_WAYS = {"full": {"name": "full"}, "cut": ONE_STEP}


@dataclass(kw_only=True)
class HybridNeedsBptt(Claim):
    title = "A hybrid needs BPTT as well"
    says = (
        "A net with both kinds of recurrence can be teacher-forced, but its hidden state still "
        "depends on earlier steps. The gradient must go back through them."
    )
    cites = "Section 10.2.1; figure 10.10 draws such a net"

    width: int = option(MISSING, 1, MAX_WIDTH)
    delay: int
    length: int = option(MISSING, 8, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("hybrid_needs_bptt.delay", self.delay, 1, self.length - 1)

    def trials(self, setup: Setup) -> Trials:
        # Each model has a task that it can learn, or a stopped gradient would spoil nothing.
        tasks = {
            "evidence": Delay(length=self.length, delay=self.delay),
            "control": Parity(length=_CONTROL_LENGTH),
        }
        fits: Trials = {
            f"{key} {way}": setup.fits(task, _MODELS[key], self.width, backprop=backprop)
            for key, task in tasks.items()
            for way, backprop in _WAYS.items()
        }
        return fits | {"gradients": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        errors: Record = {key: [] for key in _MODELS}
        for seed in setup.each_seed:
            rig = Rig(setup, self.width, 8, self.length, seed)
            for key, name in _MODELS.items():
                errors[key].append(rig.exact(name, backprop=ONE_STEP).error(rig.exact(name)))
        return errors

    def cases(self, records: Record) -> tuple[Record, Record]:
        evidence, control = (
            {way: scores(records[f"{key} {way}"], "forced") for way in _WAYS}
            | {"free": {way: scores(records[f"{key} {way}"], "free") for way in _WAYS}}
            | {"errors": records["gradients"][key]}
            for key in _MODELS
        )
        return evidence, control

    @staticmethod
    def checks(case: Record) -> list[Check]:
        return [
            solved("accuracy with BPTT", case["full"]),
            leads("accuracy lost without BPTT", case["full"], case["cut"], by=LOSS),
            exact("gradient error without BPTT", min(case["errors"]), at_least=WRONG),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        def panel(title: str, model: str, case: Record) -> Panel:
            series = [
                Series("with BPTT", model, [over(case["full"])]),
                Series("gradient stopped at the state", model, [over(case["cut"])], variant=1),
            ]
            return Panel("accuracy", None, series, title, marks={"chance": 0.5}, limits=SHARE)

        return Account(
            figure=(
                f"accuracy on delay {self.delay}: {mean(evidence['cut'])} without BPTT, "
                f"{mean(evidence['full'])} with BPTT"
            ),
            ran=(
                f"A teacher-forced hybrid of width {self.width} was trained for {setup.steps:,} "
                f"batches to repeat a bit from {self.delay} steps before: once with BPTT, and once "
                "without, so that the state passes from step to step but the gradient stops at it. "
                "Both had the same first weights, batches and learning rate. In an untrained "
                f"hybrid, that moves the gradient by {error(min(evidence['errors']))} or more."
            ),
            control=(
                "The same on the output-recurrent net, with parity as a task that it can "
                f"learn: the gradient differs by {error(max(control['errors']))}, and accuracy is "
                f"{mean(control['cut'])} without BPTT and {mean(control['full'])} with it."
            ),
            panels=[
                panel(f"Hybrid on delay {self.delay}", "hybrid", evidence),
                panel("Control: output-recurrent", FORCED, control),
            ],
            caption="Test accuracy with the true past outputs, with intervals over seeds.",
            notes=[
                "The verdict rests on forced accuracy, so that exposure bias stays out of it. "
                f"Running free, the hybrid scores {mean(evidence['free']['cut'])} without BPTT "
                f"and {mean(evidence['free']['full'])} with it."
            ],
        )
