"""Training on own outputs mends exposure bias in two ways, which can be told apart."""

from dataclasses import MISSING, dataclass

from tfbptt.claims.account import Account, Panel, Series, mean, over
from tfbptt.claims.base import Claim, Trials, by_rule, scores
from tfbptt.claims.book.exposure_bias import NOISES, oracle, plants
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import FORCED, MAX_WIDTH
from tfbptt.claims.verdicts import Check, learnt, worse
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import NON_NEGATIVE

WORSE = 1.05  # the ratio of two errors from which one counts as worse, as in a comparison
_TRAININGS = {
    "always": "teacher-forced",
    "detached": "own outputs, detached",
    "never": "own outputs, with gradient",
}


@dataclass(kw_only=True)
class FeedbackGradient(Claim):
    title = "The gradient through own outputs matters"
    says = (
        "Under sensor noise, merely reading its own outputs in training mends a part of a net's "
        "exposure bias. Letting the gradient flow back through them, which is BPTT, mends more."
    )
    cites = "List, Chen, Bali and Thuerey, Differentiability in Unrolled Training, 2024"

    width: int = option(MISSING, 1, MAX_WIDTH)
    noise_std: float = option(MISSING, 0, 100)
    lr: float = option(MISSING, 0)
    effort: int = option(MISSING, 1, 1000)  # multiplies the steps

    def trials(self, setup: Setup) -> Trials:
        shared = {"width": self.width, "lr": self.lr, "steps": self.effort * setup.steps}
        fits = by_rule(setup, plants(setup, self.noise_std), _TRAININGS, **shared)
        return fits | {"oracle": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        return {task.noise: oracle(task) for task in plants(setup, self.noise_std).values()}

    def cases(self, records: Record) -> tuple[Record, Record]:
        evidence, control = (
            {name: records["oracle"][noise][name] for name in ("mean_error", "floor")}
            | {rule: scores(records[f"{key} {rule}"], "free") for rule in _TRAININGS}
            | {"forced": scores(records[f"{key} always"], "forced")}
            for key, noise in NOISES.items()
        )
        return evidence, control

    @staticmethod
    def checks(case: Record) -> list[Check]:
        always, detached, never = (case[rule] for rule in _TRAININGS)
        mean_error = case["mean_error"]
        return [
            learnt("teacher-forced: forced error", case["forced"], mean_error),
            learnt("with gradient: free error", never, mean_error),
            worse("free error: teacher-forced ÷ detached", always, detached, WORSE),
            worse("free error: detached ÷ with gradient", detached, never, WORSE),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        def panel(title: str, case: Record) -> Panel:
            series = [
                Series(name, FORCED, [over(case[rule])], variant=variant)
                for variant, (rule, name) in enumerate(_TRAININGS.items())
            ]
            marks = {"best possible": case["floor"]}
            return Panel("free RMSE", None, series, title, marks=marks, limits=NON_NEGATIVE)

        def free(case: Record) -> str:
            always, detached, never = (mean(case[rule]) for rule in _TRAININGS)
            return f"free RMSE {always} teacher-forced, {detached} detached, {never} with gradient"

        return Account(
            figure=free(evidence),
            ran=(
                f"One output-recurrent net of width {self.width} learnt a plant through a noisy "
                f"sensor, for {self.effort * setup.steps:,} batches, in three ways: fed the truth, "
                "fed its own outputs as constants (detached), and fed them with their gradient. "
                "The first two differ only in what the net reads, and the last two only in BPTT. "
                f"They reached a {free(evidence)}. The verdict is about this one plant."
            ),
            control=f"The same with process noise, where the truth is the state: {free(control)}.",
            panels=[panel("Sensor noise", evidence), panel("Control: process noise", control)],
            caption="The claim expects the error to fall from row to row, but not in the control.",
        )
