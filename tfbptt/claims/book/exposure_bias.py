"""A teacher-forced net can suffer when it runs on its own outputs."""

from dataclasses import MISSING, dataclass
from functools import partial

import numpy as np

from tfbptt.claims.account import Account, Panel, Series, Tabular, mean, over, spread
from tfbptt.claims.base import Claim, Trials, scores
from tfbptt.claims.plan import Setup, dataset_of
from tfbptt.claims.untrained import MAX_WIDTH
from tfbptt.claims.verdicts import LEARNT, Check, estimated, ratios
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import NON_NEGATIVE
from tfbptt.data.tasks import Plant

WORSE = 1.15  # the ratio of two errors from which one counts as worse
_MODEL = "output_recurrent"
_NOISES = {"evidence": "sensor", "control": "process"}
_TRAININGS = {"always": "teacher-forced", "never": "trained on own outputs"}


def oracle(task: Plant) -> Record:
    """What needs no network: the mean's error, and the pole that a linear one-step fit finds."""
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
    key_prefix = "exposure_bias."
    title = "Teacher forcing can hurt the free run"
    says = (
        "In training the net is fed true outputs, and in use it is fed its own. The two can "
        "differ, so a teacher-forced net may do badly once it runs by itself."
    )
    cites = "Section 10.2.1 and figure 10.6"

    width: int = option(MISSING, 1, MAX_WIDTH)
    noise_std: float = option(MISSING, 0, 100)
    lr: float = option(MISSING, 0)

    def _task(self, setup: Setup, key: str) -> Plant:
        return Plant(noise=_NOISES[key], noise_std=self.noise_std, seed=setup.seed)

    def trials(self, setup: Setup) -> Trials:
        fits: Trials = {
            f"{key} {forcing}": setup.fits(
                self._task(setup, key), _MODEL, self.width, forcing={"name": forcing}, lr=self.lr
            )
            for key in _NOISES
            for forcing in _TRAININGS
        }
        return fits | {"oracle": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        return {key: oracle(self._task(setup, key)) for key in _NOISES}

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
            for key in _NOISES
        )
        return evidence, control

    @staticmethod
    def checks(case: Record) -> list[Check]:
        forced, own = case["always"], case["never"]
        of_mean = [case["mean_error"]] * len(own["free"])
        ratio = partial(estimated, limits=NON_NEGATIVE)
        # Each net must have learnt what it was trained for; a net that is merely bad shows nothing.
        learnt = partial(ratio, at_most=LEARNT, role="premise")
        return [
            learnt("teacher-forced: error over the mean's", ratios(forced["forced"], of_mean)),
            learnt("own outputs: error over the mean's", ratios(own["free"], of_mean)),
            ratio(
                "free error: teacher-forced over own outputs",
                ratios(forced["free"], own["free"]),
                at_least=WORSE,
            ),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        def panel(title: str, case: Record) -> Panel:
            series = []
            for variant, (key, name) in enumerate(_TRAININGS.items()):
                points = [over(each) for each in zip(*case[key]["by_horizon"], strict=True)]
                series.append(
                    Series(name, _MODEL, points, case[key]["ahead"], 2 * variant, marked=False)
                )
            return Panel("steps ahead", "free RMSE", series, title, limits=NON_NEGATIVE)

        def free(case: Record) -> str:
            return f"{mean(case['always']['free'])} teacher-forced, {mean(case['never']['free'])}"

        cases, pole = {"Sensor noise": evidence, "Process noise": control}, evidence["pole"]
        rows = [
            [
                f"{noise.lower()}, {name}",
                *(
                    spread(over(case[key][kind]), limits=NON_NEGATIVE)
                    for kind in ("forced", "free")
                ),
                f"{case['floor']:.2f}",
            ]
            for noise, case in cases.items()
            for key, name in _TRAININGS.items()
        ]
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
                "The free run's error as it goes on, with intervals over seeds. The claim "
                "expects a gap on the left alone."
            ),
            notes=[
                "In theory, noise on y(t−1) makes a one-step fit lean on it too little. A linear "
                f"fit finds the pole {pole['fitted']:.3f} where the plant has {pole['true']:g}, "
                f"and theory predicts {pole['theory']:.3f}. With process noise it finds "
                f"{control['pole']['fitted']:.3f}."
            ],
            tables=[
                Tabular(
                    "Test RMSE",
                    ["noise and training", "forced", "free", "best possible free"],
                    rows,
                )
            ],
        )
