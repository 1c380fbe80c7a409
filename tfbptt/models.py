"""The three models of Deep Learning, section 10.2, as Lightning modules.

    OutputRecurrent   h(t) = tanh(b + U x(t)            + R y(t-1))   teacher forcing
    HiddenRecurrent   h(t) = tanh(b + U x(t) + W h(t-1))              BPTT
    Hybrid            h(t) = tanh(b + U x(t) + W h(t-1) + R y(t-1))   both

Each gives o(t) = c + V h(t). Shapes: B batch, T steps, I inputs, O outputs.
"""

from typing import Any

import torch
from torch import Tensor

from tfbptt.core.batch import Batch, Carry, Forecaster
from tfbptt.core.classes import path_of
from tfbptt.core.errors import UserError
from tfbptt.core.options import Backprop, ModuleOptions, model_options, named
from tfbptt.core.records import plain
from tfbptt.engines.fused.learning import Gradient
from tfbptt.network import auto_alpha as stretch
from tfbptt.network import shortcut
from tfbptt.network.backprop import through_time
from tfbptt.network.draws import Sampler, Shard
from tfbptt.network.forcing import AUTO, Forcing
from tfbptt.network.stacked import build_network
from tfbptt.network.stepping import SteppingModule
from tfbptt.network.transforms import Differenced, PerTarget, transformed


