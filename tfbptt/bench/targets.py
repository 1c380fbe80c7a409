"""The speed targets, judged from the tables alone. Every ratio is of two times from one race."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from tfbptt.cells import CELLS
from tfbptt.core.records import Record

Tables = Mapping[str, Sequence[Record]]
_NARX = ("closed", "forced")


class Finding(NamedTuple):
    text: str
    values: Record
    met: bool | None  # None: nothing was missed, but not everything was measured


_NOTHING = Finding("", {}, None)


def _ms(row: Record, name: str) -> float | None:
    return row["times"][name]["ms"] if name in row["times"] else None


def _ratio(row: Record, above: str, below: str) -> float | None:
    first, second = _ms(row, above), _ms(row, below)
    return first / second if first and second else None


def _met(holds: bool, complete: bool) -> bool | None:
    return None if holds and not complete else holds


def _speed_up(rows: Sequence[Record], peers: Sequence[str], least: float, mean: float) -> Finding:
    """Over the fastest of the peers at each shape."""
    by_row = [[_ratio(row, peer, row["engine"]) for peer in peers] for row in rows]
    ratios = [min(filter(None, each)) for each in by_row if any(each)]
    if not ratios:
        return _NOTHING
    low, average = min(ratios), geometric_mean(ratios)
    absent = [peer for peer in peers if any(peer not in row["times"] for row in rows)]
    text = f"least {low:.2f}×, mean {average:.2f}×" + "".join(f", without {p}" for p in absent)
    values = {"speed_ups": ratios, "least": low, "geometric_mean": average}
    return Finding(text, values, _met(low >= least and average >= mean, all(map(all, by_row))))


def _threads(rows: Sequence[Record], names: Sequence[str]) -> Finding:
    gains = [
        (_ratio(row, name, f"{name} ×2"), _ratio(row, "product", "product ×2"))
        for row in rows
        for name in names
    ]
    shares = [own / product for own, product in gains if own and product]
    if not shares:
        return _NOTHING
    text = f"{min(shares):.0%} to {max(shares):.0%}"
    return Finding(text, {"shares": shares}, _met(min(shares) >= 0.85, len(shares) == len(gains)))


def _step(rows: Sequence[Record]) -> Finding:
    if not (rows and (whole := _ms(rows[0], "lightning")) and (bare := _ms(rows[0], "bare"))):
        return _NOTHING
    return Finding(f"{whole - bare:.2f} ms more", {"more_ms": whole - bare}, whole - bare <= 0.6)


def _recompute(rows: Sequence[Record]) -> Finding:
    if not (rows and (time := _ratio(rows[0], "recompute", "full"))):
        return _NOTHING
    saved, peak = rows[0]["saved_bytes"], rows[0]["peak_bytes"]
    share = saved["recompute"] / saved["full"]
    text, holds = f"{share:.1%} of the bytes, {time:.2f}× the time", share <= 0.05 and time <= 2
    if known := all(peak.values()):
        text += f", peak {peak['full'] / 2**20:,.0f} to {peak['recompute'] / 2**20:,.0f} MiB"
        holds = holds and peak["recompute"] < peak["full"]
    return Finding(text, {"bytes_share": share, "time_ratio": time}, _met(holds, known))


def _length(rows: Sequence[Record]) -> Finding:
    every = [_ratio(row, f"{name} ×10", name) for row in rows for name in (*CELLS, *_NARX)]
    if not (ratios := list(filter(None, every))):
        return _NOTHING
    text = f"{min(ratios):.1f}× to {max(ratios):.1f}×"
    return Finding(text, {"ratios": ratios}, _met(max(ratios) <= 12, all(every)))


def judge(tables: Tables) -> list[Record]:
    """One entry for each target; its verdict is "met", "missed" or "not measured"."""

    def rows(name: str) -> Sequence[Record]:
        return tables.get(name, ())

    both, faster = ("torch", "jax"), "the faster of torch and JAX"
    never, mean, gain = "never slower", "geometric mean 1.5×", "85% of a large product's gain"
    targets = {
        "tanh": ("tanh", faster, f"{never}; {mean}", _speed_up(rows("tanh"), both, 1, 1.5)),
        "gru": ("GRU", faster, f"{never}; {mean}", _speed_up(rows("gru"), both, 1, 1.5)),
        "lstm": ("LSTM", faster, never, _speed_up(rows("lstm"), both, 1, 1)),
        "closed": (
            "closed loop",
            "tsfast's kernel",
            never,
            _speed_up(rows("closed"), ["tsfast"], 1, 1),
        ),
        "forced": (
            "teacher-forced pass",
            "tsfast's forced pass",
            mean,
            _speed_up(rows("forced"), ["tsfast"], 0, 1.5),
        ),
        "threads": ("two threads, cells", "one thread", gain, _threads(rows("threads"), [*CELLS])),
        "threads_output_recurrent": (
            "two threads, closed and forced",
            "one thread",
            gain,
            _threads(rows("threads"), _NARX),
        ),
        "step": (
            "a whole Lightning step",
            "bare torch",
            "at most 0.6 ms more",
            _step(rows("step")),
        ),
        "recompute": (
            "recompute",
            "full",
            "5% of the bytes, 2× the time, a lower peak",
            _recompute(rows("recompute")),
        ),
        "length": ("ten times the length", "", "at most 12× the time", _length(rows("length"))),
    }
    verdicts = {True: "met", False: "missed", None: "not measured"}
    return [
        {
            "id": key,
            "what": what,
            "against": against,
            "target": target,
            "measured": finding.text,
            "values": finding.values,
            "verdict": verdicts[finding.met],
        }
        for key, (what, against, target, finding) in targets.items()
    ]
