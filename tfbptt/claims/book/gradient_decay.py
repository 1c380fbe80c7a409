"""A gradient that goes back k steps is multiplied k times, so it vanishes or explodes."""

from dataclasses import MISSING, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tfbptt.claims.account import Account, Panel, Series, counted, mean
from tfbptt.claims.base import Measured
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import HIDDEN, MAX_WIDTH, Rig
from tfbptt.claims.verdicts import ROUNDING, Check, estimated, exact, worst
from tfbptt.core.batch import Batch
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import NON_NEGATIVE, geometric
from tfbptt.measure.gradient import relative_error
from tfbptt.network.stacked import StackNetwork

# The factor by which one step back changes the gradient's norm.
VANISHES, EXPLODES = 0.95, 1.05
_SETTLING = 16  # steps from rest, before those that are measured
_NEAR_LINEAR = 1e-3  # the drive's scale in the control


def by_lag(network: StackNetwork, batch: Batch, lags: int) -> tuple[Tensor, Tensor]:
    """∇h(τ-k) o(τ) for k = 0..lags, by autograd and by the Jacobians: [lags + 1, B, H] each."""
    layer: Any = network.stack.layers[0]
    state, states = network.start(len(batch.x)).state[:, 0].unbind(1), []
    for drive in layer.drive(batch.x.double()).unbind(1):
        h, state = layer.step(drive, state)
        states.append(h)
    newest_first = states[::-1][: lags + 1]
    o = network.stack.readout(states[-1], batch.x[:, -1])
    product = [network.stack.V.detach().expand_as(states[-1])]
    for h in newest_first[:-1]:
        product.append((((1 - h**2) * product[-1]) @ layer.W).detach())
    return torch.stack(torch.autograd.grad(o.sum(), newest_first)), torch.stack(product)


def _norms(gradients: Tensor) -> Tensor:
    """[lags + 1, B, H] gives the geometric mean over B, as a multiple of lag 0's: [lags + 1]."""
    logs = gradients.norm(dim=2).clamp(min=1e-150).log().mean(1)
    return (logs - logs[0]).exp()


@dataclass(kw_only=True)
class GradientDecay(Measured):
    title = "Gradients vanish or explode"
    says = (
        "Each step back multiplies the gradient by Wᵀ diag(1 − h²). After many steps the product "
        "is tiny or huge, which makes long dependencies hard to learn."
    )
    cites = "Section 10.7, equations 10.36 to 10.39; the factor is that of 10.21"

    width: int = option(MISSING, 2, MAX_WIDTH)
    lags: int = option(MISSING, 1, 100)
    small: float = option(MISSING, 0.1, 10)
    between: float = option(MISSING, 0.1, 10)
    large: float = option(MISSING, 0.1, 10)

    def measure(self, setup: Setup) -> Record:
        radii = {"small": self.small, "between": self.between, "large": self.large}
        flat = self._curves(setup, None)
        return {
            "evidence": {key: self._curves(setup, radius) for key, radius in radii.items()},
            "control": {"small": flat, "large": flat},
        }

    def _curves(self, setup: Setup, radius: float | None) -> Record:
        """The gradient's norm by lag, for a random W of that radius, or an orthogonal W if None."""
        errors, curves, products = [], [], []
        for seed in setup.each_seed:
            module, batch = Rig(setup, self.width, 32, _SETTLING + self.lags, seed).exact(HIDDEN)
            layer: Any = module.network.stack.layers[0]
            with torch.no_grad():
                if radius is None:
                    layer.W.copy_(torch.linalg.qr(layer.W).Q)
                    layer.U *= _NEAR_LINEAR
                    layer.b *= _NEAR_LINEAR
                else:
                    layer.W *= radius / torch.linalg.eigvals(layer.W).abs().max()
            found, product = by_lag(module.network, batch, self.lags)
            errors.append(max(map(relative_error, product, found)))
            curves.append(_norms(found))
            products.append(_norms(product))
        norms = torch.stack(curves, 1)
        return {
            "errors": errors,
            "norms": norms,
            "product_norms": torch.stack(products, 1),
            "factor": norms[-1] ** (1 / self.lags),
        }

    @staticmethod
    def checks(case: Record) -> list[Check]:
        errors = [error for each in case.values() for error in each["errors"]]
        factor = partial(estimated, limits=NON_NEGATIVE)
        return [
            factor("factor per step, small W", case["small"]["factor"], at_most=VANISHES),
            factor("factor per step, large W", case["large"]["factor"], at_least=EXPLODES),
            exact("error of the Jacobian product", worst(errors), at_most=ROUNDING),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        def curve(name: str, model: str, case: Record, variant: int) -> Series:
            points = [geometric(each) for each in case["norms"]]
            return Series(name, model, points, list(range(self.lags + 1)), variant, marked=False)

        series = [
            curve(f"radius {self.large:g}", HIDDEN, evidence["large"], 0),
            curve("control: orthogonal W", "", control["small"], 0),
            curve(f"radius {self.between:g}", HIDDEN, evidence["between"], 2),
            curve(f"radius {self.small:g}", HIDDEN, evidence["small"], 1),
        ]
        lags = list(range(self.lags, 0, -max(self.lags // 4, 1)))
        marks = [
            geometric(each["product_norms"][k])["mean"] for each in evidence.values() for k in lags
        ]
        series.append(
            Series("Jacobian product", "", counted(marks), lags * len(evidence), 4, joined=False)
        )
        between = evidence["between"]["factor"]
        note = f"At radius {self.between:g} the factor per step is {mean(between)}."
        if self.between > 1 and estimated("", between, at_most=1).outcome == "holds":
            note += (
                " So a radius above 1 is no guarantee of growth: tanh saturates, and diag(1 − h²) "
                "takes away more than W adds. The book says as much in section 10.8."
            )
        return Account(
            figure=(
                f"×{mean(evidence['small']['factor'])} a step at radius {self.small:g}, "
                f"×{mean(evidence['large']['factor'])} at radius {self.large:g}"
            ),
            ran=(
                f"A random W of width {self.width} was scaled to each spectral radius. The "
                f"gradient of the last output was followed back for {self.lags} steps, by autograd "
                "and by multiplying the Jacobians out."
            ),
            control=(
                "An orthogonal W, with inputs so small that tanh is nearly linear: the factor "
                f"per step is {mean(control['small']['factor'], '.3f')}."
            ),
            panels=[Panel("steps back", "gradient's size, 1 at the start", series, log_y=True)],
            caption=(
                "A falling line is a gradient that vanishes, and a rising one explodes. "
                "Geometric means over sequences, with intervals over seeds."
            ),
            notes=[note],
        )
