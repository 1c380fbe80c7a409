"""The report's files."""

from collections import Counter, deque
from pathlib import Path

from tfbptt.core.records import write_atomically
from tfbptt.core.spreadsheet import csv_bytes
from tfbptt.core.stats import MATCHED_WITHIN
from tfbptt.report.page import write_page
from tfbptt.report.runs.canvas import Chart
from tfbptt.report.runs.charts import charts
from tfbptt.report.runs.collect import STATUSES, Collection, StoredRun
from tfbptt.report.runs.groups import Section, slugs
from tfbptt.report.runs.latex import latex
from tfbptt.report.runs.measures import COUNTED, SCORED, TIMED
from tfbptt.report.runs.tables import caption, table
from tfbptt.report.runs.tidy import tidy

CSV, LATEX = "report.csv", "report.tex"
# Drawing is most of a report's time, so it has a budget, in panels. A figure costs two more.
_FIGURE, _MOST_PANELS = 2, 42


def headline(found: Collection) -> str:
    counts = Counter(each.status for each in found.runs)
    parts = ", ".join(f"{counts[each]:,} {each}" for each in STATUSES if counts[each])
    damaged = f" Damaged and skipped: {len(found.damaged)}." if found.damaged else ""
    return f"{len(found.runs):,} run{'s' * (len(found.runs) != 1)}: {parts}.{damaged}"


def unfinished(found: Collection) -> list[StoredRun]:
    return [each for each in found.runs if each.status != "finished"]


def notes(found: Collection) -> list[str]:
    """What a reader must know to defend the table."""
    finished = [each for each in found.runs if each.status == "finished"]
    software = sorted({each.software for each in finished})
    moved = sum("earlier" in each.hardware for each in finished)
    busy = [each.busy for each in finished if each.busy]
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
        f"The runs come from different software: {'; '.join(software)}.": len(software) > 1,
        f"Left out, as they are measurements and no fits: {found.others}.": found.others,
    }
    return [text for text, applies in applying.items() if applies]


def _sizes(section: Section) -> str:
    """Whether the rows' parameter counts are even."""
    counts = [n for each in section.groups if (n := each.measures["parameters"].point["mean"])]
    if len(counts) < 2:
        return ""
    least, most = min(counts), max(counts)
    text = f"The networks have {least:,.0f}{f' to {most:,.0f}' * (most > least)} parameters"
    asked = all(each.config.get("match_parameters") for each in section.groups)
    even = most <= MATCHED_WITHIN * least
    return text + ("." if even or asked else "; train with match_parameters=true to even them.")


def _draw(folder: Path, sections: list[Section]) -> tuple[list[list[Chart]], bool]:
    """Data sets take turns, as far as there is time. Also says whether all figures were drawn."""
    drawn: list[list[Chart]] = [[] for _ in sections]
    sources = [charts(s, folder, n[-60:]) for s, n in zip(sections, slugs(sections), strict=True)]
    waiting, panels = deque(zip(sources, drawn, strict=True)), 0
    while waiting and (panels < _MOST_PANELS or len(sections) == 1):
        source, own = waiting.popleft()
        if chart := next(source, None):
            own.append(chart)
            panels += _FIGURE + chart.panels
            waiting.append((source, own))
    return drawn, not waiting


def write_report(folder: Path, found: Collection, sections: list[Section], name: str) -> Path:
    """Writes the page, the CSV, the LaTeX and the figures, and gives the page."""
    write_atomically(folder / CSV, csv_bytes(tidy(sections)))
    write_atomically(folder / LATEX, latex(sections, name).encode(errors="replace"))
    figures, complete = _draw(folder, sections)
    parts = []
    for section, drawn in zip(sections, figures, strict=True):
        whole = table(section)
        parts.append(
            {
                "section": section,
                "caption": caption(section),
                "sizes": _sizes(section),
                "tables": [whole.part(*each) for each in (SCORED, COUNTED, TIMED)],
                "charts": drawn,
            }
        )
    return write_page(
        folder,
        "runs.html",
        headline=headline(found),
        notes=notes(found),
        parts=parts,
        complete=complete,
        problems=[[each.status, str(each.folder), each.error] for each in unfinished(found)],
        damaged=found.damaged,
        files=[CSV, LATEX],
    )
