"""The optimiser, from its name or its config, and the clipping before it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.options import OPTIMIZERS

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")
_ONE = torch.ones(())


class _Direct(torch.optim.Optimizer):
    """Calls torch's fused operator itself. torch's own `step` first groups the tensors by
    device and type, which for a small network takes several times as long as the update."""

    _operator: Callable[..., None]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        group = self.param_groups[0]
        weights = group["params"]
        gradients, states = [each.grad for each in weights], list(map(self.state.get, weights))
        usual = len(self.param_groups) == 1 and not group["amsgrad"]
        if not (usual and all(states)) or any(each is None for each in gradients):
            # Once a plain Adam has been built, torch's own `step` runs the step hooks, as this one
            # does. Unwrapped, it leaves them to run once.
            with torch.no_grad():
                inspect.unwrap(super(_Direct, type(self)).step)(self)
            return loss
        steps, means, squares = ([each[key] for each in states] for key in _MOMENTS)  # type: ignore[index]
        beta1, beta2 = group["betas"]
        settings = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        with torch.no_grad():
            torch._foreach_add_(steps, [_ONE] * len(steps) if steps[0].is_cpu else 1)
            self._operator(
                weights, gradients, means, squares, [], steps, beta1=beta1, beta2=beta2, **settings
            )
        return loss


class Adam(_Direct, torch.optim.Adam):
    _operator = torch._fused_adam_


class AdamW(_Direct, torch.optim.AdamW):
    _operator = torch._fused_adamw_


def clip_gradients(weights: Sequence[Tensor], bound: float) -> Tensor | None:
    """Scales the gradients down to that norm, unless it is 0, and gives their norm before."""
    gradients = [each.grad for each in weights if each.grad is not None]
    if not gradients:
        return None
    norm = torch.linalg.vector_norm(torch.cat([each.reshape(-1) for each in gradients]))
    # Reading the norm from a GPU would wait for it.
    if bound and not (norm.is_cpu and norm.item() <= bound):
        torch._foreach_mul_(gradients, (bound / (norm + 1e-6)).clamp(max=1))
    return norm


def build_optimizer(
    choice: str | Mapping[str, Any], parameters: Iterable[Tensor], lr: float
) -> torch.optim.Optimizer:
    """`choice` is a name in OPTIMIZERS, or {"_target_": a torch optimiser's path, and its options}.

    A name sets no weight decay, so "adam" is plain Adam although its class is AdamW.
    """
    if isinstance(choice, str):
        check_choice("optimizer", choice, OPTIMIZERS)
        choice = {"_target_": OPTIMIZERS[choice], "weight_decay": 0.0}
    options, parameters = dict(choice), list(parameters)
    kind = locate("optimizer._target_", options.pop("_target_", None), torch.optim.Optimizer)
    if kind in (torch.optim.Adam, torch.optim.AdamW) and all(
        p.is_floating_point() and not p.is_meta for p in parameters
    ):
        options.setdefault("fused", not options.get("foreach"))
        if options["fused"] and "decoupled_weight_decay" not in options:
            kind = Adam if kind is torch.optim.Adam else AdamW
    try:
        optimizer = kind(parameters, lr=lr, **options)  # type: ignore[call-arg]
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{kind.__name__} refuses its options: {error}. Mend optimizer.*") from None
    # Under float16, Lightning would otherwise leave a fused optimiser's gradients scaled, and the
    # clipping would act on the scaled ones.
    optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]
    return optimizer
