"""A template and its values make one file that opens offline. Every value is escaped."""

from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from tfbptt.core.records import write_atomically
from tfbptt.report.numbers import number
from tfbptt.report.render import render
from tfbptt.report.style import colour
from tfbptt.report.summary import PAGE


def templates() -> Environment:
    return Environment(
        loader=PackageLoader("tfbptt.report"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def write_page(folder: Path, template: str, pdf: bool = False, **values: Any) -> Path:
    """Fills templates/TEMPLATE, and saves it as the folder's report.html.

    Each figure that the template shows is also saved in figures/, as SVG and, with `pdf`, as PDF.
    """
    environment = templates()
    environment.filters |= {"number": number, "colour": colour}
    environment.filters["render"] = partial(render, folder=folder, pdf=pdf)
    html = environment.get_template(template).render(values)
    write_atomically(folder / PAGE, html.encode(errors="replace"))
    return folder / PAGE
