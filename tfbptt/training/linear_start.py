"""The whitening and the linear fit that `condition=true` starts from, from the training part."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from tfbptt.baselines.regression import Arx
from tfbptt.core.errors import UserError
from tfbptt.core.options import ModuleOptions
from tfbptt.data.dataset import Dataset, Part, Protocol
from tfbptt.network.base import Network
from tfbptt.network.transforms import changes_of
from tfbptt.optim.conditioning import Conditioning, whitening_matrix

if TYPE_CHECKING:
    from tfbptt.models import SequenceModule

MOST_READS = 2048
_LEAST_RESIDUAL = 1e-7  # the rounding of the scaled data
_INPUT_FLOOR = 0.3  # added to an input's variance, which is 1 after scaling
_NOISE = 10  # a spread of less than this many times the residual counts as noise
# Below this residual, float32's rounding of the weights is no longer small beside what is learnt.
FLOAT32_RESIDUAL = 1e-4


def conditioning_of(dataset: Dataset, network: Network, options: ModuleOptions) -> Conditioning:
    reads, outputs = network.reads, network.head.outputs
    if network.reads_context:  # most of what it reads is masked, so a linear fit would not hold
        identity = torch.eye(reads + 1, dtype=torch.float64)
        return Conditioning(
            identity, identity.new_zeros(outputs, reads + 1), identity.new_ones(outputs)
        )
    if reads > MOST_READS:
        raise UserError(
            f"A step reads {reads:,} values, and condition=true allows at most {MOST_READS:,}. "
            "Lower the lags, or set condition=false."
        )
    part = _as_read(dataset.train, options)
    order = network.past_y[0], network.past_x[0] if options.inputs else 0
    fit = Arx(replace(dataset, train=part, protocol=Protocol()), part, *order)
    linear, variance = fit.model(*order), fit.residual_variance(*order)
    residual = np.sqrt(np.maximum(variance, _LEAST_RESIDUAL**2))
    covariance = fit.gram[:reads, :reads] / max(fit.rows, 1)
    if residual.min() < FLOAT32_RESIDUAL:
        # A plant that a linear fit predicts this well is slow, and ignores its inputs' fine detail.
        # A controller ties that detail to the outputs, so a model that saw it magnified by the
        # whitening would fail under another controller.
        covariance[np.diag_indices(options.inputs * (1 + order[1]))] += _INPUT_FLOOR
    # A direction that varies little more than the residual is mostly noise, and is magnified less.
    P = whitening_matrix(covariance, (_NOISE * residual.min()) ** 2)
    whitening = np.block([[P, -P @ fit.means(*order)[:, None]], [np.zeros(reads), 1]])
    start = torch.column_stack([linear.weight.T, linear.bias])
    return Conditioning(torch.from_numpy(whitening), start, torch.from_numpy(residual))


def rounding_notes(module: "SequenceModule") -> list[str]:
    residual = float(module.conditioning.residual.min()) if module.conditioning else 1.0
    if module.options.float64 or residual >= FLOAT32_RESIDUAL:
        return []
    return [
        f"A linear fit leaves only {residual:.1g} of the target's spread, so float32's rounding "
        "may spoil the free run. Set device.precision=float64."
    ]


def _as_read(part: Part, options: ModuleOptions) -> Part:
    """The part as the network reads it, after `difference` and `per_target`."""
    if options.difference:
        part = changes_of(part, options.difference)[0]
    if not options.per_target:
        return part
    count = part.y.shape[1]
    y, known, lengths = (
        part.imputed.T.reshape(-1, 1),
        *(np.tile(v, count) for v in (part.known, part.lengths)),
    )
    return Part(y[:, :0], y, known, lengths, part.warmup, bridges=False)
