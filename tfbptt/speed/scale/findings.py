"""Finds where teacher forcing is faster among the timed points, and puts that into words."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from tfbptt.core.records import Record
from tfbptt.core.stats import MATCHED_WITHIN, geometric
from tfbptt.speed.scale.sizes import FORCED, RIVALS, Size, Sweep

SCALE = "scale.json"
# A difference counts if all of its interval lies beyond this ratio. Among dozens of intervals,
# some would exclude 1 by chance.
MARGIN = 1.05
FASTER, SLOWER, LEVEL = "faster", "slower", "level"

_AT = {axis: f"{axis} {{}}" for axis in Size._fields} | {
    "threads": "{} threads",
    "unroll": "K = {}",
}


def point_at(points: Sequence[Record], arm: str, size: Size) -> Record:
    return next(each for each in points if each["arm"] == arm and size_of(each) == size)


def size_of(entry: Record) -> Size:
    return Size(**{key: entry[key] for key in Size._fields if key in entry})


def named(axis: str, value: int) -> str:
    return "1 thread" if (axis, value) == ("threads", 1) else _AT[axis].format(f"{value:,}")


def engines_of(points: Sequence[Record]) -> str:
    """An arm may change its engine along a sweep, where one refuses a size."""
    names = ("a Python loop" if each["python_loop"] else each["engine"] for each in points)
    return "; ".join(dict.fromkeys(names))


def least_time(point: Record, processors: float) -> float:
    """The bound on a pass, in units of one arithmetic operation on one processor."""
    return float(max(point["work"] / processors, point["span"]))


def speed_up(points: Sequence[Record], rival: str, size: Size) -> Record:
    """The rival's time over teacher forcing's, round by round."""
    theirs = point_at(points, rival, size)["rounds_ms"]
    own = point_at(points, FORCED, size._replace(unroll=None))["rounds_ms"]
    ratio = geometric([a / b for a, b in zip(theirs, own, strict=True)])
    assert ratio["low"] and ratio["high"]
    verdict = FASTER if ratio["low"] > MARGIN else SLOWER if ratio["high"] < 1 / MARGIN else LEVEL
    return {**size._asdict(), "ratio": ratio, "verdict": verdict}


def conclusions(record: Record, sweeps: Sequence[Sweep]) -> Record:
    """The record's `sweeps`, `summary` and `notes`."""
    points = record["points"]
    return {
        "sweeps": [
            {
                "id": sweep.id,
                "axis": sweep.axis,
                "sizes": [each._asdict() for each in sweep.sizes],
                "findings": [
                    _finding(points, a, sweep) for a in sweep.sizes[0].arms if a != FORCED
                ],
            }
            for sweep in sweeps
        ],
        "summary": [_overall(points, rival) for rival in RIVALS],
        "notes": list(_notes(record)),
    }


def _against(points: Sequence[Record], rival: str, sizes: Sequence[Size]) -> str:
    return f"Against {rival} ({engines_of([point_at(points, rival, each) for each in sizes])})"


def _factor(entry: Record) -> float:
    """At least 1, whichever is the faster."""
    return float(max(entry["ratio"]["mean"], 1 / entry["ratio"]["mean"]))


def _times(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 9.95 else f"{factor:.1f}"


def _finding(points: Sequence[Record], rival: str, sweep: Sweep) -> Record:
    entries, axis = [speed_up(points, rival, size) for size in sweep.sizes], sweep.axis
    runs = [list(run) for _, run in groupby(entries, key=lambda each: each["verdict"])]
    phrases = []
    for run in runs:
        first = named(axis, run[0][axis])
        if len(run) == 1:
            where = f"at {first}"
        elif run is runs[-1] and run is not runs[0]:
            where = f"from {first} on"
        else:
            where = "at " + _AT[axis].format(f"{run[0][axis]:,} to {run[-1][axis]:,}")
        factors = sorted(map(_factor, run))
        by = " to ".join(dict.fromkeys(map(_times, (factors[0], factors[-1]))))
        verdict = run[0]["verdict"]
        how = "not clearly different" if verdict == LEVEL else f"{by} times {verdict}"
        phrases.append(f"{how} {where}")
    return {
        "against": rival,
        "speed_ups": entries,
        # The size from which it is faster at every one that was measured.
        "faster_from": runs[-1][0][axis] if entries[-1]["verdict"] == FASTER else None,
        "text": f"{_against(points, rival, sweep.sizes)}, teacher forcing is {'; '.join(phrases)}.",
    }


def _overall(points: Sequence[Record], rival: str) -> str:
    sizes = [size_of(each) for each in points if each["arm"] == FORCED]
    entries, phrases = [speed_up(points, rival, size) for size in sizes], []
    for verdict in (FASTER, SLOWER):
        found = [each for each in entries if each["verdict"] == verdict]
        count = f"{len(found) or 'none'}{f' of {len(sizes)} sizes' * (verdict == FASTER)}"
        most = f" (up to {_times(max(map(_factor, found)))} times)" if found else ""
        phrases.append(f"{verdict} at {count}{most}")
    return f"{_against(points, rival, sizes)}, teacher forcing is {', and '.join(phrases)}."


def _notes(record: Record) -> Iterator[str]:
    points = record["points"]
    if record["disturbed"]:
        yield f"These times are not to be trusted: {record['disturbed']}."
    if looped := dict.fromkeys(each["arm"] for each in points if each["python_loop"]):
        yield (
            f"A Python loop ran the steps of {', '.join(looped)}. Where it did, the time is mostly "
            "the interpreter's, and says little about the method."
        )
    for width in sorted({each["width"] for each in points}):
        counts = [each["parameters"] for each in points if each["width"] == width]
        if max(counts) > MATCHED_WITHIN * min(counts):
            yield (
                f"At width {width} the networks have {min(counts):,} to {max(counts):,} "
                "parameters, since no whole number of units comes closer."
            )
