"""The trials' changes to the configured settings, alike for every arm.

The first trial is the configuration, then come the plan's alternatives, then those that most often
help, and the rest are drawn from a grid. More trials only add to the end of that list.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfbptt.baselines.regression import DELAY_MARGIN, Arx, dead_time
from tfbptt.comparison.plan import Plan, changed
from tfbptt.core.errors import UserError
from tfbptt.core.records import Record, digest
from tfbptt.core.streams import Stream
from tfbptt.data.dataset import Dataset
from tfbptt.data.season import differences_of
from tfbptt.data.windows import Windows
from tfbptt.training.linear_start import FLOAT32_RESIDUAL
from tfbptt.training.settings import Settings

Grid = dict[str, list[Any]]

_MOST_LAGS, _MOST_READS = 128, 400
_LONGEST_WINDOW, _CONTEXT = 512, 16
_USUAL_ROWS = 10_000  # at which a fit takes the configured steps
_USUAL_READS = 48  # values that a step reads, beyond which a fit takes fewer steps
_FEW_EPOCHS, _MANY_EPOCHS = 4, 80  # at which dropout starts, and has its full strength


def candidates(
    base: Settings, data: Windows, plan: Plan, linear: Record | None = None, context: int = 0
) -> list[Record]:
    """Fewer than `plan.trials` if the grid is smaller.

    Halving also needs the `linear` baseline's recipe, and the least `context` of a validation part.
    """
    dataset = data.dataset
    numbers = dataset.protocol.head == "gaussian"
    for key in ("difference", "per_target"):
        if (dataset.inputs or not numbers) and any(each.get(key) for each in plan.alternatives):
            raise UserError(
                f"{key} serves forecasts of numbers without inputs. Take it out of alternatives."
            )
    if not plan.adapts:
        likely, grid = _within_window(base, data, plan)
    elif numbers:
        context = context or data.length // 3
        if "window" not in plan.tune:  # a fixed window limits how far back a trial can read
            context = min(context, (base.window or data.length) // 2)
        likely, grid = _for_numbers(base, data, linear or {}, context)
    else:
        likely, grid = _for_symbols(base, data)
    grid = {key: values for key, values in grid.items() if key in plan.tune and values}
    defaults = _from_training_rows(base, data) if plan.adapts else {}
    delayed = _across_dead_time(base, data, plan)
    distinct: dict[str, Record] = {}
    for change in itertools.chain([{}], plan.alternatives, likely, _shuffled(grid)):
        change = {key: value for key, value in change.items() if key in plan.tune}
        adapted = plan.adapts and numbers
        window = _window(changed(base, change, dataset.inputs), data) if adapted else {}
        change = {k: v for k, v in (defaults | window).items() if k in plan.tune} | change
        change |= {key: max(value, change.get(key, 0)) for key, value in delayed.items()}
        distinct.setdefault(digest(changed(base, change, dataset.inputs).config()), change)
        if len(distinct) == plan.trials:
            break
    return list(distinct.values())


def _across_dead_time(base: Settings, data: Windows, plan: Plan) -> Record:
    """The least input lags and window of every trial, where the inputs act after a long delay."""
    if "lags" not in plan.tune or not (delay := dead_time(data.dataset)):
        return {}
    reach = delay + DELAY_MARGIN
    if "window" in plan.tune:
        return {"input_lags": reach, "window": max(3 * reach, data.length)}
    return {"input_lags": reach} if reach <= 3 * (base.window or data.length) // 4 else {}


def _shuffled(grid: Grid) -> Iterator[Record]:
    every = list(itertools.product(*grid.values()))
    for index in Stream.TUNING.at(0).permutation(len(every)):
        yield dict(zip(grid, every[index], strict=True))


def _within_window(base: Settings, data: Windows, plan: Plan) -> tuple[list[Record], Grid]:
    """The likely trials and the grid of `search=full`: lags, transforms and the learning rate."""
    dataset = data.dataset
    forecasting = dataset.is_tabular and not dataset.inputs and dataset.protocol.head == "gaussian"
    # A lag beyond a window's warm-up would read zeros in place of the past.
    reach = max(dataset.train.warmup or data.length // 3, 1)
    # A difference masks the steps that it cannot reach back from, so it may go further.
    differences = differences_of(dataset, data.length // 2) if forecasting else []
    season = max([0, *(each for each in differences if each > 1)])
    long, short = min(16, reach), min(2, reach)
    seasonal = season + 1 if 0 < season < reach else long
    grid: Grid = {
        "lr": [base.lr * factor for factor in (1, 1 / 3, 3, 1 / 10)],
        "lags": sorted({each for each in (1, 2, 4, 8, 16, 32, seasonal) if each <= reach}),
        "difference": [0, *differences] if differences else [],
        "per_target": [False, True] if forecasting and dataset.outputs > 1 else [],
    }
    likely: list[Record] = []
    if grid["per_target"] and "per_target" in plan.tune:
        likely += [{"per_target": True, "lags": seasonal}]
    if season:
        likely += [{"difference": season, "lags": short}]
    if 1 in differences:
        likely += [{"difference": 1, "lags": seasonal} if season else {"difference": 1}]
    likely += [{"lags": seasonal}]
    if not forecasting:
        likely += [{"lags": short, "lr": base.lr * 3}]
    return likely + [{"lr": each} for each in grid["lr"][1:3]], grid


def _for_numbers(
    base: Settings, data: Windows, linear: Record, context: int
) -> tuple[list[Record], Grid]:
    """Halving's likely trials and its grid. The first reads what the best linear model reads."""
    dataset, lr = data.dataset, base.lr
    longest, several = int(dataset.train.lengths.max()), dataset.is_tabular and dataset.outputs > 1
    # Data without a warm-up starts at rest, and its lags read true zeros.
    most = min(context, longest // 2, _MOST_LAGS)

    def lags(count: int, alone: bool = False) -> int:
        columns = 1 if alone else dataset.inputs + dataset.outputs
        return max(min(count, most, _MOST_READS // columns), 1)

    direct = several and linear.get("form") == "direct"
    # Every trial gets the input lags that a dead time needs, and the outputs need none for it.
    reach = max(
        linear.get("output_lags", 1), 0 if dead_time(dataset) else linear.get("input_lags", 0)
    )
    as_linear: Record = {"lags": lags(reach, direct)}
    careful = {"optimizer": "adam", "lr": lr / 3, "weight_decay": 1.0, "cell": "gru"}
    unconditioned = {"condition": False, "optimizer": "adam", "cell": "gru", "weight_decay": 0.1}
    grid: Grid = {
        "lr": [lr, 3 * lr, lr / 3],
        "lags": sorted({lags(each) for each in (1, 2, 4, 8, 16, 32)}),
        "optimizer": ["soap", "adam"],
        "weight_decay": [0.0, 0.1, 1.0],
        "depth": [1, 2],
        "cell": ["tanh", "gru", "lstm"],
    }
    if dataset.inputs:
        long = {"window": min(3 * data.length, _LONGEST_WINDOW, longest)}
        # Finely sampled, a plant shows its slow errors only over many steps.
        slow = {"window": min(2 * _LONGEST_WINDOW, longest)} if _finely_sampled(dataset) else {}
        return [
            as_linear,
            {"lags": lags(8), "lr": 2 * lr},
            {"lags": lags(2), **careful},
            {"lags": lags(16), "depth": 2, "lr": 2 * lr},
            {"lags": lags(2), "cell": "gru", "lr": 2 * lr, **long},
            {"lags": lags(1), "input_noise": 0.1, **unconditioned, **long},
            {"lags": lags(2), **(slow or {"depth": 2})},
            {"lags": lags(4), "cell": "lstm", "weight_decay": 0.1, "lr": 2 * lr},
        ], grid
    differences = differences_of(dataset, min(context, longest // 3)) if dataset.is_tabular else []
    season = max([1, *differences])
    difference = linear.get("difference", 0)
    as_linear |= {"difference": difference * (difference <= context), "per_target": direct}
    seasonal = {"lags": lags(2 * season + 1 if season > 1 else 16, several), "per_target": several}
    changes = [{"difference": each, **seasonal} for each in differences]
    grid |= {"difference": [0, *differences], "per_target": [False, True] * several}
    return [
        as_linear,
        *changes[:1],
        as_linear | careful,
        {"lags": lags(2), "depth": 2, "lr": 2 * lr},
        *changes[1:],
        seasonal | {"weight_decay": 0.3},
        seasonal | {"lr": lr / 3, **unconditioned},
        as_linear | {"depth": 2, "weight_decay": 0.3},
    ], grid


def _for_symbols(base: Settings, data: Windows) -> tuple[list[Record], Grid]:
    usual = _dropout(base, data)
    other = usual / 3 if usual > 0.5 else usual + 0.3
    grid: Grid = {
        "lr": [base.lr, base.lr / 3],
        "lags": [1, 2, 4],
        "depth": [1, 2],
        "dropout": [0.0, 0.3, 0.6, 1.0],
    }
    return [{"dropout": other}, {"lags": 4, "depth": 2, "lr": base.lr / 2}], grid


def _dropout(settings: Settings, data: Windows) -> float:
    """The more often training meets each row, the more it can overfit."""
    epochs = settings.steps * data.source.batch_size * data.length / len(data.dataset.train.y)
    share = math.log(epochs / _FEW_EPOCHS) / math.log(_MANY_EPOCHS / _FEW_EPOCHS)
    return round(min(max(share, 0), 1), 1)


def _from_training_rows(settings: Settings, data: Windows) -> Record:
    """The values that every trial takes, unless it names others."""
    dataset = data.dataset
    if dataset.protocol.head != "gaussian":
        return {"dropout": _dropout(settings, data)}
    columns, train = dataset.inputs + dataset.outputs, dataset.train
    # Long records reward many steps, and short ones only overfit. Wide ones get fewer, for time.
    factor = np.clip(math.sqrt(len(train.y) / _USUAL_ROWS), 0.4, 2.5)
    factor *= np.clip(_USUAL_READS / (4 * columns), 0.4, 1)
    values: Record = {"steps": max(round(settings.steps * float(factor)), 1), "forced_first": 0.5}
    # Only a network that can start as the linear fit gains from the digits.
    if not settings.model.get("network") and _finely_sampled(dataset):
        values["precision"] = "float64"
    return values


def _finely_sampled(dataset: Dataset) -> bool:
    """Whether a few lags predict the next step so well that float32 would lose what is left."""
    if not dataset.is_tabular:
        return False
    columns = dataset.inputs + dataset.outputs
    order = min(max(_USUAL_READS // columns, 1), 4), 3 * (0 < dataset.inputs < _USUAL_READS)
    variance = Arx(dataset, dataset.train, *order).residual_variance(*order)
    return bool(variance.min() < FLOAT32_RESIDUAL**2)


def _window(settings: Settings, data: Windows) -> Record:
    """Room for the lags, and without inputs for a context and then a free run."""
    reach = settings.model.get("output_lags", 1) + settings.model.get("difference", 0)
    if data.dataset.inputs:
        return {"window": 2 * reach} if reach > data.length // 2 else {}
    steps = max(reach, data.warmup) + 2 * (data.horizon or 1) + _CONTEXT
    return {"window": min(steps, 2 * _LONGEST_WINDOW)}
