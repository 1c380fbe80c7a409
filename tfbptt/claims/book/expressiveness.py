"""A net whose only recurrence runs through its output is the less powerful one."""

from dataclasses import MISSING, dataclass
from typing import Any

import numpy as np
import torch

from tfbptt.claims.account import Account, Panel, Series, Tabular, mean, over, show, spread
from tfbptt.claims.base import Claim, Trials, scores
from tfbptt.claims.setup import Setup, dataset_of
from tfbptt.claims.untrained import FORCED, HIDDEN, Rig, matched_width
from tfbptt.claims.verdicts import ROUNDING, SOLVED, Check, exact, leads, solved, worst
from tfbptt.core.batch import lagged
from tfbptt.core.errors import check_range
from tfbptt.core.fields import option
from tfbptt.core.records import Record
from tfbptt.core.stats import SHARE
from tfbptt.data.tasks import Delay, Parity, Task
from tfbptt.data.windows import whole_series
from tfbptt.measure.gradient import relative_error
from tfbptt.models import HiddenRecurrent
from tfbptt.scoring.scores import score

GAP = 0.2  # the least lead in accuracy that a hidden state must give
_WITH_STATE = (HIDDEN, "hybrid")


def ceiling(task: Task) -> float:
    """The best test accuracy of any function of x(t) and y(t-1), and so of output recurrence."""
    counts = np.zeros((2, 2, 2))
    for _, (x, y, mask) in whole_series(dataset_of(task).test):
        before = lagged(y, torch.zeros_like(y[:, :1]))[0]
        np.add.at(counts, tuple(each[mask].long().numpy() for each in (x > 0, before, y)), 1)
    return float(counts.max(2).sum() / counts.sum())


@torch.no_grad()
def folding_error(setup: Setup, width: int) -> float:
    """How far a free output-recurrent run is from a hidden-recurrent one with W = R V, b + R c."""
    rig = Rig(setup, width, 8, 64)
    looped, folded = (rig.exact(name).module.network for name in (FORCED, HIDDEN))
    source, target = looped.stack, folded.stack
    source.c.add_(0.5)  # it starts at 0, which would leave R c untested
    U, R = source.layers[0].U.chunk(2, 1)
    weights = {"U": U, "W": R @ source.V, "b": source.layers[0].b + R @ source.c}
    target.layers[0].load_state_dict(weights)
    target.V.copy_(source.V)
    target.c.copy_(source.c)
    # The states match: h(0) = 0 in one, and o(0) = c + V h(0) in the other.
    rest = looped.start(len(rig.batch.x))
    truth = looped.free(rig.batch.x, rest._replace(past_y=rest.past_y + source.c))[0]
    return relative_error(folded.free(rig.batch.x, folded.start(len(rig.batch.x)))[0], truth)


@torch.no_grad()
def parity_by_hand(task: Parity) -> float | None:
    """The accuracy of two hidden units that are set, not trained, to OR and AND."""
    network = HiddenRecurrent(inputs=1, outputs=1, head="bernoulli", width=2).network
    layer: Any = network.stack.layers[0]
    # The units are the OR and the AND of the input and the parity so far. With true as 1 and false
    # as -1, the new parity is OR - AND - 1.
    parity, gain = torch.tensor([1.0, -1.0]), 10
    layer.U.fill_(gain)
    layer.W.copy_(gain * parity)
    layer.b.copy_(gain * torch.tensor([0.0, -2.0]))
    network.stack.V.copy_(parity)
    network.stack.c.fill_(-1)
    dataset = dataset_of(task)
    return score(network, dataset, dataset.test, None).free


def _best(case: Record, *models: str) -> list[float | None]:
    """For each seed, the highest forced accuracy among the arms of those models."""
    arms = [each["forced"] for each in case["arms"] if each["name"] in models]
    return [None if None in each else max(each) for each in zip(*arms, strict=True)]


