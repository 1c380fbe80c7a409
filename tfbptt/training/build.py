"""From settings to a module."""

import inspect
from typing import Any

import numpy as np

from tfbptt.cells import Cell
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, check_choice, suggestion
from tfbptt.data.dataset import Dataset
from tfbptt.data.module import SequenceData
from tfbptt.modules import MODELS
from tfbptt.modules.base import SequenceModule
from tfbptt.modules.differencing import changes_of
from tfbptt.training.settings import Settings

# The most values in one layer's activations for one batch: 8 GB in float32.
MAX_ACTIVATIONS = 2**31
_SHAPE_OPTIONS = ("width", "depth", "input_lags", "skip", "difference", "per_target")
_REGULARISERS = ("dropout", "input_dropout", "input_noise")


def model_options(name: str) -> set[str]:
    """The `model.*` keys that mean something for that model, and `forcing` if it has feedback."""
    check_choice("model", name, MODELS)
    own = inspect.signature(MODELS[name]).parameters.keys() - {"shared"}
    return {*own, *_SHAPE_OPTIONS, *_REGULARISERS}


def build_module(settings: Settings, data: SequenceData) -> SequenceModule:
    options: dict[str, Any] = dict(settings.model)
    name = options.pop("name", None)
    accepted = model_options(name)
    if unknown := sorted(options.keys() - (accepted - {"forcing"})):
        raise UserError(
            f"model={name} has no option {unknown[0]}.{suggestion(unknown[0], accepted)} "
            f"Its options are: {', '.join(sorted(accepted - {'forcing'}))}."
        )
    if "forcing" in accepted:
        options["forcing"] = settings.forcing
    elif settings.forcing["name"] != "always":
        raise UserError(
            f"model={name} feeds nothing back, so forcing={settings.forcing['name']} means nothing "
            "for it. Use model=hybrid or model=output_recurrent."
        )
    if "." in str(options.get("cell")):
        options["cell"] = locate("model.cell", options["cell"], Cell)
    lag = options.get("difference", 0)
    if lag >= data.length:
        raise UserError(
            f"model.difference={lag} leaves nothing of a window of {data.length} steps. Lower it, "
            "or raise data.length."
        )
    if lag > 0 and data.spec["head"] == "gaussian":
        options["change_size"] = changes_of(data.dataset.train, lag)[1]
    if data.dataset.protocol.metric == "nll":
        options["first_bias"] = _base_rates(data.dataset)
    module = MODELS[name](
        **data.spec,
        **options,
        engine=settings.engine,
        backprop=settings.backprop,
        optimizer=settings.optimizer,
        lr=settings.lr,
        lr_schedule=settings.lr_schedule,
        clip=settings.clip,
        seed=settings.seed,
    )
    _check_size(module, data)
    if settings.refit_steps and not data.dataset.refit:
        raise UserError(
            "refit_steps serves the public sets that have no validation part of their own: "
            "silverbox, tanks and shakespeare. Set refit_steps=0."
        )
    module.refit_steps = settings.refit_steps
    return module


def _base_rates(dataset: Dataset) -> list[float]:
    """The logits [O] of the training part's add-one frequencies.

    A network that must learn them saturates its hidden units to do so, and recovers slowly.
    """
    y = dataset.train.y[dataset.train.known]
    if dataset.protocol.head == "categorical":
        logits = np.log1p(np.bincount(y[:, 0], minlength=dataset.outputs))
        return list(map(float, logits - logits.mean()))
    ones = y.sum(0, dtype=np.float64)
    return list(map(float, np.log((ones + 1) / (len(y) - ones + 1))))


def _check_size(module: SequenceModule, data: SequenceData) -> None:
    stack = module.network.stack
    per_step = max(*stack.layers[0].U.shape, len(stack.V))
    steps = module.backprop.window_size(data.length)
    if (size := data.source.batch_size * steps * per_step) > MAX_ACTIVATIONS:
        raise UserError(
            f"One batch would hold {size:,} values in a layer; the limit is {MAX_ACTIVATIONS:,}. "
            "Lower data.batch_size, data.length or model.width, or use backprop=recompute."
        )
