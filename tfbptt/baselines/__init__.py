"""The baselines that stand beside the networks: mean, persistence, seasonal naive and linear.

A recipe says in plain values which model to fit; `linear` has several, and validation picks one.
"""

from dataclasses import dataclass, field
from typing import Any

from tfbptt.baselines import counts
from tfbptt.baselines.forms import FORMS, Form
from tfbptt.baselines.regression import DELAY_MARGIN, Arx, dead_time, fit_direct
from tfbptt.core.batch import Forecaster
from tfbptt.core.records import Record
from tfbptt.data.dataset import Dataset, Part
from tfbptt.data.season import differences_of, season_of
from tfbptt.network.transforms import Differenced, changes_of

BASELINES = ("mean", "persistence", "seasonal_naive", "linear")

_MOST_LAGS = 32
_MOST_REGRESSORS = 512
_MOST_DIRECT_LAGS = 336
_MOST_TABLE_CELLS = 2**22


@dataclass
class Baseline:
    form: Form
    recipe: Record  # with the lags that `best_order` chose
    change_size: list[float] = field(default_factory=list)

    @property
    def forecaster(self) -> Forecaster:
        lag = self.recipe.get("difference")
        return Differenced(self.form, lag, self.change_size) if lag else self.form

    def saved(self) -> dict[str, Any]:
        return {**vars(self), "form": type(self.form).__name__, "values": vars(self.form)}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Baseline":
        return cls(FORMS[saved["form"]](**saved["values"]), saved["recipe"], saved["change_size"])


def baselines_for(dataset: Dataset) -> list[str]:
    """Those that suit the data. `seasonal_naive` needs numbers with a season, and no inputs."""
    if not dataset.is_tabular:  # a comparison's notes say so
        return ["mean", "persistence"]
    forecast = not dataset.inputs and dataset.protocol.head == "gaussian"
    seasonal = forecast and 1 < season_of(dataset) <= dataset.context
    return [each for each in BASELINES if seasonal or each != "seasonal_naive"]


def recipes(name: str, dataset: Dataset, horizon: int | None, season: int = 1) -> list[Record]:
    """The recipes to try for the baseline of that name, the most promising first."""
    protocol = dataset.protocol
    if name == "seasonal_naive":
        return [{"form": name, "output_lags": season}]
    if name != "linear":
        return [{"form": name}]
    if protocol.metric == "nll" and protocol.head == "bernoulli":
        return [{"form": "note_counts"}]
    if protocol.metric == "nll":
        fitting = [n for n in (2, 1, 3) if dataset.outputs ** (n + 1) <= _MOST_TABLE_CELLS]
        return [{"form": "ngram", "output_lags": n} for n in fitting or [0]]
    if protocol.arx_order:
        return [_arx(*protocol.arx_order)]
    if dataset.inputs or protocol.head != "gaussian":
        most = _most_lags(dataset)
        # A model of many input lags and no output lags is not biased by sensor noise.
        many = min(2 * most, dataset.context or 2 * most)
        fixed = [(most, most), (0, many), *((n, n) for n in (2, 1, 4, 8, 16) if n < most)]
        found = [{"form": "arx"}, *(_arx(*each) for each in fixed)]
        if delay := dead_time(dataset):
            reach = delay + DELAY_MARGIN
            longer = min(reach + most, dataset.validation.warmup)
            orders = [(min(4, most), reach), (most, reach), (0, longer)]
            found = [_arx(*orders[0]), found[0], *(_arx(*each) for each in orders[1:]), *found[1:]]
        return found
    return _forecasting_recipes(dataset, horizon or 1)


def _arx(output_lags: int, input_lags: int) -> Record:
    return {"form": "arx", "output_lags": output_lags, "input_lags": input_lags}


def _forecasting_recipes(dataset: Dataset, horizon: int) -> list[Record]:
    steps, context = int(dataset.train.lengths.max()), dataset.context
    season = season_of(dataset)
    found: list[Record] = [{"form": "arx"}]
    found += [{"form": "arx", "difference": each} for each in differences_of(dataset, steps // 3)]
    lags = dataset.protocol.direct_lags or min(
        max(2 * horizon, 7 * season), _MOST_DIRECT_LAGS, context, (steps - horizon) // 6
    )
    if lags > 0 and lags + horizon < steps:
        direct = {"form": "direct", "output_lags": lags, "horizon": horizon}
        found.insert(0 if dataset.protocol.direct_lags else 2, direct)
    return found + [_arx(n, 0) for n in (32, 2, 8, 1, 4, 16) if n <= _most_lags(dataset)]


def _most_lags(dataset: Dataset) -> int:
    """The most lags that leave four rows for each weight, and two thirds of the longest series."""
    columns = dataset.inputs + dataset.outputs
    regressors = min(_MOST_REGRESSORS, len(dataset.train.y) // 4)
    # A lag beyond the known past would read zeros: right only for data that starts at rest.
    most = min(_MOST_LAGS, dataset.context or _MOST_LAGS)
    return max(min(most, regressors // columns, int(dataset.train.lengths.max()) // 3), 1)


def fit_baseline(recipe: Record, dataset: Dataset, part: Part) -> Baseline:
    size: list[float] = []
    if lag := recipe.get("difference"):
        part, size = changes_of(part, lag)
    form: Form
    match recipe["form"]:
        case "arx":
            if "output_lags" not in recipe:
                most = _most_lags(dataset)
                widest = Arx(dataset, part, most, most if dataset.inputs else 0)
                recipe = recipe | _arx(*widest.best_order())
            order = recipe["output_lags"], recipe["input_lags"]
            form = Arx(dataset, part, *order).model(*order)
        case "direct":
            form = fit_direct(part, recipe["output_lags"], recipe["horizon"])
        case "seasonal_naive":
            form = counts.seasonal_naive(dataset, recipe["output_lags"])
        case "ngram":
            form = counts.fit_ngram(dataset, part, recipe["output_lags"])
        case "mean":
            form = counts.fit_mean(dataset, part)
        case "persistence":
            form = counts.fit_persistence(dataset, part)
        case "note_counts":
            form = counts.fit_note_counts(dataset, part)
    return Baseline(form, recipe, size)