class SequenceModule(SteppingModule):
    """What the three share. Its arguments are the fields of `ModuleOptions` that suit its wiring:
    the data's `**spec`, the shape of the network, and how it learns."""

    def __init__(self, **given: Any) -> None:
        super().__init__()
        foreign = model_options("hybrid") - model_options(self.name)
        if refused := sorted(foreign & given.keys()):
            raise TypeError(f"{type(self).__name__} has no option {refused[0]}")
        # Plain values alone, so that the checkpoint loads under weights_only.
        given = {
            key: each if isinstance(each, type) else plain(each) for key, each in given.items()
        }
        self.options = ModuleOptions(**given)
        self.forcing = Forcing(**named(self.options.forcing))
        if self.forcing.used.get("every") == AUTO:
            raise UserError(
                "forcing.every=auto needs the training rows. Use tfbptt.train, or give a number."
            )
        self._adapts_alpha = self.forcing.used.get("alpha") == AUTO
        if self._adapts_alpha:
            self.forcing.alpha = 1.0
        self.backprop = Backprop(**named(self.options.backprop))
        self.network = build_network(self.name, self.options)
        self._gradient = Gradient()
        self._processes = 1
        self._accumulated = 1  # batches in one update
        stored = {key: each for key, each in vars(self.options).items() if key not in foreign}
        self.save_hyperparameters(
            {key: path_of(each) if isinstance(each, type) else each for key, each in stored.items()}
        )

    def training_step(self, batch: Batch, index: int) -> Tensor:
        given = Batch(*batch), self._batch_number(index), self.progress
        self.pass_time.start(self.device)
        if not self.automatic_optimization:  # quicker, where no callback needs Lightning's hooks
            loss = self.differentiate(*given)
            self.optimizers().step()  # type: ignore[union-attr]
            return loss
        if (known := self._shortcut(*given)) is None:
            return self.loss(*given)
        return shortcut.Differentiated.apply(known, self._gradient, *self._gradient.parameters)

    def loss(self, batch: Batch, step: int = 0, progress: float = 0.0) -> Tensor:
        """The book's L = -Σ log p(y(t) | x(1), ..., x(t), y(1), ..., y(t-1)), for each valid step.

        `step` picks the random draws; `progress`, 0 to 1, is where the forcing schedule stands.
        """
        network = self.network
        batch, sampler = self._prepared(Batch(*batch), step)
        draws = sampler.draws(self.forcing, progress)

        def window_loss(steps: slice, carry: Carry) -> tuple[Tensor, Carry]:
            x, y, mask = batch.window(steps, sampler.alive)
            o, carry = network.forced(x, y, carry, sampler.during(steps, draws))
            return torch.where(mask, network.head.loss(o, y), 0).sum(), carry

        rows, length = batch.mask.shape
        total = through_time(self.backprop, window_loss, length, network.start(rows), network)
        return total / self._valid_steps(batch.mask, sampler.shard)

    def differentiate(self, batch: Batch, step: int = 0, progress: float = 0.0) -> Tensor:
        """`loss`, by the quickest way, with its gradient left in each parameter's `grad`."""
        if (loss := self._shortcut(batch, step, progress)) is None:
            self.zero_grad()
            (loss := self.loss(batch, step, progress)).backward()
        else:
            for each, part in zip(self._gradient.parameters, self._gradient.parts, strict=True):
                each.grad = part if each.requires_grad else None
        self.pass_time.stop()
        return loss

    def _shortcut(self, batch: Batch, step: int, progress: float) -> Tensor | None:
        """The value of `loss`, with its gradient in `_gradient`; None where no kernel has them."""
        if type(self).loss is not SequenceModule.loss or not shortcut.serves(
            self.network, self.own_outputs, self.backprop, batch
        ):
            return None
        batch, sampler = self._prepared(batch, step)
        draws = sampler.draws(self.forcing, progress)
        window = self.backprop.window_size(batch.mask.shape[1])
        count = float(self._valid_steps(batch.mask, sampler.shard))
        return shortcut.learn(self._gradient, batch, sampler, draws, window, count)

    def _batch_number(self, index: int) -> int:
        """Counts batches over all epochs, so that those of one update get draws of their own."""
        return self.global_step * self._accumulated + index % self._accumulated

    def _prepared(self, batch: Batch, step: int) -> tuple[Batch, Sampler]:
        """The batch as the network reads it, and what draws this step's random numbers."""
        shard = Shard(len(batch.mask))
        if self.training and self._processes > 1 and torch.distributed.is_initialized():
            mine = batch.mask.new_ones(shard.total).sum()
            total = self.trainer.strategy.reduce(mine, None, "sum")
            shard = Shard(int(total), self.global_rank, self._processes)
        sampler = Sampler(self.network, self.options, step, batch.mask, shard, self.training)
        if isinstance(forecaster := self.forecaster, Differenced):
            batch = forecaster.for_training(batch)
        if self.options.per_target:
            batch = PerTarget.for_training(batch, sampler.targets())
        return batch, sampler

    def _valid_steps(self, mask: Tensor, shard: Shard) -> Tensor | int:
        """Their mean count over the processes: DDP averages gradients, so all must divide by it."""
        if shard.processes == 1:
            # A number is quicker, but reading one from a GPU would wait for it.
            return max(int(mask.count_nonzero()), 1) if mask.is_cpu else mask.sum().clamp(min=1)
        return self.trainer.strategy.reduce(mask.sum(), None, "sum").clamp(min=1) / shard.processes

    @property
    def forecaster(self) -> Forecaster:
        """The forced and the free pass, on scaled data."""
        return transformed(self.network, self.options)

    @property
    def own_outputs(self) -> bool:
        """Whether training feeds the model's own outputs back."""
        return self.forcing.name != "always"

    @property
    def forcing_level(self) -> float:
        """The truth's mean weight in what the latest training step fed back."""
        progress = self.options.rule_progress(self.progress)
        return 1.0 if progress < 0 else self.forcing.level(progress)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """The forced pass from rest: x [B, T, I] and y [B, T, O] give o [B, T, O]."""
        return self.forecaster.forced(x, y, self.forecaster.start(len(x)))[0]

    def on_train_start(self) -> None:
        super().on_train_start()
        self._processes = self.trainer.world_size
        self._accumulated = self.trainer.accumulate_grad_batches

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        super().on_train_batch_start(batch, index)
        first_of_update = index % self._accumulated == 0
        if self._adapts_alpha and first_of_update and self.global_step % stretch.EVERY == 0:
            prepared, _ = self._prepared(Batch(*batch), self._batch_number(index))
            logs = stretch.log_stretches(self.network, prepared)
            sums = torch.stack([logs.sum(), torch.ones_like(logs).sum()])
            total, count = self.trainer.strategy.reduce(sums, None, "sum").tolist()
            if count:
                alpha, steps = self.forcing.alpha, self.schedule[1]
                self.forcing.alpha = stretch.next_alpha(alpha, total / count, steps)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["forcing"] = self.forcing.used

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._adapts_alpha:
            self.forcing.alpha = checkpoint.get("forcing", {}).get("alpha", 1.0)


class OutputRecurrent(SequenceModule):
    """h(t) = tanh(b + U x(t) + R y(t-1)). Teacher forcing trains all steps in one pass."""

    name = "output_recurrent"


class HiddenRecurrent(SequenceModule):
    """h(t) = tanh(b + U x(t) + W h(t-1)). BPTT trains it; nothing is fed back."""

    name = "hidden_recurrent"


class Hybrid(SequenceModule):
    """h(t) = tanh(b + U x(t) + W h(t-1) + R y(t-1)). It needs teacher forcing and BPTT both."""

    name = "hybrid"


MODELS = {each.name: each for each in (OutputRecurrent, HiddenRecurrent, Hybrid)}
