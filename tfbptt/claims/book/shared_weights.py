"""The gradient of a shared weight is the sum of every step's part."""

import copy
from dataclasses import MISSING, dataclass

import torch
from torch import Tensor

from tfbptt.claims.account import Account, Panel, Series, Tabular, error, over
from tfbptt.claims.base import Measured
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import HIDDEN, MAX_WIDTH, Rig
from tfbptt.claims.verdicts import ROUNDING, Check, exact, worst
from tfbptt.core.batch import Batch
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.engines import book
from tfbptt.measure.gradient import gradient, relative_error
from tfbptt.models import SequenceModule

_W, _U, _X = 0.5, 1.0, (1.0, 2.0, 3.0)  # the worked example


def untied_parts(module: SequenceModule, batch: Batch) -> Tensor:
    """The gradient to a copy of the weights that serves step t alone: [τ, P]."""
    x, y, mask = batch
    copies = [copy.deepcopy(module.network) for _ in range(x.shape[1])]
    carry, losses = module.network.start(len(x)), []
    for t, network in enumerate(copies):
        o, carry = network.forced(x[:, t, None], y[:, t, None], carry)
        losses.append(network.head.loss(o, y[:, t, None]))
    weights = [each for network in copies for each in network.parameters()]
    return gradient(torch.cat(losses, 1)[mask].mean(), weights).view(len(copies), -1)


def worked_example() -> Record:
    """h(t) = w h(t-1) + u x(t) with L = h(τ), by the `book` engine and by autograd."""
    w, u = (torch.tensor([[each]], dtype=torch.float64, requires_grad=True) for each in (_W, _U))
    x, rest = w.new_tensor(_X).view(1, -1, 1), w.new_zeros(1, 1)
    h = book.forward(rest[0], w, u, x, rest, book.LINEAR)
    tied = gradient(h[0, -1, 0], [w, u])
    from_o = torch.zeros_like(h)
    from_o[:, -1] = 1
    grad_h = book.backward(w, h, from_o, book.LINEAR)
    parts = book.gradients(w, u, x, rest, h, grad_h, book.LINEAR, per_step=True)
    found = {"h": h, "grad_h": grad_h, "w_parts": parts.W, "u_parts": parts.U, "tied": tied}
    return {"w": _W, "u": _U, "x": _X} | {key: each.flatten() for key, each in found.items()}


@dataclass(kw_only=True)
class SharedWeights(Measured):
    title = "A shared weight sums its steps' parts"
    says = (
        "One W serves every step. Give each step a copy of its own, and the gradient of the "
        "shared weight is the sum of the copies' gradients."
    )
    cites = "Section 10.2.2, equations 10.25 and 10.26"

    width: int = option(MISSING, 1, MAX_WIDTH)
    length: int = option(MISSING, 2, 256)

    def measure(self, setup: Setup) -> Record:
        summed, alone, shares = [], [], []
        for seed in setup.each_seed:
            net = Rig(setup, self.width, 32, self.length, seed).exact(HIDDEN)
            tied, parts = net.gradient(), untied_parts(*net)
            summed.append(relative_error(parts.sum(0), tied))
            alone.append(min(relative_error(each, tied) for each in parts))
            shares.append(parts @ tied / (tied @ tied))
        example = worked_example()
        parts = torch.stack([example["w_parts"], example["u_parts"]], 1).detach()
        by_step = torch.stack(shares, 1)
        return {
            "evidence": {
                "errors": summed,
                "example_error": relative_error(parts.sum(0), example["tied"]),
                "shares": by_step.cumsum(0),
                "example": example,
            },
            "control": {
                "errors": alone,
                "example_error": min(relative_error(each, example["tied"]) for each in parts),
                "shares": by_step,
            },
        }

    @staticmethod
    def checks(case: Record) -> list[Check]:
        return [
            exact("error against the tied gradient", worst(case["errors"]), at_most=ROUNDING),
            exact("error in the worked example", case["example_error"], at_most=ROUNDING),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        steps = list(range(1, self.length + 1))
        series = [
            Series("sum up to step t", HIDDEN, [over(each) for each in evidence["shares"]], steps),
            Series(
                "control: step t alone", "", [over(each) for each in control["shares"]], steps, 1
            ),
        ]
        return Account(
            figure=(
                f"the {self.length} parts' sum differs from the gradient by "
                f"{error(worst(evidence['errors']))}"
            ),
            ran=(
                f"A hidden-recurrent net of width {self.width} ran for {self.length} steps, once "
                "with shared weights and once with an untied copy at every step, in float64."
            ),
            control=(
                "The one step whose part comes closest to the whole: it is off by up to "
                f"{error(worst(control['errors']))}."
            ),
            panels=[Panel("step t", "share of the tied gradient", series, marks={"whole": 1})],
            caption=(
                "Added up step by step, the parts should reach the whole, which no step does "
                "alone. A share is a part's component along the tied gradient; bands are "
                "intervals over seeds."
            ),
            tables=_example_tables(evidence["example"]),
        )


def _example_tables(example: Record) -> list[Tabular]:
    """In the order in which BPTT works."""
    w, u, x, h, grad = (example[key] for key in ("w", "u", "x", "h", "grad_h"))
    w_parts, u_parts, before = example["w_parts"], example["u_parts"], [0, *h]
    forwards = [
        [f"t = {t + 1}", f"{w:g} × {before[t]:g} + {u:g} × {x[t]:g} = {h[t]:g}"]
        for t in range(len(x))
    ]
    backwards = [
        [
            f"t = {t + 1}",
            f"{w:g} × {grad[t + 1]:g} = {grad[t]:g}" if t + 1 < len(x) else f"{grad[t]:g}",
            f"{grad[t]:g} × {before[t]:g} = {w_parts[t]:g}",
            f"{grad[t]:g} × {x[t]:g} = {u_parts[t]:g}",
        ]
        for t in reversed(range(len(x)))
    ]
    backwards.append(["sum of the parts", "", f"{sum(w_parts):g}", f"{sum(u_parts):g}"])
    backwards.append(["autograd, tied", "", *(f"{each:g}" for each in example["tied"])])
    return [
        Tabular(
            "A worked example, forwards",
            ["step", "h(t) = w h(t−1) + u x(t)"],
            forwards,
            f"Take one linear unit with w = {w:g} and u = {u:g}, from h(0) = 0, and let it read "
            f"x = {', '.join(f'{each:g}' for each in x)}. Each state needs the one before it, and "
            f"is kept for the way back. The loss is the last state, L = h({len(x)}).",
        ),
        Tabular(
            "Then backwards",
            ["step", "∂L/∂h(t) = w ∂L/∂h(t+1)", "part of ∂L/∂w", "part of ∂L/∂u"],
            backwards,
            "The gradient starts as 1 at the last state, and each step back multiplies it by w. "
            "A step's part is that gradient times what the weight multiplied there: h(t−1) for w, "
            "and x(t) for u. The parts add up to the weight's gradient.",
        ),
    ]
