"""The page and the summary of `tfbptt claims`, from claims.json alone."""

from collections import Counter
from functools import partial
from pathlib import Path

from tfbptt.core.figures import Figure, Panel, Series
from tfbptt.core.records import CLAIMS, Record, read_record
from tfbptt.core.stats import bounded
from tfbptt.report.numbers import number, with_interval
from tfbptt.report.page import write_page
from tfbptt.report.render import Drawing
from tfbptt.report.summary import Prose, Summary, TextTable
from tfbptt.report.terms import first_uses
from tfbptt.report.wirings import SIZE, WIRINGS, draw_wiring
from tfbptt.report.worked import HEIGHT, draw_example

_VERDICTS = {
    "supported": "Every measurement lies within its margin, and the control does not pass.",
    "qualified": "True of the usual method, but another method was measured to escape it.",
    "contradicted": "A measurement lies wholly outside its margin.",
    "inconclusive": "This run cannot tell; the claim's section says why.",
}
_CONTROLS = {
    "contradicted": "The test rejects the control, as it should.",
    "inconclusive": "The control does not pass, though the test cannot clearly reject it.",
}
_CONTROL_PASSED = "The control passes, which it should not, so the test shows nothing."
_MOST_TICKS = 6
_ROLES = {"premise": " (premise)", "counter": " (counter-example)"}


def _tally(record: Record) -> str:
    counts = Counter(each["verdict"] for each in record["claims"])
    return ", ".join(f"{counts[each]} {each}" for each in _VERDICTS if counts[each])


def claims_summary(record: Record) -> Summary:
    """What the terminal shows of claims.json."""
    entries = record["claims"]
    rows = [[each["id"], each["verdict"], each["account"]["figure"]] for each in entries]
    reasons = [Prose(f"{each['id']}: {each['reason']}.") for each in entries if each["reason"]]
    table = TextTable(["claim", "verdict", "measurement"], rows, text_columns=3)
    return ["", table, *[""] * bool(reasons), *reasons, f"\n{_tally(record)}."]


def write_claims_page(folder: Path) -> Path:
    record = read_record(folder / CLAIMS)
    claims = [_section(each) for each in record["claims"]]
    for claim, terms in zip(claims, first_uses(map(_words, claims)), strict=True):
        claim["terms"] = terms
    wirings = {
        each: Drawing(f"wiring_{name}", partial(draw_wiring, wiring=each), SIZE, SIZE)
        for name, each in WIRINGS.items()
    }
    return write_page(
        folder,
        "claims.html",
        record=record,
        claims=claims,
        tally=_tally(record),
        meanings=_VERDICTS,
        wirings=wirings,
    )


def _section(claim: Record) -> Record:
    name, panels, worked = claim["id"], claim["account"]["panels"], None
    if claim["from_book"] and (example := claim["evidence"].get("example")):
        worked = Drawing(f"{name}_example", partial(draw_example, example=example), HEIGHT)
    return claim | {
        "picture": Figure(name, list(map(_panel, panels)), claim["account"]["caption"]),
        "worked": worked,
        "rows": _check_rows(claim),
        "of_control": _CONTROLS.get(claim["control"]["verdict"], _CONTROL_PASSED),
    }


def _panel(stored: Record) -> Panel:
    """The panel that claims.json stores. A log axis with few values gets a tick at each."""
    panel = Panel(**stored)
    panel.y = panel.y or None
    panel.series = [Series(**each) for each in stored["series"]]
    if panel.log_x and not panel.ticks and len(panel.series[0].x) <= _MOST_TICKS:
        panel.ticks = panel.series[0].x
    return panel


def _words(claim: Record) -> str:
    """All the text of the claim's section, in which the glossary looks for its terms."""
    account = claim["account"]
    texts = [claim["title"], claim["says"], account["counter_example"] or "", *account["notes"]]
    texts += [account[key] for key in ("figure", "ran", "control", "caption")]
    texts += [text for each in account["tables"] for text in (each["note"], *each["header"])]
    return " ".join(texts + [each["name"] for each in claim["rows"]])


def _check_rows(claim: Record) -> list[Record]:
    """Each check with its margin, beside the same check of the control."""
    of_control = {each["name"]: each for each in claim["control"]["checks"]}
    return [
        {
            "name": check["name"] + _ROLES.get(check["role"], ""),
            "margin": _margin(check["at_least"], check["at_most"]),
            "measured": _measured(check),
            "control": _measured(of_control.get(check["name"])),
        }
        for check in claim["checks"]
    ]


def _margin(least: float | None, most: float | None) -> str:
    if least is not None and most is not None:
        return f"{number(least)} to {number(most)}"
    return f"at least {number(least)}" if most is None else f"at most {number(most)}"


def _measured(check: Record | None) -> Record | None:
    if check is None:
        return None
    point = bounded(check | {"mean": check["value"]}, check["limits"])
    return {"outcome": check["outcome"], "text": with_interval(point)}
