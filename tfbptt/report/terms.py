"""The terms of the claims page. Each is defined in the first claim that uses it."""

import re
from collections.abc import Iterable, Iterator

# Each has the pattern that finds it in a text, and its meaning.
_TERMS = {
    "Gradient": (
        "gradient",
        "How the loss changes with each weight, written ∇ or ∂L/∂w. Training follows it.",
    ),
    "Autograd": ("autograd", "PyTorch's general backpropagation, for any computation."),
    "Finite differences": (
        "finite differences",
        "The gradient found by nudging one weight at a time and watching the loss.",
    ),
    "Relative error": (
        r"\de-\d\d",
        "A difference as a share of the whole. 1e-16 is 10⁻¹⁶, the rounding of float64 numbers.",
    ),
    "Seed": ("seed", "One draw of the random weights and batches. Each seed repeats the test."),
    "Interval": ("interval", "The range that holds the true mean with 95% confidence."),
    "Width": ("width", "The number of hidden units."),
    "Shared or tied": (
        r"shared weight|tied\b",
        "Of a weight: every step uses the very same one. An untied copy serves one step alone.",
    ),
    "Spectral radius": (
        "radi(us|i)",
        "How much the recurrent weights W stretch a vector at each of many steps: the size of "
        "their largest eigenvalue.",
    ),
    "Jacobian": ("jacobian", "The matrix of how each unit of h(t) changes with each of h(t−1)."),
    "Orthogonal": ("orthogonal", "Of a matrix: it turns a vector and keeps its length."),
    "O(τ)": (r"o\(τ\)", "Growing in proportion to the length τ."),
    "Slope": (
        "slope",
        "How a cost grows with τ, on log-log axes: 1 is in proportion, and 0 is not at all. A "
        "time's slope is often a little under 1, as a pass's fixed cost weighs most at short "
        "lengths.",
    ),
    "Work": (r"work\b", "The number of floating-point operations in a forward and backward pass."),
    "Span": (
        "span",
        "The longest chain of operations in which each needs the one before. No number of "
        "processors can finish sooner.",
    ),
    "Engine": (
        "engine|fused",
        "The code that computes the steps; all give the same gradient. “fused” is compiled, "
        "“native” is PyTorch's own, and “loop” is a Python loop, whose time is the interpreter's.",
    ),
    "Newton's method": (
        "newton",
        "Solving equations from a guess: treat them as linear near it, solve those, and repeat.",
    ),
    "Shared machine": ("shared machine", "Other jobs ran beside this one, and may have slowed it."),
    "Batch": ("batch", "The sequences of one training step."),
    "Truncated": ("truncat", "With the gradient cut every so many steps, so that it is inexact."),
    "Recomputed": ("recomput", "With few states kept, and the rest worked out again when needed."),
    "Hidden state": (
        "hidden state",
        "What a net's hidden units pass on from one step to the next.",
    ),
    "Output recurrence": (
        "output.recurren",
        "A net reads its own last output. The output-recurrent net has no other memory.",
    ),
    "Hybrid": ("hybrid", "A net with both a hidden state and output recurrence."),
    "Delay": ("delay", "The task of repeating a random bit some steps later. Guessing scores 0.5."),
    "Parity": ("parity", "The task of saying whether the count of ones so far is odd."),
    "Test part": ("test (part|accuracy)", "Sequences that were kept out of training."),
    "Forced and free scores": (
        "(forced|free) (accuracy|rmse)|running free",
        "A forced score gives the net the true past outputs, and a free score only its own.",
    ),
    "Exposure bias": (
        "exposure bias",
        "The harm of training on true outputs and then lacking them.",
    ),
    "RMSE": ("rmse", "The root of the mean squared error. Lower is better."),
    "MAE": (r"mae\b", "The mean absolute error. Lower is better."),
    "Plant": ("plant", "A system that is driven by an input. Its pole is how much state it keeps."),
    "GRU and minGRU": (
        "(min)?gru",
        "Cells whose gates decide how much of the state is kept. A GRU's gates read the state, "
        "and a minGRU's do not.",
    ),
    "Scan": ("scan", "Joining neighbouring steps in pairs, then pairs of pairs, all at once."),
    "Chaos": (
        "chao|lorenz",
        "In a chaotic system, such as Lorenz's three equations, a small error grows by a steady "
        "factor at each step, so that no forecast stays right for long.",
    ),
    "KL divergence": ("kl div", "How unlike two runs' histograms of the visited states are."),
    "Hellinger distance": (
        "hellinger",
        "How unlike two runs' mixtures of slow and fast swings are, from 0 to 1.",
    ),
    "Premise": ("premise", "A condition without which the experiment would test nothing."),
}


def first_uses(texts: Iterable[str]) -> Iterator[dict[str, str]]:
    """For each text, the terms that no earlier text has used, with their meanings."""
    left = dict(_TERMS)
    for text in texts:
        found = {term: re.search(rf"\b({each})", text.lower()) for term, (each, _) in left.items()}
        places = sorted((each.start(), term) for term, each in found.items() if each)
        yield {term: left.pop(term)[1] for _, term in places}