@dataclass(kw_only=True)
class Expressiveness(Claim):
    title = "Output recurrence alone is less powerful"
    says = (
        "The output is trained to match the target, so it carries little else about the past. A "
        "net that passes on only its output cannot do all that a hidden state can."
    )
    cites = "Section 10.2.1, of figure 10.4 against figure 10.3"

    width: int = option(MISSING, 1, 128)
    delay: int
    length: int = option(MISSING, 8, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("expressiveness.delay", self.delay, 1, self.length - 1)

    def _tasks(self, setup: Setup) -> tuple[Delay, Parity]:
        shared = {"length": self.length, "seed": setup.seed}
        return Delay(delay=self.delay, **shared), Parity(**shared)

    def trials(self, setup: Setup) -> Trials:
        delay, parity = self._tasks(setup)
        arms = [(FORCED, matched_width(self.width)), *((each, self.width) for each in _WITH_STATE)]
        runs: list[tuple[str, Task, str, int]] = [("evidence", delay, FORCED, self.width)]
        runs += [("evidence", delay, *arm) for arm in arms]
        runs += [("control", parity, *arm) for arm in arms]
        fits: Trials = {
            f"{key} {model} {width}": setup.fits(task, model, width)
            for key, task, model, width in runs
        }
        return fits | {"exact": setup.measurement(self.measure)}

    def measure(self, setup: Setup) -> Record:
        delay, parity = self._tasks(setup)
        shared = {"folding_error": folding_error(setup, self.width)}
        return {
            "evidence": shared | {"ceiling": ceiling(delay)},
            "control": shared | {"ceiling": ceiling(parity), "by_hand": parity_by_hand(parity)},
        }

    def cases(self, records: Record) -> tuple[Record, Record]:
        def case(key: str) -> Record:
            arms = [
                {
                    **fits[0]["config"]["model"],
                    "parameters": fits[0]["parameters"],
                    **{kind: scores(fits, kind) for kind in ("forced", "free")},
                }
                for name, fits in records.items()
                if name.startswith(key)
            ]
            return {**records["exact"][key], "arms": arms}

        return case("evidence"), case("control")

    @staticmethod
    def checks(case: Record) -> list[Check]:
        """The output-recurrent net is taken at its best width, and with the true past outputs."""
        own, others = _best(case, FORCED), _best(case, *_WITH_STATE)
        excess = None if (best := worst(own)) is None else best - case["ceiling"]
        return [
            solved("accuracy with a hidden state", others),
            leads("its lead over output recurrence", others, own, by=GAP),
            exact("output recurrence's excess over its ceiling", excess, at_most=ROUNDING),
            exact("error of its hidden-recurrent copy", case["folding_error"], at_most=ROUNDING),
        ]

    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        def panel(title: str, case: Record) -> Panel:
            series = [
                Series(f"{arm['name']}, {arm['width']} units", arm["name"], [over(arm["forced"])])
                for arm in case["arms"]
            ]
            marks = {"ceiling": case["ceiling"]}
            return Panel("accuracy", None, series, title, marks=marks, limits=SHARE)

        taught = sum((each or 0) >= SOLVED for each in _best(control, HIDDEN))
        parity = (
            "With weights set by hand, a hidden-recurrent net's accuracy on parity is "
            f"{show(control['by_hand'], '.2f')}. BPTT taught it parity on {taught} of "
            f"{setup.seeds} seeds."
        )
        if taught < setup.seeds and (control["by_hand"] or 0) >= SOLVED:
            parity += " So a net can be able to solve a task, and still not learn it."
        tasks = {f"delay {self.delay}": evidence, "parity": control}
        rows = [
            [
                f"{task}, {each['name']}",
                *(f"{each[key]:,}" for key in ("width", "parameters")),
                *(spread(over(each[key]), limits=SHARE) for key in ("forced", "free")),
            ]
            for task, case in tasks.items()
            for each in case["arms"]
        ]
        return Account(
            figure=(
                f"accuracy on delay {self.delay}: {mean(_best(evidence, FORCED))}, against "
                f"{mean(_best(evidence, *_WITH_STATE))} with a hidden state"
            ),
            ran=(
                f"All three models were trained for {setup.steps:,} batches to repeat a bit from "
                f"{self.delay} steps before; the output-recurrent net both at the others' width "
                "and at their parameter count. At any width it sees only x(t) and y(t−1), and the "
                f"best possible rule on those two scores {evidence['ceiling']:.2f}: its ceiling."
            ),
            control=(
                "Parity, where the last output is all the state that is needed: the ceiling is "
                f"{control['ceiling']:.2f}, and the output-recurrent net scores "
                f"{mean(_best(control, FORCED))}."
            ),
            panels=[panel(f"Delay {self.delay}", evidence), panel("Control: parity", control)],
            caption=(
                "Test accuracy with the true past outputs, by model and width, with intervals "
                "over seeds. The ceiling binds the output-recurrent net alone."
            ),
            notes=[
                "Can a hidden state do all that output recurrence does? A free-running "
                "output-recurrent net with a numeric output was copied into a hidden-recurrent "
                "one, with W = R V and the bias b + R c. "
                f"Their outputs differ by {show(evidence['folding_error'], '.0e')}.",
                parity,
            ],
            tables=[
                Tabular("Test accuracy", ["task", "width", "parameters", "forced", "free"], rows)
            ],
        )
