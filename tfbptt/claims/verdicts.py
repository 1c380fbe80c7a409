"""Turns measured values and their margins into a verdict, with no side effects."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tfbptt.core.records import Record
from tfbptt.core.stats import NON_NEGATIVE, SHARE, UNLIMITED, Limits, bounded, interval, log_slope

SUPPORTED, QUALIFIED = "supported", "qualified"
CONTRADICTED, INCONCLUSIVE = "contradicted", "inconclusive"

# Relative errors that rounding explains in float64, and in float32.
ROUNDING, ROUNDING_32 = 1e-9, 1e-4
# Log-log slopes: a quantity is flat below the first, and linear between the next two.
FLAT, LEAST_LINEAR, MOST_LINEAR = 0.1, 0.8, 1.2
# A task counts as learnt from this accuracy, or up to this share of the training mean's error.
SOLVED, LEARNT = 0.9, 0.85

# premise: unless it holds, the experiment tests nothing.
# test: it must hold, and its failure contradicts the claim.
# witness: it must hold, but it is a timing, so its failure only leaves the claim inconclusive.
# counter: where all such checks hold, there is a counter-example.
Role = Literal["premise", "test", "witness", "counter"]
Values = Sequence[float | None]  # one for each seed or round; None for a run that diverged


@dataclass(frozen=True)
class Check:
    """A value with its interval, against a margin. An exact value is its own interval."""

    name: str
    value: float | None
    low: float | None
    high: float | None
    at_least: float | None = None
    at_most: float | None = None
    role: Role = "test"
    doubt: str | None = None  # why the value cannot be used
    limits: Limits = UNLIMITED  # they clip the interval that is shown, not the one that is judged

    @property
    def outcome(self) -> str:
        """It holds or fails only if all of the interval lies on one side of the margin."""
        if self.doubt or self.low is None or self.high is None:
            return "unclear"
        least = -math.inf if self.at_least is None else self.at_least
        most = math.inf if self.at_most is None else self.at_most
        if least <= self.low and self.high <= most:
            return "holds"
        return "fails" if self.high < least or most < self.low else "unclear"


def _finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def exact(name: str, value: float | None, **margin: Any) -> Check:
    """Checks a value that is computed or counted, and so has no interval."""
    if not _finite(value):
        return Check(name, None, None, None, **margin, doubt="it overflowed or diverged")
    return Check(name, value, value, value, **margin)


def estimated(name: str, values: Values, doubt: str | None = None, **margin: Any) -> Check:
    """Checks the mean over seeds or rounds. If a run diverged, the outcome is unclear."""
    known = [each for each in values if each is not None and _finite(each)]
    if len(known) < len(values):
        lost = f"{len(values) - len(known)} of {len(values)} runs diverged"
        return Check(name, None, None, None, **margin, doubt=lost)
    if len(known) < 2:
        doubt = "one seed gives no interval"
    found = interval(known)
    return Check(name, found["mean"], found["low"], found["high"], **margin, doubt=doubt)


def differences(first: Values, second: Values) -> list[Any]:
    """first - second, seed by seed, since two arms of one seed share their data and batches."""
    pairs = zip(first, second, strict=True)
    return [None if a is None or b is None else a - b for a, b in pairs]


def ratios(first: Values, second: Values) -> list[Any]:
    return [a / b if a is not None and b else None for a, b in zip(first, second, strict=True)]


def linear(name: str, lengths: Sequence[int], counts: Sequence[float]) -> Check:
    """The counts grow in proportion to the length."""
    return exact(name, log_slope(lengths, counts), at_least=LEAST_LINEAR, at_most=MOST_LINEAR)


def solved(name: str, accuracies: Values, role: Role = "premise") -> Check:
    return estimated(name, accuracies, at_least=SOLVED, role=role, limits=SHARE)


def learnt(name: str, errors: Values, mean_error: float) -> Check:
    """A net must clearly beat the training mean, since one that is merely bad shows nothing."""
    name += " ÷ that of predicting the mean"
    shares = ratios(errors, [mean_error] * len(errors))
    return estimated(name, shares, at_most=LEARNT, role="premise", limits=NON_NEGATIVE)


def leads(name: str, first: Values, second: Values, by: float) -> Check:
    """The first accuracy exceeds the second by at least that much."""
    return estimated(name, differences(first, second), at_least=by, limits=(-1, 1))


def worse(name: str, first: Values, second: Values, by: float) -> Check:
    """The first error exceeds the second by at least that factor."""
    return estimated(name, ratios(first, second), at_least=by, limits=NON_NEGATIVE)


def worst(errors: Values) -> float | None:
    known = [each for each in errors if each is not None]
    return max(known) if len(known) == len(errors) else None


@dataclass(frozen=True)
class Judgement:
    verdict: str
    reason: str | None  # why, where the claim is contradicted or inconclusive
    checks: Sequence[Check]

    def as_record(self) -> Record:
        checks = [asdict(each) | {"outcome": each.outcome} for each in self.checks]
        return {"verdict": self.verdict, "reason": self.reason, "checks": checks}


def decide(checks: Sequence[Check]) -> Judgement:
    """All checks must hold together, so they need no correction for multiple testing."""
    open_checks = [each for each in checks if each.outcome != "holds"]
    for check in open_checks:
        if check.role == "premise":
            return Judgement(INCONCLUSIVE, _reason(check), checks)
    for check in open_checks:
        if check.role == "test" and check.outcome == "fails":
            return Judgement(CONTRADICTED, _reason(check), checks)
    for check in open_checks:
        if check.role != "counter":
            return Judgement(INCONCLUSIVE, _reason(check), checks)
    countered = not open_checks and any(each.role == "counter" for each in checks)
    return Judgement(QUALIFIED if countered else SUPPORTED, None, checks)


def _reason(check: Check) -> str:
    if check.doubt:
        return f"{check.name}: {check.doubt}"
    figure = f"{check.name} is {check.value:.3g}"
    if check.outcome == "unclear":
        found = bounded({"mean": check.value, "low": check.low, "high": check.high}, check.limits)
        ends = f"{found['low']:.3g} to {found['high']:.3g}"
        return f"{figure}, and its interval ({ends}) crosses the margin"
    assert check.value is not None
    if check.at_least is not None and check.value < check.at_least:
        missed = f"{figure}, below {check.at_least:g}"
    else:
        missed = f"{figure}, above {check.at_most:g}"
    return {
        "premise": f"nothing was tested: {missed}",
        "witness": f"{missed}, but a timing alone cannot contradict a claim",
    }.get(check.role, missed)


def with_control(claim: Judgement, control: Judgement) -> Judgement:
    """If the checks also find the effect in the control, which lacks it, they prove nothing."""
    if control.verdict in (SUPPORTED, QUALIFIED):
        reason = "the control passed too, so the experiment cannot tell the effect from its absence"
        return Judgement(INCONCLUSIVE, reason, claim.checks)
    return claim
