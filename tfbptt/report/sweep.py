"""`tfbptt report`: from run folders to a page, a CSV, LaTeX tables and figures."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfbptt.core.errors import UserError
from tfbptt.core.figures import Figure
from tfbptt.core.records import CLAIMS, COMPARISON, write_atomically
from tfbptt.core.schemas import RunRecord
from tfbptt.core.spreadsheet import csv_bytes
from tfbptt.report.page import write_page
from tfbptt.report.runs.answers import answer_lines, answers
from tfbptt.report.runs.collect import STATUSES, Collection, collect
from tfbptt.report.runs.figures import figures_of
from tfbptt.report.runs.groups import Labels, Section, sections
from tfbptt.report.runs.latex import latex
from tfbptt.report.runs.measures import MEASURES
from tfbptt.report.runs.tables import (
    caption,
    glossary,
    machine_lines,
    main_measures,
    page_part,
    table,
)
from tfbptt.report.runs.tidy import tidy
from tfbptt.report.summary import Best, Prose, Summary, TextTable

CSV, LATEX = "report.csv", "report.tex"
# Drawing takes most of a report's time, so several data sets share a budget, counted in panels.
_MOST_PANELS, _COST_OF_FIGURE = 42, 2
# A terminal has no room for all lines and columns; the page has them.
_MOST_LINES = 40
_ALSO_PRINTED = MEASURES["valid_time"], MEASURES["long_run_kl"]


def report_runs(folders: Iterable[str | Path], out: Path, name: str, labels: Labels) -> Summary:
    """Writes the report's files into `out`, and gives what the terminal shows of them."""
    if (out / COMPARISON).exists() or (out / CLAIMS).exists():
        raise UserError(f"{out} has a report.html of its own. Give hydra.run.dir another folder.")
    found = collect(folders)
    parts = by_slug(sections(found.runs, labels))
    write_atomically(out / CSV, csv_bytes(tidy(list(parts.values()))))
    write_atomically(out / LATEX, latex(parts, name).encode(errors="replace"))
    figures, complete = _figures(parts)
    problems = [
        [run.status, str(run.folder), run.record.get("error") or ""]
        for run in found.runs
        if run.status != "finished"
    ]
    notes, headline = list(_notes(found)), _headline(found)
    page = write_page(
        out,
        "sweep.html",
        pdf=True,
        parts=[
            page_part(each, figures[slug]) | {"answers": list(answers(each))}
            for slug, each in parts.items()
        ],
        headline=headline,
        notes=notes,
        complete=complete,
        problems=TextTable(["status", "folder", "cause"], problems, text_columns=3),
        damaged=found.damaged,
    )
    return [
        *(line for each in parts.values() for line in _printed(each)),
        "",
        *_first([f"{status}: {folder} {error}".strip() for status, folder, error in problems]),
        *_first([f"skipped: {each}" for each in found.damaged]),
        *(Prose(f"note: {each}") for each in notes),
        headline,
        f"Report: {page}, with {CSV}, {LATEX} and figures/ beside it",
    ]


def by_slug(parts: list[Section]) -> dict[str, Section]:
    """Names each section after its data, for files and LaTeX, so that more runs break no \\ref."""
    found: dict[str, Section] = {}
    seen: Counter[str] = Counter()
    for section in parts:
        name = "-".join(re.findall("[a-z0-9]+", section.title.lower())) or "data"
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name}:{seen[name]}"] = section
    return found


def _figures(parts: dict[str, Section]) -> tuple[dict[str, list[Figure]], bool]:
    """Data sets take turns, as far as the budget goes. Also says whether all figures fit in it."""
    chosen: dict[str, list[Figure]] = {slug: [] for slug in parts}
    waiting, panels = deque((slug, figures_of(each)) for slug, each in parts.items()), 0
    while waiting and (panels < _MOST_PANELS or len(parts) == 1):
        slug, source = waiting.popleft()
        if figure := next(source, None):
            chosen[slug].append(replace(figure, name=f"{slug[-60:]}-{figure.name}"))
            panels += _COST_OF_FIGURE + len(figure.panels)
            waiting.append((slug, source))
    return chosen, not waiting


def _printed(section: Section) -> Summary:
    whole = table(section, [*main_measures(section), *_ALSO_PRINTED])
    rows = [[f"*{e}" if isinstance(e, Best) else e for e in row] for row in whole.rows]
    stars = " * marks the best, and the rows that tie with it. More seeds may break a tie." * (
        rows != whole.rows
    )
    return [
        *answer_lines(section),
        "",
        whole._replace(rows=rows[:_MOST_LINES]),
        *_rest(rows),
        "",
        Prose(caption(section, whole) + stars),
        Prose(glossary(section)),
        *machine_lines(section),
    ]


def _first(lines: list[str]) -> list[str]:
    return lines[:_MOST_LINES] + _rest(lines)


def _rest(lines: Sequence[object]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [f"... and {more:,} more, on the page"] if more > 0 else []


def _headline(found: Collection) -> str:
    counts = Counter(each.status for each in found.runs)
    parts = ", ".join(f"{counts[each]:,} {each}" for each in STATUSES if counts[each])
    damaged = f" Damaged and skipped: {len(found.damaged)}." if found.damaged else ""
    return f"{len(found.runs):,} run{'s' * (len(found.runs) != 1)}: {parts}.{damaged}"


def _software(record: RunRecord) -> str:
    versions = record["versions"]
    return f"tfbptt {record['commit'] or versions.get('tfbptt')}, torch {versions.get('torch')}"


def _notes(found: Collection) -> Iterator[str]:
    """What a reader must know before trusting the table."""
    finished = [each.record for each in found.runs if each.status == "finished"]
    statuses = {each.status for each in found.runs}
    if "diverged" in statuses:
        yield (
            "A row with a diverged run stands last, and wins nothing. Its means leave that run "
            "out, so they flatter it."
        )
    if "running" in statuses:
        yield "A run that is listed as running may have been killed. Submit it again to resume it."
    if copies := found.repeats:
        yield f"Copies of counted runs are left out: {len(copies)}, such as {copies[0].folder}."
    if moved := sum("earlier" in each["hardware"] for each in finished):
        yield f"Runs that resumed on other hardware, whose times are left out: {moved}."
    if busy := [why for each in finished if (why := each["time"].get("busy"))]:
        yield (
            f"Runs that were timed while the machine was busy: {len(busy)}. In one of them, "
            f"{busy[0]}. Those times are too long, and are averaged with no others. For a paper's "
            "times, run again into a new folder on an idle machine."
        )
    if causes := [why for each in finished if (why := each["parallelism"].get("reason"))]:
        yield f"Runs without a count of work and span: {len(causes)}. In one of them, {causes[0]}."
    if len(software := sorted(set(map(_software, finished)))) > 1:
        yield f"The runs come from different software: {'; '.join(software)}."
    if found.superseded:
        yield f"Runs that a comparison has replaced are left out: {found.superseded}."
    if any(each["accuracy"].get("overflowed") for each in finished):
        yield (
            "A row whose free run overflowed on the test part has no score for it. That changes "
            "neither its place nor any choice."
        )
    if found.others:
        yield f"Measurements that train nothing are left out: {found.others}."
