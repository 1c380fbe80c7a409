"""Every option of a model and of its training: its default, its range and its meaning.

The config keys, their checks and the modules' arguments all follow from these fields. List a new
one in migrations.py too, with the value that gives the old behaviour, so that stored runs resume.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.fields import Options, option

MAX_WIDTH = 8192
MAX_LAGS = 1024
DEFAULT_HORIZON = 24
LBFGS = "tfbptt.optim.lbfgs.LBFGS"
LBFGS_ITERATIONS = 50  # in one step
OPTIMIZERS = {
    "adam": "torch.optim.AdamW",
    "sgd": "torch.optim.SGD",
    "soap": "tfbptt.optim.soap.SOAP",
    "lbfgs": LBFGS,
}

# The learning rate's factor at a share of the training, 0 to 1. A pure function of the step needs
# no state in a checkpoint.
LR_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda share: 1.0,
    "cosine": lambda share: 0.01 + 0.99 * (1 + math.cos(math.pi * share)) / 2,
}


@dataclass(kw_only=True)
class Shape(Options):
    """The options of every model. The defaults are the book's equations."""

    key_prefix = "model."

    network: Any = option(None)  # a user's own nn.Module: `_target_`, and its arguments
    width: int = option(32, 1, MAX_WIDTH, by_data=True)  # units in a layer
    depth: int = option(1, 1, 16, by_data=True)  # layers
    input_lags: int = option(0, 0, MAX_LAGS, by_data=True)  # past inputs that a step reads
    skip: bool = option(False, by_data=True)  # a linear path from what a step reads to its output
    dropout: float = option(0.0, 0, 0.95, by_data=True)  # of each layer's output
    input_dropout: float = option(0.0, 0, 0.95, by_data=True)  # of the x and true y that are read
    input_noise: float = option(0.0, 0, 100, by_data=True)  # on those, in standard deviations
    per_target: bool = option(False, by_data=True)  # one network forecasts each target alone
    difference: int = option(0, 0, MAX_LAGS)  # forecasts the change over this many steps


@dataclass(kw_only=True)
class HiddenState(Options):
    """The options of the models that carry a state."""

    key_prefix = "model."

    cell: Any = option("tanh", by_data=True)  # a built-in cell's name, or a class
    gate_bias: float = option(0.0, -10, 10, by_data=True)  # added to the gate that keeps the state
    recurrent_dropout: float = option(0.0, 0, 0.95, by_data=True)  # of the weights in W


@dataclass(kw_only=True)
class OutputFeedback(Options):
    """The options of the models that read their past outputs."""

    key_prefix = "model."

    output_lags: int = option(1, 1, MAX_LAGS, by_data=True)  # past outputs that a step reads
    feedback: str = option("auto", among=("auto", "mean", "mode", "sample"))  # of its own outputs


WIRINGS: dict[str, tuple[type[Options], ...]] = {
    "output_recurrent": (Shape, OutputFeedback),
    "hidden_recurrent": (Shape, HiddenState),
    "hybrid": (Shape, HiddenState, OutputFeedback),
}


def model_options(name: str) -> set[str]:
    """The `model.*` keys that mean something for that model, and `forcing` if it has feedback."""
    check_choice("model", name, WIRINGS)
    names = {each.name for part in WIRINGS[name] for each in fields(part)}
    return names | {"forcing"} if OutputFeedback in WIRINGS[name] else names


@dataclass(kw_only=True)
class Architecture(OutputFeedback, HiddenState, Shape):
    """All `model.*` keys."""


# The options that only the built-in network has.
STACK_ONLY = ["width", "depth", "skip", "dropout", "cell", "gate_bias", "recurrent_dropout"]
STACK_ONLY += ["condition", "engine"]


@dataclass
class Loss(Options):
    """For numbers. A user's own has `_target_` and its arguments in place of these."""

    key_prefix = "loss."

    name: str = option("mse", among=("mse", "mae", "huber"))
    delta: float = option(1.0, 1e-12)  # of huber, in standard deviations


@dataclass
class Backprop(Options):
    key_prefix = "backprop."

    name: str = option("full", among=("full", "recompute", "truncated"))
    window: int | None = option(None, 1, 10**9)  # steps; None is 32 truncated, and 4 √T recomputed

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name == "full" and self.window:
            warnings.warn("backprop=full has no window. Leave it out.", stacklevel=3)

    def window_size(self, steps: int) -> int:
        """How many of a sequence's steps are held for the backward pass at once."""
        if self.name == "full":
            return steps
        # √T would hold least; four times that keeps the cost per window small beside its work.
        default = math.ceil(4 * math.sqrt(steps)) if self.name == "recompute" else 32
        return min(self.window or default, steps)


