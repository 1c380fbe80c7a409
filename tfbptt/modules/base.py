"""What the three Lightning modules share: the loss of a batch, and the update."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from tfbptt.backprop import Backprop
from tfbptt.cells import CELLS, Cell, Layer
from tfbptt.core.batch import Batch, Carry, Forecaster
from tfbptt.core.classes import path_of
from tfbptt.core.errors import UserError, check_choice, check_range
from tfbptt.core.records import plain
from tfbptt.core.streams import Stream
from tfbptt.data.source import DEFAULT_HORIZON
from tfbptt.forcing import Forcing
from tfbptt.heads import HEADS
from tfbptt.modules.chance import Chance
from tfbptt.modules.differencing import Differenced, as_changes
from tfbptt.modules.optimizers import LR_SCHEDULES, build_optimizer
from tfbptt.modules.per_target import PerTarget
from tfbptt.network import Network

MAX_WIDTH = 8192
MAX_DEPTH = 16
MAX_LAGS = 1024
MAX_PARAMETERS = 200_000_000

# A name, or a mapping with its options: {"name": "sparse", "every": 8}.
Option = str | Mapping[str, Any]


def cell_class(cell: str | type[Cell]) -> type[Cell]:
    """A built-in cell by name, or the class itself. No path is imported: it may be a file's."""
    if isinstance(cell, type) and issubclass(cell, Cell):
        return cell
    check_choice("model.cell", cell, CELLS)
    return CELLS[cell]


def _keywords(option: Option) -> dict[str, Any]:
    return {"name": option} if isinstance(option, str) else dict(option)


