"""CSV in which users' text stays text when a spreadsheet opens it."""

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def _as_text(value: object) -> object:
    risky = isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """UTF-8. A name or a cell that would run as a formula gets an apostrophe in front."""
    safe = frame.copy()
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufM":
            safe.isetitem(place, frame.iloc[:, place].map(_as_text))
    header = [_as_text(str(each)) for each in frame.columns]
    return str(safe.to_csv(index=False, header=header, lineterminator="\n")).encode()
