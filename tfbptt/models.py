"""The three models of Deep Learning, section 10.2, as Lightning modules.

    OutputRecurrent   h(t) = tanh(b + U x(t)            + R y(t-1))   teacher forcing
    HiddenRecurrent   h(t) = tanh(b + U x(t) + W h(t-1))              BPTT
    Hybrid            h(t) = tanh(b + U x(t) + W h(t-1) + R y(t-1))   both

Each gives o(t) = c + V h(t). Shapes: B batch, T steps, I inputs, O outputs.
"""

import math
from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from tfbptt.core.batch import Batch, Forecaster
from tfbptt.core.classes import path_of
from tfbptt.core.clock import Stopwatch
from tfbptt.core.errors import UserError
from tfbptt.core.machine import tf32_only_if_asked
from tfbptt.core.migrations import moved
from tfbptt.core.options import (
    LR_SCHEDULES,
    STACK_ONLY,
    Backprop,
    ModuleOptions,
    model_options,
    named,
    stack_only,
)
from tfbptt.core.records import FORMAT, plain
from tfbptt.data.module import HeldOut, as_batch, facts_of
from tfbptt.engines.feedback import FEEDBACK_RULES
from tfbptt.network import auto_alpha
from tfbptt.network.base import Draws
from tfbptt.network.build import build_network
from tfbptt.network.draws import Sampler, Shard
from tfbptt.network.forcing import AUTO, Forcing
from tfbptt.network.recipes import as_stored, recipe_of
from tfbptt.network.transforms import Differenced, PerTarget, transformed
from tfbptt.optim.choice import build_optimizer, clip_gradients
from tfbptt.optim.conditioning import Conditioning, Coordinates
from tfbptt.optim.lbfgs import LBFGS
from tfbptt.optim.problem import RepeatedBatch, problem_of
from tfbptt.scoring.accuracy import validate
from tfbptt.scoring.bridging import bridged
from tfbptt.scoring.scores import Scores, score


class _Schedule(LambdaLR):
    """Marks the module's own scheduler, since a subclass or a callback may bring another."""


