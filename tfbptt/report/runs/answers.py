"""Which rows lead in accuracy, in time and in span, and the three sentences that say so.

Validation alone decides on accuracy. Rows are ranked only against those that do the same task.
A comparison's rows are not ranked by accuracy here, since the comparison has done that itself.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfbptt.core.stats import MATCHED_WITHIN, Interval
from tfbptt.core.timings import was_busy
from tfbptt.report.numbers import number
from tfbptt.report.runs.collect import ORIGINS, UNROLL, collect
from tfbptt.report.runs.groups import Group, Section, sections, spelt, split
from tfbptt.report.runs.measures import SPAN, STEP_TIME, TIMED, TRAIN_TIME, VALIDATION, Measure
from tfbptt.report.summary import PAGE, Prose, Summary

_MOST_NAMED, _CLOSE = 4, 0.05
# If rows differ in one of these keys, a step's time says little, so whole runs' times are ranked.
_UNLIKE_STEPS = {"steps", "window", "data.batch_size", "optimizer._target_"}
_OF_COMPARISON = (
    "their accuracy is ranked in {}, and not here. Do not choose by their validation scores below, "
    "since a comparison may rank by cross-validation and then train on the validation rows too."
)


class Ranking(NamedTuple):
    groups: list[Group]  # two or more, the best first
    tied: list[Group]  # the best, and those that the seeds cannot tell from it
    has_intervals: bool  # False if a row has one seed, so that nothing is known of its scatter


def time_measure(section: Section) -> Measure:
    return TRAIN_TIME if _UNLIKE_STEPS & {*section.factors} else STEP_TIME


def _tasks(section: Section) -> list[list[Group]]:
    """The rows that may be ranked against each other. A row with a diverged run wins nothing."""
    sound = (each for each in section.groups if each.finished and not each.statuses["diverged"])
    return list(split(sound, section.task_keys).values())


def _why_not_timed(section: Section, groups: Sequence[Group]) -> str | None:
    """Why the times of these rows must not be ranked."""
    machine = section.machine or ""
    if not all(section.usual_pool(each)[0] for each in groups):
        return "the rows were not all timed on the same hardware, in the same conditions"
    if was_busy(machine) or "shared machine" in machine:
        return "other work was using the machine"
    return None


def _ranking(section: Section, groups: Sequence[Group], measure: Measure) -> Ranking | None:
    if measure is VALIDATION:
        groups = [each for each in groups if not each.comparison]
    elif measure in TIMED:
        groups = [each for each in groups if each.is_network]
    points = {g: point for g in groups if (point := section.point(g, measure))["mean"] is not None}
    if len(points) < 2 or (measure in TIMED and _why_not_timed(section, groups)):
        return None
    sign = -1 if measure is VALIDATION and section.metric == "accuracy" else 1

    def ends(point: Interval) -> list[float]:
        """The best value that it may have, and the worst."""
        return sorted(sign * each for each in point.values() if isinstance(each, int | float))

    order = sorted(points, key=lambda each: sign * (points[each]["mean"] or 0))
    worst = ends(points[order[0]])[-1]
    tied = [each for each in order if ends(points[each])[0] <= worst]
    # A count is exact, and so is the score of a baseline, which has no seed.
    lone = measure is not SPAN and any(g.is_network and p["low"] is None for g, p in points.items())
    return Ranking(order, tied, not lone)


def best_cells(section: Section) -> set[tuple[Group, str]]:
    """Each leading row of each task, with the key of the measure that it leads in."""
    return {
        (group, measure.key)
        for groups in _tasks(section)
        for measure in (VALIDATION, time_measure(section), SPAN)
        if (ranking := _ranking(section, groups, measure))
        for group in ranking.tied
    }


def answers(section: Section) -> Iterator[tuple[str, str]]:
    """Pairs of a label and a sentence. If there are several tasks, they speak of the last one."""
    if not (tasks := [each for each in _tasks(section) if len(each) > 1]):
        return
    groups, keys = tasks[-1], section.task_keys
    task = ", ".join(f"{key}={spelt(groups[0].config.get(key))}" for key in keys)
    networks = [each for each in groups if each.is_network]
    pages = sorted({str(g.comparison / PAGE) for g in section.groups if g.comparison})
    for label, measure, obstacle in (
        ("Most accurate", VALIDATION, pages and f"a comparison ranks its own runs. See {pages[0]}"),
        ("Fastest", time_measure(section), networks[1:] and _why_not_timed(section, networks)),
        ("Most parallel", SPAN, None),
    ):
        label += f" at {task}" * bool(task)
        if ranking := _ranking(section, groups, measure):
            yield label, _sentence(section, ranking, measure)
        else:
            yield label, f"not ranked, since {obstacle or 'fewer than two rows have this measure'}."
    if pages:
        yield "Runs of a comparison", _OF_COMPARISON.format(", ".join(pages))
    if sizes := _unequal_sizes(networks):
        yield "Unequal sizes", sizes


def answer_lines(section: Section) -> Summary:
    """The heading and the answers, for a terminal."""
    return [
        f"\n{section.heading}",
        *(Prose(f"{label}: {text}") for label, text in answers(section)),
    ]


def answers_under(folder: Path) -> Summary:
    """What a sweep's summary opens with. It draws nothing, and so loads no matplotlib."""
    found = [answer_lines(each) for each in sections(collect([folder]).runs)]
    return [line for lines in found if lines[1:] for line in (*lines, "")]


