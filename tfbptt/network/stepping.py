"""What follows the gradient in a training step: clipping, the learning rate and the update."""

import math
from types import NoneType
from typing import Any

import torch
from torch import Tensor

from tfbptt.core.batch import Batch
from tfbptt.core.clock import Stopwatch
from tfbptt.core.errors import UserError
from tfbptt.core.options import LR_SCHEDULES
from tfbptt.network.logged import LoggedModule
from tfbptt.network.stacked import Network
from tfbptt.optim.choice import build_optimizer, clip_gradients
from tfbptt.optim.conditioning import Conditioning, Coordinates


class SteppingModule(LoggedModule):
    network: Network

    def __init__(self) -> None:
        super().__init__()
        self.schedule: tuple[int, float] = 0, math.inf  # its first step, and how many it spans
        self._planned: tuple[int, int] | None = None  # the schedule that `follow_schedule` set
        self.progress = 0.0  # the share of the training that is done
        self.pass_time = Stopwatch()  # of the latest forward and backward pass
        self.gradient_norm: Tensor | None = None  # of the latest step, before clipping
        self.conditioning: Conditioning | None = None
        self._coordinates: Coordinates | None = None

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        loss.backward(*arguments, **options)
        self.pass_time.stop()

    def condition(self, conditioning: Conditioning) -> None:
        """Before training: sets the first weights, and the coordinates that the optimiser gets."""
        self.conditioning = conditioning
        Coordinates(self.network.stack, conditioning).start()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        choice, lr = self.options.optimizer, self.options.lr
        if not self.options.condition:
            return build_optimizer(choice, self.parameters(), lr)
        if self.conditioning is None:
            raise UserError(
                "condition=True needs the training rows. Train with tfbptt.train, or leave it out."
            )
        coordinates = self._coordinates = Coordinates(self.network.stack, self.conditioning)
        optimizer = build_optimizer(choice, coordinates.moves, lr)

        def apply(stepped: torch.optim.Optimizer, *_: Any) -> None:
            group = stepped.param_groups[0]
            coordinates.apply_moves(group["lr"] * group.get("weight_decay", 0))

        optimizer.register_step_post_hook(apply)
        return optimizer

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._coordinates:
            self._coordinates.take_gradients()
        # Clipping is the module's own, so that it holds in a user's Trainer too.
        self.gradient_norm = clip_gradients(optimizer.param_groups[0]["params"], self.options.clip)

    def follow_schedule(self, first: int, steps: int) -> None:
        """Let the learning rate's schedule span those steps, in place of all the Trainer's."""
        self._planned = self.schedule = first, steps
        if first:
            self._set_rate()

    def on_train_start(self) -> None:
        total = self.trainer.estimated_stepping_batches
        self.schedule = self._planned or (0, total if total > 0 else math.inf)
        self._set_rate()

    def _share(self) -> float:
        first, steps = self.schedule
        return min((self.global_step - first) / max(steps - 1, 1), 1.0)

    def _set_rate(self) -> None:
        """For the coming step. It is set early, so that a callback can read it or change it."""
        factor = LR_SCHEDULES[self.options.lr_schedule](self._share())
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.options.lr * factor

    def on_train_batch_start(self, *_: Any) -> None:
        # A schedule that starts later is a refit's, in which forcing stays where it ended.
        self.progress = 1.0 if self.schedule[0] else self._share()

    def on_train_batch_end(self, outputs: Any, batch: Batch, index: int) -> None:
        super().on_train_batch_end(outputs, batch, index)
        self._set_rate()

    def __setattr__(self, name: str, value: Any) -> None:
        # A Trainer sets plain attributes some forty times a step, and nn.Module would search its
        # parameters, buffers and modules for each.
        if type(value) in (str, float, NoneType, Tensor) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)
