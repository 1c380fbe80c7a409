"""What a search tries: for each subject in turn, a few values that follow from the data."""

from collections.abc import Callable, Iterator

from tfbptt.comparison.plan import Plan
from tfbptt.core.errors import UserError
from tfbptt.core.options import HiddenState, model_options
from tfbptt.core.records import Record
from tfbptt.data.season import differences_of
from tfbptt.training.defaults import LONGEST_WINDOW, Defaults
from tfbptt.training.settings import Settings

USUAL_TRIALS = 10  # as in conf/data/_numbers.yaml; a test holds them equal
_MOST_LAGS, _MOST_LAGS_OF_LBFGS, _MOST_READS = 128, 10, 400

# Given the best settings so far, a stage gives the changes to try on them.
Stage = Callable[[Settings], list[Record]]


class Candidates:
    """`linear` is the linear baseline's recipe, and `context` the least warm-up of any fold."""

    def __init__(self, defaults: Defaults, plan: Plan, linear: Record, context: int) -> None:
        self.defaults, self.plan, self.linear = defaults, plan, linear
        self.data, self.dataset = data, dataset = defaults.data, defaults.data.dataset
        self.numbers = dataset.protocol.head == "gaussian"
        self.forecast = self.numbers and dataset.is_tabular and not dataset.inputs
        for key in () if self.numbers and not dataset.inputs else ("difference", "per_target"):
            if any(each.get(key) for each in plan.alternatives):
                raise UserError(
                    f"{key} is only for forecasts of numbers, on data without inputs. "
                    "Take it out of alternatives."
                )
        self.longest = int(dataset.train.lengths.max())
        # How far back a trial may read. Data without a warm-up starts at rest, and reads zeros.
        self.context = context or data.length // 3
        self.reach = min(self.context, self.longest // 2, _MOST_LAGS)
        if not (plan.adapts and "window" in plan.tune):  # the window stays, and must hold the lags
            self.context = min(self.context, (defaults.base.window or data.length) // 2)
            warmup = dataset.train.warmup or data.length // 3
            self.reach = min(self.reach, self.context if plan.adapts else warmup)
        most = min(self.context, self.longest // 3)
        self.differences = differences_of(dataset, most) if self.forecast else []
        self.several = self.forecast and dataset.outputs > 1

    def stages(self, arm: str) -> Iterator[Stage]:
        """What matters most often comes first. With more trials than usual, more values follow."""
        if not self.numbers:
            yield from (self._dropout, self._lags, self._depth)
        elif not self.plan.adapts:
            yield from (self._transforms, self._lags, self._rate)
        else:
            cell = [self._cell] * ("cell" in model_options(arm.partition("+")[0]))
            larger = [self._depth, self._rate, *cell, self._window]
            regularised = [self._decay, self._optimizer]
            if self.defaults.starts_with_lbfgs:
                order = [*cell, self._lags, self._optimizer, self._decay, *larger]
            elif self.forecast:  # noise limits it more than its size does
                order = [self._lags, *regularised, *larger]
            else:
                order = [self._lags, *larger, *regularised]
            yield from (self._transforms, *order)
        if self.plan.trials > USUAL_TRIALS or not self.plan.adapts:
            yield self._further

    def _lags_within_reach(self, count: int, alone: bool = False) -> int:
        columns = 1 if alone else self.dataset.inputs + self.dataset.outputs
        return max(min(count, self.reach, _MOST_READS // columns if self.numbers else count), 1)

    def _transforms(self, _best: Settings) -> list[Record]:
        """For a forecast: what the best linear model reads, and the changes over each season."""
        if not self.forecast:
            return []
        direct = self.several and self.linear.get("form") == "direct"
        lag = self.linear.get("difference", 0)
        as_linear = {
            "lags": self._lags_within_reach(self.linear.get("output_lags", 1), direct),
            "difference": lag * (lag <= self.context),
            "per_target": direct,
        }
        alike = {"lags": self._seasonal_lags(self.several), "per_target": self.several}
        return [*({"difference": each, **alike} for each in self.differences), as_linear]

    def _seasonal_lags(self, alone: bool) -> int:
        season = max([1, *self.differences])
        return self._lags_within_reach(2 * season + 1 if season > 1 else 16, alone)

    def _lags(self, best: Settings) -> list[Record]:
        if self.forecast:
            alone = {"per_target": self.several, "difference": 0}
            return [{"lags": self._seasonal_lags(self.several), **alone}]
        if not self.numbers:
            return [{"lags": self._lags_within_reach(4)}]
        # Every trial gets the input lags that a dead time needs, and the outputs need none for it.
        inputs = 0 if self.defaults.delayed_reach else self.linear.get("input_lags", 0)
        many = max(
            self.linear.get("output_lags", 1), inputs, 2 * best.model.get("output_lags", 1), 8
        )
        if best.full_batch:  # its networks are small, and would spend all their weights on lags
            many = min(many, _MOST_LAGS_OF_LBFGS)
        return [{"lags": self._lags_within_reach(each)} for each in (many, 2)]

    def _optimizer(self, best: Settings) -> list[Record]:
        plain = {"optimizer": "adam", "condition": False}
        if best.full_batch:
            return [{"optimizer": "soap"}, plain]
        return [plain, *[{"optimizer": "lbfgs"}] * self.defaults.lbfgs_serves]

    def _decay(self, best: Settings) -> list[Record]:
        now = best.optimizer.get("weight_decay", 0)
        others = (now / 3, now * 3) if best.full_batch else (1.0 if now else 0.3,)
        return [{"weight_decay": each} for each in others]

    def _cell(self, best: Settings) -> list[Record]:
        found: list[Record] = [{"cell": "gru"}]
        if best.full_batch and (best.model["name"], best.forcing["name"]) == ("hybrid", "always"):
            # A converged hybrid leans on the true outputs. One noisy lag makes it use its state.
            found.append({"cell": "gru", "lags": 1, "input_noise": 0.15})
        return found * (best.model.get("cell", HiddenState.cell) == "tanh")

    def _depth(self, best: Settings) -> list[Record]:
        return [{"depth": 2}] * (not best.full_batch)

    def _window(self, best: Settings) -> list[Record]:
        """A slow plant shows its errors only over many steps."""
        longer = min(4 * (best.window or self.data.length), LONGEST_WINDOW, self.longest)
        return [{"window": longer}] * (self.dataset.inputs > 0 and not best.full_batch)

    def _rate(self, best: Settings) -> list[Record]:
        factors = () if best.full_batch else (2,) if self.plan.adapts else (1 / 3, 3)
        return [{"lr": best.lr * each} for each in factors]

    def _dropout(self, _best: Settings) -> list[Record]:
        usual = self.defaults.dropout
        return [{"dropout": usual / 3 if usual > 0.5 else usual + 0.3}] * self.plan.adapts

    def _further(self, best: Settings) -> list[Record]:
        found: list[Record] = [{"lags": self._lags_within_reach(n)} for n in (1, 16, 4, 32, 8, 2)]
        found += [{"lr": best.lr * each} for each in (1 / 3, 3, 1 / 10) if not best.full_batch]
        if not self.plan.adapts:
            return found
        found += [{"cell": each} for each in ("lstm", "tanh")] + [{"depth": n} for n in (2, 1, 3)]
        if not self.numbers:
            return found + [{"dropout": each} for each in (0.0, 0.3, 0.6, 1.0)]
        decays = (1, 100) if best.full_batch else (0.1, 1.0)
        return [*found, *({"weight_decay": each} for each in decays), {"input_noise": 0.1}]
