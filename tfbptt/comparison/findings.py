"""Five planned questions, each answered by one paired contrast of two arms on validation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tfbptt.comparison.arms import Arm, training_time_text
from tfbptt.comparison.contrast import Contrast, Ratio, contrast
from tfbptt.comparison.ladder import Ladder
from tfbptt.core.schemas import Finding, Interval
from tfbptt.core.stats import CONFIDENCE

# Errors within this factor are no different. A likelihood is a logarithm, so its factor is smaller.
MARGIN, MARGIN_OF_NLL = 1.05, 1.01
_NO_SKILL = 0.8  # a network with more than this share of the baseline `mean`'s error has no skill
_MOST_ADVISED = 100  # seeds, or times as many rows


class Question(NamedTuple):
    text: str
    pairs: Sequence[tuple[str, str]]  # the first pair of arms that the comparison has answers it
    helps: str = "Yes"  # the answer if the pair's first arm has the lesser error
    hurts: str = "No, it does harm"


# The output-recurrent net comes first for feedback: a hidden state can make up for its faults.
_WITH_FEEDBACK = ("output_recurrent", "hybrid")
_ON_THE_LADDER = ("own_outputs", "feedback_gradient")
QUESTIONS = {
    "nonlinearity": Question("Is a network worth it?", [], hurts="No, it is worse"),
    "hidden_state": Question(
        "Is BPTT through a hidden state needed?", [("hybrid", "output_recurrent")]
    ),
    "feedback": Question("Does reading past outputs help?", [("hybrid", "hidden_recurrent")]),
    "own_outputs": Question(
        "Does teacher forcing hurt the free run?",
        [(f"{model}+{rule}", model) for rule in ("never", "scheduled") for model in _WITH_FEEDBACK],
        "Yes, training on own outputs is better",
        "No, it is better than training on own outputs",
    ),
    "feedback_gradient": Question(
        "Is the gradient through the model's own outputs needed?",
        [(f"{model}+never", f"{model}+detached") for model in _WITH_FEEDBACK],
    ),
}


def verdict_of(ratio: Ratio, margin: float) -> str:
    if 1 / margin <= ratio.low and ratio.high <= margin:
        return "no_difference"
    return "helps" if ratio.high < 1 else "hurts" if ratio.low > 1 else "cannot_tell"


def findings(
    arms: Sequence[Arm],
    metric: str,
    has_inputs: bool = True,
    effort: float = 1,
    ladder: Ladder | None = None,
) -> list[Finding]:
    by_name = {arm.name: arm for arm in sorted(arms, key=lambda arm: arm.expected_error(metric))}
    networks, baselines = (
        [name for name, arm in by_name.items() if arm.kind == kind]
        for kind in ("network", "baseline")
    )
    ends = {arm.name: arm for arm in (ladder.rungs[1], ladder.rungs[ladder.top])} if ladder else {}
    found = []
    for key, question in QUESTIONS.items():
        pairs = question.pairs or [(networks[0], baselines[0])]
        pair = next((each for each in pairs if by_name.keys() >= set(each)), None)
        # The best network was picked from several, so its interval must hold for all of them.
        picks = 1 if question.pairs else len(networks)
        asked = by_name | ends if key in _ON_THE_LADDER else by_name
        tuned = by_name if key == "own_outputs" else asked
        found.append(finding := _finding(key, asked, tuned, pair, metric, picks))
        if finding["ratio"]["mean"] is not None:
            both = [asked[name] for name in finding["arms"]]
            sentences = [finding["text"], *_cautions(key, both, has_inputs, effort)]
            if ladder and key == "own_outputs":
                finding["beside_advice"] = _beside_advice(finding["verdict"], ladder)
                sentences.append(finding["beside_advice"])
            finding["text"] = " ".join(filter(None, sentences))
    return found


def _beside_advice(verdict: str, ladder: Ladder) -> str:
    """Why the finding on the ladder's ends and the advised rung disagree, if they seem to."""
    if (unroll := ladder.advice) is None or (verdict == "helps") == (unroll > 1):
        return ""
    if unroll == 1:
        return "The advice is still teacher forcing, since no unroll length gains much over it."
    if verdict == "cannot_tell":
        return f"The advice is still to unroll {unroll} steps, where the least error is expected."
    return f"That is at unroll length {ladder.top:,}. The advised {unroll} gave less error."


def _cautions(key: str, pair: Sequence[Arm], has_inputs: bool, effort: float) -> Iterator[str]:
    """What else may lie behind a contrast than what its question asks."""
    first, second = pair
    if key == "feedback" and not has_inputs:
        yield (
            f"Without inputs {second.name} reads the known past too, and lacks only its own "
            "forecasts"
            + (" and a start at the linear fit." if first.settings.get("condition") else ".")
        )
    if key in _ON_THE_LADDER:
        unlike = [
            name
            for name, value in first.settings.items()
            if value != second.settings[name] and name not in ("width", "forced_first")
        ]
        if unlike:
            yield f"Each has its own best {', '.join(unlike)}. With trials=1 they share them."
    if key == "feedback_gradient" and second.settings.get("optimizer") == "LBFGS":
        yield (
            f"Without the gradient, L-BFGS soon finds no better weights, so {second.name} is "
            "teacher-forced for longer, and stays near teacher forcing."
        )
    if improving := [arm.name for arm in pair if not arm.converged]:
        yield (
            f"{' and '.join(improving)} had not stopped improving, so effort={3 * effort:g} may "
            "change this finding."
        )


