"""The tables for a paper. Whatever a name holds, it is printed and never run."""

import re

from tfbptt.report.runs.groups import Section
from tfbptt.report.runs.tables import caption, table

_ROWS_PER_TABLE = 40  # a float cannot break across pages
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


def escape(text: str) -> str:
    printable = "".join(each if each.isprintable() else " " for each in text)
    return re.sub("-(?=-)", "-\0", printable).translate(_SPECIAL).replace("\0", "{}")


def latex(sections: list[Section]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for section in sections:
        header, rows, text_columns, hardware = table(section)
        timed_on = " ".join(f"{letter}: {name}." for letter, name in hardware.items())
        for start in range(0, len(rows), _ROWS_PER_TABLE):
            title = section.title + (" (continued)" if start else "")
            lines += [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{escape(f'{title}. {caption(section)} {timed_on}'.strip())}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{'l' * text_columns}{'r' * (len(header) - text_columns)}}}",
                r"\toprule",
                _row(header),
                r"\midrule",
                *map(_row, rows[start : start + _ROWS_PER_TABLE]),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
                "",
            ]
    return "\n".join(lines)


def _row(cells: list[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
