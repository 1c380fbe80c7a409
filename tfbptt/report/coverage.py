"""How many test values a comparison's prediction intervals hold."""

from tfbptt.core.schemas import ComparisonRecord
from tfbptt.report.summary import TextTable


def coverage_table(record: ComparisonRecord) -> tuple[str, TextTable] | None:
    """With the sentence that leads to it. None if no arm has intervals."""
    found = {arm["name"]: each for arm in record["arms"] if (each := arm["coverage"])}
    if not found:
        return None
    whole = f"{record['horizon']:,} ahead" if record["horizon"] else "the long run"
    ends = {
        name: f"{each['ahead']:,} ahead, where they end" if "ahead" in each else whole
        for name, each in found.items()
    }
    last, *others = dict.fromkeys(ends.values())
    rows = [
        [name, f"{each['first']:.0%}", f"{each['last']:.0%}" + f" ({ends[name]})" * bool(others)]
        for name, each in found.items()
    ]
    level = next(iter(found.values()))["level"]
    table = TextTable(["arm", "1 step ahead", "furthest ahead" if others else last], rows)
    return f"The share of the test values inside the {level}% intervals:", table
