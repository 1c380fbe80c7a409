"""Builds a module from settings. Bad ones are refused before Lightning is imported."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from tfbptt.cells import Recurrent
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, suggestion
from tfbptt.core.memory import memory_limit
from tfbptt.core.options import (
    STACK_ONLY,
    Backprop,
    ModuleOptions,
    Training,
    model_options,
    named,
    stack_only,
)
from tfbptt.data.dataset import Dataset
from tfbptt.data.lyapunov import doubling_steps
from tfbptt.data.source import Source
from tfbptt.data.windows import Windows
from tfbptt.network.base import Network
from tfbptt.network.build import build_network
from tfbptt.network.forcing import AUTO, Forcing
from tfbptt.network.transforms import changes_of
from tfbptt.training.linear_start import conditioning_of
from tfbptt.training.settings import Settings
from tfbptt.training.sizing import matched_width

if TYPE_CHECKING:
    from tfbptt.models import SequenceModule

# The most values in one layer's activations for one batch: 8 GB in float32.
MAX_ACTIVATIONS = 2**31
_USE_LESS_MEMORY = "Lower data.batch_size, data.length or model.width, or use backprop=recompute."


def windows_for(source: Source, settings: Settings, dataset: Dataset | None) -> Windows:
    return Windows(source, settings.seed, dataset, **settings.window_options)


def build_module(settings: Settings, data: Windows) -> "SequenceModule":
    """The settings must have passed `checked_network`."""
    from tfbptt.models import MODELS

    module = MODELS[settings.model["name"]](**_arguments(settings, data))
    if settings.condition:
        module.condition(conditioning_of(data.dataset, module.network, module.options))
    return module


def checked_network(settings: Settings, data: Windows) -> Network:
    """Builds the module's network alone, and refuses the settings that the module would."""
    options = ModuleOptions(**_arguments(settings, data))
    forcing = Forcing(**named(options.forcing))
    network = build_network(settings.model["name"], options)
    widest = max(network.reads, *network.layer_sizes, network.head.outputs)
    if (size := data.batch_size * _steps_held(settings, data) * widest) > MAX_ACTIVATIONS:
        raise UserError(
            f"One batch would hold {size:,} values in a layer; the limit is {MAX_ACTIVATIONS:,}. "
            f"{_USE_LESS_MEMORY}"
        )
    if forcing.longest(options) > 1 == forcing.unroll_at(options, data.length):
        raise UserError(
            f"In a window of {data.length} steps, no step would read the model's own output, so "
            f"forcing={settings.forcing['name']} would be teacher forcing. Raise window or "
            "data.length."
        )
    if settings.window and data.batch_size < settings.device.processes:
        raise UserError(
            f"At window={settings.window} a batch has too few windows for "
            f"{settings.device.processes} processes. Raise data.batch_size, or set data.length."
        )
    if settings.refit_steps and not (data.dataset.refit or data.dataset.is_tabular):
        raise UserError("refit_steps needs a table that fits in memory. Set refit_steps=0.")
    if settings.full_batch and (settings.device.mixed or data.source.sets_batch_size):
        raise UserError(
            "optimizer=lbfgs takes all training rows in each step, at full precision. Leave out "
            "data.batch_size and device.precision=bfloat16, or use optimizer=soap."
        )
    return network


def check_on(device: torch.device, settings: Settings, data: Windows) -> Network:
    """As `checked_network`, but it also refuses a job that the engine cannot run on that device."""
    network = checked_network(settings, data).to(device)
    with torch.autocast(device.type, torch.bfloat16, settings.device.mixed):
        forced = settings.forcing["name"] == "always" or settings.forcing.get("unroll") == 1
        network.engine(own_outputs := not forced)
    if settings.model.get("network"):  # preparing the built-in network would compile its kernels
        network.prepare(own_outputs)
    return network


