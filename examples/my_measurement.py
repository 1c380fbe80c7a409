"""A claim that trains nothing. docs/extending.md has the command that tests it."""

from dataclasses import dataclass
from typing import Any

import torch

from tfbptt.claims.account import Account, Panel, Series, mean, over
from tfbptt.claims.base import Claim
from tfbptt.claims.verdicts import estimated


@dataclass(kw_only=True)
class Forgets(Claim):
    title = "An untrained GRU forgets"
    says = "With no input, its state dies away."
    length: int = 50

    def trials(self, setup: Any) -> dict:
        return {"states": setup.measurement(self.measure)}

    def measure(self, setup: Any) -> dict:
        def left(seed: int, steps: int) -> float:
            torch.manual_seed(seed)
            cell, state = torch.nn.GRUCell(1, 8, bias=False), torch.ones(1, 8)
            for _ in range(steps):
                state = cell(torch.zeros(1, 1), state)
            return state.abs().mean().item()

        return {
            case: {"left": [left(seed, steps) for seed in setup.each_seed]}
            for case, steps in (("evidence", self.length), ("control", 1))
        }

    @staticmethod
    def checks(case: dict) -> list:
        return [estimated("the state that is left", case["left"], at_most=0.01)]

    def account(self, setup: Any, evidence: dict, control: dict) -> Account:
        rows = [
            Series(f"{self.length} steps", "hidden_recurrent", [over(evidence["left"])]),
            Series("1 step", "", [over(control["left"])]),
        ]
        return Account(
            figure=f"{mean(evidence['left'])} of the state is left",
            ran=f"A state of ones ran for {self.length} steps.",
            control="The same for one step.",
            panels=[Panel("mean size of the state", None, rows)],
            caption="With intervals over seeds.",
        )
