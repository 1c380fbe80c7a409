"""The figures of a section of runs. `figures_of` lists those of a sweep."""

from collections.abc import Iterator

from tfbptt.core.figures import Figure
from tfbptt.report.runs.figures.against_key import against_key, ladders
from tfbptt.report.runs.figures.common import best_rows
from tfbptt.report.runs.figures.free_runs import attractors, fields
from tfbptt.report.runs.figures.training import learning_curves, pareto
from tfbptt.report.runs.groups import USED_UNROLL, Section
from tfbptt.report.runs.measures import MEASURES
from tfbptt.report.runs.swept import colour_rows, swept


def figures_of(section: Section) -> Iterator[Figure]:
    """The most telling come first: each measure against the swept key, or else row by row."""
    measures = [each for each in MEASURES.values() if each.panel and section.having(each)]
    colour_rows(section, sweep := swept(section))
    if not measures:
        return
    if not sweep:
        yield from best_rows(section, measures)
    elif sweep.across == USED_UNROLL:
        yield from ladders(sweep, measures)
    else:
        yield from against_key(sweep, measures)
    yield from fields(section)
    yield from attractors(section)
    yield from pareto(section, sweep)
    yield from learning_curves(section)
