"""From settings to a module. All that can be refused is refused before Lightning loads."""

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


def windows_for(source: Source, settings: Settings, dataset: Dataset | None) -> Windows:
    return Windows(source, settings.seed, dataset, **settings.cut)


def build_module(settings: Settings, data: Windows) -> "SequenceModule":
    """For settings that `checked_network` accepts."""
    from tfbptt.models import MODELS

    module = MODELS[settings.model["name"]](**_arguments(settings, data))
    if settings.condition:
        module.condition(conditioning_of(data.dataset, module.network, module.options))
    return module


def checked_network(settings: Settings, data: Windows) -> Network:
    """The network that the module would have. It refuses what the module would."""
    options = ModuleOptions(**_arguments(settings, data))
    forcing = Forcing(**named(options.forcing))
    network = build_network(settings.model["name"], options)
    _check_size(network, Backprop(**named(options.backprop)), data)
    if forcing.longest(options) > 1 == forcing.unroll_at(options, data.length):
        raise UserError(
            f"A window of {data.length} steps leaves none that reads the model's own output, so "
            f"forcing={settings.forcing['name']} would be teacher forcing. Raise window or "
            "data.length."
        )
    if settings.window and data.batch_size < settings.device.processes:
        raise UserError(
            f"At window={settings.window} a batch has too few windows for "
            f"{settings.device.processes} processes. Raise data.batch_size, or set data.length."
        )
    if settings.refit_steps and not (data.dataset.refit or data.dataset.is_tabular):
        raise UserError("refit_steps serves tables that fit in memory. Set refit_steps=0.")
    if settings.full_batch and (settings.device.mixed or data.source.sets_batch_size):
        raise UserError(
            "optimizer=lbfgs takes all training rows in each step, at full precision. Leave out "
            "data.batch_size and device.precision=bfloat16, or use optimizer=soap."
        )
    return network


def check_on(device: torch.device, settings: Settings, data: Windows) -> Network:
    """As `checked_network`, and it refuses what the engine would on that device."""
    network = checked_network(settings, data).to(device)
    with torch.autocast(device.type, torch.bfloat16, settings.device.mixed):
        forced = settings.forcing["name"] == "always" or settings.forcing.get("unroll") == 1
        network.engine(own_outputs := not forced)
    if settings.model.get("network"):  # the built-in one would compile its kernels
        network.prepare(own_outputs)
    return network


def check_memory(network: Network, device: torch.device, settings: Settings, data: Windows) -> None:
    """Refuses a batch whose layers' values and their gradients alone would not fit in memory."""
    backprop = Backprop(**named(settings.backprop))
    rows = data.batch_size // settings.device.processes
    values = rows * backprop.window_size(data.length) * sum(network.layer_sizes)
    limit = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else memory_limit()
    rounded = settings.device.mixed and device.type == "cpu"
    if (size := 2 * values * (2 if rounded else network.like.itemsize)) > limit:
        raise UserError(
            f"One batch's values and gradients come to {size / 1e9:,.1f} GB, and the memory holds "
            f"{limit / 1e9:,.1f}. Lower data.batch_size, data.length or model.width, or use "
            "backprop=recompute."
        )


def _arguments(settings: Settings, data: Windows) -> dict[str, Any]:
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
    for key, full in (("network", "model.network"), ("loss", "loss")):
        if isinstance(recipe := options.get(key), dict) and (
            key == "network" or "_target_" in recipe
        ):
            options[key] = recipe | {
                "_target_": locate(f"{full}._target_", recipe.get("_target_"), nn.Module)
            }
    if own := options.get("network"):
        if settings.match_parameters:
            raise stack_only("match_parameters")
        # What is not at its default is kept, for the options to refuse.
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


def _check_size(network: Network, backprop: Backprop, data: Windows) -> None:
    per_step = max(network.reads, *network.layer_sizes, network.head.outputs)
    steps = backprop.window_size(data.length)
    if (size := data.batch_size * steps * per_step) > MAX_ACTIVATIONS:
        raise UserError(
            f"One batch would hold {size:,} values in a layer; the limit is {MAX_ACTIVATIONS:,}. "
            "Lower data.batch_size, data.length or model.width, or use backprop=recompute."
        )