@dataclass(kw_only=True)
class Training(Options):
    """How a module learns. The first four are a name, or a mapping with a name and options."""

    key_prefix = ""

    forcing: Any = field(default_factory=lambda: {"name": "always"})
    backprop: Any = field(default_factory=lambda: {"name": "full"})
    loss: Any = field(default_factory=lambda: {"name": "mse"})
    optimizer: Any = field(default_factory=lambda: {"_target_": "torch.optim.Adam"})
    engine: str = option("auto")
    # It fixes the first weights, the coins of forcing and dropout, and the noise.
    seed: int = option(0, 0, 2**63)
    lr: float = option(0.01, 0, by_data=True)
    lr_schedule: str = option("cosine", among=LR_SCHEDULES)
    clip: float = option(1.0, 0)  # the bound on the gradient's norm; 0 is none
    # Whitens what a step reads and, with `skip`, starts the network as the linear fit.
    condition: bool = option(False, by_data=True)
    # The share of the steps that are teacher-forced before `forcing` takes over.
    forced_first: float = option(0.0, 0, 0.95, by_data=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loss = named(self.loss)
        if "_target_" in self.loss:
            self.loss.pop("name", None)  # that of the default, which the class replaces
            return
        known = {"name", "delta"} if self.loss.get("name") == "huber" else {"name"}
        for key in self.loss.keys() - known:
            raise UserError(f"loss={self.loss.get('name')} has no key loss.{key}. Leave it out.")
        Loss(**self.loss)

    @property
    def full_batch(self) -> bool:
        """Whether its optimiser takes all training rows in each step."""
        choice = self.optimizer
        return bool(
            choice == "lbfgs" if isinstance(choice, str) else choice.get("_target_") == LBFGS
        )

    def rule_progress(self, progress: float) -> float:
        """How far `forcing` has come at a share of the training: below 0 until it takes over."""
        return (progress - self.forced_first) / (1 - self.forced_first)


@dataclass
class Device(Options):
    key_prefix = "device."

    name: str = option("auto", among=("auto", "cpu", "gpu"))
    count: int = option(1, 1, 64)  # processes on each node, one to a GPU, which share each batch
    nodes: int = option(1, 1, 1024)
    # bfloat16 is mixed, and in training alone. float64 holds for scoring and prediction too.
    precision: str = option("float32", among=("float32", "bfloat16", "float64"), by_data=True)

    @property
    def processes(self) -> int:
        return self.count * self.nodes

    @property
    def mixed(self) -> bool:
        return self.precision == "bfloat16"

    def check_plain(self, command: str) -> None:
        """For a command that measures one process in float32, and so would ignore these keys."""
        if self.processes > 1 or self.precision != "float32":
            raise UserError(
                f"{command} measures one process in float32. Remove device.count, device.nodes "
                "and device.precision."
            )


def stack_only(key: str) -> UserError:
    return UserError(
        f"{key} is a key of the built-in network, and means nothing for model.network. Leave it "
        "out, and give your network's own arguments as model.network.ARG=VALUE."
    )


def named(choice: str | Mapping[str, Any]) -> dict[str, Any]:
    """A choice as its dataclass's keywords: "sparse", or {"name": "sparse", "every": 8}."""
    return {"name": choice} if isinstance(choice, str) else dict(choice)


@dataclass(kw_only=True)
class ModuleOptions(Architecture, Training):
    """A module's arguments. The first five are the data module's `spec`."""

    key_prefix = ""

    inputs: int
    outputs: int
    head: str = "gaussian"
    warmup: int = 0
    horizon: int = DEFAULT_HORIZON
    change_size: Sequence[float] | None = None  # [O], the spread of what `difference` forecasts
    first_bias: Sequence[float] | None = None  # [O], where the output's bias c starts
    float64: bool = False
    grid: Sequence[int] = ()  # a field's axes of space; `inputs` and `outputs` count all its points

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in STACK_ONLY if self.network else ():
            if getattr(self, key) != getattr(ModuleOptions, key):
                raise stack_only(key)
        if self.loss != {"name": "mse"} and self.head != "gaussian":
            raise UserError(
                "The key loss is only for numeric targets, so remove it. Symbols and bits are "
                "always trained on their likelihood."
            )
        if self.grid and self.per_target and self.network:
            raise UserError(
                "model.per_target would give your network each point of the field alone. Set it "
                "to false."
            )
        if self.condition and self.head != "gaussian":
            raise UserError("condition=true needs targets that are numbers. Set condition=false.")
        for key in ("lr", "lr_schedule", "clip", "condition") if self.full_batch else ():
            if getattr(self, key) != getattr(ModuleOptions, key):
                raise UserError(
                    f"optimizer=lbfgs finds the direction and the length of each step itself, so "
                    f"{key} means nothing for it. Leave {key} out, or use optimizer=soap."
                )
        if self.full_batch and named(self.backprop)["name"] == "truncated":
            raise UserError(
                "optimizer=lbfgs needs the exact gradient, which backprop=truncated does not give. "
                "Use backprop=recompute, or optimizer=soap."
            )
        forcing = named(self.forcing)
        if forcing.get("alpha") == "auto" and self.head != "gaussian":
            raise UserError("forcing.alpha=auto is only for numeric targets. Give a number.")
        if self.forced_first and forcing.get("name", "always") == "always":
            raise UserError(
                "forced_first starts with teacher forcing and then switches to another rule. Name "
                "that rule, such as forcing=never, or leave forced_first out."
            )
        for key, off in (("difference", "0"), ("per_target", "false")):
            if getattr(self, key) and (self.inputs or self.head != "gaussian"):
                raise UserError(
                    f"model.{key} is only for forecasts of numbers without inputs. "
                    f"Set model.{key}={off}."
                )
