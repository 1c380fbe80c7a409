"""The recommendation, from validation alone, and in plain words."""

from collections.abc import Iterator, Sequence

from tfbptt.baselines import BASELINES
from tfbptt.comparison.arms import Arm, training_time_text
from tfbptt.comparison.contrast import Ratio, contrast
from tfbptt.comparison.ladder import NEGLIGIBLE, Ladder
from tfbptt.core.options import WIRINGS
from tfbptt.core.schemas import Recommendation
from tfbptt.core.stats import CONFIDENCE, USELESS_INTERVAL

# NLL is a logarithm, so it is compared by its difference. This is like 1% of a Gaussian's RMSE.
NEGLIGIBLE_NATS = 0.01
# An arm that is not surely worse ties up to this much error, and beyond it is undecided.
TIES_UP_TO = 1.25
_ALIKE = 1.005  # a simpler arm is recommended if it has at most this many times the least error
_MOST_NAMED = 3

_MEANINGS = {
    "mean": "the training mean",
    "persistence": "the last known value",
    "seasonal_naive": "the value from one season before",
    "linear": "the linear model",
    "output_recurrent": "teacher forcing alone",
    "hidden_recurrent": "BPTT alone",
    "hybrid": "teacher forcing and BPTT together",
    "never": "BPTT through the model's own outputs",
    "detached": "training on the model's own outputs, with no gradient through them",
    "scheduled": "scheduled sampling",
    "sparse": "sparse teacher forcing",
    "blend": "a blend of true and own outputs",
}


def _complexity(arm: Arm) -> tuple[bool, int, str]:
    model, _, forcing = arm.name.partition("+")
    return bool(forcing), [*BASELINES, *WIRINGS].index(model), forcing


def recommend(arms: Sequence[Arm], metric: str, ladder: Ladder | None = None) -> Recommendation:
    """The arm with the least error to be expected on new data, or a simpler one as good as that."""
    unroll = ladder.advice if ladder else None
    passed_over = ""
    if ladder and unroll:
        # The advised rung competes in place of the whole closed loop. If it is teacher forcing, it
        # competes with that arm, whose settings may be others.
        rung, passed_over = ladder.rungs[unroll], f"{ladder.model}+never" * (unroll == 1)
        [own] = [arm for arm in arms if arm.name == rung.name]
        if unroll > 1 or rung.expected_error(metric) < own.expected_error(metric):
            arms = [rung if arm is own else arm for arm in arms]
    ranked = sorted(arms, key=lambda arm: arm.expected_error(metric))
    finished = [arm for arm in ranked if not arm.diverged]
    verdict: Recommendation = {
        "arm": None,
        "unroll": unroll,
        "run": None,
        "tied": [],
        "undecided": [],
        "ranking": [arm.name for arm in ranked],
        "error_ratios": {},
        "text": "Every arm diverged: look for a wild value in the validation rows.",
    }
    if not finished:
        return verdict
    eligible = [arm for arm in finished if arm.name != passed_over]
    best, networks = eligible[0], sum(arm.kind == "network" for arm in arms)
    # As in the findings, an interval against a baseline holds for all networks together.
    ratios = {
        arm.name: contrast(arm, best, metric, 1 if arm.kind == best.kind else networks).ratio
        for arm in finished
    }
    ratios[best.name] = Ratio(1, 1, 1)
    bar = 1 + NEGLIGIBLE_NATS / max(best.validation or 0, 1e-9) if metric == "nll" else NEGLIGIBLE
    alike = bar if metric == "nll" else _ALIKE
    choice = min((arm for arm in eligible if ratios[arm.name].mean <= alike), key=_complexity)
    unbeaten = [arm for arm in finished if ratios[arm.name].low <= bar and arm.name != choice.name]
    tied = [arm for arm in unbeaten if ratios[arm.name].mean <= TIES_UP_TO]
    undecided = [arm for arm in unbeaten if ratios[arm.name].mean > TIES_UP_TO]

    sentences = [f"Use {choice.name}: {_MEANINGS[choice.name.rpartition('+')[2]]}."]
    on_ladder = ladder and unroll and choice is ladder.rungs[unroll]
    used = choice.records[0].get("forcing", {}).get("unroll")
    if "+" in choice.name and used and not on_ladder:
        sentences.append(f"It unrolls {used:,} steps.")
    if ladder and unroll:
        sentences += _how_far(ladder, unroll, choice)
    sentences += _standing(choice, tied, undecided, len(finished) < len(arms))
    # The best baseline, or the best network if a baseline won, shows what a network is worth.
    if rival := next((arm for arm in finished if arm.kind != choice.kind), None):
        sentences.append(_against(rival, contrast(rival, choice, metric, networks).ratio, metric))
    sentences.append(training_time_text("the advised model", choice, rival))
    if diverged := [arm for arm in ranked if arm.diverged]:
        sentences.append(f"Diverged, and ranked last: {_listed(diverged)}.")
    return verdict | {
        "arm": choice.name,
        "run": choice.best_run(metric),
        "tied": [arm.name for arm in tied],
        "undecided": [arm.name for arm in undecided],
        "error_ratios": {name: ratio._asdict() for name, ratio in ratios.items()},
        "text": " ".join(filter(None, sentences)),
    }