class SequenceModule(pl.LightningModule):
    """`inputs`, `outputs`, `head`, `warmup` and `horizon` are the data module's `spec`.

    `difference` > 0 forecasts changes over that lag, of the size `change_size` [O].
    `per_target` forecasts each target from its own past, with one set of weights for all.
    `first_bias` [O] is where the output's bias c starts, in place of 0.
    `clip` bounds the gradient's norm; 0 turns it off. `seed` fixes the first weights, the coins
    of forcing and dropout, and the noise, each from a stream of its own.
    """

    def __init__(
        self,
        kind: type[Layer],
        own: dict[str, Any],
        /,
        *,
        inputs: int,
        outputs: int,
        head: str = "gaussian",
        warmup: int = 0,
        horizon: int = DEFAULT_HORIZON,
        width: int = 32,
        depth: int = 1,
        input_lags: int = 0,
        skip: bool = False,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        input_noise: float = 0.0,
        per_target: bool = False,
        difference: int = 0,
        change_size: Sequence[float] | None = None,
        first_bias: Sequence[float] | None = None,
        engine: str = "auto",
        backprop: Option = "full",
        optimizer: Option = "adam",
        lr: float = 0.01,
        lr_schedule: str = "cosine",
        clip: float = 1.0,
        seed: int = 0,
    ) -> None:
        given = {**locals(), **own}
        super().__init__()
        # Plain values alone, so that the checkpoint loads under weights_only.
        self.options: dict[str, Any] = {
            key: path_of(value) if isinstance(value, type) else plain(value)
            for key, value in given.items()
            if key not in ("self", "kind", "own", "__class__")
        }
        self.save_hyperparameters(self.options, logger=False)
        self._check()
        self.forcing = Forcing(**_keywords(own.get("forcing", "always")))
        self.backprop = Backprop(**_keywords(backprop))
        self._change_size = list(change_size or [1.0] * outputs)
        self.progress = 0.0  # the share of the training that is done
        self.steps_before = 0  # batches that an earlier attempt trained on
        self.refit_steps = 0  # the last of the Trainer's steps, which have a schedule of their own

        def network() -> Network:
            return Network(
                kind,
                HEADS[head](1 if per_target else outputs),
                inputs=inputs,
                width=width,
                depth=depth,
                input_lags=input_lags,
                output_lags=own.get("output_lags", 0),
                skip=skip,
                feedback=own.get("feedback", "auto"),
                engine=engine,
            )

        with torch.device("meta"):
            size = sum(each.numel() for each in network().parameters())
        if size > MAX_PARAMETERS:
            raise UserError(
                f"The model would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}. "
                "Lower model.width, model.depth or the lags."
            )
        with torch.random.fork_rng(devices=[]):
            first = int(Stream.INITIALISATION.at(seed).integers(2**63))
            torch.default_generator.manual_seed(first)
            self.network = network()
        for layer in self.network.stack.layers:
            # A cell without such a gate has nothing to set, so one sweep can span all cells.
            if isinstance(layer, Cell) and layer.keeping_gate is not None:
                layer.favour_keeping(own["gate_bias"])
        if first_bias:
            self.network.stack.c.data.copy_(torch.tensor(first_bias))

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning notes the running hook's name some forty times a step, and nn.Module would
        # search each for parameters.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _check(self) -> None:
        options = self.options
        check_choice("head", options["head"], HEADS)
        check_choice("lr_schedule", options["lr_schedule"], LR_SCHEDULES)
        for key, low, high in (
            ("model.width", 1, MAX_WIDTH),
            ("model.depth", 1, MAX_DEPTH),
            ("model.input_lags", 0, MAX_LAGS),
            ("model.dropout", 0, 0.95),
            ("model.input_dropout", 0, 0.95),
            ("model.recurrent_dropout", 0, 0.95),
            ("model.input_noise", 0, 100),
            ("model.gate_bias", -10, 10),
            ("model.difference", 0, MAX_LAGS),
            ("lr", 0, math.inf),
            ("clip", 0, math.inf),
            ("seed", 0, 2**63),
        ):
            value = options.get(key.removeprefix("model."), low)
            check_range(key, math.nan if value is None else value, low, high)
        for key, off in (("difference", "0"), ("per_target", "false")):
            if options[key] and (options["inputs"] or options["head"] != "gaussian"):
                raise UserError(
                    f"model.{key} serves forecasts of numbers without inputs. "
                    f"Set model.{key}={off}."
                )

    @property
    def forecaster(self) -> Forecaster:
        """The forced and the free pass, on scaled data."""
        inner: Forecaster = self.network
        if self.options["per_target"]:
            inner = PerTarget(inner, self.options["outputs"])
        lag = self.options["difference"]
        return Differenced(inner, lag, self._change_size) if lag else inner

    @property
    def closed_loop(self) -> bool:
        """Whether training feeds the model's own outputs back."""
        return self.forcing.name != "always"

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """The forced pass from rest: x [B, T, I] and y [B, T, O] give o [B, T, O]."""
        return self.forecaster.forced(x, y, self.forecaster.start(len(x)))[0]

    def loss(self, batch: Batch, step: int = 0, progress: float = 0.0) -> Tensor:
        """The training loss: a masked sum, divided once by the count of valid steps.

        `step` picks the random draws; `progress`, 0 to 1, is where the forcing schedule stands.
        """
        x, y, mask = batch
        alive = mask.flip(1).cumsum(1).flip(1) > 0
        if self.options["difference"]:
            x, y, mask = as_changes(
                Batch(x, y, mask), self.options["difference"], self._change_size
            )
        network, (rank, processes) = self.network, self._place
        rows, count = self._totals(mask)
        chance = Chance(network, self.options, step, alive, rows, rank, processes, self.training)
        if self.options["per_target"]:
            y = y.take_along_dim(chance.targets()[:, None, None], 2)
        draws = chance.draws(self.forcing, progress)

        def window_loss(steps: slice, carry: Carry) -> tuple[Tensor, Carry]:
            # Padding is zeroed, not just left out of the sum: 0 × NaN would reach the gradient.
            inputs, truth = (torch.where(alive[:, steps, None], v[:, steps], 0) for v in (x, y))
            o, carry = network.forced(inputs, truth, carry, chance.during(steps, draws))
            return torch.where(mask[:, steps], network.head.loss(o, truth), 0).sum(), carry

        start, parameters = network.start(len(x)), list(network.parameters())
        return self.backprop.loss(window_loss, x.shape[1], start, parameters) / count

    @property
    def _place(self) -> tuple[int, int]:
        """This process's rank, and the number of those that share a batch."""
        sharing = self._trainer is not None and self.training
        return (self.global_rank, self.trainer.world_size) if sharing else (0, 1)

    def _totals(self, mask: Tensor) -> tuple[int, Tensor]:
        """The whole batch's rows, and its valid steps per process.

        DDP averages gradients, so all processes must divide by the same count.
        """
        count, processes = mask.sum(), self._place[1]
        if processes == 1:
            return len(mask), count.clamp(min=1)
        own = torch.stack([count.new_tensor(len(mask)), count])
        rows, count = self.trainer.strategy.reduce(own, reduce_op="sum")
        return int(rows), count.clamp(min=1) / processes

    def on_train_start(self) -> None:
        planned = self.trainer.estimated_stepping_batches
        total = self.steps_before + planned if planned > 0 else math.inf
        self._refit_from = total - self.refit_steps

    def training_step(self, batch: Batch, _index: int) -> Tensor:
        step = self.steps_before + self.global_step
        share = self.progress = min(step / max(self._refit_from - 1, 1), 1.0)
        if self.refit_steps and step >= self._refit_from:
            share = (step - self._refit_from) / max(self.refit_steps - 1, 1)
        rate = self.options["lr"] * LR_SCHEDULES[self.options["lr_schedule"]](share)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate
        return self.loss(batch, step, self.progress)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Clipping is the module's own, so that it holds in a user's Trainer too.
        if self.options["clip"]:
            parameters = optimizer.param_groups[0]["params"]
            torch.nn.utils.clip_grad_norm_(parameters, self.options["clip"], foreach=None)

    def validation_step(self, batch: Batch, _index: int) -> None:
        self._log_loss("validation/loss", batch)

    def test_step(self, batch: Batch, _index: int) -> None:
        self._log_loss("test/loss", batch)

    def _log_loss(self, name: str, batch: Batch) -> None:
        x, y, mask = batch
        total = torch.where(mask, self.network.head.loss(self(x, y), y), 0).sum()
        count = max(int(mask.sum()), 1)
        self.log(name, total / count, batch_size=count, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(self.options["optimizer"], self.parameters(), self.options["lr"])
