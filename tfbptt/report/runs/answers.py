"""Which row to use, which rows lead in accuracy, time and span, and the sentences that say so.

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

_CLOSE = 0.05  # an advised row's validation score is at most this share from the best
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
    groups = tasks[-1]
    task = ", ".join(f"{key}={spelt(groups[0].config.get(key))}" for key in section.task_keys)
    at_task = f" at {task}" * bool(task)
    if pages := sorted({str(g.comparison / PAGE) for g in section.groups if g.comparison}):
        yield "Runs of a comparison", _OF_COMPARISON.format(", ".join(pages))
    if ranking := _ranking(section, groups, VALIDATION):
        advised = _advised(section, ranking)
        name, model = section.name_in_task(advised), advised.config["model"]
        if not section.labels and "forcing" not in section.factors:  # so the name has no rule
            rule = advised.config.get("forcing", "always")
            arm = model if rule == "always" else f"{model}+{rule}"
            name = f"{arm} {name.removeprefix(model).strip()}".strip()
        yield f"Use {name}{at_task}", _advice(section, ranking, advised)
    networks = [each for each in groups if each.is_network]
    for label, measure, obstacle in (
        ("Most accurate", VALIDATION, pages and "a comparison ranks its own runs"),
        ("Fastest", time_measure(section), networks[1:] and _why_not_timed(section, networks)),
        ("Most parallel", SPAN, None),
    ):
        if ranking := _ranking(section, groups, measure):
            yield label + at_task, _sentence(section, ranking, measure)
        else:
            why = obstacle or "fewer than two rows have this measure"
            yield label + at_task, f"not ranked, since {why}."
    yield from _sizes(networks)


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


def _mean(section: Section, group: Group, measure: Measure) -> float:
    return section.point(group, measure)["mean"] or 0


def _advised(section: Section, ranking: Ranking) -> Group:
    """The cheapest of the most accurate rows: by the unroll length, then by time, then by span."""
    # A row may also tie because its seeds scatter widely. That is no reason to choose it.
    best = _mean(section, ranking.groups[0], VALIDATION)
    rows = [g for g in ranking.tied if abs(_mean(section, g, VALIDATION) - best) <= _CLOSE * best]
    rows = [each for each in rows if not each.is_network] or rows or ranking.tied
    if UNROLL in section.factors and (unrolls := [each.unroll for each in rows if each.unroll]):
        rows = [each for each in rows if each.unroll in (min(unrolls), None)]
    for measure in (time_measure(section), SPAN):
        if cheapest := _ranking(section, rows, measure):
            rows = [each for each in rows if each in cheapest.tied]
    return rows[0]


def _advice(section: Section, ranking: Ranking, advised: Group) -> str:
    """Why that row is advised, how far it unrolls, and what it costs."""
    text = f"it is the cheapest of the tied rows within {_CLOSE:.0%} of the best validation score."
    if advised is ranking.groups[0]:
        text = f"it has the best validation score{', on one seed' * (not ranking.has_intervals)}."
    if advised.unroll == 1:
        text += " It trains by teacher forcing."
    elif advised.unroll:
        text += f" It unrolls {advised.unroll:,} steps."
    elif advised.config["model"] == "hidden_recurrent":
        text += " It feeds no output back, so it has no unroll length."
    costs = [SPAN] if _why_not_timed(section, [advised]) else [time_measure(section), SPAN]
    # Its costs are set against the most similar teacher-forced row of the same model.
    model = advised.config["model"]
    forced = [each for each in ranking.groups if (each.unroll, each.config["model"]) == (1, model)]
    peer = max(forced, key=lambda g: len(g.config.items() & advised.config.items()), default=None)
    phrases = []
    for cost in costs:
        if own := _mean(section, advised, cost):
            phrases.append(_quantity(section, cost, _with_enough_digits(own)[0]))
            if peer and advised.unroll != 1 and (theirs := _mean(section, peer, cost)):
                phrases[-1] += f" ({number(own / theirs, 2)} times teacher forcing's)"
    return text + f" It costs {' and '.join(phrases)}." * bool(phrases)


def _short_name(section: Section, group: Group) -> str:
    """Where all rows have one model, `hybrid+never K=4` is just `+never K=4`."""
    name, model = section.name_in_task(group), group.config["model"]
    if not section.has_one_model or "forcing" not in section.factors:
        return name
    first, space, rest = name.partition(" ")
    is_forced = first == model and group.unroll == 1
    return ("teacher forcing" if is_forced else first.replace(f"{model}+", "+")) + space + rest


def _sentence(section: Section, ranking: Ranking, measure: Measure) -> str:
    """Such as `hybrid, with a span of 310 against 620 for hybrid+never (2 times shorter).`"""
    first, *tied = ranking.tied
    rivals = [each for each in ranking.groups if each not in ranking.tied][:1]
    own, *theirs = (_mean(section, each, measure) for each in (first, *rivals))
    values = _with_enough_digits(own, *theirs)
    text = f"{_short_name(section, first)}, with {_quantity(section, measure, values[0])}"
    if rivals:
        text += f" against {values[1]} for {_short_name(section, rivals[0])}"
        text += _margin(section, measure, own, theirs[0])
    if len(tied) == 1:
        text += f"; {_short_name(section, tied[0])} ties with it"
    elif tied:
        text += f"; {'' if rivals else 'the '}{len(tied)} other rows tie with it"
    if not rivals and own != _mean(section, tied[-1], measure):
        text += ", as the seeds are too few to tell them apart"
    luck = " One seed cannot show that this is more than luck."
    text += "." + luck * (bool(rivals) and not ranking.has_intervals)
    return text + _caveat(section, measure, [*ranking.tied, *rivals])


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
        STEP_TIME: f"{value} ms a training step",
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
    if measure is SPAN:
        return f" ({number(theirs / own)} times shorter)"
    share = 100 * (1 - own / theirs)
    return f" ({number(share, 2 if share < 99 else 4)}% less)"


def _caveat(section: Section, measure: Measure, named: Sequence[Group]) -> str:
    """A warning, if the rows that a sentence names were not measured on equal terms."""
    if measure is VALIDATION and len({each.config.get(ORIGINS) for each in named}) > 1:
        return " These rows were scored on different steps, so a small gap means nothing."
    if measure in TIMED:
        looped = [each for each in named if each.in_python_loop(section.usual_pool(each)[1])]
        if 0 < len(looped) < len(named):
            return f" A Python loop slows {section.name_in_task(looped[0])} down."
    return ""


def _sizes(groups: Sequence[Group]) -> Iterator[tuple[str, str]]:
    counts = [n for each in groups if (n := each.estimates["parameters"].point["mean"])]
    if not counts or min(counts) == max(counts):
        return
    text = f"the networks have {min(counts):,.0f} to {max(counts):,.0f} parameters"
    if max(counts) <= MATCHED_WITHIN * min(counts):
        yield "Sizes", f"{text}, which is close enough to compare them."
        return
    matched = all(each.config.get("match_parameters") for each in groups)
    own = any(each.config.get("model.network") for each in groups)  # it has no width to match
    mend = " Train with match_parameters=true to even them." * (not matched and not own)
    yield "Unequal sizes", f"{text}, so a lead may come from size.{mend}"