def _sentence(section: Section, ranking: Ranking, measure: Measure) -> str:
    """Such as `hybrid, with a span of 310 against 639 for hybrid+never (51% shorter).`"""
    first, tied = ranking.groups[0], ranking.tied
    rest = [each for each in ranking.groups if each not in tied]
    rival = rest[0] if rest else tied[-1]
    own, theirs = (section.point(each, measure)["mean"] or 0 for each in (first, rival))
    texts = _with_enough_digits(own, theirs)
    lead = _quantity(section, measure, texts[0])
    if own != theirs:
        lead += f" against {texts[1]} for {section.name_in_task(rival)}"
        lead += _margin(section, measure, own, theirs)
    luck = own != theirs and not ranking.has_intervals
    doubts = " One seed cannot show that this is more than luck." * luck
    doubts += _caveat(section, measure, [*tied, rival])
    *names, last = map(section.name_in_task, tied)
    if not names:
        return f"{last}, with {lead}.{doubts}"
    who = f"{', '.join(names)} and {last}"
    if len(tied) > 2 and not rest:
        who = f"all {len(tied)} rows"
    elif len(tied) > _MOST_NAMED:
        who = f"{', '.join(names[: _MOST_NAMED - 1])} and {len(tied) - _MOST_NAMED + 1} more"
    if own == section.point(tied[-1], measure)["mean"]:
        text = f"{who} tie, with {lead}."
    else:
        text = f"{who} tie, as their intervals overlap. {names[0]} has the best mean: {lead}."
    if measure is VALIDATION and UNROLL in section.factors:
        # A row may also tie because its seeds scatter widely. That is no reason to choose it.
        gaps = {g: abs((section.point(g, measure)["mean"] or 0) - own) for g in tied}
        close = [g for g in tied if g.unroll and gaps[g] <= _CLOSE * own]
        if (shortest := min(close, key=lambda g: g.unroll or 0, default=first)) is not first:
            name = section.name_in_task(shortest)
            text += f" Of the tied rows within {_CLOSE:.0%} of that, {name} unrolls the least."
    return text + doubts


def _with_enough_digits(*values: float) -> list[str]:
    """With three digits, or as many more as it takes to show that the values differ."""
    for digits in (3, 4, 5):
        texts = [f"{e:,.0f}" if e % 1 == 0 or e >= 1000 else f"{e:#.{digits}g}" for e in values]
        if len(set(texts)) == len(set(values)):
            break
    return [each.rstrip(".") for each in texts]


def _quantity(section: Section, measure: Measure, value: str) -> str:
    return {
        VALIDATION: f"a validation {section.metric_name} of {value} {section.unit}".rstrip(),
        STEP_TIME: f"{value} ms a step",
        TRAIN_TIME: f"{value} s of training",
        SPAN: f"a span of {value}",
    }[measure]


def _margin(section: Section, measure: Measure, own: float, theirs: float) -> str:
    if measure is VALIDATION and section.metric == "accuracy":
        return f" ({number(100 * (own - theirs), 2)} points higher)"
    if own <= 0:
        return ""
    if measure in TIMED:
        return f" ({number(theirs / own)} times as fast)"
    share = 100 * (1 - own / theirs)
    return f" ({number(share, 2 if share < 99 else 4)}% {'shorter' if measure is SPAN else 'less'})"


def _caveat(section: Section, measure: Measure, named: Sequence[Group]) -> str:
    """A warning, if the rows that a sentence names were not measured on equal terms."""
    if measure is VALIDATION and len({each.config.get(ORIGINS) for each in named}) > 1:
        return " These rows were scored on different steps, so a small gap means nothing."
    if measure in TIMED:
        looped = [each for each in named if each.in_python_loop(section.usual_pool(each)[1])]
        if 0 < len(looped) < len(named):
            return f" A Python loop slows {section.name_in_task(looped[0])} down."
    return ""


def _unequal_sizes(groups: Sequence[Group]) -> str:
    counts = [n for each in groups if (n := each.estimates["parameters"].point["mean"])]
    if not counts or min(counts) == max(counts):
        return ""
    text = f"the networks have {min(counts):,.0f} to {max(counts):,.0f} parameters"
    if max(counts) <= MATCHED_WITHIN * min(counts):
        return f"{text}, which is close enough to compare them."
    matched = all(each.config.get("match_parameters") for each in groups)
    own = any(each.config.get("model.network") for each in groups)  # it has no width to match
    mend = " Train with match_parameters=true to even them." * (not matched and not own)
    return f"{text}, so a lead may come from size.{mend}"
