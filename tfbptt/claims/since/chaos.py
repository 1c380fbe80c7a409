"""On chaotic data neither teacher forcing nor training on own outputs is the best."""

from dataclasses import MISSING, dataclass

import numpy as np

from tfbptt.claims.account import Account, Panel, Series, Tabular, mean, over, spread
from tfbptt.claims.base import Claim, Trials, by_rule, scores
from tfbptt.claims.setup import Setup, dataset_of
from tfbptt.claims.untrained import FORCED, MAX_WIDTH
from tfbptt.claims.verdicts import Check, estimated, learnt, worse
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import DISTANCES, NON_NEGATIVE, geometric
from tfbptt.data.tasks import Lorenz, Plant

# The least factor by which a step back must grow the gradient, and the ratio of two errors from
# which one counts as worse.
GROWS, WORSE = 1.01, 1.05
_LENGTH = 72
_TRAININGS = {"always": "teacher-forced", "blend": "partly forced", "never": "own outputs"}


def _growth(by_lag: Record | None) -> float | None:
    """The factor for one step back: the slope of the norm's logarithm against the lag."""
    if not (by_lag and all(by_lag["norms"])):
        return None
    return float(np.exp(np.polyfit(by_lag["lags"], np.log(by_lag["norms"]), 1)[0]))


@dataclass(kw_only=True)
class Chaos(Claim):
    title = "Chaos calls for partial forcing"
    says = (
        "A net that has learnt a chaotic system is chaotic too, so the gradient through its own "
        "outputs explodes with the length. Feeding it a share of the truth tames that gradient, "
        "and beats both feeding it all of the truth and feeding it none."
    )
    cites = "Mikhaeil, Monfared and Durstewitz, 2022; Hess, Monfared, Brenner and Durstewitz, 2023"

    width: int = option(MISSING, 1, MAX_WIDTH)
    noise_std: float = option(MISSING, 0, 10)
    lr: float = option(MISSING, 0)
    effort: int = option(MISSING, 1, 1000)  # multiplies the steps

    def _tasks(self, setup: Setup) -> dict[str, Lorenz | Plant]:
        shared: Record = {"length": _LENGTH, "seed": setup.seed}
        return {
            "evidence": Lorenz(noise_std=self.noise_std, **shared),
            "control": Plant(noise_std=1.0, **shared),
        }

    def trials(self, setup: Setup) -> Trials:
        shared = {"width": self.width, "lr": self.lr, "steps": self.effort * setup.steps}
        fits = by_rule(setup, self._tasks(setup), _TRAININGS, **shared)
        return fits | {"mean": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        """The test error of predicting the training mean."""
        datasets = {key: dataset_of(task) for key, task in self._tasks(setup).items()}
        return {k: np.sqrt(np.mean((d.test.y * d.error_scale) ** 2)) for k, d in datasets.items()}

    def cases(self, records: Record) -> tuple[Record, Record]:
        def case(key: str) -> Record:
            fits = {rule: records[f"{key} {rule}"] for rule in _TRAININGS}
            by_lag = [each.get("gradient_by_lag") for each in fits["blend"]]
            return {
                "mean_error": records["mean"][key],
                "free": {rule: scores(each, "free") for rule, each in fits.items()},
                "alpha": [each["forcing"]["alpha"] for each in fits["blend"]],
                "by_lag": by_lag,
                "growth": list(map(_growth, by_lag)),
            }

        evidence, far = case("evidence"), {}
        for rule, name in _TRAININGS.items():
            runs = [each["accuracy"].get("long_run", {}) for each in records[f"evidence {rule}"]]
            far[name] = {key: [each.get(key) for each in runs] for key in DISTANCES}
            if second := runs[0].get("second_truth"):
                evidence["second_truth"] = second
        return evidence | {"long_run": far}, case("control")

    @staticmethod
    def checks(case: Record) -> list[Check]:
        always, blend, never = (case["free"][rule] for rule in _TRAININGS)
        growth = "the gradient's factor for a step back"
        return [
            learnt("partly forced: free error", blend, case["mean_error"]),
            estimated(growth, case["growth"], at_least=GROWS, limits=NON_NEGATIVE),
            worse("free error: teacher-forced ÷ partly forced", always, blend, WORSE),
            worse("free error: own outputs ÷ partly forced", never, blend, WORSE),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        def free(case: Record) -> str:
            always, blend, never = (mean(case["free"][rule]) for rule in _TRAININGS)
            return f"free RMSE {always} teacher-forced, {blend} partly forced, {never} own outputs"

        gradients = []
        for name, model, case in (("Lorenz", FORCED, evidence), ("control: plant", "", control)):
            if all(case["growth"]):
                norms = zip(*(each["norms"] for each in case["by_lag"]), strict=True)
                lags = case["by_lag"][0]["lags"]
                gradients.append(Series(name, model, list(map(geometric, norms)), lags))
        errors = [
            Series(name, FORCED, [over(evidence["free"][rule])], variant=variant)
            for variant, (rule, name) in enumerate(_TRAININGS.items())
        ]
        rows = [
            [name, *(spread(over(far[key]), limits=ends) for key, ends in DISTANCES.items())]
            for name, far in evidence["long_run"].items()
        ]
        if second := evidence.get("second_truth"):
            rows.append(["a second true run", *(f"{each:.2f}" for each in second.values())])
        return Account(
            figure=f"gradient ×{mean(evidence['growth'])} a step; {free(evidence)}",
            ran=(
                f"One output-recurrent net of width {self.width} learnt the Lorenz system through "
                f"a noisy sensor, for {self.effort * setup.steps:,} batches, in three ways: fed "
                "the truth, fed its own outputs, and fed a blend of the two. The truth's share in "
                f"the blend follows from the net's Jacobian, and ended at {mean(evidence['alpha'])}"
                ". The gradient was followed back through a free run of that last net."
            ),
            control=(
                "The same on a stable plant, which forgets where it started: the gradient's factor "
                f"is {mean(control['growth'])} a step, and {free(control)}."
            ),
            panels=[
                Panel("steps back", "norm of the gradient", gradients, log_y=True),
                Panel("free RMSE", None, errors, "Lorenz", limits=NON_NEGATIVE),
            ],
            caption="A straight rising line is an explosion. Intervals are over seeds.",
            tables=[
                Tabular(
                    "Does a long free run look like the system?",
                    ["training", "KL divergence of the states", "Hellinger distance of spectra"],
                    rows,
                    "Lower is better, and 0 is alike. No verdict rests on these.",
                )
            ],
        )