def _finding(
    key: str,
    arms: Mapping[str, Arm],
    tuned: Mapping[str, Arm],
    pair: tuple[str, str] | None,
    metric: str,
    picks: int,
) -> Finding:
    """`tuned` has the same arms, each at its own best settings."""
    question, margin = QUESTIONS[key], MARGIN_OF_NLL if metric == "nll" else MARGIN
    finding: Finding = {
        "id": key,
        "question": question.text,
        "verdict": "cannot_tell",
        "answer": "Not asked",
        "arms": list(pair or ()),
        "ratio": {"mean": None, "low": None, "high": None},
        "margin": margin,
        "time_ratio": None,
        "text": "",
    }
    if pair is None:
        return finding | {"text": f"It needs the arms {' and '.join(question.pairs[0])}."}
    first, second = (arms[name] for name in pair)
    if first.diverged or second.diverged:
        lost = " and ".join(arm.name for arm in (first, second) if arm.diverged)
        text = f"{lost} diverged. More trials, or a lower lr, may settle it."
        return finding | {"answer": "Cannot tell", "text": text}
    found = contrast(first, second, metric, picks)
    if found.single_seed:
        text = (
            f"{first.name} has {_number(found.ratio.mean)} times the error of {second.name}. One "
            "seed cannot show how much of that is luck, so set seeds=3."
        )
        mean: Interval = {"mean": found.ratio.mean, "low": None, "high": None}
        return finding | {"answer": "Cannot tell from one seed", "ratio": mean, "text": text}
    at_best, remark = [tuned[name] for name in pair], ""
    if at_best != [first, second] and not any(each.diverged for each in at_best):
        # The ladder's settings were chosen for one of its ends, which must not decide the verdict.
        fair = contrast(at_best[0], at_best[1], metric)
        bounds = min(found.ratio.low, fair.ratio.low), max(found.ratio.high, fair.ratio.high)
        found = fair._replace(ratio=Ratio(found.ratio.mean, *bounds))
        remark = (
            "That is with the same settings for both. With each at its own best settings the ratio "
            f"is {_number(fair.ratio.mean)}, and the interval covers both ratios."
        )
    ratio, verdict = found.ratio, verdict_of(found.ratio, margin)
    answers = {"helps": question.helps, "hurts": question.hurts, "cannot_tell": "Cannot tell"}
    sentences = [
        f"{first.name} has {_number(ratio.mean)} times the error of {second.name} "
        f"({CONFIDENCE:.0%} interval {_number(ratio.low)} to {_number(ratio.high)}).",
        remark,
    ]
    if (own := first.fit_seconds) and (other := second.fit_seconds):
        sentences.append(training_time_text(first.name, first, second))
        finding["time_ratio"] = own / other
    if verdict == "cannot_tell":
        sentences.append(_what_would_settle(found, margin, len(first.records)))
    if key == "feedback" and verdict == "helps" and _has_no_skill(second, arms, metric):
        sentences.append(
            f"{second.name} does little better than the mean: without past outputs it cannot "
            "know where a slow or integrating plant stands."
        )
    return finding | {
        "verdict": verdict,
        "answer": answers.get(verdict, f"No difference, within {margin - 1:.0%}"),
        "ratio": {"mean": ratio.mean, "low": ratio.low, "high": ratio.high},
        "text": " ".join(filter(None, sentences)),
    }


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:#.3g}"


def _has_no_skill(arm: Arm, arms: Mapping[str, Arm], metric: str) -> bool:
    mean = arms["mean"].validation if metric in ("rmse", "mae") and "mean" in arms else None
    return bool(mean and (arm.validation or 0) > _NO_SKILL * mean)


def _what_would_settle(found: Contrast, margin: float, seeds: int) -> str:
    """An interval narrows with the root of the data, until it leaves out 1 or fits the margin."""
    effect = abs(math.log(found.ratio.mean))
    half = math.log(found.ratio.high) - math.log(found.ratio.mean)
    more = math.ceil((half / max(effect, math.log(margin) - effect)) ** 2)
    if found.by_seeds > found.by_rows:
        # Few seeds also widen Student's interval, so fewer than `more` times as many will do.
        advised = min(max(more * seeds // 3, 2 * seeds), _MOST_ADVISED)
        return f"Most of the doubt comes from the seeds, so seeds={advised} may settle it."
    amount = f"about {max(more, 2)} times as many" if more < _MOST_ADVISED else "far more"
    return f"Most of the doubt comes from the validation rows, so {amount} would settle it."
