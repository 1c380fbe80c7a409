"""The recommendation, from validation alone, and in plain words."""

from collections.abc import Sequence

from tfbptt.baselines import BASELINES
from tfbptt.comparison.arms import Arm, duration, timed_with
from tfbptt.comparison.contrast import Ratio, contrast
from tfbptt.core.options import WIRINGS
from tfbptt.core.schemas import Recommendation
from tfbptt.core.stats import CONFIDENCE
from tfbptt.scoring.scores import badness

# An arm is worse only if its error is surely more than this many times the best one's.
NEGLIGIBLE = 1.01
# A likelihood is a logarithm, so its match is a difference: 1% of a Gaussian's RMSE, in nats.
NEGLIGIBLE_NATS = 0.01
# An arm that is not surely worse ties up to this much error, and beyond it is undecided.
TIES_UP_TO = 1.25
SIMPLICITY_IS_WORTH = 1.05  # times the error
_USELESS_INTERVAL = 100  # its high end over its low end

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


def _simplest(tied: Sequence[Arm], ratios: dict[str, Ratio]) -> Arm:
    """Of those within SIMPLICITY_IS_WORTH of the best tied baseline but the mean, or else the best.

    Tuning on validation flatters a network, so an unsure lead over a baseline does not count.
    """
    plain = [arm for arm in tied if arm.kind == "baseline" and arm.name != "mean"]
    bar = SIMPLICITY_IS_WORTH * min(ratios[arm.name].mean for arm in plain or tied)
    return min((arm for arm in tied if ratios[arm.name].mean <= bar), key=_complexity)


def recommend(arms: Sequence[Arm], metric: str, network_helps: bool = False) -> Recommendation:
    """The simplest of the arms that tie with the best. `tied` names the others of them.

    Where the findings say that a network helps, no baseline ties with it.
    """
    ranked = sorted(arms, key=lambda arm: badness(metric, arm.validation))
    finished = [arm for arm in ranked if not arm.diverged]
    verdict: Recommendation = {
        "arm": None,
        "tied": [],
        "undecided": [],
        "ranking": [arm.name for arm in ranked],
        "error_ratios": {},
        "text": "Every arm diverged: look for a wild value in the validation rows.",
    }
    if not finished:
        return verdict
    best, comparisons = finished[0], max(len(arms) - 1, 1)
    ratios = {arm.name: contrast(arm, best, metric, comparisons).ratio for arm in finished}
    bar = 1 + NEGLIGIBLE_NATS / max(best.validation or 0, 1e-9) if metric == "nll" else NEGLIGIBLE
    unbeaten = [arm for arm in finished if ratios[arm.name].low <= bar]
    unbeaten = [arm for arm in unbeaten if arm.kind == "network" or not network_helps]
    tied = [arm for arm in unbeaten if ratios[arm.name].mean <= TIES_UP_TO]
    undecided = [arm for arm in unbeaten if ratios[arm.name].mean > TIES_UP_TO]
    choice = _simplest(tied, ratios)
    others = [arm for arm in tied if arm is not choice]

    sentences = [f"Use {choice.name}: {_MEANINGS[choice.name.rpartition('+')[2]]}."]
    if others and choice is min(tied, key=_complexity):
        sentences.append(f"On validation it ties with {_listed(others)}, and is the simplest.")
    elif others:
        sentences.append(
            f"On validation it ties with {_listed(others)}. The simpler of those have over "
            f"{SIMPLICITY_IS_WORTH - 1:.0%} more error, but that may be chance."
        )
    elif not undecided:
        rest = " that did not diverge" if len(finished) < len(arms) else ""
        sentences.append(f"On validation it beats every other arm{rest}.")
    if undecided:
        sentences.append(
            f"Undecided: {_listed(undecided)}. Each has over {TIES_UP_TO - 1:.0%} more error than "
            "the best, but that may be chance."
        )
    # The other kind's best says whether a network is worth its cost.
    if rival := next((arm for arm in finished if arm.kind != choice.kind), None):
        networks = sum(arm.kind == "network" for arm in arms)
        sentences.append(_against(rival, contrast(rival, choice, metric, networks).ratio, metric))
    sentences.append(_cost(choice, rival))
    if diverged := [arm for arm in ranked if arm.diverged]:
        sentences.append(f"Diverged, and ranked last: {_listed(diverged)}.")
    return verdict | {
        "arm": choice.name,
        "tied": [arm.name for arm in others],
        "undecided": [arm.name for arm in undecided],
        "error_ratios": {name: ratio._asdict() for name, ratio in ratios.items()},
        "text": " ".join(filter(None, sentences)),
    }


def _listed(arms: Sequence[Arm]) -> str:
    names = [arm.name for arm in arms]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _against(rival: Arm, ratio: Ratio, metric: str) -> str:
    subject = f"The best {rival.kind}, {rival.name},"
    if metric == "accuracy":  # a ratio of error rates near zero says little to a reader
        return f"{subject} has a validation accuracy of {rival.validation:.3f}."
    bounds = f"{CONFIDENCE:.0%} interval {ratio.low:,.2f} to {ratio.high:,.2f}"
    if ratio.high > _USELESS_INTERVAL * ratio.low:
        bounds = "the validation part is too small or too uneven to bound that"
    return f"{subject} has {ratio.mean:,.2f} times its validation {metric.upper()} ({bounds})."


def _cost(choice: Arm, rival: Arm | None) -> str:
    own, other = choice.fit_seconds, rival.fit_seconds if rival else None
    if own is None:
        return ""
    if rival is None or other is None:
        return f"One fit takes {duration(own)}{timed_with(choice)}."
    against = f"against {duration(other)} for {rival.name}"
    return f"One fit takes {duration(own)}, {against}{timed_with(choice, rival)}."
