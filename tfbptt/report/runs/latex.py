"""The tables for a paper. Whatever a name holds, it is printed and never run."""

import re
from collections.abc import Mapping
from functools import lru_cache

from tfbptt.core.text import blanked
from tfbptt.report.page import templates
from tfbptt.report.runs.groups import Section
from tfbptt.report.runs.measures import COUNTED, SCORED, TIMED
from tfbptt.report.runs.tables import caption, machine_lines, spread_text, table
from tfbptt.report.summary import Best

_BOLD = "Bold marks the best cell of a ranked column, and those that tie with it."
_SPECIAL = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    # After a row's \\, a bare [ or * would be read as its option.
    | {each: f"{{{each}}}" for each in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "–": "--",
    }
)


def _cell(text: str) -> str:
    return rf"\textbf{{{escape(text)}}}" if isinstance(text, Best) else escape(text)


@lru_cache  # most cells of a large sweep repeat
def escape(text: str) -> str:
    apart = re.sub("-(?=-)", "-\0", blanked(text, keep=""))  # TeX would join -- into a dash
    return apart.translate(_SPECIAL).replace("\0", "{}")


def latex(sections: Mapping[str, Section], report: str) -> str:
    """The keys of `sections` make the LaTeX labels. Each label also holds the `report`'s name, so
    that two reports can stand in one paper."""
    tables = {}
    for name, each in sections.items():
        scores, costs = table(each, SCORED), table(each, [*COUNTED, *TIMED])
        about_costs = " ".join([spread_text(costs), _BOLD, *machine_lines(each)])
        tables[f"{name}:scores"] = f"{each.heading}. {caption(each, scores)} {_BOLD}", scores
        tables[f"{name}:costs"] = f"{each.heading}: cost. {about_costs}", costs
    # LaTeX is full of braces, so the template's values stand between << and >>.
    environment = templates().overlay("<%", "%>", "<<", ">>", "<#", "#>")
    environment.filters["tex"] = _cell
    return environment.get_template("report.tex").render(tables=tables, report=report)
