"""`tfbptt report`: from run folders to a page, a CSV, LaTeX tables and figures."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tfbptt.core.errors import UserError
from tfbptt.core.figures import Figure
from tfbptt.core.records import CLAIMS, COMPARISON, write_atomically
from tfbptt.core.schemas import RunRecord
from tfbptt.core.spreadsheet import csv_bytes
from tfbptt.core.stats import MATCHED_WITHIN
from tfbptt.report.page import write_page
from tfbptt.report.runs.collect import STATUSES, Collection, collect
from tfbptt.report.runs.figures import figures_of
from tfbptt.report.runs.groups import Section, sections
from tfbptt.report.runs.latex import latex
from tfbptt.report.runs.measures import MEASURES
from tfbptt.report.runs.tables import caption, letters, page_part, table
from tfbptt.report.runs.tidy import tidy
from tfbptt.report.summary import Summary, TextTable

CSV, LATEX = "report.csv", "report.tex"
# Drawing is most of a report's time, so it has a budget, in panels. A figure costs two more.
_FIGURE, _MOST_PANELS = 2, 42
# A terminal has no room for all lines and columns; the page has them.
_MOST_LINES = 40
_PRINTED = ("validation", "forced", "free", "valid_time", "long_run_kl", "span", "step_ms")


def report_runs(folders: Iterable[str | Path], out: Path, name: str) -> Summary:
    """Writes the report's files into `out`, and gives what the terminal shows of them."""
    if (out / COMPARISON).exists() or (out / CLAIMS).exists():
        raise UserError(f"{out} has a report.html of its own. Give hydra.run.dir another folder.")
    found = collect(folders)
    parts = labelled(sections(found.runs))
    write_atomically(out / CSV, csv_bytes(tidy(list(parts.values()))))
    write_atomically(out / LATEX, latex(parts, name).encode(errors="replace"))
    figures, complete = _figures(parts)
    problems = [
        [run.status, str(run.folder), run.record.get("error") or ""]
        for run in found.runs
        if run.status != "finished"
    ]
    notes, headline = _notes(found), _headline(found)
    page = write_page(
        out,
        "sweep.html",
        pdf=True,
        parts=[
            page_part(each, figures[at]) | {"sizes": _sizes(each)} for at, each in parts.items()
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
        *(f"note: {each}" for each in notes),
        headline,
        f"Report: {page}, with {CSV}, {LATEX} and figures/ beside it",
    ]


def labelled(parts: list[Section]) -> dict[str, Section]:
    """By names for labels and files, taken from the data so that a \\ref survives more runs."""
    found: dict[str, Section] = {}
    seen: Counter[str] = Counter()
    for section in parts:
        name = "-".join(re.findall("[a-z0-9]+", section.title.lower())) or "data"
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name}:{seen[name]}"] = section
    return found


def _figures(parts: dict[str, Section]) -> tuple[dict[str, list[Figure]], bool]:
    """Data sets take turns, as far as the budget goes. Also says whether all figures fit in it."""
    chosen: dict[str, list[Figure]] = {label: [] for label in parts}
    waiting, panels = deque((label, figures_of(each)) for label, each in parts.items()), 0
    while waiting and (panels < _MOST_PANELS or len(parts) == 1):
        label, source = waiting.popleft()
        if figure := next(source, None):
            chosen[label].append(replace(figure, name=f"{label[-60:]}-{figure.name}"))
            panels += _FIGURE + len(figure.panels)
            waiting.append((label, source))
    return chosen, not waiting


def _printed(section: Section) -> Summary:
    whole = table(section, [MEASURES[each] for each in _PRINTED])
    return [
        f"\n{section.heading}. {caption(section)}\n",
        whole._replace(rows=whole.rows[:_MOST_LINES]),
        *_rest(whole.rows),
        *(f"{letter}: {machine}" for machine, letter in letters(section).items()),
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


def _notes(found: Collection) -> list[str]:
    """What a reader must know to defend the table."""
    finished = [each.record for each in found.runs if each.status == "finished"]
    software = sorted(set(map(_software, finished)))
    moved = sum("earlier" in each["hardware"] for each in finished)
    busy = [why for each in finished if (why := each["time"].get("busy"))]
    uncounted = [why for each in finished if (why := each["parallelism"].get("reason"))]
    statuses = {each.status for each in found.runs}
    applying = {
        "A row with a diverged run stands last. Its means leave that run out, so they flatter "
        "it.": "diverged" in statuses,
        "A run that is listed as running may have been killed. Submitting it again resumes it.": (
            "running" in statuses
        ),
        f"Counted once, though the same run stands in several folders: {len(found.repeats)}, "
        f"such as {found.repeats[0].folder if found.repeats else ''}.": found.repeats,
        f"Left out of the timings, as they resumed on other hardware: {moved}.": moved,
        f"Timed while the machine was busy: {len(busy)}. In one of them, "
        f"{busy[0] if busy else ''}. Those times are too long, and are pooled with no others. "
        "For a paper's times, run again into a new folder on an idle machine.": busy,
        f"Runs whose work and span are not counted: {len(uncounted)}. In one of them, "
        f"{uncounted[0] if uncounted else ''}.": uncounted,
        f"The runs come from different software: {'; '.join(software)}.": len(software) > 1,
        f"Left out, as their comparison has replaced them: {found.superseded}.": found.superseded,
        "A row whose free run overflowed on the test part has no score for it. That changes "
        "neither its place nor any choice.": any(e["accuracy"].get("overflowed") for e in finished),
        f"Left out, as they are measurements and no fits: {found.others}.": found.others,
    }
    return [text for text, applies in applying.items() if applies]


def _sizes(section: Section) -> str:
    """Whether the rows' parameter counts are even."""
    counts = [n for each in section.groups if (n := each.estimates["parameters"].point["mean"])]
    if len(counts) < 2:
        return ""
    least, most = min(counts), max(counts)
    text = f"The networks have {least:,.0f}{f' to {most:,.0f}' * (most > least)} parameters"
    asked = all(each.config.get("match_parameters") for each in section.groups)
    own = any(each.config.get("model.network") for each in section.groups)  # has no width to match
    even = most <= MATCHED_WITHIN * least
    return text + (
        "." if even or asked or own else "; train with match_parameters=true to even them."
    )
