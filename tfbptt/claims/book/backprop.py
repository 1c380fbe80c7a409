"""BPTT is ordinary backpropagation on the unrolled graph."""

from dataclasses import MISSING, dataclass
from functools import partial

from tfbptt.claims.account import Account, Panel, Series, counted, error
from tfbptt.claims.base import Claim, Trials
from tfbptt.claims.plan import Setup
from tfbptt.claims.untrained import CUT, batch_of, exact_model, gradient_of
from tfbptt.claims.verdicts import ROUNDING, Check, exact, worst
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.measure.gradient import finite_differences, relative_error

DIFFERENCING_ERROR = 1e-6
_MODEL = "hidden_recurrent"


@dataclass(kw_only=True)
class Backprop(Claim):
    key_prefix = "backprop."
    title = "BPTT is ordinary backpropagation"
    says = (
        "Unroll the network in time and it is a graph like any other. Backpropagation on that "
        "graph gives the gradient, and no special algorithm is needed."
    )
    cites = "Section 10.2.2, equations 10.17 to 10.28; the recursion is 10.21"

    width: int = option(MISSING, 1, 32)
    length: int = option(MISSING, 2, 256)

    def trials(self, setup: Setup) -> Trials:
        return {"gradients": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        cases: Record = {
            key: {"autograd": [], "differences": []} for key in ("evidence", "control")
        }
        for seed in setup.each_seed:
            batch = batch_of(setup, 2, self.length, seed)
            build = partial(exact_model, batch, _MODEL, width=self.width, seed=seed)
            module = build()
            automatic = gradient_of(module, batch)
            numeric = finite_differences(partial(module.loss, batch), module.parameters())
            # With a cut after every step, ∇h(t) keeps Vᵀ ∇o(t) and loses its recurrent term.
            for key, backprop in (("evidence", "full"), ("control", CUT)):
                by_hand = gradient_of(build(engine="book", backprop=backprop), batch)
                cases[key]["autograd"].append(relative_error(by_hand, automatic))
                cases[key]["differences"].append(relative_error(by_hand, numeric))
                cases[key].setdefault("entries", {"equations": by_hand, "differences": numeric})
        return cases

    @staticmethod
    def checks(case: Record) -> list[Check]:
        return [
            exact("error against autograd", worst(case["autograd"]), at_most=ROUNDING),
            exact(
                "error against finite differences",
                worst(case["differences"]),
                at_most=DIFFERENCING_ERROR,
            ),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        numeric = evidence["entries"]["differences"]
        ends = [min(numeric), max(numeric)]

        def entries(name: str, model: str, case: Record) -> Series:
            return Series(name, model, counted(case["entries"]["equations"]), numeric, joined=False)

        series = [
            Series("equality", "", counted(ends), ends, variant=2, marked=False),
            entries("control", "", control),
            entries("the book's equations", _MODEL, evidence),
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
                "off by up to "
                f"{error(worst(control['autograd']))}."
            ),
            panels=[Panel("gradient by finite differences", "gradient by the equations", series)],
            caption="Each entry of the first seed's gradient. A right one lies on the diagonal.",
        )