class SequenceModule(pl.LightningModule):
    """What the three share: the step, the loss, the optimiser and the validation, in that order.

    Its arguments are the fields of `ModuleOptions` that suit its wiring: the data's `**spec`, the
    shape of the network, and how it learns.
    """

    name: ClassVar[str]

    def __init__(self, **given: Any) -> None:
        super().__init__()
        foreign = model_options("hybrid") - model_options(self.name)
        if refused := sorted(foreign & given.keys()):
            raise TypeError(f"{type(self).__name__} has no option {refused[0]}")
        # Only a user's network or loss may hold objects. The other arguments become plain values.
        recipes: dict[str, Any] = {
            key: recipe_of(key, given.pop(key))
            for key in ("network", "loss")
            if not isinstance(given.get(key), str | None)
        }
        given = {
            key: each if isinstance(each, type) else plain(each) for key, each in given.items()
        }
        self.options = ModuleOptions(**{**moved(given), **recipes})
        if refused := [key for key in STACK_ONLY if key in given and self.options.network]:
            raise stack_only(refused[0])
        self.forcing = Forcing(**named(self.options.forcing))
        if self.forcing.used.get("every") == AUTO:
            raise UserError(
                "forcing.every=auto needs the training rows. Use tfbptt.train, or give a number."
            )
        self._adapts_alpha = self.forcing.used.get("alpha") == AUTO
        if self._adapts_alpha:
            self.forcing.alpha = 1.0
        self.backprop = Backprop(**named(self.options.backprop))
        self.network: Any = build_network(self.name, self.options)
        unused = {*foreign, *(STACK_ONLY if self.options.network else ())}
        # The checkpoint gets only plain values, so that it loads under weights_only.
        self.save_hyperparameters(
            {
                key: path_of(each) if isinstance(each, type) else as_stored(each)
                for key, each in vars(self.options).items()
                if key not in unused
            }
        )
        self.conditioning: Conditioning | None = None
        self._coordinates: Coordinates | None = None
        self.schedule: tuple[int, float] = 0, math.inf  # its first step, and how many it covers
        self.follows_trainer = True  # whether the schedule covers all of the Trainer's steps
        self.progress = 0.0  # the share of the training that is done
        self._fusing = False  # see `_training_loss`
        self._processes = 1
        self._accumulated = 1  # batches in one update
        self._held_out: dict[int, list[Batch]] = {}  # the batches of each of a user's own loaders
        # What the latest step and the latest validation found, for callbacks to read.
        self.pass_time = Stopwatch()  # forward and backward
        self.gradient_norm: Tensor | None = None  # before clipping
        self.learning_rate = self.options.lr
        self.scores: Scores | None = None

    # The step

    def training_step(self, batch: Batch, index: int) -> Tensor:
        when = self._batch_number(index), self.progress
        if self.automatic_optimization:
            return self._training_loss(batch, *when)
        # This is quicker where no callback needs Lightning's hooks, and gives the same weights.
        optimizer: Any = self.optimizers()
        if self.options.full_batch:
            batch = self._for_lbfgs(optimizer.optimizer, batch, *when)
            loss = optimizer.step(partial(self.differentiate, batch, *when))
        else:
            loss = self.differentiate(batch, *when)
            optimizer.step()
        self.set_learning_rate()
        return loss

    def update(
        self, optimizer: torch.optim.Optimizer, batch: Batch, step: int = 0, progress: float = 0.0
    ) -> None:
        """A training step without a Trainer: forward, backward, clipping and the update."""
        if isinstance(optimizer, LBFGS):
            batch = self._for_lbfgs(optimizer, batch, step, progress)
            optimizer.step(partial(self.differentiate, batch, step, progress))
        else:
            self.differentiate(batch, step, progress)
            self.on_before_optimizer_step(optimizer)
            optimizer.step()

    def differentiate(self, batch: Batch, step: int = 0, progress: float = 0.0) -> Tensor:
        """`loss`, with its gradient left in each parameter's `grad`."""
        loss = self._training_loss(batch, step, progress)
        # If the loss is just what an engine gave, its gradient is known, and autograd is spared.
        if known := getattr(loss.grad_fn, "known", None):
            for parameter, gradient in zip(*known, strict=True):
                parameter.grad = gradient if parameter.requires_grad else None
        else:
            self.zero_grad()
            loss.backward()
        self.pass_time.stop()
        return loss

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        loss.backward(*arguments, **options)
        self.pass_time.stop()

    def on_before_batch_transfer(self, batch: Any, _loader: int) -> Batch:
        return as_batch(batch, self.options)

    def on_fit_start(self) -> None:
        if self.device.type == "cuda":
            tf32_only_if_asked()
        self.network.prepare(self.own_outputs)
        if self._adapts_alpha and not self.network.foldable:
            raise UserError(
                "forcing.alpha=auto needs a state of fixed size, and this network's state grows. "
                "Give forcing.alpha a number."
            )

    def on_train_start(self) -> None:
        self._processes = self.trainer.world_size
        self._accumulated = self.trainer.accumulate_grad_batches
        if self.options.full_batch and self._processes * self._accumulated > 1:
            raise UserError(
                "optimizer=lbfgs needs all rows in one batch and one process. Leave out "
                "accumulate_grad_batches and DDP, or use optimizer=soap."
            )
        if self.follows_trainer:
            total = self.trainer.estimated_stepping_batches
            self.schedule = 0, total if total > 0 else math.inf
        scheduled = self.forcing.name == "scheduled" or self.options.forced_first
        if self.schedule[1] == math.inf and (scheduled or self.options.lr_schedule != "constant"):
            raise UserError(
                "The schedules of the learning rate and of forcing need the count of steps. Give "
                'the Trainer max_steps, or the module lr_schedule="constant" and a fixed rule.'
            )
        if self.global_step:  # a resumed run's schedule may have changed
            self.set_learning_rate()

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        # Forcing stays at its final setting in a refit, whose schedule starts after step 0. So it
        # does in a run of one step, which has no room for teacher-forced steps first.
        first, steps = self.schedule
        at_end = first or (steps == 1 and self.options.forced_first)
        self.progress = 1.0 if at_end else self._share_of_schedule()
        # Under automatic optimisation, L-BFGS starts before the first `training_step`.
        automatic = self.options.full_batch and self.automatic_optimization
        if automatic and isinstance(optimizer := self.trainer.optimizers[0], LBFGS):
            self._for_lbfgs(optimizer, batch, self.global_step, self.progress)
        due = self._adapts_alpha and self.global_step % auto_alpha.UPDATE_EVERY == 0
        if due and index % self._accumulated == 0:
            self._adapt_alpha(self._prepared(batch, self._batch_number(index))[0])

    def _adapt_alpha(self, batch: Batch) -> None:
        logs = auto_alpha.log_jacobian_norms(self.network, batch)
        sums = torch.stack([logs.sum(), torch.ones_like(logs).sum()])
        total, count = self.trainer.strategy.reduce(sums, None, "sum").tolist()
        if count:
            alpha, steps = self.forcing.alpha, self.schedule[1]
            self.forcing.alpha = auto_alpha.next_alpha(alpha, total / count, steps)

    def on_train_batch_end(self, outputs: Any, _batch: Batch, index: int) -> None:
        # One call of `log` costs as much as a small model's pass, so it is made only now and then.
        trainer: Any = self.trainer
        every = trainer.log_every_n_steps
        if every and (self.global_step % every == 0 or index == 0 or trainer.is_last_batch):
            self.log("train/loss", outputs["loss"] * self._accumulated, prog_bar=True, batch_size=1)

    def _batch_number(self, index: int) -> int:
        """Counts batches over all epochs, so that those of one update get draws of their own."""
        return self.global_step * self._accumulated + index % self._accumulated

    # The loss

    def loss(self, batch: Batch, step: int = 0, progress: float = 0.0) -> Tensor:
        """The book's L = -Σ log p(y(t) | x(1), ..., x(t), y(1), ..., y(t-1)), for each valid step.

        `step` picks the random draws; `progress`, 0 to 1, is where the forcing schedule stands.
        """
        if isinstance(batch, RepeatedBatch) and batch.loss:
            return batch.loss()
        prepared, sampler = self._prepared(batch, step, self._fusing)
        return self._loss_function(prepared, sampler, progress, self._fusing)()

    def _loss_function(
        self, batch: Batch, sampler: Sampler, progress: float, fused: bool
    ) -> Callable[[], Tensor]:
        """Each call of it gives the prepared batch's loss at the weights of that moment."""
        if sampler.known is not None and sampler.starts(self.forcing, progress):
            batch, sampler.known = self._filled(batch, sampler.known), None
        draws = sampler.draws(self.forcing, progress)
        if self.own_outputs:
            self.network.engine(own_outputs=True)  # raises if the named engine has no closed loop

        def steps_of(steps: slice) -> tuple[Batch, Draws]:
            as_it_is = fused and steps == slice(None) and sampler.mask.numpy()[:, -1].all()
            part = batch if as_it_is else sampler.unpadded(batch, steps)
            return part, sampler.during(steps, draws)

        count = self._valid_steps(batch.mask, sampler.shard)
        return self.network.loss(steps_of, batch.mask, self.backprop, count, fused)

    def _training_loss(self, batch: Batch, step: int, progress: float) -> Tensor:
        """Calls `loss`, which a subclass may override, and lets the engine use its fused loss."""
        self.pass_time.start(self.device)
        self._fusing = True
        try:
            return self.loss(batch, step, progress)
        finally:
            self._fusing = False

    def _prepared(self, batch: Batch, step: int, fused: bool = False) -> tuple[Batch, Sampler]:
        """The batch as the network reads it, and the sampler of this step's random numbers."""
        batch = as_batch(batch, self.options)
        shard = Shard(len(batch.mask))
        if self.training and self._processes > 1 and torch.distributed.is_initialized():
            mine = batch.mask.new_ones(shard.total).sum()
            total = self.trainer.strategy.reduce(mine, None, "sum")
            shard = Shard(int(total), self.global_rank, self._processes)
        # Copying the mask from a GPU is quicker than launching the small kernels that read it.
        mask = batch.mask.cpu() if fused else batch.mask
        sampler = Sampler(self.network, self.options, step, mask, shard, self.training)
        if self.options.difference and isinstance(forecaster := self.forecaster, Differenced):
            batch = forecaster.for_training(batch)
        if self.options.per_target:
            batch = PerTarget.for_training(batch, sampler.targets())
        if not batch.y.is_meta and math.isnan(batch.y.sum()):  # a sum is the quickest test
            batch = sampler.without_blanks(batch)
        return batch, sampler

    @torch.no_grad()
    def _filled(self, batch: Batch, known: Tensor) -> Batch:
        """Fills each blank of y with the network's own output, so that a piece can start there."""
        (x, y, _), known = batch, known[..., None]
        o, _ = bridged(self.network, x, y.where(known, math.nan), self.network.start(len(x)))
        return batch._replace(y=y.where(known, o.to(y.dtype)))

    def _valid_steps(self, mask: Tensor, shard: Shard) -> Tensor | int:
        """The loss's divisor. DDP averages the gradients, so there it is the processes' mean."""
        if shard.processes == 1:
            # A number is quicker, but reading one from a GPU would wait for it.
            return max(int(mask.count_nonzero()), 1) if mask.is_cpu else mask.sum().clamp(min=1)
        return self.trainer.strategy.reduce(mask.sum(), None, "sum").clamp(min=1) / shard.processes

    @property
    def own_outputs(self) -> bool:
        """Whether training feeds the model's own outputs back."""
        return self.forcing.longest(self.options) > 1

    @property
    def forcing_level(self) -> float:
        """The truth's mean weight in what the latest training step fed back."""
        progress = self.options.rule_progress(self.progress)
        return 1.0 if progress < 0 or not self.own_outputs else self.forcing.level(progress)

    # The optimiser

    def configure_optimizers(self) -> Any:
        optimizer = self.build_optimizer()
        scheduler = _Schedule(optimizer, self._rate_factor)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def build_optimizer(self) -> torch.optim.Optimizer:
        choice, lr = self.options.optimizer, self.hparams["lr"]  # `lr_find` changes hparams
        if not self.options.condition:
            return build_optimizer(choice, self.parameters(), lr)
        if self.conditioning is None:
            raise UserError(
                "condition=True needs the training rows. Train with tfbptt.train, or leave it out."
            )
        self._coordinates = Coordinates(self.network.stack, self.conditioning)
        optimizer = build_optimizer(choice, self._coordinates.moves, lr)
        optimizer.register_step_post_hook(self._coordinates.apply_moves)
        return optimizer

    def condition(self, conditioning: Conditioning) -> None:
        """Before training: sets the first weights, and the coordinates that the optimiser gets."""
        self.conditioning = conditioning
        Coordinates(self.network.stack, conditioning).start()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.options.full_batch:  # a line search needs the true gradient
            return
        if self._coordinates:
            self._coordinates.take_gradients()
        # Clipping is the module's own, so that it holds in a user's Trainer too.
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        self.gradient_norm = clip_gradients(weights, self.options.clip)
        self.learning_rate = optimizer.param_groups[0]["lr"]

    def _for_lbfgs(self, optimizer: LBFGS, batch: Batch, step: int, progress: float) -> Batch:
        """Tells L-BFGS of the coming batch, and prepares that once for the step's many passes."""
        prepared, sampler = self._prepared(batch, step, fused=True)
        optimizer.problem = problem_of(prepared, sampler, self.forcing, progress)
        repeated = RepeatedBatch(*as_batch(batch, self.options))
        repeated.loss = self._loss_function(prepared, sampler, progress, fused=True)
        return repeated

    def set_learning_rate(self) -> None:
        """Sets the coming step's rate. It follows from the step, so a second call does no harm."""
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, _Schedule):
                config.scheduler.step()

    def _rate_factor(self, _count: int) -> float:
        return LR_SCHEDULES[self.options.lr_schedule](self._share_of_schedule())

    def _share_of_schedule(self) -> float:
        """From 0 to 1. It depends on the Trainer's step alone, so a run resumes exactly."""
        first, steps = self.schedule
        return min((self.global_step - first) / max(steps - 1, 1), 1.0)

    # Validation, test and prediction

    @property
    def forecaster(self) -> Forecaster:
        """The forced and the free pass, on scaled data."""
        return transformed(self.network, self.options)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """The forced pass from rest: x [B, T, I] and y [B, T, O] give o [B, T, O]."""
        return self.forecaster.forced(x, y, self.forecaster.start(len(x)))[0]

    def validation_step(self, batch: Batch, _index: int, dataloader_idx: int = 0) -> None:
        """Only collects the batches. A free run goes across them, so scoring waits for the last."""
        self._held_out.setdefault(dataloader_idx, []).append(batch)

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        parts = self._parts(self.trainer.val_dataloaders)
        found = [validate(self.forecaster, each.data, each.part) for each in parts]
        self.scores = found[0]
        self._log_scores("validation", found)

    def on_test_epoch_end(self) -> None:
        model, parts = self.forecaster, self._parts(self.trainer.test_dataloaders)
        self._log_scores(
            "test", [score(model, p.data.dataset, p.part, p.data.horizon) for p in parts]
        )

    def _parts(self, loaders: Any) -> list[HeldOut]:
        batches, self._held_out = self._held_out.values(), {}
        if isinstance(loaders, HeldOut):
            return [loaders]
        return [HeldOut.of_batches(each, self.options) for each in batches]

    def _log_scores(self, stage: str, found: list[Scores]) -> None:
        """The first loader's scores get plain names, and the others get Lightning's suffix."""
        for number, scores in enumerate(found):
            values = {"loss": scores.loss, "forced": scores.forced, "error": scores.error}
            if scores.metric != "nll":  # a free run has no likelihood
                values["free"] = scores.free
            name = f"{stage}/{{}}" + f"/dataloader_idx_{number}" * bool(number)
            logged = {name.format(key): math.nan if v is None else v for key, v in values.items()}
            self.log_dict(logged, sync_dist=True, add_dataloader_idx=False)

    def predict_step(self, batch: Batch, index: int, dataloader_idx: int = 0) -> Tensor:
        """A free run after the warm-up, whose targets alone are read: [B, T - warm-up, O].

        Numbers are in the data's own units, and symbols and bits are probabilities.
        """
        (x, y, _), model, loader = batch, self.forecaster, self.trainer.predict_dataloaders
        warmup = loader.part.warmup if isinstance(loader, HeldOut) else self.options.warmup
        carry = model.start(len(x))
        if warmup:
            _, carry = bridged(model, x[:, :warmup], y[:, :warmup], carry)
        o = FEEDBACK_RULES[self.network.head.mean_rule](model.free(x[:, warmup:], carry)[0])
        return loader.in_units(o, index) if isinstance(loader, HeldOut) else o

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Adds what `tfbptt.load` needs to work in the user's units, on the user's columns."""
        facts = facts_of(self.trainer)
        checkpoint.update(format=FORMAT, model=self.name, data=facts, forcing=self.forcing.used)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._adapts_alpha:
            self.forcing.alpha = checkpoint.get("forcing", {}).get("alpha", 1.0)

    def __setattr__(self, name: str, value: Any) -> None:
        # A Trainer sets plain attributes some forty times a step, and nn.Module would search its
        # parameters, buffers and modules for each.
        if type(value) in (str, bool, float, tuple, NoneType, Tensor) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)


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
