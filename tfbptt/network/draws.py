"""All that is random in one training step, as a pure function of the seed and the step.

Shapes: B batch, T steps, I inputs, O outputs.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tfbptt.core.batch import Batch, held
from tfbptt.core.options import ModuleOptions
from tfbptt.core.streams import Stream
from tfbptt.network.base import Draws, Network
from tfbptt.network.forcing import Forcing

_LEVELS = 2**16  # a dropout coin takes 16 bits, so one random word tosses four


def _kept(random: np.random.Generator, rate: float, rows: range, size: int) -> np.ndarray:
    """[len(rows), size]: which units dropout keeps. The generator skips ahead to the first row,
    so a row is the same in whatever range it is asked for."""
    words, bits = math.ceil(size / 4), random.bit_generator
    assert isinstance(bits, np.random.PCG64)
    bits.advance(rows.start * words)
    coins = bits.random_raw((len(rows), words)).view(np.uint16)[:, :size]
    return coins >= round(rate * _LEVELS)


class Shard(NamedTuple):
    """This process's rows of a batch: DDP deals them out in turn."""

    total: int  # rows in the whole batch
    rank: int = 0
    processes: int = 1


@dataclass
class Sampler:
    """Each process draws for the whole batch and keeps its rows, so DDP changes no draw."""

    network: Network
    options: ModuleOptions
    step: int
    mask: Tensor  # [B, T], the steps that carry a loss; it may lie on the CPU
    shard: Shard
    training: bool = True  # if not, there is neither dropout nor noise
    known: Tensor | None = None  # [B, T], the steps whose target is no blank; None is all

    @cached_property
    def alive(self) -> Tensor:
        """[B, T]: the steps before the padding."""
        return self.mask.flip(1).cumsum(1).flip(1) > 0

    def without_blanks(self, batch: Batch) -> Batch:
        """Masks the blanks of y and notes them, so that the draws feed own outputs back there."""
        known = batch.y.isfinite().all(-1)
        if not (known.to(self.mask.device) | ~self.alive).all():  # padding may hold anything
            self.known = known
        return Batch(batch.x, held(batch.y), batch.mask & known)

    def unpadded(self, batch: Batch, steps: slice) -> Batch:
        """Those steps, with zeros for padding, which may hold anything: 0 × NaN is NaN."""
        alive = self.alive[:, steps, None].to(batch.mask.device)
        x, y = (torch.where(alive, each[:, steps], 0) for each in batch[:2])
        return Batch(x, y, batch.mask[:, steps])

    def targets(self) -> Tensor:
        """The one target that each window trains a per-target network on: [B]."""
        drawn = self._at(Stream.TARGETS).integers(self.options.outputs, size=self.shard.total)
        return self._mine(drawn).to(self.network.like.device)

    def draws(self, forcing: Forcing, progress: float) -> Draws:
        """The draws for the whole sequence. `during` adds the dropout masks of single steps."""
        network, shape = self.network, (self.shard.total, self.mask.shape[1])
        own_outputs = forcing.unroll_at(self.options, shape[1], progress) > 1
        weight = noise = jitter = keep_W = true_past = None
        if network.reads_context:
            weight = self._in_context().to(network.like)
        elif own_outputs:
            random = self._at(Stream.FORCING)
            coins = forcing.weights(*shape, self.options.rule_progress(progress), random)
            coins[:, : self.options.warmup] = 1
            weight = self._floats(coins)
        # Whitening magnifies the differences between lags. One true value among the network's own
        # would be a jump, from which it would run away.
        if own_outputs and self.options.condition and forcing.name in ("scheduled", "sparse"):
            true_past = network.like.new_zeros(len(self.mask), *network.past_y)
        if self.known is not None and (network.feeds_back or network.reads_context):
            known = self.known.to(network.like)
            if true_past is not None:  # no lag that is restored may be a blank
                lags = true_past.shape[1]
                known = pad(known, (lags - 1, 0), value=1).unfold(1, lags, 1).amin(2)
            weight = known if weight is None else weight * known
        if own_outputs and network.sample_feedback:
            uniform = self._at(Stream.SAMPLING).random((*shape, network.head.outputs))
            noise = network.head.noise(self._floats(uniform))
        if self.training and (size := self.options.input_noise):
            normal = self._at(Stream.INPUT_NOISE).standard_normal((*shape, self._columns))
            jitter = size * self._floats(normal)
        if self.training and (rate := self.options.recurrent_dropout):
            depth, *W = network.recurrent_shape
            kept = _kept(self._at(Stream.RECURRENT_DROPOUT), rate, range(depth), math.prod(W))
            keep_W = torch.from_numpy(kept).to(network.like).div_(1 - rate).unflatten(1, W)
        detached = forcing.name == "detached" or network.constant_feedback or not own_outputs
        starts = self.starts(forcing, progress)
        return Draws(
            weight, noise, jitter, keep_W, true_past=true_past, detached=detached, starts=starts
        )

    def starts(self, forcing: Forcing, progress: float) -> range | None:
        """The steps at which the closed loop's pieces begin. None if it is not cut."""
        warmup, steps = self.options.warmup, self.mask.shape[1]
        unroll = forcing.unroll_at(self.options, steps, progress)
        return range(warmup, steps, unroll) if 1 < unroll < steps - warmup else None

    def during(self, steps: slice, draws: Draws) -> Draws:
        """The draws of some steps. Their dropout masks are large, and so are only made here.

        A step's mask is the same whatever the window, and however often it is asked for.
        """
        options = self.options
        keep_read = self._mask(options.input_dropout, Stream.INPUT_DROPOUT, steps, self._columns)
        keep = self._mask(options.dropout, Stream.DROPOUT, steps, *self.network.hidden_shape)
        part = draws if steps == slice(None) else draws.during(steps)
        place = options.seed, self.step, steps.start or 0, self.shard.rank
        seed = hash(place) % 2**63 if self.training else None
        return part._replace(keep_read=keep_read, keep=keep, seed=seed)

    @property
    def _columns(self) -> int:
        return self.options.inputs + self.network.head.outputs

    def _at(self, stream: Stream) -> np.random.Generator:
        return stream.at(self.options.seed, self.step)

    def _mine(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values[self.shard.rank :: self.shard.processes])

    def _floats(self, values: np.ndarray) -> Tensor:
        return self._mine(values).to(self.network.like, memory_format=torch.contiguous_format)

    def _mask(self, rate: float, stream: Stream, steps: slice, *shape: int) -> Tensor | None:
        """[B, T, *shape]: 0, or the factor that keeps the mean."""
        if not (rate and self.training):
            return None
        rows = range(self.mask.shape[1])[steps]
        kept = _kept(self._at(stream), rate, rows, self.shard.total * math.prod(shape))
        by_row = kept.reshape(-1, self.shard.total, *shape).swapaxes(0, 1)
        return self._floats(by_row).div_(1 - rate)

    def _in_context(self) -> Tensor:
        """[B, T]: the steps whose y a network without inputs or feedback may read. It forecasts
        the rest: one horizon at the window's end, but at most half of the window."""
        length = self.alive.sum(1, keepdim=True)
        ahead = (length // 2).clamp(max=self.options.horizon)
        return torch.arange(self.alive.shape[1], device=length.device) < length - ahead
