"""An arm's settings: its model and rule, its width, and its share of the steps."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TypeVar

from tfbptt.core.options import STACK_ONLY, Shape, model_options
from tfbptt.core.records import Record, digest
from tfbptt.data.windows import Windows
from tfbptt.network.forcing import RULES, Forcing
from tfbptt.training.settings import Settings
from tfbptt.training.sizing import Count, common_size, counter, nearest_width

Key = TypeVar("Key")


def arm_settings(
    settings: Settings, arm: str, data: Windows, unroll: int | None = None
) -> Settings:
    """A trial's `settings`, with the model options and the rule that mean something for one arm."""
    name, _, forcing = arm.partition("+")
    model = dict(settings.model)
    if not data.dataset.inputs:
        # The hidden-recurrent model reads y(t-1) as its input, and gets as much past as the rest.
        model["input_lags"] = model.get("output_lags", 1) - 1
    model = {key: value for key, value in model.items() if key in model_options(name)}
    keys = {key: value for key, value in settings.forcing.items() if key in RULES.get(forcing, ())}
    keys |= {"unroll": unroll} if unroll else {}
    # With its options spelt out, so that the record and the identity have them.
    rule = asdict(Forcing(forcing, **keys)) if forcing else {"name": "always"}
    if "unroll" not in RULES[rule["name"]]:
        rule.pop("unroll", None)
    first = settings.forced_first if forcing else 0.0
    return replace(settings, model={"name": name, **model}, forcing=rule, forced_first=first)


class Sizes:
    """Gives networks the width at which they have about as many parameters as a plain hybrid."""

    def __init__(self, base: Settings, data: Windows) -> None:
        self.base, self.data = base, data
        self._counters: dict[str, Count] = {}

    def _count_of(self, settings: Settings) -> Count:
        """Networks of one shape share a counter, which remembers those that it built."""
        options: Record = settings.model | {"difference": 0, "width": 0}
        name = options.pop("name")
        new = counter(name, self.data.spec | options)
        return self._counters.setdefault(digest([name, options]), new)

    def matched(self, fits: Mapping[Key, Settings]) -> dict[Key, Settings]:
        """Each of the settings with its own width. A user's network stays as it is.

        They come with one common `width`, and aim at the parameter count of a hybrid that wide, or
        at the nearest count that whole widths let all of them match.
        """
        if self.base.model.get("network"):
            return dict(fits)
        counts = {key: self._count_of(each) for key, each in fits.items()}
        width = next(iter(fits.values())).model.get("width", Shape.width)
        size = self._count_of(arm_settings(self.base, "hybrid", self.data))(width)
        target = common_size(list(dict.fromkeys(counts.values())), size)
        return {
            key: replace(each, model=each.model | {"width": nearest_width(counts[key], target)})
            for key, each in fits.items()
        }


def scaled(settings: Settings, factor: float) -> Settings:
    """With that many times the steps, or the iterations, since L-BFGS has too few steps to cut."""
    if settings.full_batch and factor != 1:
        iterations = max(round(factor * settings.passes), 1)
        return replace(settings, optimizer=settings.optimizer | {"iterations": iterations})
    steps, refit = (
        max(round(factor * n), min(n, 1)) for n in (settings.steps, settings.refit_steps)
    )
    return replace(settings, steps=steps, refit_steps=refit)


def tuned_values(settings: Settings) -> Record:
    """What tuning may have chosen, for the record."""
    name = str(settings.optimizer["_target_"]).rpartition(".")[2]
    keys = {
        key: getattr(settings, key)
        for key in ("lr", "steps", "window", "condition", "forced_first")
    }
    keys |= {"optimizer": name, "weight_decay": settings.optimizer.get("weight_decay")}
    model = {key: value for key, value in settings.model.items() if key != "name"}
    values = model | keys | {"precision": settings.device.precision}
    absent = ["network", *STACK_ONLY] if model.get("network") else []
    return {key: value for key, value in values.items() if key not in absent}