def _how_far(ladder: Ladder, unroll: int, choice: Arm) -> Iterator[str]:
    """The advised rung, with its gain over teacher forcing and its cost."""
    rung, first = ladder.rungs[unroll], ladder.rungs[1]
    if unroll == 1:
        subject = "Do" if choice.name == first.name else f"If you use {ladder.model} instead, do"
        yield f"{subject} not unroll it: no length up to {ladder.top:,} gains much."
        return
    if choice is rung:
        subject = "Unroll it"
    elif choice.name == first.name:
        yield "Unrolling helps only with the ladder's settings, and does not beat this arm's own."
        subject = "If you use the ladder's settings instead, unroll it"
    else:
        subject = f"If you use {ladder.model} instead, unroll it"
    gain = "teacher forcing diverges"
    if ratio := ladder.ratio(unroll):
        gain = f"that has {ratio.mean:.2f} times the validation error of teacher forcing"
        gain += f" ({ratio.low:.2f} to {ratio.high:.2f})" * _is_bounded(ratio)
    costs: dict[str, list[float | None]] = {
        "time": [arm.last_step_ms for arm in (rung, first)],
        "span": [arm.records[0]["parallelism"]["span"] for arm in (rung, first)],
        "memory": [arm.records[0]["memory"]["saved_bytes"] for arm in (rung, first)],
    }
    known = [f"{a / b:,.1f} times the {name}" for name, (a, b) in costs.items() if a and b]
    yield f"{subject} for {unroll:,} steps (forcing.unroll={unroll}): {gain}."
    yield f"A training step then takes {_and(known)}." * bool(known)


def _standing(choice: Arm, tied: list[Arm], undecided: list[Arm], diverged: bool) -> Iterator[str]:
    """How sure the lead of the `choice` is."""

    def are(arms: list[Arm]) -> str:
        named = f"{len(arms)} other arms" if len(arms) > _MOST_NAMED else _listed(arms)
        return f"{named} {'is' if len(arms) == 1 else 'are'}"

    if any(arm.kind == "network" and len(arm.records) == 1 for arm in (choice, *tied, *undecided)):
        yield "With one seed, that ranking may be luck."
        return
    if tied:
        yield f"As far as validation can tell, {are(tied)} about as good."
    if undecided:
        yield f"On validation, {are(undecided)} well behind, but that may be luck."
    if not (tied or undecided):
        beaten = "every other arm that did not diverge" if diverged else "every other arm"
        yield f"On validation, the advised model beats {beaten}."


def _is_bounded(ratio: Ratio) -> bool:
    return ratio.high <= USELESS_INTERVAL * ratio.low


def _listed(arms: Sequence[Arm]) -> str:
    return _and([arm.name for arm in arms])


def _and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _against(rival: Arm, ratio: Ratio, metric: str) -> str:
    subject = f"The best {rival.kind}, {rival.name},"
    if metric == "accuracy":  # a ratio of error rates near zero says little to a reader
        return f"{subject} has a validation accuracy of {rival.validation:.3f}."
    bounds = f"{CONFIDENCE:.0%} interval {ratio.low:,.2f} to {ratio.high:,.2f}"
    if not _is_bounded(ratio):
        bounds = "there are too few rows or seeds to bound that"
    return f"{subject} has {ratio.mean:,.2f} times the validation {metric.upper()} ({bounds})."
