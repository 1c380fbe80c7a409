"""What the engines are run on, and how their results are compared."""

from dataclasses import dataclass, replace

import torch
from hypothesis import strategies as st

from tfbptt.cells import GRU, LSTM, MinGRU, Stack, Stateless, Tanh
from tfbptt.engines import ENGINES, Request
from tfbptt.engines.feedback import Feedback
from tfbptt.engines.loop import Loop
from tfbptt.network.heads import FEEDBACK_RULES

KINDS = [Stateless, Tanh, GRU, LSTM, MinGRU]
TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4}


def job(kind, own_outputs=False, device="cpu", dtype=torch.float32):
    return Request(kind, 8, 1, own_outputs, device, dtype)


def name_of(value):
    return getattr(value, "__name__", str(value))


@dataclass(frozen=True)
class Case:
    kind: type = Tanh
    closed: bool = False
    dtype: torch.dtype = torch.float64
    batch: int = 3
    steps: int = 7
    inputs: int = 2
    width: int = 5
    outputs: int = 3
    depth: int = 1
    lags: int = 2
    rule: str = "identity"
    skip: bool = False
    dropout: bool = False
    noise: bool = False
    forced: bool = False
    restores: bool = False
    detached: bool = False
    frozen: frozenset = frozenset()  # the names of tensors that take no gradient
    unused: int | None = None  # a result that the loss leaves out
    seed: int = 0
    device: str = "cpu"

    def on(self, name):
        """The case as that engine can run it here: Triton's interpreter is slow."""
        if name != "triton":
            return self
        if torch.cuda.is_available():
            return replace(self, device="cuda")
        return replace(self, batch=min(self.batch, 2), steps=min(self.steps, 3))

    def build(self):
        """The stack, and the tensors that it runs on, by name."""
        torch.manual_seed(self.seed)
        B, T, outputs = self.batch, self.steps, self.outputs
        reads = self.inputs + self.lags * outputs
        stack = Stack(self.kind, reads, self.width, outputs, self.depth, self.skip)
        with torch.no_grad():
            stack.c.normal_()
            if self.skip:
                stack.S.normal_(std=0.3 / reads)
        tensors = {
            # Not contiguous, as a window of a longer sequence is not.
            "x": torch.randn(B, T + 1, self.inputs if self.closed else reads),
            "state": torch.randn(stack.rest(B).shape) / 2,
            "past": torch.randn(B, self.lags, outputs),
            "keep": torch.rand(B, T, self.depth, self.width).round() * 2 if self.dropout else None,
            "noise": torch.randn(B, T, outputs) if self.noise else None,
            "truth": torch.randn(B, T, outputs) if self.forced else None,
            "weight": (2 * torch.rand(B, T) - 0.5).clamp(0, 1) if self.forced else None,
        }
        if self.forced and self.restores:
            tensors["truth"] = torch.randn(B, T, self.lags * outputs)
            tensors["weight"] = tensors["weight"].round()
        tensors = {k: v if v is None else v.to(self.device, self.dtype) for k, v in tensors.items()}
        tensors["x"] = tensors["x"][:, 1:]
        return stack.to(self.device, self.dtype), tensors

    def run(self, engine, stack, t):
        if not self.closed:
            return engine.forced(stack, t["x"], t["state"], t["keep"])
        feedback = Feedback(
            self.rule, t["past"], t["noise"], t["truth"], t["weight"], self.detached
        )
        return engine.fed_back(stack, t["x"], t["state"], feedback, t["keep"])

    def outcome(self, engine):
        """Every result, with and without autograd, and every gradient of a masked loss."""
        stack, tensors = self.build()
        leaves = {k: tensors[k] for k in ("x", "state", "past")} | dict(stack.named_parameters())
        for name, leaf in leaves.items():
            leaf.requires_grad_(name.split(".")[-1] not in self.frozen)
        results = self.run(engine, stack, tensors)
        found = {f"result {i}": each.detach() for i, each in enumerate(results)}
        with torch.no_grad():
            found |= {f"untaped {i}": v for i, v in enumerate(self.run(engine, stack, tensors))}
        loss = 0 * stack.c.sum()
        for i, result in enumerate(results):
            mask = torch.rand(result.shape[:2]) > 0.3
            slope = torch.randn(result.shape) * mask.reshape(*mask.shape, *[1] * (result.dim() - 2))
            if i != self.unused:
                loss = loss + (result * slope.to(result)).sum()
        loss.backward()
        for name, leaf in leaves.items():
            found[f"∇{name}"] = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        return found


def assert_same(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        scale = max(value.abs().max().item(), 1e-2) if value.numel() else 1
        torch.testing.assert_close(
            found[name], value, rtol=0, atol=tolerance * scale, msg=lambda m, n=name: f"{n}: {m}"
        )


def check(name, case):
    case = case.on(name)
    assert_same(case.outcome(ENGINES[name]()), case.outcome(Loop()), TOLERANCE[case.dtype])


cases = st.builds(
    Case,
    dtype=st.sampled_from(list(TOLERANCE)),
    batch=st.integers(1, 13),
    steps=st.sampled_from([1, 2, 3, 7, 12, 21]),
    inputs=st.sampled_from([0, 1, 3, 17]),
    width=st.sampled_from([1, 3, 8, 16, 17, 33, 70]),
    outputs=st.sampled_from([1, 2, 4, 5, 19]),
    depth=st.integers(1, 3),
    lags=st.integers(1, 3),
    rule=st.sampled_from(list(FEEDBACK_RULES)),
    skip=st.booleans(),
    dropout=st.booleans(),
    noise=st.booleans(),
    forced=st.booleans(),
    restores=st.booleans(),
    detached=st.sampled_from([False, False, True]),
    frozen=st.frozensets(st.sampled_from(["x", "state", "past", "U", "W", "V"])),
    unused=st.sampled_from([None, None, 0, 1, 2]),
    seed=st.integers(0, 999),
)
