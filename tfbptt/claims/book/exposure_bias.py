"""A teacher-forced net can suffer when it runs on its own outputs."""

from dataclasses import MISSING, dataclass
from functools import partial
from itertools import product

import numpy as np

from tfbptt.claims.account import Account, Panel, Series, Tabular, mean, over, spread
from tfbptt.claims.base import Claim, Trials, by_rule, scores
from tfbptt.claims.setup import Setup, dataset_of
from tfbptt.claims.untrained import FORCED, MAX_WIDTH
from tfbptt.claims.verdicts import Check, learnt, worse
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import NON_NEGATIVE
from tfbptt.data.tasks import Plant

WORSE = 1.15  # the ratio of two errors from which one counts as worse
NOISES = {"evidence": "sensor", "control": "process"}
_TRAININGS = {"always": "teacher-forced", "never": "trained on own outputs"}


def plants(setup: Setup, noise_std: float) -> dict[str, Plant]:
    plant = partial(Plant, noise_std=noise_std, seed=setup.seed)
    return {key: plant(noise=noise) for key, noise in NOISES.items()}


def oracle(task: Plant) -> Record:
    """The error of predicting the mean, and the pole that a linear one-step fit finds."""
    dataset = dataset_of(task)
    x, y = (each.reshape(-1, task.length) for each in (dataset.train.x, dataset.train.y))
    regressors = np.stack([y[:, :-1].ravel(), x[:, 1:].ravel()], 1).astype(float)
    fitted = np.linalg.lstsq(regressors, y[:, 1:].ravel())[0][0]
    # Noise in the regressor y(t-1) shrinks its coefficient by the signal's share of the variance.
    signal = np.cumsum(task.pole ** (2.0 * np.arange(task.length - 1))).mean()
    noise = task.noise_std**2 if task.noise == "sensor" else 0
    return {
        "mean_error": np.sqrt(np.mean(dataset.test.y**2)) * dataset.error_scale[0],
        "floor": (dataset.protocol.ceiling or {})["free"],
        "pole": {
            "true": task.pole,
            "fitted": fitted,
            "theory": task.pole * signal / (signal + noise),
        },
    }


@dataclass(kw_only=True)
class ExposureBias(Claim):
    title = "Teacher forcing can hurt the free run"
    says = (
        "In training the net is fed true outputs, and in use it is fed its own. The two can "
        "differ, so a teacher-forced net may do badly once it runs by itself."
    )
    cites = "Section 10.2.1 and figure 10.6"

    width: int = option(MISSING, 1, MAX_WIDTH)
    noise_std: float = option(MISSING, 0, 100)
    lr: float = option(MISSING, 0)

    def trials(self, setup: Setup) -> Trials:
        fits = by_rule(
            setup, plants(setup, self.noise_std), _TRAININGS, width=self.width, lr=self.lr
        )
        return fits | {"oracle": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        return {key: oracle(task) for key, task in plants(setup, self.noise_std).items()}

    def cases(self, records: Record) -> tuple[Record, Record]:
        def arm(fits: list[Record]) -> Record:
            curves = [each["accuracy"].get("by_horizon") for each in fits]
            whole = all(curves)
            return {kind: scores(fits, kind) for kind in ("forced", "free")} | {
                "ahead": curves[0]["steps"] if whole else [],
                "by_horizon": [each["free"] for each in curves] if whole else [],
            }

        evidence, control = (
            records["oracle"][key] | {each: arm(records[f"{key} {each}"]) for each in _TRAININGS}
            for key in NOISES
        )
        return evidence, control

    @staticmethod
    def checks(case: Record) -> list[Check]:
        forced, own, mean_error = case["always"], case["never"], case["mean_error"]
        return [
            learnt("teacher-forced: forced error", forced["forced"], mean_error),
            learnt("own outputs: free error", own["free"], mean_error),
            worse("free error: teacher-forced ÷ own outputs", forced["free"], own["free"], WORSE),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        def panel(title: str, case: Record) -> Panel:
            series = []
            for variant, (key, name) in enumerate(_TRAININGS.items()):
                points = [over(each) for each in zip(*case[key]["by_horizon"], strict=True)]
                series.append(
                    Series(name, FORCED, points, case[key]["ahead"], 2 * variant, marked=False)
                )
            return Panel("steps ahead", "free RMSE", series, title, limits=NON_NEGATIVE)

        def free(case: Record) -> str:
            return f"{mean(case['always']['free'])} teacher-forced, {mean(case['never']['free'])}"

        cases, pole = {"sensor noise": evidence, "process noise": control}, evidence["pole"]
        header, rows = ["noise and training", "forced", "free", "best possible free"], []
        for (noise, case), (key, name) in product(cases.items(), _TRAININGS.items()):
            errors = (spread(over(case[key][e]), limits=NON_NEGATIVE) for e in ("forced", "free"))
            rows.append([f"{noise}, {name}", *errors, f"{case['floor']:.2f}"])
        return Account(
            figure=f"free RMSE {free(evidence)} trained on own outputs",
            ran=(
                f"One output-recurrent net of width {self.width} learnt the plant s(t) = "
                f"{pole['true']:g} s(t−1) + x(t) through a noisy sensor, for {setup.steps:,} "
                "batches: once fed the true outputs, and once fed its own. Both then ran free on "
                "the test part. First, each must clearly beat a constant prediction, the mean, at "
                "what it was trained for: one step ahead, or running free."
            ),
            control=(
                "The same with process noise, which disturbs the state itself and not its "
                "reading. The true output is then the true state: free RMSE is "
                f"{free(control)} trained on own outputs."
            ),
            panels=[panel("Sensor noise", evidence), panel("Control", control)],
            caption=(
                "The free run's error by steps ahead, with intervals over seeds. The claim "
                "expects a gap between the lines under sensor noise, and none in the control."
            ),
            notes=[
                "In theory, noise on y(t−1) makes a one-step fit lean on it too little. A linear "
                f"fit finds the pole {pole['fitted']:.3f} where the plant has {pole['true']:g}, "
                f"and theory predicts {pole['theory']:.3f}. With process noise it finds "
                f"{control['pole']['fitted']:.3f}."
            ],
            tables=[Tabular("Test RMSE", header, rows)],
        )
