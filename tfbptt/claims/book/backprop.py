"""BPTT is ordinary backpropagation on the unrolled graph."""

from collections import defaultdict
from dataclasses import MISSING, dataclass
from functools import partial

from tfbptt.claims.account import Account, Panel, Series, counted, error
from tfbptt.claims.base import Measured
from tfbptt.claims.setup import Setup
from tfbptt.claims.untrained import HIDDEN, ONE_STEP, Rig
from tfbptt.claims.verdicts import ROUNDING, Check, exact, worst
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.measure.gradient import finite_differences, relative_error

DIFFERENCING_ERROR = 1e-6


@dataclass(kw_only=True)
class Backprop(Measured):
    title = "BPTT is ordinary backpropagation"
    says = (
        "Unroll the network in time and it is a graph like any other. Backpropagation on that "
        "graph gives the gradient, and no special algorithm is needed."
    )
    cites = "Section 10.2.2, equations 10.17 to 10.28; the recursion is 10.21"

    width: int = option(MISSING, 1, 32)
    length: int = option(MISSING, 2, 256)

    def measure(self, setup: Setup) -> Record:
        cases: Record = {key: defaultdict(list) for key in ("evidence", "control")}
        for seed in setup.each_seed:
            rig = Rig(setup, self.width, 2, self.length, seed)
            net = rig.exact(HIDDEN)
            automatic = net.gradient()
            numeric = finite_differences(
                partial(net.module.loss, rig.batch), net.module.parameters()
            )
            # With a cut after every step, ∇h(t) keeps Vᵀ ∇o(t) and loses its recurrent term.
            for key, backprop in (("evidence", "full"), ("control", ONE_STEP)):
                by_hand = rig.exact(HIDDEN, "book", backprop=backprop).gradient()
                cases[key]["autograd"].append(relative_error(by_hand, automatic))
                cases[key]["differences"].append(relative_error(by_hand, numeric))
                cases[key].setdefault("entries", {"equations": by_hand, "differences": numeric})
        return cases

    @staticmethod
    def checks(case: Record) -> list[Check]:
        by_autograd, by_differences = worst(case["autograd"]), worst(case["differences"])
        return [
            exact("error against autograd", by_autograd, at_most=ROUNDING),
            exact("error against finite differences", by_differences, at_most=DIFFERENCING_ERROR),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        numeric = evidence["entries"]["differences"]
        ends = [min(numeric), max(numeric)]

        def entries(name: str, model: str, case: Record) -> Series:
            return Series(name, model, counted(case["entries"]["equations"]), numeric, joined=False)

        series = [
            Series("equality", "", counted(ends), ends, variant=2, marked=False),
            entries("control", "", control),
            entries("the book's equations", HIDDEN, evidence),
        ]
        return Account(
            figure=f"the equations differ from autograd by {error(worst(evidence['autograd']))}",
            ran=(
                f"The gradient of a hidden-recurrent net ({len(numeric)} parameters, "
                f"{self.length} steps) was computed three ways in float64: by the book's "
                "recursion ∇h(t) = Wᵀ diag(1 − h(t+1)²) ∇h(t+1) + Vᵀ ∇o(t), by autograd, and by "
                "finite differences. Errors are relative, and the worst seed's."
            ),
            control=(
                "The same equations without the term that comes back through W. Their gradient is "
                f"off by up to {error(worst(control['autograd']))}."
            ),
            panels=[Panel("gradient by finite differences", "gradient by the equations", series)],
            caption="Each entry of the first seed's gradient. A right one lies on the diagonal.",
        )