def check_memory(network: Network, device: torch.device, settings: Settings, data: Windows) -> None:
    """Refuses a batch whose layers' values and their gradients alone would not fit in memory."""
    rows = data.batch_size // settings.device.processes
    values = rows * _steps_held(settings, data) * sum(network.layer_sizes)
    limit = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else memory_limit()
    rounded = settings.device.mixed and device.type == "cpu"
    if (size := 2 * values * (2 if rounded else network.like.itemsize)) > limit:
        raise UserError(
            f"One batch's values and gradients come to {size / 1e9:,.1f} GB, and the memory holds "
            f"{limit / 1e9:,.1f}. {_USE_LESS_MEMORY}"
        )


def _steps_held(settings: Settings, data: Windows) -> int:
    return Backprop(**named(settings.backprop)).window_size(data.length)


def _arguments(settings: Settings, data: Windows) -> dict[str, Any]:
    """Of the module: the settings with their classes imported, and what follows from the data."""
    options: dict[str, Any] = dict(settings.model)
    name = options.pop("name", None)
    accepted = model_options(name)
    if unknown := sorted(options.keys() - (accepted - {"forcing"})):
        raise UserError(
            f"model={name} has no option {unknown[0]}.{suggestion(unknown[0], accepted)} "
            f"Its options are: {', '.join(sorted(accepted - {'forcing'}))}."
        )
    options |= {each.name: getattr(settings, each.name) for each in fields(Training)}
    if "forcing" not in accepted and Forcing(**options.pop("forcing")).name != "always":
        raise UserError(
            f"model={name} feeds nothing back, so forcing={settings.forcing['name']} means nothing "
            "for it. Use model=hybrid or model=output_recurrent."
        )
    if isinstance(options.get("network"), dict):
        options["network"] = _with_class("model.network", options["network"])
    if "_target_" in settings.loss:
        options["loss"] = _with_class("loss", settings.loss)
    if own := options.get("network"):
        if settings.match_parameters:
            raise stack_only("match_parameters")
        # The config gives the built-in network's keys their defaults. One that the user has changed
        # stays in, so that `ModuleOptions` refuses it.
        options = {
            k: v
            for k, v in options.items()
            if k not in STACK_ONLY or v != getattr(ModuleOptions, k)
        }
    if settings.forcing["name"] == "sparse" and settings.forcing.get("every") == AUTO:
        every = max(round(doubling_steps(data.dataset)), 1)
        options["forcing"] = settings.forcing | {"every": every}
    if isinstance(options.get("cell"), str) and "." in options["cell"]:
        options["cell"] = locate("model.cell", options["cell"], Recurrent)
    lag = options.get("difference", 0)
    if lag >= data.length:
        raise UserError(
            f"model.difference={lag} leaves nothing of a window of {data.length} steps. Lower it, "
            "or raise data.length."
        )
    if lag > 0 and data.spec["head"] == "gaussian":
        options["change_size"] = changes_of(data.dataset.train, lag)[1]
    if data.dataset.protocol.metric == "nll" and not own:
        options["first_bias"] = _base_rates(data.dataset)
    if settings.match_parameters:
        options["width"] = matched_width(name, data.spec, options)
    return data.spec | options | {"float64": settings.device.precision == "float64"}


def _with_class(key: str, recipe: dict[str, Any]) -> dict[str, Any]:
    return recipe | {"_target_": locate(f"{key}._target_", recipe.get("_target_"), nn.Module)}


def _base_rates(dataset: Dataset) -> list[float]:
    """The logits [O] of each symbol's frequency in the training part, with one added to each count.

    The output's bias starts there. A network that had to learn them would saturate its hidden
    units to do so, and recover slowly.
    """
    y = dataset.train.y[dataset.train.known]
    if dataset.protocol.head == "categorical":
        logits = np.log1p(np.bincount(y[:, 0], minlength=dataset.outputs))
        return list(map(float, logits - logits.mean()))
    ones = y.sum(0, dtype=np.float64)
    return list(map(float, np.log((ones + 1) / (len(y) - ones + 1))))
