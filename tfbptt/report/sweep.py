"""`tfbptt report`: from run folders to a page, a CSV, LaTeX tables and figures."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tfbptt.core.errors import UserError
from tfbptt.core.records import CLAIMS, COMPARISON
from tfbptt.report.runs import collect, groups, measures, tables, write
from tfbptt.report.runs.tidy import results as results
from tfbptt.report.summary import Summary, TextTable

_MOST_LINES = 40
# A terminal has no room for all columns; the page has them.
_PRINTED = ("validation", "forced", "free", "valid_time", "long_run_kl", "span", "step_ms")


def report_runs(folders: Iterable[str | Path], out: Path, name: str) -> Summary:
    """Writes the report's files into `out`, and gives what the terminal shows of them."""
    if (out / COMPARISON).exists() or (out / CLAIMS).exists():
        raise UserError(f"{out} has a report.html of its own. Give hydra.run.dir another folder.")
    found = collect.collect(folders)
    sections = groups.sections(found.runs)
    page = write.write_report(out, found, sections, name)
    summary: Summary = []
    for section in sections:
        table = tables.table(section).part(*(measures.MEASURES[each] for each in _PRINTED))
        summary += [
            f"\n{section.heading}. {tables.caption(section)}\n",
            TextTable(table.header, table.rows[:_MOST_LINES], table.text_columns),
            *_rest(table.rows),
            *(f"{letter}: {hardware}" for letter, hardware in table.hardware.items()),
        ]
    summary.append("")
    problems = [f"{r.status}: {r.folder} {r.error}".strip() for r in write.unfinished(found)]
    for lines in (problems, [f"skipped: {each}" for each in found.damaged]):
        summary += [*lines[:_MOST_LINES], *_rest(lines)]
    return [
        *summary,
        *(f"note: {each}" for each in write.notes(found)),
        write.headline(found),
        f"Report: {page}, with {write.CSV}, {write.LATEX} and figures/ beside it",
    ]


def _rest(lines: Sequence[object]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [f"... and {more:,} more, on the page"] if more > 0 else []
